"""Profiling out the jumps of Cox baselines.

The log jumps ``a`` take Newton steps of their own. Their Hessian is a diagonal less a covariance
that can be applied in linear time, so conjugate gradients solve with it; that also gives the
Schur complement, which is the Hessian of the profile likelihood.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from skjm._data.cohort import Cohort
from skjm._engine.block import Evaluation, WeightTerms
from skjm._kernels.tables import add_bend, add_slopes
from skjm._model.cox import CoxBaseline
from skjm._model.model import Model
from skjm._model.transitions import spells
from skjm._typing import Floats

Pass = Callable[[Floats], tuple[Evaluation, list[WeightTerms]]]


class Jumps(NamedTuple):
    """The jumps that maximise the likelihood at some parameters."""

    theta: Floats
    sizes: Floats
    counts: Floats  # of events
    sensitivity: Floats  # of the log sizes to the parameters
    value: float

    def at(self, theta: Floats) -> Floats:
        return self.sizes * np.exp(np.clip(self.sensitivity @ (theta - self.theta), -30, 30))


def _places(model: Model) -> Iterator[tuple[CoxBaseline, slice, slice]]:
    """Yield each Cox baseline, with the places of its jumps and of its table."""
    first = 0
    for hazard in model.hazards:
        if isinstance(baseline := hazard.baseline, CoxBaseline):
            yield (
                baseline,
                slice(first, first := first + len(baseline.times)),
                hazard.baseline_columns,
            )


def with_jumps(model: Model, theta: Floats, sizes: Floats) -> Floats:
    """Return the parameters followed by the tables that the rows read."""
    complete = np.append(theta, np.empty(model.n_entries - len(theta)))
    for baseline, jumps, table in _places(model):
        baseline.tabulate(sizes[jumps].reshape(-1, 1), complete[table].reshape(-1, 1))
    return complete


class Profile:
    """A cohort's events by jump, and the best jumps found so far."""

    def __init__(self, model: Model, cohort: Cohort) -> None:
        self.model, self.n_subjects = model, len(cohort)
        subjects, jumps, places, risk = [], [], [], []
        first = 0
        entry = model.start_of_risk(cohort) if cohort.events.entry is None else cohort.events.entry
        for hazard in model.hazards:
            if not isinstance(baseline := hazard.baseline, CoxBaseline):
                continue
            own, size = spells(hazard.transition, cohort.events, entry), len(baseline.times)
            low, high = baseline.risk_sets(
                cohort, own.subject, own.start - own.zero, own.stop - own.zero
            )
            weights = cohort.weights[own.subject]
            change = np.bincount(low, weights, size + 1) - np.bincount(high, weights, size + 1)
            risk.append(np.cumsum(change)[:-1])
            last = high[own.event] - 1
            known = (high > low)[own.event] & (
                baseline.times[last] == (own.stop - own.zero)[own.event]
            )
            subjects.append(own.subject[own.event])
            jumps.append(np.where(known, first + last, -1))
            places.append(hazard.baseline_columns.start + last)
            first += size
        self.subject, self.jump, self.place = map(np.concatenate, (subjects, jumps, places))
        self.counts = np.bincount(self.jump + 1, cohort.weights[self.subject], first + 1)[1:]
        sizes = self.counts / np.maximum(np.concatenate(risk), 1e-100)  # Nelson and Aalen's
        flat = np.zeros((first, len(model.start)))
        self.best = Jumps(model.start, sizes, self.counts, flat, -np.inf)
        # Work space, kept because a large one is slow to get from the system.
        self._tables = np.zeros((2, model.n_entries, len(model.start) + 1))

    def log_jumps(self, theta: Floats) -> Floats:
        """Return each subject's sum of log jumps at its events, from the tables in ``theta``."""
        with np.errstate(divide="ignore"):
            logs = np.log((theta[self.place + 1] - theta[self.place]) * (self.jump >= 0))
        return np.bincount(self.subject, logs, self.n_subjects)

    def __call__(self, theta: Floats, evaluate: Pass) -> Evaluation:
        """Return the likelihood and its derivatives, maximised over the jumps."""
        sizes, sensitivity = self.best.at(theta), self.best.sensitivity
        for _ in range(30):
            plain, terms = evaluate(with_jumps(self.model, theta, sizes))
            if not plain.is_finite:
                return plain
            system = _System(self.model, terms, sizes, self.counts, self._tables)
            step, sensitivity, schur = system.solve(sensitivity)
            gain, logs = system.gradient @ step / 2, np.log(sizes + (sizes == 0))
            sizes = sizes * np.clip(1 + step, 0.1, 1e6)
            gradient = plain.gradient + system.mixed.T @ step
            # Far from the maximum, the jumps need be no better than the other parameters.
            if not abs(gain) > max(0.05, 0.02 * self._remaining(plain, gradient)):
                break
        hessian = plain.hessian + schur
        value = plain.value + self.counts @ logs + gain
        if value > self.best.value - 10:
            self.best = Jumps(theta, sizes, self.counts, sensitivity, value)
        scores = plain.scores
        if scores is not None:
            scores = scores + system.scores(sensitivity, self.n_subjects)
            np.add.at(scores, self.subject, sensitivity[self.jump])
        return Evaluation(value, gradient, (hessian + hessian.T) / 2, plain.by_subject, scores)

    def _remaining(self, plain: Evaluation, gradient: Floats) -> float:
        """Return a rough lower bound on what the other parameters can still gain."""
        scale = self.model.scale
        curvature = np.abs(np.diag(scale.T @ plain.hessian @ scale))
        return float(np.max((gradient @ scale) ** 2 / (curvature + 1)))


