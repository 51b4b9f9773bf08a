"""Predictions against brute-force integration, simulation and their own definitions."""

import numpy as np
import pandas as pd
import pytest

import skjm
from tests import oracle
from tests.studies import study

# Exact integration under the exact fit of `pbc_model`: risk by years 6, 8 and 10; marker at 8.
AT_LANDMARK_5 = {
    2: [0.06992, 0.2603, 0.49032, 1.54885],
    4: [0.14761, 0.49197, 0.7787, 2.3228],
    6: [0.02125, 0.06528, 0.11168, -0.37004],
    7: [0.02565, 0.08809, 0.16673, 0.4871],
    8: [0.02438, 0.10284, 0.23577, 0.9223],
}


def illness_death(clock):
    return [
        skjm.Transition("dementia", censored_by="death"),
        skjm.Transition("death", censored_by="dementia"),
        skjm.Transition("death", after="dementia", clock=clock),
    ]


def test_pbc_patients_at_year_5(pbc, pbc_model):
    X, expected = pbc[0].loc[list(AT_LANDMARK_5)], np.array(list(AT_LANDMARK_5.values()))
    risk = pbc_model.predict_risk(X, [6, 8, 10], landmark=5).estimate.unstack()
    np.testing.assert_allclose(risk, expected[:, :3], atol=2e-4)
    np.testing.assert_allclose(
        pbc_model.predict(X, landmark=5, window=3), expected[:, 1], atol=2e-4
    )
    marker = pbc_model.predict_marker(X, [8], landmark=5).estimate
    np.testing.assert_allclose(marker, expected[:, 3], atol=1e-3)
    survival = pbc_model.predict_survival_function(X, landmark=5)
    np.testing.assert_allclose([1 - s([6, 8, 10]) for s in survival], expected[:, :3], atol=5e-4)
    hazard = pbc_model.predict_cumulative_hazard_function(X, True, times=[4, 8], landmark=5)
    np.testing.assert_allclose(hazard, np.outer(-np.log1p(-expected[:, 1]), [0, 1]), atol=5e-4)


@pytest.mark.parametrize("clock", ["forward", "reset"])
def test_illness_death_against_nested_integrals(cohort, clock):
    X, y = cohort
    model = skjm.JointModelEstimator(
        "cognition ~ t",
        hazard="age",
        link="deviation",
        baseline_hazard="weibull",
        structure=illness_death(clock),
    ).fit(X, y)
    person, marker, landmark, horizon = X[:1], model.params_.xs("cognition"), 1.8, 3.0
    visits = person.visits.iloc[0].to_frame().query("t <= @landmark")
    design = np.column_stack([np.ones(len(visits)), visits.t])
    residual = visits.cognition.to_numpy() - design @ marker[["Intercept", "t"]]
    b, seen = oracle.gaussian_posterior(
        model.random_effect_cov_, design, residual, marker["residual_sd"], points=41
    )

    def log_hazard(name, onset=0):
        p, zero = model.params_.xs(name), onset if clock == "reset" else 0
        known = p["age"] * person.age.item() + p["deviation"] * b[:, :1]
        return lambda t: (
            oracle.log_weibull(np.maximum(t - zero, 1e-16), p)
            + known
            + p["deviation"] * b[:, 1:] * t
        )

    def healthy(start, stop):
        return np.exp(
            -sum(oracle.cumulative(log_hazard(n), start, stop) for n in ("dementia", "death"))
        )

    def ill(onset, start, stop):
        return np.exp(-oracle.cumulative(log_hazard("dementia->death", onset), start, stop))

    t, weights = oracle.time_nodes(landmark, horizon)
    staying = np.column_stack([healthy(landmark, each) for each in t]) * weights
    falling = staying * np.exp(log_hazard("dementia")(t))
    alive = falling * np.column_stack([ill(each, each, horizon) * np.ones(len(b)) for each in t])
    states = {
        "event-free": healthy(landmark, horizon),
        "dementia": alive.sum(axis=1),
        "death": (staying * np.exp(log_hazard("death")(t))).sum(axis=1),
        "dementia + death": (falling - alive).sum(axis=1),
    }
    with np.errstate(divide="ignore"):
        posterior = seen + np.log(healthy(0, landmark))
        diagnosed = seen + np.log(healthy(0, 1.5) * ill(1.5, 1.5, landmark))
    expected = pd.Series({name: oracle.average(posterior, each) for name, each in states.items()})
    predicted = model.predict_state_probabilities(person, [horizon], landmark=landmark).estimate
    np.testing.assert_allclose(predicted.droplevel([0, 1])[expected.index], expected, atol=5e-4)
    window = {"landmark": landmark, "window": horizon - landmark}
    assert model.predict(person, event="death", **window) == pytest.approx(
        expected.iloc[2:].sum(), abs=5e-4
    )
    effects = model.predict_random_effects(person, landmark=landmark)
    np.testing.assert_allclose(effects.iloc[0], oracle.average(posterior, b), atol=1e-4)

    diagnosed += log_hazard("dementia")(np.array([1.5]))[:, 0]
    dying = oracle.average(diagnosed, 1 - ill(1.5, landmark, horizon))
    mixed = model.predict(X.iloc[[0, 0, 0]], state={"dementia": [1.5, np.nan, 2.5]}, **window)
    np.testing.assert_allclose(mixed, [dying, *[1 - expected["event-free"]] * 2], atol=5e-4)


