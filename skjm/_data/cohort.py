"""A checked data set, and the lookup of its columns at visits and between them."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from skjm._data.columns import as_frame, as_levels, as_numbers
from skjm._data.messages import refuse, require_known
from skjm._data.outcome import Outcome, check_times, read_outcome
from skjm._data.ragged import ranges, search_within
from skjm._data.visits import Visits, VisitsArray
from skjm._typing import Bools, Floats, Ints

Column: TypeAlias = Any  # floats, or a pandas Categorical


@dataclass(frozen=True)
class Cohort:
    """Subjects with their visits, event records and weights."""

    subjects: pd.DataFrame
    visits: VisitsArray
    outcome: Outcome | None
    weights: Floats
    _read: dict[tuple[str, bool], Column] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.weights)

    def __contains__(self, name: str) -> bool:
        return name in self.subjects.columns or self.is_visit_level(name)

    @property
    def ids(self) -> pd.Index:
        return self.subjects.index

    @property
    def events(self) -> Outcome:
        """The outcome, for code that cannot work without one."""
        assert self.outcome is not None
        return self.outcome

    @property
    def entry(self) -> Floats | None:
        """The entry times, from the outcome or else from the visits."""
        if self.outcome is not None and self.outcome.entry is not None:
            return self.outcome.entry
        return None if self.visits.entry is None else self.visits.entry.to_numpy()

    @property
    def time(self) -> str:
        return self.visits.time

    def out_of_line(self) -> Ints:
        """Return the subjects with visits after follow-up, which betray a shuffled ``y``.

        There are none if the visits were dealt to other subjects on purpose, as
        ``permutation_importance`` does.
        """
        visits = self.visits
        if not visits.ids.equals(self.ids) and visits.ids.isin(self.ids).all():
            return np.empty(0, np.int64)
        return np.unique(visits.subject[visits.times > self.events.end[visits.subject]])

    def is_visit_level(self, name: str) -> bool:
        return name in self.visits.table.columns

    def raw(self, name: str) -> pd.Series:
        """Return a subject-level or visit-level column as the user stored it."""
        if self.is_visit_level(name):
            if name in self.subjects.columns:
                raise ValueError(f"{name!r} names a subject column and a visit column. Rename one.")
            return self.visits.table[name]
        if name not in self.subjects.columns:
            require_known("column", name, [*self.subjects.columns, *self.visits.table.columns])
        return self.subjects[name]

    def column(self, name: str, categorical: bool = False) -> Column:
        """Return a column as floats or as levels."""
        if (name, categorical) not in self._read:
            self._read[name, categorical] = (as_levels if categorical else as_numbers)(
                self.raw(name)
            )
        return self._read[name, categorical]

    def filled(self, name: str) -> Bools:
        """Tell which cells of a column have a value."""
        return ~pd.isna(self.column(name, self.raw(name).dtype.kind not in "biuf"))

    def changes(self, name: str) -> Ints:
        """Return the visits at which a visit-level column takes a new value."""
        rows = np.flatnonzero(self.filled(name))
        codes = pd.factorize(self.raw(name))[0][rows]
        return rows[(np.diff(codes, prepend=-1) != 0)]

    def per_subject(self, values: Any, name: str) -> Floats:
        """Read one number, or one per subject; a Series is matched by id."""
        if isinstance(values, pd.Series) and not values.index.equals(self.ids):
            refuse(
                ~self.ids.isin(values.index), self.ids, f"{name} has no entry", "Index it by id."
            )
            values = values.reindex(self.ids)
        array = np.asarray(values, np.float64)
        if array.shape not in ((), (len(self),)):
            raise ValueError(
                f"{name} must be one number, or one for each of {len(self):,} subjects."
            )
        return np.broadcast_to(array, len(self)).copy()

    def times(self, values: Any, name: str) -> Floats:
        """Read one time, or one per subject."""
        times = self.per_subject(values, name)
        check_times(times, name, self.ids)
        return times

    def read_weights(self, sample_weight: Any) -> Floats:
        """Read scikit-learn's ``sample_weight``, which is matched by position."""
        if sample_weight is None:
            return np.ones(len(self))
        weights = self.per_subject(np.asarray(sample_weight), "sample_weight")
        refuse(
            ~np.isfinite(weights) | (weights < 0),
            self.ids,
            "sample_weight is negative, missing or infinite",
            "Give each subject a weight of zero or more.",
        )
        if not weights.any():
            raise ValueError("Every sample_weight is zero, which leaves no subjects.")
        return weights

    def take(self, rows: Ints) -> Cohort:
        """Return some of the subjects."""
        if len(rows) == len(self) and (np.diff(rows) == 1).all():
            return self
        outcome = None if self.outcome is None else self.outcome.take(rows)
        part = Cohort(self.subjects.take(rows), self.visits.take(rows), outcome, self.weights[rows])
        visit_rows = ranges(self.visits.offsets[rows], np.diff(part.visits.offsets))
        for key, column in self._read.items():
            part._read[key] = column[visit_rows if self.is_visit_level(key[0]) else rows]
        return part

    def until(self, time: Floats) -> Cohort:
        """Return the cohort without the visits after each subject's time."""
        keep = self.visits.times <= time[self.visits.subject]
        return replace(self, visits=self.visits.where(keep))

    def at_visits(self, rows: Ints) -> Places:
        """Return some visits as places at which to evaluate a formula."""
        return Places(self, self.visits.subject[rows], self.visits.times[rows], visit=rows)

    def at_times(self, subject: Ints, time: Floats) -> Places:
        """Return (subject, time) pairs as places at which to evaluate a formula."""
        return Places(self, subject, time, as_of=time)


