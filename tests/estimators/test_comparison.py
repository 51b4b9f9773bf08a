"""`compare`. Truth: the models' own tables, SciPy's chi-squared, and what a likelihood is of."""

from xml.etree import ElementTree

import numpy as np
import pytest
from scipy.stats import chi2
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.pipeline import make_pipeline

import skjm


@pytest.fixture(scope="module")
def refit(pbc, pbc_model):
    return lambda data=pbc, **changes: clone(pbc_model).set_params(**changes).fit(*data)


@pytest.fixture(scope="module")
def links(refit, pbc_model):
    return {"none": refit(link="none"), "value": pbc_model, "b": refit(link="random_effects")}


def test_the_table_holds_each_models_estimates(links):
    table = skjm.compare(links | {"value": make_pipeline(links["value"])}, level=0.9).to_frame()
    link = links["value"].coef_table(0.9).loc["death", "value"]
    found = table.loc[("Hazard ratios", "death", "value")]
    np.testing.assert_allclose(found["value"][:3], np.exp(link[["estimate", "lower", "upper"]]))
    assert found["none"].isna().all()
    estimates, model = table["b", "estimate"], links["b"]
    sd = np.sqrt(model.random_effect_cov_.loc["year", "year"])
    per_sd = np.exp(model.params_["death", "b[year]"] * sd)
    assert estimates["Hazard ratios", "death", "b[year] per SD"] == pytest.approx(per_sd)
    assert estimates["Variance components", "random effects", "sd(year)"] == pytest.approx(sd)
    assert estimates["Coefficients", "log(bili)", "year"] == model.params_["log(bili)", "year"]
    assert "age" in table.loc["Hazard ratios", "death"].index
    assert estimates["Fit", "", "bic"] == model.bic_


def test_only_pairs_that_differ_by_links_are_tested(links, refit):
    models = links | {"both": refit(link="value + slope"), "fewer": refit(link="none", hazard="1")}
    result = skjm.compare(models)
    pairs = [("value", "none"), ("b", "none"), ("both", "none"), ("both", "value")]
    assert dict(result.link_tests["df"]) == dict(zip(pairs, [1, 2, 2, 1], strict=True))
    ratio = 2 * (models["both"].log_likelihood_ - models["value"].log_likelihood_)
    np.testing.assert_allclose(result.link_tests.loc[pairs[3]], [ratio, 1, chi2.sf(ratio, 1)])
    aic = np.array([model.aic_ for model in models.values()])
    np.testing.assert_allclose(result.criteria["delta_aic"], aic - aic.min())
    assert "not a test of MAR" in " ".join(result.notes)


def assert_unranked(first, second, reason):
    result = skjm.compare({"a": first, "b": second})
    assert result.criteria[["delta_aic", "delta_bic"]].isna().all().all()
    assert result.link_tests.empty
    assert reason in " ".join(str(result).split())
    assert "above the best" not in str(result)


def test_incomparable_likelihoods_are_not_ranked(pbc, pbc_model, refit):
    X, y = pbc
    later = y.copy()
    later["years"][0] += 1
    visits, subjects = skjm.datasets.load_pbc()
    fewer = skjm.from_long(visits[1:], subjects, id="id", time="year")[0]
    others = {
        "different scales": refit(marker="sqrt(bili) ~ year", link="none"),
        "different event records": refit((X, later), link="none"),
        "different visits": refit((fewer, y), link="none"),
        "Cox baseline": refit(baseline_hazard="cox", link="none"),
        "only one of them models events": skjm.LMMEstimator("log(bili) ~ year").fit(X),
        "pseudo-likelihood": refit(standard_errors="sampling", link="none"),
    }
    for reason, other in others.items():
        assert_unranked(pbc_model, other, reason)


def test_order_baseline_and_random_effects_do_not_stop_a_ranking(pbc, pbc_model, refit):
    backwards = refit((pbc[0][::-1], pbc[1][::-1]), baseline_hazard="spline", random="1")
    cox = {link: refit(baseline_hazard="cox", link=link) for link in ("none", "value")}
    result = skjm.compare({"a": pbc_model, "b": backwards, **cox})
    assert result.criteria["group"].tolist() == [1, 1, 2, 2]
    assert list(result.link_tests.index) == [("value", "none")]
    assert (result.criteria["delta_aic"] == 0).sum() == 2


def test_reml_is_ranked_only_on_the_same_fixed_effects(pbc):
    def fit(formula, **options):
        return skjm.LMMEstimator(formula, **options).fit(pbc[0])

    first = fit("albumin ~ year")
    assert_unranked(first, fit("albumin ~ year + age"), "REML with different fixed effects")
    assert_unranked(first, fit("albumin ~ year", reml=False), "only one of them uses REML")
    result = skjm.compare({"a": first, "b": fit("albumin ~ year", random="1")})
    assert result.criteria["delta_aic"].notna().all()


def test_structures_are_ranked_only_if_they_describe_the_same_records(cohort):
    def fit(structure):
        options = {"hazard": "1", "link": "none", "structure": structure}
        return skjm.JointModelEstimator("cognition ~ t", **options).fit(*cohort)

    # The marginal model is the illness-death model with one hazard of death.
    result = skjm.compare({name: fit(name) for name in ("illness-death", "marginal", "competing")})
    assert result.criteria["delta_aic"].notna().tolist() == [True, True, False]
    assert_unranked(fit("competing"), fit("composite"), "different event records")


@pytest.mark.parametrize("change", [{"penalty": 5.0}, {"link": "value + frailty"}], ids=str)
def test_a_ratio_that_is_not_chi_squared_is_not_tested(links, refit, change):
    result = skjm.compare({"none": links["none"], "other": refit(**change)})
    assert result.link_tests.empty
    assert "not chi-squared" in " ".join(result.notes)


def test_a_failed_fit_is_flagged(pbc, pbc_model, refit):
    X, y = pbc
    with pytest.warns(ConvergenceWarning):
        failed = refit((X.assign(trt=y["death"] * 1), y))
    assert_unranked(pbc_model, failed, "'b' DID NOT CONVERGE")
    assert "no interval" in str(skjm.compare({"b": failed}))


def test_names_stay_text_in_every_format(links):
    name = r"<b>$5 & 10%_\x{"
    result = skjm.compare({name: links["value"], "[b]": links["b"]})
    ratio = links["value"].hazard_ratios().loc["death", "value"]
    cell = f"{ratio['estimate']:.1f} ({ratio['lower']:.1f}, {ratio['upper']:.1f})"
    assert name in str(result)
    assert cell in str(result)
    page = ElementTree.fromstring(result._repr_html_())
    assert {name, cell, "<0.001"} <= set(page.itertext())
    assert page.find(".//b") is None
    latex = result.to_latex()
    assert r"\textless{}b\textgreater{}\$5 \& 10\%\_\textbackslash{}x\{" in latex
    (row,) = (line for line in latex.splitlines() if line.startswith("value"))
    assert row == rf"value & {cell} & \textless{{}}0.001 &  &  \\"


def test_mistakes_are_named(pbc_model):
    with pytest.raises(TypeError, match="by name"):
        skjm.compare([pbc_model])
    with pytest.raises(NotFittedError):
        skjm.compare({"a": clone(pbc_model)})
    with pytest.raises(ValueError, match="1 to 100 models"):
        skjm.compare(dict.fromkeys(range(101), pbc_model))