class _System:
    """The derivatives of the likelihood in the log jumps."""

    def __init__(
        self, model: Model, terms: list[WeightTerms], sizes: Floats, counts: Floats, tables: Floats
    ) -> None:
        self.model, self.terms, self.sizes = model, terms, sizes[:, None]
        self.table, self.sums = tables
        self.sums.fill(0)
        for each in terms:
            add_slopes(each.stack.reads, each.weight * each.inverse, each.slopes, self.sums)
        summed = self._gather()
        self.expected, self.mixed = np.where(counts > 0, -summed[:, 0], 1)[:, None], summed[:, 1:]
        self.gradient = counts + summed[:, 0]

    def _spread(self, changes: Floats) -> None:
        """Set `table` to how the parameter vector changes with some changes of the log jumps."""
        for baseline, jumps, table in _places(self.model):
            baseline.tabulate(self.sizes[jumps] * changes[jumps], self.table[table])

    def _gather(self) -> Floats:
        """Apply the transpose of `_spread` to `sums`."""
        parts = [
            baseline.untabulate(self.sums[table]) for baseline, _, table in _places(self.model)
        ]
        return self.sizes * np.vstack(parts)

    def _bend(self, changes: Floats) -> Floats:
        """Multiply by minus the Hessian."""
        self._spread(changes)
        self.sums.fill(0)
        for stack, _, inverse, weight, _, cov in self.terms:
            rows = stack.reads, stack.offsets, stack.order
            add_bend(*rows, inverse, weight * inverse, cov, self.table, self.sums)
        return self.expected * changes - self._gather()

    def solve(self, guess: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the Newton step, the sensitivity, and what profiling adds to the Hessian.

        Each column takes conjugate-gradient steps of its own, from a ``guess`` of the sensitivity.
        """
        targets, inverse = np.column_stack([self.gradient, self.mixed]), 1 / np.abs(self.expected)
        solution = np.column_stack([np.zeros(len(guess)), guess])
        residual = targets - self._bend(solution)
        direction = residual * inverse
        size, enough = _dots(residual, direction), 1e-6 * _dots(targets, targets * inverse)
        enough[0] *= 100
        for _ in range(200):
            if not (size > enough).any():
                break
            image = self._bend(direction)
            length = size / np.maximum(_dots(direction, image), 1e-6 * size + 1e-300)
            solution += length * direction
            residual -= length * image
            scaled = residual * inverse
            size, previous = _dots(residual, scaled), size
            direction = scaled + size / (previous + 1e-300) * direction
        # With the residual added, the last is exact to second order.
        step, sensitivity = solution[:, 0], solution[:, 1:]
        return step, sensitivity, sensitivity.T @ (self.mixed + residual[:, 1:])

    def scores(self, sensitivity: Floats, n_subjects: int) -> Floats:
        """Return what each subject's time at risk adds to its score, through the jumps."""
        self._spread(np.pad(sensitivity, ((0, 0), (1, 0))))
        scores, table = np.zeros((n_subjects, sensitivity.shape[1])), self.table[:, 1:]
        for stack, first, inverse, weight, slopes, _ in self.terms:
            by_row = csr_array(stack.reads[::-1], (len(stack), len(table))) @ table
            np.add.at(
                scores,
                first + stack.subject,
                by_row * (np.sign(weight) * inverse * slopes[:, 0])[:, None],
            )
        return scores


def _dots(left: Floats, right: Floats) -> Floats:
    return np.einsum("jp,jp->p", left, right)
