"""Mixed models whose residuals are correlated within a subject.

Both kinds have ``V = Z L L'Z' + R``. Under AR(1), ``Z`` is the random design and ``R`` a serial
process. Under an unstructured covariance, ``Z`` picks the occasion and there is no ``R``.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from skjm._data.cohort import Cohort, Places
from skjm._model.markers import Observations, ParsedMarker
from skjm._model.model import Model
from skjm._typing import Bools, Floats, Ints

MOST_OCCASIONS = 25
MOST_VISITS = 1000
_ROUNDING = 1e-9  # times this close, such as 0.1 + 0.2 and 0.3, are the same


def _is_later(times: Floats) -> Bools:
    """Tell which times come after the one before by more than rounding."""
    return np.diff(times, prepend=-np.inf) > _ROUNDING * times


class CorrelatedModel(Model):
    """One Gaussian marker with correlated residuals."""

    free: tuple[Ints, ...]  # the entries of L that are parameters
    factor_columns: Ints
    serial_columns: Ints

    def __init__(self, cohort: Cohort, markers: Sequence[ParsedMarker], pattern: str) -> None:
        if len(markers) != 1 or markers[0].family != "gaussian":
            raise ValueError("A correlated residual takes one Gaussian marker. Fit each by itself.")
        super().__init__(cohort, markers, pattern)
        self.marker = self.markers[0]
        self._learn(*self.observe(cohort))

    def _learn(self, seen: Observations, places: Places) -> None:
        raise NotImplementedError

    def loadings(self, places: Places) -> Floats:
        """Return ``Z``."""
        raise NotImplementedError

    def serial(self, theta: Floats, lag: Floats) -> Floats:
        """Return the entries of ``R`` for values this far apart in time."""
        return np.zeros(np.shape(lag))

    def serial_slopes(self, theta: Floats, lag: Floats) -> tuple[Floats, Floats]:
        """Return the first and second derivatives of `serial`, on leading axes."""
        return np.zeros((0, *lag.shape)), np.zeros((0, 0, *lag.shape))

    def observe(self, cohort: Cohort) -> tuple[Observations, Places]:
        """Return the marker's values, and where they were taken."""
        seen = self.marker.observe(cohort)
        places = cohort.at_visits(seen.visit)
        places.refuse(
            np.bincount(seen.subject)[seen.subject] > MOST_VISITS,
            f"There are over {MOST_VISITS:,} values, the limit under a correlated residual,",
            "Thin their visits, or use residual='independent'.",
        )
        places.refuse(
            (np.diff(seen.subject, prepend=-1) == 0) & ~_is_later(places.time),
            f"A correlated residual allows one value of {self.marker.name!r} at a time, but there "
            "are two",
            "Average them, or use residual='independent'.",
        )
        return seen, places

    def factor(self, theta: Floats) -> Floats:
        """Return ``L``, for one parameter vector or a stack of them."""
        size = self.free[0].max(initial=-1) + 1
        factor = np.zeros((*theta.shape[:-1], size, size), theta.dtype)
        factor[..., self.free[0], self.free[1]] = theta[..., self.factor_columns]
        return factor

    def _append(self, labels: list[tuple[str, str]], size: int) -> Ints:
        """Take new labels for all parameters, and return the positions of ``size`` new ones."""
        self.labels = pd.MultiIndex.from_tuples(labels, names=self.labels.names)
        self.is_coefficient = np.append(self.is_coefficient, np.zeros(size, bool))
        self.start = np.append(self.start, np.zeros(size))
        self.ridge, self.is_log_shape = np.zeros(len(labels)), np.zeros(len(labels), bool)
        self.scale = block_diag(self.scale, np.eye(size))
        return np.arange(len(labels) - size, len(labels))


