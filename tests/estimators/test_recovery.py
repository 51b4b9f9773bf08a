"""Fits against the known truth of simulated studies, and against simpler models they contain."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize
from sksurv.linear_model import CoxPHSurvivalAnalysis

import skjm
from tests.studies import FAMILIES, errors_in_se, study

WEIBULL = {"hazard": "x", "baseline_hazard": "weibull"}


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_recovers_its_truth(family):
    X, y, truth = study(1500, 0, families=[family])
    model = skjm.JointModelEstimator(skjm.Marker("y0 ~ t + x", family=FAMILIES[family]), **WEIBULL)
    errors = errors_in_se(model.fit(X, y), truth)
    assert len(errors) == len(truth)
    assert errors.abs().max() < 3.5


@pytest.mark.parametrize("loadings", [{"death": 1.0}, {"a": 1.0, "b": -0.6}], ids=["one", "shared"])
def test_a_frailty_is_recovered_at_3000_subjects(loadings):
    X, y, truth = study(3000, 0, frailty=loadings)
    model = skjm.JointModelEstimator(
        "y0 ~ t + x",
        link="value + frailty",
        structure=[skjm.Transition(name) for name in loadings],
        **WEIBULL,
    ).fit(X, y)
    assert errors_in_se(model, truth).abs().max() < 3.5
    assert model.coef_table().xs("frailty", level="term").p.iloc[0] < 0.01


def test_delayed_entry_needs_the_conditioning():
    X, y, truth = study(8000, 0, late_entry=True)
    model = skjm.JointModelEstimator("y0 ~ t + x", **WEIBULL)
    assert errors_in_se(model.set_params(origin=0).fit(X, y), truth).abs().max() < 3.5
    assert (
        errors_in_se(model.set_params(origin="own_entry").fit(X, y), truth)["y0", "Intercept"] < -5
    )


def test_illness_death_removes_the_bias_of_the_mixed_model():
    *tables, truth = skjm.datasets.make_cohort(100_000, return_truth=True, random_state=0)
    events = {"dementia": "dementia_time", "death": "death_time"}
    X, y = skjm.from_long(*tables, id="id", time="t", events=events)
    marker = skjm.Marker("cognition ~ t * (current + former) + age + male", measurement="practice")
    assert errors_in_se(skjm.LMMEstimator(marker).fit(X), truth.params)["cognition", "t"] > 10
    model = skjm.JointModelEstimator(
        marker,
        hazard="current + former + age + male",
        link="random_effects",
        baseline_hazard="weibull",
        structure="illness-death",
        n_jobs=2,
    )
    errors = errors_in_se(model.fit(X, y), truth.params)
    assert len(errors) == len(truth.params) == len(model.params_)
    assert errors.abs().max() < 3.5


def test_the_link_vanishes_when_dropout_follows_the_last_value():
    rng, n, slope = np.random.default_rng(0), 4000, -0.3
    t = np.arange(6.0)
    values = (
        rng.normal(0, 1, (n, 1)) + rng.normal(slope, 0.25, (n, 1)) * t + rng.normal(0, 0.7, (n, 6))
    )
    wait = rng.exponential(np.exp(2.5 + values))
    stop = np.where(wait < 1, t + wait, 6).min(axis=1)
    visits = pd.DataFrame({"id": np.repeat(range(n), 6), "t": np.tile(t, n), "y": values.ravel()})
    subjects = pd.DataFrame({"id": range(n), "stop": stop, "left": stop < 6})
    X, y = skjm.from_long(
        visits[(t < stop[:, None]).ravel()], subjects, id="id", time="t", events={"left": "stop"}
    )
    truth = pd.Series({("y", "t"): slope, ("left", "value"): 0.0, ("left", "y"): -1.0})
    naive = errors_in_se(skjm.JointModelEstimator("y ~ t", hazard="1").fit(X, y), truth)
    assert naive["left", "value"] < -20
    assert naive["y", "t"] < -4
    assert (
        errors_in_se(skjm.JointModelEstimator("y ~ t", hazard="y").fit(X, y), truth).abs().max() < 3
    )


def test_no_link_is_the_two_separate_fits(pbc):
    X, y = pbc
    joint = skjm.JointModelEstimator(
        "log(bili) ~ year", hazard="age", link="none", baseline_hazard="weibull"
    ).fit(X, y)
    mixed = skjm.LMMEstimator("log(bili) ~ year", reml=False).fit(X)

    def deviance(p):
        log_rate, shape = p[0] + p[2] * X.age / 100, np.exp(p[1])
        log_hazard = p[1] + (shape - 1) * np.log(y["years"]) + log_rate
        return (np.exp(log_rate) * y["years"] ** shape - y["death"] * log_hazard).sum()

    weibull = optimize.minimize(deviance, np.zeros(3))
    assert joint.log_likelihood_ == pytest.approx(mixed.log_likelihood_ - weibull.fun, abs=1e-3)
    np.testing.assert_allclose(joint.params_.xs("death"), weibull.x * [1, 1, 0.01], rtol=2e-3)
    np.testing.assert_allclose(joint.params_[mixed.params_.index], mixed.params_, rtol=1e-3)
    assert joint.missingness_.assumption == "MAR"


@pytest.mark.parametrize("tied", [False, True])
def test_cox_without_a_link_is_scikit_survivals(pbc, tied):
    X, y = pbc[0], pbc[1].copy()
    y["years"] = np.ceil(y["years"]) if tied else y["years"]
    model = skjm.JointModelEstimator(
        "log(bili) ~ year", hazard="trt + age", link="none", baseline_hazard="cox"
    ).fit(X, y)
    cox = CoxPHSurvivalAnalysis().fit(X[["trt", "age"]], y)
    np.testing.assert_allclose(model.params_.xs("death"), cox.coef_, rtol=1e-4)
    ours = model.predict_survival_function(X[:5], landmark=0)
    for mine, theirs in zip(
        ours, cox.predict_survival_function(X[["trt", "age"]][:5]), strict=True
    ):
        np.testing.assert_allclose(mine([1, 4.5, 12]), theirs([1, 4.5, 12]), atol=1e-4)
    y["years"] += 1e-3
    assert model.log_likelihood(X, y) == -np.inf


def test_cox_errors_are_those_of_r(pbc):
    """R's survival 3.5: coxph(Surv(years, death) ~ trt + age, ties = "breslow", robust = TRUE)."""
    model = skjm.JointModelEstimator(
        "log(bili) ~ year", hazard="trt + age", link="none", baseline_hazard="cox"
    )
    np.testing.assert_allclose(
        model.fit(*pbc).coef_table().se["death"], [0.1725, 0.00848664], rtol=2e-3
    )
    model.set_params(standard_errors="sandwich")
    np.testing.assert_allclose(
        model.fit(*pbc).coef_table().se["death"], [0.168994, 0.00812158], rtol=2e-3
    )


