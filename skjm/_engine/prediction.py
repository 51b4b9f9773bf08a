"""Dynamic predictions: the future of subjects, given their history up to a landmark."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from skjm._data.cohort import Cohort
from skjm._data.messages import refuse, require_known
from skjm._data.outcome import Outcome
from skjm._data.ragged import search_within
from skjm._engine.measurements import Measurements
from skjm._engine.posterior import Posterior
from skjm._engine.threads import thread_map
from skjm._kernels.forecast import Future
from skjm._model.hazard import Hazard
from skjm._model.model import Model
from skjm._model.states import StateGraph, is_open, states_in
from skjm._model.time_rule import Breaks
from skjm._model.transitions import Spells
from skjm._typing import Floats, Ints

# From a graph, the probability of staying (subjects, times) and the flows along its edges
# (subjects, times, edges), to the wanted probabilities (subjects, times, columns).
Reader = Callable[[StateGraph, Floats, Floats], Floats]

_TOLERANCE = 5e-4  # on the error that two levels suggest
_LEVELS = 6
_BATCH = 2_000_000  # subjects × times × draws in memory at once


class Uncertainty(NamedTuple):
    """Draws of the parameters, and the coverage of intervals made from them."""

    draws: Floats
    level: float


def history(model: Model, cohort: Cohort, landmark: Floats, state: Any) -> Cohort:
    """Return what is known at each subject's landmark: visits, and events in ``state``."""
    onset = np.full((len(cohort), len(model.events)), np.nan)
    if state is not None and not isinstance(state, Mapping):
        raise TypeError("state must map events to their times, such as {'dementia': onset}.")
    for name, times in (state or {}).items():
        require_known("event in state", name, model.events)
        onset[:, model.events.index(name)] = cohort.per_subject(times, f"state[{name!r}]")
    refuse((onset < 0).any(axis=1), cohort.ids, "state has a negative time", "Correct it.")
    occurred = onset <= landmark[:, None]  # a later onset is not known yet
    outcome = Outcome(model.events, occurred, np.where(occurred, onset, landmark[:, None]))
    return replace(cohort.until(landmark), outcome=replace(outcome, entry=cohort.entry))


