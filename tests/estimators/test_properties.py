"""Small random cohorts and options: the outcome is a right fit, a clear error or a finding."""

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

import skjm
from tests.properties import fits, seeded
from tests.studies import DRAW, FAMILIES


@st.composite
def cohorts(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**31)))
    n, unit = draw(st.sampled_from([60, 120, 25, 6, 2])), draw(st.sampled_from([1.0, 365.0, 1e-3]))
    family = draw(st.sampled_from(["gaussian"] * 6 + list(DRAW)))
    b = rng.normal(size=(n, 2)) * [draw(st.sampled_from([1, 0])), draw(st.sampled_from([0.3, 0]))]
    strength, tied = draw(st.sampled_from([0.7, 0, 3])), draw(st.booleans())
    ill, dead = rng.exponential(4 * np.exp(-strength * b.sum(axis=1)), (2, n))
    entry = rng.uniform(0, 1, n) * draw(st.sampled_from([0, 0, 1]))
    ill, dead = (entry + (np.floor(t) if tied else t) for t in (ill, dead))
    end = np.minimum(dead, 6)
    times = {"entry": entry, "dead_time": end, "ill_time": np.minimum(ill, end)}
    subjects = pd.DataFrame(
        {"id": range(n), "x": rng.choice(["a", "b"], n), "ill": ill <= end, "dead": dead <= 6}
    )
    subjects = subjects.assign(**{name: t * unit for name, t in times.items()})
    owner = np.repeat(range(n), rng.integers(0, draw(st.sampled_from([8, 4, 2])), n))
    t = entry[owner] + rng.random(len(owner)) * (end - entry)[owner]
    values = DRAW[family](b[owner, 0] + b[owner, 1] * t, rng).astype(float)
    values[rng.random(len(owner)) < 0.1] = np.nan
    visits = pd.DataFrame({"id": owner, "t": t * unit, "y": values})
    structure = draw(st.sampled_from([None, "composite", "competing", "illness-death", "marginal"]))
    events = {name: f"{name}_time" for name in (["ill", "dead"] if structure else ["dead"])}
    X, y = skjm.from_long(
        visits,
        subjects,
        id="id",
        time="t",
        covariates=["x"],
        events=events,
        entry="entry" if entry.any() else None,
    )
    model = skjm.JointModelEstimator(
        skjm.Marker(
            draw(st.sampled_from(["y ~ t", "y ~ t * x", "y ~ ns(t, df=2)"])),
            family=FAMILIES[family],
        ),
        random=draw(st.sampled_from(["auto", "1"])),
        hazard=draw(st.sampled_from(["1", "x"])),
        link=draw(
            st.sampled_from(
                ["value", "none", "intercept", "random_effects", "slope", "area", "value + frailty"]
            )
        ),
        baseline_hazard=draw(
            st.sampled_from(["spline", "weibull", "exponential", "piecewise", "cox"])
        ),
        structure=structure,
        origin=draw(st.sampled_from(["first_entry", "own_entry"])) if entry.any() else None,
    )
    return model, X, y, unit


@seeded(120)
@given(cohorts())
def test_any_small_cohort(case):
    model, X, y, unit = case
    if not fits(model, X, y):
        return
    table = model.coef_table()
    assert np.isfinite(table.to_numpy()).all()
    assert (table.se > 0).all()
    top = model.log_likelihood(X, y)
    assert abs(top - model.log_likelihood_) < 0.05
    for side in (-1, 1):  # it is a maximum
        moved = table.estimate + side * 0.2 * table.se
        assert model.log_likelihood(X, y, params=moved[:1]) < top + 0.01
    risk = model.predict_risk(X[:5], [2 * unit, 4 * unit], landmark=unit).estimate.unstack()
    assert ((risk >= 0) & (risk <= 1)).all(axis=None)
    assert (risk.iloc[:, 0] <= risk.iloc[:, 1] + 1e-9).all()
