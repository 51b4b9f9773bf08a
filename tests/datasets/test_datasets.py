import numpy as np
import pandas as pd
import pytest

import skjm
from skjm.datasets import load_pbc, make_cohort


def test_pbc_is_the_published_data(reference):
    for ours, theirs in zip(load_pbc(), reference.tables("pbc"), strict=True):
        pd.testing.assert_frame_equal(ours[theirs.columns], theirs, check_dtype=False)


def test_cohort_is_seeded():
    for first, second in zip(*(make_cohort(50, random_state=1) for _ in range(2)), strict=True):
        pd.testing.assert_frame_equal(first, second)


def test_attrition_hides_values_that_the_truth_keeps():
    visits, subjects, truth = make_cohort(4000, return_truth=True, random_state=0)
    merged = visits.merge(subjects)
    assert (
        merged.t <= merged[["dementia_time", "death_time", "withdrawal_time"]].min(axis=1)
    ).all()
    assert (visits.practice == visits.groupby("id").cumcount()).all()
    assert len(truth.visits) == 6 * 4000
    X, _ = skjm.from_long(truth.visits, subjects, id="id", time="t")
    complete = skjm.LMMEstimator("cognition ~ t * (current + former) + age + male + practice").fit(
        X
    )
    slope = complete.coef_table().loc["cognition", "t"]
    assert slope.estimate == pytest.approx(truth.params["cognition", "t"], abs=3 * slope.se)
    alive_long = subjects.death_time > 2
    withdrew = (subjects.withdrawal == 1) & (subjects.withdrawal_time < 2)
    slopes = truth.random_effects.t.to_numpy()
    assert abs(np.corrcoef(withdrew[alive_long], slopes[alive_long])[0, 1]) < 0.06