class UnstructuredModel(CorrelatedModel):
    """A variance for each occasion, and a correlation for each pair of them."""

    def _learn(self, seen: Observations, places: Places) -> None:
        name = self.marker.name
        if len(self.effects):
            raise ValueError(
                "An unstructured residual already holds any covariance that random effects could "
                "add. Use random='0'."
            )
        distinct = np.unique(places.time)
        self.occasions = distinct[_is_later(distinct)]
        occasion = np.searchsorted(self.occasions, places.time, side="right") - 1
        if (size := len(self.occasions)) > MOST_OCCASIONS:
            raise ValueError(
                f"{self.time!r} has {size:,} distinct values, but an unstructured residual takes "
                f"at most {MOST_OCCASIONS} occasions. Use the planned time of each visit, or "
                "residual='ar1'."
            )
        spread = pd.Series(seen.values).groupby(occasion).std(ddof=0).to_numpy()
        if (constant := spread <= 1e-9 * self.marker.spread).any():
            raise ValueError(
                f"{name!r} does not vary at {self.time} {self.occasions[constant][0]:g}, so it has "
                "no variance there. Leave that occasion out, as for a change from baseline."
            )
        residual = seen.values - seen.fixed @ self.start[self.marker.columns]
        self.units = np.sqrt(np.bincount(occasion, residual**2) / np.bincount(occasion))
        self.free = rows, columns = np.tril_indices(size)
        times = [f"{time:.10g}" for time in self.occasions]
        terms = [
            f"residual_sd[{times[a]}]" if a == b else f"corr({times[b]}, {times[a]})"
            for a, b in zip(rows, columns, strict=True)
        ]
        # The first entry of L takes the place of the marker's own residual SD.
        labels = [*self.labels, *((name, term) for term in terms[1:])]
        labels[self.marker.log_sd] = name, terms[0]
        self.factor_columns = np.append(self.marker.log_sd, self._append(labels, len(terms) - 1))
        self.serial_columns = np.empty(0, int)
        self.start[self.factor_columns] = np.linalg.cholesky((np.eye(size) + 1) / 2)[self.free]

    def loadings(self, places: Places) -> Floats:
        matches = np.isclose(places.time[:, None], self.occasions, rtol=_ROUNDING, atol=0)
        places.refuse(
            ~matches.any(axis=1),
            f"An unstructured residual exists only where {self.time!r} is one of "
            f"[{', '.join(f'{time:.10g}' for time in self.occasions)}], but another time is needed",
            "Use those times, or residual='ar1'.",
        )
        return matches * self.units

    def covariance(self, theta: Floats) -> Floats:
        """Return the covariance of the occasions."""
        root = self.units[:, None] * self.factor(theta)
        return root @ root.swapaxes(-1, -2)

    def is_singular(self, theta: Floats) -> bool:
        """Tell whether some occasions predict another to within 0.1% of its spread."""
        return bool(np.abs(np.diag(self.factor(theta))).min() < 1e-3)

    def report(self, theta: Floats) -> Floats:
        values, covariance, (a, b) = theta.copy(), self.covariance(theta), self.free
        sd = np.sqrt(np.diagonal(covariance, axis1=-2, axis2=-1))
        correlation = covariance[..., a, b] / (sd[..., a] * sd[..., b])
        values[..., self.factor_columns] = np.where(a == b, sd[..., a], correlation)
        return values

    def absorb(self, given: Mapping[tuple[str, str], float], defaults: Floats) -> Floats:
        with np.errstate(invalid="ignore", divide="ignore"):
            theta = super().absorb(given, defaults)
        entries = np.append(np.exp(theta[self.marker.log_sd]), theta[self.factor_columns[1:]])
        matrix = np.zeros((len(self.units), len(self.units)))
        matrix[self.free] = matrix[self.free[::-1]] = entries
        sd = np.diag(matrix) / self.units
        np.fill_diagonal(matrix, 1)
        if not (sd > 0).all() or np.linalg.eigvalsh(matrix)[0] <= 0:
            raise ValueError("The residuals' covariance is not positive definite.")
        theta[self.factor_columns] = (sd[:, None] * np.linalg.cholesky(matrix))[self.free]
        return theta


class AutoregressiveModel(CorrelatedModel):
    """Residuals whose correlation is ``ρ ** (time apart / step)``.

    If all gaps between visits are multiples of the shortest, that is the step, and ``ρ`` may be
    negative. Otherwise the step is the median gap.
    """

    def _learn(self, seen: Observations, places: Places) -> None:
        within = np.diff(seen.subject) == 0
        gaps, weights = (
            np.diff(places.time)[within],
            places.cohort.weights[seen.subject[1:]][within],
        )
        if not len(gaps):
            raise ValueError(
                "No subject has two values, so there is no correlation to estimate. Use "
                "residual='independent'."
            )
        shortest, median = (
            gaps.min(),
            np.quantile(gaps, 0.5, weights=weights, method="inverted_cdf"),
        )
        steps = gaps / shortest
        self.on_grid = bool(median < 9.5 * shortest and np.abs(steps - steps.round()).max() < 1e-6)
        self.step = float(shortest if self.on_grid else median)
        self.free, self.factor_columns = self.effects.free, np.r_[self.effects.columns].astype(int)
        (self.rho,) = self._append([*self.labels, (self.marker.name, "corr")], 1)
        self.serial_columns = np.array([self.marker.log_sd, self.rho])
        self.start[self.rho] = 0.3 if self.on_grid else -0.4

    def loadings(self, places: Places) -> Floats:
        return self.marker.random(places) @ self.effects.scale

    def _rho(self, theta: Floats) -> Any:
        signed = np.tanh(theta[..., self.rho])
        return signed if self.on_grid else (1 + signed) / 2

    def correlation(self, theta: Floats, lag: Any) -> Floats:
        """Return the correlation; a negative one is a damped wave between the steps."""
        rho, steps = self._rho(theta), np.abs(lag) / self.step
        return np.abs(rho) ** steps * (np.cos(np.pi * steps) if rho < 0 else 1)

    def serial(self, theta: Floats, lag: Floats) -> Floats:
        return np.exp(2 * theta[self.marker.log_sd]) * self.correlation(theta, lag)

    def serial_slopes(self, theta: Floats, lag: Floats) -> tuple[Floats, Floats]:
        step = 1e-4 * np.eye(len(theta))[self.rho]
        below, at, above = (self.serial(theta + side * step, lag) for side in (-1, 0, 1))
        first = np.stack([2 * at, (above - below) / 2e-4])
        bend = np.stack([2 * first[1], (above - 2 * at + below) / 1e-8])
        return first, np.stack([2 * first, bend])

    def report(self, theta: Floats) -> Floats:
        values = super().report(theta)
        values[..., self.rho] = self._rho(theta)
        return values

    def absorb(self, given: Mapping[tuple[str, str], float], defaults: Floats) -> Floats:
        theta = super().absorb(given, defaults)
        rho, lowest = theta[self.rho], -1 if self.on_grid else 0
        if not lowest <= rho < 1:
            raise ValueError(f"The residuals' correlation must be from {lowest} to 1, not {rho}.")
        theta[self.rho] = np.arctanh(max(rho if self.on_grid else 2 * rho - 1, 1e-15 - 1))
        return theta


RESIDUALS: dict[str, type[Model]] = {
    "independent": Model,
    "unstructured": UnstructuredModel,
    "ar1": AutoregressiveModel,
}
