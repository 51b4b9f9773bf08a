"""Unstructured and AR(1) residuals against nlme and against dense normal algebra."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal
from sklearn.exceptions import ConvergenceWarning

import skjm
from skjm import LMMEstimator
from skjm._data.cohort import check_cohort
from tests.trials import FORMULA, WEEKS, nest, tables, trial_tables, wide

MODELS = [{"residual": "unstructured"}, {"residual": "ar1", "random": "1"}]


@pytest.fixture(scope="module")
def data():
    visits, subjects = trial_tables(120, 1, previous=0.8)
    return visits.drop(visits.index[5::17]), subjects


@pytest.fixture(scope="module", params=MODELS, ids=["unstructured", "ar1"])
def model(request, data):
    return pickle.loads(pickle.dumps(LMMEstimator(FORMULA, **request.param).fit(nest(*data)[0])))


def moments(model, arm):
    """The mean and covariance at all weeks, from the reported parameters."""
    p = model.params_["score"]
    mean = p["Intercept"] + p["arm"] * arm + (p["week"] + p["week:arm"] * arm) * WEEKS
    if model.residual == "unstructured":
        return mean, model.residual_cov_.to_numpy()
    serial = p["residual_sd"] ** 2 * p["corr"] ** abs(WEEKS[:, None] - WEEKS)
    return mean, serial + model.random_effect_cov_.iloc[0, 0]


@pytest.mark.parametrize(
    ("options", "irregular", "expected"),
    [  # nlme 3.1-162 (corSymm with varIdent, corAR1, corCAR1): log-likelihood, week:arm, its SE
        (MODELS[0], False, [-501.2375, 0.2042476, 0.08887949]),
        ({**MODELS[0], "reml": False}, False, [-495.4337, 0.2032754, None]),
        ({"residual": "ar1", "random": "0"}, False, [-520.9301, 0.1541981, 0.1017219]),
        (MODELS[1], False, [-513.0955, 0.1721694, 0.07890728]),
        (MODELS[1], True, [-513.1582, 0.1644235, 0.07271171]),
    ],
)
def test_matches_nlme(data, options, irregular, expected):
    visits, subjects = data
    week = visits["week"] + irregular * (visits["id"] % 7) * 0.031 * visits["week"] ** 2 / 4
    model = LMMEstimator(FORMULA, **options).fit(nest(visits.assign(week=week), subjects)[0])
    row = model.contrast("week:arm").iloc[0]
    assert model.log_likelihood_ == pytest.approx(expected[0], abs=2e-4)
    assert row["estimate"] == pytest.approx(expected[1], rel=3e-4)
    # gls inflates the standard errors of a maximum-likelihood fit, so those are not compared.
    assert expected[2] is None or row["se"] == pytest.approx(expected[2], rel=3e-4)


def test_matches_the_reference_mmrm(reference):
    case = reference.values["mmrm_antidepressant"]
    X, _ = skjm.from_long(*reference.tables("antidepressant"), id="id", time="week")
    effect = {"therapy[T.PLACEBO]": 1, "C(week)[T.6]:therapy[T.PLACEBO]": 1}
    row = LMMEstimator(**case["model"]).fit(X).contrast(effect).iloc[0]
    assert_allclose(row[["estimate", "se"]], case["placebo_minus_drug_at_week_6"], atol=1e-4)


def test_a_saturated_model_of_complete_data_is_the_t_test():
    values, arm = np.random.default_rng(0).normal(size=(20, 3)).cumsum(axis=1), np.arange(20) % 2
    X, _ = nest(*tables(values, arm=arm))
    model = LMMEstimator("score ~ C(week) * arm", residual="unstructured").fit(X)
    row = model.contrast("arm").iloc[0]
    pooled = (values[arm == 0, 0].var(ddof=1) + values[arm == 1, 0].var(ddof=1)) / 2
    assert_allclose(row[["se", "df"]], [np.sqrt(pooled / 5), 18], rtol=1e-3)


@pytest.mark.parametrize("reml", [False, True])
def test_derivatives_match_finite_differences(model, data, reml):
    cohort = check_cohort(nest(*data)[0], None, 1 + np.arange(120) % 3)
    likelihood, theta = model._likelihood(model._model, cohort), model._theta + 0.05
    at, steps = likelihood(theta, reml=reml), 1e-5 * np.eye(len(theta))
    pairs = [(likelihood(theta + s, reml=reml), likelihood(theta - s, reml=reml)) for s in steps]
    assert_allclose(at.gradient, [(a.value - b.value) / 2e-5 for a, b in pairs], atol=1e-4)
    assert_allclose(at.hessian, [(a.gradient - b.gradient) / 2e-5 for a, b in pairs], atol=1e-3)


def test_score_and_predictions_are_those_of_the_normal_distribution(model, data):
    X, _ = nest(*data)
    total, expected, spread, effects = 0, [], [], []
    for values, arm in zip(wide(X).to_numpy(), X["arm"], strict=True):
        (mean, cov), seen = moments(model, arm), ~np.isnan(values)
        if seen.any():
            total += multivariate_normal(mean[seen], cov[seen][:, seen]).logpdf(values[seen])
        seen &= WEEKS <= 2
        inverse = np.linalg.inv(cov[seen][:, seen])
        expected.append(mean[4] + cov[4, seen] @ inverse @ (values - mean)[seen])
        spread.append(cov[4, 4] - cov[4, seen] @ inverse @ cov[seen, 4])
        effects.append((inverse @ (values - mean)[seen]).sum() * np.diag(model.random_effect_cov_))
    assert model.score(X) == pytest.approx(total / len(X))
    assert model.log_likelihood(X, params=model.params_) == pytest.approx(total)
    assert_allclose(model.predict(X, landmark=2, window=2), expected)
    assert_allclose(model.predict(X.iloc[[7]], landmark=2, window=2), expected[7])
    assert_allclose(model.predict_random_effects(X, landmark=2), effects, atol=1e-12)
    band = model.predict_marker(X, [4], landmark=2, interval=0.95, n_draws=20)
    ratio = (band["upper"] - band["estimate"]) / 1.96 / np.sqrt(spread)
    assert 0.97 < ratio.min() < ratio.median() < 1.1  # a little wider, for the parameters


def test_simulated_values_have_the_fitted_covariance(model):
    X, _ = nest(*tables(np.zeros((20_000, 5)), arm=1))
    values, (mean, cov) = wide(model.simulate(X, random_state=0)[0]), moments(model, 1)
    assert_allclose(values.mean(), mean, atol=0.05)
    assert_allclose(values.cov(), cov, atol=0.08)


def test_imputed_values_have_the_conditional_distribution(model):
    values = np.tile([1.0, np.nan, -1.0, np.nan, np.nan], (20_000, 1))
    X, _ = nest(*tables(values, arm=1))
    certain = pickle.loads(pickle.dumps(model))
    certain._covariance *= 0
    drawn = wide(next(skjm.sensitivity.impute(certain, X, schedule=WEEKS))).to_numpy()
    (mean, cov), seen = moments(model, 1), ~np.isnan(values[0])
    gain = cov[:, seen] @ np.linalg.inv(cov[seen][:, seen])
    assert_allclose(drawn.mean(axis=0), mean + gain @ (values[0] - mean)[seen], atol=0.04)
    assert_allclose(np.cov(drawn.T), cov - gain @ cov[seen], atol=0.06)


@pytest.mark.parametrize("options", MODELS)
def test_units_order_and_weights_do_not_matter(data, options):
    visits, subjects = data
    model = LMMEstimator(FORMULA, standard_errors="sandwich", **options)
    expected = model.fit(nest(*data)[0], None, 1 + (subjects["id"] < 30)).contrast("week:arm")
    visits, subjects = (
        pd.concat([t, t[t["id"] < 30].assign(id=t["id"] + 1000)]).sample(frac=1, random_state=0)
        for t in data
    )
    visits = visits.assign(week=visits["week"] * 168, score=visits["score"] * 1e6 + 1e10)
    found = model.fit(nest(visits, subjects)[0]).contrast("week:arm")
    assert_allclose(found.iloc[0, :2] * 168 / 1e6, expected.iloc[0, :2], rtol=1e-4)


def test_negative_correlation_is_found_on_a_grid_and_is_a_boundary_off_it():
    rng = np.random.default_rng(0)
    values = rng.multivariate_normal(np.zeros(5), (-0.4) ** abs(WEEKS[:, None] - WEEKS), 400)
    model = LMMEstimator("score ~ week", random="0", residual="ar1")
    assert model.fit(nest(*tables(values))[0]).params_["score", "corr"] == pytest.approx(
        -0.4, abs=0.06
    )
    model.fit(nest(*tables(values, np.array([0, 1, 2.3, 2.9, 4.4])))[0])
    assert model.converged_
    assert [finding.kind for finding in model.findings_] == ["boundary"]
    assert model.contrast("week")["se"].notna().all()


@pytest.mark.parametrize(
    ("options", "edit", "message"),
    [
        ({"residual": "unstructured", "random": "1"}, None, "random='0'"),
        ({"residual": "unstructred"}, None, "Did you mean"),
        (MODELS[0], lambda v: v.assign(week=v["week"] + v["id"] / 1000), "at most 25 occasions"),
        (
            MODELS[0],
            lambda v: v.assign(score=v["score"] * (v["week"] > 0)),
            "does not vary at week 0",
        ),
        (MODELS[1], lambda v: pd.concat([v, v.iloc[:1]]), r"are two for 1 subject \(first: id 0"),
        (
            MODELS[1],
            lambda v: pd.concat([v] * 3).assign(
                id=lambda t: np.arange(len(t)) // 1010, week=lambda t: np.arange(len(t))
            ),
            "over 1,000",
        ),
    ],
)
def test_bad_input_is_refused(data, options, edit, message):
    visits, subjects = data
    with pytest.raises(ValueError, match=message):
        LMMEstimator(FORMULA, **options).fit(nest(edit(visits) if edit else visits, subjects)[0])


def test_an_unstructured_residual_predicts_only_at_its_occasions(data):
    X, _ = nest(*data)
    with pytest.raises(ValueError, match="exists only where 'week' is one of"):
        LMMEstimator(FORMULA, **MODELS[0]).fit(X).predict(X, landmark=1, window=0.5)


def test_times_that_differ_by_rounding_are_one_occasion(data):
    visits, subjects = data
    week = np.where(visits["id"] % 2, visits["week"] * 0.1, visits["week"] / 10)
    assert len(set(week)) > 5
    model = LMMEstimator(FORMULA, **MODELS[0])
    expected = model.fit(nest(*data)[0]).residual_cov_
    assert_allclose(
        model.fit(nest(visits.assign(week=week), subjects)[0]).residual_cov_, expected, rtol=1e-4
    )


def test_the_interval_of_a_correlation_is_fishers():
    values = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.95], [0.95, 1]], 12)
    model = LMMEstimator("score ~ C(week)", **MODELS[0]).fit(nest(*tables(values))[0])
    z, margin = np.arctanh(np.corrcoef(values.T)[0, 1]), 1.96 / np.sqrt(11)
    row = model.variance_table().loc["score"].loc["corr(0, 1)"]
    assert_allclose(row[["lower", "upper"]], np.tanh([z - margin, z + margin]), rtol=1e-3)


def test_a_singular_unstructured_covariance_is_a_failure():
    values = np.random.default_rng(0).normal(size=(8, 1)) * [1, -0.2]
    with pytest.warns(ConvergenceWarning) as caught:
        model = LMMEstimator("score ~ 1", **MODELS[0]).fit(nest(*tables(values))[0])
    assert "covariance is singular" in str(caught[-1].message)
    assert model.coef_table()["se"].isna().all()


def test_a_weight_of_two_counts_twice_towards_the_distance_of_the_correlation(data):
    visits, subjects = data
    X, _ = nest(visits.assign(week=visits["week"] * (1 + visits["id"] / 50)), subjects)
    weights = 1 + (np.arange(120) < 50)
    model = LMMEstimator(FORMULA, residual="ar1", random="0")
    listed = model.fit(X.iloc[np.repeat(np.arange(120), weights)]).params_
    assert_allclose(model.fit(X, None, weights).params_, listed, rtol=1e-4)
