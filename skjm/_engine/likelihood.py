"""A model bound to a cohort: the log-likelihood at any parameters and level of refinement."""

from __future__ import annotations

from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from skjm._data.cohort import Cohort
from skjm._data.messages import refuse
from skjm._engine.block import Block, Evaluation
from skjm._engine.jumps import Collector, Profile, with_jumps
from skjm._engine.measurements import Measurements
from skjm._engine.threads import Threads, chunk_rows
from skjm._kernels.hermite import MOST_NODES, Rule, hermite_rule
from skjm._model.hazard import Hazard
from skjm._model.model import Model
from skjm._model.rows import RowStack
from skjm._model.time_rule import NODES
from skjm._model.transitions import Spells, spells
from skjm._typing import Floats

FINEST = len(NODES) - 1
_SMALL = 2000  # subjects, up to which a chunk keeps the rows of every level
_KEPT_SUBJECTS = 250_000  # beyond these, rows are built again for each pass instead of kept


class Quadrature(NamedTuple):
    """The rules for the integrals over time and over the random effects."""

    level: int
    powers: Floats  # of each hazard's change of variable
    rule: Rule


def quadrature_for(model: Model, theta: Floats, level: int, n_subjects: int) -> Quadrature:
    """Return the rules of a level of refinement. Errors add up, so large cohorts start finer."""
    tolerance = 1e-3 / 2 ** int(np.clip(np.log2(n_subjects / 200), 0, 6)) / 8**level
    powers = np.array([hazard.power(theta) for hazard in model.hazards])
    return Quadrature(
        level, powers, hermite_rule(tolerance, min(750 * 3**level, MOST_NODES), 4e-3 / 5**level)
    )


class Chunk:
    """Some subjects, with the rows of their events and of their survival until entry."""

    def __init__(self, model: Model, cohort: Cohort, first: int) -> None:
        self.model, self.cohort, self.first = model, cohort, first
        self.measurements = Measurements(model, cohort)
        self._kept: dict[int, tuple[Quadrature, list[RowStack]]] = {}

    @cached_property
    def _no_measurements(self) -> Measurements:
        return Measurements(self.model, self.cohort, seen=False)

    @cached_property
    def _records(self) -> list[list[tuple[Hazard, Spells]]]:
        """The spells of the event records, then any from the origin until entry."""
        hazards, outcome, n = self.model.hazards, self.cohort.events, len(self.cohort)
        origin = self.model.start_of_risk(self.cohort)
        records = [[(h, spells(h.transition, outcome, origin)) for h in hazards]]
        if outcome.entry is not None and (outcome.entry > origin).any():
            waiting = Spells(np.arange(n), origin, outcome.entry, np.zeros(n, bool), np.zeros(n))
            records.append([(h, waiting) for h in hazards if h.transition.after is None])
        return records

    def stacks(self, quadrature: Quadrature) -> list[RowStack]:
        """Return the rows of each of the `_records`."""
        level = quadrature.level
        if level in self._kept and self._kept[level][0] is quadrature:
            return self._kept[level][1]
        if len(self.cohort) > _SMALL:
            self._kept.clear()
        model, cohort, origin = self.model, self.cohort, self.model.start_of_risk(self.cohort)
        power = dict(zip(model.hazards, quadrature.powers, strict=True))
        events, *entry = (
            [h.rows(cohort, s, origin, power[h], level) for h, s in record]
            for record in self._records
        )
        stacks = [self.measurements.stack(events, self.measurements.weight_scores)]
        stacks += [self._no_measurements.stack(groups) for groups in entry]
        if self.first < _KEPT_SUBJECTS:
            self._kept[level] = quadrature, stacks
        return stacks

    def blocks(self, theta: Floats, quadrature: Quadrature | None) -> list[Block]:
        """Return the block of the data, then any block of the probability of entering."""
        if quadrature is None:
            return [Block(self.measurements, None, theta, None)]
        first, *rest = self.stacks(quadrature)
        parts = [(self.measurements, first), *((self._no_measurements, each) for each in rest)]
        return [Block(*part, theta, quadrature.rule) for part in parts]

    def evaluate(
        self, theta: Floats, quadrature: Quadrature | None, scores: bool
    ) -> tuple[Evaluation, list[Block]]:
        with np.errstate(all="ignore"):  # a trial step may overflow; it is then rejected
            blocks = self.blocks(theta, quadrature)
            total, *entry = (block.evaluate(scores=scores) for block in blocks)
            for part in entry:
                pairs: Any = zip(total, part, strict=True)
                total = Evaluation._make(None if a is None else a - b for a, b in pairs)
            return total, blocks if self.model.has_jumps else []


