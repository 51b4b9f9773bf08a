"""Scorers and `evaluate`. Truth: invariances, scikit-survival, and simulations' known answers."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError, UndefinedMetricWarning
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sksurv.ensemble import RandomSurvivalForest
from sksurv.linear_model import CoxnetSurvivalAnalysis, CoxPHSurvivalAnalysis
from sksurv.metrics import brier_score, cumulative_dynamic_auc
from sksurv.svm import FastSurvivalSVM

import skjm
from skjm import metrics
from skjm.metrics import evaluate, landmark_scorer
from tests.studies import study

AT = {"landmark": 2, "window": 3}


def two_stage(marker, survival_model=None, **options):
    survival_model = CoxPHSurvivalAnalysis() if survival_model is None else survival_model
    return skjm.TwoStageEstimator(skjm.LMMEstimator(marker), survival_model, **AT, **options)


@pytest.fixture(scope="module", params=["joint", "two-stage"])
def pipeline(request, pbc):
    joint = skjm.JointModelEstimator("albumin ~ year", hazard="age", **AT)
    return make_pipeline(
        skjm.make_subject_transformer((StandardScaler(), ["age"])),
        skjm.VisitTransformer(StandardScaler(), "albumin"),
        joint if request.param == "joint" else two_stage("albumin ~ year", hazard="age"),
    ).fit(*pbc)


@pytest.mark.parametrize("seed", range(3))
def test_later_visits_the_batch_and_its_order_never_change_a_prediction(pipeline, pbc, seed):
    X, rng = pbc[0], np.random.default_rng(seed)
    expected = pd.Series(pipeline.predict(X), X.index)
    visits, subjects = skjm.datasets.load_pbc()
    later = visits[visits.year > 2].sample(frac=1.5, replace=True, random_state=seed)
    later = later.assign(albumin=rng.normal(0, 50, len(later)), year=2 + rng.random(len(later)))
    visits = pd.concat([visits[visits.year <= 2], later]).sample(frac=1, random_state=seed)
    changed = skjm.from_long(visits, subjects, id="id", time="year")[0][X.columns]
    for size in (1, 7, len(X)):
        batch = changed.sample(size, random_state=seed)
        np.testing.assert_allclose(pipeline.predict(batch), expected[batch.index], atol=1e-9)


def test_nothing_leaks_through_time_varying_covariates_into_any_kind_of_prediction(cohort):
    model = skjm.JointModelEstimator(
        "cognition ~ t + practice", hazard="cognition", structure="illness-death", random="1"
    ).fit(cohort[0][:600], cohort[1][:600])
    X = cohort[0][600:630]
    long = skjm.to_long(X)
    long.loc[long.t > 1, ["cognition", "practice"]] = 9
    long = pd.concat([long, long.assign(t=1.001 + long.t, cognition=-9, practice=5)])
    changed = skjm.from_long(long, id="id", time="t")[0].iloc[[17, 3, 25]]
    options = {"times": [1.5, 3], "interval": 0.9, "n_draws": 4}
    calls = {"predict_random_effects": {}} | {
        f"predict_{name}": options
        for name in ("risk", "cumulative_incidence", "state_probabilities", "marker")
    }
    for name, arguments in calls.items():
        found, expected = (getattr(model, name)(x, landmark=1, **arguments) for x in (changed, X))
        np.testing.assert_allclose(found, expected.reindex(found.index), atol=1e-9)


def noise(n, seed):
    """A marker unrelated to the event, though the number of visits gives the event time away."""
    rng = np.random.default_rng(seed)
    onset, end = rng.exponential(6, n), rng.uniform(4, 10, n)
    subjects = pd.DataFrame({"id": range(n), "event": onset < end, "stop": np.minimum(onset, end)})
    who, step = np.nonzero(np.arange(20) / 2 < subjects.stop.to_numpy()[:, None])
    marker = rng.normal(size=n)[who] + rng.normal(1, 0.5, n)[who] * step + rng.normal(size=len(who))
    visits = pd.DataFrame({"id": who, "t": step / 2, "marker": marker})
    return skjm.from_long(visits, subjects, id="id", time="t", events={"event": "stop"})


@pytest.mark.parametrize(
    "model",
    [
        skjm.JointModelEstimator("marker ~ t", hazard="1"),
        two_stage("marker ~ t", RandomSurvivalForest(5, min_samples_leaf=10, random_state=0)),
    ],
    ids=["joint", "forest"],
)
def test_on_noise_the_cross_validated_auc_is_one_half(model):
    scores = cross_val_score(model, *noise(1500, 0), cv=3, scoring=landmark_scorer("auc", **AT))
    assert abs(scores.mean() - 0.5) < 0.06  # three standard errors


class Peeker(BaseEstimator):
    """Gives high risk to those with few visits, which tells all if histories are not cut."""

    def fit(self, X, y):
        return self

    def predict(self, X):
        return np.array([1 / len(each.to_frame()) for each in X["visits"]])


def test_a_scorer_cuts_histories_and_drops_those_not_at_risk():
    X, y = noise(400, 0)
    assert metrics.auc(y, Peeker().predict(X), **AT) > 0.9
    assert landmark_scorer("auc", **AT)(Peeker(), X, y) == 0.5


def test_a_pipeline_step_never_sees_later_visits(pbc, pbc_model):
    latest = []
    spy = FunctionTransformer(lambda X: latest.append(skjm.to_long(X).year.max()) or X)
    evaluate(make_pipeline(spy, pbc_model), *pbc, landmark=[1, 4], window=2, metrics="auc")
    np.testing.assert_allclose(latest, [1, 4], atol=0.02)


def test_scorers_equal_scikit_survival_on_the_landmarked_data(pbc, pbc_model):
    X, y = skjm.at_landmark(*pbc, 5)
    risk = pbc_model.predict(X, landmark=5, window=3)
    expected = {
        "auc": cumulative_dynamic_auc(y, y, risk, 8)[1],
        "neg_brier": -brier_score(y, y, 1 - risk, 8)[1][0],
    }
    for name, value in expected.items():
        found = landmark_scorer(name, landmark=5, window=3)(pbc_model, *pbc)
        assert found == pytest.approx(value, abs=1e-4)


def test_evaluate_agrees_with_the_functions_and_with_score(pipeline, pbc):
    X, y = pbc
    row, risk = evaluate(pipeline, X, y, **AT).loc[2], pipeline.predict(X)
    assert row["concordance"] == pytest.approx(metrics.concordance(y, risk, **AT))
    assert row["log_score"] == pytest.approx(pipeline.score(X, y))
    assert row["events"] == (y["death"] & (y["years"] > 2) & (y["years"] <= 5)).sum()
    times = np.linspace(2, 5, 21)
    risks = np.column_stack([pipeline.predict(X, window=t - 2) for t in times])
    expected = metrics.integrated_brier_score(y, risks, times, landmark=2)
    assert row["integrated_brier"] == pytest.approx(expected, abs=1e-4)


def test_the_estimators_event_is_scored_with_its_competitor(pbc_competing):
    X, y = pbc_competing
    model = skjm.JointModelEstimator("log(bili) ~ year", hazard="age", event="transplant").fit(X, y)
    for asked, event in ((None, "transplant"), ("death", "death")):
        expected = metrics.brier_score(y, model.predict(X, event=event, **AT), event=event, **AT)
        assert -landmark_scorer("neg_brier", event=asked, **AT)(model, X, y) == expected


def test_a_model_of_baseline_columns_is_conditioned_on_the_landmark(pbc):
    X, y = pbc
    model = make_pipeline(FunctionTransformer(lambda X: X[["age"]]), CoxPHSurvivalAnalysis())
    risk = [1 - each(5) / each(2) for each in model.fit(X, y).predict_survival_function(X)]
    found = landmark_scorer("neg_brier", **AT)(model, X, y)
    assert found == pytest.approx(-metrics.brier_score(y, risk, **AT))


@pytest.mark.parametrize(
    "model",
    [FastSurvivalSVM(rank_ratio=0, fit_intercept=True, random_state=0), CoxnetSurvivalAnalysis()],
    ids=["predicts a time", "refuses to give curves"],
)
def test_any_model_of_age_ranks_as_age_does(pbc, model):
    X, y = pbc
    model = make_pipeline(FunctionTransformer(lambda X: X[["age"]]), model).fit(X, y)
    expected = metrics.auc(y, X["age"], **AT)
    assert landmark_scorer("auc", **AT)(model, X, y) == pytest.approx(expected)


def test_a_window_past_follow_up_still_ranks_the_candidates(pbc, pbc_model):
    scorer = landmark_scorer("neg_brier", landmark=2, window=40)
    search = GridSearchCV(clone(pbc_model), {"link": ["none", "value"]}, scoring=scorer, cv=2)
    with pytest.warns(UserWarning, match="scored over that window instead of 40"):
        search.fit(*pbc)
    assert np.isfinite(search.cv_results_["mean_test_score"]).all()
    # Scored at 42 years, only deaths would count, and a risk of one would be perfect.
    assert search.best_score_ < -0.02


def test_a_fold_without_events_counts_as_uninformative(pbc, pbc_model):
    X, y = pbc
    with pytest.warns(UndefinedMetricWarning):
        assert landmark_scorer("auc", **AT)(pbc_model, X[~y["death"]], y[~y["death"]]) == 0.5


@pytest.mark.parametrize("late_entry", [False, True])
def test_risks_are_calibrated_on_new_simulated_subjects(late_entry):
    model = skjm.JointModelEstimator("y0 ~ t + x", hazard="x", origin=0 if late_entry else None)
    model.fit(*study(4000, 0, late_entry=late_entry)[:2])
    X, y, _ = study(8000, 1, late_entry=late_entry)
    risk = model.predict(X, landmark=3, window=3)
    table = metrics.calibration_table(y, risk, landmark=3, window=3, level=0.999)
    assert table["predicted"].between(table["lower"], table["upper"]).all()
    assert np.ptp(table["observed"]) > 0.5
    wrong = metrics.calibration_table(y, risk**1.3, landmark=3, window=3, level=0.999)
    assert not wrong["predicted"].between(wrong["lower"], wrong["upper"]).all()


def test_mistakes_are_named(pbc, pbc_model):
    with pytest.raises(ValueError, match="Did you mean 'neg_brier'"):
        landmark_scorer("brier", **AT)
    with pytest.raises(ValueError, match="1 to 1,000"):
        landmark_scorer("auc", landmark=np.arange(1001), window=1)
    with pytest.raises(NotFittedError):
        evaluate(clone(pbc_model), *pbc, **AT)
    with pytest.raises(TypeError, match="predicts a marker"):
        evaluate(skjm.LMMEstimator("albumin ~ year").fit(pbc[0]), *pbc, **AT)
    with pytest.raises(ValueError, match="312 subjects but y"):
        evaluate(pbc_model, pbc[0], pbc[1][1:], **AT)
