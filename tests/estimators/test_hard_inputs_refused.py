"""Input that must stop with a message, and fits that must say that they failed."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import skjm
from skjm import JointModelEstimator, diagnostics, metrics
from tests import trials
from tests.hard_inputs import (
    CHECKED,
    ESTIMATORS,
    EVERY,
    SUBJECTS,
    VISITS,
    WINDOW,
    as_planned,
    build,
    checks,
    clean_fit,
    fitted,
    visits_for,
)
from tests.studies import assert_same_fit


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


def test_a_warning_points_at_the_call():
    X, y = build(subjects=SUBJECTS.assign(age=SUBJECTS.death == 0))
    with pytest.warns(ConvergenceWarning) as caught:
        JointModelEstimator("y ~ year", hazard="age").fit(X, y)
    assert caught[0].filename == __file__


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


@pytest.mark.parametrize("seed", range(4))
def test_a_mixed_model_that_fits_exactly_says_so(seed):
    """A line through each subject's values leaves the residual variance no maximum."""
    rng, year = np.random.default_rng(seed), np.tile([0.0, 1, 2], 3)
    level, slope = np.repeat(rng.normal(size=(2, 3)), 3, axis=1)
    visits = pd.DataFrame({"id": np.repeat(range(3), 3), "year": year, "y": level + slope * year})
    with pytest.warns(ConvergenceWarning):
        model = skjm.LMMEstimator("y ~ year").fit(skjm.from_long(visits, id="id", time="year")[0])
    assert "NOT CONVERGED" in str(model.summary())


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "options", [{}, {"reml": False}, {"residual": "ar1", "random": "1"}], ids=str
)
def test_two_visit_times_cannot_determine_so_many_variances(options, seed):
    """The slope is still the mean change, with the error of a paired t test."""
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(50, 2)) * [1, 1.2] + rng.normal(size=(50, 1))
    with pytest.warns(ConvergenceWarning, match="do not determine"):
        model = skjm.LMMEstimator("score ~ week", **options).fit(
            trials.nest(*trials.tables(values))[0]
        )
    change = np.diff(values)
    expected = change.mean(), change.std(ddof=model.reml) / np.sqrt(50)
    np.testing.assert_allclose(model.contrast("week").iloc[0, :2], expected, rtol=1e-3)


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
            {"visits": VISITS.assign(y=VISITS.y.astype(object).where(VISITS.index != 2, "<0.1"))},
            "'y' should hold numbers.*'<0.1'",
        ),
        (
            {"visits": VISITS.assign(y=VISITS.y.where(VISITS.index != 2, -np.inf))},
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
@pytest.mark.parametrize("estimator", [name for name in EVERY if name != "pipeline"])
def test_bad_data_are_named(estimator, tables, message):
    tables = {"visits": VISITS} | tables
    if estimator == "unstructured":
        tables["visits"] = as_planned(tables["visits"])
    with pytest.raises(ValueError, match=message):
        fitted(EVERY[estimator], **tables)


@pytest.mark.parametrize("estimator", EVERY)
def test_an_unseen_level_is_named(estimator):
    X, _ = build(visits_for(estimator), SUBJECTS.assign(sex="x"))
    with pytest.raises(ValueError, match=r"Level 'x' of 'sex' was not seen.*id 1"):
        clean_fit(estimator)[0].predict(X)


@pytest.mark.parametrize("estimator", EVERY)
def test_an_unknown_keyword_is_refused(estimator):
    model, X, _ = clean_fit(estimator)
    with pytest.raises(TypeError, match="horizon"):
        model.predict(X, horizon=1)


@pytest.mark.parametrize("estimator", EVERY)
def test_the_callers_data_are_not_changed(estimator):
    X, y = build(visits_for(estimator))
    long, before = skjm.to_long(X), y.copy()
    model = clone(EVERY[estimator]).fit(X, y)
    model.predict(X), model.score(X, y)
    if estimator in CHECKED:
        checks(model, X, y)
    pd.testing.assert_frame_equal(skjm.to_long(X), long)
    np.testing.assert_array_equal(y, before)


USES = {
    "evaluate": partial(metrics.evaluate, **WINDOW),
    "scorer": metrics.landmark_scorer("auc", **WINDOW),
    "frequencies": partial(diagnostics.event_frequencies, times=[3, 5]),
    "dropout": diagnostics.markers_before_dropout,
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("estimator", CHECKED)
def test_metrics_and_diagnostics_name_bad_data(estimator, use):
    model, X, y = clean_fit(estimator)
    negative = y.copy()
    negative["years"][6] = -1
    cases = {
        "Follow-up ends before .*same order": (X, y[::-1]),
        "'years' is negative.*id 7": (X, negative),
        "312 subjects but y": (X, y[1:]),
        "Level 'x' of 'sex' was not seen": (X.assign(sex="x"), y),
        "'y' is infinite.*id 2": build(VISITS.assign(y=VISITS.y.where(VISITS.index != 3, np.inf))),
    }
    for message, data in cases.items():
        with pytest.raises(ValueError, match=message):
            USES[use](model, *data)


@pytest.mark.parametrize(
    "estimator", ["two-stage", "pipeline", "weighted GEE independence", "pattern mixture"]
)
def test_a_shuffled_outcome_in_the_other_estimators(estimator):
    model, X, y = clean_fit(estimator)
    with pytest.raises(ValueError, match=r"same order|X and y line up"):
        clone(model).fit(X, y[::-1])
    if estimator in CHECKED:
        with pytest.raises(ValueError, match="same order"):
            model.score(X, y[::-1])


def test_late_visits_that_the_model_allows_do_not_stop_a_scorer():
    X, y = build(pd.concat([VISITS, VISITS[:1].assign(year=9.0, y=-5.0)]))
    model = clone(EVERY["joint"]).set_params(late_visits="drop").fit(X, y)
    assert USES["scorer"](model, X, y) == pytest.approx(USES["scorer"](*clean_fit("joint")))


def test_a_sensitivity_analysis_is_not_scored_as_a_risk():
    with pytest.raises(TypeError, match="Score its estimator_"):
        USES["scorer"](*clean_fit("pattern mixture"))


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
    with pytest.raises(ValueError, match="same order"):
        fitted(model).score(X, y[::-1])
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


@pytest.mark.parametrize("model", [*ESTIMATORS.values(), skjm.GEEEstimator("y ~ year")])
def test_prediction_needs_a_landmark_and_a_window(model):
    clean, (X, _) = fitted(model), build()
    with pytest.raises(ValueError, match="No landmark is set"):
        clean.predict(X, window=1)
    with pytest.raises(ValueError, match="No window is set"):
        clean.predict(X, landmark=1)
    with pytest.raises(ValueError, match="'landmark' is negative"):
        clean.predict(X, landmark=-1, window=1)
