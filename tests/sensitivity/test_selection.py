"""The selection model against a plain likelihood, finite differences and simulated truth."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import expit, log_expit
from scipy.stats import multivariate_normal

from skjm import GEEEstimator, LMMEstimator
from skjm.sensitivity import DiggleKenwardSensitivity
from tests.trials import FORMULA, SLOPE, WEEKS, nest, tables, trial, trial_tables, wide, within


def analyse(gamma, estimator=None, **options):
    estimator = LMMEstimator(FORMULA) if estimator is None else estimator
    options = {"schedule": WEEKS, "terminal": [], **options}
    return DiggleKenwardSensitivity(estimator, gamma=gamma, **options)


def plain_log_likelihood(parameters, values, gamma):
    """Diggle and Kenward's likelihood for a random intercept, with the integral on a grid."""
    a, b, log_tau, log_sigma, previous, *intercepts = parameters
    mean, cov = a + b * WEEKS, np.exp(2 * log_tau) + np.exp(2 * log_sigma) * np.eye(5)
    total, grid, counts = 0, np.linspace(-10, 10, 201), np.isfinite(values).sum(axis=1)
    for k in range(1, 6):
        seen = values[counts == k, :k]
        total += multivariate_normal(mean[:k], cov[:k, :k]).logpdf(seen).sum()
        total += log_expit(
            intercepts[: k - 1] + previous * seen[:, :-1] + gamma * seen[:, 1:]
        ).sum()
        if k < 5:
            gain = np.linalg.solve(cov[:k, :k], cov[:k, k])
            centre, variance = mean[k] + (seen - mean[:k]) @ gain, cov[k, k] - cov[k, :k] @ gain
            density = np.exp(-((grid - centre[:, None]) ** 2) / variance / 2)
            leaves = expit(-(intercepts[k - 1] + previous * seen[:, -1:] + gamma * grid))
            total += np.log((density * leaves).sum(axis=1) / density.sum(axis=1)).sum()
    return total


def test_matches_a_general_optimiser_on_the_plain_likelihood():
    X, y = trial(200, 8, current=0.8)
    row = analyse(1.5, LMMEstimator("score ~ week", random="1")).fit(X, y).results_.iloc[1]
    values = wide(X).to_numpy()

    def loss(parameters):
        return -plain_log_likelihood(parameters, values, 1.5)

    best = minimize(loss, [0, 0, 0, 0, 0, 2, 2, 2, 2], options={"gtol": 1e-4})
    steps = 1e-3 * np.eye(9)
    hessian = [
        [loss(best.x + u + v) - loss(best.x + u) - loss(best.x + v) + best.fun for u in steps]
        for v in steps
    ]
    assert row["log_likelihood"] == pytest.approx(-best.fun, abs=1e-5)
    assert row["estimate"] == pytest.approx(best.x[1], abs=1e-4)
    assert row["se"] == pytest.approx(1e-3 * np.linalg.inv(hessian)[1, 1] ** 0.5, rel=0.01)


@pytest.mark.parametrize("residual", ["independent", "unstructured", "ar1"])
def test_zero_is_the_mixed_model_and_isni_is_the_derivative_there(residual):
    X, y = trial(200, 9, previous=0.5)
    model = LMMEstimator(FORMULA, residual=residual, reml=False)
    fitted = analyse([-0.01, 0, 0.01], model, dropout="score + arm").fit(X, y)
    estimates = fitted.results_["estimate"]
    assert_allclose(estimates[0.0], fitted.estimator_.params_[:4], atol=1e-5)
    assert_allclose(fitted.isni_["isni"], (estimates[0.01] - estimates[-0.01]) / 0.02, rtol=1e-3)
    assert fitted.isni_.loc["week", "isni"] < -0.01


def test_the_true_gamma_recovers_the_slope_that_mar_misses():
    fitted = analyse([0, 1.5], targets="week").fit(*trial(4000, 10, current=1.5, previous=-0.5))
    assert not within(fitted.results_.iloc[0], SLOPE, 5)
    assert within(fitted.results_.iloc[1], SLOPE)
    assert 0 < fitted.tipping_point(null=-0.25)["tipping_point"].item() < 1.5
    assert "Local sensitivity" in str(fitted.summary())
    assert fitted.missingness_.assumption == "MNAR"


def test_units_weights_gaps_and_absent_subjects():
    visits, subjects = trial_tables(150, 11, current=0.5)
    visits = visits[((visits["week"] != 1) | (visits["id"] % 5 > 0)) & (visits["id"] != 3)]
    weights = 1 + (subjects["id"] < 40)
    expected = analyse(1, targets="week").fit(*nest(visits, subjects), weights).results_
    visits, subjects = (
        pd.concat([t, t[t["id"] < 40].assign(id=t["id"] + 1000)]) for t in (visits, subjects)
    )
    visits["score"] = visits["score"] * 1e6 + 1e10
    found = analyse(1e-6, targets="week").fit(*nest(visits, subjects)).results_
    assert_allclose(found.iloc[0, :2] / 1e6, expected.iloc[0, :2], rtol=1e-5)


def test_a_serial_correlation_of_zero_is_no_failure():
    visits, subjects = trial_tables(60, 8)
    visits["week"] += np.random.default_rng(0).uniform(0, 0.2, len(visits))
    X, _ = nest(visits, subjects[["id", "arm"]])
    found, expected = (
        analyse([-0.5, 0, 0.5], LMMEstimator(FORMULA, residual=residual)).fit(X).results_
        for residual in ("ar1", "independent")
    )
    assert_allclose(found["estimate"], expected["estimate"], atol=1e-3)


def test_the_limit_on_gamma_follows_the_spread_of_the_unseen_values():
    """With next to no noise, the second value is still as uncertain as the slope: SD 0.3."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(200, 1)) + rng.normal(0, 0.3, (200, 1)) * WEEKS
    values[:40, 1:] = np.nan
    X, _ = nest(*tables(values + rng.normal(0, 0.01, values.shape)))
    with pytest.raises(ValueError, match=r"beyond ±3\d\.?\d?, the limit"):
        analyse(100, LMMEstimator("score ~ week")).fit(X)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gamma": [np.nan]}, "finite numbers"),
        ({"gamma": "1"}, "finite numbers"),
        ({"gamma": 100}, "the limit"),
        ({"estimator": GEEEstimator(FORMULA)}, "needs an LMMEstimator"),
        ({"targets": "residual_sd"}, "marker's coefficients"),
        ({"terminal": "left"}, "no dropout to model"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        analyse(**{"gamma": 1, **options}).fit(*trial(100, 0))
