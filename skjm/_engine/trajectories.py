"""Predicted random effects and marker trajectories."""

from __future__ import annotations

import numpy as np
from scipy.special import expit, ndtri

from skjm._data.cohort import Cohort
from skjm._engine.posterior import Posterior
from skjm._engine.prediction import Uncertainty
from skjm._engine.threads import chunks, thread_map
from skjm._kernels.families import EXPONENTIAL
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
        curves = [_Curves(model, marker, parts[j], own_times[j]) for marker in model.markers]
        posterior = Posterior(model, parts[j], theta, LEVEL)

        def moments(theta: Floats) -> Floats:
            mean, cov = effect_moments(posterior, theta)
            return np.stack([curve(theta, mean, cov) for curve in curves], axis=-1)

        centre = moments(theta)[0]
        bounds = [centre]
        if uncertainty is not None:
            spread = np.zeros_like(centre)
            for mean, variance in map(moments, uncertainty.draws):
                spread += ((mean - centre) ** 2 + variance) / len(uncertainty.draws)
            margin = ndtri((1 + uncertainty.level) / 2) * np.sqrt(spread)
            bounds += [centre - margin, centre + margin]
        result = np.stack(bounds, axis=-1)
        for k, curve in enumerate(curves):
            if curve.marker.family.link_family is not None:
                result[:, :, k] = curve.to_response(theta, result[:, :, k])
        return result

    return np.concatenate(thread_map(predict, range(len(parts)), n_jobs))


class _Curves:
    """One marker's designs at each subject's times."""

    def __init__(self, model: Model, marker: MarkerModel, cohort: Cohort, times: Floats) -> None:
        self.model, self.marker, self.own = model, marker, model.effects.of[marker.name]
        subject = np.repeat(np.arange(len(cohort)), times.shape[1])
        self.places = cohort.at_times(subject, times.ravel())
        self.fixed = marker.personal(self.places).reshape(*times.shape, -1)
        self.random = marker.random(self.places).reshape(*times.shape, -1)

    def __call__(self, theta: Floats, mean: Floats, cov: Floats) -> Floats:
        """Return the linear predictor's posterior mean and variance."""
        level = self.fixed @ theta[self.marker.personal_columns]
        level += (self.random @ mean[:, self.own, None])[..., 0]
        variance = (self.random @ cov[:, self.own, self.own] * self.random).sum(axis=-1)
        return np.stack([level, variance])

    def to_response(self, theta: Floats, linear: Floats) -> Floats:
        """Map an interval through the inverse link, and integrate the estimate over the effects."""
        marker, places, kind = self.marker, self.places, self.marker.family.link_family
        assert kind is not None
        base, heights, shifts = marker.family.steps(theta[marker.own])
        response = (
            base + (np.exp if kind == EXPONENTIAL else expit)(linear[..., None] - shifts) @ heights
        )
        fixed = np.zeros((len(places), len(marker.fixed.names)))
        fixed[:, marker.personal_columns - marker.columns.start] = self.fixed.reshape(
            len(places), -1
        )
        make = marker.row_maker(places, fixed, self.random.reshape(len(places), -1))
        picks = np.eye(len(shifts), marker.own.stop - marker.own.start, -1)
        future = [
            make(kind, 0.0, height, own=np.tile(-pick, (len(places), 1)))
            for height, pick in zip(heights, picks, strict=True)
        ]
        posterior = Posterior(self.model, places.cohort, theta, LEVEL, future)
        means = posterior.expect(theta).row_mean[posterior.stack.n_seen :]
        response[..., 0] = base + means.reshape(-1, *linear.shape[:2]).sum(axis=0)
        return response
