"""A screen against one ordinary fit per feature, and its promises about failure and resuming."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import false_discovery_control

import skjm
from skjm._repeated.features import FeatureModel
from tests.studies import omics

MODEL = skjm.JointModelEstimator("feature ~ t + x", hazard="x", baseline_hazard="weibull")


def screen(X, y, features, model=MODEL, **options):
    return skjm.screen(model, X, y, features, verbose=False, **options)


def with_columns(X, **columns):
    return skjm.from_long(skjm.to_long(X).assign(**columns), id="id", time="t", covariates=["x"])[0]


@pytest.fixture(scope="module")
def small():
    return omics(30, 120, seed=0, n_linked=3)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"link": "value + value:trt", "hazard": "1"},
        {"baseline_hazard": "cox", "standard_errors": "sandwich"},
    ],
    ids=str,
)
def test_rows_are_the_ordinary_fits(pbc, options):
    (X, y), settings = pbc, {"hazard": "age", "baseline_hazard": "weibull"} | options
    model = skjm.JointModelEstimator("log(feature) ~ year * trt", **settings)
    target = {"year": 1, "year:trt": 1}
    table = screen(X, y, ["bili", "chol"], model, target=target)
    for name, row in table.iterrows():
        joint = skjm.JointModelEstimator(f"log({name}) ~ year * trt", **settings).fit(X, y)
        mixed = skjm.LMMEstimator(f"log({name}) ~ year * trt", reml=False).fit(X)
        expected, link = joint.contrast(target).iloc[0], joint.coef_table().loc["death", "value"]
        column = "link[death: value]" if "link" in options else "link"
        assert row.xmar == pytest.approx(expected.estimate, abs=0.05 * expected.se)
        assert row.mar == pytest.approx(
            mixed.contrast(target).estimate.item(), abs=0.01 * expected.se
        )
        assert row[column] == pytest.approx(link.estimate, abs=0.05 * link.se)
        np.testing.assert_allclose(
            [row.xmar_se, row[f"{column}_se"]], [expected.se, link.se], rtol=0.02
        )
        assert row.n_values == skjm.to_long(X)[name].count()


def test_a_feature_that_fails_is_a_row_that_says_why(small):
    X, y, _ = small
    X = with_columns(
        X,
        none=np.nan,
        flat=2.0,
        text="<0.1",
        early=lambda d: d.f1.where(d.t == 0),
        huge=lambda d: d.f1.where(d.t > 0, np.inf),
    )
    table = screen(X, y, ["none", "f0", "flat", "text", "early", "huge", "f9"])
    reasons = [
        "only 0 values",
        "",
        "does not vary",
        "should hold numbers",
        "'t' is always zero",
        "infinite",
        "",
    ]
    assert all(reason in message for reason, message in zip(reasons, table.message, strict=True))
    assert table.converged.tolist() == table.xmar.notna().tolist() == [not r for r in reasons]
    np.testing.assert_allclose(
        table.link_q.dropna(), false_discovery_control(table.link_p.dropna())
    )


def test_the_false_discovery_rate_holds():
    X, y, names = omics(240, 200, seed=1, n_linked=40)
    table = screen(X, y, names)
    assert table.converged.all()
    for column in ("xmar", "link"):
        found = table[f"{column}_q"] < 0.1
        assert found[:40].mean() > 0.9
        assert found[40:].sum() / found.sum() < 0.2
        assert 0.015 < (table[f"{column}_p"][40:] < 0.05).mean() < 0.1


def test_an_interrupted_screen_resumes(small, tmp_path, monkeypatch):
    (X, y, names), path, fitted = small, tmp_path / "screen.jsonl", []
    whole, fit_all = screen(X, y, names), FeatureModel.fit_all

    def interrupted_once(model, batch):
        fitted.append(len(batch))
        if len(fitted) == 2:
            raise KeyboardInterrupt
        return fit_all(model, batch)

    monkeypatch.setattr(FeatureModel, "fit_all", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        screen(X, y, names, checkpoint=path)
    path.write_text(path.read_text() + '{"feature": "f25", "val')  # cut off in mid-write
    pd.testing.assert_frame_equal(screen(X, y, names, checkpoint=path), whole)
    changed = screen(with_columns(X, f0=lambda d: -d.f0), y, names, checkpoint=path)
    assert fitted == [25, 5, 5, 1]
    assert changed.link.f0 == pytest.approx(-whole.link.f0, rel=1e-3)


def test_a_checkpoint_of_something_else_is_left_alone(small, tmp_path):
    (X, y, names), path = small, tmp_path / "screen.jsonl"
    screen(X, y, names[:2], checkpoint=path)
    before = path.read_bytes()
    for change in (
        {"X": X.assign(x=1 - X.x)},
        {"target": "x"},
        {"sample_weight": np.full(len(X), 2)},
    ):
        with pytest.raises(ValueError, match="another model"):
            screen(**{"X": X, "y": y, "features": names[:2], "checkpoint": path} | change)
    assert path.read_bytes() == before
    path.write_text("id,value\n")
    with pytest.raises(ValueError, match="not a screen's checkpoint"):
        screen(X, y, names, checkpoint=path)


def test_a_checkpoint_of_format_1_still_opens(pbc, tmp_path):
    """The stored row is deliberately wrong, to show that it is read and not fitted again."""
    lines = [
        {"format": "skjm screen", "version": 1, "analysis": "612674c0661ead074c15d10adbf58e84"},
        {
            "feature": "bili",
            "values": "1add1954182167430cafb6fdb258748a",
            "row": {"n_values": 7, "xmar": 1.5},
        },
    ]
    (path := tmp_path / "screen.jsonl").write_text("\n".join(map(json.dumps, lines)))
    visits, subjects = skjm.datasets.load_pbc()
    X, y = skjm.from_long(visits, subjects, id="id", time="year", events={"death": "years"})
    model = skjm.JointModelEstimator("log(feature) ~ year", hazard="trt")
    assert screen(X, y, ["bili"], model, checkpoint=path).xmar.tolist() == [1.5]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"link": "none"}, "needs a link"),
        ({"hazard": "feature"}, "only the left side"),
        ({"marker": "scale(feature) ~ t"}, "fixed transformation"),
        ({"marker": ["a ~ t", "b ~ t"]}, "one marker"),
        ({"marker": "feature ~ x"}, "Unknown target 't'"),
    ],
)
def test_a_model_that_cannot_be_screened(small, change, message):
    with pytest.raises(ValueError, match=message):
        screen(*small, skjm.JointModelEstimator("feature ~ t", hazard="x").set_params(**change))


def test_the_volcano_draws_the_table(small):
    table = screen(*small).rename(index={"f0": "$x^$"})
    ax = skjm.plot.VolcanoDisplay.from_screen(table, "link").ax_
    found = table[table.link_q < 0.05]
    np.testing.assert_allclose(
        ax.collections[0].get_offsets(), np.c_[found.link, -np.log10(found.link_p)]
    )
    assert len(ax.collections[1].get_offsets()) == len(table) - len(found)
    ax.figure.canvas.draw()  # fails if a name is read as mathematics
