"""Fits against exact maximum likelihood and against R's packages."""

import numpy as np
import pandas as pd
import pytest

import skjm

EVENTS = {
    "aids": {"time": "month", "events": {"death": "months"}},
    "cohort": {"time": "t", "events": {"dementia": "dementia_time", "death": "death_time"}},
    "pbc": {"time": "year", "events": {"death": "years"}},
    "competing": {"time": "year", "events": {"cause": "years"}, "censored": "censored"},
}
EXACT = [
    *(
        f"pbc_{n}"
        for n in [
            "value",
            "random_effects",
            "random_intercept",
            "three_markers",
            "cholesterol",
            "competing",
        ]
    ),
    "aids_value",
    *(
        f"cohort_{n}"
        for n in [
            "composite_intercept",
            "composite",
            "competing",
            "illness_death",
            "marginal",
            "composite_value",
        ]
    ),
]
WEIBULL = {"hazard": "trt + age", "baseline_hazard": "weibull"}


def load(reference, name):
    case = reference.values[name]
    competing = case["data"] == "pbc" and "structure" in case["model"]
    events = EVENTS["competing" if competing else case["data"]]
    return case, *skjm.from_long(*reference.tables(case["data"]), id="id", **events)


def assert_matches(model, expected, within=0.05, se_within=0.02):
    """``expected`` maps submodels to ``{term: [estimate, se]}``."""
    rows = {(part, term): pair for part, terms in expected.items() for term, pair in terms.items()}
    (estimate, se), table = np.transpose(list(rows.values())), model.coef_table().loc[list(rows)]
    assert model.converged_
    np.testing.assert_allclose((table.estimate - estimate) / se, 0, atol=within)
    np.testing.assert_allclose(table.se, se, rtol=se_within)


def test_pbc_value(pbc_model):
    """Maximum likelihood on 35 Gauss-Hermite nodes per axis, confirmed on a dense grid."""
    marker = {"Intercept": [0.492606, 0.0582475], "year": [0.184711, 0.0132187]}
    hazard = {
        "log_shape": [0.111178, 0.0800229],
        "Intercept": [-7.99548, 0.61016],
        "trt": [-0.0371171, 0.182786],
        "age": [0.0632327, 0.00869252],
        "value": [1.35569, 0.101323],
    }
    assert_matches(pbc_model, {"log(bili)": marker, "death": hazard})
    assert pbc_model.log_likelihood_ == pytest.approx(-1892.267, abs=0.05)
    assert pbc_model.aic_ == pytest.approx(2 * 1892.267 + 2 * 11, abs=0.1)
    assert pbc_model.bic_ == pytest.approx(2 * 1892.267 + np.log(312) * 11, abs=0.1)


def test_pbc_with_a_binary_marker(pbc):
    """Exact maximum likelihood, from an independent program."""
    markers = ["log(bili) ~ year", skjm.Marker("hepato ~ year", random="1", family="bernoulli")]
    model = skjm.JointModelEstimator(markers, **WEIBULL).fit(*pbc)
    links = {"value(log(bili))": [1.183, 0.120], "value(hepato)": [0.184, 0.075]}
    assert_matches(model, {"death": links})
    assert model.log_likelihood_ == pytest.approx(-2876.100, abs=0.05)


def test_six_markers_have_a_singular_covariance(pbc):
    """Exact maximum likelihood, from an independent program."""
    names = ["log(bili)", "albumin", "log(protime)", "log(ast)", "log(platelet)", "log(chol)"]
    model = skjm.JointModelEstimator([f"{name} ~ year" for name in names], **WEIBULL).fit(*pbc)
    assert model.converged_
    assert model.log_likelihood_ == pytest.approx(-1651.24, abs=0.05)
    assert "rank 11 of 12" in str(model.summary())


@pytest.mark.parametrize("name", EXACT)
def test_exact_cases(reference, name):
    case, X, y = load(reference, name)
    model = skjm.JointModelEstimator(**case["model"]).fit(X, y)
    assert_matches(model, case["estimate_and_se"])
    assert model.log_likelihood_ == pytest.approx(case["log_likelihood"], abs=0.05)
    np.testing.assert_allclose(model.residual_sd_, case["residual_sd"], rtol=1e-3)
    np.testing.assert_allclose(
        model.random_effect_cov_, case["random_effect_cov"], rtol=0.01, atol=1e-5
    )


@pytest.mark.parametrize(
    ("name", "baseline"),
    [
        ("jm_pbc_value_slope", "weibull"),
        ("jm_pbc_piecewise", skjm.PiecewiseBaseline([2, 4, 6, 9])),
        ("jm_pbc_spline", "spline"),  # JM's spline is another one, in time and not its log
        ("fastjm_pbc_competing_cox", "cox"),
    ],
)
def test_other_packages(reference, name, baseline):
    """These carry their packages' integration error; FastJM's SEs are of another kind."""
    case, X, y = load(reference, name)
    model = skjm.JointModelEstimator(**{**case["model"], "baseline_hazard": baseline}).fit(X, y)
    assert_matches(model, case["estimate_and_se"], 0.2, 0.4 if baseline == "cox" else 0.05)


def spm(reference):
    long = reference.table("spm", "long").assign(
        time=lambda d: d.years / 20, end=lambda d: d.demyears / 20
    )
    covariates = ["brainloss", "age0", "male"]
    return skjm.from_long(
        long, id="id", time="time", covariates=covariates, events={"dementia": "end"}
    )


@pytest.mark.parametrize(
    "name", ["lmm_pbc_ml", "lmm_pbc_reml", "lmm_pbc_quadratic", "lmm_cohort_ml", "lmm_spm_ml"]
)
def test_lme4(reference, name):
    case = reference.values[name]
    X = spm(reference)[0] if case["data"] == "spm" else load(reference, name)[1]
    model = skjm.LMMEstimator(**case["model"]).fit(X)
    table = model.coef_table()
    assert_matches(model, {table.index[0][0]: case["estimate_and_se"]}, 1e-3, 1e-3)
    assert model.log_likelihood_ == pytest.approx(case["log_likelihood"], abs=1e-3)
    expected = pd.Series(case["satterthwaite_df"])
    np.testing.assert_allclose(table.df.droplevel(0)[expected.index], expected, rtol=1e-3)


def test_spm(reference):
    model = skjm.JointModelEstimator(
        "globz ~ brainloss * time + age0 + male",
        hazard="brainloss + age0 + male",
        link="random_effects",
        baseline_hazard="weibull",
    ).fit(*spm(reference))
    np.testing.assert_allclose(
        model.params_.xs("globz")[["time", "brainloss:time"]], [-0.934, -0.280], atol=0.003
    )


@pytest.mark.parametrize(("age", "unit"), [("I((age - 75) / 10)", 1), ("age", 10)])
def test_paquid(reference, age, unit):
    long = reference.table("paquid", "long")
    long["IST"] = long.IST.where(long.age <= long.agedem + 0.001)
    X, y = skjm.from_long(
        long,
        id="ID",
        time="age",
        covariates=["CEP", "male"],
        events={"dem": "agedem"},
        entry="age_init",
    )
    model = skjm.JointModelEstimator(
        f"IST ~ {age}",
        random=age,
        hazard="CEP + male",
        baseline_hazard="weibull",
        origin=65.25,
        late_visits="keep",
    ).fit(X, y)
    slope = [-4.293 / unit, 0.220 / unit]
    assert_matches(model, {"IST": {age: slope}, "dem": {"value": [-0.1855, 0.0278]}})
    assert model.log_likelihood_ == pytest.approx(-6011.783, abs=0.05)
    assert not model.findings_
