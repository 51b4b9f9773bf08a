"""Exponential tilting of a normal distribution, by numerical integration."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.special import ndtr, softmax

from skjm._typing import Floats

_EDGES = np.linspace(-12, 12, 1201)  # in standard deviations
_MIDDLES = (_EDGES[1:] + _EDGES[:-1]) / 2
_LOG_MASS = np.log(ndtr(0.01 - np.abs(_MIDDLES)) - ndtr(-0.01 - np.abs(_MIDDLES)))
_BATCH = 1000


def tilt(values: Floats, mean: Floats, sd: Floats, log_odds: Callable[[Floats], Floats]) -> Floats:
    """Move normal draws to the same quantiles of the density ``∝ φ(y) exp(−log_odds(y))``."""
    moved = np.empty(len(values))
    for rows in np.array_split(np.arange(len(values)), len(values) // _BATCH + 1):
        grid = mean[rows, None] + sd[rows, None] * _MIDDLES
        with np.errstate(all="ignore"):
            odds = np.asarray(log_odds(grid.ravel()), np.float64)
            if odds.size != grid.size:
                raise ValueError("The selection function must return one number for each value.")
            mass = softmax(_LOG_MASS - odds.reshape(grid.shape), axis=1)
        if not (mass[:, [0, -1]] < 1e-7).all():
            raise ValueError(
                "The selection function is undefined for some values of the marker, or moves them "
                "by over 7 standard deviations. Give one that is finite everywhere, or a smaller "
                "gamma."
            )
        quantile = ndtr((values[rows] - mean[rows]) / sd[rows]).clip(1e-12, 1 - 1e-12)
        total = np.cumsum(mass, axis=1)
        cell = np.arange(len(rows)), (total < quantile[:, None]).sum(axis=1)
        z = _EDGES[cell[1] + 1] - 0.02 * (total[cell] - quantile) / mass[cell]
        moved[rows] = mean[rows] + sd[rows] * z
    return moved
