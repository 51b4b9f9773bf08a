"""Linear algebra on matrices so small that a library call costs more than the work."""

import math
from typing import Any

from skjm._kernels.jit import helper
from skjm._kernels.lanes import WIDTH, Lanes, packed, repeated, total
from skjm._kernels.scratch import empty, padded, zeros
from skjm._typing import Floats, Ints

_STRETCH = 64  # lanes of a long axis, which stay in the cache while all rows meet


@helper
def product(memory: Ints, left: Floats, right: Floats) -> Floats:
    """Return ``left @ right``."""
    out = empty(memory, (left.shape[0], right.shape[1]))
    for i in range(left.shape[0]):
        for j in range(right.shape[1]):
            entry = 0.0
            for k in range(left.shape[1]):
                entry += left[i, k] * right[k, j]
            out[i, j] = entry
    return out


@helper
def _four_rows(left: Floats, right: Lanes, i: int, last: int, v: int) -> tuple[Lanes, ...]:
    """Return the rows from ``i`` of ``left @ right[:, v]``, repeating any beyond the ``last``."""
    i1, i2, i3 = min(i + 1, last), min(i + 2, last), min(i + 3, last)
    a = b = c = d = repeated(0.0)
    for k in range(len(right)):
        x = right[k, v]
        a, b = a + left[i, k] * x, b + left[i1, k] * x
        c, d = c + left[i2, k] * x, d + left[i3, k] * x
    return a, b, c, d


