"""Groups of rows whose predictors are built alike, and the derivatives of those predictors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from skjm._data.ragged import group_offsets, to_offsets
from skjm._kernels.nodes import Rows
from skjm._kernels.predictors import add_linear, add_pooled, pooled_spread
from skjm._kernels.tables import Reads, read
from skjm._typing import Floats, Ints

_NO_GRADIENT = np.empty((0, 0))


class Trend(NamedTuple):
    """The fixed part of a link: a coefficient times ``design @ theta[columns]``."""

    coefficient: int
    columns: Ints
    design: Floats


class Pooled(NamedTuple):
    """Time nodes that collapse into rows, because nothing but the baseline differs among them."""

    offsets: Ints
    weight: Floats
    basis: Floats
    columns: slice

    def mass(self, theta: Floats) -> tuple[Floats, float]:
        """Return each node's weight times its baseline hazard, and the log of their unit."""
        log_hazard = self.basis @ theta[self.columns]
        peak = log_hazard.max(initial=-np.inf)  # an intercept can be too far from zero for exp
        return self.weight * np.exp(log_hazard - peak), peak


@dataclass
class RowGroup:
    """Rows with ``η = Σ design @ theta[columns] + trends + log(pooled baseline) + t'W u``."""

    subject: Ints
    family: Any
    response: Floats
    weight: Floats
    designs: list[tuple[slice, Floats]]
    coordinates: dict[int, Floats] = field(default_factory=dict)
    trends: list[Trend] = field(default_factory=list)
    pooled: Pooled | None = None
    reads: Reads | None = None  # the weights of the first rows, from the parameter vector
    centre: tuple[slice, Floats] | None = None  # subtracted from every row's design
    time: Floats = field(default_factory=lambda: np.empty(0))  # within each row's piece of time

    def __len__(self) -> int:
        return len(self.subject)

    def weigh(self, theta: Floats) -> Floats:
        """Return the rows' weights."""
        if self.reads is None:
            return self.weight
        weight = self.weight.copy()
        # A zero would hide how the row depends on its weight.
        weight[: self.reads.factors[..., 0].size] = 1e-100
        read(self.reads, theta, weight)
        return weight

    def predict(self, theta: Floats, gradient: Floats | None = None) -> Floats:
        """Return the part of ``η`` that is free of ``u``, and fill in its ``gradient``."""
        predictor, slopes = np.zeros(len(self)), _NO_GRADIENT if gradient is None else gradient
        plain = [Trend(-1, np.arange(own.start, own.stop), design) for own, design in self.designs]
        for coefficient, columns, design in plain + self.trends:
            add_linear(np.ascontiguousarray(design), columns, coefficient, theta, predictor, slopes)
        if self.pooled is not None:
            (offsets, _, basis, own), (mass, log_unit) = self.pooled, self.pooled.mass(theta)
            add_pooled(offsets, mass, basis, own.start, predictor, slopes)
            predictor += log_unit
        if self.centre is not None:
            own, centre = self.centre
            predictor -= centre @ theta[own]
            if gradient is not None:
                gradient[:, own] -= centre
        return predictor

    def add_curvature(self, theta: Floats, residual: Floats, gradient: Floats, out: Floats) -> None:
        """Add the second derivatives of the predictors, each times its row's ``residual``."""
        for coefficient, columns, design in self.trends:
            mixed = residual @ design
            out[coefficient, columns] += mixed
            out[columns, coefficient] += mixed
        if self.pooled is not None:
            offsets, _, basis, own = self.pooled
            out[own, own] += pooled_spread(offsets, self.pooled.mass(theta)[0], basis, residual)


class RowStack:
    """Several groups of rows, one after another, in the form that the kernels take.

    The rows ``seen`` are evidence. Of the ``unseen`` ones, only expectations are taken.
    """

    def __init__(
        self,
        seen: Sequence[RowGroup],
        n_subjects: int,
        n_coordinates: int,
        unseen: Sequence[RowGroup] = (),
    ) -> None:
        self.groups = groups = [*seen, *unseen]
        edges = to_offsets(np.array([len(group) for group in groups], int))
        self.slices = [slice(*pair) for pair in pairwise(edges)]
        size, self.n_seen = edges[-1], int(edges[len(seen)])
        self.subject, self.family = np.empty(size, np.int64), np.empty(size, np.int64)
        self.response, self.coordinates = np.empty(size), np.zeros((size, n_coordinates))
        for group, rows in zip(groups, self.slices, strict=True):
            self.subject[rows], self.family[rows] = group.subject, group.family
            self.response[rows] = group.response
            for column, values in group.coordinates.items():
                self.coordinates[rows, column] = values
        self.offsets = group_offsets(self.subject, n_subjects)
        self.order = np.argsort(self.subject, stable=True)

    def __len__(self) -> int:
        return len(self.subject)

    @property
    def reads(self) -> list[tuple[Reads, slice]]:
        """The maps from the parameter vector to weights, each with the rows of its group."""
        pairs = zip(self.groups, self.slices, strict=True)
        return [(group.reads, rows) for group, rows in pairs if group.reads is not None]

    def at(self, theta: Floats, gradient: Floats | None = None) -> Rows:
        """Return the rows at some parameters, and fill in the predictors' ``gradient``."""
        predictor, weight = np.empty(len(self)), np.empty(len(self))
        for group, rows in zip(self.groups, self.slices, strict=True):
            predictor[rows] = group.predict(theta, None if gradient is None else gradient[rows])
            weight[rows] = group.weigh(theta)
        data = self.coordinates, self.family, self.response
        return Rows(self.offsets, self.order, predictor, *data, weight, self.n_seen)

    def add_curvature(self, theta: Floats, residual: Floats, gradient: Floats, out: Floats) -> None:
        """Add the second derivatives of the predictors, each times its row's ``residual``."""
        for group, rows in zip(self.groups, self.slices, strict=True):
            group.add_curvature(theta, residual[rows], gradient[rows], out)