def probabilities(
    model: Model,
    theta: Floats,
    known: Cohort,
    landmark: Floats,
    times: Floats,
    read: Reader,
    uncertainty: Uncertainty | None = None,
    n_jobs: int | None = None,
    *,
    by_cause: bool = True,
) -> Floats:
    """Return probabilities at each subject's increasing ``times``, given a `history`.

    The axes are subjects, times, columns, and the estimate followed by any interval. Unless
    they are ``by_cause``, only the chance of staying is exact, which is much less work.
    """
    size = times.shape[1] * (1 if uncertainty is None else len(uncertainty.draws))
    batch = int(np.clip(_BATCH // (20 * size) + 1, 256, 4096))
    (states, state_of), groups = states_in(known.events.occurred, model.events), []
    for state in range(len(states)):
        rows = np.flatnonzero(state_of == state)
        groups += np.split(rows, np.arange(batch, len(rows), batch))

    def predict(rows: Ints) -> Floats:
        graph, everyone = StateGraph(model.transitions, states[state_of[rows[0]]]), known.take(rows)
        shared = Measurements(model, everyone)  # by the first two levels, which all subjects need

        def make(some: Ints, level: int) -> _Outlook:
            cohort = everyone if len(some) == len(rows) else known.take(some)
            measurements = shared if cohort is everyone else None
            when = landmark[some], times[some]
            return _Outlook(model, theta, graph, cohort, *when, level, by_cause, measurements)

        return _refine(make, rows, theta, partial(read, graph), uncertainty)

    result = np.concatenate(thread_map(predict, groups, n_jobs))[np.argsort(np.concatenate(groups))]
    refuse(
        ~np.isfinite(result).reshape(len(result), -1).all(axis=1),
        known.ids,
        "The prediction is not finite",
        "Look for extreme values in their data, and check the unit of the landmark and the times.",
    )
    return np.clip(result, 0, 1)


def _refine(
    make: Callable[[Ints, int], _Outlook],
    rows: Ints,
    theta: Floats,
    read: Callable[[Floats, Floats], Floats],
    uncertainty: Uncertainty | None,
) -> Floats:
    """Refine each subject until a finer rule no longer moves its prediction."""
    coarse = make(rows, 0)
    before, active = read(*coarse(theta)), np.arange(len(rows))
    result = np.empty((*before.shape, 1 if uncertainty is None else 3))
    for level in range(1, _LEVELS + 1):
        fine = make(rows[active], level)
        after = read(*fine(theta))
        # Halving the cells quarters their error, so a third of the change is still to come.
        remaining = (after - before) / (3 if fine.every > 1 else 1)
        moved = (np.abs(remaining).max(axis=(1, 2)) > _TOLERANCE) & (level < _LEVELS)
        done = active[~moved]
        result[done, ..., 0] = (after + remaining * (fine.every > 1))[~moved]
        if uncertainty is not None and len(done):
            settled = make(rows[done], level - 1) if moved.any() or level > 1 else coarse
            draws = np.stack([read(*settled(draw)) for draw in uncertainty.draws], axis=-1)
            tails = [(1 - uncertainty.level) / 2, (1 + uncertainty.level) / 2]
            bounds = np.moveaxis(np.quantile(draws, tails, axis=-1), 0, -1)
            result[done, ..., 1:] = bounds + (result[done, ..., 0] - before[~moved])[..., None]
        active, before = active[moved], after[moved]
        if not len(active):
            break
    return result


class _Outlook:
    """The rows of the past and the future of subjects in one state, at one level."""

    def __init__(
        self,
        model: Model,
        theta: Floats,
        graph: StateGraph,
        known: Cohort,
        landmark: Floats,
        times: Floats,
        level: int,
        by_cause: bool,
        measurements: Measurements | None,
    ) -> None:
        n, n_times = times.shape
        # One hazard needs no cells between the times; several trade places within a cell.
        self.every = -(-6 // n_times) * 2**level if by_cause and len(graph.source) > 1 else 1
        edges = np.column_stack([landmark, np.maximum(times, landmark[:, None])])
        steps = np.diff(edges)[:, :, None] * np.arange(self.every) / self.every
        self.edges = np.column_stack([(edges[:, :-1, None] + steps).reshape(n, -1), edges[:, -1]])
        self.known, n_cells = known, n_times * self.every
        cuts = Breaks(np.repeat(np.arange(n), n_cells), self.edges[:, 1:].ravel())

        origin, groups, cells = model.start_of_risk(known), [], [np.empty((2, 0), np.int64)]
        self.waiting: list[Hazard] = []  # on a reset clock that has not started
        clock = np.full(len(model.hazards), -1)
        for j in np.unique(graph.transition):
            hazard, zero = model.hazards[j], np.zeros(n)
            transition = hazard.transition
            if transition.clock == "reset" and is_open(transition, graph.states[0]):
                zero = known.events.time[:, known.events.index(str(transition.after))]
            elif transition.clock == "reset":
                clock[j] = len(self.waiting)
                self.waiting.append(hazard)
            ahead = Spells(np.arange(n), landmark, edges[:, -1], np.zeros(n, bool), zero)
            power = hazard.power(theta) if clock[j] < 0 else 1
            group = hazard.rows(
                known, ahead, origin, power, level, [cuts], with_baseline=clock[j] < 0
            )
            cell = search_within(*cuts, group.subject, group.time, inclusive=False)
            groups.append(group)
            cells.append(np.stack([cell - group.subject * n_cells, np.full(len(cell), j)]))
        restart = self.waiting[0].transition.after if self.waiting else None
        restarts = graph.leads_to(restart) & (restart is not None)
        cell, owner = np.hstack(cells)
        self.future = Future(
            n_cells if len(graph.source) else 0,
            cell,
            owner,
            graph.source,
            graph.target,
            graph.transition,
            restarts.astype(np.int64),
            clock,
            np.empty((0, 0, 0, 0)),
        )
        self.posterior = Posterior(model, known, theta, level, groups, measurements=measurements)

    def __call__(self, theta: Floats) -> tuple[Floats, Floats]:
        """Return the probability of staying, and the flows, at the requested times."""
        future, wanted = self.future, np.s_[:, self.every - 1 :: self.every]
        if not future.n_cells:  # nothing more can happen
            stay = np.ones_like(self.edges[:, 1:])[wanted]
            return stay, np.zeros((*stay.shape, 0))
        if self.waiting:
            future = future._replace(
                baselines=np.array([self._means(h, theta) for h in self.waiting])
            )
        out = self.posterior.expect(theta, future)
        return out.stay[wanted], out.flow[wanted]

    def _means(self, hazard: Hazard, theta: Floats) -> Floats:
        """Return the mean baseline hazard in each cell, for a clock started in each cell."""
        middle = (self.edges[:, :-1] + self.edges[:, 1:]) / 2
        clock = np.maximum(self.edges[:, None, :] - middle[:, :, None], 0)
        total = hazard.baseline.cumulative(theta[hazard.baseline_columns], self.known, clock)
        return np.diff(total) / np.maximum(np.diff(clock), 1e-300)
