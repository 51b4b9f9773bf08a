"""Predicted random effects and marker trajectories."""

from __future__ import annotations

import numpy as np
from scipy.special import ndtri

from skjm._data.cohort import Cohort
from skjm._engine.posterior import Posterior
from skjm._engine.prediction import Uncertainty
from skjm._engine.threads import chunks, thread_map
from skjm._model.markers import MarkerModel
from skjm._model.model import Model
from skjm._typing import Floats

LEVEL = 2  # of the quadrature; means and variances settle well before probabilities do


def effect_moments(posterior: Posterior, theta: Floats) -> tuple[Floats, Floats]:
    """Return the posterior mean and covariance of the random effects, on the user's scale."""
    effects, out = posterior.model.effects, posterior.expect(theta)
    root = effects.scale @ effects.factor(theta)
    return out.mean @ root.T, root @ out.cov @ root.T


def random_effects(
    model: Model, theta: Floats, known: Cohort, n_jobs: int | None
) -> tuple[Floats, Floats]:
    """Return each subject's posterior mean and covariance."""
    parts = thread_map(
        lambda part: effect_moments(Posterior(model, part, theta, LEVEL), theta),
        chunks(known),
        n_jobs,
    )
    means, covariances = zip(*parts, strict=True)
    return np.concatenate(means), np.concatenate(covariances)


def trajectories(
    model: Model,
    theta: Floats,
    known: Cohort,
    times: Floats,
    uncertainty: Uncertainty | None,
    n_jobs: int | None,
) -> Floats:
    """Return the markers' expected values at each subject's times.

    The axes are subjects, times, markers, and the estimate followed by any interval. The interval
    is for the true trajectory: it covers the random effects and the parameters, but not noise.
    """
    parts = chunks(known)
    own_times = np.split(times, np.cumsum([len(part) for part in parts]))

    def predict(j: int) -> Floats:
        posterior = Posterior(model, parts[j], theta, LEVEL)
        curves = [_Curves(model, marker, parts[j], own_times[j]) for marker in model.markers]

        def moments(theta: Floats) -> Floats:
            mean, cov = effect_moments(posterior, theta)
            return np.stack([curve(theta, mean, cov) for curve in curves], axis=-1)

        estimate = moments(theta)[0]
        if uncertainty is None:
            return estimate[..., None]
        spread = np.zeros_like(estimate)
        for mean, variance in map(moments, uncertainty.draws):
            spread += ((mean - estimate) ** 2 + variance) / len(uncertainty.draws)
        margin = ndtri((1 + uncertainty.level) / 2) * np.sqrt(spread)
        return np.stack([estimate, estimate - margin, estimate + margin], axis=-1)

    return np.concatenate(thread_map(predict, range(len(parts)), n_jobs))


class _Curves:
    """One marker's designs at each subject's times."""

    def __init__(self, model: Model, marker: MarkerModel, cohort: Cohort, times: Floats) -> None:
        places = cohort.at_times(np.repeat(np.arange(len(cohort)), times.shape[1]), times.ravel())
        self.fixed = marker.personal(places).reshape(*times.shape, -1)
        self.random = marker.random(places).reshape(*times.shape, -1)
        self.columns, self.own = marker.personal_columns, model.effects.of[marker.name]

    def __call__(self, theta: Floats, mean: Floats, cov: Floats) -> Floats:
        """Return the trajectory's posterior mean and variance."""
        level = self.fixed @ theta[self.columns] + (self.random @ mean[:, self.own, None])[..., 0]
        variance = (self.random @ cov[:, self.own, self.own] * self.random).sum(axis=-1)
        return np.stack([level, variance])
