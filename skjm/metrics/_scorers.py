"""Measures of a fitted estimator: a table over landmarks, and scorers for model selection."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.metadata_routing import MetadataRequest

from skjm._data.cohort import check_cohort
from skjm._data.messages import require_known
from skjm._estimators.missingness import transformed, unwrap
from skjm.metrics._risk_set import read_landmarks, read_window
from skjm.metrics._trial import Trial

MEASURES = ("auc", "concordance", "brier", "integrated_brier", "log_score", "calibration_error")
_LOSSES = ("brier", "integrated_brier", "calibration_error")
_STEPS = 20  # of the integrated Brier score


def evaluate(
    estimator: Any,
    X: pd.DataFrame,
    y: Any,
    *,
    landmark: Any,
    window: float,
    event: str | None = None,
    metrics: str | Sequence[str] = MEASURES,
    sample_weight: Any = None,
) -> pd.DataFrame:
    """Measure a fitted estimator's predictions at one or several landmarks.

    At each, the subjects not at risk are dropped and later visits are cut, before any step of a
    pipeline sees them. Marker values after follow-up are an error, if they would be in ``fit``.

    Parameters
    ----------
    estimator : estimator
        A joint or two-stage model, or a scikit-survival model of subject-level columns; alone, in
        a pipeline or in a search.
    X, y
        From :func:`skjm.from_long`. On the training data, the measures are optimistic.
    landmark : float or list of float
    window : float
        One that outlasts follow-up is shortened to it, with a warning.
    event : str, optional
        By default the estimator's, or else any.
    metrics : str or list of str, default=all
        Of ``"auc"``, ``"concordance"``, ``"brier"``, ``"integrated_brier"`` (over 20 equal steps
        of the window), ``"log_score"`` and ``"calibration_error"`` (the mean absolute gap between
        predicted and observed risk in five groups).
    sample_weight : array of shape (n_subjects,), optional

    Returns
    -------
    DataFrame
        By landmark: the ``window`` used, the numbers ``at_risk`` and of ``events`` in the window,
        and the metrics.

    Examples
    --------
    >>> import skjm
    >>> tables = skjm.datasets.load_pbc()
    >>> X, y = skjm.from_long(*tables, id="id", time="year", events={"death": "years"})
    >>> model = skjm.JointModelEstimator("log(bili) ~ year", hazard="age").fit(X, y)
    >>> table = skjm.metrics.evaluate(model, X, y, landmark=[2, 5], window=3)
    >>> table["at_risk"].tolist(), bool(table["auc"].min() > 0.8)
    ([278.0, 202.0], True)
    """
    names = [metrics] if isinstance(metrics, str) else list(metrics)
    for name in names:
        require_known("metric", name, MEASURES)
    landmarks, window = read_landmarks(landmark), read_window(window)
    trial = Trial(estimator, X, y, event, sample_weight)
    rows = [_measure(trial, float(each), window, names) for each in landmarks]
    return pd.DataFrame(rows, pd.Index(landmarks, name="landmark"))


def _measure(trial: Trial, landmark: float, window: float, names: list[str]) -> dict[str, float]:
    subjects, X, window = trial.at(landmark, window)
    events = subjects.weights @ subjects.observe(window).case
    row = {"window": window, "at_risk": subjects.weights.sum(), "events": events}
    risk = None
    for name in names:
        if name == "integrated_brier":
            windows = np.linspace(0, window, _STEPS + 1)
            risks = np.pad(trial.risks(X, landmark, windows[1:]), ((0, 0), (1, 0)))
            row[name] = subjects.integrated_brier(risks, windows)
        else:
            risk = trial.risk(X, landmark, window) if risk is None else risk
            row[name] = getattr(subjects, name)(risk, window)
    return row


@dataclass(eq=False, repr=False)
class LandmarkScorer:
    """The scorer that :func:`landmark_scorer` returns."""

    name: str
    landmark: Any
    window: float
    event: str | None = None

    def __post_init__(self) -> None:
        self._weight_request: bool | str | None = None

    def __repr__(self) -> str:
        event = "" if self.event is None else f", event={self.event!r}"
        times = f"landmark={self.landmark}, window={self.window:g}"
        return f"landmark_scorer({self.name!r}, {times}{event})"

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        measure = self.name.removeprefix("neg_")
        trial = Trial(estimator, X, y, self.event, sample_weight)
        landmarks = read_landmarks(self.landmark).tolist()
        values = [_measure(trial, each, self.window, [measure])[measure] for each in landmarks]
        # One NaN would void every candidate's mean over the folds, and the first would win.
        mean = float(np.mean(np.nan_to_num(values, nan=0.5)))
        return -mean if measure in _LOSSES else mean

    def set_score_request(self, *, sample_weight: bool | str | None) -> Self:
        """Say whether metadata routing passes ``sample_weight`` to this scorer."""
        self._weight_request = sample_weight
        return self

    def get_metadata_routing(self) -> MetadataRequest:
        """Return what this scorer asks of metadata routing."""
        request = MetadataRequest(owner=type(self).__name__)
        request.score.add_request(param="sample_weight", alias=self._weight_request)
        return request

    def _accept_sample_weight(self) -> bool:
        # A search with several scorers asks each of them this.
        return True


def landmark_scorer(
    name: str, *, landmark: Any, window: float, event: str | None = None
) -> LandmarkScorer:
    """Return a scorer for ``scoring=`` in scikit-learn. Greater is better.

    It scores as :func:`evaluate` does, whatever landmark and window the estimator was given. In a
    fold without both outcomes, the AUC and the concordance warn and count as 0.5 for every
    candidate, so that the other folds decide.

    Parameters
    ----------
    name : str
        ``"auc"``, ``"concordance"``, ``"log_score"``, ``"neg_brier"``, ``"neg_integrated_brier"``
        or ``"neg_calibration_error"``.
    landmark : float or list of float
        With several, the score is the mean over them.
    window : float
    event : str, optional
        By default the estimator's, or else any.

    Returns
    -------
    callable
        ``scorer(estimator, X, y, sample_weight=None)``, with ``set_score_request``.

    Examples
    --------
    >>> import skjm
    >>> from sklearn.model_selection import cross_val_score
    >>> tables = skjm.datasets.load_pbc()
    >>> X, y = skjm.from_long(*tables, id="id", time="year", events={"death": "years"})
    >>> model = skjm.JointModelEstimator("log(bili) ~ year", hazard="age")
    >>> scorer = skjm.metrics.landmark_scorer("auc", landmark=2, window=3)
    >>> bool(cross_val_score(model, X, y, cv=2, scoring=scorer).min() > 0.8)
    True
    """
    require_known("scorer", name, [f"neg_{m}" if m in _LOSSES else m for m in MEASURES])
    read_landmarks(landmark)
    return LandmarkScorer(name, landmark, read_window(window), event)


def mean_log_likelihood(
    estimator: Any, X: pd.DataFrame, y: Any = None, sample_weight: Any = None
) -> float:
    """Return the log-likelihood per subject. Pass this function itself as ``scoring=``.

    It is the most sensitive score for choosing a link, and looks through pipelines. Use it only
    among candidates that model the same marker values, on one scale, and the same event records,
    without a Cox baseline.

    Parameters
    ----------
    estimator : mixed or joint model
    X, y
        From :func:`skjm.from_long`.
    sample_weight : array of shape (n_subjects,), optional

    Examples
    --------
    >>> import skjm
    >>> X, _ = skjm.from_long(*skjm.datasets.load_pbc(), id="id", time="year")
    >>> model = skjm.LMMEstimator("log(bili) ~ year").fit(X[:200])
    >>> skjm.metrics.mean_log_likelihood(model, X[200:]) < 0
    True
    """
    transformers, final = unwrap(estimator)
    if not hasattr(final, "log_likelihood"):
        raise TypeError(f"{type(final).__name__} has no likelihood. Use a landmark_scorer.")
    total = final.log_likelihood(transformed(transformers, X), y, sample_weight)
    return float(total / check_cohort(X, None, sample_weight).weights.sum())
