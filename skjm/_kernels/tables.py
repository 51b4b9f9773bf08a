"""The tables of Cox baselines: how rows read them, and derivatives in their entries.

Derivatives come eight columns at a time, so that each entry of a table is one `Lanes`.
"""

from typing import NamedTuple

import numpy as np

from skjm._kernels.jit import helper, kernel
from skjm._kernels.lanes import WIDTH, Lanes, packed, repeated
from skjm._kernels.linalg import affine
from skjm._kernels.scratch import borrow, empty, prefetch, release, zeros
from skjm._typing import Floats, Ints

_AHEAD = 16  # pieces: the end of each subject's last one is seldom in the cache


class Reads(NamedTuple):
    """A linear map from a table to rows, which come in pieces of ``k``.

    A piece's rows are ``factors[piece] @ (table[high:][:k] − table[low:][:k])``.
    """

    low: Ints
    high: Ints
    factors: Floats


@kernel
def running_sums(values: Floats, x: Floats, out: Floats) -> None:
    """Write zeros and then ``cumsum(values * x**power)``, with each sum's powers side by side."""
    n_powers = len(out) // (len(x) + 1)
    out[:n_powers].fill(0.0)
    for j in range(len(x)):
        factor = 1.0
        for row in range(j * n_powers, (j + 1) * n_powers):
            for p in range(values.shape[1]):
                out[row + n_powers, p] = out[row, p] + factor * values[j, p]
            factor *= x[j]


@kernel
def running_sums_transposed(table: Floats, x: Floats) -> Floats:
    """Apply the transpose of `running_sums`, and leave ``table`` zero."""
    n_powers, result = len(table) // (len(x) + 1), np.empty((len(x), WIDTH))
    entries, out = packed(table), packed(result)
    for j in range(len(x) - 1, -1, -1):
        factor, summed = 1.0, repeated(0.0)
        for row in range(j * n_powers, (j + 1) * n_powers):
            later, entries[row + n_powers, 0] = entries[row + n_powers, 0], repeated(0.0)
            entries[row, 0] += later
            factor, summed = factor * x[j], summed + factor * later
        out[j, 0] = summed
    table[:n_powers].fill(0.0)
    return result


@kernel
def read(reads: Reads, table: Floats, out: Floats) -> None:
    """Add ``reads @ table`` to the first rows of ``out``; both have one column."""
    _read(reads, table, out)


@kernel
def read_columns(reads: Reads, table: Floats, out: Floats) -> None:
    _read(reads, packed(table.ravel()), packed(out.ravel()))


@helper
def _read(reads: Reads, table: Lanes, out: Lanes) -> None:
    size = reads.factors.shape[1]
    for piece in range(len(reads.low)):
        ahead = reads.high[min(piece + _AHEAD, len(reads.low) - 1)]
        for p in range(size):
            prefetch(table, ahead + p)
            difference = table[reads.high[piece] + p] - table[reads.low[piece] + p]
            for k in range(size):
                out[piece * size + k] += reads.factors[piece, k, p] * difference


@kernel
def add_transposed(reads: Reads, scale: Floats, values: Floats, table: Floats) -> None:
    """Add ``reads.T @ (scale[:, None] * values)`` to ``table``."""
    size, rows, entries = reads.factors.shape[1], packed(values), packed(table)
    for piece in range(len(reads.low)):
        ahead = reads.high[min(piece + _AHEAD, len(reads.low) - 1)]
        for p in range(size):
            prefetch(entries, ahead + p)
            summed, first = repeated(0.0), piece * size
            for k in range(size):
                summed += reads.factors[piece, k, p] * scale[first + k] * rows[first + k, 0]
            entries[reads.high[piece] + p, 0] += summed
            entries[reads.low[piece] + p, 0] -= summed


@kernel
def multiply_by_subject(
    offsets: Ints, order: Ints, blocks: Floats, scale: Floats, values: Floats, memory: Ints
) -> None:
    """Replace ``values`` with ``blocks @ (scale[:, None] * values)``.

    Each subject has a square block, and the rows ``order[offsets[i]:offsets[i + 1]]``.
    """
    order, blocks, memory = borrow((order, blocks, memory))
    filled = 0
    release(memory)
    for i in range(len(offsets) - 1):
        rows, size = order[offsets[i] : offsets[i + 1]], offsets[i + 1] - offsets[i]
        own = empty(memory, (size, WIDTH))
        for k in range(size):
            packed(own)[k, 0] = scale[rows[k]] * packed(values)[rows[k], 0]
        block = blocks[filled : filled + size * size].reshape((size, size))
        result = affine(memory, zeros(memory, (size,)), block, own)
        for k in range(size):
            packed(values)[rows[k], 0] = packed(result)[k, 0]
        filled += size * size
        release(memory)
