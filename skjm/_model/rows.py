"""Groups of rows whose predictors are built alike, and the derivatives of those predictors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from skjm._data.ragged import group_offsets, to_offsets
from skjm._kernels.nodes import Rows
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
    """Rows with ``η = design @ theta[columns] + trends + log(pooled baseline) + t'W u``."""

    subject: Ints
    family: Any
    response: Floats
    weight: Floats
    design: Floats
    columns: slice
    coordinates: dict[int, Floats]
    trends: list[Trend] = field(default_factory=list)
    pooled: Pooled | None = None
    time: Floats = field(default_factory=lambda: np.empty(0))  # within each row's piece of time

    def __len__(self) -> int:
        return len(self.subject)

    def predict(self, theta: Floats, gradient: Floats | None = None) -> Floats:
        """Return the part of ``η`` that is free of ``u``, and fill in its ``gradient``."""
        predictor = self.design @ theta[self.columns]
        if gradient is not None:
            gradient[:, self.columns] = self.design
        for coefficient, columns, design in self.trends:
            trend = design @ theta[columns]
            predictor += theta[coefficient] * trend
            if gradient is not None:
                gradient[:, coefficient] = trend
                gradient[:, _as_slice(columns)] += theta[coefficient] * design
        if self.pooled is not None:
            _, totals = self._pool(theta)
            predictor += np.log(totals[:, 0])
            if gradient is not None:
                gradient[:, self.pooled.columns] = totals[:, 1:] / totals[:, :1]
        return predictor

    def add_curvature(self, theta: Floats, residual: Floats, gradient: Floats, out: Floats) -> None:
        """Add the second derivatives of the predictors, each times its row's ``residual``."""
        for coefficient, columns, design in self.trends:
            mixed = residual @ design
            out[coefficient, columns] += mixed
            out[columns, coefficient] += mixed
        if self.pooled is not None:
            offsets, _, basis, own = self.pooled
            mass, totals = self._pool(theta)
            mass *= np.repeat(residual / totals[:, 0], np.diff(offsets))
            mean = gradient[:, own]
            out[own, own] += (basis.T * mass) @ basis - (mean.T * residual) @ mean

    def _pool(self, theta: Floats) -> tuple[Floats, Floats]:
        """Return each node's baseline mass, and each row's sum of it times (1, basis)."""
        assert self.pooled is not None
        offsets, weight, basis, columns = self.pooled
        mass = weight * np.exp(basis @ theta[columns])
        summed = csr_array((mass, np.arange(len(mass)), offsets), shape=(len(self), len(mass)))
        return mass, np.column_stack([np.add.reduceat(mass, offsets[:-1]), summed @ basis])


def _as_slice(columns: Ints) -> Any:
    """Return consecutive columns as a slice, which NumPy updates in place much faster."""
    consecutive = len(columns) and (np.diff(columns) == 1).all()
    return slice(columns[0], columns[-1] + 1) if consecutive else columns


class RowStack:
    """Several groups of rows, one after another, in the form that the kernels take."""

    def __init__(
        self,
        seen: Sequence[RowGroup],
        n_subjects: int,
        n_coordinates: int,
        future: Sequence[RowGroup] = (),
    ) -> None:
        self.groups = groups = [*seen, *future]
        edges = to_offsets(np.array([len(group) for group in groups], int))
        self.slices = [slice(*pair) for pair in pairwise(edges)]
        size = edges[-1]
        self.subject, family = np.empty(size, np.int64), np.empty(size, np.int64)
        response, weight = np.empty(size), np.empty(size)
        coordinates = np.zeros((size, n_coordinates))
        for group, rows in zip(groups, self.slices, strict=True):
            self.subject[rows], family[rows] = group.subject, group.family
            response[rows], weight[rows] = group.response, group.weight
            for column, values in group.coordinates.items():
                coordinates[rows, column] = values
        offsets, order = (
            group_offsets(self.subject, n_subjects),
            np.argsort(self.subject, stable=True),
        )
        self._rows = Rows(
            offsets,
            order,
            np.empty(0),
            coordinates,
            family,
            response,
            weight,
            int(edges[len(seen)]),
        )

    def __len__(self) -> int:
        return len(self.subject)

    def at(self, theta: Floats, gradient: Floats | None = None) -> Rows:
        """Return the rows at some parameters, and fill in the predictors' ``gradient``."""
        predictor = np.empty(len(self))
        for group, rows in zip(self.groups, self.slices, strict=True):
            predictor[rows] = group.predict(theta, None if gradient is None else gradient[rows])
        return self._rows._replace(predictor=predictor)

    def add_curvature(self, theta: Floats, residual: Floats, gradient: Floats, out: Floats) -> None:
        """Add the second derivatives of the predictors, each times its row's ``residual``."""
        for group, rows in zip(self.groups, self.slices, strict=True):
            group.add_curvature(theta, residual[rows], gradient[rows], out)
