"""Derivatives in the tables of Cox baselines, from those in the weights of the rows."""

from typing import NamedTuple

import numpy as np

from skjm._kernels.jit import kernel
from skjm._typing import Floats, Ints


class Reads(NamedTuple):
    """A compressed sparse matrix that takes the tables to the rows' weights."""

    offsets: Ints
    positions: Ints
    factors: Floats


@kernel
def add_slopes(reads: Reads, scale: Floats, slopes: Floats, out: Floats) -> None:
    """Add ``reads.T @ (scale[:, None] * slopes)`` to ``out``."""
    for row in range(len(scale)):
        for entry in range(reads.offsets[row], reads.offsets[row + 1]):
            position, factor = reads.positions[entry], reads.factors[entry] * scale[row]
            for p in range(out.shape[1]):
                out[position, p] += factor * slopes[row, p]


@kernel
def add_bend(
    reads: Reads,
    offsets: Ints,
    order: Ints,
    inverse: Floats,
    scale: Floats,
    cov: Floats,
    table: Floats,
    out: Floats,
) -> None:
    """Add ``reads.T @ diag(scale) @ cov @ diag(inverse) @ reads @ table`` to ``out``.

    ``cov`` holds a block for each subject, whose rows are ``order[offsets[i]:offsets[i + 1]]``.
    """
    width, filled = table.shape[1], 0
    total = np.empty(width)
    for i in range(len(offsets) - 1):
        first, size = offsets[i], offsets[i + 1] - offsets[i]
        changes = np.zeros((size, width))
        for k in range(size):
            row = order[first + k]
            for entry in range(reads.offsets[row], reads.offsets[row + 1]):
                position, factor = reads.positions[entry], reads.factors[entry] * inverse[row]
                for p in range(width):
                    changes[k, p] += factor * table[position, p]
        for k in range(size):
            row = order[first + k]
            total.fill(0.0)
            for m in range(size):
                factor = cov[filled + k * size + m] * scale[row]
                for p in range(width):
                    total[p] += factor * changes[m, p]
            for entry in range(reads.offsets[row], reads.offsets[row + 1]):
                position, factor = reads.positions[entry], reads.factors[entry]
                for p in range(width):
                    out[position, p] += factor * total[p]
        filled += size * size
