"""Small random trials and options: the outcome is a right result, a clear error or a finding."""

import os
import warnings
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, event, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import skjm
from skjm import sensitivity
from skjm.sensitivity import Neutral, PatternMixtureSensitivity, Schedule, Shift

SEEDED = settings(
    max_examples=int(os.environ.get("SKJM_EXAMPLES", 20)),
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)


def one_of(*choices):
    return st.sampled_from(choices)


class Trial(NamedTuple):
    X: pd.DataFrame
    y: np.ndarray
    planned: dict
    unit: float
    values: np.ndarray  # subjects by planned visits, NaN where unseen
    status: np.ndarray  # likewise, as the simulation knows it


@st.composite
def trials(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**31)))
    n, unit = draw(one_of(60, 100, 40, 25, 6, 2)), draw(one_of(1.0, 365.0, 1e-3))
    weeks = np.arange(draw(one_of(4, 6, 5, 3, 2, 1)), dtype=float)
    b = rng.normal(size=(n, 2)) * [draw(one_of(1, 0)), draw(one_of(0.3, 0))]
    values = b[:, :1] + (b[:, 1:] - 0.3) * weeks + rng.normal(0, 0.5, (n, len(weeks)))
    rate = draw(one_of(0.15, 1, 1e-9)) * np.exp(draw(one_of(0, 3)) * b[:, 1])
    onset, closes = rng.exponential(1 / rate), rng.choice([len(weeks), len(weeks) - 1], n) + 0.25
    onset = np.floor(onset) if draw(one_of(False, True)) else onset
    end, stops = np.minimum(onset, closes), onset < closes
    dies = stops & (rng.random(n) < draw(one_of(0.3, 0, 1)))
    seen = (weeks <= end[:, None]) & (rng.random(values.shape) >= draw(one_of(0.1, 0, 0.6)))
    values[~seen] = np.nan

    terminal, follow_up = draw(one_of("death", [])), draw(one_of(None, 2.5))
    study_end = follow_up or np.where(stops, end.max(), end)[:, None]
    due = (weeks <= study_end) & ~((dies & bool(terminal))[:, None] & (weeks >= end[:, None]))
    returns = np.cumsum(seen[:, ::-1], axis=1)[:, ::-1] > 0
    status = np.select([seen, ~due, returns], ["observed", "not due", "missed"], "lost")

    owner, visit = np.nonzero(seen | draw(st.booleans()))
    early = rng.uniform(0, draw(one_of(0, 0, 0.2)), len(owner))
    times = np.maximum(weeks[visit] - early, 0) * unit
    visits = pd.DataFrame({"id": owner, "t": times, "y": values[owner, visit]})
    columns = {"arm": np.arange(n) % 2, "left": stops & ~dies, "death": dies, "end": end * unit}
    subjects = pd.DataFrame({"id": range(n), **columns})
    X, y = skjm.from_long(
        visits, subjects, id="id", time="t", events={"left": "end", "death": "end"}
    )
    schedule = Schedule(weeks * unit, follow_up=follow_up and follow_up * unit)
    return Trial(X, y, {"schedule": schedule, "terminal": terminal}, unit, values, status)


FORMULAS = one_of("y ~ t * arm", "y ~ arm", "y ~ ns(t, df=2) + arm")
MIXED = st.builds(
    skjm.LMMEstimator,
    FORMULAS,
    random=one_of("auto", "1", "0"),
    residual=one_of("independent", "independent", "ar1", "unstructured"),
    reml=st.booleans(),
)
JOINT = st.builds(
    skjm.JointModelEstimator,
    FORMULAS,
    random=one_of("1", "auto"),
    hazard=one_of("1", "arm"),
    link=one_of("value", "random_effects", "none"),
    baseline_hazard=one_of("exponential", "spline", "cox"),
    structure=st.just("composite"),
)


@st.composite
def scenarios(draw, unit):
    kind, *arguments = draw(
        one_of(
            (sensitivity.Shift, [0, 1]),
            (sensitivity.SlopeChange, -1 / unit),
            (sensitivity.FasterDecline, 3, {"arm": 0}),
            (sensitivity.JumpToReference, {"arm": 0}),
            (sensitivity.CopyIncrements, {"arm": 0}),
            (sensitivity.CopyReference, {"arm": 0}),
            (sensitivity.Selection, [-1, 1]),
        )
    )
    options = {"function": draw(one_of(None, np.tanh))} if kind is sensitivity.Selection else {}
    return kind(
        *arguments,
        subgroup=draw(one_of(None, {"arm": 1})),
        reason=draw(one_of(None, None, "left", ["left", "death"])),
        window=draw(one_of(None, 1.5 * unit, (unit, 3 * unit))),
        intermittent=draw(st.booleans()),
        **options,
    )


