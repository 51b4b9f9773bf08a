"""The log-likelihood of one block of subjects, with its exact gradient and Hessian.

The gradient is the posterior mean of the complete-data score, and the Hessian follows Louis's
identity: ``E[complete-data Hessian] + Cov[complete-data score]``. The kernels work in *local*
coordinates (the flat parameters, then the pairs ``ψ ⊗ u`` and ``g ⊗ u``), and one matrix takes
those to the parameters.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from skjm._engine.measurements import Conditioned, Measurements, mirrored
from skjm._kernels.gaussian import add_normal_part
from skjm._kernels.hermite import Rule
from skjm._kernels.lanes import WIDTH, padded_zeros
from skjm._kernels.moments import Moments, Score, integrate
from skjm._kernels.scratch import buffer
from skjm._model.model import Model
from skjm._model.rows import RowStack
from skjm._typing import Floats, Ints


class Evaluation(NamedTuple):
    """A weighted log-likelihood and its derivatives, and each subject's unweighted share."""

    value: float
    gradient: Floats
    hessian: Floats
    by_subject: Floats
    scores: Floats | None = None

    @property
    def is_finite(self) -> bool:
        return bool(
            np.isfinite(self.value + self.gradient.sum()) and (np.abs(self.hessian) < 1e100).all()
        )


class Block:
    """Subjects' Gaussian markers and rows, and their posterior moments at some parameters."""

    def __init__(
        self, measurements: Measurements, stack: RowStack | None, theta: Floats, rule: Rule | None
    ) -> None:
        model = measurements.model
        self.model, self.measurements, self.stack, self.theta = model, measurements, stack, theta
        self.weights = measurements.weights
        self.given = given = measurements.condition(theta)
        n, q = given.mean.shape
        n_rows, n_coordinates = (0, 0) if stack is None else (len(stack), model.n_coordinates)
        self.link_matrix = model.link_matrix(theta)[:n_coordinates]
        pairs = _pairs(model, n_coordinates)
        n_local, known = model.n_flat + len(pairs), 1 + q + n_coordinates
        self.score = score = Score(
            model.n_flat,
            padded_zeros(n_rows, model.n_flat),
            measurements.effect_loading(given),
            pairs,
            given.pull,
            given.stiffness,
            self.weights,
        )
        self.moments = moments = Moments(
            given.outer if stack is None else np.empty((n, known, known)),
            given.cov if stack is None else np.empty((n, q, q)),
            np.empty(n_rows),
            padded_zeros(n_local, n_local),
            padded_zeros(n_local // WIDTH + 1, n_rows * model.has_jumps, WIDTH),
            np.empty((np.diff(stack.offsets) ** 2).sum() if stack and model.has_jumps else 0),
        )
        self.by_subject, memory = given.log_likelihood, buffer(rule.most_nodes if rule else 0)
        if stack is not None and rule is not None:
            rows, loadings = stack.at(theta, score.row_loading), self.link_matrix @ given.factor
            self.row_weight = rows.weight
            self.by_subject += integrate(
                rows, loadings, given.mean, given.root, rule, score, moments, memory
            )
        self.pair_mean = add_normal_part(score, moments, memory)
        self.chain = _chain(measurements, theta, given, self.link_matrix, n_local)

    def evaluate(self, *, scores: bool = False) -> Evaluation:
        """Sum the subjects' contributions; with ``scores``, keep each one's gradient too."""
        model, moments, weights, flat = self.model, self.moments, self.weights, self.model.n_flat
        (n, q), n_local = self.given.mean.shape, len(moments.hessian)
        outer = moments.second[:, : q + 1, : q + 1].copy()
        outer[:, 1:, 1:] += moments.normal
        loading = self.score.effect_loading[..., :flat].reshape(q * n, flat)

        local = np.zeros(n_local)
        local[:flat] = self.measurements.constant_scores(self.given, summed=True)[0]
        local[:flat] += (outer[:, 0, 1:].T * weights).ravel() @ loading
        local[flat:] = weights @ self.pair_mean
        own = len(model.labels)  # the markers' part of the score stops after the pairs ψ ⊗ u
        marker_score = local[:own] @ self.chain[:own]
        hessian = self.measurements.curvature(self.theta, self.given, outer, marker_score)

        if self.stack is not None:
            residual = weights[self.stack.subject] * moments.row_mean
            row_loading = self.score.row_loading[:, :flat]
            local[:flat] += residual @ row_loading
            self.stack.add_curvature(self.theta, residual, row_loading, hessian)
            self._add_loading_curvature(local[own:].reshape(self.link_matrix.shape), hessian)
        square = mirrored(moments.hessian[:, :n_local])
        hessian += self.chain.T @ square @ self.chain
        return Evaluation(
            float(weights @ self.by_subject),
            local @ self.chain,
            (hessian + hessian.T) / 2,
            self.by_subject,
            self._scores() if scores else None,
        )

    def _add_loading_curvature(self, score: Floats, hessian: Floats) -> None:
        """Add the second derivatives of ``W``, each times its entry's ``score``."""
        model, effects = self.model, self.model.effects
        _, first, second = model.multipliers(self.theta)
        by_factor = model.link_matrices.swapaxes(1, 2) @ score
        mixed = effects.free_entries(by_factor) * first[:, None]
        hessian[model.link_columns, effects.columns] += mixed
        hessian[effects.columns, model.link_columns] += mixed.T
        own = second * (by_factor * self.given.factor).sum(axis=(1, 2))
        hessian[model.link_columns, model.link_columns] += own

    def _scores(self) -> Floats:
        q, n_flat = len(self.model.effects), self.model.n_flat
        flat = self.measurements.constant_scores(self.given, summed=False)
        mean = self.moments.second[:, 0, 1 : q + 1]
        flat += np.einsum("na,anp->np", mean, self.score.effect_loading[..., :n_flat])
        if self.stack is not None:
            by_row = self.score.row_loading[:, :n_flat] * self.moments.row_mean[:, None]
            np.add.at(flat, self.stack.subject, by_row)
        return np.hstack([flat, self.pair_mean]) @ self.chain


def _pairs(model: Model, n_coordinates: int) -> Ints:
    """Return the positions in ``x = (1, u, g, ψ)`` of the scores of ``L`` and then of ``W``."""
    q, (rows, columns) = len(model.effects), model.effects.free
    left = np.append(1 + q + n_coordinates + rows, 1 + q + np.repeat(np.arange(n_coordinates), q))
    right = 1 + np.append(columns, np.tile(np.arange(q), n_coordinates))
    return np.column_stack([left, right])


def _chain(
    measurements: Measurements, theta: Floats, given: Conditioned, link_matrix: Floats, n_local: int
) -> Floats:
    """Return the matrix that takes a local score to the score of the parameters."""
    model = measurements.model
    effects, size = model.effects, len(model.labels)
    (rows, columns), (n_coordinates, q) = effects.free, link_matrix.shape
    chain = np.eye(n_local, size)
    for marker in measurements.markers:
        own = effects.of[marker.name]
        inside = (own.start <= rows) & (rows < own.stop)
        chain[effects.columns, marker.log_sd] = -given.factor[rows, columns] * inside
    if n_coordinates:
        by_loading = chain[size:].reshape(n_coordinates, q, size)
        by_loading[:, columns, np.r_[effects.columns]] = link_matrix[:, rows]
        slopes = model.link_matrices @ given.factor * model.multipliers(theta)[1][:, None, None]
        by_loading[:, :, model.link_columns] = slopes.transpose(1, 2, 0)
    return chain
