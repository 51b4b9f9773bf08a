"""Row families. A row's log density is ``y η − w A(η)``, and its family is the function ``A``."""

import math

import numpy as np

from skjm._kernels.jit import helper

EXPONENTIAL = 0  # A = exp(η): hazards and counts
LOGISTIC = 1  # A = log(1 + exp(η))
PROBIT = 2  # A = −log Φ(−η)
LOGISTIC_WEIGHT = 3  # A' = log(1 + exp(η)): an unseen row, the score of a logistic row's weight

_ATANH = tuple(1 / power for power in range(25, 0, -2))
_TAYLOR = tuple(1 / math.factorial(power) for power in range(12, -1, -1))


@helper
def exp(x: float) -> float:
    """Return ``e**x`` to 13 digits, in a form that lets a loop vectorise.

    It is 0 below −300 and constant above 300, so that products of two results stay finite.
    """
    bounded = min(max(x, -300.0), 300.0)
    twos = np.rint(bounded * 1.4426950408889634)
    rest = bounded - twos * 0.6931471805599453
    series = 0.0
    for coefficient in _TAYLOR:
        series = series * rest + coefficient
    scale = np.int64((np.int64(twos) + 1023) << 52).view(np.float64)
    return 0.0 if x < -300.0 else float(series * scale)


@helper
def logistic(eta: float) -> tuple[float, float, float]:
    """Return ``log(1 + exp(η))`` and its first two derivatives, in a form that vectorises."""
    small = exp(-abs(eta))
    share, ratio, series = 1 / (1 + small), small / (2 + small), 0.0
    for coefficient in _ATANH:  # log(1 + x) = 2 atanh(x / (2 + x))
        series = series * ratio * ratio + coefficient
    mean = share if eta > 0 else small * share
    return max(eta, 0.0) + 2 * ratio * series, mean, small * share * share


@helper
def cumulant(family: int, eta: float) -> tuple[float, float, float]:
    """Return ``A(η)`` and its first two derivatives."""
    if family in (LOGISTIC, LOGISTIC_WEIGHT):
        value, mean, variance = logistic(eta)
        return (value, mean, variance) if family == LOGISTIC else (0.0, value, mean)
    if family == PROBIT:
        log_density = -0.5 * eta * eta - 0.9189385332046727
        if eta < 25:
            tail = 0.5 * math.erfc(eta * 0.7071067811865476)
            ratio = exp(log_density) / tail
            return -math.log(tail), ratio, ratio * (ratio - eta)
        excess = 1 / (eta + 2 / (eta + 3 / (eta + 4 / eta)))  # Laplace's continued fraction
        return math.log(eta + excess) - log_density, eta + excess, (eta + excess) * excess
    value = exp(eta)
    return value, value, value
