"""Hard inputs, through every sensitivity tool. The truth is the result for the clean input."""

from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import skjm
from skjm import JointModelEstimator, LMMEstimator
from skjm.sensitivity import (
    CopyIncrements,
    CopyReference,
    DiggleKenwardSensitivity,
    FasterDecline,
    JumpToReference,
    Neutral,
    PatternMixtureSensitivity,
    Selection,
    Shift,
    SlopeChange,
    audit,
    impute,
    ladder,
)
from tests.trials import WEEKS, trial_tables


def clean_tables(n=120):
    """Return a trial with gaps, subjects without any value, dropouts and deaths."""
    (visits, subjects), rng = trial_tables(n, 3, previous=0.3, slope=2), np.random.default_rng(0)
    visits = visits[((visits.week != 1) | (visits.id % 7 > 0)) & (visits.id >= 3)]
    death = subjects.left & (subjects.id % 4 == 0)
    subjects = subjects.assign(left=subjects.left & ~death, death=death)
    return visits, subjects.assign(age=rng.uniform(40, 80, n), site=rng.choice(["a", "b"], n))


VISITS, SUBJECTS = clean_tables()


class Case(NamedTuple):
    """Tables with their units and names. Each tool returns numbers that are free of units."""

    visits: object = VISITS
    subjects: object = SUBJECTS
    per_week: float = 1.0
    per_point: float = 1.0
    zero: float = 0.0
    names: tuple = ("score", "week", "arm")
    start: float = 0.0
    weights: object = None

    def data(self):
        events = {"left": "end", "death": "end"}
        options = {"time": self.names[1], "entry": "entry" if self.start else None}
        return skjm.from_long(self.visits, self.subjects, id="id", events=events, **options)

    @property
    def planned(self):
        return {"schedule": self.start + WEEKS * self.per_week, "terminal": "death"}

    @property
    def targets(self):
        _, week, arm = self.names
        return {"effect": {f"{week}:{arm}": self.per_week / self.per_point}}

    def mixed_model(self):
        return LMMEstimator("`{}` ~ `{}` * `{}` + age + site".format(*self.names))

    def joint_model(self):
        return JointModelEstimator(
            self.mixed_model().marker,
            hazard="age",
            structure="composite",
            baseline_hazard="exponential",
            origin="own_entry" if self.start else None,
        )

    def scenarios(self):
        week, point, arm = self.per_week, self.per_point, self.names[2]
        return [
            Neutral(),
            Shift([-point, -6 * point], subgroup={arm: 1}, window=2 * week),
            SlopeChange(point / week, reason="left", subgroup={"site": "a"}),
            FasterDecline(3, {arm: 0}, window=week),
            JumpToReference({arm: 0}),
            CopyIncrements({arm: 0}),
            Selection(1, function=lambda y: np.tanh((y - self.zero) / point), name="bounded"),
            Selection(0.5 / point, intermittent=True),
            CopyReference({arm: 0}),
        ]

    def _mixture(self, model, scenarios):
        options = {"targets": self.targets, "n_imputations": 2, **self.planned}
        analysis = PatternMixtureSensitivity(model, scenarios=scenarios, **options)
        return analysis.fit(*self.data(), self.weights)

    def mixture(self):
        fitted = self._mixture(self.mixed_model(), self.scenarios())
        null = fitted.results_["lower"].iloc[1:3].mean()
        point = fitted.tipping_point(null)["tipping_point"].item() / self.per_point
        return np.append(fitted.results_[["estimate", "se", "n_changed", "n_extreme"]], point)

    def joint_mixture(self):
        return self._mixture(self.joint_model(), self.scenarios()[-2:]).results_[["estimate", "se"]]

    def selection(self):
        options = {"gamma": 1 / self.per_point, "targets": self.targets, **self.planned}
        fitted = DiggleKenwardSensitivity(self.mixed_model(), **options)
        fitted.fit(*self.data(), self.weights)
        return np.append(fitted.results_[["estimate", "se"]], fitted.isni_["isni"] / self.per_point)

    def ladder(self):
        result = ladder(self.joint_model(), *self.data(), targets=self.targets)
        return np.append(result.table[["estimate", "se"]], result.link_tests["statistic"] / 20)

    def audit(self):
        result = audit(*self.data(), marker=self.names[0], **self.planned)
        keys = "visit", "last_value", "event", self.names[2], "age", "site"
        return np.concatenate([result.patterns(), *(result.rates(by)["missing"] for by in keys)])


MODELS = ["mixture", "joint_mixture", "selection", "ladder"]
TOOLS = [*MODELS, "audit"]


def assert_same(tool, case, expected):
    assert np.isfinite(expected).all(axis=None)
    assert_allclose(getattr(case, tool)(), expected, rtol=2e-3, atol=2e-4)  # 0.002 SEs


@cache
def clean(tool):
    return getattr(Case(), tool)()


def shuffled(table):
    return table.assign(id="p" + (999 - 7 * table.id).astype(str)).sample(frac=1, random_state=0)


