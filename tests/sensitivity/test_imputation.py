"""Imputed values under each scenario, against their definitions and dense normal algebra."""

from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm

import skjm
from skjm.sensitivity import (
    CopyIncrements,
    CopyReference,
    FasterDecline,
    JumpToReference,
    Selection,
    Shift,
    SlopeChange,
    impute,
    pool,
)
from tests.studies import FAMILIES, study
from tests.trials import FORMULA, WEEKS, nest, trial_tables, wide

PLACEBO = {"arm": 0}


class Study:
    """A trial with gaps, and a model whose parameters are taken as known."""

    def __init__(self, **options):
        visits, subjects = trial_tables(150, 5, previous=0.5)
        visits = visits[(visits["week"] != 1) | (visits["id"] % 5 > 0)]
        self.X, self.y = nest(visits, subjects)
        self.model = skjm.LMMEstimator(FORMULA, **options).fit(self.X)
        self.model._covariance *= 0
        self.beta, self.arm = self.model.params_["score"], self.X[["arm"]].to_numpy()
        self.seen = wide(self.X).notna().to_numpy()
        self.last = (self.seen * WEEKS).max(axis=1, keepdims=True)
        self.lost = self.last < WEEKS
        self.neutral = self.imputed(None)

    def imputed(self, scenario):
        options = {"schedule": WEEKS, "terminal": [], "scenario": scenario}
        return wide(next(impute(self.model, self.X, self.y, **options))).to_numpy()

    def change(self, scenario):
        return self.imputed(scenario) - self.neutral

    def benefit(self, week):
        return self.arm * (self.beta["arm"] + self.beta["week:arm"] * week)

    def conditionals(self):
        """Yield each subject's regression on the seen values, and the variances left."""
        if self.model.residual == "unstructured":
            cov = self.model.residual_cov_.to_numpy()
        else:
            z = np.c_[np.ones(5), WEEKS]
            cov = z @ self.model.random_effect_cov_.to_numpy() @ z.T
            cov += np.eye(5) * self.beta["residual_sd"] ** 2
        for seen in self.seen:
            gain = np.zeros((5, 5))
            gain[:, seen] = cov[:, seen] @ np.linalg.inv(cov[seen][:, seen])
            yield gain, np.diag(cov - gain @ cov).clip(1e-12)


@pytest.fixture(scope="module", params=["independent", "unstructured"])
def s(request):
    return Study(residual=request.param)


def test_observed_values_never_change_and_every_gap_is_filled(s):
    values = s.imputed(Shift(5, intermittent=True))
    assert_array_equal(values[s.seen], wide(s.X).to_numpy()[s.seen])
    assert_allclose(values - s.neutral, 5 * ~s.seen)


def test_shifts_and_slopes_follow_their_aim_and_window(s):
    since, onset = WEEKS - s.last, np.where(s.y["left"], s.y["end"], np.inf)[:, None]
    after = np.clip(WEEKS - onset, 0, None)
    cases = [
        (Shift(2), 2),
        (Shift(2, subgroup={"arm": 1}, window=1), 2 * s.arm * (since <= 1)),
        (Shift(2, window=(2, 3)), 2 * (since >= 2) * (since <= 3)),
        (Shift(1, subgroup=PLACEBO) + Shift(3), 4 - s.arm),
        (SlopeChange(-1), -since),
        (SlopeChange(-1, reason="left", window=1.5), -after.clip(0, 1.5)),
        (
            FasterDecline(9, PLACEBO, reason="left", window=0.5),
            8 * s.beta["week"] * after.clip(0, 0.5),
        ),
        (FasterDecline(1, PLACEBO), 0),
    ]
    for scenario, expected in cases:
        assert_allclose(s.change(scenario), expected * s.lost, atol=1e-12, err_msg=repr(scenario))


def test_reference_based_means_are_those_of_carpenter_roger_and_kenward(s):
    benefit = s.benefit(WEEKS)
    carried = np.array([gain @ b for (gain, _), b in zip(s.conditionals(), benefit, strict=True)])
    cases = {JumpToReference: 0, CopyIncrements: s.benefit(s.last), CopyReference: carried}
    for scenario, kept in cases.items():
        assert_allclose(s.change(scenario(PLACEBO)), (kept - benefit) * s.lost, atol=1e-10)


def test_increments_are_copied_when_a_covariate_stands_for_time():
    """A trial's formula often has the visit's name in place of its time."""
    visits, subjects = trial_tables(150, 5, previous=0.5)
    planned = pd.DataFrame({"week": WEEKS, "visit": list("abcde")})
    X, _ = nest(visits.merge(planned), subjects)
    models = (
        skjm.LMMEstimator(f"score ~ {term} * arm", random="1").fit(X)
        for term in ("visit", "C(week)")
    )
    options = {"schedule": planned, "scenario": CopyIncrements(PLACEBO)}
    assert_allclose(*(wide(next(impute(model, X, **options))) for model in models), atol=1e-6)


