"""GEE, mixed and two-stage models of small random trials, against dense matrix algebra."""

import warnings
from types import SimpleNamespace

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal
from sksurv.linear_model import CoxPHSurvivalAnalysis

import skjm
from tests.properties import fits, seeded

COLUMNS = {"y ~ t * x": 4, "y ~ t + x": 3, "y ~ t": 2, "y ~ 1": 1}


def one_of(*choices):
    return st.sampled_from(choices)


@st.composite
def trials(draw, jitters=(0, 0.4)):
    """Draw matrices of subjects by planned visits, with gaps, dropout and death, and nest them."""
    rng = np.random.default_rng(draw(st.integers(0, 2**31)))
    n, size = draw(one_of(40, 80, 12, 4, 2)), draw(one_of(4, 6, 2, 1))
    unit, factor = draw(one_of(1.0, 365.0, 1e-3)), draw(one_of(1.0, 1e5))
    steps = np.arange(size) + draw(one_of(*jitters)) * rng.random((n, size))
    b = rng.normal(size=(n, 2)) * [draw(one_of(1, 0, 30)), draw(one_of(0.3, 0))]
    serial = draw(one_of(0.0, 0.6, -0.6)) ** abs(np.arange(size)[:, None] - np.arange(size))
    values = b[:, :1] + b[:, 1:] * steps + rng.multivariate_normal(np.zeros(size), serial, n)
    death, leaves = rng.exponential([[draw(one_of(6, 2))], [draw(one_of(5, 1.5))]], (2, n))
    seen = (steps < np.minimum(death, leaves)[:, None]) & (
        rng.random((n, size)) > draw(one_of(0, 0.2))
    )
    x, t = rng.integers(0, 2, n), steps * unit
    values = np.where(seen, values * factor, np.nan)
    visits = pd.DataFrame({"id": np.repeat(range(n), size), "t": t.ravel(), "y": values.ravel()})
    subjects = pd.DataFrame(
        {"id": range(n), "x": x, "dead": death < 6, "end": death.clip(0, 6) * unit}
    )
    X, y = skjm.from_long(visits, subjects, id="id", time="t", events={"dead": "end"})
    formula, ones = draw(one_of(*COLUMNS)), np.ones_like(t)
    design = np.stack([ones, t, ones * x[:, None], t * x[:, None]], axis=2)[..., : COLUMNS[formula]]
    weights = rng.integers(0, 3, n) + (np.arange(n) == 0) if draw(st.booleans()) else np.ones(n)
    return SimpleNamespace(
        X=X, y=y, weights=weights, formula=formula, design=design, values=values, t=t, unit=unit
    )


def staying_weights(trial):
    """Return one over the product of the shares who stayed, of those alive for the next visit."""
    seen, w = ~np.isnan(trial.values), trial.weights
    returns = np.cumsum(seen[:, ::-1], axis=1)[:, ::-1] > 0
    alive = trial.t < np.where(trial.y["dead"], trial.y["end"], np.inf)[:, None]
    inflation = np.ones(seen.shape)
    for j in range(1, seen.shape[1]):
        deciding = seen[:, j - 1] & alive[:, j]
        if stayed := w @ (deciding & returns[:, j]):
            inflation[deciding, j:] *= w @ deciding / stayed
    return inflation * seen


@seeded(80)
@given(st.data(), one_of("independence", "exchangeable", "ar1"), st.booleans())
def test_gee_solves_its_equations(data, correlation, weighted):
    trial = data.draw(trials(jitters=(0,)) if weighted else trials())
    schedule = skjm.sensitivity.Schedule(trial.t[0], follow_up=6 * trial.unit)
    options = {"dropout": "1", "schedule": schedule, "terminal": "dead"} if weighted else {}
    model = skjm.GEEEstimator(trial.formula, correlation=correlation, **options)
    if not fits(model, trial.X, trial.y, trial.weights):
        return
    seen = ~np.isnan(trial.values)
    inflation = staying_weights(trial) if weighted else seen
    planned = (
        trial.t[0] < np.where(trial.y["dead"], trial.y["end"], np.inf)[trial.weights > 0].max()
    )
    residuals = np.nan_to_num(trial.values - trial.design @ model.params_.to_numpy())
    slope, scores = 0, np.zeros((len(seen), trial.design.shape[2]))
    for i in np.flatnonzero(trial.weights):
        rows = np.flatnonzero(planned if weighted else seen[i])
        lag = abs(np.arange(len(rows))[:, None] - np.arange(len(rows)))
        working = model.correlation_ ** (lag if correlation == "ar1" else lag > 0)
        left = np.linalg.solve(working, trial.design[i, rows]).T * inflation[i, rows]
        slope, scores[i] = (
            slope + trial.weights[i] * left @ trial.design[i, rows],
            left @ residuals[i, rows],
        )
    bread, table = np.linalg.inv(slope), model.coef_table()
    natural = model.residual_sd_.iloc[0] / np.abs(trial.design).max(axis=(0, 1))
    assert_allclose(bread @ (trial.weights @ scores) / natural, 0, atol=1e-4)
    given_se = table["se"].notna().to_numpy()
    assert given_se.all() or any("none is given" in each.message for each in model.findings_)
    plain = np.sqrt(trial.weights @ (scores @ bread.T) ** 2)
    excess = ((table["se"] - plain) / natural)[given_se]
    assert (excess < 1e-4).all()  # estimating the weights can only lower an error
    assert weighted or (excess > -1e-4).all()
    assert np.isfinite(model.predict(trial.X, landmark=trial.unit, window=trial.unit)).all()


