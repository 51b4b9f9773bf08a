"""Planned visits: which were due, which took place, and rows for those that did not."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skjm._data.cohort import Cohort, Places
from skjm._data.columns import as_frame, as_numbers, label
from skjm._data.messages import refuse, require_known
from skjm._data.outcome import check_times
from skjm._data.ragged import group_offsets, search_within
from skjm._data.visits import VisitsArray
from skjm._typing import Bools, Floats, Ints

STATUSES = ("observed", "missed", "lost", "not due")
SYMBOLS = "O.x-"  # the statuses, in a pattern
OBSERVED, MISSED, LOST, NOT_DUE = range(4)
MOST_OCCASIONS = 20_000_000
ROUNDING = 1 + 1e-9


@dataclass(frozen=True, eq=False)
class Schedule:
    """Planned visits with their windows. Where the defaults suit, pass ``times`` alone instead.

    Parameters
    ----------
    times : list of float, or DataFrame
        The planned times. A table has the time column, any visit-level covariates of the planned
        visits and, if subjects have schedules of their own, the id column. A covariate that it
        does not give keeps its last recorded value.
    window : float or (before, after), optional
        How far from its planned time a visit may be. By default, half way to the next planned
        visit. A visit in no window is still analysed, but fills no occasion.
    follow_up : float or str, optional
        When the study ended, or a subject-level column that says so; no visit is due after it.
        By default it is each subject's censoring time in ``y``, or the longest follow-up for a
        subject whose record ends in an event that is not terminal; a value after a censoring time
        is then an error.

    Examples
    --------
    >>> from skjm.sensitivity import Schedule
    >>> Schedule([0, 0.5, 1, 2], window=0.25).window
    0.25
    """

    times: Any
    _: KW_ONLY
    window: float | tuple[float, float] | None = None
    follow_up: float | str | None = None


class Plan(NamedTuple):
    """Every subject's planned visits, sorted by subject and time."""

    subject: Ints
    number: Ints  # counted from 0 within the subject
    time: Floats
    opens: Floats
    closes: Floats
    due: Bools
    covariates: pd.DataFrame
    terminal: Floats  # by subject: when a terminal event happened, or infinite
    censored: Floats  # by subject: when follow-up ended without an event, or infinite

    def occasion_of(self, visits: VisitsArray) -> Ints:
        """Return the planned visit in whose window each visit falls, or -1."""
        found = _last_until(self.subject, self.opens, visits.subject, visits.times)
        return np.where(visits.times <= self.closes[found], found, -1)


class Occasions(NamedTuple):
    """What became of each planned visit for one marker. Visits are row numbers, or -1."""

    status: Ints
    first: Ints  # with a value, in the window
    last: Ints
    previous: Ints  # the latest with a value before the window's first, or the planned time


def _last_until(subject: Ints, time: Floats, of: Ints, until: Floats) -> Ints:
    """Return each query's last row of the same subject that is not later, or -1."""
    found = search_within(subject, time, of, until, inclusive=True) - 1
    return np.where(np.append(subject, -1)[found] == of, found, -1)


def listed(names: Any) -> list[Any]:
    """Return one name or level, or several, as a list."""
    return list(names) if pd.api.types.is_list_like(names) else [names]


def read_plan(schedule: Any, terminal: Any, cohort: Cohort) -> Plan:
    """Lay a schedule over a cohort."""
    schedule = schedule if isinstance(schedule, Schedule) else Schedule(schedule)
    subject, table = _planned_rows(schedule.times, cohort)
    time, ids = as_numbers(table[cohort.time]), np.asarray(cohort.ids)[subject]
    check_times(time, f"{cohort.time} in the schedule", ids)
    order = np.lexsort((time, subject))
    subject, time, table = subject[order], time[order], table.iloc[order]
    number = np.arange(len(time)) - np.searchsorted(subject, subject)
    before = np.where(number > 0, np.diff(time, prepend=0) / 2, np.inf)
    refuse(before == 0, ids[order], "The schedule lists a time twice", "List each time once.")
    after = np.append(before[1:], np.inf)
    if schedule.window is None:  # the outer windows are symmetric, and a lone one is a point
        reach = np.nan_to_num(np.minimum(before, after), posinf=0)
        before, after = (np.where(np.isinf(side), reach, side) for side in (before, after))
    else:
        widths = np.asarray(schedule.window, np.float64)
        if widths.shape not in ((), (2,)) or not (widths >= 0).all():
            raise ValueError("A schedule's window is a number or (before, after), not negative.")
        before, after = np.minimum([before, after], np.broadcast_to(widths, 2)[:, None])
    ended, censored = _terminal_times(terminal, cohort), _censoring_times(schedule, cohort)
    end = _study_ends(schedule.follow_up, censored, cohort)
    due = (time * ROUNDING < ended[subject]) & (time <= end[subject] * ROUNDING)
    if cohort.entry is not None:
        due &= time * ROUNDING >= cohort.entry[subject]
    opens, closes = (time - before) / ROUNDING, (time + after) * ROUNDING
    table = table.reset_index(drop=True)
    return Plan(subject, number, time, opens, closes, due, table, ended, censored)


