"""Subjects' random effects given their visits and event records so far."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from skjm._data.cohort import Cohort
from skjm._engine.measurements import Measurements
from skjm._kernels.forecast import Expectations, Future, expect
from skjm._kernels.hermite import MOST_NODES, Rule, hermite_rule
from skjm._kernels.scratch import buffer
from skjm._model.model import Model
from skjm._model.rows import RowGroup
from skjm._model.transitions import spells
from skjm._typing import Floats

_NO_FUTURE = Future._make([0, *[np.empty(0, np.int64)] * 7, np.empty((0, 0, 0, 0))])


class Posterior:
    """The evidence in a cohort, and any ``future`` rows whose expectations are wanted.

    Each subject is integrated on nodes of its own, so that the others never change its result.
    """

    def __init__(
        self,
        model: Model,
        cohort: Cohort,
        theta: Floats,
        level: int,
        future: Sequence[RowGroup] = (),
        *,
        measurements: Measurements | None = None,
    ) -> None:
        self.model, self.n_subjects = model, len(cohort)
        self.measurements = measurements or Measurements(model, cohort)
        self.rule = hermite_rule(5e-4 / 5**level, min(2000 * 3**level, MOST_NODES))
        seen = []
        for hazard in model.hazards:
            origin = model.start_of_risk(cohort)
            at_risk = spells(hazard.transition, cohort.events, origin)
            seen.append(hazard.rows(cohort, at_risk, origin, hazard.power(theta), level))
        self.stack = self.measurements.stack(seen, future)

    def expect(
        self,
        theta: Floats,
        future: Future = _NO_FUTURE,
        uniform: Floats | None = None,
        rule: Rule | None = None,
    ) -> Expectations:
        """Return the posterior expectations at some parameters."""
        given, n, q = self.measurements.condition(theta), self.n_subjects, len(self.model.effects)
        stay, flow = np.ones((n, future.n_cells)), np.zeros((n, future.n_cells, len(future.source)))
        if not len(self.stack):
            return Expectations(
                given.mean, given.cov, given.mean, given.cov, np.empty(0), stay, flow
            )
        shapes = (n, q), (n, q, q), (n, q), (n, q, q), (len(self.stack),)
        out = Expectations._make([*(np.empty(shape) for shape in shapes), stay, flow])
        with np.errstate(over="ignore", divide="ignore"):
            rows, loadings = self.stack.at(theta), self.model.link_matrix(theta) @ given.factor
        uniform, rule = np.zeros(n) if uniform is None else uniform, rule or self.rule
        memory = buffer(rule.most_nodes)
        expect(rows, loadings, given.mean, given.root, rule, future, uniform, out, memory)
        return out
