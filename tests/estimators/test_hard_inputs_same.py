"""Untidy input gives the same answer. The truth is the fit to the clean input."""

import pickle
import re
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import skjm
from skjm import JointModelEstimator, LMMEstimator, metrics
from tests.hard_inputs import (
    CHECKED,
    ESTIMATORS,
    EVERY,
    OTHERS,
    SUBJECTS,
    VISITS,
    WINDOW,
    build,
    checks,
    clean_fit,
    fitted,
    others,
    visits_for,
)
from tests.studies import assert_same_fit, study


@pytest.fixture(params=ESTIMATORS)
def clean(request):
    return clean_fit(request.param)[0]


def with_text_ids(table):
    return table.assign(id="p" + (table.id * 7).astype(str)).sample(frac=1, random_state=len(table))


def with_empty_rows(table):
    return table.reindex([-1, *table.index, -2])


def both(change):
    return lambda *tables: tuple(map(change, tables))


UNTIDY = {
    "shuffled, text ids": both(with_text_ids),
    "unmeasured visits": lambda visits, subjects: (
        pd.concat([visits, visits.assign(y=np.nan, year=visits.year + 20)]),
        subjects,
    ),
    "unmeasured visits in between": lambda visits, subjects: (
        pd.concat([visits.assign(y=np.nan, year=visits.year / 2), visits]),
        subjects,
    ),
    "empty rows": both(with_empty_rows),
    "nullable": both(pd.DataFrame.convert_dtypes),
    "arrow": both(lambda table: table.convert_dtypes(dtype_backend="pyarrow")),
    "objects": both(lambda table: table.astype(object)),
    "text": lambda visits, subjects: (
        visits[["id", "year", "y"]].astype(str),
        subjects.astype(str),
    ),
    "polars": both(pl.from_pandas),
    "bool, unused level": lambda visits, subjects: (
        visits,
        subjects.assign(
            trt=subjects.trt == 1, sex=pd.Categorical(subjects.sex, ["other", "f", "m"])
        ),
    ),
}
# The pattern mixture is left out where other random draws would hide a difference.
EXACT = [name for name in OTHERS if name != "pattern mixture"]


def z_values(model):
    return model.coef_table().eval("estimate / se").drop("Intercept", level=1)


def assert_same_checks(found, expected, atol):
    """Compare the columns that have no unit and no random draws, whatever the rows' order."""
    free = {"residuals": ["standardized"], "dropout": ["values"]}
    for name, table in expected.items():
        columns = free.get(name, table.columns.drop("window", errors="ignore"))
        ours, theirs = (np.sort(each[columns], axis=0) for each in (found[name], table))
        assert_allclose(ours, theirs, atol=atol, rtol=atol, err_msg=name)


@pytest.mark.parametrize("name", UNTIDY)
def test_untidy_tables(clean, name):
    X, y = build(*UNTIDY[name](VISITS, SUBJECTS))
    model = clone(clean).fit(X, y)
    assert_same_fit(model, clean)
    assert model.coef_table().index.equals(clean.coef_table().index)
    expected = np.sort(clean.predict(build()[0], **WINDOW))
    np.testing.assert_allclose(np.sort(clean.predict(X, **WINDOW)), expected, rtol=1e-9)


@pytest.mark.parametrize("name", UNTIDY)
@pytest.mark.parametrize("estimator", OTHERS)
def test_untidy_tables_in_the_other_estimators(estimator, name):
    clean, *data = clean_fit(estimator)
    X, y = build(*UNTIDY[name](visits_for(estimator), SUBJECTS))
    model = clone(clean).fit(X, y)
    assert_allclose(np.sort(model.predict(X)), np.sort(clean.predict(data[0])), atol=1e-4)
    assert model.score(X, y) == pytest.approx(clean.score(*data), abs=1e-4)
    if hasattr(clean, "coef_table"):
        pd.testing.assert_frame_equal(model.coef_table(), clean.coef_table(), rtol=1e-4)


@cache
def clean_checks(estimator):
    return checks(*clean_fit(estimator))


@pytest.mark.parametrize("name", UNTIDY)
@pytest.mark.parametrize("estimator", ["joint", "pipeline"])
def test_untidy_tables_in_the_metrics_and_diagnostics(estimator, name):
    found = checks(clean_fit(estimator)[0], *build(*UNTIDY[name](VISITS, SUBJECTS)))
    assert_same_checks(found, clean_checks(estimator), 1e-8)


