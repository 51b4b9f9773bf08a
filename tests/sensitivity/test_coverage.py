"""Bias and coverage over many simulated studies. Run with ``-m slow -s`` to see the figures."""

import numpy as np
import pandas as pd
import pytest

from skjm import GEEEstimator, JointModelEstimator, LMMEstimator
from skjm.sensitivity import (
    DiggleKenwardSensitivity,
    PatternMixtureSensitivity,
    Selection,
    Shift,
    ladder,
)
from tests.trials import FORMULA, SLOPE, WEEKS, linked_trial, shifted_trial, single_occasion, trial

pytestmark = pytest.mark.slow

JOINT = JointModelEstimator(FORMULA, hazard="arm", link="random_effects")
PLANNED = {"schedule": WEEKS, "terminal": []}


def check(tables, truth, right, wrong):
    """Require no bias and 95% coverage of some rows, to Monte Carlo error, and bias of others."""
    rows, n = pd.concat(tables), len(tables)
    rows = rows.assign(
        error=rows["estimate"] - truth, covers=(rows["lower"] < truth) & (truth < rows["upper"])
    )
    grouped = rows.groupby(level=0, sort=False)
    found = grouped.agg(bias=("error", "mean"), error=("error", "sem"), coverage=("covers", "mean"))
    print(f"\n{found.round(4)}")
    z = found["bias"].abs() / found["error"]
    assert (z[right] < 3).all()
    assert (abs(found.loc[right, "coverage"] - 0.95) < 3 * np.sqrt(0.95 * 0.05 / n)).all()
    assert (z[wrong] > 6).all()


@pytest.mark.parametrize(
    ("simulate", "right", "wrong", "favoured"),
    [
        (trial, ["GEE", "Mixed model", "Joint model"], [], "Mixed model"),
        (
            lambda n, seed: trial(n, seed, previous=1.5),
            ["Mixed model"],
            ["GEE", "Joint model"],
            "Mixed model",
        ),
        (linked_trial, ["Joint model"], ["GEE", "Mixed model"], "Joint model"),
    ],
    ids=["MCAR", "MAR", "XMAR"],
)
@pytest.mark.filterwarnings("ignore:The link .* runs off to infinity")
def test_each_rung_under_each_mechanism(simulate, right, wrong, favoured):
    results = [ladder(JOINT, *simulate(600, seed), targets="week") for seed in range(100)]
    # Beside a spline baseline, the link of a rare study has no maximum.
    results = [result for result in results if result.table.loc["week", "se"][:3].notna().all()]
    assert len(results) >= 99
    check([result.table.loc["week"][:3] for result in results], SLOPE, right, wrong)
    shares = pd.Series([result.recommended for result in results]).value_counts(normalize=True)
    print(shares)
    assert shares[favoured] > 0.85
    assert "Joint model" not in wrong or "Joint model" not in shares


def test_weighted_gee_under_mar():
    models = {
        "plain": GEEEstimator(FORMULA),
        "weighted": GEEEstimator(FORMULA, dropout="score", **PLANNED),
    }
    studies = (trial(1000, seed, previous=0.4) for seed in range(400))
    tables = [
        pd.concat({k: m.fit(*s).contrast("week") for k, m in models.items()}) for s in studies
    ]
    check(tables, SLOPE, ["weighted"], ["plain"])


def test_the_true_delta():
    model = PatternMixtureSensitivity(
        LMMEstimator(FORMULA),
        scenarios=Shift([0, -1], subgroup={"arm": 1}, name="delta"),
        analysis=LMMEstimator("score ~ arm", random="0"),
        analysis_visits=4,
        targets="arm",
        n_imputations=5,
        schedule=WEEKS,
    )
    studies = [shifted_trial(300, seed, -1) for seed in range(300)]
    tables = [model.set_params(random_state=j).fit(X).results_ for j, (X, _) in enumerate(studies)]
    check(tables, studies[0][1], ["delta: -1"], ["delta: 0"])


def test_the_true_gamma_at_a_single_occasion():
    model = PatternMixtureSensitivity(
        LMMEstimator("score ~ x", random="0"),
        scenarios=Selection([0, 0.4], name="gamma"),
        targets="x",
        n_imputations=5,
        schedule=[0],
    )
    studies = [single_occasion(400, seed, 0.4) for seed in range(300)]
    tables = [model.set_params(random_state=j).fit(X).results_ for j, (X, _) in enumerate(studies)]
    check(tables, studies[0][1], ["gamma: 0.4"], ["gamma: 0"])


def test_the_true_gamma_in_the_selection_model():
    model = DiggleKenwardSensitivity(LMMEstimator(FORMULA), gamma=[0, 1], targets="week", **PLANNED)
    tables = [model.fit(*trial(400, seed, current=1)).results_ for seed in range(200)]
    check(tables, SLOPE, [1.0], [0.0])
