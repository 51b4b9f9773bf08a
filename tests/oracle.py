"""The joint model by brute force, written from its definition and sharing no code with skjm.

Random effects are integrated on a dense grid, and time by the tanh-sinh rule between jumps.
"""

from itertools import pairwise

import numpy as np
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

_STEPS = np.linspace(-3, 3, 49)
_NODES = 1 / (1 + np.exp(-np.pi * np.sinh(_STEPS)))
_WEIGHTS = np.pi * np.cosh(_STEPS) * _NODES * (1 - _NODES) * (_STEPS[1] - _STEPS[0])


def time_nodes(start, stop, breaks=()):
    """Return nodes and weights on (start, stop), with no node on a break."""
    edges = [start, *sorted(t for t in breaks if start < t < stop), stop]
    parts = [(a + (b - a) * _NODES, (b - a) * _WEIGHTS) for a, b in pairwise(edges)]
    return np.concatenate([t for t, _ in parts]), np.concatenate([w for _, w in parts])


def cumulative(log_hazard, start, stop, breaks=()):
    """Integrate a hazard; ``log_hazard(t)`` has a row for each grid point."""
    if stop <= start:
        return 0.0
    t, weights = time_nodes(start, stop, breaks)
    return np.exp(np.minimum(log_hazard(t), 200)) @ weights


def grid(covariance, design=None, residual=None, sd=1.0, points=61):
    """Return grid points b, and log(cell volume × prior density).

    The grid covers 8 SD around where Gaussian residuals put the random effects.
    """
    covariance = np.atleast_2d(covariance)
    size = len(covariance)
    spread, centre = covariance, np.zeros(size)
    if design is not None:
        spread = np.linalg.inv(np.linalg.inv(covariance) + design.T @ design / sd**2)
        centre = spread @ design.T @ residual / sd**2
    axis, root = np.linspace(-8, 8, points), np.linalg.cholesky(spread)
    b = centre + np.stack(np.meshgrid(*[axis] * size), -1).reshape(-1, size) @ root.T
    volume = (axis[1] - axis[0]) ** size * np.linalg.det(root)
    return b, np.log(volume) + multivariate_normal(np.zeros(size), covariance).logpdf(b)


def gaussian_posterior(covariance, design, residual, sd, points=61):
    """Return grid points, and the log of their prior mass times the markers' density."""
    b, log_mass = grid(covariance, design, residual, sd, points)
    squares = ((residual - b @ design.T) ** 2).sum(axis=1)
    return b, log_mass - squares / (2 * sd**2) - len(residual) * np.log(sd * np.sqrt(2 * np.pi))


def average(log_mass, values):
    """Return the mean of some values under unnormalised log masses."""
    return np.exp(log_mass - logsumexp(log_mass)) @ values


def log_weibull(t, p):
    shape = np.exp(p["log_shape"])
    return p["log_shape"] + (shape - 1) * np.log(t) + p["Intercept"]


def log_spline(t, p, knots):
    """A natural spline in log time, with the basis that the specification gives."""
    x, (first, *inner, last) = np.log(t), np.log(knots)

    def cube(knot):
        return np.maximum((x - knot) / (last - first), 0) ** 3

    total = p["Intercept"] + p["log_time"] * x
    for j, knot in enumerate(inner, 1):
        share = (last - knot) / (last - first)
        total = total + p[f"spline[{j}]"] * (
            cube(knot) - share * cube(first) - (1 - share) * cube(last)
        )
    return total


def log_piecewise(t, p, cuts):
    levels = [0, *(p[f"piece[{j + 2}]"] for j in range(len(cuts)))]
    return p["Intercept"] + np.array(levels)[(t[:, None] > np.array(cuts)).sum(axis=1)]


def last_before(t, times, values):
    """Return the value recorded at the last visit before each time, or at the first visit."""
    return np.asarray(values)[np.maximum((np.asarray(times) < t[:, None]).sum(axis=1) - 1, 0)]
