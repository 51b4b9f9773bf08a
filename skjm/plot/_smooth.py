"""Lines through a cloud of points."""

import numpy as np
import pandas as pd

from skjm._typing import Floats

_BINS, _POINTS = 400, 60


def smooth(x: Floats, y: Floats, bandwidth: float = 0.1) -> pd.Series:
    """Return a local linear fit with a normal kernel, of SD at least ``bandwidth`` × the range.

    The points are summed in narrow bins first, so the cost is linear in their number. An infinite
    bandwidth gives the least-squares line.
    """
    span = np.ptp(x) if len(x) else 0.0
    if not span:
        return pd.Series(y, x).groupby(level=0).mean()
    u = (x - x.min()) / span
    grid = np.unique(np.rint(u * _POINTS)) / _POINTS  # none in a gap, as between waves of visits
    cell = np.unique(np.rint(u * _BINS), return_inverse=True)[1]
    sums = np.array([np.bincount(cell, each) for each in (u**0, u, u * u, y, u * y)]).T
    distance = np.abs(grid[:, None] - sums[:, 1] / sums[:, 0])
    width = np.maximum(bandwidth, np.partition(distance, 1, axis=1)[:, 1:2] / 2)  # holds two bins
    moments = np.exp(-0.5 * (distance / width) ** 2) @ sums
    mean_u, mean_uu, mean_y, mean_uy = (moments[:, 1:] / moments[:, :1]).T
    slope = (mean_uy - mean_u * mean_y) / (mean_uu - mean_u**2)
    return pd.Series(mean_y + slope * (grid - mean_u), x.min() + span * grid)
