"""The PBC tables, and every kind of estimator and check, for the tests of hard inputs."""

from functools import cache

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sksurv.linear_model import CoxPHSurvivalAnalysis

import skjm
from skjm import GEEEstimator, JointModelEstimator, LMMEstimator, diagnostics, metrics

VISITS, SUBJECTS = skjm.datasets.load_pbc()
VISITS = VISITS[["id", "year", "bili", "chol", "hepato"]].assign(y=np.log(VISITS.bili))
SUBJECTS = SUBJECTS.assign(sex=np.where(SUBJECTS.female, "f", "m"))
ESTIMATORS = {
    "joint": JointModelEstimator("y ~ year + sex", hazard="trt + age"),
    "cox": JointModelEstimator("y ~ year + sex", hazard="trt + age", baseline_hazard="cox"),
    "mixed": LMMEstimator("y ~ year + sex + trt + age"),
}
WINDOW = {"landmark": 3, "window": 2}


def build(visits=VISITS, subjects=SUBJECTS, **options):
    options = {"id": "id", "time": "year", "events": {"death": "years"}} | options
    return skjm.from_long(visits, subjects, **options)


def fitted(model, visits=VISITS, subjects=SUBJECTS, **options):
    return clone(model).fit(*build(visits, subjects, **options))


def others(unit=1):
    """Return the estimators without a likelihood of the usual kind, for a year of ``unit``."""
    formula, years = "y ~ year + sex + trt + age", unit * np.arange(6)
    window = {name: value * unit for name, value in WINDOW.items()}
    weights = {"dropout": "y + age", "schedule": years, "terminal": "death"}
    two_stage = skjm.TwoStageEstimator(
        LMMEstimator("y ~ year + sex"), CoxPHSurvivalAnalysis(1e-3), hazard="trt + age", **window
    )
    models = {
        f"{kind} {correlation}": GEEEstimator(formula, correlation=correlation, **options, **window)
        for kind, options in {"GEE": {}, "weighted GEE": weights}.items()
        for correlation in ("independence", "exchangeable", "ar1")
    }
    return models | {
        "AR(1)": LMMEstimator(formula, random="1", residual="ar1", **window),
        "unstructured": LMMEstimator(formula, residual="unstructured", **window),
        "two-stage": two_stage,
        "pipeline": Pipeline(
            [
                ("subjects", skjm.make_subject_transformer((StandardScaler(), ["age"]))),
                ("visits", skjm.VisitTransformer(StandardScaler(), "y")),
                ("model", clone(two_stage)),
            ]
        ),
        "pattern mixture": skjm.sensitivity.PatternMixtureSensitivity(
            LMMEstimator(formula, **window),
            scenarios=skjm.sensitivity.Neutral(),
            schedule=years[:4],
            terminal="death",
            targets="year",
            n_imputations=2,
        ),
    }


OTHERS = others()
EVERY = {name: clone(model).set_params(**WINDOW) for name, model in ESTIMATORS.items()} | OTHERS


def as_planned(visits):
    """Return the first visit of each of six years, as if it had been on the anniversary."""
    return (
        visits.assign(year=np.floor(visits.year)).query("year < 6").drop_duplicates(["id", "year"])
    )


def visits_for(name):
    """Return visits that suit an estimator: an unstructured residual needs few distinct times."""
    return as_planned(VISITS) if name == "unstructured" else VISITS


@cache
def clean_fit(name):
    """Return an estimator's fit to the clean tables, then their X and y."""
    X, y = build(visits_for(name))
    return clone(EVERY[name]).fit(X, y), X, y


def checks(model, X, y, unit=1):
    """Return the tables of every metric and diagnostic that applies to a model of risk."""
    tables = {
        "evaluate": metrics.evaluate(model, X, y, landmark=3 * unit, window=4 * unit),
        "frequencies": diagnostics.event_frequencies(
            model, X, y, times=[3 * unit, 5 * unit], by="slope"
        ),
        "residuals": diagnostics.marker_residuals(model, X, y),
        "dropout": diagnostics.markers_before_dropout(model, X, y, n_bins=2, n_simulations=3),
    }
    if isinstance(model, JointModelEstimator):
        tables["martingale"] = diagnostics.martingale_residuals(model, X, y)
    return tables


CHECKED = ["joint", "cox", "two-stage", "pipeline"]
