"""Generalised estimating equations for a mean that is linear in its coefficients.

They are ``Σ X'R⁻¹ W (y − Xβ) = 0`` (Liang and Zeger 1986), where ``W`` holds any inverse
probabilities of being observed (Robins, Rotnitzky and Zhao 1995). No ``R`` is ever formed.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.sparse import csr_array

from skjm._data.ragged import group_offsets
from skjm._typing import Floats, Ints

_MOST_STEPS = 100
_HIGHEST = 0.999


def _scaled(rows: Floats, factors: Floats) -> Floats:
    return rows if (factors == 1).all() else rows * factors[:, None]


class Leverage(NamedTuple):
    """A direction of the coefficients that leans on one subject."""

    subject: int
    share: float  # of the information in that direction
    parts: Floats  # of each term's variance that lie along it


class Independence:
    """Estimating equations for rows sorted by subject, under the working correlation ``R = I``.

    ``weights`` are by subject and ``inflation``, the diagonal of ``W``, by row. The correlation is
    estimated from the rows whose inflation is not zero.
    """

    lowest = -_HIGHEST

    def __init__(
        self, design: Floats, values: Floats, subject: Ints, weights: Floats, inflation: Floats
    ) -> None:
        self.design, self.subject = design, subject
        self.weights, self.inflation = weights, inflation
        self.data = np.column_stack([design, values])
        self.right = _scaled(self.data, inflation)
        self.counted, self.seen = weights[subject], (inflation > 0).astype(float)
        self.left = _scaled(design, self.counted)
        self.offsets = group_offsets(subject, len(weights))
        self._index = np.arange(len(subject), dtype=np.int32), self.offsets.astype(np.int32)
        self.total = self.left.T @ self.right
        self._prepare()

    def _prepare(self) -> None:
        """Compute what does not change from step to step."""

    def sums(self, rows: Floats, each: Floats | None = None) -> Floats:
        """Sum the rows of each subject, after multiplying them by ``each``."""
        size = len(self.subject)
        entries = np.ones(size) if each is None else each, *self._index
        return csr_array(entries, shape=(len(self.weights), size)) @ rows

    def cross(self, alpha: float) -> Floats:
        """Return ``Σ X'R⁻¹W [X y]``, up to a factor that `solve` shares."""
        return self.total

    def solve(self, alpha: float, vector: Floats) -> Floats:
        """Return ``R⁻¹ vector``."""
        return vector

    def estimate(self, standardised: Floats) -> float:
        """Return the correlation of some residuals, which are zero where there is no value."""
        return 0.0

    def leverages(self, own: Floats, least: float, terms: Floats) -> Iterator[Leverage]:
        """Yield each direction in which a subject holds over ``least`` of the information.

        That is judged under independence. ``own`` is each subject's weight as one unit of the
        sample, and the rows of ``terms`` are the contrasts to report on.
        """
        sizes, axes = np.linalg.eigh(self.total[:, :-1])
        squares = np.einsum("ij,ij->i", self.design, self.design) * self.inflation
        bound = own * np.bincount(self.subject, squares, len(own)) / sizes[0]
        whiten = axes / np.sqrt(sizes)
        terms = terms @ whiten
        terms /= np.linalg.norm(terms, axis=1, keepdims=True)
        for i in np.flatnonzero(bound > least).tolist():  # few, as the design is standardised
            rows = slice(*self.offsets[i : i + 2])
            block = np.sqrt(own[i] * self.inflation[rows, None]) * self.design[rows] @ whiten
            _, roots, directions = np.linalg.svd(block, full_matrices=False)
            for j in np.flatnonzero(roots**2 > least):
                yield Leverage(i, roots[j] ** 2, (terms @ directions[j]) ** 2)


