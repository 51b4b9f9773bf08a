"""Rows for marker values that are not plain Gaussian ones."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import digamma, gammaln, polygamma

from skjm._kernels.families import EXPONENTIAL, LOGISTIC, LOGISTIC_WEIGHT, PROBIT
from skjm._model.rows import RowGroup
from skjm._typing import Bools, Floats, Ints

# From a family's parameters to a term of each value's log density, its gradient, and a function
# from the values' weights to its summed Hessian. The last two are None if it has no parameters.
Term = Callable[[Floats], tuple[Floats, Any, Any]]


@dataclass
class RowMaker:
    """A marker's designs at some places, from which its family makes rows."""

    subject: Ints
    fixed: Floats
    random: Floats
    columns: slice
    own: slice  # the family's parameters
    coordinates: list[int]
    weights: Floats  # of the cohort's subjects

    def __call__(
        self, family: int, response: Any, weight: Any, rows: Any = slice(None), own: Any = None
    ) -> RowGroup:
        """Return rows with ``η = m``, plus the design ``own`` of the family's parameters."""
        ones = np.ones(len(subject := self.subject[rows]))
        designs = [(self.columns, self.fixed[rows]), *([] if own is None else [(self.own, own)])]
        coordinates = dict(zip(self.coordinates, self.random[rows].T, strict=True))
        return RowGroup(subject, family, response * ones, weight * ones, designs, coordinates)


class Constant(RowGroup):
    """One row per subject, whose log density is a term that is free of the random effects."""

    def __init__(self, make: RowMaker, term: Term) -> None:
        subject, self.owner = np.unique(make.subject, return_inverse=True)
        super().__init__(subject, EXPONENTIAL, np.ones(len(subject)), np.zeros(len(subject)), [])
        self.term, self.own = term, make.own

    def predict(self, theta: Floats, gradient: Floats | None = None) -> Floats:
        value, slope, _ = self.term(theta[self.own])
        if gradient is not None and slope is not None:
            np.add.at(gradient[:, self.own], self.owner, slope)
        return np.bincount(self.owner, value, len(self))

    def add_curvature(self, theta: Floats, residual: Floats, gradient: Floats, out: Floats) -> None:
        if (hessian := self.term(theta[self.own])[2]) is not None:
            out[self.own, self.own] += hessian(residual[self.owner])


def threshold_gaps(between: Floats, thresholds: Floats) -> tuple[Floats, Any, Any]:
    """Return ``log(1 − exp(−gap))``, for the gap between the thresholds around each value."""
    gap = np.where(between.any(axis=1), between @ thresholds, 300.0)
    slope = 1 / np.expm1(gap)
    return (
        np.log1p(-np.exp(-gap)),
        between * slope[:, None],
        lambda weights: -(between.T * weights * slope * (1 + slope)) @ between,
    )


class Standardised(RowGroup):
    """Censored normal values: ``η = side × (m − limit) / σ``.

    The loadings of these rows' coordinates carry the ``1 / σ`` of the random part.
    """

    def __init__(self, make: RowMaker, rows: Bools, side: Floats, limit: Floats) -> None:
        plain = make(PROBIT, 0.0, 1.0, rows)
        coordinates = {key: values * side for key, values in plain.coordinates.items()}
        super().__init__(plain.subject, PROBIT, plain.response, plain.weight, [], coordinates)
        self.fixed, self.limit = make.fixed[rows] * side[:, None], limit * side
        self.columns, self.log_sd = make.columns, make.own.start

    def predict(self, theta: Floats, gradient: Floats | None = None) -> Floats:
        inverse = np.exp(-theta[self.log_sd])
        predictor = (self.fixed @ theta[self.columns] - self.limit) * inverse
        if gradient is not None:
            gradient[:, self.columns], gradient[:, self.log_sd] = self.fixed * inverse, -predictor
        return predictor

    def add_curvature(self, theta: Floats, residual: Floats, gradient: Floats, out: Floats) -> None:
        mixed = -residual @ gradient[:, self.columns]
        out[self.log_sd, self.columns] += mixed
        out[self.columns, self.log_sd] += mixed
        out[self.log_sd, self.log_sd] -= residual @ gradient[:, self.log_sd]


class Dispersed(RowGroup):
    """Negative binomial counts: logistic rows with ``η = m − log size``, of weight ``y + size``."""

    log_size: int
    multiplicity: Floats  # each row's subject's weight

    @classmethod
    def groups(cls, make: RowMaker, counts: Floats) -> list[RowGroup]:
        """Return the counts' rows, their constant, and the unseen rows of the weight's score."""
        shift = -np.ones((len(counts), 1))
        seen = cls(**vars(make(LOGISTIC, counts, counts, own=shift)))
        unseen = _WeightScore(**vars(make(LOGISTIC_WEIGHT, 0.0, 0.0, own=shift)))
        seen.log_size = unseen.log_size = make.own.start
        seen.multiplicity = make.weights[make.subject]

        def normaliser(own: Floats) -> tuple[Floats, Any, Any]:
            size = np.exp(own[0])
            slope = size * (digamma(counts + size) - digamma(size))
            return (
                gammaln(counts + size) - gammaln(size) - gammaln(counts + 1),
                slope[:, None],
                lambda w: (
                    w @ (slope + size**2 * (polygamma(1, counts + size) - polygamma(1, size)))
                ),
            )

        return [seen, Constant(make, normaliser), unseen]

    def weigh(self, theta: Floats) -> Floats:
        return self.weight + np.exp(theta[self.log_size])

    def add_curvature(self, theta: Floats, residual: Floats, gradient: Floats, out: Floats) -> None:
        """Add the mixed derivative in the weight and ``η``, which is ``−size × expit(η)``."""
        size = np.exp(theta[self.log_size])
        mean = (self.multiplicity * self.response - residual) / self.weigh(theta)
        mixed = -size * mean @ gradient
        out[self.log_size, : len(mixed)] += mixed
        out[: len(mixed), self.log_size] += mixed


class _WeightScore(Dispersed):
    """``r = −size × log(1 + exp(η))``: the derivative in log size of the counts' weights."""

    def predict(self, theta: Floats, gradient: Floats | None = None) -> Floats:
        if gradient is not None:
            gradient[:, self.log_size] = 1
        return super().predict(theta)

    def add_curvature(self, theta: Floats, residual: Floats, gradient: Floats, out: Floats) -> None:
        out[self.log_size, self.log_size] += residual.sum()
