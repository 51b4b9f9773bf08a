"""What is left of the markers and the events once the model has had its say."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from skjm._data.cohort import Cohort, Places
from skjm._data.tables import as_listed
from skjm._engine.posterior import Posterior
from skjm._engine.threads import chunks, serial_blas, thread_map
from skjm._engine.trajectories import LEVEL, random_effects
from skjm._model.markers import MarkerModel
from skjm._model.transitions import spells
from skjm._typing import Floats
from skjm.diagnostics._inputs import mixed_model, require_independent_residuals

_DRAWS = 400


def marker_residuals(estimator: Any, X: pd.DataFrame, y: Any = None) -> pd.DataFrame:
    """Return each marker value with its fitted value and residual.

    The random effects are each subject's posterior means given all its visits and, in a joint
    model, its event record.

    Parameters
    ----------
    estimator : mixed, joint or two-stage model
        With independent residuals.
    X, y
        From :func:`skjm.from_long`. A mixed model needs no ``y``.

    Returns
    -------
    DataFrame
        Indexed by (marker, id, time), for the values that the likelihood uses: ``observed``,
        ``fitted``, their difference ``residual``, and ``standardized``, which has unit variance
        under the model. For a marker that is not Gaussian, the last is a Pearson residual, and
        its mean and variance come from 400 seeded draws. Ordinal levels count 0, 1, ...

    Examples
    --------
    >>> import skjm
    >>> X, _ = skjm.from_long(*skjm.datasets.load_pbc(), id="id", time="year")
    >>> model = skjm.LMMEstimator("log(bili) ~ year").fit(X)
    >>> skjm.diagnostics.marker_residuals(model, X).shape
    (1945, 4)
    """
    final, X = mixed_model(estimator, X)
    require_independent_residuals(final)
    model, theta, cohort = final._model, final._theta, final._check(X, y, None)
    with serial_blas():
        means, covariances = random_effects(model, theta, cohort, final.n_jobs)
    tables = {}
    for marker in model.markers:
        seen, own = marker.observe(cohort), model.effects.of[marker.name]
        places, effects = cohort.at_visits(seen.visit), means[seen.subject, own]
        cov = covariances[seen.subject, own, own]
        uncertain = np.einsum("na,nab,nb->n", seen.random, cov, seen.random)
        fitted = seen.fixed @ theta[marker.columns] + (seen.random * effects).sum(axis=1)
        if not marker.family.has_rows:
            # Var(y − fitted) = σ² − z'Vz: the fitted value has moved towards the observed one.
            variance = final.residual_sd_[marker.name] ** 2 - uncertain
        else:
            fitted, variance = _drawn_moments(marker, theta, places, fitted, np.sqrt(uncertain))
            # The draws may never show a rare value, and then have no variance at all.
            variance = np.maximum(variance, (seen.values - fitted) ** 2 / _DRAWS)
        residual = seen.values - fitted
        columns = {"observed": seen.values, "fitted": fitted, "residual": residual}
        columns["standardized"] = residual / np.sqrt(np.where(variance > 0, variance, np.inf))
        index = pd.MultiIndex.from_arrays([cohort.ids[seen.subject], places.time])
        tables[marker.name] = pd.DataFrame(columns, index)
    return as_listed(pd.concat(tables)).rename_axis(["marker", cohort.ids.name or "id", "time"])


def _drawn_moments(
    marker: MarkerModel, theta: Floats, places: Places, mean: Floats, sd: Floats
) -> tuple[Floats, Floats]:
    """Return a measurement's mean, and its variance given a predictor that is itself uncertain."""
    rng, moments = np.random.default_rng(0), np.zeros((2, len(places)))
    for _ in range(_DRAWS // 2):
        predictor = mean + sd * rng.standard_normal(len(mean))
        one, other = (marker.family.draw(predictor, theta[marker.own], places, rng) for _ in "ab")
        moments += [one + other, (one - other) ** 2]
    return moments[0] / _DRAWS, moments[1] / _DRAWS


def martingale_residuals(estimator: Any, X: pd.DataFrame, y: Any) -> pd.DataFrame:
    """Return each subject's observed and expected number of events.

    The expected number is the cumulative hazard over the time at risk, from entry on, averaged
    over the random effects given all the subject's data. A trend in the residuals against a
    covariate means that the hazard lacks it, or has it in the wrong form.

    Parameters
    ----------
    estimator : joint model
    X, y
        From :func:`skjm.from_long`.

    Returns
    -------
    DataFrame
        Indexed by (transition, id), for the subjects at risk of each: ``observed``, ``expected``,
        their difference ``residual``, and the more symmetric ``deviance`` residual.

    Examples
    --------
    >>> import skjm
    >>> tables = skjm.datasets.load_pbc()
    >>> X, y = skjm.from_long(*tables, id="id", time="year", events={"death": "years"})
    >>> model = skjm.JointModelEstimator("log(bili) ~ year", hazard="age").fit(X, y)
    >>> skjm.diagnostics.martingale_residuals(model, X, y)[["observed", "expected"]].sum().round()
    observed    140.0
    expected    140.0
    dtype: float64
    """
    final, X = mixed_model(estimator, X)
    if not final._model.hazards:
        raise TypeError("Martingale residuals need a joint model; a mixed model has no events.")
    cohort = final._check(X, y, None)
    with serial_blas():
        parts = thread_map(lambda part: _counts(final, part), chunks(cohort), final.n_jobs)
    tables = {name: pd.concat([part[name] for part in parts]) for name in parts[0]}
    table = pd.concat(tables, names=["transition", cohort.ids.name or "id"])
    observed, expected = table["observed"], table["expected"]
    residual = observed - expected
    deviance = -2 * (residual + observed * np.log(np.maximum(expected, 1e-300)))
    return table.assign(residual=residual, deviance=np.sign(residual) * np.sqrt(deviance.clip(0)))


def _counts(final: Any, cohort: Cohort) -> dict[str, pd.DataFrame]:
    model, theta = final._model, final._theta
    origin = model.start_of_risk(cohort)
    entry = origin if cohort.events.entry is None else cohort.events.entry
    at_risk = [spells(transition, cohort.events, entry) for transition in model.transitions]
    groups = [  # the events are evidence already, so these rows hold the time at risk alone
        hazard.rows(
            cohort, own._replace(event=np.zeros_like(own.event)), origin, hazard.power(theta), LEVEL
        )
        for hazard, own in zip(model.hazards, at_risk, strict=True)
    ]
    posterior = Posterior(model, cohort, theta, LEVEL, groups)
    by_row, slices = posterior.expect(theta).row_mean, posterior.stack.slices[-len(groups) :]
    tables = {}
    for hazard, own, group, rows in zip(model.hazards, at_risk, groups, slices, strict=True):
        expected = np.bincount(group.subject, by_row[rows], len(cohort))[own.subject]
        columns = {"observed": own.event.astype(float), "expected": expected}
        tables[hazard.name] = pd.DataFrame(columns, cohort.ids[own.subject])
    return tables