def test_cox_with_a_value_link_is_the_sum_over_event_times(pbc):
    """The likelihood with one term per subject and event time, which the fit interpolates."""
    from scipy.special import logsumexp

    from tests import oracle

    X, y = pbc
    model = skjm.JointModelEstimator("log(bili) ~ year", hazard="1", baseline_hazard="cox").fit(
        X, y
    )
    hazard, p = model._model.hazards[0], model.params_
    times, link = hazard.baseline.times, p["death", "value"]
    jumps = model._jumps.at(model._theta[: len(p)]) * np.exp(-hazard.centre[0] * link)
    total = 0
    for visits, (died, stop) in zip(X.visits[:20], y, strict=False):
        design = np.vander(visits.to_frame().year, 2, increasing=True)
        residual = np.log(visits.to_frame().bili).to_numpy() - design @ p.iloc[:2]
        b, log_mass = oracle.gaussian_posterior(
            model.random_effect_cov_, design, residual, p.iloc[2], 31
        )
        mass = jumps * np.exp(link * (b + p.iloc[:2].to_numpy()) @ [times**0, times])
        event = np.log(mass[:, times == stop][:, 0]) if died else 0
        total += logsumexp(log_mass + event - mass[:, times <= stop].sum(axis=1))
    assert model.log_likelihood(X[:20], y[:20]) == pytest.approx(total, abs=3e-3)


