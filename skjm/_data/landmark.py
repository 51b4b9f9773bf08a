"""Who is at risk at a landmark, and what happens to them in the window after it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skjm._data.cohort import check_cohort
from skjm._data.outcome import Outcome
from skjm._typing import Bools, Floats


def at_risk(outcome: Outcome, landmark: Any) -> Bools:
    """Tell who has entered, has had no event and is still followed after the landmark."""
    followed = outcome.time.min(axis=1) > landmark
    return followed if outcome.entry is None else followed & (outcome.entry <= landmark)


def at_landmark(X: pd.DataFrame, y: np.ndarray, time: Any) -> tuple[pd.DataFrame, np.ndarray]:
    """Keep the subjects at risk at a time, and cut their later visits.

    Parameters
    ----------
    X, y
        As returned by :func:`from_long`.
    time : float, or one per subject
        The landmark. A visit at that very time is kept; a subject whose event or censoring falls
        on it is no longer at risk.

    Returns
    -------
    X, y
        For the subjects who have entered and are event-free and still followed. Event times
        keep their origin.

    Examples
    --------
    >>> import skjm
    >>> tables = skjm.datasets.load_pbc()
    >>> X, y = skjm.from_long(*tables, id="id", time="year", events={"death": "years"})
    >>> len(skjm.at_landmark(X, y, 5)[0])
    202
    """
    cohort = check_cohort(X, y, needs_outcome=True)
    landmark = cohort.times(time, "landmark")
    kept = at_risk(cohort.events, landmark)
    return X.assign(visits=cohort.until(landmark).visits)[kept], y[kept]


class Window(NamedTuple):
    """What is known of each subject at risk by the end of a window."""

    case: Bools  # had the event in the window
    weight: Floats  # the inverse probability of knowing that; 0 if censored first
    time: Floats  # from the landmark until the outcome was settled or follow-up ended


def observe_window(
    outcome: Outcome,
    landmark: Floats,
    window: Any,
    events: Sequence[str],
    competing: Sequence[str],
    weights: Floats,
) -> Window:
    """Label subjects at risk by whether one of ``events`` comes in the window.

    After one of the ``competing`` events it never will. Censoring is weighted away by its
    Kaplan-Meier curve, taken just before the outcome is settled: an event counts as coming
    before censoring at the same time.
    """
    columns = np.sort([outcome.index(name) for name in [*events, *competing]])
    onset, stop = outcome.onset[:, columns], outcome.time[:, columns].min(axis=1)
    ended = onset.min(axis=1) == stop
    wanted = np.isin(columns[onset.argmin(axis=1)], [outcome.index(name) for name in events])
    time, horizon = stop - landmark, landmark + window

    grid, rank = np.unique(time, return_inverse=True)
    censored = np.bincount(rank, weights * ~ended)
    later = np.append(np.cumsum(np.bincount(rank, weights)[:0:-1])[::-1], 0)
    remaining = np.append(1, np.cumprod(later / np.maximum(later + censored, 1e-300)))
    followed = remaining[np.searchsorted(grid, np.minimum(time, horizon - landmark))]
    known = ended | (stop >= horizon)
    weight = np.divide(weights, followed, np.zeros(len(time)), where=known)
    return Window(ended & wanted & (stop <= horizon), weight, time)


def log_score(window: Window, risk: Floats) -> float:
    """Return the weighted mean log probability that was given to what happened."""
    probability = np.clip(np.where(window.case, risk, 1 - risk), 1e-15, 1)
    return float(np.average(np.log(probability), weights=window.weight))
