"""The figures show the numbers of the analyses that they are given."""

import matplotlib.pyplot as plt
import pytest
from numpy.testing import assert_allclose

import skjm
from skjm.plot import TippingPointDisplay
from skjm.sensitivity import PatternMixtureSensitivity, Shift, audit, ladder
from tests.trials import FORMULA, WEEKS, trial

MODEL, NAME = skjm.LMMEstimator(FORMULA), r"$\oops{ or $5"


@pytest.fixture(scope="module")
def X():
    return trial(200, 0)[0]


def test_the_ladder_shows_each_estimate_on_its_own_row_and_names_as_text(X):
    options = {"scenarios": Shift(1, name=NAME), "schedule": WEEKS, "n_imputations": 2}
    result = ladder(MODEL, X, targets={NAME: "week", "effect": "week:arm"}, **options)
    display = result.plot()
    display.figure_.canvas.draw()
    points = [bars.lines[0].get_xydata()[0] for bars in display.ax_[1].containers]
    assert_allclose(
        points, list(zip(result.table.loc["effect", "estimate"], range(3), strict=True))
    )
    ax = plt.subplots()[1]
    assert result.plot("effect", ax=ax).ax_ is ax


def test_the_pattern_plot_has_the_commonest_pattern_first(X):
    result = audit(X, marker="score", schedule=WEEKS)
    ax = result.plot().ax_
    complete = (skjm.to_long(X)["week"] == 4).sum()
    assert ax.get_yticklabels()[0].get_text().startswith(f"{complete} ")
    assert ax.collections[0].get_array()[0].tolist() == [0] * 5


def test_a_tipping_point_outside_the_values_tried_is_not_ruled_out(X):
    options = {"schedule": WEEKS, "targets": "week:arm", "n_imputations": 2}
    scenario = Shift([5, 6], subgroup={"arm": 1})
    fitted = PatternMixtureSensitivity(MODEL, scenarios=scenario, **options).fit(X)
    (text,) = TippingPointDisplay.from_estimator(fitted).ax_.get_legend().get_texts()
    assert text.get_text() == "Tipping point unknown"


def test_tipping_points_as_a_curve_and_as_a_map(X):
    line = Shift([0, -2], subgroup={"arm": 1}, name=NAME)
    scenarios = [line, Shift([0, -2], subgroup={"arm": 1}) + Shift([0, 1], subgroup={"arm": 0})]
    options = {"schedule": WEEKS, "targets": "week:arm", "n_imputations": 2}
    fitted = PatternMixtureSensitivity(MODEL, scenarios=scenarios, **options).fit(X)
    points = fitted.tipping_point()
    curve = TippingPointDisplay.from_estimator(fitted, scenario=NAME)
    curve.figure_.canvas.draw()
    assert curve.ax_.lines[-1].get_xdata()[0] == points["tipping_point"].iloc[0]
    ax = TippingPointDisplay.from_estimator(fitted, scenario=points.index[1][1]).ax_
    estimates = fitted.results_["estimate"].to_numpy()[2:].reshape(2, 2)
    assert_allclose(ax.collections[0].get_array(), estimates[::-1].T)
    with pytest.raises(ValueError, match="Choose a scenario="):
        TippingPointDisplay.from_estimator(fitted)
