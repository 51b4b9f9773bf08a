"""The markers of some subjects: Gaussian values as cross-products, and the others as rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skjm._data.cohort import Cohort
from skjm._data.ragged import group_offsets
from skjm._kernels.families import LOGISTIC_WEIGHT
from skjm._kernels.gaussian import condition
from skjm._kernels.lanes import padded_zeros
from skjm._kernels.sums import cross_products
from skjm._model.markers import Observations
from skjm._model.model import Model
from skjm._model.rows import RowGroup, RowStack
from skjm._typing import Floats


class Conditioned(NamedTuple):
    """The posterior of ``u`` given the Gaussian markers alone, and the pieces that made it."""

    log_likelihood: Floats
    mean: Floats
    root: Floats
    cov: Floats
    outer: Floats  # of (1, mean)
    factor: Floats  # L
    precision: Floats  # 1 / σ², for each random effect's marker
    pull: Floats  # z
    stiffness: Floats  # ΛL
    residuals: list[Floats]  # (y − Xβ) / σ², by marker
    squares: list[Floats]  # each subject's |y − Xβ|² / σ², by marker


class Measurements:
    """``Z'Z``, ``Z'X`` and ``Z'y`` for each subject, over all Gaussian markers."""

    def __init__(self, model: Model, cohort: Cohort, *, seen: bool = True) -> None:
        self.model, self.weights = model, cohort.weights
        self.markers, self.observations = [], []
        self.values: list[Observations] = []  # of every marker, Gaussian or not
        self.groups: list[RowGroup] = []  # the rows of the values that are not Gaussian
        for marker in model.markers if seen else []:
            self.values.append(each := marker.observe(cohort))
            if marker.family.has_rows:
                places = cohort.at_visits(each.visit)
                make = marker.row_maker(places, each.fixed, each.random)
                self.groups += marker.family.rows(each.values, places, make)
                each = each.take(marker.family.exact(each.values, places))
            if marker.family.is_normal:
                self.markers.append(marker)
                self.observations.append(each)
        self.offsets = [group_offsets(each.subject, len(cohort)) for each in self.observations]
        n, q = len(cohort), len(model.effects)
        self.zz, self.zy = np.zeros((n, q, q)), np.zeros((n, q))
        self.zx = np.zeros((q, n, model.n_marker_parameters))
        self.xx = []
        for marker, each, offsets in zip(
            self.markers, self.observations, self.offsets, strict=True
        ):
            own = model.effects.of[marker.name]
            random = each.random @ model.effects.scale[own, own]
            self.zz[:, own, own] = cross_products(offsets, random, random)
            self.zy[:, own] = cross_products(offsets, random, each.values[:, None].copy())[..., 0]
            self.zx[own, :, marker.columns] = cross_products(offsets, random, each.fixed).swapaxes(
                0, 1
            )
            self.xx.append((each.fixed.T * self.weights[each.subject]) @ each.fixed)

    def stack(self, hazards: list[RowGroup], unseen: Sequence[RowGroup] = ()) -> RowStack:
        """Return the rows of some hazards, then the markers' own, then any ``unseen`` ones."""
        seen = [group for group in self.groups if group.family != LOGISTIC_WEIGHT]
        return RowStack([*hazards, *seen], len(self.weights), self.model.n_coordinates, unseen)

    @property
    def weight_scores(self) -> list[RowGroup]:
        """The unseen rows that the score needs."""
        return [group for group in self.groups if group.family == LOGISTIC_WEIGHT]

    def condition(self, theta: Floats) -> Conditioned:
        """Integrate the random effects out of the markers' likelihood."""
        model, (n, q) = self.model, self.zy.shape
        precision, log_likelihood, residuals, squares = np.zeros(q), np.zeros(n), [], []
        for marker, each, offsets in zip(
            self.markers, self.observations, self.offsets, strict=True
        ):
            log_sd = theta[marker.log_sd]
            precision[model.effects.of[marker.name]] = inverse = np.exp(-2 * log_sd)
            residual = each.values - each.fixed @ theta[marker.columns]
            residuals.append(residual * inverse)
            squares.append(np.bincount(each.subject, residual * residuals[-1], n))
            log_likelihood -= squares[-1] / 2 + np.diff(offsets) * (log_sd + np.log(2 * np.pi) / 2)
        factor = model.effects.factor(theta)
        pull = (self.zy - (self.zx @ theta[: model.n_marker_parameters]).T) * precision
        # Z'Z is block diagonal by marker, so the precisions may scale its columns.
        stiffness = (self.zz.reshape(n * q, q) @ (precision[:, None] * factor)).reshape(n, q, q)
        log_integral, mean, root, cov, outer = condition(pull, stiffness, factor)
        return Conditioned(
            log_likelihood + log_integral,
            mean,
            root,
            cov,
            outer,
            factor,
            precision,
            pull,
            stiffness,
            residuals,
            squares,
        )

    def effect_loading(self, given: Conditioned) -> Floats:
        """Return how the score of the flat parameters moves with ``u``."""
        q, n, width = self.zx.shape
        loading = padded_zeros(q, n, self.model.n_flat)
        mixed = -given.factor.T * given.precision
        loading[:, :, :width] = (mixed @ self.zx.reshape(q, n * width)).reshape(q, n, width)
        for marker in self.markers:
            own = self.model.effects.of[marker.name]
            loading[:, :, marker.log_sd] = -given.factor[own].T @ given.pull[:, own].T
        return loading

    def constant_scores(self, given: Conditioned, *, summed: bool) -> Floats:
        """Return the flat score at ``u = 0``: by subject, or its weighted sum."""
        scores = np.zeros((1 if summed else len(self.weights), self.model.n_flat))
        for j, marker in enumerate(self.markers):
            each, offsets, residual = self.observations[j], self.offsets[j], given.residuals[j]
            excess = given.squares[j] - np.diff(offsets)
            if summed:
                scores[0, marker.columns] = (residual * self.weights[each.subject]) @ each.fixed
                scores[0, marker.log_sd] = self.weights @ excess
            else:
                scores[:, marker.columns] = cross_products(
                    offsets, residual[:, None].copy(), each.fixed
                )[:, 0]
                scores[:, marker.log_sd] = excess
        return scores

    def curvature(self, theta: Floats, given: Conditioned, outer: Floats, score: Floats) -> Floats:
        """Return the markers' expected complete-data Hessian.

        ``outer`` holds each subject's second moments of ``(1, u)``, and ``score`` is the markers'
        own part of the gradient.
        """
        effects, (q, n, width) = self.model.effects, self.zx.shape
        (rows, columns), entries = effects.free, effects.columns
        weighted = outer * self.weights[:, None, None]
        hessian = np.zeros((len(score), len(score)))
        both = self.zz.reshape(n, q * q).T @ weighted.reshape(n, -1)
        both = both.reshape(q, q, q + 1, q + 1) * given.precision[:, None, None, None]
        hessian[entries, entries] = -both[rows[:, None], rows, 1 + columns[:, None], 1 + columns]
        mixed = (
            np.ascontiguousarray(weighted[:, 0, 1:].T) @ self.zx * given.precision[:, None, None]
        )
        hessian[entries, :width] = -mixed[rows, columns]
        for marker, xx, offsets in zip(self.markers, self.xx, self.offsets, strict=True):
            own, log_sd = effects.of[marker.name], marker.log_sd
            hessian[marker.columns, marker.columns] = -xx * np.exp(-2 * theta[log_sd])
            hessian[log_sd, marker.columns] = -2 * score[marker.columns]
            hessian[log_sd, log_sd] = -2 * (score[log_sd] + self.weights @ np.diff(offsets))
            hessian[entries, log_sd] = (
                -2 * score[entries] * ((own.start <= rows) & (rows < own.stop))
            )
        return mirrored(hessian)


def mirrored(lower: Floats) -> Floats:
    """Return the symmetric matrix with the lower triangle of another."""
    return np.where(np.tri(len(lower), dtype=bool), lower, lower.T)
