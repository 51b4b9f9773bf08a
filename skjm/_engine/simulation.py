"""Draws from a model: random effects, marker values and event times."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from skjm._data.cohort import Cohort
from skjm._data.outcome import Outcome
from skjm._data.ragged import search_within
from skjm._engine.measurements import Measurements
from skjm._engine.posterior import Posterior
from skjm._engine.prediction import history
from skjm._kernels.hermite import hermite_rule
from skjm._model.hazard import Hazard
from skjm._model.model import Model
from skjm._model.rows import RowStack
from skjm._model.states import is_open, states_in
from skjm._model.time_rule import Breaks
from skjm._model.transitions import Spells, process_end
from skjm._typing import Floats

_CELLS = 64  # over which a cumulative hazard is inverted
_SMOOTHING = 0.1  # the share of the variance that blurs a draw from the nodes


def draw_effects(posterior: Posterior, theta: Floats, rng: np.random.Generator) -> Floats:
    """Draw each subject's ``u`` from its posterior.

    A node of a dense rule is drawn and blurred, in a way that keeps the mean and the covariance.
    """
    dense = hermite_rule(0.0, 400)
    out = posterior.expect(theta, uniform=rng.random(posterior.n_subjects), rule=dense)
    variances, axes = np.linalg.eigh(out.normal + _SMOOTHING * (out.cov - out.normal))
    # The symmetric root is continuous in the parameters, so that shared draws give smooth curves.
    root = (axes * np.sqrt(variances.clip(0))[:, None]) @ axes.swapaxes(1, 2)
    noise = np.einsum("nab,nb->na", root, rng.standard_normal(out.mean.shape))
    return out.mean + np.sqrt(1 - _SMOOTHING) * (out.pick - out.mean) + noise


def simulate(
    model: Model, theta: Floats, cohort: Cohort, follow_up: Floats, rng: np.random.Generator
) -> Cohort:
    """Return the same subjects with new marker values and events, on their visit schedule."""
    entry = None if model.origin is None else cohort.entry
    start = model.start_of_risk(cohort) if entry is None else entry
    at_entry = history(model, cohort, start, None)
    unseen = Measurements(model, at_entry, seen=False)
    u = draw_effects(Posterior(model, at_entry, theta, 1, measurements=unseen), theta, rng)
    effects = u @ (model.effects.scale @ model.effects.factor(theta)).T
    places, table = cohort.at_visits(np.arange(len(cohort.visits.table))), cohort.visits.table
    for marker in model.markers:
        own = effects[places.subject, model.effects.of[marker.name]]
        table = marker.store(table, marker.draw(theta, places, own, rng))
    cohort, end = replace(cohort, visits=cohort.visits.with_table(table)), follow_up
    if model.hazards:
        outcome = _draw_events(model, theta, cohort, u, start, np.maximum(follow_up, start), rng)
        cohort = replace(cohort, outcome=replace(outcome, entry=entry))
        end = np.minimum(end, process_end(model.transitions, outcome))
    return cohort.until(end)


def _draw_events(
    model: Model,
    theta: Floats,
    cohort: Cohort,
    u: Floats,
    start: Floats,
    end: Floats,
    rng: np.random.Generator,
) -> Outcome:
    """Take every subject from event to event, until follow-up ends or nothing more can happen."""
    index = {name: j for j, name in enumerate(model.events)}
    onset, now = np.full((len(cohort), len(index)), np.inf), start.copy()
    loadings = u @ (model.link_matrix(theta) @ model.effects.factor(theta)).T
    moving, last_chance = np.ones(len(cohort), bool), np.tile(start[:, None], len(index))
    while moving.any():
        times = np.full((len(model.hazards), len(cohort)), np.inf)
        states, state_of = states_in(np.isfinite(onset), model.events)
        for hazard, drawn in zip(model.hazards, times, strict=True):
            transition, zero = hazard.transition, np.zeros(len(cohort))
            at_risk = moving & np.array([is_open(transition, state) for state in states])[state_of]
            if transition.clock == "reset":
                zero = onset[:, index[str(transition.after)]]
            spells = Spells(np.arange(len(cohort)), now, end, np.zeros_like(at_risk), zero)
            drawn[at_risk] = _draw_times(
                model, hazard, theta, cohort, spells.where(at_risk), loadings, rng
            )
        first, which = times.min(axis=0), times.argmin(axis=0)
        for hazard, drawn in zip(model.hazards, times, strict=True):
            for name in hazard.transition.events:
                was_open = np.isfinite(drawn)
                last_chance[was_open, index[name]] = np.minimum(first, end)[was_open]
        moving = first < end
        reached = np.array([index[transition.events[0]] for transition in model.transitions])
        onset[moving, reached[which[moving]]] = now[moving] = first[moving]
    # An event that never became possible is followed for as long as any other.
    never_open = (last_chance == start[:, None]) & np.isinf(onset)
    time = np.where(never_open, last_chance.max(axis=1, keepdims=True), last_chance)
    return Outcome(model.events, np.isfinite(onset), time)


def _draw_times(
    model: Model,
    hazard: Hazard,
    theta: Floats,
    cohort: Cohort,
    spells: Spells,
    loadings: Floats,
    rng: np.random.Generator,
) -> Floats:
    """Draw an event time for each spell; one past its stop stands for no event."""
    n, width = len(spells.subject), (spells.stop - spells.start) / _CELLS
    edges = spells.stop[:, None] - width[:, None] * np.arange(_CELLS)[::-1]
    cuts = Breaks(np.repeat(spells.subject, _CELLS), edges.ravel())
    group = hazard.rows(cohort, spells, model.start_of_risk(cohort), hazard.power(theta), 0, [cuts])
    rows = RowStack([group], len(cohort), model.n_coordinates).at(theta)
    eta = rows.predictor + (rows.coordinates * loadings[group.subject]).sum(axis=1)
    cell = search_within(*cuts, group.subject, group.time, inclusive=False)
    mass = np.bincount(cell, rows.weight * np.exp(np.minimum(eta, 300)), n * _CELLS)
    total = np.cumsum(mass.reshape(n, _CELLS), axis=1)
    target = rng.exponential(size=(n, 1))
    crossed = np.clip(1 - (total - target) / np.maximum(mass.reshape(n, _CELLS), 1e-200), 0, 1)
    passed = np.where(total <= target, 1, crossed).sum(axis=1)
    return np.where(total[:, -1] > target[:, 0], spells.start + width * passed, spells.stop + 1)