@pytest.mark.parametrize(
    ("marker", "family", "expected", "sd"),
    [
        ("hepato", "bernoulli", [[0.06498259, 0.18023082], [0.13990846, 0.02392068]], 2.569858),
        (
            "I(np.round(ast / 30))",
            "poisson",
            [[1.3546894, 0.0294708], [0.00069865, 0.00437291]],
            0.4190875,
        ),
    ],
)
def test_no_link_is_glmer(pbc, marker, family, expected, sd):
    """lme4 1.1-31: glmer(marker ~ year + (1 | id), nAGQ = 25)."""
    marker = skjm.Marker(f"{marker} ~ year", random="1", family=family)
    model = skjm.JointModelEstimator(marker, hazard="1", link="none").fit(*pbc)
    table, (estimate, se) = model.coef_table()[:2], np.transpose(expected)
    np.testing.assert_allclose((table.estimate - estimate) / se, 0, atol=0.02)
    np.testing.assert_allclose(table.se, se, rtol=0.01)
    assert np.sqrt(model.random_effect_cov_.iloc[0, 0]) == pytest.approx(sd, rel=2e-3)


def test_sandwich_errors_match_the_jackknife(pbc):
    X, y = pbc[0][:120], pbc[1][:120]
    model = skjm.JointModelEstimator(
        "albumin ~ year", hazard="age", baseline_hazard="exponential", standard_errors="sandwich"
    ).fit(X, y)
    table, start = model.coef_table(), model.params_
    model.set_params(standard_errors="information")
    left_out = [
        model.fit(X, y, 1 - 0.2 * row, start=start).params_[table.index] for row in np.eye(120)
    ]
    np.testing.assert_allclose(table.se, np.sqrt(120) * np.std(left_out, axis=0) / 0.2, rtol=0.06)


def test_sampling_weights_do_not_count_as_subjects(pbc):
    model = skjm.JointModelEstimator(
        "log(bili) ~ year", hazard="age", baseline_hazard="weibull", standard_errors="sandwich"
    )
    plain = model.fit(*pbc).coef_table().se
    np.testing.assert_allclose(
        model.fit(*pbc, np.full(312, 4)).coef_table().se, plain / 2, rtol=0.02
    )
    model.set_params(standard_errors="sampling")
    np.testing.assert_allclose(model.fit(*pbc, np.full(312, 4)).coef_table().se, plain, rtol=0.02)


def test_a_contrast_is_the_coefficient_of_another_coding(pbc):
    model = skjm.JointModelEstimator("log(bili) ~ year * trt", hazard="trt").fit(*pbc)
    recoded = skjm.JointModelEstimator("log(bili) ~ I(year - 5) * trt", hazard="trt").fit(*pbc)
    effect = model.contrast({"at year 5": {("log(bili)", "trt"): 1, "year:trt": 5}})
    np.testing.assert_allclose(
        effect.iloc[0], recoded.coef_table().loc["log(bili)", "trt"], rtol=0.01
    )
    with pytest.raises(ValueError, match="'trt' is in several submodels"):
        model.contrast(["trt"])


def test_ridge_is_scikit_survivals_on_standardised_covariates(pbc):
    X, y = pbc
    model = skjm.JointModelEstimator(
        "log(bili) ~ year", hazard="trt + age", link="none", baseline_hazard="cox", penalty=30
    ).fit(X, y)
    sd = X[["trt", "age"]].std(ddof=0)
    cox = CoxPHSurvivalAnalysis(alpha=30).fit(X[["trt", "age"]] / sd, y)
    np.testing.assert_allclose(model.params_.xs("death") * sd, cox.coef_, rtol=1e-3)
    assert 7.5 < model.n_parameters_ < 7.8  # 6, and two shrunk by about 140 / (140 + 30)


def test_hazard_ratios_per_sd(pbc):
    model = skjm.JointModelEstimator("log(bili) ~ year", hazard="1", link="random_effects").fit(
        *pbc
    )
    ratios, sd = (
        model.hazard_ratios().estimate["death"],
        np.sqrt(model.random_effect_cov_.year.year),
    )
    assert ratios["b[year]"] == pytest.approx(np.exp(model.params_["death", "b[year]"]))
    assert ratios["b[year] per SD"] == pytest.approx(ratios["b[year]"] ** sd)
