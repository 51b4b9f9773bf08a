"""Sums over ragged rows."""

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
