"""The two-stage model against the same steps done by hand, and against known incidences."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sksurv.ensemble import GradientBoostingSurvivalAnalysis, RandomSurvivalForest
from sksurv.linear_model import CoxnetSurvivalAnalysis, CoxPHSurvivalAnalysis
from sksurv.nonparametric import cumulative_incidence_competing_risks
from sksurv.svm import FastSurvivalSVM

import skjm
from skjm._estimators import two_stage
from tests.studies import study

LMM = skjm.LMMEstimator("log(bili) ~ year")


def make(mixed=LMM, survival=None, **options):
    survival = CoxPHSurvivalAnalysis() if survival is None else survival
    return skjm.TwoStageEstimator(mixed, survival, **{"landmark": 2, "window": 3} | options)


@pytest.fixture(scope="module")
def fitted(pbc):
    return make(hazard="age").fit(*pbc)


def test_it_equals_a_landmark_cox_model_built_by_hand(pbc, fitted):
    mixed, (X, y) = clone(LMM).fit(pbc[0]), skjm.at_landmark(*pbc, 2)
    lines = mixed.predict_random_effects(X) + mixed.params_["log(bili)"][["Intercept", "year"]]
    features = np.column_stack([X["age"], lines @ [1, 2], lines["year"]])
    curves = CoxPHSurvivalAnalysis().fit(features, y).predict_survival_function(features)
    np.testing.assert_allclose(fitted.predict(X), [1 - each(5) for each in curves], atol=1e-6)
    ours = fitted.predict_survival_function(X)
    np.testing.assert_allclose([f([2, 7]) for f in ours], [[1, f(7)] for f in curves], atol=1e-6)


def test_units_and_order_do_not_matter(pbc):
    expected = make(skjm.LMMEstimator("albumin ~ year"), hazard="age").fit(*pbc).predict(pbc[0])
    visits, subjects = skjm.datasets.load_pbc()
    visits = visits.assign(year=visits.year * 8766, albumin=visits.albumin + 1e4)
    subjects = subjects.assign(years=subjects.years * 8766, age=2000 - subjects.age)[::-1]
    X, y = skjm.from_long(visits, subjects, id="id", time="year", events={"death": "years"})
    model = make(skjm.LMMEstimator("albumin ~ year"), hazard="age", landmark=2 * 8766, window=26298)
    np.testing.assert_allclose(model.fit(X, y).predict(X)[::-1], expected, atol=1e-4)


def test_a_weight_of_two_is_the_subject_twice(pbc):
    X, y = pbc
    weights = np.arange(len(X)) % 3
    rows = np.repeat(np.arange(len(X)), weights)
    listed, weighted = make().fit(X.iloc[rows], y[rows]), make().fit(X, y, weights)
    np.testing.assert_allclose(weighted.predict(X), listed.predict(X), atol=1e-5)
    assert weighted.score(X, y, weights) == pytest.approx(listed.score(X.iloc[rows], y[rows]), 1e-5)


def test_competing_risks_without_information_are_the_observed_incidence(pbc_competing):
    X, y = pbc_competing
    model = make(survival=CoxPHSurvivalAnalysis(alpha=1e9), event="transplant", window=6).fit(X, y)
    y = y[y["death_time"] > 2]
    times, curves = cumulative_incidence_competing_risks(
        y["transplant"] + 2 * y["death"], y["death_time"]
    )
    # One minus Kaplan-Meier, which ignores that deaths compete, is 0.02 higher.
    assert model.predict(X[:1])[0] == pytest.approx(curves[1, times <= 8][-1], abs=5e-4)


@pytest.mark.parametrize(
    "survival",
    [
        RandomSurvivalForest(10, min_samples_leaf=15, random_state=0),
        FastSurvivalSVM(rank_ratio=0, fit_intercept=True, random_state=0),  # predicts a time
        CoxnetSurvivalAnalysis(),
        GradientBoostingSurvivalAnalysis(loss="squared", n_estimators=10, random_state=0),
        GridSearchCV(CoxPHSurvivalAnalysis(), {"alpha": [0.1, 1]}, cv=2),
    ],
    ids=lambda model: type(model).__name__,
)
def test_any_survival_model_gives_useful_probabilities(pbc, survival):
    row = skjm.metrics.evaluate(make(survival=survival).fit(*pbc), *pbc, landmark=2, window=3).loc[
        2
    ]
    assert row["auc"] > 0.8
    assert row["calibration_error"] < 0.08


@pytest.mark.parametrize(("random", "landmark"), [("1", 2), ("auto", 0)])
def test_a_slope_that_adds_nothing_is_left_out(pbc, random, landmark):
    model = make(clone(LMM).set_params(random=random), landmark=landmark).fit(*pbc)
    assert model.terms_ == ["value"]


def test_rounding_noise_is_not_a_slope():
    """Under a random intercept everyone has the same slope, however small beside the values."""
    X, y, _ = study(200, 0, link=0)
    long = skjm.to_long(X).eval("y0 = y0 - 0.2 * t + 1e4")
    X = skjm.from_long(long, id="id", time="t")[0]
    assert make(skjm.LMMEstimator("y0 ~ t", random="1"), window=1).fit(X, y).terms_ == ["value"]


def test_a_visit_on_the_landmark_counts_and_makes_no_slope():
    X, y, _ = study(300, 0)
    long = skjm.to_long(X).assign(dose=lambda d: np.cos(d.id * (1 + d.t)))
    X = skjm.from_long(long, id="id", time="t", covariates=["x"])[0]
    model = make(skjm.LMMEstimator("y0 ~ t + dose"), hazard="dose").fit(X, y)
    raw = model._scaler.inverse_transform(model._features(model._known(X, None, None)))
    last = long[long.t <= 2].groupby("id")["dose"].last()
    np.testing.assert_allclose(raw[:, 0], last, atol=1e-12)
    effects = model.mixed_model_.predict_random_effects(X, landmark=2)
    slope = effects["t"] + model.mixed_model_.params_["y0", "t"]
    np.testing.assert_allclose(raw[:, 2], slope, atol=1e-6)


def test_rounding_times_and_batching_barely_move_a_prediction(monkeypatch):
    X, y, _ = study(1600, 0)
    model = make(skjm.LMMEstimator("y0 ~ t"))
    rounded = model.fit(X, y).predict(X)
    assert len(model.unique_times_) == 1000
    monkeypatch.setattr(two_stage, "_MOST_TIMES", 10**6)
    monkeypatch.setattr(two_stage, "_BATCH", 300)
    np.testing.assert_allclose(rounded, model.fit(X, y).predict(X), atol=2e-3)


def test_subject_columns_stay_out_unless_named(pbc):
    X, y = pbc
    assert make().fit(X.assign(outcome=y["death"]), y).terms_ == ["value", "slope"]


def test_mistakes_are_named(pbc, fitted):
    X, y = pbc
    cases = {
        "trained at landmark 2": lambda: fitted.predict(X, landmark=3),
        "refit": lambda: fitted.predict(X, event="transplant"),
        "same order": lambda: make().fit(X, y[::-1]),
        "earlier landmark": lambda: make(landmark=50).fit(X, y),
        "one landmark": lambda: make(landmark=pd.Series(2, X.index)).fit(X, y),
        "collinear": lambda: make(hazard="age + I(2 * age)").fit(X, y),
        "no slope": lambda: make(clone(LMM).set_params(residual="unstructured")).fit(X, y),
        "Rename it": lambda: make(hazard="value").fit(X.assign(value=X["age"]), y),
        "takes no weights": lambda: make().fit(X, y, np.full(len(X), 0.5)),
        "'age' is missing": lambda: fitted.predict(X.assign(age=np.nan)),
    }
    for message, call in cases.items():
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(TypeError, match="scikit-survival model, not Ridge"):
        make(survival=Ridge()).fit(X, y)
    with pytest.raises(TypeError, match="must be an LMMEstimator"):
        make(skjm.JointModelEstimator("bili ~ year", hazard="1")).fit(X, y)