def _planned_rows(times: Any, cohort: Cohort) -> tuple[Ints, pd.DataFrame]:
    """Return the subject and the table row of each planned visit."""
    if times is None:
        raise ValueError(
            "Give schedule=, the planned visit times, to say which visits are missing."
        )
    if hasattr(times, "columns"):
        table = as_frame(times, "schedule").dropna(how="all")
        require_known("time column of the schedule", cohort.time, table.columns)
    else:
        table = pd.DataFrame({cohort.time: listed(times)})
    id_name, n = cohort.ids.name or "id", len(cohort)
    if id_name in table.index.names:
        table = table.reset_index(id_name)
    if not 0 < len(table) * (1 if id_name in table.columns else n) <= MOST_OCCASIONS:
        raise ValueError(f"A schedule must plan from 1 to {MOST_OCCASIONS:,} visits in all.")
    if id_name not in table.columns:
        return np.repeat(np.arange(n), len(table)), table.iloc[np.tile(np.arange(len(table)), n)]
    wanted, given = (
        pd.DataFrame({"id": [str(label(each)) for each in ids], name: np.arange(len(ids))})
        for ids, name in ((cohort.ids, "subject"), (table[id_name], "row"))
    )
    pairs = wanted.merge(given, on="id")
    refuse(
        ~wanted["id"].isin(pairs["id"]),
        cohort.ids,
        "The schedule has no visits",
        "List every planned visit of every subject, attended or not.",
    )
    return pairs["subject"].to_numpy(), table.iloc[pairs["row"]]


def _terminal_times(terminal: Any, cohort: Cohort) -> Floats:
    if (outcome := cohort.outcome) is None:
        if terminal is not None and listed(terminal):
            raise ValueError(f"terminal={terminal!r} names events, so y is needed.")
        return np.full(len(cohort), np.inf)
    if terminal is None:
        raise ValueError(
            f"Say with terminal= after which of the events {list(outcome.names)} no value can "
            "exist, such as death. With terminal=[], visits stay due after all of them."
        )
    columns = [outcome.index(name) for name in listed(terminal)]
    return outcome.onset[:, columns].min(axis=1, initial=np.inf)


def _censoring_times(schedule: Schedule, cohort: Cohort) -> Floats:
    """Return the censoring times in ``y``, unless the schedule says when the study ended."""
    if (outcome := cohort.outcome) is None or schedule.follow_up is not None:
        return np.full(len(cohort), np.inf)
    by_event = (outcome.onset == outcome.end[:, None]).any(axis=1)
    return np.where(by_event, np.inf, outcome.end)


def _study_ends(follow_up: Any, censored: Floats, cohort: Cohort) -> Floats:
    if follow_up is None:
        return censored if cohort.outcome is None else censored.clip(max=cohort.outcome.end.max())
    if isinstance(follow_up, str):
        require_known("subject-level column in follow_up", follow_up, cohort.subjects.columns)
        follow_up = cohort.column(follow_up)
    elif np.ndim(follow_up):  # a list would not follow its subjects through a split or a sort
        raise ValueError("follow_up must be one time, or the name of a subject-level column.")
    return cohort.times(follow_up, "follow_up")