def test_odd_column_names():
    names = {"bili": "bili (mg.dl)", "year": "année 1", "age": "a+b", "sex": "<b>$x$</b>"}
    X, y = build(
        VISITS.rename(columns=names),
        SUBJECTS.rename(columns=names),
        time="année 1",
        covariates=["a+b", "<b>$x$</b>"],
    )
    marker = "log(`bili (mg.dl)`) ~ `année 1`"
    model = JointModelEstimator(marker, hazard=".", link="value(log(`bili (mg.dl)`))").fit(X, y)
    assert_same_fit(model, fitted(JointModelEstimator("y ~ year", hazard="age + sex")))
    assert "<b>" not in model.summary()._repr_html_()
    assert "<b>$x$</b>[T.m]" in str(model.summary())


@pytest.mark.parametrize("estimator", [name for name in EXACT if name != "pipeline"])
def test_odd_column_names_in_the_other_estimators(estimator):
    clean, X, _ = clean_fit(estimator)
    names = {"y": "y (mg.dl)", "year": "année 1", "age": "a+b", "sex": "<b>$x$</b>"}
    formulas = {
        key: re.sub(r"\w+", lambda word: f"`{names.get(word[0], word[0])}`", value)
        for key, value in clean.get_params().items()
        if key.endswith(("marker", "hazard", "dropout")) and value
    }
    tables = (table.rename(columns=names) for table in (visits_for(estimator), SUBJECTS))
    odd, y = build(*tables, time="année 1")
    model = clone(clean).set_params(**formulas).fit(odd, y)
    assert_allclose(model.predict(odd), clean.predict(X), atol=1e-6)
    if hasattr(model, "summary"):
        assert "<b>" not in model.summary()._repr_html_()
    else:
        assert_same_checks(checks(model, odd, y), clean_checks(estimator), 1e-5)


@pytest.mark.parametrize("link", ["value + slope", "random_effects", "area"])
@pytest.mark.parametrize("baseline", ["spline", "weibull", "piecewise", "cox"])
def test_time_in_hours(link, baseline):
    model, hours = (
        JointModelEstimator("y ~ year", hazard="age", link=link, baseline_hazard=baseline),
        8766,
    )
    X, y = build(
        VISITS.assign(year=VISITS.year * hours), SUBJECTS.assign(years=SUBJECTS.years * hours)
    )
    scaled, plain = clone(model).fit(X, y), fitted(model)
    events = 0 if baseline == "cox" else 140
    shifted = scaled.log_likelihood_ + events * np.log(hours)
    assert shifted == pytest.approx(plain.log_likelihood_, abs=0.05)
    z, expected = (
        m.coef_table().eval("estimate / se").drop(("death", "Intercept"), errors="ignore")
        for m in (scaled, plain)
    )
    np.testing.assert_allclose(z, expected, rtol=0.02, atol=0.05)
    risk = scaled.predict(X, landmark=3 * hours, window=2 * hours)
    np.testing.assert_allclose(risk, plain.predict(build()[0], **WINDOW), atol=1e-3)


@pytest.mark.parametrize(("factor", "shift"), [(1e6, 0), (1e-6, 0), (1, 1e4)])
def test_a_marker_on_another_scale_and_a_calendar_year(clean, factor, shift):
    visits, subjects = (
        VISITS.assign(y=VISITS.y * factor + shift),
        SUBJECTS.assign(age=SUBJECTS.age + 1950),
    )
    model = fitted(clean, visits, subjects)
    assert model.log_likelihood_ + (1945 - 5 * isinstance(model, LMMEstimator)) * np.log(
        factor
    ) == pytest.approx(clean.log_likelihood_, abs=0.05)
    z, expected = (
        m.coef_table().eval("estimate / se").drop("Intercept", level=1) for m in (model, clean)
    )
    np.testing.assert_allclose(z, expected, rtol=0.02, atol=0.05)


@pytest.mark.parametrize("link", ["none", "random_effects", "value"])
def test_a_strong_hazard_covariate_far_from_zero(link):
    """Its coefficient times its mean, which the intercept offsets, is too large for exp."""
    visits, subjects = skjm.datasets.make_cohort(600, random_state=0)
    structure = [
        skjm.Transition("dementia", censored_by="death"),
        skjm.Transition("death", censored_by="dementia"),
        skjm.Transition("death", after="dementia", clock="reset"),
    ]
    options = {"link": link, "structure": structure, "baseline_hazard": "weibull", "penalty": 0.1}
    events, found = {"dementia": "dementia_time", "death": "death_time"}, []
    for shift in (0, 1e4):
        X, y = skjm.from_long(
            visits, subjects.assign(age=subjects.age + shift), id="id", time="t", events=events
        )
        model = JointModelEstimator("cognition ~ t", hazard="age", random="1", **options).fit(X, y)
        found.append((z_values(model), model.predict(X, landmark=1, window=2, event="death")))
    for plain, shifted in zip(*found, strict=True):
        assert_allclose(shifted, plain, atol=2e-3)


