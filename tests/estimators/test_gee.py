"""GEE against geepack, against its equations written out, and against simulated truth."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

import skjm
from skjm import GEEEstimator
from tests.trials import FORMULA, SLOPE, WEEKS, nest, trial, trial_tables, wide, within

CORRELATIONS = ["independence", "exchangeable", "ar1"]
WEIGHTED = {"dropout": "score", "schedule": WEEKS, "terminal": []}


@pytest.fixture(scope="module")
def data():
    visits, subjects = trial_tables(120, 1, previous=0.8)
    return visits.drop(visits.index[5::17]), subjects


def numbers(model):
    return model.coef_table()[["estimate", "se"]].to_numpy(copy=True)


@pytest.mark.parametrize(
    ("correlation", "expected"),
    [  # geepack 1.3.9, geeglm with epsilon=1e-10: week:arm, its SE, and the correlation
        ("independence", [0.1397291, 0.1069327, 0]),
        ("exchangeable", [0.1838154, 0.08765867, 0.6900756]),
        ("ar1", [0.2135114, 0.09656804, 0.849091]),
    ],
)
def test_matches_geepack(data, correlation, expected):
    model = GEEEstimator(FORMULA, correlation=correlation).fit(*nest(*data))
    assert_allclose([*numbers(model)[-1], model.correlation_], expected, rtol=1e-5)
    assert model.missingness_.assumption == "MCAR"


@pytest.mark.parametrize("case", ["gee_cohort_independence", "gee_cohort_exchangeable"])
def test_matches_geepack_on_the_reference_cohort(reference, case):
    X, _ = skjm.from_long(*reference.tables("cohort"), id="id", time="t")
    table = GEEEstimator(**reference.values[case]["model"]).fit(X).coef_table().loc["cognition"]
    for term, expected in reference.values[case]["estimate_and_se"].items():
        assert_allclose(table.loc[term, ["estimate", "se"]], expected, rtol=1e-4)


@pytest.mark.parametrize("correlation", CORRELATIONS)
def test_weighted_fit_solves_the_equations_of_robins_rotnitzky_and_zhao(correlation):
    """Dense matrices over all planned visits, with scikit-learn's logistic regression."""
    X, y = trial(200, 2, previous=0.8)
    model = GEEEstimator(FORMULA, correlation=correlation, **WEIGHTED).fit(X, y)
    values = wide(X).to_numpy()
    seen = ~np.isnan(values)
    subject, visit = np.nonzero(seen[:, :-1])
    terms, stays = np.c_[np.eye(4)[visit], values[subject, visit]], seen[subject, visit + 1]
    logistic = LogisticRegression(C=1e14, fit_intercept=False, solver="newton-cholesky", tol=1e-12)
    probability = np.ones_like(values)
    probability[subject, visit + 1] = p = logistic.fit(terms, stays).predict_proba(terms)[:, 1]
    weights, lag = seen / probability.cumprod(axis=1), abs(WEEKS[:, None] - WEEKS)
    inverse = np.linalg.inv(model.correlation_ ** (lag if correlation == "ar1" else lag > 0))
    design = np.array([np.c_[WEEKS**0, WEEKS, WEEKS**0 * a, WEEKS * a] for a in X["arm"]])
    left = design.swapaxes(1, 2) @ inverse * weights[:, None]
    bread = np.linalg.inv((left @ design).sum(axis=0))
    beta = bread @ np.einsum("ipa,ia->p", left, np.nan_to_num(values))
    scores = np.einsum("ipa,ia->ip", left, np.nan_to_num(values) - design @ beta)
    nuisance = pd.DataFrame(terms * (stays - p)[:, None]).groupby(subject).sum().to_numpy()
    scores -= nuisance @ np.linalg.lstsq(nuisance, scores)[0]
    se = np.sqrt(np.diag(bread @ scores.T @ scores @ bread.T))
    assert_allclose(numbers(model), np.c_[beta, se], rtol=1e-5)
    assert model.largest_weight_ == pytest.approx(weights.max())
    assert model.missingness_.assumption == "MAR"