def both(change):
    return Case(change(VISITS), change(SUBJECTS))


ODD = {"score": "<b>$x$ (mg.dl)", "week": "année 1", "arm": "a+b"}
UNMEASURED = VISITS.assign(score=np.nan)
KINDS = {"score": "Float64", "week": "float32[pyarrow]", "arm": "int64[pyarrow]", "left": "boolean"}
KINDS |= {"age": object, "site": "string", "end": "double[pyarrow]", "death": object, "id": "Int64"}
SAME = {
    "shuffled, text ids": both(shuffled),
    "unmeasured visits, empty rows": Case(
        pd.concat([UNMEASURED.eval("week = week + 1"), VISITS, UNMEASURED, VISITS[:1] * np.nan]),
        SUBJECTS.reindex([-1, *SUBJECTS.index]),
    ),
    "nullable, arrow, objects": both(lambda t: t.astype({name: KINDS[name] for name in t})),
    "text": both(lambda table: table.astype(str)),
    "polars": both(pl.from_pandas),
    "bool, unused level": Case(
        subjects=SUBJECTS.assign(
            arm=SUBJECTS.arm == 1, site=pd.Categorical(SUBJECTS.site, ["other", "a", "b"])
        )
    ),
    "odd names": both(lambda table: table.rename(columns=ODD))._replace(names=tuple(ODD.values())),
    "a marker times a million": Case(VISITS.eval("score = score * 1e6"), per_point=1e6),
}


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize("name", SAME)
def test_untidy_tables_and_other_scales(tool, name):
    assert_same(tool, SAME[name], clean(tool))


@pytest.mark.parametrize("tool", TOOLS)
def test_time_in_hours_a_shifted_marker_and_a_calendar_year(tool, monkeypatch):
    """Other parameters get other draws from the same seed, so they are taken as known here."""
    for kind in (LMMEstimator, JointModelEstimator):
        monkeypatch.setattr(kind, "_draw_parameters", lambda self, *_: np.array([self._theta]))
    subjects = SUBJECTS.assign(end=SUBJECTS.end * 168, age=SUBJECTS.age + 1950)
    case = Case(VISITS * [1, 168, 1] + [0, 0, 1e4], subjects, per_week=168, zero=1e4)
    assert_same(tool, case, getattr(Case(), tool)())


@pytest.mark.parametrize("tool", MODELS[:3])
def test_weight_two_is_the_subject_twice(tool):
    weights = np.arange(len(SUBJECTS)) % 3
    repeated = (
        pd.concat([t[weights[t.id] > k].assign(id=lambda t, k=k: t.id + 1000 * k) for k in (0, 1)])
        for t in (VISITS, SUBJECTS)
    )
    assert_same(tool, Case(weights=weights), getattr(Case(*repeated), tool)())


def test_sampling_weights_have_no_scale_and_counts_are_whole():
    (X, y), weights = Case().data(), 0.5 + SUBJECTS.id % 3
    model = PatternMixtureSensitivity(
        Case().mixed_model(), scenarios=Shift(1), n_imputations=2, **Case().planned
    )
    with pytest.raises(ValueError, match=r"not a whole number for 120 subjects.*'sampling'"):
        model.fit(X, y, weights)
    with pytest.raises(ValueError, match="the limit is 1,000,000"):
        model.fit(X, y, weights * 1e5)
    model.set_params(estimator__standard_errors="sampling", estimator__reml=False)
    one, other = (model.fit(X, y, weights * by).results_[["estimate", "se"]] for by in (1, 7))
    assert_allclose(one, other, rtol=1e-3)
    with pytest.raises(ValueError, match="to both or to neither"):
        model.set_params(analysis=Case().mixed_model()).fit(X, y, weights)


def test_the_ladder_and_the_audit_take_no_weights():
    with pytest.raises(TypeError, match="sample_weight"):
        ladder(Case().mixed_model(), *Case().data(), targets="week", sample_weight=SUBJECTS.id)
    with pytest.raises(TypeError, match="sample_weight"):
        audit(*Case().data(), marker="score", sample_weight=SUBJECTS.id, **Case().planned)


@pytest.mark.parametrize("tool", TOOLS)
def test_two_visits_at_one_time_in_either_order(tool):
    twice = pd.concat([VISITS, VISITS[::2].eval("score = score + 1")])
    assert_same(tool, Case(twice[::-1]), getattr(Case(twice), tool)())


@pytest.mark.parametrize("tool", ["selection", "audit"])
def test_delayed_entry_on_a_shifted_time_scale(tool):
    subjects = SUBJECTS.assign(end=SUBJECTS.end + 60, entry=60.0)
    assert_same(tool, Case(VISITS.eval("week = week + 60"), subjects, start=60), clean(tool))