def test_gamma_is_a_shift_by_each_values_own_variance_and_numerical_tilting_agrees(s):
    variance = np.array([each for _, each in s.conditionals()])
    assert np.ptp(variance[s.lost]) > 0.5
    assert_allclose(s.change(Selection(0.7)), -0.7 * variance * s.lost, atol=1e-10)
    tilted = s.change(Selection(0.7, function=lambda y: y))
    assert_allclose(tilted, -0.7 * variance * s.lost, atol=1e-3)


def test_a_quadratic_selection_gives_the_normal_that_completing_the_square_does(s):
    gains, variance = map(np.array, zip(*s.conditionals(), strict=True))
    prior = s.beta["Intercept"] + s.beta["week"] * WEEKS + s.benefit(WEEKS)
    mean = prior + np.einsum("iab,ib->ia", gains, s.neutral - prior)
    shrink = 1 / (1 + 2 * 0.2 * variance)
    expected = mean * shrink + np.sqrt(shrink) * (s.neutral - mean)
    found = s.imputed(Selection(0.2, function=np.square))
    assert_allclose(found[s.lost], expected[s.lost], atol=1e-3)
    z = ((s.neutral - mean) / np.sqrt(variance))[s.lost]
    assert norm.cdf(z).mean() == pytest.approx(0.5, abs=0.08)
    assert z.std() == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        (Shift(1, window=0.5), "changes none of the"),
        (Shift(1) + JumpToReference(PLACEBO, subgroup=PLACEBO), "'Jump to reference.*changes none"),
        (Shift(1, subgroup={"arm": 2}), "Unknown level of 'arm' 2"),
        (Shift(1, subgroup={"arn": 1}), "Did you mean 'arm'"),
        (Shift(1, reason="lft"), "Did you mean 'left'"),
        (Shift(1, marker="other"), "Unknown marker"),
        (Shift([1, 2]), "one scenario"),
        (JumpToReference({"week": 0}), "subject-level column"),
        (CopyIncrements({"arm": 7}), "Unknown level of 'arm' 7"),
        (CopyReference({"site": 0}), "sets no column that the formula"),
        (Selection(1, function=np.log), "undefined for some values"),
        (Selection(1, function=np.mean), "one number for each value"),
        (Selection(-5, function=np.square), "over 7 standard deviations"),
    ],
)
def test_a_scenario_that_cannot_mean_what_was_meant_is_refused(s, scenario, message):
    with pytest.raises(ValueError, match=message):
        s.imputed(scenario)


def test_malformed_scenarios_are_refused_when_made():
    for options in ({"delta": np.nan}, {"delta": []}, {"delta": "1"}, {"delta": 1, "window": -1}):
        with pytest.raises(ValueError, match="must be"):
            Shift(**options)
    for options in ({"window": "1"}, {"reason": []}, {"delta": range(10**12)}):
        with pytest.raises(ValueError, match="must be"):
            Shift(**{"delta": 1, **options})
    for reference in ("placebo", None):
        with pytest.raises(TypeError, match="must map columns to levels"):
            JumpToReference(reference)


def test_nothing_is_imputed_after_death_unless_asked(pbc, pbc_model):
    X, y = pbc
    death = pd.Series(np.where(y["death"], y["years"], np.inf), X.index)
    for terminal, expected in (("death", False), ([], True)):
        long = skjm.to_long(next(impute(pbc_model, X, y, schedule=range(10), terminal=terminal)))
        assert (long["year"] >= long["id"].map(death))[long["imputed"]].any() == expected
        assert_array_equal(long.loc[~long["imputed"], "bili"], skjm.to_long(X)["bili"])
        assert (long["bili"] > 0).all()


def test_a_joint_model_imputes_the_values_that_attrition_hid():
    """Against the simulator's complete data, which a mixed model misses by far."""
    visits, subjects, truth = skjm.datasets.make_cohort(3000, return_truth=True, random_state=1)
    events = {"dementia": "dementia_time", "death": "death_time"}
    X, y = skjm.from_long(visits, subjects, id="id", time="t", events=events)
    formula, planned = "cognition ~ t + age + practice", truth.visits
    options = {"link": "random_effects", "structure": "competing", "baseline_hazard": "weibull"}
    models = (
        skjm.JointModelEstimator(formula, hazard="age + current", **options),
        skjm.LMMEstimator(formula),
    )
    errors = []
    for model in models:
        completed = impute(
            model.fit(X, y), X, y, schedule=planned, terminal="death", n_imputations=5
        )
        long = (
            pd.concat(map(skjm.to_long, completed)).query("imputed").merge(planned, on=["id", "t"])
        )
        assert long["alive"].all()
        assert_array_equal(long["practice_x"], long["practice_y"])
        errors.append((long["cognition_x"] - long["cognition_y"])[long["t"] > 2].mean())
    assert abs(errors[0]) < 0.03 < 0.06 < errors[1]