class Likelihood:
    """The likelihood of a cohort, maximised over the jumps of any Cox baseline.

    Without a level of refinement, it is the likelihood of the Gaussian values alone.
    """

    def __init__(self, model: Model, cohort: Cohort, n_jobs: int | None) -> None:
        self.model, self.cohort, self.n_jobs = model, cohort, n_jobs
        self._threads = Threads(n_jobs)
        self.chunks = self._threads.map(
            lambda rows: Chunk(model, cohort.take(rows), rows[0]), chunk_rows(len(cohort))
        )
        self.profile = Profile(model, cohort, self._threads) if model.has_jumps else None
        self._quadratures: dict[int, Quadrature] = {}

    def quadrature(self, theta: Floats, level: int) -> Quadrature:
        """Return the rules last used, unless the level or a baseline's shape has moved on.

        Nodes made for another shape can miss most of a steep hazard, and a fit would exploit that.
        """
        new = quadrature_for(self.model, theta, level, len(self.cohort))
        old = self._quadratures.setdefault(level, new)
        if (abs(np.log(new.powers / old.powers)) > 0.3).any():
            self._quadratures[level] = new
        return self._quadratures[level]

    def remeasured(self, cohort: Cohort) -> Likelihood:
        """Return the likelihood of other Gaussian values of the same subjects, sharing the rows."""
        other = Likelihood(self.model, cohort, self.n_jobs)
        other._quadratures = self._quadratures
        for theirs, ours in zip(other.chunks, self.chunks, strict=True):
            theirs._kept = ours._kept
        return other

    def __call__(
        self, theta: Floats, level: int | None = None, *, scores: bool = False
    ) -> Evaluation:
        with np.errstate(all="ignore"):
            if self.profile is None or level is None:
                return self._pass(theta, level, scores)
            return self.profile(theta, partial(self._pass, level=level, scores=scores))

    def _pass(
        self, theta: Floats, level: int | None, scores: bool, collect: Collector | None = None
    ) -> Evaluation:
        """Go once over all subjects."""
        quadrature, parts = None if level is None else self.quadrature(theta, level), []
        results = self._threads.stream(lambda c: c.evaluate(theta, quadrature, scores), self.chunks)
        for chunk, (part, blocks) in zip(self.chunks, results, strict=True):
            parts.append(part)
            if collect is not None:
                collect(chunk.first, blocks)
        value, gradient, hessian, by_subject, each = zip(*parts, strict=True)
        return Evaluation(
            sum(value),
            np.sum(gradient, axis=0),
            np.sum(hessian, axis=0),
            np.concatenate(by_subject),
            np.concatenate(each) if scores else None,
        )

    def complete(self, theta: Floats) -> Floats:
        """Return fitted parameters followed by the tables of any Cox baseline."""
        if self.profile is None:
            return theta
        return with_jumps(self.model, theta, self.profile.best.at(theta))

    def require_finite(self, evaluation: Evaluation) -> Evaluation:
        """Raise, naming the subjects, unless every contribution is finite."""
        refuse(
            ~(np.abs(evaluation.by_subject) < 1e100),
            self.cohort.ids,
            "The likelihood is zero or not finite",
            "Look for extreme values in their data, or in the parameters that you gave.",
        )
        return evaluation

    def log_entry_probability(self, theta: Floats, level: int | None) -> Floats:
        """Return each subject's log probability of being event-free from the origin to entry."""
        if self.model.origin in (None, np.inf) or level is None:
            return np.zeros(len(self.cohort))
        theta = self.complete(theta)
        entry = ((c, c.blocks(theta, self.quadrature(theta, level))[1:]) for c in self.chunks)
        return np.concatenate([b[0].by_subject if b else np.zeros(len(c.cohort)) for c, b in entry])

    def exact(self, theta: Floats) -> Floats:
        """Return each subject's log-likelihood at `complete` parameters, refined to settle."""
        if not self.model.hazards:
            return self.require_finite(self(theta)).by_subject
        previous = np.full(len(self.cohort), np.inf)
        for level in range(1, FINEST + 1):
            current = self.require_finite(self._pass(theta, level, False)).by_subject
            if abs(np.sum(current - previous)) < max(2e-3, 1e-6 * len(current)):
                break
            previous = current
        return current if self.profile is None else current + self.profile.log_jumps(theta)
