"""Which parameter stands where, where a fit starts, and on what scale it steps."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import block_diag, solve_triangular

from skjm._typing import Floats

MOST_PARAMETERS = 1000


class Layout:
    """The parameter vector, to which each part of a model adds its own entries."""

    def __init__(self) -> None:
        self.labels: list[tuple[str, str]] = []
        self.is_coefficient: list[bool] = []
        self.reach: list[float] = []
        self._start: list[float] = []
        self._scales: list[Floats] = []

    def __len__(self) -> int:
        return len(self.labels)

    def add(
        self,
        submodel: str,
        terms: Sequence[str],
        start: Floats,
        scale: Floats,
        *,
        coefficient: bool = True,
        reach: Floats | None = None,
    ) -> slice:
        """Append parameters. Each column of ``scale`` is a step of about one natural unit."""
        first = len(self)
        self.labels += [(submodel, term) for term in terms]
        self.is_coefficient += [coefficient] * len(terms)
        self.reach += list(np.zeros(len(terms)) if reach is None else reach)
        self._start += list(start)
        self._scales.append(scale)
        if len(self) > MOST_PARAMETERS:
            raise ValueError(f"The model has over {MOST_PARAMETERS:,} parameters, the limit.")
        if len(set(self.labels)) < len(self):
            twice = next(label for label in self.labels if self.labels.count(label) > 1)
            raise ValueError(f"Two parameters of {twice[0]!r} are named {twice[1]!r}. Rename one.")
        return slice(first, len(self))

    @property
    def start(self) -> Floats:
        return np.array(self._start)

    @property
    def scale(self) -> Floats:
        """The matrix that takes the optimiser's standardised steps to parameters."""
        return np.asarray(block_diag(*self._scales))


def group_reach(matrix: Floats) -> Floats:
    """Return the size of each column that singles out a group of rows, and 0 for the others.

    A small group without events sends its coefficient to infinity in steps that are small on
    average, but large for the group.
    """
    matrix = np.asfortranarray(matrix)  # so that NumPy reduces its columns quickly
    size, absent = np.abs(matrix).max(axis=0), matrix == 0
    return size * ((absent.mean(axis=0) > 0.9) | (absent | (matrix == size)).all(axis=0))


def triangle(matrix: Floats) -> Floats:
    """Return a square upper triangular ``R`` with ``R'R`` the mean outer product of the rows."""
    size = matrix.shape[1]
    step = max(4096, 10 * size)  # rows that stay in the cache
    parts = [np.linalg.qr(matrix[j : j + step], mode="r") for j in range(0, len(matrix), step)]
    upper = np.linalg.qr(np.vstack(parts), mode="r") / np.sqrt(len(matrix))
    return np.vstack([upper, np.zeros((size - len(upper), size))])


def dependent_columns(upper: Floats) -> list[int]:
    """Return the first set of linearly dependent columns behind a `triangle`, or nothing."""
    length = np.linalg.norm(upper, axis=0)
    redundant = np.flatnonzero(np.abs(np.diag(upper)) <= 3e-7 * length)
    if not len(redundant):
        return []
    last = redundant[0]
    share = np.abs(np.linalg.solve(upper[:last, :last], upper[:last, last])) * length[:last]
    return [*np.flatnonzero(share > 1e-5 * length[last]), last]


def whitener(upper: Floats, names: Sequence[str], where: str) -> Floats:
    """Return the inverse of a `triangle`, which makes its columns orthonormal."""
    if dependent := [names[j] for j in dependent_columns(upper)]:
        *others, last = dependent
        reason = f"is collinear with {', '.join(map(repr, others))}" if others else "is always zero"
        raise ValueError(
            f"In {where}, {last!r} {reason}, so the model cannot identify it. Remove a term."
        )
    return np.asarray(solve_triangular(upper, np.eye(len(upper)), check_finite=False))
