"""Pattern mixtures against their base models, exact linear algebra, rbmi and simulated truth."""

import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import skjm
from skjm import GEEEstimator, JointModelEstimator, LMMEstimator
from skjm.sensitivity import (
    JumpToReference,
    Neutral,
    PatternMixtureSensitivity,
    Selection,
    Shift,
    impute,
)
from tests.trials import (
    FORMULA,
    WEEKS,
    linked_trial,
    nest,
    single_occasion,
    trial,
    trial_tables,
    wide,
    within,
)

TREATED, CONTROL = {"arm": 1}, {"arm": 0}
LAST_VISIT = {"analysis": LMMEstimator("score ~ arm", random="0"), "analysis_visits": 4}
JOINT = JointModelEstimator(FORMULA, hazard="arm", link="random_effects", baseline_hazard="weibull")


def analyse(scenarios, estimator=None, **options):
    defaults = {"schedule": WEEKS, "terminal": [], "n_imputations": 3}
    estimator = LMMEstimator(FORMULA) if estimator is None else estimator
    return PatternMixtureSensitivity(estimator, scenarios=scenarios, **defaults | options)


@pytest.fixture(scope="module")
def data():
    return trial(300, 7, previous=0.5)


@pytest.mark.parametrize("base", [LMMEstimator(FORMULA), JOINT], ids=["mixed", "joint"])
def test_the_neutral_scenario_returns_the_base_model(base):
    X, y = linked_trial(400, 0)
    fitted = analyse(Neutral(), base, n_imputations=40).fit(X, y)
    found, expected = fitted.results_.loc["No change"], fitted.estimator_.coef_table().loc["score"]
    assert (abs(found["estimate"] - expected["estimate"]) < 3 * found["monte_carlo_error"]).all()
    # The SE's Monte Carlo error is the missing information over √(2(m − 1)), relatively.
    assert (
        abs(found["se"] / expected["se"] - 1) < 3 * found["missing_information"] / 78**0.5
    ).all()
    assert fitted.missingness_.assumption == fitted.estimator_.missingness_.assumption


def test_a_refit_keeps_the_meaning_of_scaled_terms(data):
    fitted = analyse(Neutral(), LMMEstimator("score ~ center(week)"), n_imputations=5).fit(*data)
    row = fitted.results_.iloc[0]  # a centre learned anew would move it by twice its SE
    assert abs(row["estimate"] - fitted.estimator_.params_.iloc[0]) < 0.5 * row["se"]


def test_a_shift_moves_a_difference_of_means_by_the_share_missing(data):
    share = wide(data[0])[4].isna().groupby(data[0]["arm"]).mean()
    grid = Shift([0, -2, -4, -6], subgroup=TREATED) + Shift([0, 1], subgroup=CONTROL)
    fitted = analyse(grid, targets="arm", bounds=(-7, None), **LAST_VISIT).fit(*data)
    results = fitted.results_
    moves = np.add.outer(np.array([0, -2, -4, -6]) * share[1], np.array([0, -1]) * share[0])
    assert_allclose(results["estimate"] - results["estimate"].iloc[0], moves.ravel(), atol=1e-9)
    lost = wide(data[0]).isna().sum(axis=1).groupby(data[0]["arm"]).sum()
    assert results["n_changed"].tolist()[:4] == [0, lost[0], lost[1], lost.sum()]
    assert results["n_impossible"].iloc[0] == 0 < 20 < results["n_impossible"].iloc[-1]
    assert (results["df"] < 298).all()
    assert "values outside the bounds" in fitted.summary().notes[0]

    points = fitted.tipping_point()
    assert points["given"].tolist() == [0, 1]
    at = Shift(points["tipping_point"].iloc[0], subgroup=TREATED)
    lower = analyse(at, targets="arm", **LAST_VISIT).fit(*data).results_["lower"].iloc[0]
    assert lower == pytest.approx(0, abs=0.02)
    assert fitted.tipping_point(null=50)["status"].tolist() == ["not reached"] * 2


def test_separate_scenarios_that_differ_in_one_value_form_a_sweep(data):
    scenarios = [Shift(value, subgroup=TREATED) for value in (-3, 0, -1)]
    fitted = analyse([*scenarios, JumpToReference(CONTROL)], targets="week:arm").fit(*data)
    assert -3 < fitted.tipping_point()["tipping_point"].item() < 0
    assert "Tipping point of week:arm" in fitted.summary()._repr_html_()


