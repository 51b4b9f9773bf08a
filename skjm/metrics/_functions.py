"""Measures of predictions that the caller has already made."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from skjm._data.landmark import longest_window, target_in
from skjm._data.messages import refuse
from skjm._data.outcome import read_outcome
from skjm._typing import Floats
from skjm.metrics._risk_set import RiskSet, read_landmark, read_window


def _read(
    y: Any,
    risk: Any,
    landmark: Any,
    window: Any,
    event: str | None,
    sample_weight: Any,
    columns: tuple[int, ...] = (),
) -> tuple[RiskSet, Floats]:
    """Return the subjects at risk, and their predictions."""
    outcome, landmark, window = read_outcome(y), read_landmark(landmark), read_window(window)
    rows, risk = pd.RangeIndex(len(y)), np.asarray(risk, np.float64)
    weights = np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight, np.float64)
    for name, values, shape in (("risk", risk, columns), ("sample_weight", weights, ())):
        if values.shape != (len(y), *shape):
            raise ValueError(f"{name} must have shape {(len(y), *shape)}, not {values.shape}.")
    faulty = ~np.isfinite(weights) | (weights < 0)
    refuse(faulty, rows, "sample_weight is negative, missing or infinite", "Correct it.")
    subjects = RiskSet(outcome, rows, weights, landmark, target_in(outcome, event))
    longest = longest_window(subjects.exits, landmark)
    if landmark + window > (landmark + longest) * (1 + 1e-12):
        raise ValueError(
            f"Follow-up ends {longest:.6g} after the landmark, so the outcome of a window of "
            f"{window:g} is unknown. Predict for a shorter one, as landmark_scorer does."
        )
    return subjects, risk[subjects.rows]


def auc(
    y: Any,
    risk: Any,
    *,
    landmark: float,
    window: float,
    event: str | None = None,
    sample_weight: Any = None,
) -> float:
    """Return the time-dependent area under the ROC curve.

    It is the probability that a subject who has the event in the window was given a higher risk
    than one who does not, be that one event-free or stopped by a competing event.

    Parameters
    ----------
    y : structured ndarray
        From :func:`skjm.from_long`.
    risk : array of shape (n_subjects,)
        Predictions from the visits up to the landmark. Those of subjects not at risk are ignored.
    landmark, window : float
        The window is ``(landmark, landmark + window]``. It must not outlast follow-up.
    event : str, optional
        By default, any. Another event competes with it if nobody is followed beyond that one.
    sample_weight : array of shape (n_subjects,), optional

    Returns
    -------
    float
        NaN, with a warning, unless some subjects have the event and some do not.

    Examples
    --------
    >>> import numpy as np, skjm
    >>> y = np.array([(True, 2), (True, 3), (False, 5), (True, 6)], "?, f8")
    >>> skjm.metrics.auc(y, [0.9, 0.3, 0.4, 0.1], landmark=1, window=3)
    0.75
    """
    subjects, risk = _read(y, risk, landmark, window, event, sample_weight)
    return subjects.auc(risk, window)


def concordance(
    y: Any,
    risk: Any,
    *,
    landmark: float,
    window: float,
    event: str | None = None,
    sample_weight: Any = None,
) -> float:
    """Return the concordance within the window: Uno's, or Wolbers's with competing events.

    It is the probability that a subject who has the event in the window was given a higher risk
    than one who has it later or never. The arguments are those of :func:`auc`.

    Examples
    --------
    >>> import numpy as np, skjm
    >>> y = np.array([(True, 2), (True, 3), (False, 5), (True, 6)], "?, f8")
    >>> skjm.metrics.concordance(y, [0.9, 0.3, 0.4, 0.1], landmark=1, window=3)
    0.8
    """
    subjects, risk = _read(y, risk, landmark, window, event, sample_weight)
    return subjects.concordance(risk, window)


def brier_score(
    y: Any,
    risk: Any,
    *,
    landmark: float,
    window: float,
    event: str | None = None,
    sample_weight: Any = None,
) -> float:
    """Return the mean squared error of the probabilities of the event in the window.

    Smaller is better. The arguments are those of :func:`auc`.

    Examples
    --------
    >>> import numpy as np, skjm
    >>> y = np.array([(True, 2), (False, 5)], "?, f8")
    >>> skjm.metrics.brier_score(y, [0.5, 0.0], landmark=1, window=3)
    0.125
    """
    subjects, risk = _read(y, risk, landmark, window, event, sample_weight)
    return subjects.brier(risk, window)


def log_score(
    y: Any,
    risk: Any,
    *,
    landmark: float,
    window: float,
    event: str | None = None,
    sample_weight: Any = None,
) -> float:
    """Return the mean log of the probability that was given to what happened in the window.

    Greater is better. Probabilities below 1e-15 count as that. The arguments are those of
    :func:`auc`.

    Examples
    --------
    >>> import numpy as np, skjm
    >>> y = np.array([(True, 2), (False, 5)], "?, f8")
    >>> round(skjm.metrics.log_score(y, [0.5, 0.5], landmark=1, window=3), 3)
    -0.693
    """
    subjects, risk = _read(y, risk, landmark, window, event, sample_weight)
    return subjects.log_score(risk, window)


def integrated_brier_score(
    y: Any,
    risk: Any,
    times: Any,
    *,
    landmark: float,
    event: str | None = None,
    sample_weight: Any = None,
) -> float:
    """Return the mean Brier score from the first to the last of some times, by trapezoids.

    Parameters
    ----------
    y, landmark, event, sample_weight
        As for :func:`auc`.
    risk : array of shape (n_subjects, n_times)
        The probability of the event between the landmark and each time.
    times : list of float
        Increasing times from the landmark on, counted like the event times.

    Examples
    --------
    >>> import numpy as np, skjm
    >>> y = np.array([(True, 2), (False, 5)], "?, f8")
    >>> skjm.metrics.integrated_brier_score(y, [[0.5, 1], [0, 0]], [3, 4], landmark=1)
    0.0625
    """
    windows = np.asarray(times, np.float64) - read_landmark(landmark)
    if windows.ndim != 1 or len(windows) < 2 or windows[0] < 0 or not (np.diff(windows) > 0).all():
        raise ValueError("times must be two or more increasing times, none before the landmark.")
    subjects, risk = _read(y, risk, landmark, windows[-1], event, sample_weight, windows.shape)
    return subjects.integrated_brier(risk, windows)


def calibration_table(
    y: Any,
    risk: Any,
    *,
    landmark: float,
    window: float,
    event: str | None = None,
    sample_weight: Any = None,
    n_groups: int = 5,
    level: float = 0.95,
) -> pd.DataFrame:
    """Set predicted beside observed risk, in groups of rising predicted risk.

    Parameters
    ----------
    y, risk, landmark, window, event, sample_weight
        As for :func:`auc`.
    n_groups : int, default=5
        The groups are of about equal size. Equal predictions stay together.
    level : float, default=0.95
        The intervals' coverage. They read weights as counts of subjects.

    Returns
    -------
    DataFrame
        By group: the number ``at_risk``, the mean ``predicted`` risk, and the Aalen-Johansen
        estimate ``observed`` with ``lower`` and ``upper``; NaN if its follow-up ends too soon.

    Examples
    --------
    >>> import numpy as np, skjm
    >>> y = np.array([(True, 2), (True, 3), (False, 5), (True, 6)], "?, f8")
    >>> table = skjm.metrics.calibration_table(y, [0.4] * 4, landmark=1, window=3)
    >>> table[["predicted", "observed"]]
           predicted  observed
    group
    0            0.4       0.5
    """
    subjects, risk = _read(y, risk, landmark, window, event, sample_weight)
    return subjects.calibration(risk, window, n_groups, level)
