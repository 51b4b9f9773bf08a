"""Between long tables and one row per subject."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from skjm._data.cohort import split_visits
from skjm._data.columns import as_frame, as_levels, as_numbers, holds_numbers, label
from skjm._data.messages import count, refuse, require_known, who
from skjm._data.outcome import Outcome, check_times, read_outcome
from skjm._data.ragged import group_offsets
from skjm._data.visits import VisitsArray
from skjm._typing import Bools, Floats, Ints

_DAYS_IN = {"hours": 1 / 24, "days": 1, "weeks": 7, "months": 365.25 / 12, "years": 365.25}

Clock = Callable[[pd.Series, Any], Floats]


def from_long(
    visits: Any,
    subjects: Any = None,
    *,
    id: str,
    time: str,
    covariates: Sequence[str] | None = None,
    events: Mapping[str, str] | None = None,
    censored: Any = None,
    entry: str | None = None,
    time_zero: str | None = None,
    unit: str | None = None,
) -> tuple[pd.DataFrame, np.ndarray | None]:
    """Turn a table of visits and a table of subjects into ``X`` and ``y``.

    Parameters
    ----------
    visits : DataFrame
        One row per visit, in any order. Empty rows are skipped.
    subjects : DataFrame, optional
        One row per subject. Without it, ``covariates``, ``events``, ``entry`` and
        ``time_zero`` are read from ``visits``, where each must have one value per subject,
        on any or all of the subject's rows.
    id : str
        The column that names the subject, in both tables.
    time : str
        The column of visit times.
    covariates : list of str, optional
        The subject-level columns to keep. By default, every column of ``subjects`` that no
        other argument names.
    events : dict, optional
        Maps each indicator column to its time column. A bool or 0/1 column is one event,
        named after the column.
    censored : level, list of levels, or dict by column, optional
        The level that means "no event" in an indicator coded another way. If several other
        levels remain, they are competing events, each named ``str(level)``.
    entry : str, optional
        The column of entry times, for delayed entry.
    time_zero : str, optional
        If times are dates, the subject-level date from which they are counted.
    unit : {"hours", "days", "weeks", "months", "years"}, optional
        The unit in which dates are counted. A year is 365.25 days.

    Returns
    -------
    X : DataFrame
        One row per subject, indexed by id: the covariates and a ``visits`` column.
    y : structured ndarray or None
        An indicator and a time field for each event, then ``entry`` if it was given. For one
        event this is scikit-survival's format. None without ``events``.

    Examples
    --------
    >>> import skjm
    >>> visits, subjects = skjm.datasets.load_pbc()
    >>> X, y = skjm.from_long(visits, subjects, id="id", time="year", events={"death": "years"})
    >>> list(X.columns), y.dtype.names
    (['cause', 'trt', 'age', 'female', 'visits'], ('death', 'years'))
    """
    if events is not None and not isinstance(events, Mapping):
        raise TypeError("events must map indicator columns to time columns: {'death': 'years'}.")
    events = dict(events or {})
    covariates = [covariates] if isinstance(covariates, str) else covariates
    outcomes = [name for name in (*events, *events.values(), entry, time_zero) if name is not None]
    if leaked := [name for name in covariates or () if name in (*events, *events.values())]:
        raise ValueError(f"{leaked[0]!r} is an outcome, so it cannot be one of the covariates.")

    visits, visit_ids = _read_table(visits, "visits", id)
    require_known("time column", time, visits.columns)
    if subjects is None:
        owner, ids = pd.factorize(visit_ids)
        subjects = pd.DataFrame(index=ids.rename(id))
    else:
        subjects, ids = _read_table(subjects, "subjects", id)
        subjects = subjects.set_axis(ids.rename(id))
        owner = _match(visit_ids, ids)
    if covariates is None:
        covariates = [name for name in subjects.columns if name not in outcomes]
    subjects, visits = _lift(subjects, visits, owner, [*covariates, *outcomes], time)

    clock = _clock(subjects, time_zero, unit)
    entry_time = None
    if entry is not None:
        entry_time = pd.Series(clock(subjects[entry], slice(None)), name=entry)
        check_times(entry_time.to_numpy(), entry, subjects.index)
    X = subjects[list(dict.fromkeys(covariates))].copy()
    if "visits" in X.columns:
        raise ValueError("The name 'visits' is taken by the column of visits. Rename yours.")
    X["visits"] = _nest(visits, owner, subjects.index, time, clock, entry_time)
    return X, _outcome(subjects, events, censored, entry_time, clock) if events else None


def to_long(X: pd.DataFrame) -> pd.DataFrame:
    """Return one row per visit, with the id and the subject-level columns on every row.

    A subject without visits gets one row whose visit columns are empty, so that
    :func:`from_long` can rebuild ``X`` from the result.

    Examples
    --------
    >>> import skjm
    >>> X, _ = skjm.from_long(*skjm.datasets.load_pbc(), id="id", time="year")
    >>> len(skjm.to_long(X))
    1945
    """
    subjects, visits = split_visits(X)
    if visits.entry is not None:
        subjects = subjects.assign(**{visits.entry.name: visits.entry.to_numpy()})
    subjects = subjects.reset_index(names=X.index.name or "id")
    unseen = np.flatnonzero(np.diff(visits.offsets) == 0)
    owner = np.insert(visits.subject, visits.offsets[unseen], unseen)
    rows = np.insert(np.arange(len(visits.table)), visits.offsets[unseen], -1)
    parts = [subjects.take(owner), visits.table.reindex(rows)]
    return pd.concat([part.reset_index(drop=True) for part in parts], axis=1)


def _read_table(table: Any, name: str, id: str) -> tuple[pd.DataFrame, pd.Index]:
    """Return a table without its empty rows and its id column, and the ids."""
    table = as_frame(table, name)
    if id not in table.columns and id in table.index.names:
        table = table.reset_index(id)
    require_known(f"id column of {name}", id, table.columns)
    ids = pd.Index(table[id])
    if not (isinstance(ids.dtype, np.dtype) and ids.dtype.kind in "iu"):
        codes, uniques = pd.factorize(ids)
        labels = np.array([*(label(value) for value in uniques), None], dtype=object)[codes]
        named = pd.notna(labels)
        if stray := int((~_empty_rows(table[~named])).sum()):
            raise ValueError(
                f"{id!r} is missing in {count(stray, 'row')} of {name} that hold other values. "
                "Fill it in, or remove those rows."
            )
        table, ids = table[named], pd.Index(labels[named]).infer_objects()
    return table.drop(columns=id), ids


def _empty_rows(table: pd.DataFrame) -> Bools:
    return np.asarray(table.astype(object).map(label).isna().all(axis=1), bool)


def _match(visit_ids: pd.Index, ids: pd.Index) -> Ints:
    """Return the position of each visit's subject."""
    refuse(ids.duplicated(), ids, "subjects has more than one row", "Keep one row per subject.")
    owner = ids.get_indexer(visit_ids)
    if (owner < 0).any() and ids.dtype != visit_ids.dtype and ids.map(str).is_unique:
        owner = ids.map(str).get_indexer(visit_ids.map(str))
    refuse(
        owner < 0,
        visit_ids,
        "There are visits but no row in subjects",
        "Add those subjects or remove their visits, and check that both tables spell ids alike.",
    )
    return owner