def covariance(model, t):
    """Return the covariance of the values at some times, from the reported parameters."""
    if model.residual == "unstructured":
        return model.residual_cov_.loc[t, t].to_numpy()
    effects, serial = model.random_effect_cov_.to_numpy(), np.eye(len(t))
    if model.residual == "ar1":
        steps, rho = abs(t[:, None] - t) / model._model.step, model.params_["y", "corr"]
        serial = rho ** (steps.round() if rho < 0 else steps)
    random = np.column_stack([np.ones(len(t)), t])[:, : len(effects)]
    return random @ effects @ random.T + model.residual_sd_.iloc[0] ** 2 * serial


@seeded(70)
@given(
    st.data(), one_of("ar1", "unstructured", "independent"), one_of("1", "0", "auto"), st.booleans()
)
def test_a_mixed_model_is_generalised_least_squares(data, residual, random, reml):
    by_occasion = residual == "unstructured"
    trial = data.draw(trials(jitters=(0,)) if by_occasion else trials())
    model = skjm.LMMEstimator(
        trial.formula, residual=residual, random="auto" if by_occasion else random, reml=reml
    )
    if not fits(model, trial.X, None, trial.weights):
        return
    table = model.coef_table()
    assert np.isfinite(table.to_numpy()[:, :5]).all()
    assert (table["df"] > 0).all()
    total, information, score = 0, 0, 0
    for t, values, design, w in zip(
        trial.t, trial.values, trial.design, trial.weights, strict=True
    ):
        if w and (seen := ~np.isnan(values)).any():
            cov, design = covariance(model, t[seen]), design[seen]
            errors = values[seen] - design @ table["estimate"]
            total += w * multivariate_normal(cov=cov).logpdf(errors)
            left = w * np.linalg.solve(cov, design).T
            information, score = information + left @ design, score + left @ errors
    restriction = (len(table) * np.log(2 * np.pi) - np.linalg.slogdet(information)[1]) / 2
    assert_allclose(model.log_likelihood_, total + reml * restriction, atol=0.01)
    inverse = np.linalg.inv(information)
    assert_allclose(table["se"], np.sqrt(np.diag(inverse)), rtol=1e-3)
    assert_allclose(inverse @ score / table["se"], 0, atol=0.01)
    assert_allclose(
        model.score(trial.X, None, trial.weights) * trial.weights.sum(), total, atol=1e-4
    )
    spreads = model.variance_table()["estimate"].filter(like="residual_sd").index
    for factor in (0.9, 1.1) if not reml else ():  # it is a maximum
        moved = model.params_[spreads] * factor
        assert model.log_likelihood(trial.X, None, trial.weights, params=moved) < total + 0.01


@seeded(40)
@given(
    trials(), one_of("auto", "1", "0"), one_of("1", "x"), one_of(1.0, 0.0, 3.0), one_of(2.0, 20.0)
)
def test_a_two_stage_model_is_a_cox_model_of_the_best_linear_predictions(
    trial, random, hazard, landmark, window
):
    landmark, window = landmark * trial.unit, window * trial.unit
    mixed = skjm.LMMEstimator("y ~ t", random=random)
    model = skjm.TwoStageEstimator(
        mixed, CoxPHSurvivalAnalysis(1.0), landmark=landmark, window=window, hazard=hazard
    )
    if not fits(model, trial.X, trial.y, trial.weights):
        return
    mixed, lines = model.mixed_model_, np.zeros((len(trial.t), 2))
    effects, beta = mixed.random_effect_cov_.to_numpy(), mixed.params_.to_numpy()[:2]
    for line, t, values in zip(lines, trial.t, trial.values, strict=True):
        known = ~np.isnan(values) & (t <= landmark)
        design = np.column_stack([np.ones(known.sum()), t[known]])
        pull = np.linalg.solve(covariance(mixed, t[known]), values[known] - design @ beta)
        line[: len(effects)] = effects @ design[:, : len(effects)].T @ pull
    columns = {"x": trial.X["x"], "value": lines @ [1, landmark], "slope": lines[:, 1]}
    features = np.column_stack([columns[name] for name in model.terms_])
    rows = np.repeat(
        np.arange(len(lines)), (trial.weights * (trial.y["end"] > landmark)).astype(int)
    )
    features = (features - features[rows].mean(axis=0)) / features[rows].std(axis=0)
    curves = (
        CoxPHSurvivalAnalysis(1.0)
        .fit(features[rows], trial.y[rows])
        .predict_survival_function(features[rows])
    )
    horizon = min(landmark + window, curves[0].x[-1])
    expected = [1 - each(horizon) if horizon >= each.x[0] else 0 for each in curves]
    assert_allclose(model.predict(trial.X)[rows], expected, atol=2e-3)
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", "Follow-up ends|The .* is undefined")
        at = {"landmark": landmark, "window": window, "sample_weight": trial.weights}
        row = skjm.metrics.evaluate(model, trial.X, trial.y, **at).iloc[0]
    assert row.isna().sum() == sum("is undefined" in str(each.message) for each in caught)
    assert row["at_risk"] == len(rows)
