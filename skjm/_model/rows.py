"""Groups of rows whose predictors are built alike, and the derivatives of those predictors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from skjm._data.ragged import group_offsets, to_offsets
from skjm._kernels.nodes import Rows
from skjm._kernels.sums import cross_products
from skjm._kernels.tables import Reads, read
from skjm._typing import Floats, Ints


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
        predictor = np.zeros(len(self))
        for own, design in self.designs:
            predictor += design @ theta[own]
            if gradient is not None:
                gradient[:, own] = design
        for coefficient, columns, design in self.trends:
            trend = design @ theta[columns]
            predictor += theta[coefficient] * trend
            if gradient is not None:
                gradient[:, coefficient] = trend
                gradient[:, _as_slice(columns)] += theta[coefficient] * design
        if self.pooled is not None:
            offsets, _, basis, own = self.pooled
            mass, total, unit = self._pool(theta)
            predictor += np.log(total) + unit
            if gradient is not None:
                gradient[:, own] = (
                    cross_products(offsets, mass[:, None], basis)[:, 0] / total[:, None]
                )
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
            mass, total, _ = self._pool(theta)
            mass *= np.repeat(residual / total, np.diff(offsets))
            mean = gradient[:, own]
            out[own, own] += (basis.T * mass) @ basis - (mean.T * residual) @ mean

    def _pool(self, theta: Floats) -> tuple[Floats, Floats, float]:
        """Return each node's baseline mass, each row's sum of it, and the log of their unit."""
        assert self.pooled is not None
        offsets, weight, basis, columns = self.pooled
        log_hazard = basis @ theta[columns]
        peak = log_hazard.max(initial=-np.inf)  # an intercept can be too far from zero for exp
        mass = weight * np.exp(log_hazard - peak)
        return mass, np.add.reduceat(mass, offsets[:-1]), peak


def _as_slice(columns: Ints) -> Any:
    """Return consecutive columns as a slice, which NumPy updates in place much faster."""
    consecutive = len(columns) and (np.diff(columns) == 1).all()
    return slice(columns[0], columns[-1] + 1) if consecutive else columns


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
