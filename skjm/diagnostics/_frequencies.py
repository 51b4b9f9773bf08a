"""Observed against predicted event frequencies, window by window."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from skjm._data.cohort import Cohort
from skjm._data.columns import holds_numbers
from skjm._data.landmark import first_exit
from skjm._data.messages import require_known
from skjm._estimators.features import value_and_slope
from skjm._typing import Floats
from skjm.diagnostics._inputs import few_levels, subject_groups
from skjm.metrics._ranks import quantile_groups
from skjm.metrics._risk_set import MOST_LANDMARKS, RiskSet
from skjm.metrics._trial import Trial

_THIRDS = ["low", "middle", "high"]


def event_frequencies(
    estimator: Any,
    X: pd.DataFrame,
    y: Any,
    *,
    times: Any = None,
    by: str | None = None,
    event: str | None = None,
    level: float = 0.95,
) -> pd.DataFrame:
    """Set observed beside predicted event frequencies, over time and by group.

    In each of some consecutive windows, the subjects at risk at its start are predicted from
    their visits until then. A gap that changes over time points to the baseline hazard; one that
    changes with the marker's history points to the link.

    Parameters
    ----------
    estimator : joint model
        Or a two-stage model, with ``times`` its landmark and one later time.
    X, y
        From :func:`skjm.from_long`.
    times : list of float, optional
        The windows' increasing edges. By default five windows, with about as many events in each,
        from zero (or the tenth percentile of entry) to the 90th percentile of the event times.
    by : str, optional
        A subject-level column, for its levels. Or the marker's history at each window's start,
        cut into thirds: a visit-level column for its last observed value, or ``"value"`` or
        ``"slope"`` for the model's estimate (``"slope(albumin)"`` with several markers).
        A visit-level column of levels is not cut.
    event : str, optional
        By default the estimator's, or else any.
    level : float, default=0.95
        The coverage of the observed frequency's interval.

    Returns
    -------
    DataFrame
        Indexed by (start, stop, group): the number ``at_risk``, the mean ``predicted`` risk, and
        the Aalen-Johansen estimate ``observed`` with ``lower`` and ``upper``. A window stops
        where the follow-up of those at risk does.

    Examples
    --------
    >>> import skjm
    >>> tables = skjm.datasets.load_pbc()
    >>> X, y = skjm.from_long(*tables, id="id", time="year", events={"death": "years"})
    >>> model = skjm.JointModelEstimator("log(bili) ~ year", hazard="age").fit(X, y)
    >>> table = skjm.diagnostics.event_frequencies(model, X, y, times=[2, 5], by="bili")
    >>> table.index.get_level_values("group").tolist()
    ['low', 'middle', 'high']
    """
    trial = Trial(estimator, X, y, event)
    edges = _default_edges(trial) if times is None else np.asarray(times, np.float64)
    in_range = edges.ndim == 1 and 2 <= len(edges) <= MOST_LANDMARKS and edges[0] >= 0
    if not (in_range and edges[-1] < np.inf and (np.diff(edges) > 0).all()):
        raise ValueError(
            f"times must be 2 to {MOST_LANDMARKS:,} finite, increasing times from zero on."
        )
    tables = {}
    for start, stop in pairwise(edges.tolist()):
        subjects, known, window = trial.at(start, stop - start, warn=False)
        groups = _groups(trial, subjects, known, window, by).remove_unused_categories()
        table = subjects.by_group(trial.risk(known, start, window), window, groups.codes, level)
        tables[start, start + window] = table.set_axis(groups.categories)
    return pd.concat(tables, names=["start", "stop", "group"])


def _default_edges(trial: Trial) -> Floats:
    outcome = trial.cohort.events
    exits = first_exit(outcome, *trial.target)
    first = 0.0 if outcome.entry is None else np.quantile(outcome.entry, 0.1, method="higher")
    # Only the event-free are at risk, so a window must start before the last of them leaves.
    onsets = exits.time[exits.case & (exits.time > first)]
    if not len(onsets):
        raise ValueError("y has no such events from which to choose the windows. Pass times=.")
    edges = np.unique([first, *np.quantile(onsets, np.linspace(0.18, 0.9, 5))])
    return edges[: np.searchsorted(edges, outcome.time.min(axis=1).max()) + 1]


def _groups(
    trial: Trial, subjects: RiskSet, known: Any, window: float, by: str | None
) -> pd.Categorical:
    cohort = trial.cohort
    if by is None or by in cohort.subjects:
        return subject_groups(cohort, by)[subjects.rows]
    if cohort.is_visit_level(by):
        if holds_numbers(cohort.raw(by)):
            return _thirds(_last_value(cohort, cohort.column(by), subjects))
        levels = few_levels(cohort, by)
        codes = _last_value(cohort, np.where(levels.codes < 0, np.nan, levels.codes), subjects)
        return _with_unseen(codes, list(levels.categories))
    model, estimated = getattr(trial.final, "mixed_model_", trial.final), pd.DataFrame()
    if hasattr(model, "predict_marker"):
        estimated = value_and_slope(model, known, subjects.landmark, window)
    columns = [*cohort.subjects, *cohort.visits.table]
    require_known("column or estimate in by", by, [*estimated, *columns])
    return _thirds(estimated[by].to_numpy())


def _last_value(cohort: Cohort, values: Floats, subjects: RiskSet) -> Floats:
    """Return the last of each one's values up to the landmark; NaN if there is none."""
    known = pd.Series(np.where(cohort.visits.times <= subjects.landmark, values, np.nan))
    return known.groupby(cohort.visits.subject).last().reindex(subjects.rows).to_numpy()


def _thirds(values: Floats) -> pd.Categorical:
    codes, seen = np.full(len(values), np.nan), ~np.isnan(values)
    if seen.any():
        groups = quantile_groups(values[seen], np.ones(seen.sum()), len(_THIRDS))
        codes[seen] = np.array([[1], [0, 2], [0, 1, 2]][groups.max()])[groups]
    return _with_unseen(codes, _THIRDS)


def _with_unseen(codes: Floats, levels: list[Any]) -> pd.Categorical:
    filled = np.nan_to_num(codes, nan=len(levels)).astype(int)
    return pd.Categorical.from_codes(filled, [*levels, "no value yet"])
