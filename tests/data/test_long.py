"""from_long and to_long, on tables small enough to check by eye."""

import io
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sksurv.util import Surv

import skjm

VISITS = pd.DataFrame({"id": ["b", "a", "b", "a"], "t": [2.0, 1.0, 0.0, 0.0], "y": [4.0, 2, 3, 1]})
SUBJECTS = pd.DataFrame(
    {"id": ["b", "c", "a"], "x": [0, 1, 1], "end": [3.0, 1.0, 2.0], "dead": [1, 0, 1]}
)


def build(visits=VISITS, subjects=SUBJECTS, **options):
    options = {"id": "id", "time": "t", "events": {"dead": "end"}} | options
    return skjm.from_long(visits, subjects, **options)


def values(X):
    return [each.to_frame().y.tolist() for each in X.visits]


def test_subjects_keep_their_order_and_visits_are_sorted():
    X, y = build()
    assert X.index.tolist() == ["b", "c", "a"]
    assert X.columns.tolist() == ["x", "visits"]
    assert values(X) == [[3, 4], [], [1, 2]]
    expected = Surv.from_dataframe("dead", "end", SUBJECTS)
    assert y.dtype == expected.dtype
    np.testing.assert_array_equal(y, expected)


def test_the_callers_tables_are_neither_changed_nor_shared():
    visits, subjects = VISITS.copy(), SUBJECTS.copy()
    X, _ = build(visits, subjects)
    pd.testing.assert_frame_equal(visits, VISITS)
    pd.testing.assert_frame_equal(subjects, SUBJECTS)
    visits.loc[:, "y"] = subjects.loc[:, "x"] = 9
    assert (values(X), X.x.tolist()) == ([[3, 4], [], [1, 2]], [0, 1, 1])


def test_round_trip_keeps_subjects_without_visits():
    X, _ = build(subjects=SUBJECTS.assign(start=0.5), entry="start")
    long = skjm.to_long(X)
    assert long.id.tolist() == ["b", "b", "c", "a", "a"]
    again, y = skjm.from_long(long, id="id", time="t", covariates=["x"], entry="start")
    assert y is None
    pd.testing.assert_frame_equal(skjm.to_long(again), long)


def test_one_table_with_the_event_on_the_first_row_only():
    long = SUBJECTS.merge(VISITS, how="left")
    long.loc[long.id.duplicated(), ["end", "dead", "x"]] = np.nan
    X, y = build(long, None, covariates=["x"])
    assert (values(X), X.x.tolist()) == ([[3, 4], [], [1, 2]], [0, 1, 1])
    np.testing.assert_array_equal(y, build()[1])
    assert X.visits.iloc[0].to_frame().columns.tolist() == ["t", "y"]


def test_outcomes_in_a_merged_visits_table_do_not_stay_there():
    X, _ = build(VISITS.merge(SUBJECTS))
    assert skjm.to_long(X).columns.tolist() == ["id", "x", "t", "y"]


@pytest.mark.parametrize(
    ("coding", "censored"),
    [
        ([2, 1, 2], 1),
        (["Dead", "alive ", "Dead"], "alive"),
        ([True, False, True], None),
        (["1", "0", "1"], None),
        (["TRUE", "FALSE", "TRUE"], None),
        ([0, 1, 0], 1),
        (["d", "lost", "d"], ["lost", "alive"]),
    ],
)
def test_other_codings_of_one_event(coding, censored):
    _, y = build(subjects=SUBJECTS.assign(dead=coding), censored=censored)
    np.testing.assert_array_equal(y, build()[1])


def test_several_levels_are_competing_events():
    _, y = build(
        subjects=SUBJECTS.assign(dead=[2.0, 0.0, 1.0], start=0.5), censored=0, entry="start"
    )
    assert y.dtype.names == ("1", "1_time", "2", "2_time", "entry")
    assert y.tolist() == [
        (False, 3, True, 3, 0.5),
        (False, 1, False, 1, 0.5),
        (True, 2, False, 2, 0.5),
    ]