class Exchangeable(Independence):
    """The same correlation between any two values of a subject."""

    def _prepare(self) -> None:
        self.counts, seen = np.diff(self.offsets), self.sums(self.seen)
        self.pairs = self.weights @ (seen * (seen - 1))
        self.left_sums, self.right_sums = self.sums(self.left), self.sums(self.right)
        # R is singular at −1 / (most − 1), where the longest records would get all the weight.
        # At this limit, their values count twice as much as those of a record of the usual length.
        most = self.counts.max()
        usual = np.average(self.counts, weights=self.weights * (self.counts > 0))
        self.lowest = -_HIGHEST / max(2 * most - usual - 1, 1)

    def _share(self, alpha: float) -> Floats:
        return alpha / (1 + (self.counts - 1) * alpha)

    def cross(self, alpha: float) -> Floats:
        return self.total - (self.left_sums.T * self._share(alpha)) @ self.right_sums

    def solve(self, alpha: float, vector: Floats) -> Floats:
        return vector - (self._share(alpha) * self.sums(vector))[self.subject]

    def estimate(self, standardised: Floats) -> float:
        totals = np.bincount(self.subject, standardised, len(self.weights))
        products = self.weights @ totals**2 - self.counted @ standardised**2
        return float(products / self.pairs) if self.pairs else 0.0


class Autoregressive(Independence):
    """A correlation of ``α ** k`` between values that are ``k`` visits apart."""

    def _prepare(self) -> None:
        self.position = np.arange(len(self.subject)) - self.offsets[self.subject]
        self.linked = (self.position[1:] > 0).astype(float)  # with the row before
        self.inner = np.append(0, self.linked) + np.append(self.linked, 0) - 1
        self.middle = (self.left.T * self.inner) @ self.right
        self.beside = (self.left[1:].T * self.linked) @ self.right[:-1]
        self.beside += (self.left[:-1].T * self.linked) @ self.right[1:]
        self.pairs = self._by_lag(self.seen)

    def _by_lag(self, vector: Floats) -> Floats:
        """Sum the products of each subject's entries that are 1, 2, ... visits apart."""
        rows, weighted, totals = np.arange(len(vector)), vector * self.counted, []
        for lag in range(1, self.position.max() + 1):
            rows = rows[self.position[rows] >= lag]
            totals.append(weighted[rows] @ vector[rows - lag])
        return np.array(totals)

    def cross(self, alpha: float) -> Floats:
        return self.total + alpha**2 * self.middle - alpha * self.beside

    def solve(self, alpha: float, vector: Floats) -> Floats:
        before, after = self.linked * vector[:-1], self.linked * vector[1:]
        beside = np.append(0, before) + np.append(after, 0)
        return (1 + alpha**2 * self.inner) * vector - alpha * beside

    def estimate(self, standardised: Floats) -> float:
        """Fit ``α ** k`` to all products by least squares, as geepack does."""
        if not self.pairs.any():
            return 0.0
        products, lags = self._by_lag(standardised), np.arange(1, len(self.pairs) + 1)

        def loss(alpha: float) -> float:
            return float((self.pairs * alpha**lags - 2 * products) @ alpha**lags)

        rough = min(np.linspace(-0.95, 0.95, 20), key=loss)
        bounds = max(rough - 0.1, -1), min(rough + 0.1, 1)
        return float(minimize_scalar(loss, bounds=bounds, options={"xatol": 1e-10}).x)


CORRELATIONS = {"independence": Independence, "exchangeable": Exchangeable, "ar1": Autoregressive}


class Solution(NamedTuple):
    """The root of the equations."""

    coefficients: Floats
    correlation: float
    variance: float  # of the residuals, weighted like the equations
    bread: Floats  # takes a row of scores to its influence on the coefficients
    scores: Floats  # by subject
    converged: bool
    at_limit: bool


def solve(equations: Independence) -> Solution:
    """Alternate between the coefficients and the working correlation until neither moves."""
    alpha, size = 0.0, equations.design.shape[1]
    counted = equations.counted * equations.seen
    for _ in range(_MOST_STEPS):
        cross = equations.cross(alpha)
        beta = np.linalg.solve(cross[:, :size], cross[:, size])
        residuals = equations.data @ np.append(-beta, 1) * equations.seen
        variance = float(counted @ residuals**2 / counted.sum())
        wanted = equations.estimate(residuals / np.sqrt(variance))
        following = float(np.clip(wanted, equations.lowest, _HIGHEST))
        if converged := abs(following - alpha) < 1e-6:
            break
        alpha = following
    inflated = residuals * equations.inflation
    scores = equations.sums(equations.design, equations.solve(alpha, inflated))
    variance = float(counted @ (inflated * residuals) / (counted @ equations.inflation))
    bread = np.linalg.inv(cross[:, :size]).T
    return Solution(beta, alpha, variance, bread, scores, converged, wanted != following)