def test_a_crossing_before_the_first_value_tried_is_not_called_unreached(data):
    def tipping(scenarios):
        return analyse(scenarios, targets="week:arm").fit(*data).tipping_point().iloc[0]

    far = Shift([-2, -2.5], subgroup=TREATED)
    expected = tipping(Shift([0, -2, -2.5], subgroup=TREATED))["tipping_point"]
    assert -2 < expected < 0
    assert tipping([Neutral(), far])["tipping_point"] == pytest.approx(expected)
    assert tipping(Shift([-6, -8], subgroup=TREATED))["status"] == "unknown"


@pytest.mark.slow
def test_jump_to_reference_matches_rbmi(reference):
    X, _ = skjm.from_long(*reference.tables("antidepressant"), id="id", time="week")
    case = reference.values["jump_to_reference_antidepressant"]
    row = (
        PatternMixtureSensitivity(
            LMMEstimator(**reference.values["mmrm_antidepressant"]["model"]),
            scenarios=JumpToReference({"therapy": "PLACEBO"}),
            schedule=[1, 2, 4, 6],
            analysis=LMMEstimator("change ~ therapy + basval", random="0"),
            analysis_visits=6,
            targets="therapy[T.PLACEBO]",
            n_imputations=500,
        )
        .fit(X)
        .results_.iloc[0]
    )
    expected = case["conditional_mean_with_jackknife"][0]
    assert abs(row["estimate"] - expected) < 3 * row["monte_carlo_error"]
    assert row["se"] == pytest.approx(case["rubin_150_imputations"][1], abs=0.025)


def test_a_single_occasion_with_the_true_gamma_recovers_the_slope():
    X, truth = single_occasion(10_000, 0, gamma=0.4)
    model = LMMEstimator("score ~ x", random="0")
    results = analyse(Selection([0, 0.4]), model, schedule=[0], targets="x").fit(X).results_
    assert not within(results.iloc[0], truth, 5)
    assert within(results.iloc[1], truth)


def test_a_block_of_measurements_at_a_single_occasion():
    rng, n = np.random.default_rng(0), 400
    x = np.arange(n) % 2
    table = pd.DataFrame({"id": range(n), "t": 0, "x": x, "a": rng.normal(x), "b": rng.normal(-x)})
    table.loc[(x == 1) & (np.arange(n) < 100), ["a", "b"]] = np.nan
    X, _ = skjm.from_long(table, id="id", time="t", covariates=["x"])
    model = LMMEstimator(["a ~ x", "b ~ x"], random="0")
    fitted = analyse([Neutral(), Shift(2), Shift(2, marker="b")], model, schedule=[0]).fit(X)
    slopes = fitted.results_["estimate"].unstack(sort=False)[["a: x", "b: x"]]
    assert_allclose(slopes - slopes.iloc[0], [[0, 0], [0.5, 0.5], [0, 0.5]], atol=1e-6)


def test_results_do_not_depend_on_workers_or_the_order_of_rows(data):
    from distributed import Client

    model = analyse(Shift([0, 1]), n_imputations=2)
    expected = clone(model).fit(*data).results_
    shuffled = (t.sample(frac=1, random_state=0) for t in trial_tables(300, 7, previous=0.5))
    pd.testing.assert_frame_equal(clone(model).fit(*nest(*shuffled)).results_, expected)
    with (
        Client(processes=False, n_workers=1, threads_per_worker=2, dashboard_address=None),
        joblib.parallel_config("dask"),
    ):
        pd.testing.assert_frame_equal(model.set_params(n_jobs=2).fit(*data).results_, expected)


@pytest.mark.slow
def test_results_are_the_same_in_other_processes(data):
    one, two = (analyse(Shift(1), JOINT, n_jobs=n).fit(*data).results_ for n in (1, 2))
    pd.testing.assert_frame_equal(one, two)