def _lift(
    subjects: pd.DataFrame, visits: pd.DataFrame, owner: Ints, names: list[str], time: str
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Move the subject-level columns that stand in the visits table out of it."""
    lifted = {}
    for name in dict.fromkeys(names):
        require_known("column", name, [*subjects.columns, *visits.columns])
        if name not in visits.columns:
            continue
        if name == time:
            if name in subjects.columns:
                continue
            raise ValueError(f"{time!r} holds the visit times, so it cannot be subject-level.")
        column = visits[name].reset_index(drop=True)
        codes = as_levels(column).codes if column.dtype.kind == "O" else pd.factorize(column)[0]
        filled = np.flatnonzero(codes >= 0)
        row = np.full(len(subjects), -1)
        row[owner[filled]] = filled
        clash = np.zeros(len(subjects), bool)
        clash[owner[filled][codes[filled] != codes[row[owner[filled]]]]] = True
        lifted[name] = column.reindex(row).set_axis(subjects.index)
        if name in subjects.columns:
            both = as_levels(pd.concat([lifted[name], subjects[name]])).codes.reshape(2, -1)
            clash |= (row >= 0) & (both[0] != both[1])
            lifted[name] = subjects[name]
        refuse(
            clash,
            subjects.index,
            f"{name!r} should have one value per subject, but has several",
            "Correct it; or, if it changes over time, leave it out of covariates and of subjects.",
        )
    return subjects.assign(**lifted), visits.drop(columns=list(lifted))


def _clock(subjects: pd.DataFrame, time_zero: str | None, unit: str | None) -> Clock:
    """Return a function from a time column, and its rows' subjects, to numbers."""
    if time_zero is None:
        if unit is not None:
            raise ValueError("unit counts dates from time_zero; give that column too.")
        return lambda column, _: as_numbers(column)
    require_known("unit", unit, _DAYS_IN)
    zero = _dates(subjects[time_zero])
    refuse(np.isnat(zero), subjects.index, f"{time_zero!r} is missing", "Fill it in.")
    days = _DAYS_IN[str(unit)]
    return lambda column, rows: (_dates(column) - zero[rows]) / np.timedelta64(1, "D") / days


def _dates(column: pd.Series) -> np.ndarray:
    if column.dtype.kind in "biuf":
        raise ValueError(f"With time_zero, {column.name!r} must hold dates, not numbers.")
    dates = pd.to_datetime(column, format="ISO8601", errors="coerce", utc=True)
    unread = column[dates.isna()].dropna().map(label).dropna()
    if len(unread):
        raise ValueError(
            f"{count(len(unread), 'cell')} of {column.name!r} cannot be read as dates without "
            f"guessing (first: {unread.iloc[0]!r}). Convert it with pandas.to_datetime(format=...)."
        )
    return dates.dt.tz_localize(None).to_numpy()


def _nest(
    table: pd.DataFrame,
    owner: Ints,
    ids: pd.Index,
    time: str,
    clock: Clock,
    entry: pd.Series | None,
) -> VisitsArray:
    times = clock(table[time], owner)
    rows = np.arange(len(table))
    if (undated := np.isnan(times)).any():
        rows = np.delete(rows, rows[undated][_empty_rows(table[undated])])
    check_times(times[rows], time, ids[owner[rows]])
    rows = rows[np.argsort(owner[rows] + 1j * times[rows], kind="stable")]
    table = table.take(rows).reset_index(drop=True)
    table[time] = times[rows]
    return VisitsArray(table, group_offsets(owner[rows], len(ids)), time, ids, entry)


def _outcome(
    subjects: pd.DataFrame,
    events: dict[str, str],
    censored: Any,
    entry: pd.Series | None,
    clock: Clock,
) -> np.ndarray:
    if isinstance(censored, Mapping):
        for name in censored:
            require_known("indicator in censored", name, events)
    found = []
    for indicator, time in events.items():
        levels = censored.get(indicator) if isinstance(censored, Mapping) else censored
        times = clock(subjects[time], slice(None))
        for name, occurred in _decode(subjects[indicator], levels).items():
            found.append((name, occurred, time, times))
    names, indicators, time_names, columns = zip(*found, strict=True)
    entry_times = None if entry is None else entry.to_numpy()
    outcome = Outcome(names, np.column_stack(indicators), np.column_stack(columns), entry_times)
    y = outcome.to_array(list(time_names))
    read_outcome(y, subjects.index)
    return y


def _decode(column: pd.Series, censored: Any) -> dict[str, Bools]:
    """Return, for each event that an indicator column codes, who had it."""
    name, ids = str(column.name), column.index
    if holds_numbers(column):
        column = pd.Series(numbers := as_numbers(column))
        if censored is None and ((numbers == 0) | (numbers == 1)).all():
            return {name: numbers == 1}
    coded = as_levels(column)
    refuse(coded.codes < 0, ids, f"Indicator {name!r} is missing", "Say whether it happened.")
    levels = list(coded.categories)
    binary = set(levels) <= {0, 1}
    given = [label(level) for level in np.atleast_1d(np.array(censored, dtype=object))]
    if binary and not set(given) <= {0, 1}:
        given = [0]
    elif censored is None:
        odd = ~coded.isin([0, 1])
        raise ValueError(
            f"Indicator {name!r} is not coded 0/1: it is {coded[odd][0]!r}, for one, in "
            f"{who(ids[odd])}. Say which level means no event, with censored=."
        )
    occurred = ~coded.isin(given)
    if occurred.all() and not binary and len(levels) > 1:
        require_known(f"censored level of {name!r}", given[0], levels)
    causes = [level for level in levels if level not in given]
    if len(causes) <= 1:
        return {name: occurred}
    return {str(level): np.asarray(coded == level) for level in causes}
