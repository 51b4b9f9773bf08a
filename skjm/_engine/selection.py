"""The likelihood of Diggle and Kenward's (1994) selection model.

The log odds of staying for a planned visit are ``w'α + γ y``, where ``y`` is the value at that
visit, seen or not. A dropout's likelihood integrates over it.

A Gaussian log-likelihood and its derivatives are quadratic in any one value. So each dropout is
listed three times, with three values filled in, and Lagrange's polynomials give the mixed
model's terms at every other value exactly. The Hessian follows from Louis's identity.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.special import expit, log_expit, logsumexp, roots_hermitenorm

from skjm._data.cohort import Cohort
from skjm._engine.block import Evaluation
from skjm._engine.dropout import logistic
from skjm._engine.likelihood import Likelihood
from skjm._typing import Floats

_NODES, _WEIGHTS = roots_hermitenorm(80)
FILLED = np.array([-1.0, 0.0, 1.0])  # the three values, in units of the marker's spread


class SelectionLikelihood:
    """A function of the mixed model's parameters, then ``α``, then ``γ``.

    Parameters
    ----------
    bind : callable
        From a cohort to the mixed model's likelihood of it.
    cohort : Cohort
        The subjects who never leave, then the dropouts once for each of `FILLED`.
    stayed : (design, weights)
        Of the decisions to stay; the design's last column is the standardised value.
    left : (design, centre)
        Of each dropout's decision to leave, without that column, and the standardised value
        from which `FILLED` counts.
    spread : float
        The unit of the standardised values.
    """

    def __init__(
        self,
        bind: Callable[[Cohort], Likelihood],
        cohort: Cohort,
        stayed: tuple[Floats, Floats],
        left: tuple[Floats, Floats],
        spread: float,
    ) -> None:
        self.bind, self.cohort, self.marker = bind, cohort, bind(cohort)
        self.stayed, (self.design, self.centre), self.spread = stayed, left, spread
        self.n_complete = len(cohort) - 3 * len(self.centre)
        self.size = len(self.marker.model.labels)

    def __call__(self, parameters: Floats) -> Evaluation:
        with np.errstate(all="ignore"):  # a trial step may overflow; it is then rejected
            return self._evaluate(parameters[: self.size], parameters[self.size :])

    def widest(self, parameters: Floats) -> float:
        """Return the largest standard deviation of a dropout's standardised value."""
        return float(np.sqrt(self._unseen(self.marker(parameters[: self.size]))[2].max()))

    def _unseen(self, plain: Evaluation) -> tuple[Floats, Floats, Floats]:
        """Return each dropout's log-likelihood at the middle value, and that value's moments."""
        low, middle, high = plain.by_subject[self.n_complete :].reshape(3, -1)
        variance = 1 / (2 * middle - low - high)
        return middle, variance * (high - low) / 2, variance

    def _evaluate(self, theta: Floats, alpha: Floats) -> Evaluation:
        size, first, n = self.size, self.n_complete, len(self.centre)
        plain = self.marker(theta, scores=True)
        if not np.isfinite(plain.value):
            return plain
        weights = self.cohort.weights[first : first + n]
        middle, mean, variance = self._unseen(plain)
        z = mean[:, None] + np.sqrt(variance)[:, None] * _NODES
        value = self.centre[:, None] + z
        eta = (self.design @ alpha[:-1])[:, None] + alpha[-1] * value
        log_mass = np.log(_WEIGHTS) + log_expit(-eta)
        log_total = logsumexp(log_mass, axis=1)
        each = (
            middle + (mean**2 / variance + np.log(variance)) / 2 + np.log(self.spread) + log_total
        )
        mass, stays = np.exp(log_mass - log_total[:, None]), expit(eta)

        # At a node, the complete-data score is these five features times the loadings.
        features = np.stack([z * (z - 1) / 2, 1 - z**2, z * (z + 1) / 2, stays, stays * value], 1)
        loadings = np.zeros((n, 5, size + len(alpha)))
        loadings[:, :3, :size] = np.asarray(plain.scores)[first:].reshape(3, n, -1).swapaxes(0, 1)
        loadings[:, 3, size:-1], loadings[:, 4, -1] = -self.design, -1
        expected = np.einsum("ifk,ik->if", features, mass)
        features -= expected[:, :, None]
        covariance = (features * mass[:, None]) @ features.swapaxes(1, 2)
        bend = [(mass * stays * (1 - stays) * value**power).sum(axis=1) for power in (0, 1, 1, 2)]
        covariance[:, 3:, 3:] -= np.stack(bend, axis=1).reshape(n, 2, 2)
        gradient = np.tensordot(expected * weights[:, None], loadings, 2)
        hessian = np.tensordot(
            loadings * weights[:, None, None], covariance @ loadings, ((0, 1),) * 2
        )

        own = self.cohort.weights[:first]
        lagrange = np.append(own, (expected[:, :3] * weights[:, None]).T)
        hessian[:size, :size] += self.bind(replace(self.cohort, weights=lagrange))(theta).hessian
        gradient[:size] += own @ np.asarray(plain.scores)[:first]
        design, counts = self.stayed
        staying = logistic(design, np.ones(len(design), bool), counts, alpha)
        gradient[size:] += staying.gradient
        hessian[size:, size:] += staying.hessian
        total = own @ plain.by_subject[:first] + weights @ each + staying.value
        return Evaluation(
            float(total), gradient, hessian, np.append(plain.by_subject[:first], each)
        )
