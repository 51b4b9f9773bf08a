"""Awkward data and models that must fit, predict and score."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import skjm
from skjm import JointModelEstimator, LMMEstimator, diagnostics, metrics
from tests.hard_inputs import (
    CHECKED,
    ESTIMATORS,
    OTHERS,
    SUBJECTS,
    VISITS,
    WINDOW,
    as_planned,
    build,
    checks,
    clean_fit,
    fitted,
)


def assert_usable(model, X, y, **window):
    window = WINDOW | window
    assert model.converged_
    assert np.isfinite(model.coef_table().to_numpy()[:, :5]).all()
    assert np.isfinite(model.predict(X, **window)).all()
    assert np.isfinite(model.score(X, y))


DENSE = pd.DataFrame({"id": 2, "year": np.linspace(0, 14, 5000)}).assign(
    y=lambda d: 0.1 * d.year + np.random.default_rng(0).normal(0, 0.3, 5000)
)
SMALL = pd.concat([SUBJECTS.query("death == 1")[:8], SUBJECTS.query("death == 0")[:32]])
AWKWARD = {
    "no values, or one": (
        VISITS[(VISITS.id % 3 == 0) | ((VISITS.id % 3 == 1) & (VISITS.year == 0))],
        SUBJECTS,
    ),
    "two visits at one time": (
        pd.concat([VISITS, VISITS[::3].assign(y=lambda v: v.y + 0.2)]),
        SUBJECTS,
    ),
    "heavy ties": (VISITS, SUBJECTS.assign(years=np.ceil(SUBJECTS.years))),
    "a visit on the day": (
        VISITS,
        SUBJECTS.assign(years=VISITS.groupby("id").year.max().to_numpy()),
    ),
    "5,000 visits": (pd.concat([VISITS, DENSE]), SUBJECTS),
    "a wild outlier": (VISITS.assign(y=VISITS.y.where(VISITS.index != 5, 40)), SUBJECTS),
    "8 events": (VISITS[VISITS.id.isin(SMALL.id)], SMALL),
}


# What an estimator cannot describe, or is past its documented limit.
REFUSED = {
    ("AR(1)", "two visits at one time"): "one value of 'y' at a time",
    ("unstructured", "two visits at one time"): "one value of 'y' at a time",
    ("AR(1)", "5,000 visits"): "over 1,000 values",
    ("unstructured", "5,000 visits"): "over 1,000 values",
} | {
    (name, "a visit on the day"): "no dropout to model"  # everyone is seen until the end
    for name in OTHERS
    if name.startswith("weighted")
}


@pytest.mark.parametrize("name", AWKWARD)
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_awkward_data_fit_predict_and_score(estimator, name):
    X, y = build(*AWKWARD[name])
    model = clone(ESTIMATORS[estimator]).fit(X, y)
    assert_usable(model, X, y)
    if estimator in CHECKED:
        assert_checks_work(model, X, y)


def assert_checks_work(model, X, y):
    for name, table in checks(model, X, y).items():
        assert np.isfinite(table).all(axis=None), name


@pytest.mark.parametrize("name", AWKWARD)
@pytest.mark.parametrize("estimator", OTHERS)
def test_awkward_data_in_the_other_estimators(estimator, name):
    (visits, subjects), model = AWKWARD[name], clone(OTHERS[estimator])
    if message := REFUSED.get((estimator, name)):
        with pytest.raises(ValueError, match=message):
            fitted(model, visits, subjects)
        return
    X, y = build(as_planned(visits) if estimator == "unstructured" else visits, subjects)
    model.fit(X, y)
    assert np.isfinite([*model.predict(X), model.score(X, y)]).all()
    assert getattr(model, "converged_", True)
    if estimator == "two-stage":
        assert_checks_work(model, X, y)


@pytest.mark.parametrize("estimator", ["two-stage", "pipeline"])
def test_a_two_stage_window_past_follow_up(estimator):
    model, X, y = clean_fit(estimator)
    assert_allclose(model.predict(X, window=30), model.predict(X, window=y["years"].max() - 3))
    with pytest.warns(UserWarning, match="instead of 30"):
        assert np.isfinite(metrics.evaluate(model, X, y, landmark=3, window=30)).all(axis=None)


def test_a_two_stage_model_of_markers_measured_on_different_days():
    late = VISITS[["id", "year", "chol"]].assign(year=VISITS.year / 2)
    X, y = build(pd.concat([VISITS[["id", "year", "y"]], late]))
    model = clone(OTHERS["two-stage"]).set_params(
        mixed_model__marker=["y ~ year", "log(chol) ~ year"]
    )
    assert model.fit(X, y).terms_[2:] == [
        "value(y)",
        "slope(y)",
        "value(log(chol))",
        "slope(log(chol))",
    ]
    assert metrics.auc(y, model.predict(X), **WINDOW) > 0.8


def test_events_on_only_four_days():
    subjects = SUBJECTS.assign(years=np.ceil(SUBJECTS.years / 4) * 4)
    model = fitted(ESTIMATORS["joint"], subjects=subjects)
    assert model.converged_
    assert "too few events for knots" in str(model.summary())


@pytest.mark.parametrize(
    "options",
    [
        {"random": "1", "link": "intercept"},
        {"random": "0", "link": "none"},
        {"strata": "sex"},
        {"strata": "sex", "baseline_hazard": "cox"},
        {"baseline_hazard": skjm.PiecewiseBaseline([3, 5])},
        {"hazard": "trt + trt:year + y"},
        {"marker": "y ~ bs(year, df=4)", "random": "ns(year, df=2)", "link": "value + slope"},
        {"marker": ["y ~ year", "log(chol) ~ year"], "link": "slope(y) + value(log(chol))"},
    ],
    ids=str,
)
def test_awkward_models_with_tied_times(options):
    X, y = build(subjects=SUBJECTS.assign(years=np.ceil(SUBJECTS.years)))
    model = JointModelEstimator("y ~ year", hazard="1").set_params(**options).fit(X, y)
    assert_usable(model, X, y, window=30)


def test_strata_are_separate_baselines():
    """With no covariates or link, two strata are two separate fits."""
    model = JointModelEstimator("y ~ year", hazard="1", link="none", baseline_hazard="weibull")
    X, y = build()
    both, men = clone(model).set_params(strata="sex").fit(X, y), X.sex == "m"
    alone = model.fit(X[men], y[men])
    np.testing.assert_allclose(
        both.predict(X[men], **WINDOW), alone.predict(X[men], **WINDOW), atol=1e-3
    )


def test_markers_measured_on_different_days():
    early, late = (
        VISITS[["id", "year", "y"]],
        VISITS[["id", "year", "chol"]].assign(year=VISITS.year / 2),
    )
    model = JointModelEstimator(
        ["y ~ year", "log(chol) ~ year"], hazard="1", link="none", random_covariance="by_marker"
    )
    both = fitted(model, pd.concat([early, late]))
    alone = fitted(LMMEstimator("log(chol) ~ year", reml=False), late)
    np.testing.assert_allclose(
        both.params_.xs("log(chol)"), alone.params_.xs("log(chol)"), rtol=2e-3
    )


@pytest.mark.parametrize("slope_per_intercept", [0, 0.3])
def test_a_singular_covariance_is_reported(slope_per_intercept):
    """The truth is the fit with the one random effect that there is."""
    rng = np.random.default_rng(5)
    shape = 1 + slope_per_intercept * VISITS.year
    noise = pd.Series(rng.normal(size=len(VISITS)))
    # Noise with no slope of its own within subjects puts the maximum on the boundary.
    centred = VISITS.year - VISITS.groupby("id").year.transform("mean")
    within = (noise * centred).groupby(VISITS.id).transform("sum") / (centred**2).groupby(
        VISITS.id
    ).transform("sum")
    visits = VISITS.assign(
        y=rng.normal(size=313)[VISITS.id] * shape + 0.3 * (noise - within.fillna(0) * centred)
    )
    for model in (LMMEstimator("y ~ year"), JointModelEstimator("y ~ year", hazard="age")):
        full = fitted(model, visits)
        assert full.converged_
        assert [finding.kind for finding in full.findings_] == ["boundary"]
        covariance = full.random_effect_cov_.to_numpy()
        reduced = fitted(
            model.set_params(random=f"0 + I(1 + {covariance[0, 1] / covariance[0, 0]} * year)"),
            visits,
        )
        np.testing.assert_allclose(
            full.coef_table().iloc[:, :2], reduced.coef_table().iloc[:, :2], rtol=0.03, atol=1e-4
        )


def on_the_age_scale():
    visits = VISITS.merge(SUBJECTS[["id", "age"]]).eval("year = year + age").drop(columns="age")
    subjects = SUBJECTS.eval("years = years + age")
    subjects.loc[1, "years"] = subjects.age[1]  # no follow-up after entry
    return build(visits, subjects, events={"cause": "years"}, censored="censored", entry="age")


@pytest.mark.parametrize("baseline", ["spline", "cox"])
def test_age_as_the_time_scale(baseline):
    X, y = on_the_age_scale()
    model = JointModelEstimator(
        "y ~ year", hazard="trt", origin="own_entry", late_visits="drop", baseline_hazard=baseline
    )
    assert_usable(model.fit(X, y), X, y, landmark=y["entry"] + 1, event="transplant")
    assert np.isfinite(diagnostics.martingale_residuals(model, X, y)).all(axis=None)
    assert np.isfinite(diagnostics.event_frequencies(model, X, y)["predicted"]).all()
    with pytest.raises(ValueError, match="origin= must say"):
        model.set_params(origin=None).fit(X, y)


def test_age_as_the_time_scale_of_a_two_stage_model_and_its_metrics():
    X, y = on_the_age_scale()
    at = {"landmark": 52, "window": 4}
    model = clone(OTHERS["two-stage"]).set_params(
        hazard="trt", event="death", late_visits="drop", **at
    )
    row = metrics.evaluate(model.fit(X, y), X, y, **at).iloc[0]
    assert row["at_risk"] == ((y["entry"] <= 52) & (y["death_time"] > 52)).sum()
    assert row["log_score"] == pytest.approx(model.score(X, y))
    assert row["auc"] > 0.7


def test_an_implausible_origin_is_a_finding():
    visits = VISITS.merge(SUBJECTS[["id", "age"]]).eval("year = year + age").drop(columns="age")
    model = JointModelEstimator(
        "y ~ year", hazard="1", origin="first_entry", baseline_hazard="weibull"
    )
    findings = fitted(model, visits, SUBJECTS.eval("years = years + age"), entry="age").findings_
    assert "unlikely entry" in [finding.kind for finding in findings]


@pytest.mark.parametrize("baseline", ["weibull", "cox"])
@pytest.mark.parametrize("clock", ["forward", "reset"])
def test_illness_on_the_day_of_death(cohort, clock, baseline):
    X, y = cohort[0], cohort[1].copy()
    both = np.flatnonzero(y["dementia"] & y["death"])[:25]
    y["dementia_time"][both] = y["death_time"][both]
    structure = [
        skjm.Transition("dementia", censored_by="death"),
        skjm.Transition("death", censored_by="dementia"),
        skjm.Transition("death", after="dementia", clock=clock),
    ]
    model = JointModelEstimator(
        "cognition ~ t",
        hazard="age",
        link="intercept",
        structure=structure,
        baseline_hazard=baseline,
    ).fit(X, y)
    assert_usable(model, X[:100], y[:100], landmark=1, event="death")
    summary = str(model.summary())
    assert f"dementia->death: {(y['dementia'] & y['death']).sum()} events" in summary
    assert "same time for 25 subjects" in summary


def test_visits_after_a_diagnosis():
    *_, subjects, truth = skjm.datasets.make_cohort(600, return_truth=True, random_state=0)
    visits = truth.visits.merge(subjects).query("t <= death_time")
    events = {"dementia": "dementia_time", "death": "death_time"}
    X, y = skjm.from_long(visits, id="id", time="t", events=events)
    after = int((visits.t > visits.dementia_time).sum())
    model = JointModelEstimator("cognition ~ t", hazard="1", link="intercept")
    assert f"{len(visits):,} values" in str(
        model.set_params(structure="illness-death").fit(X, y).summary()
    )
    summary = str(model.set_params(structure="competing").fit(X, y).summary())
    assert f"{len(visits) - after:,} values" in summary
    assert f"Left out: {after} visits after an event" in summary


def test_three_processes_with_options_of_their_own():
    """Unlinked withdrawal is a separate exponential model: events over time at risk."""
    visits, subjects = skjm.datasets.make_cohort(1500, random_state=1)
    events = {name: f"{name}_time" for name in ("withdrawal", "dementia", "death")}
    X, y = skjm.from_long(visits, subjects, id="id", time="t", events=events)
    structure = [skjm.Transition(name, censored_by="death") for name in ("withdrawal", "dementia")]
    model = JointModelEstimator(
        "cognition ~ t",
        structure=[*structure, skjm.Transition("death")],
        hazard={"withdrawal": "1", "dementia": "age", "death": "smoking"},
        link={"withdrawal": "none", "dementia": "slope", "death": "value"},
        baseline_hazard={"withdrawal": "exponential", "dementia": "weibull", "death": "spline"},
    ).fit(X, y)
    rate = subjects.withdrawal.sum() / subjects.withdrawal_time.sum()
    assert model.params_["withdrawal", "Intercept"] == pytest.approx(np.log(rate), abs=1e-4)
    states = model.predict_state_probabilities(X[:5], [2, 3], landmark=1).estimate.unstack()
    assert states.shape == (10, 8)
    np.testing.assert_allclose(states.sum(axis=1), 1)
