"""Rules for integrals against a normal density, and how many nodes a direction needs."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import roots_hermitenorm

from skjm._kernels.jit import helper
from skjm._typing import Floats, Ints

MOST_NODES = 60_000  # for one subject

_SIZES = np.array([1, 3, 4, 5, 6, 7, 9, 11, 13, 16, 20, 24, 30, 38, 50, 70, 100, 150, 240, 400])
_SLOPES = 2.0 ** (np.arange(35) / 3 - 6)
_ODDS = 2.0 ** (np.arange(26) - 19.0)


class Rule(NamedTuple):
    """Rules of several sizes, end to end, and their errors relative to what is tolerated."""

    offsets: Ints
    nodes: Floats
    log_weights: Floats  # for ∫ f(x) dx / √(2π), with no weight function
    errors: Floats  # (slope, share of the curvature, rule, integral or variance)
    most_nodes: int


@cache
def _rules() -> list[tuple[Floats, Floats]]:
    """Return Gauss-Hermite rules, and for large sizes trapezoid rules that widen in the tails.

    A strong link cuts the density off like a cliff. That takes close nodes, and Gauss-Hermite
    spends further ones mostly on reaching further out.
    """
    rules = []
    for size in _SIZES:
        if size < 50:
            x, w = roots_hermitenorm(size)
            rules.append((x, np.log(w / w.sum()) + x * x / 2))
        else:
            t, step = np.linspace(-2.4, 2.4, size, retstep=True)
            rules.append((3 * np.sinh(t), np.log(3 * np.cosh(t) * step / np.sqrt(2 * np.pi))))
    return rules


@cache
def _errors() -> Floats:
    """Tabulate each rule's errors on a normal density times one hazard row.

    Centred at its mode and scaled to unit curvature, that integrand has two parameters: the
    row's slope, and its share of the curvature.
    """
    slope = _SLOPES[:, None, None]
    share = (_ODDS / (1 + _ODDS))[:, None]
    moments = []
    for x, log_weights in _rules():
        bend = (np.expm1(np.minimum(slope * x, 300)) - slope * x) / slope**2
        mass = np.exp(np.maximum(log_weights - (1 - share) * x * x / 2 - share * bend, -700))
        moments.append(mass @ np.vander(x, 3, increasing=True))
    errors = np.abs(np.array(moments) - moments[-1]) / moments[-1][..., :1]
    errors = np.stack([(errors * [1, 0.3, 0.1]).max(axis=-1), errors[..., 2]], axis=-1)
    # Errors change sign as the size grows; a lucky zero must not pass for accuracy.
    return np.maximum.accumulate(errors[::-1])[::-1].transpose(1, 2, 0, 3).copy()


@cache
def hermite_rule(tolerance: float, most_nodes: int, hessian_tolerance: float = np.inf) -> Rule:
    """Return the rules that keep each direction's errors near the tolerances."""
    nodes, log_weights = (np.concatenate(part) for part in zip(*_rules(), strict=True))
    errors = (_errors() + 1e-100) / np.maximum([tolerance, hessian_tolerance], 1e-200)
    return Rule(np.append(0, np.cumsum(_SIZES)), nodes, log_weights, errors, most_nodes)


@helper
def choose_rule(errors: Floats, curvature: float, fourth: float, variance: float) -> int:
    """Pick a direction's rule from the rows' second and fourth derivatives along it.

    Louis's identity takes a difference of terms that grow as the posterior ``variance`` shrinks,
    so a narrow posterior needs its variance more exactly.
    """
    if not curvature > 1e-13:
        return 0
    slope = 1.5 * math.log2(fourth / curvature) + 18.5
    odds = math.log2(curvature / max(1 - curvature, 1e-9)) + 19.5
    # Written so that a NaN cannot become an index.
    row = int(min(slope, len(_SLOPES) - 1)) if slope > 0 else 0
    column = int(min(odds, len(_ODDS) - 1)) if odds > 0 else 0
    # Three nodes at least: fewer would get the fourth moments, and so the Hessian, wrong.
    for rule in range(1, len(_SIZES)):
        if errors[row, column, rule, 0] <= 1 and errors[row, column, rule, 1] <= variance:
            return rule
    return len(_SIZES) - 1
