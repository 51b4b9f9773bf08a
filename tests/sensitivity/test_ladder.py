"""The ladder on simulated trials whose dropout mechanism is known."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import skjm
from skjm._engine.findings import Finding
from skjm.sensitivity import Neutral, Shift, ladder
from tests.studies import study
from tests.trials import FORMULA, SLOPE, WEEKS, linked_trial, nest, trial, trial_tables, within

JOINT = skjm.JointModelEstimator(FORMULA, hazard="arm", link="random_effects")


def unbiased(result):
    return [within(row, SLOPE) for _, row in result.table.loc["week"].iterrows()]


def test_under_mcar_every_rung_is_right():
    result = ladder(JOINT, *trial(1000, 0), targets="week")
    assert unbiased(result) == [True, True, True]
    assert result.table["assumption"].tolist() == ["MCAR", "MAR", "XMAR"]
    assert (result.recommended, result.explained_away) == ("Mixed model", [])


def test_under_mar_the_last_value_explains_the_link_away():
    result = ladder(JOINT, *trial(2000, 1, previous=1.5), targets="week")
    assert result.link_tests.loc[("Joint model", "no link"), "statistic"] > 100
    assert unbiased(result) == [False, True, False]
    assert (result.recommended, result.explained_away) == ("Mixed model", ["Joint model"])
    assert "explained away by the last observed value" in result.notes[0]


def test_mar_dropout_dated_at_the_last_visit_does_not_favour_the_biased_model():
    """A smooth hazard fits such times badly, so some of the link remains, but not its bias."""
    visits, subjects = trial_tables(2000, 1, previous=1.5)
    visits["week"], subjects["end"] = visits["week"] + 1, np.floor(subjects["end"]) + 1
    joint = clone(JOINT).set_params(baseline_hazard="weibull")
    result = ladder(joint, *nest(visits, subjects), targets="week")
    plain, given, _ = result.link_tests["statistic"]
    assert given < plain / 10
    assert not within(result.table.loc[("week", "Joint model")], SLOPE, 10)
    assert within(result.table.loc[("week", result.recommended)], SLOPE)


def test_under_xmar_only_the_joint_model_is_right_and_the_scenarios_depart_from_it(capsys):
    X, y = linked_trial(2000, 2)
    options = {"scenarios": [Neutral(), Shift(-1)], "schedule": WEEKS, "terminal": []}
    targets = {"week": "week", "last": {"arm": 1, "week:arm": 4}}
    result = ladder(JOINT, X, y, targets=targets, n_imputations=3, verbose=True, **options)
    assert unbiased(result) == [False, False, True, True, False]
    assert result.table.loc["last", "assumption"].tolist()[2:] == ["XMAR", "XMAR", "MNAR"]
    assert result.recommended == "Joint model"
    separate = clone(JOINT).set_params(link="none").fit(X, y)
    statistic = 2 * (clone(JOINT).fit(X, y).log_likelihood_ - separate.log_likelihood_)
    assert_allclose(result.link_tests.iloc[0, :2], [statistic, 2], atol=0.1)
    assert "still observed" in result.table.loc[("week", "GEE"), "estimand"]
    assert {"Models", "Imputations"} <= set(capsys.readouterr().err.replace(":", " ").split())
    assert "<table" in result._repr_html_()


def test_when_both_matter_the_joint_model_with_the_last_value_is_favoured():
    X, y = trial(3000, 3, previous=1.0, slope=5)
    options = {"scenarios": Neutral(), "schedule": WEEKS, "terminal": [], "n_imputations": 2}
    result = ladder(JOINT, X, y, targets="week", **options)
    assert result.recommended == "Joint model + last value"
    estimates = result.table.loc["week", "estimate"]
    assert estimates["No change"] == pytest.approx(estimates[result.recommended], abs=0.03)


def test_a_frailty_that_only_the_events_share_is_no_link():
    X, y, _ = study(1000, 0, link=0, frailty={"a": 1.5, "b": 1.5})
    joint = skjm.JointModelEstimator(
        "y0 ~ t + x",
        hazard="x",
        link="value + frailty",
        structure=[skjm.Transition("a"), skjm.Transition("b")],
        baseline_hazard="weibull",
    )
    result = ladder(joint, X, y, targets="t")
    assert result.link_tests["df"].tolist()[:2] == [2, 2]
    assert result.recommended == "Mixed model"


def test_a_hazard_that_has_the_last_value_is_tested_given_it():
    joint = clone(JOINT).set_params(hazard="score")
    result = ladder(joint, *trial(500, 1, previous=1.5), targets="week")
    assert result.link_tests["p"].notna().tolist() == [False, True, False]
    assert "without the last value" not in result.notes[0]


class Unsettled(skjm.JointModelEstimator):
    """Fails to converge with a link, unless the hazard has the last value."""

    def _record(self, cohort, estimates, findings):
        if self.hazard == "arm" and self.link == "random_effects":
            findings = [Finding("not converged", "Still moving.")]
        super()._record(cohort, estimates, findings)


def test_a_joint_model_that_did_not_converge_is_never_favoured():
    with pytest.warns(ConvergenceWarning, match="Still moving"):
        result = ladder(Unsettled(**JOINT.get_params()), *linked_trial(600, 2), targets="week")
    assert result.link_tests["p"].iloc[1] < 0.01
    assert result.recommended == "Mixed model"
    assert "WARNING: Joint model: Still moving." in repr(result)


def test_all_rungs_use_the_same_visits():
    visits, subjects = trial_tables(300, 4)
    late = subjects[subjects["left"]].assign(week=4.0, score=50.0)[["id", "week", "score"]]
    models = {
        "<a>": clone(JOINT).set_params(late_visits="drop"),
        "b": clone(JOINT).set_params(link="none"),
    }
    result = ladder(models, *nest(pd.concat([visits, late]), subjects), targets="week")
    expected = skjm.GEEEstimator(FORMULA).fit(*nest(visits, subjects)).params_.iloc[1]
    estimates = result.table.loc["week", "estimate"]
    assert estimates["GEE"] == pytest.approx(expected)
    assert estimates["b"] == pytest.approx(estimates["Mixed model"], abs=1e-3)
    assert f"{len(late)} visits after" in result.notes[0]
    assert "<a>" not in result._repr_html_()


def test_a_trial_without_events_has_no_xmar_rung():
    X, _ = trial(100, 5)
    model = skjm.LMMEstimator(FORMULA, residual="unstructured")
    result = ladder(model, X, targets="week", scenarios=Shift(1), schedule=WEEKS, n_imputations=2)
    assert result.table["assumption"].tolist() == ["MCAR", "MAR", "MNAR"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"estimator": skjm.GEEEstimator(FORMULA)}, "must be a JointModelEstimator"),
        ({"estimator": {"a": JOINT, "b": clone(JOINT).set_params(marker="score ~ week")}}, "same"),
        ({"estimator": {"GEE": JOINT}}, "name the lower rungs"),
        ({"targets": "b[week]"}, "Unknown term"),
        ({"scenarios": Shift(1)}, "Give schedule="),
        (
            {"scenarios": Shift(1), "schedule": WEEKS, "terminal": [], "impute_from": "GEE"},
            "Unknown model",
        ),
    ],
)
def test_bad_input_is_refused(options, message):
    X, y = trial(100, 0)
    with pytest.raises((ValueError, TypeError), match=message):
        ladder(**{"estimator": JOINT, "X": X, "y": y, "targets": "week", **options})