@pytest.mark.parametrize("correlation", CORRELATIONS)
def test_weights_remove_the_bias_of_dropout_at_random_despite_gaps(correlation):
    visits, subjects = trial_tables(20_000, 3, previous=0.5)
    is_last = ~visits["id"].duplicated(keep="last")
    gap = (
        visits["week"].between(1, 3)
        & ~is_last
        & (np.random.default_rng(0).random(len(visits)) < 0.1)
    )
    X, y = nest(visits[~gap], subjects)
    plain, weighted = (
        GEEEstimator(FORMULA, correlation=correlation, **options).fit(X, y).contrast("week").iloc[0]
        for options in ({}, WEIGHTED)
    )
    assert within(weighted, SLOPE)
    assert correlation != "independence" or not within(plain, SLOPE, 10)


def test_death_is_not_weighted_away():
    """If every loss is terminal but one per visit, the weights are all but one."""
    visits, subjects = trial_tables(2000, 4, previous=0.8)
    subjects.loc[subjects[subjects["left"]].groupby(subjects["end"] // 1).head(1).index, "left"] = (
        False
    )
    X, y = nest(visits, subjects)
    schedule = skjm.sensitivity.Schedule(WEEKS, follow_up=4)
    weighted = GEEEstimator(FORMULA, dropout="1", schedule=schedule, terminal="left").fit(X, y)
    assert_allclose(weighted.params_, GEEEstimator(FORMULA).fit(X).params_, atol=1e-3)


@pytest.mark.parametrize("correlation", CORRELATIONS)
def test_under_any_correlation_the_weighted_means_are_those_of_the_living(correlation):
    """Death depends on the score. The weights are equal within a week, so they cancel."""
    visits, subjects = trial_tables(600, 5, previous=0.8)
    subjects["died"] = subjects["left"] & (subjects["id"] % 3 > 0)
    X, y = skjm.from_long(visits, subjects, id="id", time="week", events={"died": "end"})
    schedule = skjm.sensitivity.Schedule(WEEKS, follow_up=4)
    options = {"dropout": "1", "schedule": schedule, "terminal": "died"}
    model = GEEEstimator("score ~ 0 + C(week)", correlation=correlation, **options).fit(X, y)
    assert_allclose(model.params_, visits.groupby("week")["score"].mean())


def test_the_weighted_residual_sd_is_that_of_the_whole_cohort():
    model = GEEEstimator(FORMULA, **WEIGHTED).fit(*trial(20_000, 3, previous=0.5, odds=1.2))
    truth = np.sqrt(1 + 0.3**2 * np.mean(WEEKS**2) + 0.7**2)
    assert model.residual_sd_["score"] == pytest.approx(truth, rel=0.02)


@pytest.mark.parametrize("correlation", CORRELATIONS)
def test_a_term_that_rests_on_one_subject_has_no_standard_error(data, correlation):
    """That subject's residuals sum to zero, so the sandwich would take its mean as known."""
    X, _ = nest(*data)
    model = GEEEstimator("score ~ week + rare", correlation=correlation)
    assert model.fit(X.assign(rare=X.index == 7)).coef_table()["se"].isna().tolist() == [0, 0, 1]
    assert "'rare' rests largely on 1 subject (first: id 7)" in model.findings_[0].message
    assert model.fit(X.assign(rare=X.index.isin([7, 8]))).coef_table()["se"].notna().all()
    assert [finding.kind for finding in model.findings_] == ["few subjects"]
    assert not model.fit(X.assign(rare=X.index < 20)).findings_


def test_a_negative_correlation_does_not_hand_the_fit_to_the_longest_record():
    """For independent values of unit variance, the mean's error is one over their number's root."""
    rng = np.random.default_rng(0)
    ids = np.append(np.repeat(np.arange(1, 1001), 5), np.zeros(200, int))
    visits = pd.DataFrame({"id": ids, "week": rng.random(5200), "score": rng.normal(size=5200)})
    visits["score"] -= 0.03 * visits.groupby("id")["score"].transform("mean")
    X, _ = skjm.from_long(visits, id="id", time="week")
    model = GEEEstimator("score ~ 1", correlation="exchangeable").fit(X)
    assert [finding.kind for finding in model.findings_] == ["boundary"]
    assert model.coef_table()["se"].iloc[0] == pytest.approx(5200**-0.5, rel=0.2)


@pytest.mark.parametrize("options", [{}, WEIGHTED])
@pytest.mark.parametrize("correlation", CORRELATIONS)
def test_untidy_input_and_weights_give_the_same_answer(data, correlation, options):
    visits, subjects = data
    visits = pd.concat([visits, visits.iloc[[0]].assign(score=2.0)])  # two visits at one time
    model = GEEEstimator(FORMULA, correlation=correlation, **options)
    if options:
        visits = visits.iloc[:-1]
    expected = numbers(model.fit(*nest(visits, subjects), np.where(subjects["id"] < 30, 2, 1)))
    visits, subjects = (
        pd.concat([table, table[table["id"] < 30].assign(id=lambda t: t["id"] + 1000)])
        for table in (visits, subjects)
    )
    visits = pd.concat([visits, visits.iloc[::5].assign(score=np.nan, week=0.5)])
    visits = visits.assign(score=visits["score"] * 1e6 + 1e10, id=visits["id"].astype(str))
    shuffled = (pl.from_pandas(t.sample(frac=1, random_state=0)) for t in (visits, subjects))
    found = numbers(model.fit(*nest(*shuffled)))
    found[0, 0] -= 1e10
    assert_allclose(found / 1e6, expected, rtol=1e-4)


def test_predict_and_score_are_those_of_the_fitted_mean(data):
    X, _ = nest(*data)
    model = pickle.loads(pickle.dumps(GEEEstimator(FORMULA, landmark=1, window=2).fit(X)))
    a, b, c, d = model.params_
    assert_allclose(model.predict(X), a + 3 * b + (c + 3 * d) * X["arm"])
    long = skjm.to_long(X)
    errors = long["score"] - (a + b * long["week"] + (c + d * long["week"]) * long["arm"])
    assert model.score(X) == pytest.approx(-(errors**2).mean())
    assert (cross_val_score(model, X, cv=2) < 0).all()
    assert "those still observed" in model.summary().notes[-1]


def test_a_subject_with_thousands_of_visits_or_none(data):
    visits, subjects = data
    week = np.linspace(0, 4, 5000)
    many = pd.DataFrame(
        {"id": 0, "week": week, "score": np.random.default_rng(0).normal(size=5000)}
    )
    X, _ = nest(pd.concat([visits[visits["id"] > 3], many]), subjects)
    assert GEEEstimator(FORMULA, correlation="exchangeable").fit(X).converged_


def test_few_subjects_and_large_weights_are_reported():
    assert GEEEstimator(FORMULA).fit(*trial(20, 0)).findings_[0].kind == "few subjects"
    heavy = GEEEstimator(FORMULA, **WEIGHTED).fit(*trial(500, 0, previous=1.2, odds=0.5))
    assert heavy.findings_[0].kind == "large weights"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"correlation": "exchangable"}, "Did you mean 'exchangeable'"),
        ({"dropout": "score"}, "Give schedule="),
        ({"schedule": WEEKS}, "Give dropout="),
        ({"dropout": "score", "schedule": WEEKS}, "terminal="),
        ({**WEIGHTED, "terminal": "left"}, "no dropout to model"),
        ({**WEIGHTED, "dropout": "scor"}, "Did you mean 'score'"),
        ({**WEIGHTED, "dropout": "gone"}, "predicts with certainty"),
        ({"marker": "score ~ arm + I(2 * arm)"}, "collinear"),
        ({"marker": [FORMULA, "gone ~ week"]}, "one Gaussian marker"),
    ],
)
def test_bad_input_is_refused(options, message):
    visits, subjects = trial_tables(100, 0)
    visits["gone"] = ~visits["id"].duplicated(keep="last")
    with pytest.raises(ValueError, match=message):
        GEEEstimator(**{"marker": FORMULA, **options}).fit(*nest(visits, subjects))
