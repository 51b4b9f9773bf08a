"""Sums over ragged and sorted rows."""

import numpy as np

from skjm._kernels.jit import kernel
from skjm._typing import Floats, Ints


@kernel
def cross_products(offsets: Ints, left: Floats, right: Floats) -> Floats:
    """Return ``left.T @ right`` over each subject's rows."""
    out = np.zeros((len(offsets) - 1, left.shape[1], right.shape[1]))
    for i in range(len(out)):
        for row in range(offsets[i], offsets[i + 1]):
            for a in range(left.shape[1]):
                for b in range(right.shape[1]):
                    out[i, a, b] += left[row, a] * right[row, b]
    return out


@kernel
def running_sums(values: Floats, x: Floats, out: Floats) -> None:
    """Write, for each power of ``x``, a row of zeros and then ``cumsum(values * x**power)``."""
    size, width = values.shape
    for power in range(len(out) // (size + 1)):
        out[power * (size + 1)].fill(0.0)
        for j in range(size):
            row, factor = power * (size + 1) + j, x[j] ** power
            before, after = out[row], out[row + 1]
            for p in range(width):
                after[p] = before[p] + factor * values[j, p]


@kernel
def running_sums_transposed(table: Floats, x: Floats, n_powers: int) -> Floats:
    """Apply the transpose of `running_sums`."""
    size, width = len(x), table.shape[1]
    out = np.zeros((size, width))
    for power in range(n_powers):
        later = np.zeros(width)
        for j in range(size - 1, -1, -1):
            row, factor = table[power * (size + 1) + j + 1], x[j] ** power
            for p in range(width):
                later[p] += row[p]
                out[j, p] += factor * later[p]
    return out
