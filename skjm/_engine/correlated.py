"""The likelihood under correlated residuals, from each subject's whole covariance matrix ``V``.

With ``W = V⁻¹``, ``a = W(y − Xβ)`` and ``S = aa'``, a subject's derivatives in the covariance
parameters are ``tr((S − W) V_j) / 2`` and
``tr((W / 2 − S) V_j W V_k) + tr((S − W) V_jk) / 2``. REML adds ``WX (X'V⁻¹X)⁻¹ X'W`` to ``S``
(Harville 1977).
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from skjm._data.cohort import Cohort
from skjm._data.ragged import group_offsets
from skjm._engine.block import Evaluation
from skjm._engine.findings import Finding
from skjm._engine.fit import Optimum, Progress
from skjm._engine.flatness import reach_ridge
from skjm._engine.likelihood import Likelihood
from skjm._engine.optimise import Point, maximise
from skjm._model.markers import Observations
from skjm._model.residuals import AutoregressiveModel, CorrelatedModel, UnstructuredModel
from skjm._typing import Floats, Ints

CELLS = 2_000_000  # of the largest array made for one batch of subjects


class Batch(NamedTuple):
    """Subjects with equally many values. Each array starts with the axes (subjects, values)."""

    subject: Ints
    rows: Ints
    time: Floats
    loadings: Floats

    @property
    def lag(self) -> Floats:
        return self.time[:, :, None] - self.time[:, None]

    def covariance(self, model: CorrelatedModel, theta: Floats) -> Floats:
        root = self.loadings @ model.factor(theta)
        return root @ root.swapaxes(1, 2) + model.serial(theta, self.lag)


def batches(model: CorrelatedModel, cohort: Cohort) -> tuple[Observations, list[Batch]]:
    """Return the marker's observations, and the subjects that have any in batches."""
    seen, places = model.observe(cohort)
    offsets, loadings, found = group_offsets(seen.subject, len(cohort)), model.loadings(places), []
    counts = np.diff(offsets)
    for size in np.unique(counts[counts > 0]):
        alike = np.flatnonzero(counts == size)
        cells = len(alike) * size * max(size, seen.fixed.shape[1]) * (len(model.free[0]) + 2)
        for subject in np.array_split(alike, min(len(alike), cells // CELLS + 1)):
            rows = offsets[subject, None] + np.arange(size)
            found.append(Batch(subject, rows, places.time[rows], loadings[rows]))
    return seen, found


class CorrelatedLikelihood(Likelihood):
    """A cohort's likelihood, plain or restricted, with its exact derivatives."""

    model: CorrelatedModel

    def __init__(self, model: CorrelatedModel, cohort: Cohort, n_jobs: int | None) -> None:
        super().__init__(model, cohort, n_jobs)
        self.seen, self.batches = batches(model, cohort)
        self.fixed = np.r_[model.marker.columns].astype(int)
        self.variances = np.append(model.factor_columns, model.serial_columns)

    def __call__(
        self, theta: Floats, level: int | None = None, *, scores: bool = False, reml: bool = False
    ) -> Evaluation:
        n, size = len(self.cohort), len(theta)
        try:
            with np.errstate(all="ignore"):  # a trial step may be singular; it is then rejected
                return self._evaluate(theta, reml)
        except np.linalg.LinAlgError:
            return Evaluation(np.nan, np.zeros(size), np.zeros((size, size)), np.full(n, np.nan))

    def information(self, theta: Floats) -> tuple[Floats, Floats]:
        """Return ``X'V⁻¹X``, and its derivative in each parameter."""
        size = len(self.fixed)
        matrix, slopes = np.zeros((size, size)), np.zeros((len(theta), size, size))
        for batch, weights, inverse, first, _ in self._terms(theta):
            design = self.seen.fixed[batch.rows]
            solved = inverse @ design
            weighted = solved * weights[:, None, None]
            matrix += np.tensordot(weighted, design, ((0, 1), (0, 1)))
            slopes[self.variances] -= np.tensordot(first @ solved, weighted, ((1, 2), (0, 1)))
        return matrix, slopes

    def _terms(self, theta: Floats) -> Iterator[tuple[Batch, Floats, Floats, Floats, Floats]]:
        """Yield each batch with its weights, ``W``, every ``V_j``, and the serial ``V_jk``."""
        model, (rows, columns) = self.model, self.model.free
        for batch in self.batches:
            root = batch.loadings @ model.factor(theta)
            half = np.einsum("iaj,ibj->jiab", batch.loadings[..., rows], root[..., columns])
            first, second = model.serial_slopes(theta, batch.lag)
            first = np.concatenate([half + half.swapaxes(2, 3), first])
            inverse = np.linalg.inv(batch.covariance(model, theta))
            yield batch, self.cohort.weights[batch.subject], inverse, first, second

    def _evaluate(self, theta: Floats, reml: bool) -> Evaluation:
        fixed, variances, size = self.fixed, self.variances, len(theta)
        by_subject, scores = np.zeros(len(self.cohort)), np.zeros((len(self.cohort), size))
        value, gradient, hessian = 0.0, np.zeros(size), np.zeros((size, size))
        uncertainty = np.zeros((len(fixed), len(fixed)))
        if reml:
            matrix, slopes = self.information(theta)
            uncertainty = np.linalg.inv(matrix)
            value = (len(fixed) * np.log(2 * np.pi) - np.linalg.slogdet(matrix)[1]) / 2
            relative = uncertainty @ slopes
            gradient -= np.trace(relative, axis1=1, axis2=2) / 2
            hessian += np.tensordot(relative, relative, ((1, 2), (2, 1))) / 2
        residuals = self.seen.values - self.seen.fixed @ theta[fixed]
        for batch, weights, inverse, first, second in self._terms(theta):
            design, residual = self.seen.fixed[batch.rows], residuals[batch.rows]
            solved, pull = inverse @ design, np.einsum("iab,ib->ia", inverse, residual)
            log_determinant = 2 * np.log(np.einsum("iaa->ia", np.linalg.cholesky(inverse)))
            each = log_determinant - np.log(2 * np.pi) - pull * residual
            by_subject[batch.subject] = each.sum(axis=1) / 2
            square = pull[:, :, None] * pull[:, None]
            scores[np.ix_(batch.subject, fixed)] = np.einsum("iap,ia->ip", design, pull)
            own = np.einsum("jiab,iab->ij", first, square - inverse) / 2
            scores[np.ix_(batch.subject, variances)] = own

            square += solved @ uncertainty @ solved.swapaxes(1, 2)
            weighted, by = solved * weights[:, None, None], weights[:, None, None]
            hessian[np.ix_(fixed, fixed)] -= np.tensordot(weighted, design, ((0, 1), (0, 1)))
            mixed = np.tensordot(np.einsum("jiab,ib->jia", first, pull), weighted, 2)
            hessian[np.ix_(variances, fixed)] -= mixed
            hessian[np.ix_(fixed, variances)] -= mixed.T
            left = (by * (inverse / 2 - square)) @ first @ inverse
            hessian[np.ix_(variances, variances)] += np.tensordot(left, first, ((1, 2, 3),) * 2)
            self._add_bend(hessian, batch, by * (square - inverse), second)
        weights = self.cohort.weights
        value, gradient = value + float(weights @ by_subject), gradient + weights @ scores
        return Evaluation(value, gradient, (hessian + hessian.T) / 2, by_subject, scores)

    def _add_bend(self, hessian: Floats, batch: Batch, excess: Floats, second: Floats) -> None:
        """Add ``tr((S − W) V_jk) / 2``."""
        model, (rows, columns) = self.model, self.model.free
        pooled = np.tensordot(batch.loadings, excess @ batch.loadings, ((0, 1), (0, 1)))
        factor, serial = (np.ix_(c, c) for c in (model.factor_columns, model.serial_columns))
        hessian[factor] += pooled[np.ix_(rows, rows)] * (columns[:, None] == columns)
        hessian[serial] += np.tensordot(second, excess, 3) / 2


def fit_correlated(
    likelihood: CorrelatedLikelihood, start: Any, reml: bool, progress: Progress
) -> tuple[Optimum, list[Finding]]:
    """Maximise the likelihood, and report a covariance that ends on its boundary."""
    model = likelihood.model

    def objective(theta: Floats) -> Evaluation:
        evaluation = likelihood(theta, reml=reml)
        progress(evaluation)
        return evaluation

    def climb(theta: Floats, scale: Floats) -> Optimum:
        point = Point(theta, likelihood.require_finite(objective(theta)), scale)
        return reach_ridge(objective, Optimum(*maximise(objective, point, 1e-6)))

    optimum = climb(model.start if start is None else model.absorb(start, model.start), model.scale)
    theta = optimum.point.theta
    if isinstance(model, UnstructuredModel) and model.is_singular(theta):
        message = (
            "The residuals' covariance is singular: too few subjects have values at the same "
            "occasions. Leave out the sparse occasions, or use residual='ar1'."
        )
        return optimum, [Finding("not identified", message)]
    if not isinstance(model, AutoregressiveModel) or model.on_grid:
        return optimum, []
    if not optimum.point.undetermined[model.rho] or model.correlation(theta, model.step) > 1e-3:
        return optimum, []
    message = (
        "The residuals' correlation is estimated as zero; residual='independent' fits as well."
    )
    return climb(theta, np.delete(model.scale, model.rho, axis=1)), [Finding("boundary", message)]