@pytest.mark.parametrize("baseline", ["spline", "cox"])
def test_incidences_and_survival_sum_to_one(pbc_competing, baseline):
    X, y = pbc_competing
    model = skjm.JointModelEstimator(
        "log(bili) ~ year", hazard="age", baseline_hazard=baseline
    ).fit(X, y)
    times = [3, 6, 30]  # the last lies past all follow-up
    incidence = model.predict_cumulative_incidence(X[:40], times, landmark=2).estimate
    survival = model.predict_survival_function(X[:40], True, times=times, landmark=2)
    assert incidence.index.unique("event").tolist() == ["death", "transplant"]
    np.testing.assert_allclose(incidence.unstack().sum(axis=1) + survival.ravel(), 1, atol=1e-12)


def test_a_landmark_for_each_subject(pbc, pbc_model):
    X, landmarks = pbc[0][:3], pd.Series({3: 0.5, 1: 1.0, 2: 6.0})
    together = pbc_model.predict(X, landmark=landmarks, window=2)
    alone = [pbc_model.predict(X.loc[[i]], landmark=landmarks[i], window=2)[0] for i in X.index]
    np.testing.assert_allclose(together, alone, rtol=1e-10)


def test_intervals_are_seeded_and_match_the_delta_method(pbc, pbc_model):
    X = pbc[0].loc[[2]]
    options = {"landmark": 5, "interval": 0.95, "n_draws": 2000}
    band = pbc_model.predict_risk(X, [8], **options).iloc[0]
    np.testing.assert_allclose(pbc_model.predict_risk(pbc[0][:3], [8], **options).iloc[1], band)

    def log_hazard(shift):
        moved = skjm.JointModelEstimator("", hazard="")
        vars(moved).update(vars(pbc_model), _theta=pbc_model._theta + shift)
        return np.log(-np.log1p(-moved.predict(X, landmark=5, window=3)[0]))

    steps = np.linalg.cholesky(pbc_model._covariance).T
    se = np.linalg.norm([(log_hazard(0.1 * s) - log_hazard(-0.1 * s)) / 0.2 for s in steps])
    expected = -np.expm1(-np.exp(log_hazard(0) + np.array([-1.96, 1.96]) * se))
    np.testing.assert_allclose(band[["lower", "upper"]], expected, atol=0.01)


@pytest.mark.parametrize(
    "structure", ["marginal", illness_death("reset")], ids=["marginal", "reset"]
)
def test_simulated_studies_have_the_predicted_frequencies(cohort, structure):
    X, y = cohort
    model = skjm.JointModelEstimator(
        "cognition ~ t", hazard="age", link="random_effects", structure=structure
    ).fit(X, y)
    X = pd.concat([X[:500]] * 12, ignore_index=True)
    _, drawn = model.simulate(X, follow_up=2.8, random_state=0)
    unseen = X[:500].assign(
        visits=X.visits.array[:500].where(np.zeros(X.visits.array.offsets[500], bool))
    )
    expected = (
        model.predict_state_probabilities(unseen, [2.8], landmark=0).estimate.unstack().mean()
    )
    frequencies = np.bincount(drawn["dementia"] + 2 * drawn["death"]) / len(drawn)
    np.testing.assert_allclose(
        frequencies, expected[["event-free", "dementia", "death", "dementia + death"]], atol=0.02
    )


def test_score_is_the_log_probability_of_what_happened(pbc, pbc_model):
    """Without censoring in the window, no weights are needed."""
    X, y = pbc
    followed = (y["years"] > 2) & (y["death"] | (y["years"] > 5))
    kept = followed | (y["years"] <= 2)
    risk = pbc_model.predict(X[followed], landmark=2, window=3)
    expected = np.log(np.where(y["years"][followed] <= 5, risk, 1 - risk)).mean()
    assert pbc_model.score(X[kept], y[kept], landmark=2, window=3) == pytest.approx(expected)


def test_the_default_score_follows_late_entrants_from_their_entry():
    """For one subject, the windows' scores add up to the log probability of surviving them all."""
    X, y, _ = study(400, 0, late_entry=True)
    model = skjm.JointModelEstimator("y0 ~ t", hazard="x", link="none", origin=0).fit(X, y)
    last = np.quantile(y["death_time"][y["death"]], 0.8, method="inverted_cdf")
    row = np.flatnonzero((y["entry"] > 2) & (y["death_time"] > last))[:1]
    risk = model.predict(X.iloc[row], landmark=y["entry"][row], window=last - y["entry"][row])
    assert model.score(X.iloc[row], y[row]) == pytest.approx(np.log1p(-risk[0]), abs=1e-4)
