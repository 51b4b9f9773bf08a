"""Who is at risk at a landmark, and what happens to them in the window after it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skjm._data.cohort import check_cohort
from skjm._data.messages import warn
from skjm._data.outcome import Outcome
from skjm._typing import Bools, Floats

_ROUNDING = 1e-12  # 0.7 + 0.1 falls short of 0.8, yet an event at 0.8 ends that window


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


class Exits(NamedTuple):
    """When and how each subject stopped being at risk of some events."""

    time: Floats
    ended: Bools  # by an event, and not by censoring
    case: Bools  # by one of the events of interest


def first_exit(outcome: Outcome, events: Sequence[str], competing: Sequence[str]) -> Exits:
    """Follow each subject to one of ``events``, one of the ``competing`` ones, or censoring."""
    columns = np.sort([outcome.index(name) for name in [*events, *competing]])
    onset, stop = outcome.onset[:, columns], outcome.time[:, columns].min(axis=1)
    ended = onset.min(axis=1) == stop
    wanted = np.isin(columns[onset.argmin(axis=1)], [outcome.index(name) for name in events])
    return Exits(stop, ended, ended & wanted)


def target_in(outcome: Outcome, event: str | None) -> tuple[list[str], list[str]]:
    """Return an event, or all of them, and the others that nobody is followed beyond."""
    if event is None:
        return list(outcome.names), []
    beyond: Any = (outcome.onset < outcome.time[:, [outcome.index(event)]]).any(axis=0)
    others = zip(outcome.names, beyond, strict=True)
    return [event], [name for name, followed in others if name != event and not followed]


def longest_window(exits: Exits, landmark: Any) -> float:
    """Return how far past the landmark the data say what happens."""
    time = exits.time - landmark
    return np.inf if exits.ended[time == time.max()].all() else float(time.max())


def followed_window(exits: Exits, landmark: Any, window: Any) -> Any:
    """Shorten a window that outlasts follow-up, where only those with an event would count."""
    longest = longest_window(exits, landmark)
    if not np.any(window > longest + _ROUNDING * (landmark + window)):
        return window
    warn(
        f"Follow-up ends {longest:.4g} after the landmark, so predictions are scored over that "
        f"window instead of {np.max(window):.4g}. If the subjects are in order of enrolment, "
        "shuffle the folds."
    )
    return np.minimum(window, longest)


class Window(NamedTuple):
    """What is known of each subject at risk by the end of a window."""

    case: Bools  # had the event in the window
    weight: Floats  # the inverse probability of knowing that; 0 if censored first
    time: Floats  # from the landmark until the outcome was settled or follow-up ended


def observe_window(
    outcome: Outcome,
    landmark: Any,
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
    stop, ended, case = first_exit(outcome, events, competing)
    time, slack = stop - landmark, _ROUNDING * (landmark + window)

    grid, rank = np.unique(time, return_inverse=True)
    censored = np.bincount(rank, weights * ~ended)
    later = np.append(np.cumsum(np.bincount(rank, weights)[:0:-1])[::-1], 0)
    remaining = np.append(1, np.cumprod(later / np.maximum(later + censored, 1e-300)))
    followed = remaining[np.searchsorted(grid, np.minimum(time, window - slack))]
    known = ended | (time >= window - slack)
    weight = np.divide(weights, followed, np.zeros(len(time)), where=known)
    return Window(case & (time <= window + slack), weight, time)


def log_score(window: Window, risk: Floats) -> float:
    """Return the weighted mean log probability that was given to what happened."""
    probability = np.clip(np.where(window.case, risk, 1 - risk), 1e-15, 1)
    return float(np.average(np.log(probability), weights=window.weight))


def score_window(
    outcome: Outcome,
    landmark: Any,
    window: Any,
    target: tuple[list[str], list[str]],
    weights: Floats,
    predict: Callable[[Any], Floats],
) -> float:
    """Return the log score of subjects at risk; ``predict`` gives their risks in a window."""
    window = followed_window(first_exit(outcome, *target), landmark, window)
    return log_score(observe_window(outcome, landmark, window, *target, weights), predict(window))
