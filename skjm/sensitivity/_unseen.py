"""The values that were due but not observed, and draws of them from a fitted model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, is_dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skjm._data.cohort import Cohort, Places, check_cohort
from skjm._engine import trajectories
from skjm._engine.kriging import Kriging
from skjm._engine.posterior import Posterior
from skjm._engine.simulation import draw_effects
from skjm._engine.threads import chunks
from skjm._estimators.missingness import unwrap
from skjm._estimators.mixed_base import RandomEffectsEstimator
from skjm._model.markers import MarkerModel
from skjm._model.residuals import CorrelatedModel
from skjm._model.schedule import LOST, ROUNDING, add_planned, classify, is_missing, read_plan
from skjm._typing import Bools, Floats, Ints, Seed

MOST_IMPUTATIONS = 10_000


class Gaps(NamedTuple):
    """One marker's missing values."""

    marker: MarkerModel
    places: Places
    lost: Bools  # after dropout, and not in a gap
    since: Floats  # the time of the last value before; NaN if there is none


def base_model(estimator: Any, X: Any) -> tuple[Any, pd.DataFrame]:
    """Return the fitted mixed or joint model inside an estimator, and ``X`` as it sees it."""
    transformers, final = unwrap(estimator)
    require_likelihood(final)
    for transformer in transformers:
        X = transformer.transform(X)
    return final, X


def require_likelihood(estimator: Any) -> None:
    """Refuse an estimator that is not, and does not wrap, a mixed or joint model."""
    if not isinstance(final := unwrap(estimator)[1], RandomEffectsEstimator):
        raise TypeError(
            f"{type(final).__name__} has no distribution for the unseen values. Use "
            "LMMEstimator or JointModelEstimator."
        )


def seeds(n_imputations: Any, random_state: Seed) -> list[int]:
    """Return a seed for each imputation."""
    if (
        not isinstance(n_imputations, int | np.integer)
        or not 2 <= n_imputations <= MOST_IMPUTATIONS
    ):
        raise ValueError(
            f"n_imputations must be from 2 to {MOST_IMPUTATIONS:,}, not {n_imputations!r}."
        )
    return list(np.random.default_rng(random_state).integers(2**63, size=n_imputations).tolist())


class Imputer:
    """A fitted model with its data, which have a row for every visit that was due.

    Subjects are in the order of their ids, so that draws do not depend on the order of ``X``.
    """

    def __init__(
        self,
        estimator: Any,
        data: tuple[Any, Any, Any],
        schedule: Any,
        terminal: Any,
        covariates: Sequence[str] = (),
    ) -> None:
        X, y, sample_weight = data
        self.estimator, self.model = estimator, estimator._model
        cohort = check_cohort(X, y, sample_weight)
        self.order = np.argsort(np.array(list(map(str, cohort.ids))), stable=True)
        self.known = estimator._check(X, y, sample_weight).take(self.order)
        cohort = cohort.take(self.order)
        if self.model.hazards:
            cohort = replace(cohort, outcome=self.model.require_events(cohort).outcome)
        self.plan = plan = read_plan(schedule, terminal, cohort)
        # A joint model has already judged any values after a terminal event.
        timely = cohort.visits.times <= plan.terminal[cohort.visits.subject] * ROUNDING
        timely |= getattr(estimator, "late_visits", "raise") == "raise"
        found = [classify(plan, cohort, m.parsed.observed(cohort) & timely) for m in self.markers]
        missing = [is_missing(each.status) for each in found]
        self.n_left_out = len(cohort.visits.times) - len(self.known.visits.times)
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

    def draw(self, seed: int) -> Draw:
        """Draw the parameters, and prepare to draw the values given them."""
        theta = self.estimator._draw_parameters(2, np.random.default_rng([seed, 0]))[0]
        return Draw(self, theta, seed)

    def complete(self, values: Sequence[Floats]) -> Cohort:
        """Return the cohort with these values in its gaps."""
        cohort = self.cohort
        for gaps, drawn in zip(self.gaps, values, strict=True):
            cohort = fill(cohort, gaps.marker, gaps.places.visit, drawn) if len(drawn) else cohort
        return cohort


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


@dataclass
class Draw:
    """One imputation. Everything random in it follows from the seed, so scenarios share it."""

    imputer: Imputer
    theta: Floats
    seed: int
    _copies: dict[str, list[Floats]] = field(default_factory=dict)

    @cached_property
    def values(self) -> list[Floats]:
        """Each marker's missing values, under the model's own assumption."""
        return self._values({})

    def values_as(self, reference: Mapping[str, Any]) -> list[Floats]:
        """Return the same draw, had every subject always been in the reference group."""
        if (key := repr(reference)) not in self._copies:
            self._copies[key] = self._values(reference)
        return self._copies[key]

    def _values(self, reference: Mapping[str, Any]) -> list[Floats]:
        model, theta, rng = self.imputer.model, self.theta, np.random.default_rng([self.seed, 1])
        known = _as_group(self.imputer.known, reference)
        places = [
            replace(each.places, cohort=_as_group(each.places.cohort, reference))
            for each in self.imputer.gaps
        ]
        if isinstance(model, CorrelatedModel):
            return [Kriging(model, known).draw(theta, places[0], rng)]
        u = [draw_effects(Posterior(model, part, theta, 1), theta, rng) for part in chunks(known)]
        effects = np.concatenate(u) @ (model.effects.scale @ model.effects.factor(theta)).T
        return [
            marker.draw(theta, at, effects[at.subject, model.effects.of[marker.name]], rng)
            for marker, at in zip(model.markers, places, strict=True)
        ]

    def mean(self, gaps: Gaps, reference: Mapping[str, Any], time: Floats | None = None) -> Floats:
        """Return the fixed effects' part of some gaps, in another group or at other times."""
        places = replace(gaps.places, cohort=_as_group(gaps.places.cohort, reference))
        if time is not None:
            places = replace(places, time=time)
        return gaps.marker.fixed(places) @ self.theta[gaps.marker.columns]

    def moments(self, gaps: Gaps) -> tuple[Floats, Floats]:
        """Return the mean and variance of each missing value, given its subject's observed data."""
        model, marker, places = self.imputer.model, gaps.marker, gaps.places
        if isinstance(model, CorrelatedModel):
            departure, variance = Kriging(model, self.imputer.known).moments(self.theta, places)
        else:
            (mean, cov), own = self._effects, model.effects.of[marker.name]
            z, subject = marker.random(places), places.subject
            departure = (z * mean[subject, own]).sum(axis=1)
            variance = np.einsum("ia,iab,ib->i", z, cov[subject, own, own], z)
            variance += np.exp(2 * self.theta[marker.log_sd])
        return self.mean(gaps, {}) + departure, variance

    @cached_property
    def _effects(self) -> tuple[Floats, Floats]:
        return trajectories.random_effects(self.imputer.model, self.theta, self.imputer.known, 1)


def _as_group(cohort: Cohort, reference: Mapping[str, Any]) -> Cohort:
    """Return the cohort with some subject-level columns set to the same level for everyone."""
    if not reference:
        return cohort
    return replace(cohort, subjects=cohort.subjects.assign(**reference))


def as_data(cohort: Cohort, rows: Ints | None = None) -> tuple[pd.DataFrame, Any]:
    """Return a cohort as ``X`` and ``y``."""
    cohort = cohort if rows is None else cohort.take(rows)
    y = None if cohort.outcome is None else cohort.outcome.to_array()
    return cohort.subjects.assign(visits=cohort.visits), y
