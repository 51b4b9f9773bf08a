"""What the displays draw, read back from the axes and set against independent calculations."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from sksurv.nonparametric import cumulative_incidence_competing_risks

import skjm
from skjm import diagnostics, plot
from skjm.plot._smooth import smooth
from tests.studies import FAMILIES, study


def test_the_smoother_follows_a_curve_and_keeps_a_line_across_gaps():
    x = np.linspace(0, 3, 5000)
    found = smooth(x, np.sin(x) + np.random.default_rng(0).normal(0, 0.3, len(x)))
    np.testing.assert_allclose(found, np.sin(found.index), atol=0.16)
    waves = np.repeat([2000.0, 2001, 2030], [100, 5, 1])
    found = smooth(waves, 3 * waves)
    np.testing.assert_allclose(found, 3 * found.index)


def test_the_cohort_figure(pbc_competing):
    X, y = pbc_competing
    marker, death, _ = plot.CohortDisplay.from_data(X, y, marker="log(chol)", by="trt").ax_.flat
    treated = skjm.to_long(X).query("trt == 1").dropna(subset="chol")
    time, line = marker.lines[3].get_data()
    fit = np.polyfit(treated.year, np.log(treated.chol), 1)
    np.testing.assert_allclose(line, np.polyval(fit, time))
    y = y[X["trt"] == 1]
    cause = y["death"] + 2 * y["transplant"]
    times, curves = cumulative_incidence_competing_risks(cause, y["death_time"])
    time, drawn = death.lines[1].get_data()
    expected = np.append(0, curves[1])[np.searchsorted(times, time, side="right")]
    np.testing.assert_allclose(drawn[time <= times[-1]], expected[time <= times[-1]])


def test_the_forest_has_coefficients_and_hazard_ratios(pbc_model):
    marker, hazard = plot.ForestDisplay.from_estimator(pbc_model, level=0.8).ax_.flat
    table = pbc_model.coef_table(0.8)[["lower", "upper"]]
    assert [each.get_text() for each in hazard.get_yticklabels()] == ["trt", "age", "value"]
    ends = [np.array(ax.collections[0].get_segments())[..., 0] for ax in (marker, hazard)]
    np.testing.assert_allclose(ends[0], table.loc[[("log(bili)", "year")]])
    np.testing.assert_allclose(ends[1], np.exp(table.loc["death"].loc[["trt", "age", "value"]]))
    assert hazard.get_xscale() == "log"


def test_trajectories_are_contrasts_without_measurement_terms(cohort):
    X = cohort[0]
    model = skjm.LMMEstimator(skjm.Marker("cognition ~ t * current + age", measurement="practice"))
    display = plot.TrajectoryDisplay.from_estimator(model.fit(X), X, by="smoking", times=[0, 2])
    age = X.loc[X["current"] == 1, "age"].mean()
    weights = {"Intercept": 1, "t": 2, "current": 1, "t:current": 2, "age": age}
    expected = model.contrast(weights)[["estimate", "lower", "upper"]].iloc[0]
    np.testing.assert_allclose(display.trajectories.loc["current", 2], expected)
    assert display.ax_.lines[2].get_ydata()[1] == pytest.approx(expected["estimate"])


def test_a_subjects_panels_show_what_was_known(pbc, pbc_model):
    one = pbc[0].loc[[2]]
    options = {"landmark": [5, 1], "window": 3, "n_draws": 10}
    above, below = plot.SubjectDisplay.from_estimator(pbc_model, one, **options).ax_[:, 0]
    known = skjm.to_long(one).query("year <= 1")
    np.testing.assert_allclose(above.lines[2].get_data(), [known.year, np.log(known.bili)])
    risk = pbc_model.predict(one, landmark=1, window=3)[0]
    np.testing.assert_allclose(below.lines[0].get_xydata()[[0, -1]], [[1, 0], [4, risk]], atol=1e-3)
    assert len(above.collections) == len(below.collections) == 1


def test_a_binomial_marker_is_drawn_as_shares():
    X, y, _ = study(150, 0, families=["binomial"])
    marker = skjm.Marker("y0 ~ t", family=FAMILIES["binomial"], random="1")
    model = skjm.JointModelEstimator(marker, hazard="1").fit(X, y)
    display = plot.SubjectDisplay.from_estimator(model, X[:1], landmark=2, window=1, interval=None)
    np.testing.assert_allclose(display.visits, skjm.to_long(X[:1])["y0"] / 5)


def test_calibration_and_accuracy_draw_the_metrics(pbc, pbc_model):
    (X, y), at = pbc, {"landmark": 2, "window": 3}
    risk = pbc_model.predict(X, **at)
    ax = plot.CalibrationDisplay.from_estimator(pbc_model, X, y, **at).ax_
    expected = skjm.metrics.calibration_table(y, risk, **at)[["predicted", "observed"]]
    np.testing.assert_allclose(ax.lines[1].get_xydata(), expected)
    axes = plt.subplots(1, 2)[1]
    plot.AccuracyDisplay.from_estimator(pbc_model, X, y, landmark=[4, 2], window=3, ax=axes)
    first = [2, skjm.metrics.brier_score(y, risk, **at)]
    np.testing.assert_allclose(axes[1].lines[0].get_xydata()[0], first)


def test_the_checks_draw_their_tables(pbc, pbc_model):
    X, y = pbc
    ax = plot.ResidualDisplay.from_estimator(pbc_model, X, y, against="age").ax_[1, 0]
    residual = diagnostics.martingale_residuals(pbc_model, X, y)["residual"]
    assert set(map(tuple, ax.lines[0].get_xydata())) == set(zip(X["age"], residual, strict=True))
    display = plot.EventFrequencyDisplay.from_estimator(pbc_model, X, y, times=[0, 2, 5])
    bars, table = np.array(display.ax_.collections[0].get_segments()), display.frequencies
    np.testing.assert_allclose(bars[..., 0], [[0, 2], [2, 5]])
    np.testing.assert_allclose(bars[:, 0, 1], table["predicted"])
    np.testing.assert_allclose(display.ax_.lines[0].get_xydata()[:, 1], table["observed"])
    display = plot.DropoutDisplay.from_estimator(pbc_model, X, y, n_simulations=5)
    (line, dots, *_), table = display.ax_[0, 0].lines, display.means.loc["log(bili)", "death"]
    np.testing.assert_allclose(line.get_data(), [-table["time_left"], table["simulated"]])
    np.testing.assert_allclose(dots.get_ydata(), table["observed"])


def test_every_display_keeps_names_as_text():
    names = {"year": r"$\t$", "bili": r"$\m$", "trt": r"$\g$", "death": r"$\e$", "age": r"$\a$"}
    visits, subjects = (table.query("id < 120") for table in skjm.datasets.load_pbc())
    subjects = subjects.assign(trt=subjects.trt.map({0: "_hidden", 1: r"$\l$"}))
    tables = visits.assign(bili=np.log(visits.bili)), subjects
    time, marker, group, event, age = names.values()
    X, y = skjm.from_long(
        *(table.rename(columns=names) for table in tables),
        id="id",
        time=time,
        events={event: "years"},
    )
    X = X[[age, group, "visits"]]
    model = skjm.JointModelEstimator(f"`{marker}` ~ 1", hazard=".", event=event).fit(X, y)
    models, at = {"_a": model, r"$\b$": model}, {"landmark": 1, "window": 3}
    displays = [
        plot.CohortDisplay.from_data(X, y, marker=marker, by=group),
        plot.ForestDisplay.from_estimator(models),
        plot.ResidualDisplay.from_estimator(model, X, y, against=age),
        plot.EventFrequencyDisplay.from_estimator(model, X, y, by=group),
        plot.DropoutDisplay.from_estimator(model, X, y, n_simulations=2),
        plot.SubjectDisplay.from_estimator(model, X[:1], interval=None, **at),
        plot.CalibrationDisplay.from_estimator(models, X, y, **at),
        plot.AccuracyDisplay.from_estimator(models, X, y, **at),
        plot.TrajectoryDisplay.from_estimator(model, X, by=group),
    ]
    for display in displays:
        display.figure_.draw_without_rendering()  # fails on a name that is read as mathematics
    assert "_hidden" in [each.get_text() for each in displays[-1].ax_.get_legend().get_texts()]


def test_mistakes_are_named(pbc, pbc_model):
    X, y = pbc
    cases = {
        "Did you mean 'bili'": lambda: plot.CohortDisplay.from_data(X, y, marker="bil"),
        "values at visits": lambda: plot.CohortDisplay.from_data(X, y, marker="age"),
        "subject-level": lambda: plot.CohortDisplay.from_data(X, y, marker="bili", by="stage"),
        "Unknown term": lambda: plot.ForestDisplay.from_estimator(pbc_model, terms=["sex"]),
        "one subject": lambda: plot.SubjectDisplay.from_estimator(
            pbc_model, X, landmark=1, window=1
        ),
        "Unknown marker": lambda: plot.TrajectoryDisplay.from_estimator(pbc_model, X, marker="a"),
    }
    for message, call in cases.items():
        with pytest.raises(ValueError, match=message):
            call()