DENSE = pd.DataFrame({"id": SUBJECTS.end.idxmax(), "week": np.linspace(0, 4, 5000)})
LAST = VISITS.groupby("id").week.max().reindex(SUBJECTS.id, fill_value=0).to_numpy()
SMALL = pd.concat([SUBJECTS.query("end != 4")[:8], SUBJECTS.query("end == 4")[:32]])
AWKWARD = {
    "no values, or one": Case(VISITS.query("id % 3 == 0 or (id % 3 == 1 and week == 0)")),
    "events on the day of a visit": Case(subjects=SUBJECTS.assign(end=np.maximum(LAST, 1))),
    "no follow-up after entry": Case(subjects=SUBJECTS.eval("end = end * (id > 0)")),
    "5,000 visits": Case(pd.concat([VISITS, DENSE.assign(score=np.sin(np.arange(5000)))])),
    "a wild outlier": Case(VISITS.assign(score=VISITS.score.where(VISITS.index != 22, 60))),
    "8 events": Case(VISITS[VISITS.id.isin(SMALL.id)], SMALL),
    "delayed entry": Case(
        VISITS.eval("week = week + 60"), SUBJECTS.eval("end = end + 60").assign(entry=60), start=60
    ),
}


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_data_give_every_number(tool, name):
    assert np.isfinite(getattr(AWKWARD[name], tool)()).all(axis=None)


def changed(table, column, value):
    """Return a table in which subject 9 has another value."""
    return table.assign(**{column: table[column].astype(object).where(table.id != 9, value)})


LATE = pd.DataFrame({"id": SUBJECTS.query("end == 4").id[:2], "week": 4.2, "score": 0.0})
BAD = [
    (TOOLS, Case(pd.concat([VISITS, LATE])), r"(?i)follow-up ends.*2 subjects \(first: id"),
    (TOOLS, Case(changed(VISITS, "score", "<0.1")), "'score' should hold numbers.*'<0.1'"),
    (TOOLS, Case(changed(VISITS, "score", np.inf)), "'score' is infinite.*id 9"),
    (TOOLS, Case(VISITS.assign(score=np.nan)), "'score' has no values"),
    (TOOLS, Case(VISITS.rename(columns={"score": "scor"})), "'score'. Did you mean 'scor'"),
    (MODELS, Case(subjects=changed(SUBJECTS, "age", np.nan)), "'age' is missing.*id 9.*imput"),
    (MODELS, Case(subjects=SUBJECTS.eval("age = 2 * arm")), "collinear"),
    (MODELS[:2], Case(subjects=SUBJECTS.assign(site=["c", *SUBJECTS.site[1:]])), "'c'.*not seen"),
    ([*MODELS[:3], "audit"], Case(per_week=168), "in the unit of 'week'"),
    ([*MODELS[:3], "audit"], Case(per_week=1 / 168), "in the unit of 'week'"),
    (MODELS[:3], Case(weights=SUBJECTS.id - 1), "sample_weight is negative.*id 0"),
]


@pytest.mark.parametrize(
    ("tool", "case", "message"),
    [pytest.param(t, case, text, id=f"{t}: {text}") for tools, case, text in BAD for t in tools],
)
def test_bad_data_are_named(tool, case, message):
    with pytest.raises(ValueError, match=message):
        getattr(case, tool)()


@pytest.mark.parametrize("tool", TOOLS)
def test_a_shuffled_outcome_is_noticed(tool, monkeypatch):
    X, y = Case().data()
    monkeypatch.setattr(Case, "data", lambda _: (X, y[::-1]))
    with pytest.raises(ValueError, match="X and y"):
        getattr(Case(), tool)()


def test_the_callers_data_are_not_changed(monkeypatch):
    X, y = data = Case().data()
    monkeypatch.setattr(Case, "data", lambda _: data)
    before = skjm.to_long(X).copy(), y.copy()
    for tool in TOOLS:
        getattr(Case(), tool)()
    pd.testing.assert_frame_equal(skjm.to_long(X), before[0])
    assert (y == before[1]).all()


def test_a_subgroup_that_is_unknown_for_some_is_refused():
    X, y = Case(subjects=SUBJECTS.assign(site=[None, *SUBJECTS.site[1:]])).data()
    model, scenario = LMMEstimator("score ~ week").fit(X), Shift(1, subgroup={"site": "a"})
    with pytest.raises(ValueError, match=r"'site'.*is missing for 1 subject \(first: id 0\)"):
        impute(model, X, y, scenario=scenario, **Case().planned)


def test_names_stay_text_in_every_summary():
    case = SAME["odd names"]
    (X, y), name = case.data(), case.names[0]
    model, options = case.mixed_model(), {"targets": {name: "age"}, **case.planned}
    scenarios = {"scenarios": Shift([0, 1], name=name), "n_imputations": 2}
    for result in (
        PatternMixtureSensitivity(model, **scenarios, **options).fit(X, y),
        DiggleKenwardSensitivity(clone(model), gamma=[0, 1], **options).fit(X, y),
        ladder({name: case.joint_model()}, X, y, **scenarios, **options),
        audit(X, y, marker=name, **case.planned),
    ):
        assert name in str(result.summary())
        assert "<b>" not in result.summary()._repr_html_()
