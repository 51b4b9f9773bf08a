"""The values that were due but not observed, and their places in the data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import is_dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skjm._data.cohort import Cohort, Places, check_cohort
from skjm._model.late_visits import values_after
from skjm._model.markers import MarkerModel
from skjm._model.model import Model
from skjm._model.schedule import LOST, ROUNDING, add_planned, classify, is_missing, read_plan
from skjm._typing import Bools, Floats, Ints


class Gaps(NamedTuple):
    """One marker's missing values."""

    marker: MarkerModel
    places: Places
    lost: Bools  # after dropout, and not in a gap
    since: Floats  # the time of the last value before; NaN if there is none


class Imputer:
    """A fitted model with its data, which have a row for every visit that was due.

    ``covariates`` are further visit-level columns that those rows need. With ``as_fitted``, the
    data lack the values that a joint model leaves out after an event has ended its process.
    """

    def __init__(
        self,
        estimator: Any,
        data: tuple[Any, Any, Any],
        schedule: Any,
        terminal: Any,
        *,
        covariates: Sequence[str] = (),
        as_fitted: bool = False,
    ) -> None:
        if not estimator.converged_:
            raise ValueError(
                "Nothing can be drawn from a model that did not converge. "
                + estimator.summary().alerts[0]
            )
        self.estimator, self.model = estimator, estimator._model
        modelled, cohort = estimator._check(*data), check_cohort(*data)
        if self.model.hazards:
            cohort = replace(cohort, outcome=modelled.outcome)
        n_visits, policy = len(cohort.visits.times), getattr(estimator, "late_visits", "raise")
        if policy == "drop":
            late = values_after(cohort, [m.parsed for m in self.markers], cohort.events.end)
            cohort = replace(cohort, visits=cohort.visits.where(~late))
        known = modelled if as_fitted else replace(modelled, visits=cohort.visits)
        self.n_left_out = n_visits - len(known.visits.times)
        self.order = _canonical_order(self.model, replace(cohort, visits=known.visits))
        self.known, cohort = known.take(self.order), cohort.take(self.order)
        self.plan = plan = read_plan(schedule, terminal, cohort)
        # Unless the model was told what to do with late values, they are an error.
        last = np.minimum(plan.terminal, plan.censored)[cohort.visits.subject]
        timely = (cohort.visits.times <= last * ROUNDING) | (policy == "raise")
        found = [classify(plan, cohort, m.parsed.observed(cohort) & timely) for m in self.markers]
        missing = [is_missing(each.status) for each in found]
        needed = [*covariates, *(name for m in self.markers for name in _covariates(m, cohort))]
        self.cohort, rows = add_planned(
            replace(cohort, visits=self.known.visits),
            plan,
            np.any(missing, axis=0),
            [name for name in needed if name not in self.responses],
        )
        times = np.append(cohort.visits.times, np.nan)
        self.gaps = [
            Gaps(m, self.cohort.at_visits(rows[at]), o.status[at] == LOST, times[o.previous[at]])
            for m, o, at in zip(self.markers, found, missing, strict=True)
        ]

    @property
    def markers(self) -> list[MarkerModel]:
        return list(self.model.markers)

    @property
    def responses(self) -> set[str]:
        """The columns that imputed values may be written to."""
        return {name for m in self.markers for name in (m.name, *m.response.variables)}

    def complete(self, values: Sequence[Floats]) -> Cohort:
        """Return the cohort with these values in its gaps."""
        cohort = self.cohort
        for gaps, drawn in zip(self.gaps, values, strict=True):
            cohort = fill(cohort, gaps.marker, gaps.places.visit, drawn) if len(drawn) else cohort
        return cohort


def _canonical_order(model: Model, cohort: Cohort) -> Ints:
    """Sort subjects by the ranks of what the model reads, so that each gets the same draws.

    That order depends neither on the order of ``X``, nor on the ids, nor on the units.
    """
    keys = []
    for marker in model.markers:
        seen = marker.observe(cohort)
        for column in (seen.values, cohort.visits.times[seen.visit]):
            keys.append(np.bincount(seen.subject, 1 + _ranks(column), len(cohort)))
    if cohort.outcome is not None:
        keys += [*cohort.outcome.time.T, *cohort.outcome.occurred.T]
    designs = [each.fixed for each in model.markers] + [each.covariates for each in model.hazards]
    for design in designs:
        for name in design.variables:
            if not cohort.is_visit_level(name):
                keys.append(_ranks(cohort.column(name, name in design.levels)))
    keys += [cohort.weights, _ranks(cohort.ids.map(str))]
    return np.lexsort(keys[::-1])


def _ranks(column: Any) -> Ints:
    return np.asarray(pd.factorize(column, sort=True)[0])


def fill(cohort: Cohort, marker: MarkerModel, rows: Any, values: Floats) -> Cohort:
    """Return the cohort with these values of a marker at some visits, and the others untouched."""
    table, columns = cohort.visits.table, {}
    stored = marker.store(table.filter(marker.response.variables).iloc[rows], values)
    for name in [marker.name] if marker.name in stored else stored.columns:
        if marker.levels:
            column = cohort.column(name, categorical=True).set_categories(marker.levels).copy()
        elif name in table:
            column = cohort.column(name).copy()
        else:  # a transformation without an inverse gets a column of its own
            column, seen = np.full(len(table), np.nan), marker.observe(cohort)
            column[seen.visit] = seen.values
        column[rows] = stored[name].to_numpy()
        columns[name] = column
    return replace(cohort, visits=cohort.visits.with_table(table.assign(**columns)))


def _covariates(marker: MarkerModel, cohort: Cohort) -> list[str]:
    """Return the visit-level columns that a draw of the marker reads."""
    family = marker.parsed.family
    options = vars(family).values() if is_dataclass(family) else ()
    limits = [name for name in options if isinstance(name, str) and cohort.is_visit_level(name)]
    return [*marker.fixed.visit_level, *marker.random.visit_level, *limits]


def as_data(cohort: Cohort) -> tuple[pd.DataFrame, Any]:
    """Return a cohort as ``X`` and ``y``."""
    y = None if cohort.outcome is None else cohort.outcome.to_array()
    return cohort.subjects.assign(visits=cohort.visits), y
