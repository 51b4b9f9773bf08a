"""What the mixed model adds to the likelihood: REML and Satterthwaite's degrees of freedom.

Both rest on the fixed effects' information ``X'V⁻¹X`` and its derivatives.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from skjm._engine.block import Evaluation
from skjm._engine.measurements import Measurements
from skjm._engine.optimise import Objective
from skjm._model.model import Model
from skjm._typing import Floats, Ints

# From parameters to X'V⁻¹X, and its derivative in each parameter (zero in the fixed effects).
Information = Callable[[Floats], tuple[Floats, Floats]]


def fixed_columns(model: Model) -> Ints:
    """Return the positions of the markers' fixed effects."""
    return np.concatenate([np.r_[marker.columns] for marker in model.markers])


def information(parts: list[Measurements], theta: Floats) -> tuple[Floats, Floats]:
    """Return ``X'V⁻¹X`` and its derivatives, summed over some chunks of subjects."""
    matrix, slopes = zip(*(_information(part, theta) for part in parts), strict=True)
    return np.sum(matrix, axis=0), np.sum(slopes, axis=0)


def _information(part: Measurements, theta: Floats) -> tuple[Floats, Floats]:
    model, given, fixed = part.model, part.condition(theta), fixed_columns(part.model)
    effects, size, weights = model.effects, len(fixed), part.weights[:, None, None]
    zx = part.zx[:, :, fixed].swapaxes(0, 1) * given.precision[:, None]  # Z'R⁻¹X
    shrunk = given.cov @ (given.factor.T @ zx)  # L'Z'V⁻¹X: the posterior mean of u, per unit of X
    marginal = zx - given.stiffness @ shrunk  # Z'V⁻¹X
    explained = given.factor @ shrunk * weights
    matrix, slopes = np.zeros((size, size)), np.zeros((len(theta), size, size))
    for marker, xx in zip(part.markers, part.xx, strict=True):
        own, columns = effects.of[marker.name], np.searchsorted(fixed, np.r_[marker.columns])
        share = -np.tensordot(explained[:, own], zx[:, own], ((0, 1), (0, 1))).T
        share[np.ix_(columns, columns)] += xx * np.exp(-2 * theta[marker.log_sd])
        matrix += share
        square = share - np.tensordot(explained[:, own], marginal[:, own], ((0, 1), (0, 1)))
        slopes[marker.log_sd] = -(square + square.T)
    mixed = np.tensordot(marginal * weights, shrunk, (0, 0)).swapaxes(1, 2)[effects.free]
    slopes[effects.columns] = -(mixed + mixed.swapaxes(1, 2))
    return (matrix + matrix.T) / 2, slopes


def restricted(objective: Objective, information: Information, variances: Ints) -> Objective:
    """Return the REML objective: the likelihood, less half the log determinant of ``X'V⁻¹X``."""

    def correction(theta: Floats) -> tuple[float, Floats]:
        matrix, slopes = information(theta)
        sign, log_determinant = np.linalg.slogdet(np.nan_to_num(matrix))
        if not (np.isfinite(matrix).all() and sign > 0 and (np.diag(matrix) > 0).all()):
            return np.nan, np.full(len(theta), np.nan)  # as when a residual variance goes to zero
        value = (len(matrix) * np.log(2 * np.pi) - log_determinant) / 2
        return value, -np.tensordot(slopes, np.linalg.inv(matrix)) / 2

    def corrected(theta: Floats) -> Evaluation:
        plain, (value, gradient) = objective(theta), correction(theta)
        # The correction does not grow with the subjects, so a finite difference serves.
        hessian, step = np.zeros_like(plain.hessian), 1e-5
        for j in variances:
            hessian[j] = (correction(theta + step * np.eye(len(theta))[j])[1] - gradient) / step
        return plain._replace(
            value=plain.value + value,
            gradient=plain.gradient + gradient,
            hessian=plain.hessian + (hessian + hessian.T) / 2,
        )

    return corrected


class Satterthwaite:
    """Degrees of freedom for contrasts of the fixed effects."""

    def __init__(self, fixed: Ints, matrix: Floats, slopes: Floats, covariance: Floats) -> None:
        self.fixed, self.covariance = fixed, covariance
        self.fixed_covariance = inverse = np.linalg.inv(matrix)
        self.slopes = -inverse @ slopes @ inverse

    def __call__(self, contrasts: Floats) -> Floats:
        contrasts = contrasts[:, self.fixed]
        variance = (contrasts @ self.fixed_covariance * contrasts).sum(axis=1)
        gradient = (contrasts @ self.slopes * contrasts).sum(axis=2).T
        spread = (gradient @ self.covariance * gradient).sum(axis=1)
        return np.divide(2 * variance**2, spread, np.full(len(spread), np.inf), where=spread > 0)
