"""Linear algebra on matrices so small that a library call costs more than the work."""

import math

import numpy as np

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
def affine(memory: Floats, intercept: Floats, slopes: Floats, points: Floats) -> Floats:
    """Return ``intercept[:, None] + slopes @ points``."""
    out = empty(memory, (len(intercept), points.shape[1]))
    for k in range(len(intercept)):
        for n in range(points.shape[1]):
            out[k, n] = intercept[k]
        for j in range(len(points)):
            slope = slopes[k, j]
            for n in range(points.shape[1]):
                out[k, n] += slope * points[j, n]
    return out


@helper
def inner(memory: Floats, left: Floats, right: Floats, symmetric: np.bool_) -> Floats:
    """Return ``left @ right.T``, over as many columns as ``right`` has.

    Blocks of 2 × 4 stay in registers. BLAS is no faster here, and takes a lock on every call.
    """
    height, width = len(left), len(right)
    out = empty(memory, (height, width))
    for i in range(0, height, 2):
        i1 = min(i + 1, height - 1)
        for j in range(0, i1 + 1 if symmetric else width, 4):
            j1, j2, j3 = min(j + 1, width - 1), min(j + 2, width - 1), min(j + 3, width - 1)
            a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = 0.0
            for n in range(right.shape[1]):
                a, b = left[i, n], left[i1, n]
                a0, b0 = a0 + a * right[j, n], b0 + b * right[j, n]
                a1, b1 = a1 + a * right[j1, n], b1 + b * right[j1, n]
                a2, b2 = a2 + a * right[j2, n], b2 + b * right[j2, n]
                a3, b3 = a3 + a * right[j3, n], b3 + b * right[j3, n]
            out[i, j], out[i, j1], out[i, j2], out[i, j3] = a0, a1, a2, a3
            out[i1, j], out[i1, j1], out[i1, j2], out[i1, j3] = b0, b1, b2, b3
    for i in range(height if symmetric else 0):
        for j in range(i):
            out[j, i] = out[i, j]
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
