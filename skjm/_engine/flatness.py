"""Telling a mixed model's weak maximum from a likelihood that is flat."""

import numpy as np

from skjm._engine.findings import Finding
from skjm._engine.fit import Optimum
from skjm._engine.optimise import Objective, maximise
from skjm._model.model import Model


def reach_ridge(objective: Objective, optimum: Optimum) -> Optimum:
    """Climb on to the very top, if the likelihood is nearly flat in some direction.

    A bent ridge, such as that of a random slope seen at only two times, seems to have a little
    curvature along it from any point beside it. On it, there is none.
    """
    if not optimum.is_maximum or optimum.point.curvature[0] > 0.5:
        return optimum
    point, _ = maximise(objective, optimum.point, 1e-12)
    return Optimum(point, point.is_near)


def vanishing_noise(model: Model, optimum: Optimum) -> list[Finding]:
    """Report a residual SD on its way to zero, where rounding can pass for a maximum."""
    theta, covariance = optimum.point.summit, optimum.point.covariance
    return [
        Finding(
            "not identified",
            f"The residual SD of {marker.name!r} runs off to zero: the random effects fit every "
            "value. Use fewer, such as random='1'.",
        )
        for marker in model.markers
        if optimum.is_maximum
        and np.exp(theta[marker.log_sd]) < 1e-3 * marker.spread
        and covariance[marker.log_sd, marker.log_sd] > 1
    ]
