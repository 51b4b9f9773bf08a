"""Inputs of the kinds that break other packages. The truth is the fit to the clean input."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sksurv.linear_model import CoxPHSurvivalAnalysis

import skjm
from skjm import JointModelEstimator, LMMEstimator
from tests.studies import assert_same_fit, study

VISITS, SUBJECTS = skjm.datasets.load_pbc()
VISITS = VISITS[["id", "year", "bili", "chol", "hepato"]].assign(y=np.log(VISITS.bili))
SUBJECTS = SUBJECTS.assign(sex=np.where(SUBJECTS.female, "f", "m"))
ESTIMATORS = {
    "joint": JointModelEstimator("y ~ year + sex", hazard="trt + age"),
    "cox": JointModelEstimator("y ~ year + sex", hazard="trt + age", baseline_hazard="cox"),
    "mixed": LMMEstimator("y ~ year + sex + trt + age"),
}
WINDOW = {"landmark": 3, "window": 2}


def build(visits=VISITS, subjects=SUBJECTS, **options):
    options = {"id": "id", "time": "year", "events": {"death": "years"}} | options
    return skjm.from_long(visits, subjects, **options)


def fitted(model, visits=VISITS, subjects=SUBJECTS, **options):
    return clone(model).fit(*build(visits, subjects, **options))


def assert_usable(model, X, y, **window):
    window = WINDOW | window
    assert model.converged_
    assert np.isfinite(model.coef_table().to_numpy()[:, :5]).all()
    assert np.isfinite(model.predict(X, **window)).all()
    assert np.isfinite(model.score(X, y))


@pytest.fixture(scope="module", params=ESTIMATORS)
def clean(request):
    return fitted(ESTIMATORS[request.param])


OTHERS = {
    "GEE": skjm.GEEEstimator("y ~ year + sex + trt + age", correlation="exchangeable"),
    "two-stage": skjm.TwoStageEstimator(
        LMMEstimator("y ~ year + sex"), CoxPHSurvivalAnalysis(1e-3), hazard="trt + age", **WINDOW
    ),
    "pattern mixture": skjm.sensitivity.PatternMixtureSensitivity(
        ESTIMATORS["mixed"],
        scenarios=skjm.sensitivity.Neutral(),
        schedule=[0, 1, 2, 3],
        terminal="death",
        targets="year",
        n_imputations=2,
    ),
}


@pytest.fixture(scope="module", params=[*ESTIMATORS, *OTHERS])
def any_clean(request):
    return fitted((ESTIMATORS | OTHERS)[request.param])


def predictions(model, X):
    return model.predict(X, **({} if isinstance(model, skjm.TwoStageEstimator) else WINDOW))


def with_text_ids(table):
    return table.assign(id="p" + (table.id * 7).astype(str)).sample(frac=1, random_state=len(table))


def with_empty_rows(table):
    return table.reindex([-1, *table.index, -2])


UNTIDY = {
    "shuffled, text ids": (with_text_ids(VISITS), with_text_ids(SUBJECTS)),
    "unmeasured visits": (
        pd.concat([VISITS, VISITS.assign(y=np.nan, year=VISITS.year + 20)]),
        SUBJECTS,
    ),
    "empty rows": (with_empty_rows(VISITS), with_empty_rows(SUBJECTS)),
    "nullable": (VISITS.convert_dtypes(), SUBJECTS.convert_dtypes()),
    "arrow": tuple(t.convert_dtypes(dtype_backend="pyarrow") for t in (VISITS, SUBJECTS)),
    "objects": (VISITS.astype(object), SUBJECTS.astype(object)),
    "text": (VISITS[["id", "year", "y"]].astype(str), SUBJECTS.astype(str)),
    "polars": (pl.from_pandas(VISITS), pl.from_pandas(SUBJECTS)),
    "bool, unused level": (
        VISITS,
        SUBJECTS.assign(
            trt=SUBJECTS.trt == 1, sex=pd.Categorical(SUBJECTS.sex, ["other", "f", "m"])
        ),
    ),
}


@pytest.mark.parametrize("name", UNTIDY)
def test_untidy_tables(clean, name):
    X, y = build(*UNTIDY[name])
    model = clone(clean).fit(X, y)
    assert_same_fit(model, clean)
    assert model.coef_table().index.equals(clean.coef_table().index)
    expected = np.sort(clean.predict(build()[0], **WINDOW))
    np.testing.assert_allclose(np.sort(clean.predict(X, **WINDOW)), expected, rtol=1e-9)


@pytest.mark.parametrize("name", UNTIDY)
@pytest.mark.parametrize("estimator", OTHERS)
def test_untidy_tables_in_the_other_estimators(estimator, name):
    X, y = build(*UNTIDY[name])
    ours = np.sort(predictions(clone(OTHERS[estimator]).fit(X, y), X))
    expected = np.sort(predictions(fitted(OTHERS[estimator]), build()[0]))
    # Subjects in another order get other random draws.
    np.testing.assert_allclose(
        ours, expected, atol=0.1 if estimator == "pattern mixture" and "shuffled" in name else 1e-4
    )


def test_odd_column_names():
    names = {"bili": "bili (mg.dl)", "year": "année 1", "age": "a+b", "sex": "<b>$x$</b>"}
    X, y = build(
        VISITS.rename(columns=names),
        SUBJECTS.rename(columns=names),
        time="année 1",
        covariates=["a+b", "<b>$x$</b>"],
    )
    marker = "log(`bili (mg.dl)`) ~ `année 1`"
    model = JointModelEstimator(marker, hazard=".", link="value(log(`bili (mg.dl)`))").fit(X, y)
    assert_same_fit(model, fitted(JointModelEstimator("y ~ year", hazard="age + sex")))
    assert "<b>" not in model.summary()._repr_html_()
    assert "<b>$x$</b>[T.m]" in str(model.summary())


@pytest.mark.parametrize("link", ["value + slope", "random_effects", "area"])
@pytest.mark.parametrize("baseline", ["spline", "weibull", "piecewise", "cox"])
def test_time_in_hours(link, baseline):
    model, hours = (
        JointModelEstimator("y ~ year", hazard="age", link=link, baseline_hazard=baseline),
        8766,
    )
    X, y = build(
        VISITS.assign(year=VISITS.year * hours), SUBJECTS.assign(years=SUBJECTS.years * hours)
    )
    scaled, plain = clone(model).fit(X, y), fitted(model)
    events = 0 if baseline == "cox" else 140
    shifted = scaled.log_likelihood_ + events * np.log(hours)
    assert shifted == pytest.approx(plain.log_likelihood_, abs=0.05)
    z, expected = (
        m.coef_table().eval("estimate / se").drop(("death", "Intercept"), errors="ignore")
        for m in (scaled, plain)
    )
    np.testing.assert_allclose(z, expected, rtol=0.02, atol=0.05)
    risk = scaled.predict(X, landmark=3 * hours, window=2 * hours)
    np.testing.assert_allclose(risk, plain.predict(build()[0], **WINDOW), atol=1e-3)


@pytest.mark.parametrize(("factor", "shift"), [(1e6, 0), (1e-6, 0), (1, 1e4)])
def test_a_marker_on_another_scale_and_a_calendar_year(clean, factor, shift):
    visits, subjects = (
        VISITS.assign(y=VISITS.y * factor + shift),
        SUBJECTS.assign(age=SUBJECTS.age + 1950),
    )
    model = fitted(clean, visits, subjects)
    assert model.log_likelihood_ + (1945 - 5 * isinstance(model, LMMEstimator)) * np.log(
        factor
    ) == pytest.approx(clean.log_likelihood_, abs=0.05)
    z, expected = (
        m.coef_table().eval("estimate / se").drop("Intercept", level=1) for m in (model, clean)
    )
    np.testing.assert_allclose(z, expected, rtol=0.02, atol=0.05)


def test_weight_two_is_the_subject_twice(clean):
    (X, y), weights = build(), np.arange(312) % 3
    rows = np.repeat(np.arange(312), weights)
    for errors in ("information", "sandwich"):
        model = clone(clean).set_params(standard_errors=errors)
        weighted, repeated = clone(model).fit(X, y, weights), model.fit(X.iloc[rows], y[rows])
        assert_same_fit(weighted, repeated)
        assert weighted.bic_ == pytest.approx(repeated.bic_, abs=0.1)
    assert weighted.score(X, y, weights) == pytest.approx(
        weighted.score(X.iloc[rows], y[rows]), abs=1e-4
    )


def test_follow_up_split_where_nothing_changes(clean):
    assert_same_fit(
        fitted(clean, VISITS.merge(SUBJECTS[["id", "age"]]), SUBJECTS.drop(columns="age")), clean
    )


def test_a_modified_link_does_not_depend_on_the_coding():
    model = JointModelEstimator("y ~ year", hazard="trt", link="value + value:trt")
    one, other = fitted(model), fitted(model, subjects=SUBJECTS.assign(trt=1 - SUBJECTS.trt))
    assert one.log_likelihood_ == pytest.approx(other.log_likelihood_, abs=0.05)
    treated = one.contrast({"value": 1, "value:trt": 1}).iloc[0]
    np.testing.assert_allclose(treated[:2], other.coef_table().loc["death", "value"][:2], rtol=0.01)


def test_predictions_ignore_the_batch_and_later_visits(any_clean):
    X, _ = build()
    batch = predictions(any_clean, X)
    np.testing.assert_allclose(
        [predictions(any_clean, X[i : i + 1])[0] for i in range(4)], batch[:4]
    )
    np.testing.assert_allclose(predictions(any_clean, X[::-1]), batch[::-1])
    garbled = VISITS.assign(y=VISITS.y.where(VISITS.year <= 3, np.inf))
    for visits in (garbled, VISITS[VISITS.year <= 3]):
        np.testing.assert_allclose(predictions(any_clean, build(visits)[0]), batch)


def test_a_fitted_model_holds_no_subjects():
    sizes = [
        len(
            pickle.dumps(
                JointModelEstimator("y0 ~ t", hazard="x", baseline_hazard="weibull").fit(
                    *study(n, 0)[:2]
                )
            )
        )
        for n in (100, 2500)
    ]
    assert sizes[1] < sizes[0] + 200


def test_threads_give_the_same_bits():
    X, y, _ = study(2500, 0)
    one, two = (JointModelEstimator("y0 ~ t", hazard="x", n_jobs=n).fit(X, y) for n in (1, 2))
    pd.testing.assert_frame_equal(one.coef_table(), two.coef_table(), check_exact=True)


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


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_data_fit_predict_and_score(clean, name):
    X, y = build(*AWKWARD[name])
    assert_usable(clone(clean).fit(X, y), X, y)


@pytest.mark.parametrize("name", AWKWARD)
@pytest.mark.parametrize("estimator", OTHERS)
def test_awkward_data_in_the_other_estimators(estimator, name):
    X, y = build(*AWKWARD[name])
    model = clone(OTHERS[estimator]).fit(X, y)
    assert np.isfinite([*predictions(model, X), model.score(X, y)]).all()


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


@pytest.mark.parametrize("baseline", ["spline", "cox"])
def test_age_as_the_time_scale(baseline):
    visits = VISITS.merge(SUBJECTS[["id", "age"]]).eval("year = year + age").drop(columns="age")
    subjects = SUBJECTS.eval("years = years + age")
    subjects.loc[1, "years"] = subjects.age[1]  # no follow-up after entry
    X, y = build(visits, subjects, events={"cause": "years"}, censored="censored", entry="age")
    model = JointModelEstimator(
        "y ~ year", hazard="trt", origin="own_entry", late_visits="drop", baseline_hazard=baseline
    )
    assert_usable(model.fit(X, y), X, y, landmark=y["entry"] + 1, event="transplant")
    with pytest.raises(ValueError, match="origin= must say"):
        model.set_params(origin=None).fit(X, y)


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


def test_a_runaway_estimate_is_named():
    subjects = SUBJECTS.assign(spared=(SUBJECTS.death == 0) & (SUBJECTS.id % 5 == 0))
    for baseline in ("spline", "cox"):
        with pytest.warns(ConvergenceWarning, match="'spared' of 'death'.*infinity"):
            model = fitted(
                JointModelEstimator("y ~ year", hazard="age + spared", baseline_hazard=baseline),
                subjects=subjects,
            )
        assert not model.converged_
        assert "NOT CONVERGED" in str(model.summary())
        assert model.coef_table().se.isna().tolist() == [
            t == "spared" for _, t in model.coef_table().index
        ]


def test_a_link_without_a_maximum_is_named():
    """Events at a time fixed by the marker's level: the larger the link, the better."""
    rng, t = np.random.default_rng(0), np.tile([0, 0.1, 0.2], 80)
    level = rng.normal(size=80)
    visits = pd.DataFrame(
        {
            "id": np.repeat(range(80), 3),
            "year": t,
            "y": np.repeat(level, 3) + rng.normal(0, 0.01, 240),
        }
    )
    subjects = pd.DataFrame({"id": range(80), "death": 1, "years": 9 * np.exp(-0.5 * level)})
    model = JointModelEstimator("y ~ 1", random="1", hazard="1", baseline_hazard="weibull")
    with pytest.warns(ConvergenceWarning, match=r"link \(value\) of 'death' runs off"):
        assert fitted(model, visits, subjects).coef_table().se.isna().all()