UNITS = {  # the length of a year, the marker's factor and shift, and the shift of age
    "hours": (8766, 1, 0, 0),
    "centuries": (0.01, 1, 0, 0),
    "marker times a million": (1, 1e6, 0, 0),
    "marker over a million": (1, 1e-6, 0, 0),
    "marker shifted, calendar year": (1, 1, 1e4, 1950),
}


def in_units(estimator, name):
    unit, factor, shift, year = UNITS[name]
    visits = visits_for(estimator)
    return build(
        visits.assign(year=visits.year * unit, y=visits.y * factor + shift),
        SUBJECTS.assign(years=SUBJECTS.years * unit, age=SUBJECTS.age + year),
    )


@pytest.mark.parametrize("name", UNITS)
@pytest.mark.parametrize("estimator", EXACT)
def test_units_in_the_other_estimators(estimator, name):
    (clean, plain, _), (X, y) = clean_fit(estimator), in_units(estimator, name)
    unit, factor, shift, _ = UNITS[name]
    model = others(unit)[estimator].fit(X, y)
    if estimator in CHECKED:
        assert_allclose(model.predict(X), clean.predict(plain), atol=1e-4)
    else:
        assert_allclose((model.predict(X) - shift) / factor, clean.predict(plain), atol=1e-4)
        assert_allclose(z_values(model), z_values(clean), atol=1e-3)
        assert model.findings_ == clean.findings_


@pytest.mark.parametrize("name", UNITS)
@pytest.mark.parametrize("estimator", ["joint", "two-stage"])
def test_units_in_the_metrics_and_diagnostics(estimator, name):
    (X, y), unit = in_units(estimator, name), UNITS[name][0]
    model = (ESTIMATORS | others(unit))[estimator]
    assert_same_checks(checks(clone(model).fit(X, y), X, y, unit), clean_checks(estimator), 2e-3)


def test_weight_two_is_the_subject_twice(clean):
    (X, y), weights = build(), np.arange(312) % 3
    rows = np.repeat(np.arange(312), weights)
    for errors in ("information", "sandwich"):
        model = clone(clean).set_params(standard_errors=errors)
        weighted, repeated = clone(model).fit(X, y, weights), model.fit(X.iloc[rows], y[rows])
        assert_same_fit(weighted, repeated)
        assert weighted.bic_ == pytest.approx(repeated.bic_, abs=0.1)
    assert weighted.score(X, y, weights) == pytest.approx(
        weighted.score(X.iloc[rows], y[rows]), abs=1e-4
    )


@pytest.mark.parametrize("estimator", [name for name in EXACT if name != "pipeline"])
def test_weight_two_in_the_other_estimators(estimator):
    (clean, X, y), weights = clean_fit(estimator), np.arange(312) % 3
    rows = np.repeat(np.arange(312), weights)
    weighted, repeated = clone(clean).fit(X, y, weights), clone(clean).fit(X.iloc[rows], y[rows])
    assert_allclose(weighted.predict(X), repeated.predict(X), atol=1e-4)
    assert weighted.score(X, y, weights) == pytest.approx(weighted.score(X.iloc[rows], y[rows]))
    if hasattr(clean, "coef_table"):
        pd.testing.assert_frame_equal(weighted.coef_table(), repeated.coef_table(), rtol=1e-3)
        assert_allclose(weighted.params_, repeated.params_, rtol=1e-4)
        assert_allclose(weighted.residual_sd_, repeated.residual_sd_, rtol=1e-4)


@pytest.mark.parametrize("estimator", CHECKED)
def test_weight_two_in_the_metrics(estimator):
    (model, X, y), weights = clean_fit(estimator), np.arange(312) % 3
    rows = np.repeat(np.arange(312), weights)
    assert_allclose(
        metrics.evaluate(model, X, y, sample_weight=weights, **WINDOW),
        metrics.evaluate(model, X.iloc[rows], y[rows], **WINDOW),
    )
    if estimator == "joint":
        expected = metrics.mean_log_likelihood(model, X.iloc[rows], y[rows])
        assert metrics.mean_log_likelihood(model, X, y, weights) == pytest.approx(expected)