def classify(
    plan: Plan, cohort: Cohort, has_value: Bools, values: Floats | None = None
) -> Occasions:
    """Find each planned visit's status, given which visits have a value.

    Those visits' ``values`` order any at one time, which the table's order would otherwise do.
    """
    visits, rows = cohort.visits, np.flatnonzero(has_value)
    subject, time = visits.subject[rows], visits.times[rows]
    rows = rows if values is None else rows[np.lexsort((values, time, subject))]
    occasion = plan.occasion_of(visits)[rows]
    _require_agreement(plan, cohort.at_visits(rows), occasion)
    first, last = np.full((2, len(plan.time)), -1)
    inside = occasion >= 0
    first[occasion[inside][::-1]], last[occasion[inside]] = rows[inside][::-1], rows[inside]
    when = np.where(first >= 0, visits.times[first], plan.time)
    previous = _last_until(subject, time, plan.subject, np.nextafter(when, -np.inf))
    final = np.full(len(cohort), -np.inf)
    final[subject] = time
    cases = [first >= 0, ~plan.due, plan.time > final[plan.subject]]
    status = np.select(cases, [OBSERVED, NOT_DUE, LOST], MISSED)
    return Occasions(status, first, last, np.append(rows, -1)[previous])


def _require_agreement(plan: Plan, seen: Places, occasion: Ints) -> None:
    """Refuse values that the events or the schedule cannot belong with."""
    check = "that times share their origin and unit, and that X and y line up"
    seen.refuse(
        seen.time > plan.terminal[seen.subject] * ROUNDING,
        "There is a value after a terminal event",
        f"Check terminal=, {check}.",
    )
    seen.refuse(
        seen.time > plan.censored[seen.subject] * ROUNDING,
        "There is a value after follow-up ends",
        f"Check {check}; or say when the study ended with Schedule(times, follow_up=...).",
    )
    # In the wrong unit, a schedule still matches the visits at time zero.
    returns = ((np.diff(seen.subject) == 0) & (np.diff(seen.time) > 0)).any()
    later = int(returns and np.count_nonzero(plan.number) >= len(seen.cohort))
    if not (plan.number[occasion[occasion >= 0]] >= later).any():
        raise ValueError(
            f"No value falls in a window of the schedule{' after the first' * later}. Check that "
            f"it is in the unit of {seen.cohort.time!r}, or widen the windows with "
            "Schedule(times, window=...)."
        )


def is_missing(status: Ints) -> Bools:
    """Tell which planned visits were due but gave no value."""
    return (status == MISSED) | (status == LOST)


def insert_visits(cohort: Cohort, subject: Ints, time: Floats) -> tuple[Cohort, Ints]:
    """Return the cohort with a row at each distinct (subject, time), and those rows.

    A visit that is already there is used; a new row is empty.
    """
    visits = cohort.visits
    found = _last_until(visits.subject, visits.times, subject, time)
    new = np.append(visits.times, np.nan)[found] != time
    found[new] = len(visits.table) + np.arange(new.sum())
    owner, times = np.append(visits.subject, subject[new]), np.append(visits.times, time[new])
    order = np.lexsort((times, owner))
    table = visits.table.reindex(order).reset_index(drop=True).assign(**{visits.time: times[order]})
    visits = visits.with_table(table, group_offsets(owner, len(cohort)))
    return replace(cohort, visits=visits), np.argsort(order)[found]


def add_planned(
    cohort: Cohort, plan: Plan, wanted: Bools, covariates: Iterable[str]
) -> tuple[Cohort, Ints]:
    """Return the cohort with rows for some planned visits, and each planned visit's row or -1.

    There, visit-level covariates are as recorded, or else as planned, or else as last recorded.
    """
    cohort, rows = insert_visits(cohort, plan.subject[wanted], plan.time[wanted])
    table, columns = cohort.visits.table, {}
    for name in dict.fromkeys(covariates):
        source, filled = table[name], cohort.filled(name)
        origin = np.arange(len(table))
        empty, known = rows[~filled[rows]], np.flatnonzero(filled)
        at, since = cohort.at_visits(empty), cohort.at_visits(known)
        last = _last_until(since.subject, since.time, at.subject, at.time)
        origin[empty] = np.where(last >= 0, np.append(known, -1)[last], empty)
        if name in plan.covariates.columns:
            given = plan.covariates[name][wanted].set_axis(rows)[empty].dropna()
            if isinstance(source.dtype, pd.CategoricalDtype):
                unseen = pd.Index(given.unique().tolist()).difference(source.cat.categories)
                source = source.cat.add_categories(unseen)
                given = given.astype(object).astype(source.dtype)
            origin[given.index] = len(table) + np.arange(len(given))
            source = pd.concat([source, given])
        columns[name] = source.iloc[origin].reset_index(drop=True)
    row_of = np.full(len(wanted), -1)
    row_of[wanted] = rows
    return replace(cohort, visits=cohort.visits.with_table(table.assign(**columns))), row_of
