"""What became of every planned visit."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from skjm._data.cohort import Cohort, check_cohort
from skjm._data.columns import as_levels, as_numbers, holds_numbers
from skjm._data.messages import count, require_known
from skjm._estimators.summary import Summary
from skjm._model.schedule import STATUSES, SYMBOLS, classify, listed, read_plan
from skjm._typing import Ints

_MOST_LEVELS = 10  # of a column of numbers, above which it is cut into quartiles
_QUARTERS = [f"{which} quarter" for which in ("lowest", "second", "third", "highest")]


@dataclass(frozen=True, repr=False, eq=False)
class Audit:
    """The result of :func:`audit`.

    Attributes
    ----------
    marker : str
    occasions : DataFrame
        One row per planned visit, indexed by (id, visit), with its planned ``time``, its
        ``status``, the ``last_value`` observed before it and the subject's first ``event``.
    subjects : DataFrame
        The subject-level columns.
    n_unscheduled : int
        The number of values that fall in no window.

    Examples
    --------
    >>> import skjm
    >>> X, y = skjm.from_long(
    ...     *skjm.datasets.load_pbc(), id="id", time="year", events={"death": "years"}
    ... )
    >>> result = skjm.sensitivity.audit(X, y, marker="bili", schedule=[0, 1, 2], terminal="death")
    >>> result.patterns().index[0]
    'OOO'
    """

    marker: str
    occasions: pd.DataFrame
    subjects: pd.DataFrame
    n_unscheduled: int

    def rates(self, by: Any = "visit") -> pd.DataFrame:
        """Count the planned visits of each status, and give the share of those due that is missing.

        Parameters
        ----------
        by : str or list of str, default="visit"
            ``"visit"``, ``"last_value"``, ``"event"`` or a subject-level column. Numbers with
            many values are cut into quartiles. ``"last_value"`` counts only the planned visits
            that follow an observed one, and has its quartiles at each visit: otherwise a trend in
            the marker would make dropout seem to depend on it.
        """
        names, table = listed(by), self.occasions.droplevel(0).reset_index()
        if "last_value" in names:
            table = table[(table["status"].shift() == "observed") & (table["visit"] > 1)]
        keys = [self._key(name, table).rename(name) for name in names]
        counts = pd.get_dummies(table["status"]).groupby(keys, observed=True, dropna=False).sum()
        counts.columns = pd.Index(list(STATUSES))
        missing = counts["missed"] + counts["lost"]
        return counts.assign(missing=missing / (missing + counts["observed"]))

    def _key(self, name: str, table: pd.DataFrame) -> pd.Series:
        require_known("by", name, ["visit", "last_value", "event", *self.subjects.columns])
        if name in ("visit", "event"):
            return table[name]
        if name == "last_value":
            if not _has_many_values(table[name]):
                return table[name]
            groups = table[name].groupby(table["visit"])
            share = (groups.rank() - 0.5) / groups.transform("size")
            return pd.cut(share, np.linspace(0, 1, 5), labels=_QUARTERS)
        column = _read(self.subjects[name])
        if _has_many_values(column):
            column = pd.qcut(column, 4, duplicates="drop")
        else:
            column = pd.Series(as_levels(self.subjects[name]))
        return column.take(self._subject[table.index]).set_axis(table.index)

    @property
    def _subject(self) -> Ints:
        return np.cumsum(self.occasions.index.get_level_values(1) == 1) - 1

    def patterns(self) -> pd.Series:
        """Count the subjects with each pattern, the commonest first.

        A pattern has a character for each planned visit: ``O`` observed, ``.`` missed, ``x`` lost
        and ``-`` not due.
        """
        symbols = pd.Series(
            np.array(list(SYMBOLS), object)[self.occasions["status"].cat.codes], dtype=object
        )
        counts = symbols.groupby(self._subject).sum().value_counts().sort_index()
        return counts.sort_values(ascending=False, kind="stable").rename_axis("pattern")

    def summary(self) -> Summary:
        """Return the rates by visit, last value and event, as text or HTML."""
        totals = self.occasions["status"].value_counts(sort=False)
        facts = [
            f"{count(len(self.subjects), 'subject')}; planned visits: "
            + ", ".join(f"{n:,} {status}" for status, n in totals.items())
        ]
        if self.n_unscheduled:
            facts.append(f"In no window: {count(self.n_unscheduled, 'value')}")
        keys = ["visit", "last_value", "event"][: 2 + (self.occasions["event"].nunique() > 1)]
        tables = {f"By {key.replace('_', ' ')}": self.rates(key) for key in keys}
        times = self.occasions["time"].groupby(level=1).agg(["min", "max"])
        if (times["min"] == times["max"]).all():
            tables["By visit"].index = [f"{j} (at {time:g})" for j, time in times["min"].items()]
        tables = {heading: table for heading, table in tables.items() if len(table)}
        note = (
            "'missing' is the share of the visits due that were missed or lost. By last value, "
            "only those that follow an observed visit count. If the share varies with that value, "
            "beyond what covariates explain, the values are not missing completely at random. No "
            "table can tell MAR from MNAR."
        )
        return Summary(f"Missing values of {self.marker}", [], facts, tables, [note])

    def plot(self, ax: Any = None) -> Any:
        """Draw the commonest patterns, and return the :class:`~skjm.plot.MissingnessDisplay`."""
        from skjm.plot import MissingnessDisplay

        return MissingnessDisplay.from_audit(self, ax=ax)

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def audit(
    X: pd.DataFrame, y: Any = None, *, marker: str, schedule: Any, terminal: Any = None
) -> Audit:
    """Say of each planned visit whether it was observed, missed, lost or never due.

    A visit is *observed* if its window holds a value. It is *not due* if it was planned before
    entry, after a terminal event or after the study ended. Otherwise it is *missed* if a later
    value exists, and *lost* (after dropout) if none does.

    Parameters
    ----------
    X, y
        From :func:`~skjm.from_long`.
    marker : str
        A visit-level column.
    schedule : list of float, DataFrame or Schedule
        The planned visits.
    terminal : str or list of str
        The events after which no value exists; required if there is a ``y``.

    Returns
    -------
    Audit

    Examples
    --------
    >>> import skjm
    >>> X, y = skjm.from_long(
    ...     *skjm.datasets.load_pbc(), id="id", time="year", events={"death": "years"}
    ... )
    >>> result = skjm.sensitivity.audit(X, y, marker="bili", schedule=[0, 1, 2], terminal="death")
    >>> result.rates("visit")["not due"].tolist()
    [0, 19, 31]
    """
    cohort = check_cohort(X, y)
    require_known("visit-level column", marker, cohort.visits.table.columns)
    plan, has_value = read_plan(schedule, terminal, cohort), cohort.filled(marker)
    values = _read(cohort.raw(marker))
    if not has_value.any():
        raise ValueError(f"Marker {marker!r} has no values.")
    cohort.at_visits(np.arange(len(values))).refuse(
        values.isin([-np.inf, np.inf]).to_numpy(),
        f"{marker!r} is infinite",
        "Correct those values, or leave them empty.",
    )
    found = classify(plan, cohort, has_value, pd.factorize(values, sort=True)[0][has_value])
    columns = {
        "time": plan.time,
        "status": pd.Categorical.from_codes(found.status, STATUSES),
        "last_value": values.reindex(found.previous).array,
        "event": _first_event(cohort)[plan.subject],
    }
    index = pd.MultiIndex.from_arrays(
        [cohort.ids[plan.subject], plan.number + 1], names=[cohort.ids.name or "id", "visit"]
    )
    unscheduled = int((has_value & (plan.occasion_of(cohort.visits) < 0)).sum())
    return Audit(marker, pd.DataFrame(columns, index), cohort.subjects, unscheduled)


def _read(column: pd.Series) -> pd.Series:
    """Return a column as numbers or as levels, however it is stored."""
    return pd.Series(as_numbers(column) if holds_numbers(column) else as_levels(column))


def _has_many_values(column: pd.Series) -> bool:
    return bool(column.dtype.kind == "f" and column.nunique() > _MOST_LEVELS)


def _first_event(cohort: Cohort) -> pd.Categorical:
    if (outcome := cohort.outcome) is None:
        return pd.Categorical.from_codes(np.zeros(len(cohort), int), ["(none)"])
    codes = np.where(outcome.occurred.any(axis=1), 1 + outcome.onset.argmin(axis=1), 0)
    return pd.Categorical.from_codes(codes, ["(none)", *outcome.names])