@dataclass(frozen=True)
class Places:
    """Pairs of a subject and a time.

    Visit-level columns are read from the ``visit`` rows, or else have the last value
    recorded before ``as_of``.
    """

    cohort: Cohort
    subject: Ints
    time: Floats
    visit: Ints | None = None
    as_of: Floats | None = None

    def __len__(self) -> int:
        return len(self.subject)

    def take(self, rows: Any) -> Places:
        visit, as_of = (None if part is None else part[rows] for part in (self.visit, self.as_of))
        return Places(self.cohort, self.subject[rows], self.time[rows], visit, as_of)

    def refuse(self, faulty: Bools, problem: str, cure: str) -> None:
        """Raise, naming the subjects, if any place is faulty."""
        if faulty.any():
            refuse(faulty, self.cohort.ids[self.subject], problem, cure)

    def column(self, name: str, categorical: bool = False) -> Column:
        """Return the value of a column at each place."""
        if name == self.cohort.time:
            return as_levels(pd.Series(self.time)) if categorical else self.time
        values = self.cohort.column(name, categorical)
        if not self.cohort.is_visit_level(name):
            return values[self.subject]
        return values[self._last_recorded(name) if self.visit is None else self.visit]

    def _last_recorded(self, name: str) -> Ints:
        assert self.as_of is not None
        visits = self.cohort.visits
        rows = np.flatnonzero(self.cohort.filled(name))
        subject, time = visits.subject[rows], visits.times[rows]
        last = search_within(subject, time, self.subject, self.as_of, inclusive=False) - 1
        # Before the first visit there is no value; at that very time, its own value stands.
        last = np.maximum(last, np.searchsorted(subject, self.subject))
        subject, time = np.append(subject, -1), np.append(time, 0.0)
        self.refuse(
            (subject[last] != self.subject) | (time[last] > self.as_of),
            f"Visit-level column {name!r} is needed at a time when it has no value yet",
            "Add a visit with its value at the start of follow-up; or, if it does not change, "
            "make it a subject-level column (covariates= in from_long).",
        )
        return rows[last]


def split_visits(X: Any) -> tuple[pd.DataFrame, VisitsArray]:
    """Return the subject-level columns of ``X`` and its visits."""
    build = "Build X with skjm.from_long and, in a pipeline, use skjm.make_subject_transformer."
    if not isinstance(X, pd.DataFrame):
        raise TypeError(
            f"X must be a pandas DataFrame with a 'visits' column, not {type(X).__name__}. A "
            f"ColumnTransformer needs set_output(transform='pandas'). {build}"
        )
    X = as_frame(X, "X")
    if "visits" not in X.columns:
        renamed = any(name.endswith("__visits") for name in X.columns)
        setting = "verbose_feature_names_out=False" if renamed else "remainder='passthrough'"
        raise ValueError(f"X has no 'visits' column. A ColumnTransformer needs {setting}. {build}")
    visits = X["visits"].array
    if not isinstance(visits, VisitsArray):
        if not len(visits) or not all(isinstance(element, Visits) for element in visits):
            raise ValueError(f"The 'visits' column of X does not hold visits. {build}")
        visits = VisitsArray._from_sequence(visits)
    return X.drop(columns="visits"), visits


def check_cohort(
    X: Any, y: Any = None, sample_weight: Any = None, *, needs_outcome: bool = False
) -> Cohort:
    """Check ``X``, ``y`` and the weights together. Subjects of weight zero are left out."""
    subjects, visits = split_visits(X)
    if not len(subjects):
        raise ValueError("X has no subjects.")
    outcome = read_outcome(y, subjects.index) if needs_outcome or y is not None else None
    cohort = Cohort(subjects, visits, outcome, np.ones(len(subjects)))
    weights = cohort.read_weights(sample_weight)
    return replace(cohort, weights=weights).take(np.flatnonzero(weights))
