"""Gauss-Legendre nodes for integrals over time, on pieces between the integrand's jumps."""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import roots_legendre

from skjm._data.ragged import ranges, search_within, to_offsets
from skjm._kernels.predictors import spread_nodes
from skjm._typing import Floats, Ints

# By level of refinement: the nodes on a whole interval, and the fewest on one piece of it.
NODES = (6, 9, 14, 21, 32, 48, 72, 108)
_FEWEST = (2, 3, 4, 5, 7, 10, 14, 20)


class Breaks(NamedTuple):
    """Times at which something jumps, sorted by subject and then by time."""

    subject: Ints
    time: Floats


class Pieces(NamedTuple):
    """Consecutive parts of some intervals."""

    interval: Ints
    start: Floats
    stop: Floats


class TimeNodes(NamedTuple):
    """Nodes and weights, in the order of their pieces."""

    piece: Ints
    clock: Floats  # the time since the interval's zero
    weight: Floats


def merge(parts: list[Breaks]) -> Breaks:
    """Return several sets of breaks as one."""
    keys = np.concatenate([[], *(part.subject + 1j * part.time for part in parts)])
    keys = np.sort(keys, kind="stable")  # which is quick on parts that are sorted already
    keys = keys[np.diff(keys, prepend=-1) != 0]
    return Breaks(keys.real.astype(np.int64), keys.imag)


def split(subject: Ints, start: Floats, stop: Floats, breaks: Breaks) -> Pieces:
    """Cut each subject's interval at the breaks inside it. An empty interval has no pieces."""
    kept = np.flatnonzero(stop > start)
    subject, start, stop = subject[kept], start[kept], stop[kept]
    if not len(breaks.time):
        return Pieces(kept, start, stop)
    first = search_within(*breaks, subject, start, inclusive=True)
    inside = search_within(*breaks, subject, stop, inclusive=False) - first
    cuts, offsets = breaks.time[ranges(first, inside)], to_offsets(inside)
    return Pieces(
        np.repeat(kept, inside + 1),
        np.insert(cuts, offsets[:-1], start),
        np.insert(cuts, offsets[1:], stop),
    )


@cache
def _legendre(most: int) -> tuple[Floats, Floats]:
    """Return the rules with 1 to ``most`` nodes on (0, 1), end to end."""
    rules = [roots_legendre(size) for size in range(1, most + 1)]
    nodes, weights = (np.concatenate(part) for part in zip(*rules, strict=True))
    return (nodes + 1) / 2, weights / 2


def place(pieces: Pieces, zero: Floats, power: float, level: int) -> TimeNodes:
    """Place nodes evenly in ``s``, where ``t = zero + s**power``.

    A Weibull hazard is singular at its clock's zero, and the right power makes it a polynomial.
    """
    zero = zero[pieces.interval]
    low = (pieces.start - zero) ** (1 / power)
    width = (pieces.stop - zero) ** (1 / power) - low
    share = width / np.maximum(np.bincount(pieces.interval, width)[pieces.interval], 1e-300)
    counts = np.maximum(np.ceil(NODES[level] * share - 1e-9), _FEWEST[level]).astype(np.int64)
    piece, s, weight = spread_nodes(counts, low, width, *_legendre(NODES[level]))
    rate = s ** (power - 1)
    weight = np.maximum(weight * power * rate, 1e-100)  # a sliver can round to 0
    return TimeNodes(piece, s * rate, weight)


def midpoints(pieces: Pieces) -> TimeNodes:
    """Return one node for each piece, which is exact for a straight line."""
    _, start, stop = pieces
    return TimeNodes(np.arange(len(start)), (start + stop) / 2, stop - start)


def power_for(shape: float) -> float:
    """Return the power nearest 1 that turns ``t^(shape − 1) dt`` into ``s ds`` to ``s³ ds``."""
    shape = float(np.clip(shape, 0.1, 200))
    return float(np.clip(1, 2 / shape, 4 / shape))
