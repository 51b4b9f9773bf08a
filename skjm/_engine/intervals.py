"""Profile-likelihood intervals."""

from __future__ import annotations

import numpy as np
from scipy.linalg import null_space
from scipy.special import ndtri

from skjm._engine.fit import climb, penalised
from skjm._engine.inference import check_level
from skjm._engine.likelihood import Likelihood
from skjm._engine.optimise import Point, maximise
from skjm._typing import Floats

_FARTHEST = 10  # standard errors; an interval that reaches further is open


def profile_intervals(
    likelihood: Likelihood,
    theta: Floats,
    level: int,
    fitted: float,
    columns: list[int],
    coverage: float,
) -> Floats:
    """Return the bounds of some coefficients, around the estimates of log-likelihood ``fitted``."""
    model, root = likelihood.model, ndtri((1 + check_level(coverage)) / 2)
    jacobian, bounds = model.jacobian(theta), np.empty((len(columns), 2))
    for j in columns:
        if not model.is_coefficient[j] or np.count_nonzero(jacobian[j]) > 1:
            raise ValueError(f"{model.labels[j]} cannot be profiled; use its Wald interval.")
    top = climb(likelihood, theta[: len(jacobian)], level, 1e-3).point
    if abs(top.height + model.ridge @ top.summit**2 / 2 - fitted) > 0.1:
        raise ValueError("X, y and sample_weight must be those that the model was fitted to.")
    for row, j in zip(bounds, columns, strict=True):
        ends = np.tile(top.summit, (2, 1))
        ends[:, j] = [_bound(likelihood, level, top, j, side) for side in (-root, root)]
        # A frailty's loadings keep the sign that the estimate is reported with.
        row[:] = np.sort(
            ends[:, j] * jacobian[j, j] if j in model.frailty_columns else model.report(ends)[:, j]
        )
    return bounds


def _bound(likelihood: Likelihood, level: int, top: Point, column: int, root: float) -> float:
    """Return the value at which the profile's signed root deviance equals ``root``.

    It is infinite if the profile never falls that far, and NaN if the search fails.
    """
    others = top.scale @ null_space(top.scale[[column]])
    se, sign = np.sqrt(top.covariance[column, column]), np.sign(root)
    theta, distance = top.summit.copy(), abs(root) * se / 2
    inside, outside = 0.0, np.inf
    direction = top.covariance[column] / se**2  # how the others follow this parameter
    for _ in range(30):
        trial = theta + direction * (top.summit[column] + sign * distance - theta[column])
        objective = penalised(likelihood, level)
        evaluation = objective(trial)
        if not evaluation.is_finite:
            distance = (distance + sign * (theta[column] - top.summit[column])) / 2
            continue
        point, is_maximum = maximise(objective, Point(trial, evaluation, others), 2e-2)
        if not is_maximum and level < 4 and not point.is_running_away:
            level += 1  # far from the estimates, the integrals can be harder
            continue
        theta, (_, gradient, hessian, *_) = point.summit.copy(), point.evaluation
        direction = np.eye(len(theta))[column] + point.covariance @ hessian[column]
        reached = np.sqrt(2 * max(top.height - point.height, 1e-12))
        inside, outside = (distance, outside) if reached < abs(root) else (inside, distance)
        slope = -sign * (gradient[column] + hessian[column] @ (theta - point.theta)) / reached
        proposal = distance + (abs(root) - reached) / max(slope, 0.05 / se)
        if abs(reached - abs(root)) < 0.05 or outside - inside < 0.01 * se:
            return float(top.summit[column] + sign * np.clip(proposal, inside, outside))
        if inside >= _FARTHEST * se:
            return float(sign * np.inf)
        proposal = min(proposal, 2 * distance, _FARTHEST * se)
        distance = proposal if inside < proposal < outside else (inside + outside) / 2
    return np.nan
