"""Whatever fits also predicts, scores, simulates, imputes and can be checked."""

import pickle
from itertools import product

import numpy as np
import pytest

import skjm
from skjm.sensitivity import impute
from tests.studies import FAMILIES, study

# Each family meets both baselines, and each baseline meets every link.
LINKS = ["value", "area", "slope", "random_effects", "deviation", "value + frailty", "none"]
CASES = [
    ([family], baseline, LINKS[(j + 3 * k) % len(LINKS)])
    for (j, family), (k, baseline) in product(enumerate(FAMILIES), enumerate(["spline", "cox"]))
] + [
    (["gaussian", "gaussian"], "cox", "value + frailty"),
    (["gaussian", "poisson"], "piecewise", "value"),
]


@pytest.mark.parametrize(("families", "baseline", "link"), CASES, ids=str)
def test_a_combination(families, baseline, link):
    """The truth is the simulated data: a right model's checks and draws must resemble them."""
    X, y, _ = study(250, 3, families=families, link=0.5, frailty={"a": 0.8, "b": 0.8})
    markers = [skjm.Marker(f"y{j} ~ t + x", family=FAMILIES[f]) for j, f in enumerate(families)]
    structure = [skjm.Transition("a"), skjm.Transition("b")]
    model = skjm.JointModelEstimator(
        markers, hazard="x", link=link, baseline_hazard=baseline, structure=structure, event="a"
    )
    model = pickle.loads(pickle.dumps(model.fit(X, y)))
    assert model.converged_

    window = {"landmark": 1, "window": 3}
    risk = model.predict(skjm.at_landmark(X, y, 1)[0], **window)
    later = y[(y["a_time"] > 1) & (y["b_time"] > 1)]
    assert risk.mean() == pytest.approx((later["a"] & (later["a_time"] <= 4)).mean(), abs=0.07)
    band = model.predict_risk(X[:3], [4], landmark=1, interval=0.9, n_draws=20)
    assert ((band.lower < band.estimate) & (band.estimate < band.upper)).all()
    assert -0.25 < skjm.metrics.landmark_scorer("neg_brier", **window)(model, X, y) < 0
    assert -0.7 < model.score(X, y, **window) < 0

    martingale = skjm.diagnostics.martingale_residuals(model, X, y)
    assert abs(martingale["residual"].mean()) < 0.01
    assert abs(skjm.diagnostics.marker_residuals(model, X, y)["residual"].mean()) < 0.1

    first = skjm.to_long(X).query("t == 0").y0
    drawn, events = model.simulate(X, follow_up=5, random_state=0)
    assert skjm.to_long(drawn).query("t == 0").y0.mean() == pytest.approx(
        first.mean(), abs=0.35 * first.std()
    )
    assert events["a"].mean() == pytest.approx((y["a"] & (y["a_time"] < 5)).mean(), abs=0.13)

    seen = skjm.to_long(X).set_index(["id", "t"]).y0
    schedule = skjm.sensitivity.Schedule(range(5), follow_up=5)
    completed = skjm.to_long(
        next(iter(impute(model, X, y, schedule=schedule, terminal=[], n_imputations=2)))
    )
    completed = completed.set_index(["id", "t"]).y0
    np.testing.assert_array_equal(completed[seen.index], seen)
    assert completed.loc[:, :4].count() == 5 * len(X) > seen.loc[:, :4].count()


def test_a_mixed_model_of_two_markers_is_two_models_when_they_are_independent():
    X = study(200, 0, families=["gaussian"] * 2)[0]
    both = skjm.LMMEstimator(["y0 ~ t", "y1 ~ t + x"], random_covariance="by_marker").fit(X)
    alone = skjm.LMMEstimator("y1 ~ t + x").fit(X)
    np.testing.assert_allclose(
        both.coef_table().xs("y1"), alone.coef_table().xs("y1"), rtol=5e-3, atol=1e-6
    )
    np.testing.assert_allclose(
        both.predict(X, landmark=2, window=1)[:, 1],
        alone.predict(X, landmark=2, window=1),
        atol=1e-4,
    )


def test_a_mixed_model_refuses_other_families():
    with pytest.raises(ValueError, match=r"for Gaussian markers.*link='none'"):
        skjm.LMMEstimator(skjm.Marker("y0 ~ t", family="poisson")).fit(
            study(50, 0, families=["poisson"])[0]
        )
