"""Tables as people save them. The truth is the fit to the tables before saving."""

import io

import pandas as pd
import pytest

import skjm
from tests.studies import assert_same_fit

VISITS, SUBJECTS = (table[table.id <= 100] for table in skjm.datasets.load_pbc())
VISITS, SUBJECTS = VISITS[["id", "year", "bili"]], SUBJECTS[["id", "years", "death", "age"]]


def fit(visits, subjects, **options):
    X, y = skjm.from_long(
        visits, subjects, id="id", time="year", events={"death": "years"}, **options
    )
    return skjm.JointModelEstimator("log(bili) ~ year", hazard="age").fit(X, y)


def through_csv(table, **options):
    return pd.read_csv(
        io.StringIO(table.to_csv(index=False, **options)), sep=options.get("sep", ",")
    )


def through_excel(table):
    table.reindex([*table.index[:5], -1, *table.index[5:], -2]).to_excel(
        file := io.BytesIO(), index=False
    )
    return pd.read_excel(file)


def test_a_workbook_with_dates_empty_rows_and_words():
    zero = pd.Timestamp("1975-03-01") + pd.to_timedelta(SUBJECTS.set_index("id").index * 11, "D")

    def dates(years, ids):
        return zero[ids - 1] + pd.to_timedelta((years * 365.25).round().to_numpy(), "D")

    visits = VISITS.assign(year=dates(VISITS.year, VISITS.id))
    subjects = SUBJECTS.assign(
        enrolled=zero,
        years=dates(SUBJECTS.years, SUBJECTS.id),
        death=SUBJECTS.death.map({0: "alive", 1: "dead"}),
    )
    options = {"time_zero": "enrolled", "unit": "years", "censored": "alive"}
    for save in (through_excel, through_csv):
        assert_same_fit(fit(save(visits), save(subjects), **options), fit(VISITS, SUBJECTS))


def test_decimal_commas_name_their_cure():
    with pytest.raises(ValueError, match=r"should hold numbers.*decimal=','"):
        fit(*(through_csv(table, sep=";", decimal=",") for table in (VISITS, SUBJECTS)))


def test_a_missing_value_code_is_not_read_as_a_level():
    visits = through_csv(VISITS.assign(bili=VISITS.bili.where(VISITS.index != 3)), na_rep=".")
    with pytest.raises(ValueError, match=r"'bili' should hold numbers.*'\.'"):
        fit(visits, SUBJECTS)
