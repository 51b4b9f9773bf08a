"""The checks against closed forms, score equations, and simulations with a known model."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi2
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sksurv.nonparametric import kaplan_meier_estimator

import skjm
from skjm import diagnostics
from tests.studies import FAMILIES, study

TRUE = skjm.JointModelEstimator("y0 ~ t + x", hazard="x", baseline_hazard="weibull")


@pytest.fixture(scope="module")
def simulated():
    X, y, _ = study(3000, 0)
    return {link: clone(TRUE).set_params(link=link).fit(X, y) for link in ("value", "none")}, X, y


def test_mixed_model_residuals_equal_the_matrix_formula(pbc):
    model = skjm.LMMEstimator("log(bili) ~ year").fit(pbc[0])
    visits = pbc[0].loc[4, "visits"].to_frame()
    Z, noise = np.column_stack([np.ones(len(visits)), visits.year]), model.residual_sd_.iloc[0] ** 2
    precision = np.linalg.inv(
        Z @ model.random_effect_cov_.to_numpy() @ Z.T + noise * np.eye(len(Z))
    )
    residual = noise * precision @ (np.log(visits.bili) - Z @ model.params_.to_numpy()[:2])
    found = diagnostics.marker_residuals(model, pbc[0]).query("id == 4")
    np.testing.assert_allclose(found["residual"], residual, atol=1e-9)
    np.testing.assert_allclose(found["standardized"], residual / noise / np.diag(precision) ** 0.5)


def test_joint_residuals_meet_the_score_equations(pbc):
    # With a link to the random effects alone, the fixed effects' score is Σ x (y − E[m]).
    model = skjm.JointModelEstimator("log(bili) ~ year", hazard="age", link="random_effects")
    table = diagnostics.marker_residuals(model.fit(*pbc), *pbc)
    assert abs(table["residual"].mean()) < 1e-4
    assert abs((table["residual"] * table.index.get_level_values("time")).mean()) < 1e-3


def test_a_count_marker_has_pearson_residuals():
    X, y, _ = study(150, 0, families=["poisson"])
    model = clone(TRUE).set_params(marker=skjm.Marker("y0 ~ t", family=FAMILIES["poisson"]))
    table = diagnostics.marker_residuals(model.fit(X, y), X, y)
    alive = ~y["death"]  # for them, a prediction at the end of follow-up has all the evidence
    exact = model.predict_marker(X[alive], np.arange(8.0), landmark=y["death_time"][alive])
    table = table.reset_index().merge(exact.reset_index())
    mean = table["estimate"]
    assert (table["fitted"] / mean).mean() == pytest.approx(1, abs=0.02)
    assert ((table["fitted"] - mean).abs() < 5 * np.sqrt((mean + mean**2) / 400)).all()
    assert np.corrcoef(table["standardized"], (table["observed"] - mean) / mean**0.5)[0, 1] > 0.98


def test_a_value_that_is_all_but_certain_still_has_a_residual():
    X, y, _ = study(150, 0, families=["bernoulli"])
    model = clone(TRUE).set_params(marker=skjm.Marker("y0 ~ t + x", family="bernoulli"), random="1")
    table = diagnostics.marker_residuals(model.fit(X, y), X.assign(x=60), y)
    assert table["fitted"].median() == 0
    assert (np.sign(table["standardized"]) == np.sign(table["residual"])).all()


def test_without_a_link_the_expected_count_is_the_weibull_hazard_from_entry():
    X, y, _ = study(400, 0, late_entry=True)
    model = clone(TRUE).set_params(link="none", origin=0).fit(X, y)
    log_rate, log_shape, effect = model.params_["death"]
    shape = np.exp(log_shape)
    expected = np.exp(log_rate + effect * X["x"]) * (y["death_time"] ** shape - y["entry"] ** shape)
    found = diagnostics.martingale_residuals(model, X, y).loc["death"]
    np.testing.assert_allclose(found["expected"], expected, rtol=1e-4)
    gap = y["death"] - expected
    deviance = np.sign(gap) * np.sqrt(-2 * (gap + y["death"] * np.log(expected)))
    np.testing.assert_allclose(found["deviance"], deviance, atol=1e-3)


@pytest.mark.parametrize("baseline", ["weibull", "cox"])
def test_martingale_residuals_meet_the_score_equations(cohort, baseline):
    X, y = cohort
    options = {"structure": "illness-death", "link": "random_effects", "baseline_hazard": baseline}
    model = skjm.JointModelEstimator("cognition ~ t", hazard="age", **options).fit(X, y)
    table = diagnostics.martingale_residuals(model, X, y).join(X["age"])
    sums = table.assign(by_age=table.residual * table.age).groupby("transition", sort=False).sum()
    ill, dead = y["dementia"], y["death"]
    assert sums["observed"].tolist() == [ill.sum(), (dead & ~ill).sum(), (dead & ill).sum()]
    np.testing.assert_allclose(sums[["residual", "by_age"]], 0, atol=0.2)


def test_frequencies_are_kaplan_meier_beside_the_mean_prediction(pbc, pbc_model):
    table = diagnostics.event_frequencies(pbc_model, *pbc, times=[0, 2, 6], by="female")
    X, y = skjm.at_landmark(*pbc, 2)
    women = (X["female"] == 1).to_numpy()
    times, survival = kaplan_meier_estimator(y["death"][women], y["years"][women])
    risk = pbc_model.predict(X[women], landmark=2, window=4).mean()
    expected = [women.sum(), risk, 1 - survival[times <= 6][-1]]
    np.testing.assert_allclose(table.loc[(2, 6, 1)][:3], expected)


def test_history_groups_use_no_later_value(pbc, pbc_model):
    X = skjm.at_landmark(*pbc, 2)[0]
    last = skjm.to_long(X).groupby("id")["chol"].last()
    table = diagnostics.event_frequencies(pbc_model, *pbc, times=[2, 5], by="chol").loc[2, 5]
    assert table.loc["no value yet", "at_risk"] == last.isna().sum()
    top = X.loc[last.nlargest(int(table.loc["high", "at_risk"])).index]
    risk = pbc_model.predict(top, landmark=2, window=3).mean()
    assert table.loc["high", "predicted"] == pytest.approx(risk)


def test_a_visit_level_column_of_levels_groups_by_the_last_one(pbc_model):
    visits, subjects = skjm.datasets.load_pbc()
    visits["liver"] = visits["hepato"].map({0: "normal", 1: "large"})
    X, y = skjm.from_long(visits, subjects, id="id", time="year", events={"death": "years"})
    last = skjm.to_long(skjm.at_landmark(X, y, 2)[0]).groupby("id")["liver"].last()
    table = diagnostics.event_frequencies(pbc_model, X, y, times=[2, 5], by="liver").loc[2, 5]
    assert table["at_risk"].to_dict() == last.value_counts().to_dict()


@pytest.mark.parametrize("by", ["y0", "value", "slope"])
def test_frequencies_by_history_pass_the_true_model_and_fail_one_without_a_link(simulated, by):
    models, X, y = simulated
    chi_squared = {}
    for link, model in models.items():
        table = diagnostics.event_frequencies(model, X, y, by=by)
        errors = (table["observed"] - table["predicted"]) / (table["upper"] - table["lower"]) * 3.92
        chi_squared[link] = (errors**2).sum()
    assert chi_squared["value"] < chi2.ppf(0.999, len(table))
    assert chi_squared["none"] > 10 * len(table)


def test_simulated_markers_pass_the_true_model_and_fail_one_without_a_link(simulated):
    models, X, y = simulated
    distance = {}
    for link, model in (models | {"mixed": skjm.LMMEstimator("y0 ~ t + x").fit(X)}).items():
        table = diagnostics.markers_before_dropout(model, X, y, n_simulations=60)
        sd = (table["upper"] - table["lower"]) / 3.92
        distance[link] = ((table["observed"] - table["simulated"]) / sd).abs()
    assert distance["value"].max() < 3.5
    assert min(distance["none"].median(), distance["mixed"].median()) > 7
    assert table["values"].sum() == len(skjm.to_long(X))


def test_the_band_has_the_width_of_a_mean_of_independent_values(pbc):
    X, y = pbc
    model = skjm.LMMEstimator("albumin ~ 1", random="1").fit(X)
    first = skjm.at_landmark(X, y, 0)
    table = diagnostics.markers_before_dropout(model, *first, n_bins=1, n_simulations=1000)
    sd = np.sqrt(model.random_effect_cov_.iloc[0, 0] + model.residual_sd_.iloc[0] ** 2)
    width = 2 * 1.96 * sd / np.sqrt([140, 172])
    np.testing.assert_allclose(table["upper"] - table["lower"], width, rtol=0.1)


def test_checks_look_through_a_pipeline_and_are_seeded(pbc, pbc_model):
    X, y = pbc
    scale = skjm.make_subject_transformer((StandardScaler(), ["age"]))
    piped = make_pipeline(scale, clone(pbc_model)).fit(X, y)
    for name in diagnostics.__all__:
        options = {"n_simulations": 5} if name == "markers_before_dropout" else {}
        tables = [getattr(diagnostics, name)(each, X, y, **options) for each in (piped, pbc_model)]
        pd.testing.assert_frame_equal(*tables, atol=5e-3)


def test_mistakes_are_named(pbc, pbc_model):
    X, y = pbc
    carried = clone(pbc_model).set_params(hazard="log(bili)", link="none").fit(X, y)
    with pytest.raises(ValueError, match="holds the observed 'bili'"):
        diagnostics.markers_before_dropout(carried, X, y)
    with pytest.raises(ValueError, match="2 to 10,000"):
        diagnostics.markers_before_dropout(pbc_model, X, y, n_simulations=10**6)
    with pytest.raises(ValueError, match="same order"):
        diagnostics.martingale_residuals(pbc_model, X, y[::-1])
    mixed = skjm.LMMEstimator("bili ~ year").fit(X)
    with pytest.raises(ValueError, match="Follow-up ends before a marker value"):
        diagnostics.markers_before_dropout(mixed, X, y[::-1])
    with pytest.raises(TypeError, match="no events"):
        diagnostics.martingale_residuals(mixed, X, y)
    for check in (diagnostics.marker_residuals, diagnostics.markers_before_dropout):
        with pytest.raises(ValueError, match="needs residual='independent'"):
            check(mixed.set_params(residual="ar1"), X, y)
    with pytest.raises(ValueError, match="Did you mean 'slope'"):
        diagnostics.event_frequencies(pbc_model, X, y, by="slop")
    with pytest.raises(ValueError, match="the limit is 20"):
        diagnostics.event_frequencies(pbc_model, X, y, by="age")
