"""The audit of a tiny study, whose statuses are worked out by hand."""

import numpy as np
import pandas as pd
import pytest

import skjm
from skjm.sensitivity import Schedule, audit
from tests.trials import WEEKS, trial

VISITS = {
    "complete": [0, 1.1, 1.9, 3],
    "gap": [0, 2.3, 3],
    "withdraws": [0, 1],
    "dies": [0],
    "censored": [0, 0.9],
    "absent": [],
}
SUBJECTS = pd.DataFrame(
    {
        "id": list(VISITS),
        "arm": list("aaabbb"),
        "death": [0, 0, 0, 1, 0, 0],
        "withdrawal": [0, 0, 1, 0, 0, 0],
        "end": [3, 3, 1.5, 1.5, 2.5, 3],
    }
)


def run(schedule=(0, 1, 2, 3), terminal="death", subjects=SUBJECTS, **options):
    rows = [(name, t, 10 - t) for name, times in VISITS.items() for t in times]
    visits = pd.DataFrame([*rows, ("gap", 1, np.nan)], columns=["id", "t", "score"])
    events = {"death": "end", "withdrawal": "end"}
    X, y = skjm.from_long(visits, subjects, id="id", time="t", events=events, **options)
    return audit(X, y, marker="score", schedule=schedule, terminal=terminal)


def patterns(result):
    letters = result.occasions["status"].astype(str).str[0]
    return letters.groupby(level="id", sort=False).sum().tolist()


def test_each_planned_visit_is_observed_missed_lost_or_not_due():
    result = run()
    assert patterns(result) == ["oooo", "omoo", "ooll", "olnn", "ooln", "llll"]
    assert set(result.patterns().index) == {"OOOO", "O.OO", "OOxx", "Ox--", "OOx-", "xxxx"}
    assert result.occasions.loc["gap", "last_value"].tolist()[1:] == [10, 10, 7.7]


def test_windows_follow_up_and_terminal_events_change_what_is_missing():
    narrow = run(Schedule([3, 2, 1, 0], window=0.2))
    assert (patterns(narrow)[1], narrow.n_unscheduled) == ("ommo", 1)
    assert patterns(run(Schedule(range(4), window=(0, 0.4))))[0] == "oomo"
    assert patterns(run(Schedule(range(4), follow_up=3)))[3:5] == ["olnn", "ooll"]
    assert patterns(run(terminal=[]))[3] == "olll"
    assert patterns(run([2, 3]))[2] == "ll"  # the first window does not reach back to week 1
    late = run(subjects=SUBJECTS.assign(start=[0] * 5 + [1.5]), entry="start")
    assert patterns(late)[5] == "nnll"


def test_subjects_can_have_schedules_of_their_own():
    table = pd.DataFrame({"id": [*VISITS, "gap", "stranger"], "t": [0] * 6 + [1, 1]})
    assert patterns(run(table)) == ["o", "om", "o", "o", "o", "l"]


def test_rates_count_only_the_visits_that_were_due():
    result = run()
    assert result.rates()["missing"].tolist() == pytest.approx([1 / 6, 3 / 6, 3 / 5, 2 / 4])
    assert result.rates("arm").loc["b"].tolist() == pytest.approx([3, 0, 6, 3, 6 / 9])
    assert result.rates("event").loc["death"].tolist() == [1, 0, 1, 2, 0.5]
    assert result.rates("last_value").loc[9.0, "lost"] == 1  # one dropout, however long
    assert result.rates(["arm", "visit"]).loc[("a", 2), "missed"] == 1
    assert "12 observed, 1 missed, 8 lost, 3 not due" in repr(result)


@pytest.mark.parametrize(("previous", "low", "high"), [(0, 0, 0.012), (0.5, 0.1, 1)])
def test_rates_vary_with_the_last_value_only_if_dropout_does(previous, low, high):
    """The scores fall with time, so late visits have low ones and many absentees."""
    result = audit(trial(20_000, 0, previous=previous)[0], marker="score", schedule=WEEKS)
    assert low < np.ptp(result.rates("last_value")["missing"]) < high


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"terminal": None}, "Say with terminal="),
        ({"terminal": "deth"}, "Did you mean 'death'"),
        ({"schedule": [0, 1, 1]}, "lists a time twice"),
        ({"schedule": [0, np.nan]}, "missing or infinite"),
        ({"schedule": []}, "from 1 to"),
        ({"schedule": [365, 730]}, "in the unit of 't'"),
        ({"schedule": [0, 365, 730]}, "after the first. Check that it is in the unit of 't'"),
        ({"schedule": Schedule([0, 1], follow_up=[3] * 6)}, "one time, or the name"),
        ({"schedule": Schedule([0, 1], follow_up="score")}, "Unknown subject-level column"),
        ({"schedule": Schedule([0, 1], window=-1)}, "not negative"),
        ({"schedule": pd.DataFrame({"id": ["gap"], "t": [0]})}, "no visits for 5 subjects"),
        ({"subjects": SUBJECTS.assign(death=1, end=1.5)}, "after a terminal event for 2 subjects"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        run(**options)
