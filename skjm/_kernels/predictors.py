"""The nodes of the time integral, and the parts of the rows' predictors that are free of ``u``.

NumPy needs many steps for each of these. At each one a thread hands on the interpreter's lock,
and may then wait longer for it than the step took.
"""

import math

import numpy as np

from skjm._kernels.jit import kernel
from skjm._typing import Floats, Ints


@kernel
def spread_nodes(
    counts: Ints, low: Floats, width: Floats, nodes: Floats, weights: Floats
) -> tuple[Ints, Floats, Floats]:
    """Return the piece, place and weight of each node, from rules of 1, 2, ... nodes on (0, 1)."""
    size, n = counts.sum(), 0
    piece, place, weight = np.empty(size, np.int64), np.empty(size), np.empty(size)
    for j in range(len(counts)):
        first = counts[j] * (counts[j] - 1) // 2
        for m in range(first, first + counts[j]):
            piece[n], place[n], weight[n] = j, low[j] + width[j] * nodes[m], width[j] * weights[m]
            n += 1
    return piece, place, weight


@kernel
def add_linear(
    design: Floats, columns: Ints, multiplier: int, theta: Floats, out: Floats, gradient: Floats
) -> None:
    """Add ``design @ theta[columns]`` to ``out``, and its derivatives to any ``gradient``.

    The product is multiplied by ``theta[multiplier]``, unless that index is negative.
    """
    scale = theta[multiplier] if multiplier >= 0 else 1.0
    for row in range(len(design)):
        value = 0.0
        for j in range(len(columns)):
            value += design[row, j] * theta[columns[j]]
        out[row] += scale * value
        if len(gradient):
            for j in range(len(columns)):
                gradient[row, columns[j]] += scale * design[row, j]
            if multiplier >= 0:
                gradient[row, multiplier] += value


@kernel
def add_pooled(
    offsets: Ints, mass: Floats, basis: Floats, first: int, out: Floats, gradient: Floats
) -> None:
    """Add the log of each row's mass to ``out``, and its mean basis to any ``gradient``."""
    for row in range(len(out)):
        total = 0.0
        for node in range(offsets[row], offsets[row + 1]):
            total += mass[node]
        out[row] += math.log(total)
        for j in range(basis.shape[1] if len(gradient) else 0):
            summed = 0.0
            for node in range(offsets[row], offsets[row + 1]):
                summed += mass[node] * basis[node, j]
            gradient[row, first + j] = summed / total


@kernel
def pooled_spread(offsets: Ints, mass: Floats, basis: Floats, scale: Floats) -> Floats:
    """Return the sum over rows of ``scale`` times the covariance of the basis under their mass."""
    size = basis.shape[1]
    out, sums, used = np.zeros((size, size)), np.empty(size), np.empty(size, np.int64)
    for row in range(len(scale)):
        nodes, total, n_used = range(offsets[row], offsets[row + 1]), 0.0, 0
        for node in nodes:
            total += mass[node]
        for j in range(size):
            summed, occurs = 0.0, False  # other strata's columns do not
            for node in nodes:
                summed, occurs = (
                    summed + mass[node] * basis[node, j],
                    occurs | (basis[node, j] != 0),
                )
            sums[n_used], used[n_used] = summed, j
            n_used += occurs
        for a in range(n_used):
            for b in range(a + 1):
                summed = -sums[a] * (sums[b] / total)
                for node in nodes:
                    summed += mass[node] * basis[node, used[a]] * basis[node, used[b]]
                out[used[a], used[b]] += scale[row] * summed / total
                out[used[b], used[a]] = out[used[a], used[b]]
    return out