def test_values_that_a_joint_model_leaves_out_stay_unless_they_are_dropped():
    visits, subjects = trial_tables(150, 5)
    late = subjects[subjects["left"] & (subjects["end"] < 3)].assign(week=3.0, score=0.25)
    tables = pd.concat([visits, late[visits.columns]]), subjects.assign(death=False, last=4.0)
    model, options = skjm.JointModelEstimator(FORMULA, hazard="1"), {"terminal": []}

    X, y = skjm.from_long(*tables, id="id", time="week", events={"left": "end", "death": "last"})
    model.set_params(structure=[skjm.Transition("left")]).fit(X, y)
    assert f"Left out: {len(late)} visits" in str(model.summary())
    completed = wide(next(impute(model, X, y, schedule=WEEKS, **options)))
    assert completed.notna().all(axis=None)
    assert (completed.loc[late["id"], 3] == 0.25).all()

    model.set_params(late_visits="drop")
    dropped, clean = (
        wide(next(impute(model.fit(*data), *data, schedule=WEEKS, **options)))
        for data in (nest(tables[0], subjects), nest(visits, subjects))
    )
    assert_allclose(dropped, clean)


@pytest.mark.parametrize("family", ["bernoulli", "ordinal", "poisson"])
def test_other_families_are_imputed_in_their_support_and_refuse_a_shift(family):
    X, y = study(200, 0, families=[family])[:2]
    marker = skjm.Marker("y0 ~ t + x", family=FAMILIES[family], random="1")
    model = skjm.JointModelEstimator(marker, hazard="x", baseline_hazard="weibull").fit(X, y)
    options = {"schedule": range(8), "terminal": []}
    long = skjm.to_long(next(impute(model, X, y, scenario=CopyReference({"x": 0}), **options)))
    drawn, seen = (long.loc[long["imputed"] == flag, "y0"].astype(float) for flag in (True, False))
    assert (drawn % 1 == 0).all()
    assert drawn.nunique() > 1
    assert family == "poisson" or set(drawn) <= set(seen)
    with pytest.raises(ValueError, match=f"(?i)impossible ones of 'y0': it is {family}"):
        impute(model, X, y, scenario=Shift(1), **options)


def test_counts_stay_plausible_when_their_dispersion_is_next_to_none():
    """The values are Poisson, so the log of the negative binomial's size is barely bounded."""
    X, y, _ = study(100, 7, families=["poisson"])
    marker = skjm.Marker("y0 ~ t", family="negative_binomial")
    model = skjm.JointModelEstimator(marker, hazard="1", baseline_hazard="weibull").fit(X, y)
    for completed in impute(model, X, y, schedule=range(8), terminal=[], n_imputations=6):
        assert (skjm.to_long(completed).query("imputed")["y0"] > 0).mean() > 0.7


def test_a_transformation_without_an_inverse_and_a_carried_covariate():
    visits, subjects = trial_tables(100, 6)
    visits = visits.assign(site=np.where(visits["week"] < 2, "a", "b"), score=visits["score"] + 9)
    X, _ = nest(visits, subjects)
    before = deepcopy(skjm.to_long(X))
    model = skjm.LMMEstimator("sqrt(score) ~ week + site").fit(X)
    completed = next(impute(model, X, schedule=WEEKS))
    seen = wide(X).notna().to_numpy()
    assert_allclose(wide(completed, "sqrt(score)").to_numpy()[seen] ** 2, wide(X).to_numpy()[seen])
    assert wide(completed, "sqrt(score)").notna().all(axis=None)
    assert_array_equal(wide(completed, "site"), wide(X, "site").ffill(axis=1))
    pd.testing.assert_frame_equal(skjm.to_long(X), before)


def test_rubins_rules_by_hand():
    """W = 1, B = 1 and m = 3 give T = 7/3 and λ = 4/7 (Barnard and Rubin 1999)."""
    tables = [pd.DataFrame({"estimate": [value], "se": 1.0, "df": 10.0}) for value in (1, 2, 3)]
    large, observed = 2 / (4 / 7) ** 2, 11 / 13 * 10 * 3 / 7
    row = pool(tables).iloc[0]
    expected = [2, np.sqrt(7 / 3), 1 / (1 / large + 1 / observed), np.sqrt(1 / 3)]
    assert_allclose(row[["estimate", "se", "df", "monte_carlo_error"]], expected)
    assert pool([t.drop(columns="df") for t in tables])["df"].iloc[0] == pytest.approx(large)
    with pytest.raises(ValueError, match="two or more"):
        pool(tables[:1])