@helper
def add_product(out: Floats, scale: float, left: Floats, right: Floats, above: Any) -> None:
    """Add ``scale * left @ right`` to ``out``, at least up to ``above`` its diagonal.

    ``right`` is padded, and it and ``out`` say how much of ``left`` is read.
    """
    target, source, last = packed(out), packed(right), len(out) - 1
    for i in range(0, last + 1, 4):
        for v in range(min(source.shape[1], (i + 3 + above) // WIDTH + 1)):
            a, b, c, d = _four_rows(left, source, i, last, v)
            target[i, v] += scale * a
            if i + 1 <= last:
                target[i + 1, v] += scale * b
            if i + 2 <= last:
                target[i + 2, v] += scale * c
            if i + 3 <= last:
                target[i + 3, v] += scale * d


@helper
def affine(memory: Ints, intercept: Floats, left: Floats, right: Floats) -> Floats:
    """Return ``intercept[:, None] + left @ right``, for a padded ``right``."""
    out = empty(memory, (len(intercept), right.shape[1]))
    target, source, last = packed(out), packed(right), len(out) - 1
    for i in range(0, last + 1, 4):
        i1, i2, i3 = min(i + 1, last), min(i + 2, last), min(i + 3, last)
        for v in range(source.shape[1]):
            a, b, c, d = _four_rows(left, source, i, last, v)
            target[i, v], target[i1, v] = intercept[i] + a, intercept[i1] + b
            target[i2, v], target[i3, v] = intercept[i2] + c, intercept[i3] + d
    return out


@helper
def inner(memory: Ints, left: Floats, right: Floats, above: Any) -> Floats:
    """Return ``left @ right.T``, at least up to ``above`` its diagonal. All three are padded.

    The result's padding is finite, but not zero. BLAS is slower here, and takes a lock.
    """
    out, x, y = zeros(memory, (len(left), padded(len(right)))), packed(left), packed(right)
    for first in range(0, x.shape[1], _STRETCH):
        for i in range(0, len(x), 2):
            for j in range(0, min(len(y), i + 2 + above), 4):
                _add_block(out, x, y, i, j, range(first, min(first + _STRETCH, x.shape[1])))
    return out


@helper
def _add_block(out: Floats, x: Lanes, y: Lanes, i: int, j: int, stretch: range) -> None:
    """Add 2 × 4 inner products, which stay in registers. Those past an edge repeat the last."""
    i1, last = min(i + 1, len(x) - 1), len(y) - 1
    j1, j2, j3 = min(j + 1, last), min(j + 2, last), min(j + 3, last)
    a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = repeated(0.0)
    for v in stretch:
        a, b = x[i, v], x[i1, v]
        a0, b0 = a0 + a * y[j, v], b0 + b * y[j, v]
        a1, b1 = a1 + a * y[j1, v], b1 + b * y[j1, v]
        a2, b2 = a2 + a * y[j2, v], b2 + b * y[j2, v]
        a3, b3 = a3 + a * y[j3, v], b3 + b * y[j3, v]
    _add_four(out[i], j, a0, a1, a2, a3)
    if i1 > i:
        _add_four(out[i1], j, b0, b1, b2, b3)


@helper
def _add_four(row: Floats, j: int, a: Lanes, b: Lanes, c: Lanes, d: Lanes) -> None:
    row[j] += total(a)
    row[j + 1] += total(b)
    row[j + 2] += total(c)
    row[j + 3] += total(d)


@helper
def dot(left: Floats, right: Floats) -> float:
    """Return the inner product of two padded vectors."""
    x, y, result = packed(left), packed(right), repeated(0.0)
    for v in range(len(x)):
        result += x[v] * y[v]
    return float(total(result))


@helper
def weighted_dot(weights: Floats, left: Floats, right: Floats) -> float:
    w, x, y, result = packed(weights), packed(left), packed(right), repeated(0.0)
    for v in range(len(x)):
        result += w[v] * x[v] * y[v]
    return float(total(result))


@helper
def inverse_root(matrix: Floats, root: Floats) -> float:
    """Write an upper triangular ``root`` with ``root @ root.T = inv(matrix)``.

    Reads the lower triangle of ``matrix``, overwrites it, and returns ``det(root)``.
    """
    size = len(matrix)
    determinant = 1.0
    for j in range(size):
        for i in range(j, size):
            entry = matrix[i, j]
            for k in range(j):
                entry -= matrix[i, k] * matrix[j, k]
            if i == j:
                root[j, j] = 1 / math.sqrt(entry)
            matrix[i, j] = entry * root[j, j]
        determinant *= root[j, j]
    for i in range(size):
        for j in range(i):
            entry = 0.0
            for k in range(j, i):
                entry -= matrix[i, k] * root[j, k]
            root[j, i] = entry * root[i, i]
            root[i, j] = 0.0
    return determinant


@helper
def row_span(matrix: Floats) -> Floats:
    """Return orthonormal rows that span those of ``matrix``, which they overwrite."""
    size = matrix.shape[1]
    rank = 0
    for i in range(len(matrix)):
        before = 0.0
        for k in range(size):
            before += matrix[i, k] ** 2
        for again in range(2 * rank):  # twice, so that rounding leaves no overlap
            j, overlap = again if again < rank else again - rank, 0.0
            for k in range(size):
                overlap += matrix[i, k] * matrix[j, k]
            for k in range(size):
                matrix[i, k] -= overlap * matrix[j, k]
        after = 0.0
        for k in range(size):
            after += matrix[i, k] ** 2
        if after > 1e-18 * before and rank < size:
            for k in range(size):
                matrix[rank, k] = matrix[i, k] / math.sqrt(after)
            rank += 1
    return matrix[:rank]


@helper
def diagonalise(matrix: Floats, axes: Floats) -> None:
    """Rotate the columns of ``axes`` until the symmetric ``matrix`` is diagonal (Jacobi)."""
    size = len(matrix)
    for _ in range(20):
        rotated = False
        for i in range(size):
            for j in range(i):
                if not matrix[i, j] ** 2 > 1e-8 * abs(matrix[i, i] * matrix[j, j]) + 1e-40:
                    continue
                rotated = True
                ratio = (matrix[i, i] - matrix[j, j]) / (2 * matrix[i, j])
                tan = math.copysign(1.0, ratio) / (abs(ratio) + math.sqrt(1 + ratio * ratio))
                cos = 1 / math.sqrt(1 + tan * tan)
                sin = tan * cos
                for k in range(size):
                    a, b = matrix[k, j], matrix[k, i]
                    matrix[k, j], matrix[k, i] = cos * a - sin * b, sin * a + cos * b
                    a, b = axes[k, j], axes[k, i]
                    axes[k, j], axes[k, i] = cos * a - sin * b, sin * a + cos * b
                for k in range(size):
                    a, b = matrix[j, k], matrix[i, k]
                    matrix[j, k], matrix[i, k] = cos * a - sin * b, sin * a + cos * b
        if not rotated:
            break
