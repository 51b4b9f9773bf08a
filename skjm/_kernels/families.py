"""Row families. A row's log density is ``y η − w A(η)``, and its family is the function ``A``."""

import math

from skjm._kernels.jit import helper
from skjm._kernels.lanes import Lanes, polynomial, power_of_two, repeated, where

EXPONENTIAL = 0  # A = exp(η): hazards and counts
LOGISTIC = 1  # A = log(1 + exp(η))
PROBIT = 2  # A = −log Φ(−η)
LOGISTIC_WEIGHT = 3  # A' = log(1 + exp(η)): an unseen row, the score of a logistic row's weight

_ATANH = tuple(1 / power for power in range(1, 26, 2))
_TAYLOR = tuple(1 / math.factorial(power) for power in range(13))


@helper
def exp(x: Lanes) -> Lanes:
    """Return ``e**x`` to 13 digits.

    It is 0 below −300 and constant above 300, so that products of two results stay finite.
    """
    bounded = min(max(x, -300.0), 300.0)
    twos = round(bounded * 1.4426950408889634)
    series = polynomial(bounded - twos * 0.6931471805599453, _TAYLOR)
    return where(x < -300.0, 0.0, series * power_of_two(twos))


@helper
def cumulant(family: int, eta: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """Return ``A(η)`` and its first two derivatives."""
    if family == EXPONENTIAL:
        value = exp(eta)
        return value, value, value
    if family == PROBIT:
        return _probit(eta)
    value, mean, variance = _logistic(eta)
    return (value, mean, variance) if family == LOGISTIC else (repeated(0.0), value, mean)


@helper
def _logistic(eta: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    small = exp(-abs(eta))
    share, ratio = 1 / (1 + small), small / (2 + small)
    series = polynomial(ratio * ratio, _ATANH)  # log(1 + x) = 2 atanh(x / (2 + x))
    mean = where(eta > 0, share, small * share)
    return max(eta, 0.0) + 2 * ratio * series, mean, small * share * share


@helper
def _probit(eta: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    log_density, far = -0.5 * eta * eta - 0.9189385332046727, eta > 24
    excess = 1 / (eta + 2 / (eta + 3 / (eta + 4 / eta)))  # Laplace's continued fraction
    # Far out, the tail is taken relative to the density, since both underflow.
    tail = where(far, 1 / (eta + excess), 0.5 * math.erfc(eta * 0.7071067811865476))
    ratio = where(far, 1.0, exp(log_density)) / tail
    value = -math.log(tail) - where(far, log_density, 0.0)
    return value, ratio, ratio * where(far, excess, ratio - eta)
