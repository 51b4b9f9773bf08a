"""Maximum likelihood with a quadrature that refines itself."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from skjm._engine.block import Evaluation
from skjm._engine.likelihood import FINEST, Likelihood
from skjm._engine.optimise import Objective, Point, maximise
from skjm._typing import Floats

Progress = Callable[[Evaluation], None]

_PILOT_FROM = 3000  # subjects, above which every eighth one is fitted first


def quiet(_: Evaluation) -> None:
    """Show no progress."""


class QuadratureError(NamedTuple):
    """How far the last refinement moved the answer: a bound on the error that remains."""

    estimate: float  # the largest change, in standard errors
    se: float  # the largest relative change
    log_likelihood: float

    def is_small(self, n_subjects: int) -> bool:
        limit = max(0.04, 3e-6 * n_subjects)
        return self.estimate < 0.04 and self.se < 0.015 and self.log_likelihood < limit


class Optimum(NamedTuple):
    """Where a fit ended."""

    point: Point
    is_maximum: bool
    level: int | None = None
    error: QuadratureError = QuadratureError(0.0, 0.0, 0.0)


def fit(likelihood: Likelihood, start: Any, progress: Progress = quiet, level: int = 0) -> Optimum:
    """Maximise a likelihood, refining from ``level`` until the answer no longer moves."""
    model = likelihood.model
    theta = (
        _starting_values(likelihood, progress)
        if start is None
        else model.absorb(start, model.start)
    )
    if not model.hazards:
        return climb(likelihood, theta, None, 1e-4, progress)
    # The larger the cohort, the more nearly quadratic its likelihood, and the better the last step.
    tolerance = float(np.clip(len(likelihood.cohort) / 15_000, 2e-2, 0.9))
    optimum = climb(likelihood, theta, level, tolerance, progress)
    for column in model.frailty_columns[1:] if start is None else ():
        # The likelihood often has a maximum for each relative sign of a frailty's loadings.
        flipped = optimum.point.summit.copy()
        flipped[column] *= -1
        other = climb(likelihood, flipped, level, tolerance, progress, fallback=optimum)
        optimum = max(optimum, other, key=lambda each: (each.is_maximum, each.point.height))
    return refine(likelihood, optimum, progress)


def refine(likelihood: Likelihood, optimum: Optimum, progress: Progress = quiet) -> Optimum:
    """Carry an optimum on to finer levels, until it no longer moves."""
    model = likelihood.model
    for level in range((optimum.level or 0) + 1, FINEST + 1):
        coarse, theta = optimum, optimum.point.summit
        if model.extreme_links(theta):
            break
        optimum = climb(likelihood, theta, level, 2e-3, progress, fallback=coarse)
        if optimum.is_maximum and coarse.point.is_running_away:
            # On so slight a slope, Cox jumps that are not yet settled can feign a maximum.
            optimum = climb(
                likelihood, optimum.point.summit, level, 2e-3, progress, fallback=coarse
            )
        optimum = optimum._replace(error=_difference(coarse.point, optimum.point, model.n_flat))
        if optimum.is_maximum and optimum.error.is_small(len(likelihood.cohort)):
            break
        if not (optimum.is_maximum or coarse.is_maximum) and (
            optimum.point.is_running_away or level >= 4
        ):
            break  # it is not the quadrature that keeps this fit from converging
    return optimum


def climb(
    likelihood: Likelihood,
    theta: Floats,
    level: int | None,
    tolerance: float,
    progress: Progress = quiet,
    frozen: Sequence[int] = (),
    fallback: Optimum | None = None,
) -> Optimum:
    """Maximise at one level of refinement; without one, over the markers' parameters alone.

    If the start is not finite, a ``fallback`` is returned as a failure.
    """
    model, objective = likelihood.model, penalised(likelihood, level, progress)
    if level is None:
        frozen = range(model.n_marker_parameters, model.n_flat)
    scale = np.delete(model.scale, frozen, axis=1)
    scale[list(frozen)] = 0
    evaluation = objective(theta)
    if not evaluation.is_finite and fallback is not None:
        return fallback._replace(is_maximum=False)
    if not likelihood.require_finite(evaluation).is_finite:
        raise ValueError("The likelihood's derivatives overflow at the starting values.")
    point = Point(theta, evaluation, scale, model.reach)
    return Optimum(*maximise(objective, point, tolerance, model.extreme_links), level)


def penalised(likelihood: Likelihood, level: int | None, progress: Progress = quiet) -> Objective:
    """Return the log-likelihood less any ridge penalty ``Σ ridge θ² / 2``."""
    ridge = likelihood.model.ridge

    def objective(theta: Floats) -> Evaluation:
        evaluation = likelihood(theta, level)
        progress(evaluation)
        return evaluation._replace(
            value=evaluation.value - ridge @ theta**2 / 2,
            gradient=evaluation.gradient - ridge * theta,
            hessian=evaluation.hessian - np.diag(ridge),
        )

    return objective


def _starting_values(likelihood: Likelihood, progress: Progress) -> Floats:
    """Return a rough fit: to a part of a large cohort, or else to the markers alone."""
    model, cohort = likelihood.model, likelihood.cohort
    if len(cohort) > _PILOT_FROM:
        part = cohort.take(np.arange(0, len(cohort), 8))
        pilot = Likelihood(model.for_part(part), part, likelihood.n_jobs)
        theta = _starting_values(pilot, progress)
        optimum = climb(pilot, theta, 0 if model.hazards else None, 1.0, progress)
        if optimum.is_maximum and model.effects.rank(optimum.point.summit) == len(model.effects):
            return optimum.point.summit
    if not model.hazards or not any(marker.family.is_normal for marker in model.markers):
        return model.start
    optimum = climb(likelihood, model.start, None, 1.0, progress)
    return optimum.point.summit if optimum.is_maximum else model.start


def _difference(coarse: Point, fine: Point, n_flat: int) -> QuadratureError:
    # The entries of L are left out: they are not unique when the covariance is singular.
    se, coarse_se = (np.sqrt(np.diag(p.covariance)[:n_flat]) + 1e-100 for p in (fine, coarse))
    return QuadratureError(
        float(np.max(np.abs(fine.summit - coarse.summit)[:n_flat] / se)),
        float(np.max(np.abs(coarse_se / se - 1))),
        float(abs(fine.height - coarse.height)),
    )
