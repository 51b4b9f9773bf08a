"""Predicted curves as scikit-survival's function objects."""

from typing import Any

import numpy as np
from sksurv.functions import StepFunction

from skjm._typing import Floats


class Curve(StepFunction):
    """A continuous curve, which scikit-survival can use wherever it takes a step function."""

    def __init__(self, x: Floats, y: Floats, landmark: float, initial: float) -> None:
        super().__init__(x, y)
        later = x > landmark
        self._knots = np.append(landmark, x[later]), np.append(initial, y[later])

    def __call__(self, x: Any) -> Any:
        super().__call__(x)  # checks the domain
        return np.interp(x, *self._knots)


def as_functions(times: Floats, values: Floats, landmark: Floats, initial: float) -> np.ndarray:
    """Return a function for each subject, equal to ``initial`` up to the landmark."""
    curves = (Curve(*each, initial) for each in zip(times, values, landmark, strict=True))
    return np.fromiter(curves, object, len(values))
