"""Observed against simulated marker values in the time before subjects leave."""

from __future__ import annotations

from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from skjm._data.cohort import Cohort
from skjm._data.landmark import first_exit
from skjm._data.outcome import Outcome, read_outcome
from skjm._data.tables import as_listed
from skjm._engine.inference import check_level
from skjm._engine.measurements import Measurements
from skjm._engine.posterior import Posterior
from skjm._engine.threads import chunks, serial_blas, thread_map
from skjm._engine.trajectories import LEVEL, effect_moments
from skjm._model.late_visits import values_after
from skjm._typing import Floats, Ints, Seed
from skjm.diagnostics._inputs import mixed_model, require_independent_residuals
from skjm.metrics._ranks import quantile_groups

MOST_SIMULATIONS = 10_000


def markers_before_dropout(
    estimator: Any,
    X: pd.DataFrame,
    y: Any,
    *,
    n_bins: int = 6,
    n_simulations: int = 200,
    level: float = 0.95,
    random_state: Seed = 0,
) -> pd.DataFrame:
    """Set observed beside simulated marker means, by the time left until the first event.

    Each subject keeps its covariates, visit times and event record. Its random effects are drawn
    given the event record alone, from the normal distribution with their mean and covariance, and
    then its marker values. Observed means outside the band show that the model misses how the
    marker behaves before people leave. A model without a link simulates no such behaviour.

    Parameters
    ----------
    estimator : mixed, joint or two-stage model
        With independent residuals, and no marker's last observed value in a hazard.
    X, y
        From :func:`skjm.from_long`.
    n_bins : int, default=6
        Bins of the time left, each with about as many visits, for each way of leaving.
    n_simulations : int, default=200
        At most 10,000.
    level : float, default=0.95
        The share of simulations inside the band, at each bin.
    random_state : int or Generator, default=0

    Returns
    -------
    DataFrame
        Indexed by (marker, exit, bin), where an exit is the first event or ``"censored"``: the
        mean ``time_left``, the number of ``values``, their mean ``observed``, and the mean
        ``simulated`` with ``lower`` and ``upper``.

    Examples
    --------
    >>> import skjm
    >>> tables = skjm.datasets.load_pbc()
    >>> X, y = skjm.from_long(*tables, id="id", time="year", events={"death": "years"})
    >>> model = skjm.JointModelEstimator("log(bili) ~ year", hazard="age").fit(X, y)
    >>> table = skjm.diagnostics.markers_before_dropout(model, X, y, n_simulations=20)
    >>> table.index.unique("exit").tolist()
    ['death', 'censored']
    """
    if not isinstance(n_simulations, Integral) or not 2 <= n_simulations <= MOST_SIMULATIONS:
        raise ValueError(f"n_simulations must be 2 to {MOST_SIMULATIONS:,}, not {n_simulations!r}.")
    tails = [(1 - check_level(level)) / 2, (1 + level) / 2]
    final, X = mixed_model(estimator, X)
    require_independent_residuals(final)
    _refuse_observed_values_in_hazards(final._model)
    cohort, rng = final._check(X, y, None), np.random.default_rng(random_state)
    outcome = cohort.outcome or read_outcome(y, cohort.ids)
    if cohort.outcome is None:
        _refuse_late_values(final._model, cohort, outcome)
    return _compare(final, cohort, outcome, n_bins, n_simulations, tails, rng)