def test_predict_and_score_use_the_first_scenario(data, capsys):
    X, y = data
    rename = FunctionTransformer(lambda X: X.rename(columns={"arm": "drug"}))
    pipeline = make_pipeline(rename, LMMEstimator("score ~ week * drug", landmark=0, window=4))
    fitted = analyse([Shift(-3, subgroup={"drug": 1}), Neutral()], pipeline, verbose=True).fit(X, y)
    assert "Imputations" in capsys.readouterr().err
    base = fitted.estimator_.predict(X)
    fall = (fitted.predict(X) - base)[X["arm"] == 1].mean()
    assert fall == pytest.approx(-3 * wide(X)[4].isna()[X["arm"] == 1].mean(), abs=0.4)
    assert fitted.score(X, y) < fitted.estimator_.score(X, y)
    assert_allclose(fitted.coef_table()["estimate"], fitted.results_["estimate"][:4])
    assert skjm.get_missingness(analyse(Shift(1))).assumption == "MNAR"
    assert np.isfinite(cross_val_score(analyse(Shift(1), n_imputations=2), X, cv=2)).all()


def test_a_fitted_analysis_holds_nothing_per_subject():
    small, large = (len(pickle.dumps(analyse(Shift(1)).fit(*trial(n, 0)))) for n in (100, 2000))
    assert large < small + 500


def test_another_analysis_is_used_and_says_what_it_assumes(pbc, pbc_model):
    options = {"schedule": range(8), "terminal": "death", "n_imputations": 2}
    gee = GEEEstimator("log(bili) ~ year")
    fitted = analyse(Neutral(), pbc_model, analysis=gee, **options).fit(*pbc)
    slopes = [clone(gee).fit(X).params_.iloc[1] for X in impute(pbc_model, *pbc, **options)]
    assert fitted.results_["estimate"].iloc[1] == pytest.approx(np.mean(slopes))
    assert "treats that loss as MCAR, which brings back" in fitted.missingness_.statement


@pytest.mark.parametrize("options", [{"baseline_hazard": "cox"}, {"link": "value + slope"}])
def test_a_joint_refit_uses_the_values_after_its_event(options):
    X, y = linked_trial(200, 1)
    model = clone(JOINT).set_params(**options)
    fitted = analyse(Shift([0, -1]), model, targets="week", n_imputations=2).fit(X, y)
    assert fitted.results_["estimate"].diff().iloc[1] < -0.08
    assert np.isfinite(fitted.score(X, y))


class Fragile(GEEEstimator):
    """Fails on data with a very low score."""

    def fit(self, X, y=None, sample_weight=None):
        if skjm.to_long(X)["score"].min() < -50:
            raise ValueError("Too low.")
        return super().fit(X, y, sample_weight)


def test_failed_refits_are_counted_and_never_pooled(data):
    model = analyse(Shift([0, -100]), analysis=Fragile(FORMULA), targets="week")
    with pytest.warns(ConvergenceWarning, match="3 of 3 refits failed: Too low"):
        model.fit(*data)
    assert model.results_["n_failed"].tolist() == [0, 3]
    assert model.results_["estimate"].isna().tolist() == [False, True]
    assert not model.converged_
    assert "WARNING" in str(model.summary())
    assert "NOT CONVERGED" in model.summary().title
    assert model.tipping_point()["status"].item() == "unknown"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_imputations": 1}, "from 2 to 10,000"),
        ({"scenarios": Shift(range(60)) + Shift(range(60))}, "from 1 to 2,500 scenarios"),
        ({"scenarios": [Shift(1), Shift(1)]}, "both called"),
        ({"scenarios": [0.5]}, "is not a scenario"),
        ({"targets": "wek"}, "Did you mean 'week'"),
        ({"terminal": "left"}, "changes none of the 0 missing values"),
        ({"estimator": GEEEstimator(FORMULA)}, "no distribution for the unseen values"),
        ({"estimator": clone(JOINT).set_params(hazard="score")}, "would count as observed"),
        ({"analysis": clone(JOINT).set_params(hazard="score")}, "would count as observed"),
        (
            {"estimator": LMMEstimator("sqrt(score + 9) ~ week"), **LAST_VISIT},
            "give no value of 'score', so the analysis would ignore them",
        ),
        ({**LAST_VISIT, "analysis_visits": 0}, "reads none of the .* that 'Shift by 1' changes"),
        ({"analysis": LMMEstimator("score ~ dose")}, "Unknown column 'dose'"),
        ({**LAST_VISIT, "analysis_visits": 5}, "Unknown planned time 5"),
        ({"analysis_visits": 4}, "Give analysis="),
        ({"bounds": (3, 1)}, "bounds must be"),
    ],
)
def test_bad_input_is_refused(data, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        analyse(**{"scenarios": Shift(1), **options}).fit(*data)
