"""Draws of the unseen values from a fitted model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from skjm._data.cohort import Cohort, Places
from skjm._engine import trajectories
from skjm._engine.kriging import Kriging
from skjm._engine.posterior import Posterior
from skjm._engine.simulation import draw_effects
from skjm._engine.threads import chunks
from skjm._model.residuals import CorrelatedModel
from skjm._typing import Floats, Seed
from skjm.sensitivity._unseen import Gaps, Imputer

MOST_IMPUTATIONS = 10_000
_FARTHEST = 2.0  # from its estimate, for the log of a spread or the inverse tanh of a correlation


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


@dataclass
class Draw:
    """One imputation. Everything random in it follows from the seed, so scenarios share it."""

    imputer: Imputer
    seed: int
    _copies: dict[str, list[Floats]] = field(default_factory=dict)

    @cached_property
    def theta(self) -> Floats:
        """The model's parameters.

        A spread or a correlation near its boundary has a vast standard error on the scale on which
        it is fitted. Its normal distribution then reaches values that the data rule out.
        """
        model, fitted = self.imputer.model, self.imputer.estimator
        theta = fitted._draw_parameters(1, np.random.default_rng([self.seed, 0]))[0]
        j = model.serial_columns if isinstance(model, CorrelatedModel) else model._logged
        theta[j] = theta[j].clip(fitted._theta[j] - _FARTHEST, fitted._theta[j] + _FARTHEST)
        return theta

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

    def mean(self, gaps: Gaps, reference: Mapping[str, Any], at: Places | None = None) -> Floats:
        """Return the fixed effects' part of some gaps, in another group or at other places."""
        places = gaps.places if at is None else at
        places = replace(places, cohort=_as_group(places.cohort, reference))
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
