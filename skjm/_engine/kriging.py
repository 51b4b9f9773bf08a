"""Unseen values under correlated residuals, by normal conditioning on the seen ones."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from skjm._data.cohort import Cohort, Places
from skjm._engine.correlated import CELLS, batches
from skjm._engine.prediction import Uncertainty
from skjm._model.residuals import AutoregressiveModel, CorrelatedModel
from skjm._typing import Floats, Ints


class Kriging:
    """What the values in a cohort say about its subjects' departures from the mean, ``y − Xβ``."""

    def __init__(self, model: CorrelatedModel, known: Cohort) -> None:
        self.model, self.known = model, known
        self.seen, self.batches = batches(model, known)

    def _residuals(self, theta: Floats) -> Floats:
        return self.seen.values - self.seen.fixed @ theta[self.model.marker.columns]

    def _regress(
        self, theta: Floats, residuals: Floats, subject: Ints, loadings: Floats, time: Floats | None
    ) -> tuple[Floats, Floats]:
        """Return the conditional mean and variance of ``Z L u``, plus the process at any times."""
        model, factor = self.model, self.model.factor(theta)
        root, mean = loadings @ factor, np.zeros(len(subject))
        variance = (root**2).sum(axis=1) + (0 if time is None else model.serial(theta, np.zeros(1)))
        for batch in self.batches:
            inverse = np.linalg.inv(batch.covariance(model, theta))
            wanted = np.flatnonzero(np.isin(subject, batch.subject))
            for rows in np.array_split(wanted, len(wanted) * inverse[0].size // CELLS + 1):
                own = np.searchsorted(batch.subject, subject[rows])
                shared = np.einsum("iaq,iq->ia", batch.loadings[own], root[rows] @ factor.T)
                if time is not None:
                    shared += model.serial(theta, batch.time[own] - time[rows, None])
                gain = np.einsum("iab,ib->ia", inverse[own], shared)
                mean[rows] = (gain * residuals[batch.rows[own]]).sum(axis=1)
                variance[rows] -= (gain * shared).sum(axis=1)
        return mean, variance.clip(0)

    def moments(self, theta: Floats, places: Places) -> tuple[Floats, Floats]:
        """Return the conditional mean and variance of the departure at each place."""
        loadings = self.model.loadings(places)
        return self._regress(theta, self._residuals(theta), places.subject, loadings, places.time)

    def random_effects(self, theta: Floats) -> Floats:
        """Return each subject's posterior mean."""
        n, q = len(self.known), len(self.model.effects)
        if not q:
            return np.empty((n, 0))
        subject, loadings = np.repeat(np.arange(n), q), np.tile(self.model.effects.scale, (n, 1))
        mean, _ = self._regress(theta, self._residuals(theta), subject, loadings, None)
        return mean.reshape(n, q)

    def draw(self, theta: Floats, places: Places, rng: np.random.Generator) -> Floats:
        """Draw the marker at some places, jointly within each subject.

        A draw from the prior is corrected by how far it misses the seen values (Matheron's rule).
        """
        model, seen = self.model, self.known.at_visits(self.seen.visit)
        loadings = model.loadings(places)
        prior = _draw_departures(
            model,
            theta,
            np.append(places.subject, seen.subject),
            np.append(places.time, seen.time),
            np.vstack([loadings, model.loadings(seen)]),
            rng,
        )
        miss = self._residuals(theta) - prior[len(places) :]
        correction, _ = self._regress(theta, miss, places.subject, loadings, places.time)
        mean = model.marker.fixed(places) @ theta[model.marker.columns]
        return mean + prior[: len(places)] + correction

    def trajectories(self, theta: Floats, times: Floats, uncertainty: Uncertainty | None) -> Floats:
        """Return expected values, with the axes of `trajectories.trajectories`."""
        marker, subject = self.model.marker, np.repeat(np.arange(len(times)), times.shape[1])
        places = self.known.at_times(subject, times.ravel())
        personal = marker.personal(places)

        def moments(theta: Floats) -> tuple[Floats, Floats]:
            departure, variance = self.moments(theta, places)
            return personal @ theta[marker.personal_columns] + departure, variance

        columns = [estimate := moments(theta)[0]]
        if uncertainty is not None:
            spread = sum((m - estimate) ** 2 + v for m, v in map(moments, uncertainty.draws))
            margin = ndtri((1 + uncertainty.level) / 2) * np.sqrt(spread / len(uncertainty.draws))
            columns += [estimate - margin, estimate + margin]
        return np.stack(columns, axis=-1).reshape(*times.shape, 1, -1)


def simulate_correlated(
    model: CorrelatedModel, theta: Floats, cohort: Cohort, rng: np.random.Generator
) -> Cohort:
    """Return the same subjects with a new value at every visit."""
    marker, table = model.marker, cohort.visits.table
    places = cohort.at_visits(np.arange(len(table)))
    values = marker.fixed(places) @ theta[marker.columns]
    values += _draw_departures(
        model, theta, places.subject, places.time, model.loadings(places), rng
    )
    return replace(cohort, visits=cohort.visits.with_table(marker.store(table, values)))


def _draw_departures(
    model: CorrelatedModel,
    theta: Floats,
    subject: Ints,
    time: Floats,
    loadings: Floats,
    rng: np.random.Generator,
) -> Floats:
    """Draw from the prior, for rows in any order."""
    u = rng.standard_normal((subject.max(initial=-1) + 1, loadings.shape[1]))
    values = (loadings @ model.factor(theta) * u[subject]).sum(axis=1)
    if not isinstance(model, AutoregressiveModel):
        return values
    order = np.lexsort((time, subject))
    position = np.arange(len(order)) - np.searchsorted(subject[order], subject[order])
    process = rng.standard_normal(len(order))
    for step in range(1, position.max(initial=0) + 1):
        rows = np.flatnonzero(position == step)
        rho = model.correlation(theta, time[order[rows]] - time[order[rows - 1]])
        process[rows] = rho * process[rows - 1] + np.sqrt(1 - rho**2) * process[rows]
    values[order] += np.exp(theta[model.marker.log_sd]) * process
    return values
