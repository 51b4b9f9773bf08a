"""Newton's method in a trust region, on a standardised scale."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from skjm._engine.block import Evaluation
from skjm._typing import Bools, Floats

Objective = Callable[[Floats], Evaluation]

_MOST_STEPS = 200
_PATIENCE = 8  # steps without progress
_SETTLED = 0.1  # the longest standardised step at which a fit may stop


class Point:
    """The quadratic model of the objective around some parameters.

    Steps are standardised: a step ``s`` changes the parameters by ``scale @ s``. A parameter's
    ``reach`` is how far one unit of it moves the predictor of the group that it singles out.
    """

    def __init__(
        self, theta: Floats, evaluation: Evaluation, scale: Floats, reach: Floats | float = 0.0
    ) -> None:
        self.theta, self.evaluation, self.scale, self.reach = theta, evaluation, scale, reach
        self.gradient = evaluation.gradient @ scale
        self.curvature, self.axes = np.linalg.eigh(-scale.T @ evaluation.hessian @ scale)
        self.slope = self.gradient @ self.axes
        # Directions that are flat to rounding, such as rotations of a singular covariance's root.
        self.negligible = 1e-10 * max(np.abs(self.curvature).max(), 1e-3)
        self._inverse = 1 / np.maximum(np.abs(self.curvature), self.negligible)
        self.newton = self.axes @ (self.slope * self._inverse)
        self.decrement = self.distance(self.gradient)

    def distance(self, gradient: Floats) -> float:
        """Return the squared Newton step for a gradient, in standard errors."""
        return float((gradient @ self.axes) ** 2 @ self._inverse)

    @property
    def is_concave(self) -> bool:
        return bool(self.curvature[0] > -1e-3)

    @property
    def is_settled(self) -> bool:
        return bool(np.linalg.norm(self.newton) < _SETTLED) and not self._drifting.any()

    @property
    def _drifting(self) -> Bools:
        return np.abs(self.scale @ self.newton) * self.reach > 0.4

    @property
    def is_running_away(self) -> bool:
        """Whether the parameters keep moving although the objective no longer does."""
        return self.is_concave and self.decrement < 1e-5 and not self.is_settled

    @cached_property
    def summit(self) -> Floats:
        """The parameters after one more Newton step, if that step can be trusted."""
        return self.theta + self.scale @ self.newton if self.is_near else self.theta

    @property
    def height(self) -> float:
        """The objective at the `summit`."""
        return self.evaluation.value + (self.decrement / 2 if self.is_near else 0)

    @property
    def is_near(self) -> bool:
        return self.is_concave and self.is_settled and self.decrement < 1

    @cached_property
    def covariance(self) -> Floats:
        """The inverse of the information, over the directions that have any."""
        informed = self.curvature > self.negligible
        root = self.scale @ self.axes[:, informed] / np.sqrt(self.curvature[informed])
        return root @ root.T

    @property
    def undetermined(self) -> Bools:
        """Which parameters lie along a flat direction, or are still on the move."""
        directions = self.axes[:, self.curvature <= max(self.negligible, 1e-5)]
        if np.linalg.norm(self.newton) >= _SETTLED:
            directions = np.column_stack([directions, self.newton / np.linalg.norm(self.newton)])
        return (np.linalg.norm(self.scale @ directions, axis=1) / self.units > 0.1) | self._drifting

    @property
    def units(self) -> Floats:
        """How far a standardised step can move each parameter."""
        return np.maximum(np.linalg.norm(self.scale, axis=1), 1e-300)

    def step(self, radius: float) -> tuple[Floats, float]:
        """Return the best step no longer than ``radius``, and the gain that it promises."""
        curvature = self.curvature
        shift = max(0.0, -curvature[0]) + self.negligible
        for _ in range(30):
            along = self.slope / (curvature + shift)
            length = np.linalg.norm(along)
            if length <= 1.05 * radius:
                break
            shift += (length / radius - 1) * length**2 / (along**2 @ (1 / (curvature + shift)))
        if not self.is_concave and length < 0.5 * radius:  # at a saddle, leave along the ridge
            along[0] += np.copysign(0.5 * radius, along[0])
        return self.axes @ along, float(along @ (self.slope - curvature * along / 2))


def maximise(
    objective: Objective,
    point: Point,
    tolerance: float,
    hopeless: Callable[[Floats], Any] = lambda _: False,
) -> tuple[Point, bool]:
    """Climb until the squared distance to the maximum, in standard errors, is under ``tolerance``.

    Returns the last point and whether it is a maximum. It is not if the search stalls, which a
    coarse quadrature can cause, or if an estimate keeps moving while the objective does not, or
    if the parameters reach a region that is ``hopeless``.
    """
    radius, idle = 1.5, 0
    highest, nearest = point.evaluation.value, np.inf
    for _ in range(_MOST_STEPS):
        if point.is_concave and point.decrement < tolerance and point.is_settled:
            return point, True
        if point.is_running_away or idle == _PATIENCE or hopeless(point.theta):
            break
        step, promised = point.step(radius)
        theta = point.theta + point.scale @ step
        trial, length = objective(theta), float(np.linalg.norm(step))
        gain = _gain(point, trial, step, promised)
        if gain < 0.25 * promised:
            radius = length / 3
        elif gain > 0.6 * promised:
            radius = max(radius, 2 * length)
        if gain > 0:
            point = Point(theta, trial, point.scale, point.reach)
        distance = point.decrement if point.is_concave else np.inf
        if point.evaluation.value > highest + 5e-3 or distance < 0.7 * nearest:
            highest, nearest, idle = max(highest, point.evaluation.value), distance, 0
        else:
            idle += 1
    return point, False


def _gain(point: Point, trial: Evaluation, step: Floats, promised: float) -> float:
    """Return how much a step raised the objective."""
    if not trial.is_finite:
        return -np.inf
    gain, gradient = trial.value - point.evaluation.value, trial.gradient @ point.scale
    # The nodes move with the parameters, so near the top the value is noisier than the gradient.
    if promised < 10 and gain > -1 and point.distance(gradient) < point.decrement / 2:
        return max(gain, float((point.gradient + gradient) @ step / 2))
    return gain
