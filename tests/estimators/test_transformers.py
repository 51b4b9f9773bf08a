"""The transformers against the same preprocessing done on the long tables."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

import skjm
from skjm import VisitTransformer, make_subject_transformer


def nest(visits):
    return skjm.from_long(visits, skjm.datasets.load_pbc()[1], id="id", time="year")[0]


def test_a_pipeline_equals_the_model_on_prepared_data(pbc, pbc_model):
    X, y = pbc
    age = X["age"].mask(X.index % 7 == 0)
    untidy = pd.DataFrame({"arm": X["trt"].map({0: "a", 1: "b"}), "age": age, "visits": X.visits})
    prepare = make_subject_transformer(
        (SimpleImputer(), "age"),
        (OneHotEncoder(drop="first"), make_column_selector(dtype_exclude="number")),
    )
    piped = clone(make_pipeline(prepare, clone(pbc_model).set_params(hazard="."))).fit(untidy, y)
    direct = clone(pbc_model).fit(X.assign(age=age.fillna(age.mean())), y)
    assert piped[-1].log_likelihood_ == pytest.approx(direct.log_likelihood_, abs=1e-3)


@pytest.mark.parametrize(
    ("settings", "output", "message"),
    [
        ({"verbose_feature_names_out": False}, "pandas", "remainder='passthrough'"),
        ({"remainder": "passthrough"}, "pandas", "verbose_feature_names_out=False"),
        ({"remainder": "passthrough", "verbose_feature_names_out": False}, "default", "set_output"),
    ],
)
def test_each_wrong_setting_of_a_column_transformer_is_named(pbc, settings, output, message):
    step = make_column_transformer((StandardScaler(), ["age"]), **settings)
    pipeline = make_pipeline(step.set_output(transform=output), skjm.LMMEstimator("bili ~ year"))
    with pytest.raises((TypeError, ValueError), match=message):
        pipeline.fit(pbc[0])


def test_scaling_is_learned_on_the_training_visits_and_keeps_gaps(pbc):
    X = pbc[0]
    before = skjm.to_long(X)
    train, test = skjm.to_long(X[:200]), skjm.to_long(X[200:])
    found = skjm.to_long(VisitTransformer(StandardScaler(), "chol").fit(X[:200]).transform(X[200:]))
    expected = test.assign(chol=(test.chol - train.chol.mean()) / train.chol.std(ddof=0))
    pd.testing.assert_frame_equal(found, expected, check_like=True)
    pd.testing.assert_frame_equal(skjm.to_long(X), before)


@pytest.mark.parametrize("dtype", ["float64", "Float64", "object", "string", "double[pyarrow]"])
def test_empty_rows_and_storage_do_not_change_components(dtype):
    visits, columns = skjm.datasets.load_pbc()[0], ["albumin", "protime"]
    expected = PCA(1).fit_transform(visits[columns])[:, 0]
    untidy = pd.concat([visits, visits[["id", "year"]][::5]]).astype({"albumin": dtype})
    found = skjm.to_long(VisitTransformer(PCA(1), columns).fit_transform(nest(untidy)))
    assert "albumin" not in found
    np.testing.assert_allclose(found["pca0"].dropna(), expected, atol=1e-10)


@pytest.mark.parametrize(
    "imputer", [SimpleImputer(), make_pipeline(SimpleImputer(), PCA(1))], ids=["same", "renamed"]
)
def test_filling_needs_permission(pbc, imputer):
    X = pbc[0]
    with pytest.raises(ValueError, match=r"fills empty cells of 'chol'.*fill_missing=True"):
        VisitTransformer(imputer, ["chol"]).fit(X)
    allowed = VisitTransformer(imputer, ["chol"], fill_missing=True)
    assert skjm.to_long(allowed.fit_transform(X))[allowed.columns_].notna().all().all()


def test_a_gap_that_first_appears_in_new_data_is_not_filled(pbc):
    step = VisitTransformer(SimpleImputer(), ["bili", "albumin"]).fit(pbc[0])
    visits = skjm.datasets.load_pbc()[0]
    with pytest.raises(ValueError, match=r"'albumin' for 1 subject \(first: id 4\)"):
        step.transform(nest(visits.assign(albumin=visits.albumin.mask(visits.id == 4))))


def test_levels_are_encoded_and_subjects_without_visits_pass():
    visits = skjm.datasets.load_pbc()[0].query("id > 1")
    X = nest(visits.assign(sign=visits.hepato.map({0: "no", 1: "yes"})))
    step = VisitTransformer(OneHotEncoder(drop="first"), "sign").fit(X)
    np.testing.assert_array_equal(skjm.to_long(step.transform(X[1:]))["sign_yes"], visits.hepato)
    assert skjm.to_long(step.transform(X[:1]))["sign_yes"].isna().all()


def test_mistakes_are_named(pbc):
    renamer = FunctionTransformer(lambda table: table.set_axis(["year"], axis=1))
    cases = {
        "visit times": VisitTransformer(StandardScaler(), ["bili", "year"]),
        "Unknown visit column 'age'": VisitTransformer(StandardScaler(), "age"),
        "makes a column 'year'": VisitTransformer(renamer, "bili"),
    }
    for message, step in cases.items():
        with pytest.raises(ValueError, match=message):
            step.fit(pbc[0])
    with pytest.raises(ValueError, match="VisitTransformer"):
        make_subject_transformer((StandardScaler(), ["visits"]))
    with pytest.raises(TypeError, match="pairs"):
        make_subject_transformer(("name", StandardScaler(), ["age"]))


def test_bad_cells_are_named(pbc):
    visits = skjm.datasets.load_pbc()[0]
    with pytest.raises(ValueError, match=r"no empty cells, but 'chol' has some .*first: id 1"):
        VisitTransformer(PCA(1), ["bili", "chol"]).fit(pbc[0])
    step = VisitTransformer(PCA(1), ["bili", "albumin"]).fit(pbc[0])
    for cell, message in {np.nan: "has some", np.inf: "is infinite"}.items():
        with pytest.raises(ValueError, match=rf"'albumin' {message} for 1 subject \(first: id 4"):
            step.transform(nest(visits.assign(albumin=visits.albumin.mask(visits.id == 4, cell))))


def test_an_empty_cell_does_not_become_a_level():
    visits = skjm.datasets.load_pbc()[0]
    visits = visits.assign(sign=visits.hepato.map({0: "no", 1: "yes"}), site="a")
    X = nest(pd.concat([visits, visits[["id", "year"]][:1]]))  # the encoder refuses the empty row
    with pytest.raises(ValueError, match="fills empty cells of 'sign'"):
        VisitTransformer(OneHotEncoder(), ["sign", "site"]).fit(X)