@pytest.mark.parametrize("link", ["value + deviation", "value + frailty"])
def test_a_weak_link_is_a_finding(link):
    model = fitted(
        JointModelEstimator("y ~ year", hazard="age", link=link, baseline_hazard="weibull")
    )
    assert [finding.kind for finding in model.findings_] == ["weak link"]


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        (
            {"subjects": SUBJECTS.assign(age=SUBJECTS.age.where(SUBJECTS.id != 7))},
            "'age' is missing.*id 7.*imput",
        ),
        (
            {"subjects": SUBJECTS.assign(sex=SUBJECTS.sex.where(SUBJECTS.id != 7, " "))},
            "'sex' is missing.*id 7",
        ),
        (
            {"subjects": SUBJECTS.assign(age=SUBJECTS.age.astype(str).str.replace(".", ","))},
            "'age' should hold numbers",
        ),
        ({"subjects": SUBJECTS.assign(trt=SUBJECTS.age * 2)}, "'age' is collinear with 'trt'"),
        (
            {"visits": VISITS.assign(y=VISITS.y.astype(object).where(VISITS.index != 9, "<0.1"))},
            "'y' should hold numbers.*'<0.1'",
        ),
        (
            {"visits": VISITS.assign(y=VISITS.y.where(VISITS.index != 9, -np.inf))},
            "'y' is infinite.*id 2",
        ),
        (
            {"subjects": SUBJECTS.assign(sex=SUBJECTS.sex.where(SUBJECTS.id != 7, "F"))},
            "differ only in case",
        ),
        ({"visits": VISITS.assign(y=1.0)}, "Is the marker constant"),
        ({"visits": VISITS.assign(y=np.nan)}, "'y' has no values"),
    ],
)
def test_bad_data_are_named(any_clean, tables, message):
    with pytest.raises(ValueError, match=message):
        fitted(any_clean, **tables)


