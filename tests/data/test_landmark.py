"""Scores of a window that outlasts follow-up. Truth: the same score of the window that does not."""

import numpy as np
import pytest

import skjm


def closed_at(time):
    visits, subjects = skjm.datasets.load_pbc()
    subjects["death"] *= subjects.years <= time
    subjects["years"] = np.minimum(subjects.years, time)
    tables = visits[visits.year <= time], subjects
    return skjm.from_long(*tables, id="id", time="year", events={"death": "years"})


def test_survivors_count_when_the_window_outlasts_follow_up(pbc, pbc_model):
    with pytest.warns(UserWarning, match="Follow-up ends 2 after the landmark"):
        found = pbc_model.score(*closed_at(4), landmark=2, window=3)
    assert found == pytest.approx(pbc_model.score(*pbc, landmark=2, window=2))


def test_the_default_windows_stop_with_follow_up(pbc, pbc_model):
    # One year is inside the first window, and everyone is at risk at its start.
    expected = pbc_model.score(*pbc, landmark=0, window=1)
    assert pbc_model.score(*closed_at(1)) == pytest.approx(expected)