@pytest.mark.parametrize("as_text", [False, True])
def test_dates(as_text):
    zero = pd.Series(pd.to_datetime(["2020-01-01", "2021-03-01", "2019-12-25"]))
    subjects = SUBJECTS.assign(zero=zero, end=zero + pd.to_timedelta(SUBJECTS.end * 7, "D"))
    visits = VISITS.assign(t=zero[[0, 2, 0, 2]].to_numpy() + pd.to_timedelta(VISITS.t * 7, "D"))
    if as_text:
        visits, subjects = (
            pd.read_csv(io.StringIO(t.to_csv(index=False))) for t in (visits, subjects)
        )
    X, y = build(visits, subjects, time_zero="zero", unit="weeks")
    pd.testing.assert_frame_equal(skjm.to_long(X), skjm.to_long(build()[0]))
    np.testing.assert_allclose(y["end"], [3, 1, 2])


def test_empty_rows_spaces_and_polars():
    visits = pd.read_csv(io.StringIO("id , t,y\nb ,2,4\n,,\n a,1,2\nb,0,3\na,0,1\n , ,\n"))
    X, y = build(visits, pl.from_pandas(SUBJECTS))
    assert [list(map(float, each)) for each in values(X)] == [[3, 4], [], [1, 2]]
    np.testing.assert_array_equal(y, build()[1])


def test_the_visits_column_survives_pandas():
    X, _ = build()
    assert values(X.iloc[[2, 0]]) == [[1, 2], [3, 4]]
    assert values(X[X.x == 1]) == [[], [1, 2]]
    assert values(X[::-1]) == [[1, 2], [], [3, 4]]
    assert values(pd.concat([X[2:], X[:1]])) == [[1, 2], [3, 4]]
    assert values(pickle.loads(pickle.dumps(X))) == values(X)
    assert "<2 visits>" in repr(X)
    with pytest.raises(TypeError, match="cannot be edited"):
        X.visits.array[0] = X.visits.iloc[1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"subjects": SUBJECTS[1:]}, r"no row in subjects for 1 subject \(first: id b\)"),
        ({"subjects": SUBJECTS.iloc[[0, 1, 2, 1]]}, r"more than one row .*id c"),
        ({"subjects": SUBJECTS.assign(dead=[2, 1, 2])}, "'dead' is not coded 0/1.*censored="),
        ({"subjects": SUBJECTS.assign(dead=["y", "n", "y"])}, "not coded 0/1.*censored="),
        ({"subjects": SUBJECTS.assign(dead=["y", "n", "y"]), "censored": "no"}, "censored level"),
        ({"subjects": SUBJECTS.assign(dead=[1, None, 0])}, "'dead' is missing.*id c"),
        ({"subjects": SUBJECTS.assign(end=[3, -1, 2])}, "'end' is negative.*id c"),
        ({"subjects": SUBJECTS.assign(end=[3, 1, np.inf])}, "'end' is missing or infinite.*id a"),
        ({"subjects": SUBJECTS.assign(start=1.5), "entry": "start"}, "ends before entry.*id c"),
        ({"subjects": SUBJECTS.assign(visits=1)}, "'visits' is taken"),
        ({"visits": VISITS.assign(t=[2, None, 0, 0])}, "'t' is missing.*id a"),
        ({"visits": VISITS.assign(t=["2", "1,5", "0", "0"])}, "'t' should hold numbers.*'1,5'"),
        ({"visits": VISITS.assign(id=["b", None, "b", "a"])}, "'id' is missing in 1 row"),
        ({"visits": VISITS.assign(x=[0, 1, 1, 1])}, "'x' should have one value per subject.*id b"),
        ({"visits": VISITS.assign(x=5)}, "'x' should have one value per subject"),
        ({"visits": VISITS.assign(t=pd.Timestamp("2020"))}, "'t' holds dates.*time_zero"),
        (
            {"subjects": SUBJECTS.assign(zero="01/02/2020"), "time_zero": "zero", "unit": "days"},
            "without guessing",
        ),
        ({"covariates": ["x", "dead"]}, "'dead' is an outcome"),
        ({"time": "T"}, "Unknown time column 'T'"),
        ({"events": {"died": "end"}}, "Unknown column 'died'. Did you mean 'dead'"),
    ],
)
def test_bad_tables_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        build(**change)
