"""Profiling out the jumps of Cox baselines.

The log jumps ``a`` take Newton steps of their own. Their Hessian is a diagonal less a covariance
that can be applied in linear time, so conjugate gradients solve with it; that also gives the
Schur complement, which is the Hessian of the profile likelihood.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from skjm._data.cohort import Cohort
from skjm._engine.block import Block, Evaluation
from skjm._engine.threads import Threads
from skjm._kernels.lanes import WIDTH, in_groups, padded_zeros
from skjm._kernels.scratch import buffer
from skjm._kernels.tables import Reads, add_transposed, multiply_by_subject, read, read_columns
from skjm._model.cox import CoxBaseline
from skjm._model.model import Model
from skjm._model.transitions import spells
from skjm._typing import Floats, Ints

Collector = Callable[[int, list[Block]], None]  # takes a chunk's first subject and its blocks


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

    def __init__(self, model: Model, cohort: Cohort, threads: Threads) -> None:
        self.model, self.n_subjects, self._threads = model, len(cohort), threads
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
            places.append(
                hazard.baseline_columns.start + baseline.n_nodes * np.add.outer(last, [0, 1])
            )
            first += size
        self.subject, self.jump, self.place = map(np.concatenate, (subjects, jumps, places))
        self.counts = np.bincount(self.jump + 1, cohort.weights[self.subject], first + 1)[1:]
        sizes = self.counts / np.maximum(np.concatenate(risk), 1e-100)  # Nelson and Aalen's
        flat = np.zeros((first, len(model.start)))
        self.best = Jumps(model.start, sizes, self.counts, flat, -np.inf)
        # Work space, kept because a large one is slow to get from the system.
        n_local = len(model.start) + model.n_coordinates * len(model.effects)
        self._tables = padded_zeros(n_local // WIDTH + 1, 2, model.n_entries, WIDTH)

    def log_jumps(self, theta: Floats) -> Floats:
        """Return each subject's sum of log jumps at its events, from the tables in ``theta``."""
        with np.errstate(divide="ignore"):
            logs = np.log(np.diff(theta[self.place])[:, 0] * (self.jump >= 0))
        return np.bincount(self.subject, logs, self.n_subjects)

    def __call__(self, theta: Floats, evaluate: Callable[..., Evaluation]) -> Evaluation:
        """Return the likelihood and its derivatives, maximised over the jumps."""
        sizes, sensitivity = self.best.at(theta), self.best.sensitivity
        for _ in range(30):
            system = _System(self.model, sizes, self.counts, self._tables, self._threads)
            plain = evaluate(with_jumps(self.model, theta, sizes), collect=system.collect)
            if not plain.is_finite:
                return plain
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


class _Weights(NamedTuple):
    """How one block's likelihood depends on the weights of the rows that read a table."""

    reads: list[tuple[Reads, slice]]
    subject: Ints  # in the whole cohort
    offsets: Ints
    order: Ints
    inverse: Floats  # of each row's weight
    scale: Floats  # that, times the subject's weight; negative in the probability of entering
    slope: Floats  # of the subject's own log-likelihood
    cov: Floats  # each subject's Cov(r, r)