@contextmanager
def right_or_refused():
    """Yield the convergence warnings, and let only our own errors pass: they are sentences."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)
        try:
            yield caught
        except ValueError as error:
            if type(error) is not ValueError or not str(error).endswith((".", "?")):
                raise
            origin = pytest.ExceptionInfo.from_current().traceback[-1]
            assert "skjm" in origin.path.parts[-3:]
            event(f"refused: {str(error)[:28]}")
        else:
            event("finding" if caught else "right")


@SEEDED
@given(trials())
def test_the_audit_finds_each_status(trial):
    with right_or_refused():
        result = sensitivity.audit(trial.X, trial.y, marker="y", **trial.planned)
        assert result.occasions["status"].tolist() == trial.status.ravel().tolist()
        assert result.patterns().sum() == len(trial.X)
        assert result.rates(["arm", "event"]).iloc[:, :4].sum().sum() == trial.status.size
        assert "By visit" in repr(result)


@SEEDED
@given(trials(), MIXED | JOINT)
def test_a_shift_moves_the_mean_by_the_share_lost(trial, model):
    analysis = PatternMixtureSensitivity(
        model,
        scenarios=[Neutral(), Shift(2)],
        analysis=skjm.GEEEstimator("y ~ 1"),
        n_imputations=2,
        **trial.planned,
    )
    with right_or_refused():
        results = analysis.fit(trial.X, trial.y).results_
        lost, due = (trial.status == "lost").sum(), (trial.status != "not due").sum()
        assert results["n_changed"].tolist() == [0, lost]
        assert analysis.n_imputed_ == due - np.isfinite(trial.values).sum()
        assert np.diff(results["estimate"]) == pytest.approx(2 * lost / due)


@SEEDED
@given(trials(), MIXED | JOINT, st.data())
def test_any_scenario_gives_numbers_or_a_finding(trial, model, data):
    scenario = data.draw(scenarios(trial.unit))
    analysis = PatternMixtureSensitivity(
        model, scenarios=scenario, n_imputations=2, **trial.planned
    )
    with right_or_refused() as caught:
        results = analysis.fit(trial.X, trial.y).results_.drop(columns=["n_impossible", "df"])
        assert analysis.converged_ == (not caught) == ("WARNING" not in str(analysis.summary()))
        results = results[results["n_failed"] == 0]
        assert np.isfinite(results).all(axis=None)
        assert (results["se"] > 0).all()
        assert (results["n_changed"] <= np.isin(trial.status, ["missed", "lost"]).sum()).all()


@SEEDED
@given(trials(), MIXED, one_of(None, "1", "y * arm"), one_of(0.5, 3))
def test_the_selection_model_is_the_mixed_model_at_zero(trial, model, dropout, gamma):
    analysis = sensitivity.DiggleKenwardSensitivity(
        model, gamma=[-gamma, 0, gamma], dropout=dropout, **trial.planned
    )
    with right_or_refused() as caught:
        results = analysis.fit(trial.X, trial.y).results_
        assert analysis.converged_ == (not caught) == ("WARNING" not in str(analysis.summary()))
        if caught:
            return
        assert np.isfinite(results).all(axis=None)
        assert np.isfinite(analysis.isni_["isni"]).all()
        expected = clone(model).set_params(reml=False).fit(trial.X).coef_table().loc["y"]
        found = results.loc[0.0]
        assert_allclose((found["estimate"] - expected["estimate"]) / expected["se"], 0, atol=0.05)
        assert (found["se"] > 0.95 * expected["se"]).all()  # it does not take variances as known


@SEEDED
@given(trials(), JOINT)
def test_the_ladder_starts_at_least_squares_and_favours_a_converged_model(trial, model):
    with right_or_refused() as caught:
        result = sensitivity.ladder(model.set_params(marker="y ~ arm"), *trial[:2], targets="arm")
        means = [np.nanmean(trial.values[arm::2]) for arm in (0, 1)]
        assert result.table["estimate"].iloc[0] == pytest.approx(means[1] - means[0])
        assert ("WARNING" in repr(result)) == bool(caught)
        table = result.table[["estimate", "se"]]
        if "GEE: The estimate of" in repr(result):  # one subject may decide it
            table = table.drop("GEE", level="model")
        assert caught or np.isfinite(table).all(axis=None)
        if result.recommended != "Mixed model":
            assert result.estimators[result.recommended].converged_
            assert result.link_tests["p"].iloc[1] < 0.05