def _compare(
    final: Any,
    cohort: Cohort,
    outcome: Outcome,
    n_bins: int,
    n_simulations: int,
    tails: list[float],
    rng: np.random.Generator,
) -> pd.DataFrame:
    model = final._model
    mean, root = _effects_given_events(final, cohort)
    (end, way), tables = _ways_of_leaving(outcome), {}
    cohort = replace(cohort, outcome=outcome).until(end)
    for marker in model.markers:
        seen, own = marker.observe(cohort), model.effects.of[marker.name]
        if not len(seen.visit):
            continue
        places = cohort.at_visits(seen.visit)
        left = end[seen.subject] - places.time
        cell, index = _bins(left, way[seen.subject], [*outcome.names, "censored"], n_bins)
        size, means = np.bincount(cell), []
        for _ in range(n_simulations):
            effects = mean[:, own] + np.einsum(
                "nab,nb->na", root[:, own], rng.standard_normal(mean.shape)
            )
            values = marker.draw(final._theta, places, effects[seen.subject], rng)
            means.append(np.bincount(cell, values) / size)
        columns = {"time_left": np.bincount(cell, left) / size, "values": size}
        columns |= {"observed": np.bincount(cell, seen.values) / size}
        columns |= {"simulated": np.mean(means, axis=0)}
        columns["lower"], columns["upper"] = np.quantile(means, tails, axis=0)
        tables[marker.name] = pd.DataFrame(columns, index)
    if not tables:
        raise ValueError("X has no marker values from before the first event.")
    return as_listed(pd.concat(tables, names=["marker"]))


def _refuse_late_values(model: Any, cohort: Cohort, outcome: Outcome) -> None:
    """Check for a mixed model, whose fit never saw ``y``, that it lines up with the visits."""
    cohort.at_visits(np.arange(len(cohort.visits.times))).refuse(
        values_after(cohort, [marker.parsed for marker in model.markers], outcome.end),
        "Follow-up ends before a marker value",
        "Check that X and y are in the same order and share their time's origin and unit, or "
        "remove those visits.",
    )


def _refuse_observed_values_in_hazards(model: Any) -> None:
    markers = {name for m in model.markers for name in (m.name, *m.response.variables)}
    for hazard in model.hazards:
        if used := sorted(markers & set(hazard.covariates.visit_level)):
            raise ValueError(
                f"The hazard of {hazard.name!r} holds the observed {used[0]!r}, so marker values "
                f"cannot be drawn given the events. Use event_frequencies(by={used[0]!r})."
            )


def _effects_given_events(final: Any, cohort: Cohort) -> tuple[Floats, Floats]:
    """Return the mean of each subject's random effects, and a root of their covariance."""

    def moments(part: Cohort) -> tuple[Floats, Floats]:
        unseen = Measurements(final._model, part, seen=False)
        posterior = Posterior(final._model, part, final._theta, LEVEL, measurements=unseen)
        return effect_moments(posterior, final._theta)

    with serial_blas():
        parts = thread_map(moments, chunks(cohort), final.n_jobs)
    mean, cov = map(np.concatenate, zip(*parts, strict=True))
    scale = np.sqrt(np.diagonal(cov, axis1=1, axis2=2))[..., None] + 1e-150  # frees it of units
    variances, axes = np.linalg.eigh(cov / scale / scale.swapaxes(1, 2))
    return mean, scale * (axes * np.sqrt(variances.clip(0))[:, None]) @ axes.swapaxes(1, 2)


def _ways_of_leaving(outcome: Outcome) -> tuple[Floats, Ints]:
    """Return when each subject left, and by which event; past the last one for censoring."""
    exits = first_exit(outcome, outcome.names, [])
    return exits.time, np.where(exits.ended, outcome.onset.argmin(axis=1), len(outcome.names))


def _bins(left: Floats, way: Ints, names: list[str], n_bins: int) -> tuple[Ints, pd.MultiIndex]:
    """Return each visit's cell, and the cells' (exit, bin) labels."""
    cell = np.empty(len(left), int)
    labels: list[tuple[str, int]] = []
    for j in np.unique(way):
        groups = quantile_groups(left[way == j], np.ones((way == j).sum()), n_bins)
        cell[way == j] = len(labels) + groups
        labels += [(names[j], each) for each in range(groups.max() + 1)]
    return cell, pd.MultiIndex.from_tuples(labels, names=["exit", "bin"])