def test_an_unseen_level_is_named(any_clean):
    with pytest.raises(ValueError, match=r"Level 'x' of 'sex' was not seen.*id 1"):
        predictions(any_clean, build(subjects=SUBJECTS.assign(sex="x"))[0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"marker": "log(bili - 0.1) ~ year"}, "infinite or undefined"),
        ({"marker": "y ~ yaer"}, "Unknown column 'yaer'. Did you mean 'year'"),
        ({"marker": "y ~ year + year**2"}, r"I\(x\*\*2\)"),
        ({"marker": "y ~ I(year - year.mean())"}, "depends on the other rows"),
        ({"marker": "y ~ year + (1 | id)"}, "marker="),
        (
            {"marker": "y ~ C(np.round(year) > 3) + C(year > 1)", "link": "volume"},
            "Unknown link 'volume'",
        ),
        ({"marker": "age ~ year"}, "measured at visits"),
        ({"marker": skjm.Marker("y ~ year", family="poisson")}, "a Poisson marker cannot take"),
        ({"marker": skjm.Marker("y ~ year", family="beta")}, "Unknown family 'beta'"),
        ({"hazard": "chol"}, "'chol' is needed at a time when it has no value yet"),
        ({"hazard": {"deaht": "1"}}, "Unknown transition in hazard 'deaht'"),
        ({"hazard": "years"}, "Unknown column 'years'"),
        ({"link": "slope + random_effects"}, "collinear.*cannot identify"),
        ({"link": "slope", "random": "1"}, "'slope' is collinear with 'Intercept'"),
        ({"link": "value", "random": "0"}, "needs random effects"),
        ({"link": "value(albumin)"}, "Unknown marker in link 'albumin'"),
        ({"link": "slope(lag=1)"}, "Unknown option of 'slope' 'lag'"),
        ({"link": "none + value"}, "'none' alone"),
        ({"link": "frailty", "baseline_hazard": "cox"}, "cannot be told from its Cox baseline"),
        ({"baseline_hazard": "gompertz"}, "Unknown baseline_hazard"),
        ({"baseline_hazard": skjm.PiecewiseBaseline([2, 20])}, "Piece 3 .* has no events"),
        ({"strata": "cause"}, "no events in stratum 'censored'"),
        ({"structure": "illness-death"}, "needs two events"),
        ({"event": "transplant"}, "Unknown event 'transplant'"),
        ({"origin": 0}, "origin= is for delayed entry"),
        ({"late_visits": "ignore"}, "Unknown late_visits"),
        ({"penalty": -1}, "penalty must be"),
        ({"random": "C(np.round(year * 3))"}, "limit is 40"),
    ],
    ids=str,
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        fitted(JointModelEstimator("y ~ year", hazard="1").set_params(**options))