@pytest.mark.parametrize("estimator", ["joint", "mixed", "AR(1)", "weighted GEE exchangeable"])
def test_the_scale_of_sampling_weights_does_not_matter(estimator):
    (clean, X, y), weights = clean_fit(estimator), 1 + np.arange(312) % 3
    model = clone(clean).set_params(standard_errors="sampling")
    shares, people = (clone(model).fit(X, y, weights * by) for by in (1 / weights.sum(), 1000))
    pd.testing.assert_frame_equal(shares.coef_table(), people.coef_table(), rtol=1e-4)
    assert "312 subjects" in str(people.summary())


@pytest.mark.parametrize("estimator", [name for name in EVERY if name != "pipeline"])
def test_follow_up_split_where_nothing_changes(estimator):
    clean, plain, _ = clean_fit(estimator)
    X, y = build(visits_for(estimator).merge(SUBJECTS[["id", "age"]]), SUBJECTS.drop(columns="age"))
    model = clone(clean).fit(X, y)
    assert_allclose(model.predict(X), clean.predict(plain), atol=1e-3)
    if hasattr(clean, "coef_table"):
        assert_same_fit(model, clean)


def test_a_modified_link_does_not_depend_on_the_coding():
    model = JointModelEstimator("y ~ year", hazard="trt", link="value + value:trt")
    one, other = fitted(model), fitted(model, subjects=SUBJECTS.assign(trt=1 - SUBJECTS.trt))
    assert one.log_likelihood_ == pytest.approx(other.log_likelihood_, abs=0.05)
    treated = one.contrast({"value": 1, "value:trt": 1}).iloc[0]
    np.testing.assert_allclose(treated[:2], other.coef_table().loc["death", "value"][:2], rtol=0.01)


@pytest.mark.parametrize("estimator", EVERY)
def test_predictions_ignore_the_batch_and_later_visits(estimator):
    (model, X, _), visits = clean_fit(estimator), visits_for(estimator)
    batch = model.predict(X)
    assert_allclose([model.predict(X[i : i + 1])[0] for i in range(4)], batch[:4])
    assert_allclose(model.predict(X[::-1]), batch[::-1])
    # A pipeline's steps run before the visits are cut, and refuse infinite values.
    wild = 1e9 if estimator == "pipeline" else np.inf
    garbled, early = (
        visits.assign(y=visits.y.where(visits.year <= 3, wild)),
        visits[visits.year <= 3],
    )
    added = pd.concat([visits, visits.assign(year=visits.year + 3.001, y=-9.0)])
    for changed in (garbled, early, added):
        assert_allclose(model.predict(build(changed)[0]), batch)


@pytest.mark.parametrize("estimator", CHECKED)
def test_metrics_and_frequencies_ignore_later_visits(estimator):
    found = checks(clean_fit(estimator)[0], *build(VISITS[VISITS.year <= 3]))
    expected = {name: clean_checks(estimator)[name] for name in ("evaluate", "frequencies")}
    assert_same_checks(found, expected, 1e-9)


def test_a_fitted_model_holds_no_subjects():
    sizes = [
        len(
            pickle.dumps(
                JointModelEstimator("y0 ~ t", hazard="x", baseline_hazard="weibull").fit(
                    *study(n, 0)[:2]
                )
            )
        )
        for n in (100, 2500)
    ]
    assert sizes[1] < sizes[0] + 200


def test_threads_give_the_same_bits():
    X, y, _ = study(2500, 0)
    one, two = (JointModelEstimator("y0 ~ t", hazard="x", n_jobs=n).fit(X, y) for n in (1, 2))
    pd.testing.assert_frame_equal(one.coef_table(), two.coef_table(), check_exact=True)


@pytest.mark.parametrize("baseline", ["weibull", "cox"])
@pytest.mark.parametrize("causes", [["dementia"], ["dementia", "death"]])
def test_a_large_cohort_in_which_every_eighth_subject_lacks_an_event(baseline, causes):
    """Those subjects give the starting values; in another order, they have events."""
    visits, subjects = skjm.datasets.make_cohort(3100, random_state=0)
    subjects.loc[::8, "dementia"] = 0
    subjects["death_time"] = subjects.death_time.where(
        subjects.dementia == 1, subjects.dementia_time
    )
    events = {name: f"{name}_time" for name in causes}
    X, y = skjm.from_long(visits, subjects, id="id", time="t", events=events)
    options = {"baseline_hazard": baseline, "late_visits": "drop"}
    structure = "illness-death" if len(causes) > 1 else None
    model = JointModelEstimator("cognition ~ t", hazard="age", structure=structure, **options)
    assert_same_fit(clone(model).fit(X, y), model.fit(X[::-1], y[::-1]))
