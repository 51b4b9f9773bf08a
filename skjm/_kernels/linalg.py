"""Linear algebra on matrices so small that a LAPACK call costs more than the work."""

import math

from skjm._kernels.jit import helper
from skjm._kernels.scratch import empty
from skjm._typing import Floats


@helper
def product(memory: Floats, left: Floats, right: Floats) -> Floats:
    """Return ``left @ right``."""
    out = empty(memory, (left.shape[0], right.shape[1]))
    for i in range(left.shape[0]):
        for j in range(right.shape[1]):
            total = 0.0
            for k in range(left.shape[1]):
                total += left[i, k] * right[k, j]
            out[i, j] = total
    return out


@helper
def inverse_root(matrix: Floats, root: Floats) -> float:
    """Write an upper triangular ``root`` with ``root @ root.T = inv(matrix)``.

    Reads the lower triangle of ``matrix``, overwrites it, and returns ``det(root)``.
    """
    size = len(matrix)
    determinant = 1.0
    for j in range(size):
        for i in range(j, size):
            total = matrix[i, j]
            for k in range(j):
                total -= matrix[i, k] * matrix[j, k]
            if i == j:
                root[j, j] = 1 / math.sqrt(total)
            matrix[i, j] = total * root[j, j]
        determinant *= root[j, j]
    for i in range(size):
        for j in range(i):
            total = 0.0
            for k in range(j, i):
                total -= matrix[i, k] * root[j, k]
            root[j, i] = total * root[i, i]
            root[i, j] = 0.0
    return determinant


@helper
def row_span(memory: Floats, matrix: Floats) -> Floats:
    """Return orthonormal columns that span the rows of ``matrix``, which is overwritten."""
    size = matrix.shape[1]
    rank = 0
    for i in range(len(matrix)):
        before = 0.0
        for k in range(size):
            before += matrix[i, k] ** 2
        for j in range(2 * rank):  # twice, so that rounding leaves no overlap
            overlap = 0.0
            for k in range(size):
                overlap += matrix[i, k] * matrix[j % rank, k]
            for k in range(size):
                matrix[i, k] -= overlap * matrix[j % rank, k]
        after = 0.0
        for k in range(size):
            after += matrix[i, k] ** 2
        if after > 1e-18 * before and rank < size:
            for k in range(size):
                matrix[rank, k] = matrix[i, k] / math.sqrt(after)
            rank += 1
    span = empty(memory, (size, rank))
    for k in range(size):
        for j in range(rank):
            span[k, j] = matrix[j, k]
    return span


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