class _System:
    """The derivatives of the likelihood in the log jumps, a group of columns to each thread."""

    def __init__(
        self, model: Model, sizes: Floats, counts: Floats, tables: Floats, threads: Threads
    ) -> None:
        self.model, self.sizes, self.counts, self.threads = model, sizes, counts, threads
        self.tables, self.sums = tables[:, 0], tables[:, 1]
        self.sums.fill(0)
        self.terms: list[_Weights] = []

    def collect(self, first: int, blocks: list[Block]) -> None:
        """Add a chunk's ``E[r]`` and its local gradient to the tables, and keep what bends them."""
        self.chain = blocks[0].chain
        for block, sign in zip(blocks, (1, -1), strict=False):
            stack, moments, last = block.stack, block.moments, len(self.chain)
            assert stack is not None
            inverse = 1 / np.where(block.row_weight == 0, np.inf, block.row_weight)
            scale = sign * block.weights[stack.subject] * inverse
            slope = sign * moments.row_mean * inverse
            rows = stack.reads, first + stack.subject, stack.offsets, stack.order
            self.terms.append(_Weights(*rows, inverse, scale, slope, moments.row_cov))
            moments.row_slope[-1, :, last % WIDTH] = moments.row_mean
            for slopes, sums in zip(moments.row_slope, self.sums, strict=True):
                for reads, own in stack.reads:
                    add_transposed(reads, scale[own], slopes[own], sums)

    @np.errstate(all="ignore")
    def _gather(self, sums: Floats) -> Floats:
        """Take derivatives in the tables to the log jumps, and leave ``sums`` zero."""
        parts = [baseline.untabulate(sums[table]) for baseline, _, table in _places(self.model)]
        return self.sizes[:, None] * np.vstack(parts)

    def _bend(self, group: int, changes: Floats) -> Floats:
        """Multiply by minus the Hessian."""
        table, sums, memory = self.tables[group], self.sums[group], buffer()
        for baseline, jumps, entries in _places(self.model):
            baseline.tabulate(self.sizes[jumps, None] * changes[jumps], table[entries])
        for each in self.terms:
            values = padded_zeros(len(each.order), WIDTH)
            for reads, own in each.reads:
                read_columns(reads, table, values[own])
            multiply_by_subject(each.offsets, each.order, each.cov, each.inverse, values, memory)
            for reads, own in each.reads:
                add_transposed(reads, each.scale[own], values[own], sums)
        return self.expected * changes - self._gather(sums)

    def solve(self, guess: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the Newton step, the sensitivity, and what profiling adds to the Hessian."""
        local, last = np.hstack(self.threads.map(self._gather, list(self.sums))), len(self.chain)
        self.expected = np.where(self.counts > 0, -local[:, last], 1)[:, None]
        self.gradient, self.mixed = self.counts + local[:, last], local[:, :last] @ self.chain
        targets = in_groups(np.column_stack([self.gradient, self.mixed]))
        guesses = in_groups(np.pad(guess, ((0, 0), (1, 0))))
        solved = self.threads.map(
            lambda g: self._solve(g, targets[g], guesses[g]), range(len(targets))
        )
        solution, residual = (np.hstack(parts) for parts in zip(*solved, strict=True))
        columns = slice(1, 1 + guess.shape[1])
        step, sensitivity = solution[:, 0], solution[:, columns]
        # With the residual added, the last is exact to second order.
        return step, sensitivity, sensitivity.T @ (self.mixed + residual[:, columns])

    @np.errstate(all="ignore")
    def _solve(self, group: int, targets: Floats, solution: Floats) -> tuple[Floats, Floats]:
        """Improve a guess by conjugate gradients, each column with steps of its own."""
        inverse = 1 / np.abs(self.expected)
        residual = targets - self._bend(group, solution) if solution.any() else targets.copy()
        direction = residual * inverse
        size, enough = _dots(residual, direction), 1e-6 * _dots(targets, targets * inverse)
        enough[0] *= 1 if group else 100  # the Newton step, which the next pass corrects
        for _ in range(200):
            if not (size > enough).any():
                break
            image = self._bend(group, direction)
            length = size / np.maximum(_dots(direction, image), 1e-6 * size + 1e-300)
            solution += length * direction
            residual -= length * image
            scaled = residual * inverse
            size, previous = _dots(residual, scaled), size
            direction = scaled + size / (previous + 1e-300) * direction
        return solution, residual

    def scores(self, sensitivity: Floats, n_subjects: int) -> Floats:
        """Return what each subject's time at risk adds to its score, through the jumps."""
        scores = np.zeros((n_subjects, sensitivity.shape[1]))
        for j, changes in enumerate(sensitivity.T):
            table = with_jumps(self.model, self.model.start, self.sizes * changes)
            for each in self.terms:
                by_row = np.zeros(len(each.order))
                for reads, own in each.reads:
                    read(reads, table, by_row[own])
                np.add.at(scores[:, j], each.subject, by_row * each.slope)
        return scores


def _dots(left: Floats, right: Floats) -> Floats:
    return np.einsum("jp,jp->p", left, right)
