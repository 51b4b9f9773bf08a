"""scikit-learn's and scikit-survival's tools, each against the same work done by hand."""

import pickle

import numpy as np
import pytest
import sklearn
from sklearn.base import clone
from sklearn.inspection import permutation_importance
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict, cross_validate
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sksurv import metrics as theirs
from sksurv.linear_model import CoxPHSurvivalAnalysis

import skjm

AT = {"landmark": 2, "window": 3}
BRIER = skjm.metrics.landmark_scorer("neg_brier", **AT)
MODELS = {
    "joint": skjm.JointModelEstimator("log(bili) ~ year", hazard="age", **AT),
    "two-stage": skjm.TwoStageEstimator(
        skjm.LMMEstimator("log(bili) ~ year"), CoxPHSurvivalAnalysis(), hazard="age", **AT
    ),
}
FOLDS = KFold(2)


def piped(model):
    scale = skjm.make_subject_transformer((StandardScaler(), ["age"]))
    return Pipeline([("scale", scale), ("model", clone(model))])


@pytest.fixture(scope="module", params=MODELS)
def model(request, pbc):
    return piped(MODELS[request.param]).fit(*pbc)


def test_pickling_keeps_predictions_and_no_subject(model, pbc):
    stored = pickle.dumps(model)
    np.testing.assert_array_equal(pickle.loads(stored).predict(pbc[0]), model.predict(pbc[0]))
    assert b"VisitsArray" not in stored
    assert pickle.loads(pickle.dumps(BRIER))(model, *pbc) == BRIER(model, *pbc)


def test_cross_validation(model, pbc):
    X, y = pbc
    scores = cross_validate(model, X, y, cv=FOLDS, scoring=BRIER, return_estimator=True)
    risk = cross_val_predict(model, X, y, cv=FOLDS)
    alone = clone(model).fit(X[156:], y[156:]).predict(X[:156])
    np.testing.assert_allclose(risk[:156], alone)
    assert scores["test_score"][0] == pytest.approx(-skjm.metrics.brier_score(y[:156], alone, **AT))


def test_the_likelihood_scorer_looks_through_a_pipeline(pbc):
    found = skjm.metrics.mean_log_likelihood(piped(MODELS["joint"]).fit(*pbc), *pbc)
    assert found * 312 == pytest.approx(clone(MODELS["joint"]).fit(*pbc).log_likelihood_, abs=0.05)


@pytest.mark.parametrize("scoring", [BRIER, None], ids=["Brier", "default"])
def test_a_nested_search_finds_the_link(pbc, scoring):
    grid = {"model__link": ["none", "value"]}
    search = GridSearchCV(piped(MODELS["joint"]), grid, scoring=scoring, cv=FOLDS)
    nested = cross_validate(search, *pbc, cv=FOLDS, scoring=BRIER, return_estimator=True)
    assert [each.best_params_["model__link"] for each in nested["estimator"]] == ["value"] * 2
    direct = cross_validate(piped(MODELS["joint"]), *pbc, cv=FOLDS, scoring=BRIER)
    np.testing.assert_allclose(nested["test_score"], direct["test_score"])
    assert skjm.get_missingness(nested["estimator"][0]).assumption == "XMAR"


@pytest.mark.parametrize("scoring", [BRIER, None], ids=["Brier", "default"])
def test_permutation_importance_finds_the_visits(model, pbc, scoring):
    result = permutation_importance(model, *pbc, scoring=scoring, n_repeats=1, random_state=0)
    importance = dict(zip(pbc[0].columns, result.importances_mean, strict=True))
    assert importance["visits"] > 0.05
    assert importance["trt"] == pytest.approx(0, abs=1e-12)  # not in the model


@pytest.mark.parametrize("name", MODELS)
def test_weights_reach_the_fit_and_the_score(pbc, name):
    (X, y), weights = pbc, 1 + np.arange(312) % 2 * 3
    alone = clone(MODELS[name]).fit(X[156:], y[156:], weights[156:])
    test = X[:156], y[:156], weights[:156]
    scoring = {"brier": BRIER, "auc": skjm.metrics.landmark_scorer("auc", **AT)}
    search = GridSearchCV(MODELS[name], {}, scoring=scoring, refit=False, cv=FOLDS)
    results = search.fit(X, y, sample_weight=weights).cv_results_
    assert results["split0_test_brier"][0] == pytest.approx(BRIER(alone, *test))
    assert BRIER(alone, *test) != pytest.approx(BRIER(alone, *test[:2]))
    with sklearn.config_context(enable_metadata_routing=True):
        model = piped(MODELS[name])
        model["model"].set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        model["scale"].transformers[0][1].set_fit_request(sample_weight=False)
        scorer = skjm.metrics.landmark_scorer("neg_brier", **AT)
        options = {"cv": FOLDS, "params": {"sample_weight": weights}, "error_score": "raise"}
        for scoring, expected in (
            (scorer.set_score_request(sample_weight=True), BRIER(alone, *test)),
            (None, alone.score(*test)),
        ):
            found = cross_validate(model, X, y, scoring=scoring, **options)["test_score"][0]
            assert found == pytest.approx(expected, abs=1e-5)


def test_a_landmark_is_routed_through_a_pipeline(pbc):
    X, y = pbc
    with sklearn.config_context(enable_metadata_routing=True):
        model = piped(MODELS["joint"])
        model["model"].set_predict_request(landmark=True).set_score_request(landmark=True)
        model.fit(X, y)
        final, scaled = model["model"], model["scale"].transform(X)
        np.testing.assert_array_equal(
            model.predict(X, landmark=5), final.predict(scaled, landmark=5)
        )
        assert model.score(X, y, landmark=5) == final.score(scaled, y, landmark=5)
        assert BRIER(model, X, y) == BRIER(final, scaled, y)


@pytest.mark.parametrize("name", MODELS)
def test_scikit_survivals_scorer_wrappers(pbc, name):
    X, y = skjm.at_landmark(*pbc, 2)
    model, times = clone(MODELS[name]), np.linspace(2.5, 5, 6)
    auc = theirs.as_cumulative_dynamic_auc_scorer(model, times=[5]).fit(*pbc)
    uno = theirs.as_concordance_index_ipcw_scorer(model, tau=5).fit(*pbc)
    brier = theirs.as_integrated_brier_score_scorer(model, times=times).fit(*pbc)
    # The wrappers take censoring from the training data, where little comes before the landmark.
    risks = model.predict_risk(X, times)["estimate"].to_numpy().reshape(len(X), -1)
    expected = [
        skjm.metrics.auc(y, risks[:, -1], **AT),
        skjm.metrics.concordance(y, risks[:, -1], **AT),
        -skjm.metrics.integrated_brier_score(y, risks, times, landmark=2),
    ]
    np.testing.assert_allclose(
        [each.score(X, y) for each in (auc, uno, brier)], expected, atol=1e-3
    )
    assert skjm.get_missingness(auc) == model.missingness_