def test_late_visits_and_a_shuffled_outcome():
    (X, y), model = build(), JointModelEstimator("y ~ year", hazard="1")
    with pytest.raises(ValueError, match=r"Follow-up ends before .*same order.*late_visits"):
        model.fit(X, y[::-1])
    late = pd.concat([VISITS, VISITS[:1].assign(year=9.0, y=-5.0)])
    assert_same_fit(fitted(clone(model).set_params(late_visits="drop"), late), fitted(model))
    assert "1,946 values" in str(fitted(model.set_params(late_visits="keep"), late).summary())


@pytest.mark.parametrize(
    ("change", "structure", "message"),
    [
        ({}, None, "two or more events.*structure="),
        ({"dementia_time": 9}, "illness-death", "'death' comes before 'dementia'"),
        ({"dementia": False}, "competing", "'death' comes after follow-up for 'dementia' ended"),
        ({"death": False}, "marginal", "'death' has no events"),
    ],
)
def test_bad_event_records_are_named(cohort, change, structure, message):
    X, y = cohort[0], cohort[1].copy()
    for name, value in change.items():
        y[name] = value
    with pytest.raises(ValueError, match=message):
        JointModelEstimator("cognition ~ t", hazard="1", structure=structure).fit(X, y)


def test_prediction_needs_a_landmark_and_a_window(clean):
    X, _ = build()
    with pytest.raises(ValueError, match="No landmark is set"):
        clean.predict(X, window=1)
    with pytest.raises(ValueError, match="No window is set"):
        clean.predict(X, landmark=1)
    with pytest.raises(ValueError, match="'landmark' is negative"):
        clean.predict(X, landmark=-1, window=1)
    with pytest.raises(TypeError, match="horizon"):
        clean.predict(X, horizon=1)
