"""Bias and interval coverage in simulated studies: python -m tests.benchmarks.coverage

Data set ``k`` of each model is drawn with seed ``k``.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.linalg import null_space
from scipy.stats import chi2
from sklearn.exceptions import ConvergenceWarning

import skjm
from skjm._engine.fit import penalised
from skjm._engine.likelihood import Likelihood
from skjm._engine.optimise import Point, maximise
from skjm._engine.threads import serial_blas
from skjm.sensitivity import PatternMixtureSensitivity, Shift
from tests.benchmarks.timing import (
    COHORT_EVENTS,
    COHORT_HAZARD,
    COHORT_MARKER,
    print_head,
    print_row,
)
from tests.studies import study
from tests.trials import FORMULA, WEEKS, shifted_trial


def simple(markers="y0 ~ t + x", design=None, **options):
    def prepare(n, seed):
        X, y, truth = study(2 * n, seed, **design or {})
        model = skjm.JointModelEstimator(
            markers, **{"hazard": "x", "baseline_hazard": "weibull"} | options
        )
        return model, X[:n], y[:n], truth

    return prepare


def illness_death(n, seed, penalty=0.0):
    *tables, truth = skjm.datasets.make_cohort(
        n, practice=0, withdrawal=0, return_truth=True, random_state=seed
    )
    model = skjm.JointModelEstimator(
        COHORT_MARKER,
        hazard=COHORT_HAZARD,
        link="random_effects",
        baseline_hazard="weibull",
        structure="illness-death",
        penalty=penalty,
    )
    return model, *skjm.from_long(*tables, id="id", time="t", events=COHORT_EVENTS), truth.params


MODELS = {
    "value link": simple(baseline_hazard="spline"),
    "illness-death": illness_death,
    "illness-death, penalty 0.01": lambda n, seed: illness_death(n, seed, 0.01),
    "delayed entry": simple(design={"late_entry": True}, origin=0),
    "Cox baseline": simple(baseline_hazard="cox"),
    "two markers": simple(
        ["y0 ~ t + x", "y1 ~ t + x"], {"families": ["gaussian"] * 2, "link": 0.5}
    ),
    "binary marker": simple(
        skjm.Marker("y0 ~ t + x", family="bernoulli"), {"families": ["bernoulli"]}
    ),
}


def pattern_mixture(n, seed):
    """Return the row of a trial's last visit under the true shift of its treated dropouts."""
    X, truth = shifted_trial(n, seed, -1)
    row = (
        PatternMixtureSensitivity(
            skjm.LMMEstimator(FORMULA),
            scenarios=Shift(-1, subgroup={"arm": 1}),
            analysis=skjm.LMMEstimator("score ~ arm", random="0"),
            analysis_visits=4,
            targets="arm",
            n_imputations=10,
            schedule=WEEKS,
            random_state=seed,
        )
        .fit(X)
        .results_
    )
    return (
        None
        if row.n_failed.any()
        else judged(row[["estimate", "se", "lower", "upper"]], truth).assign(hazard=False)
    )


def judged(table, truth):
    return table.assign(
        error=table.estimate - truth, wald=(table.lower <= truth) & (truth <= table.upper)
    )


def one_study(name, n, seed, profile):
    """Return each coefficient's error and whether its intervals cover; None if the fit failed."""
    if name == "pattern mixture":
        return pattern_mixture(n, seed)
    model, X, y, truth = MODELS[name](n, seed)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        if not model.fit(X, y).converged_:
            return None
    table = model.coef_table()
    hazard_terms = table.index.isin(model.hazard_ratios().index)
    table = table[hazard_terms | table.index.isin(model.residual_sd_.index.union(["y0"]), level=0)]
    truth = truth[table.index].to_numpy()
    result = judged(table, truth)
    result["hazard"] = result.index.isin(model.hazard_ratios().index)
    if profile and not model.penalty:
        tested = zip(result.index, truth, result.hazard, strict=True)
        likelihood = Likelihood(model._model, model._check(X, y, None), 1)
        result["profile"] = [h and accepts(model, likelihood, term, x) for term, x, h in tested]
    return result


def accepts(model, likelihood, term, value):
    """Tell whether the profile interval holds a value, without searching for its ends."""
    j, size = model.params_.index.get_loc(term), len(model.params_)
    theta, covariance, scale = model._theta[:size], model._covariance, model._model.scale
    objective, others = penalised(likelihood, model._level), scale @ null_space(scale[[j]])
    with serial_blas():
        for share in (0.5, 1) if abs(value - theta[j]) ** 2 > covariance[j, j] else [1]:
            moved = theta + share * (value - theta[j]) * covariance[j] / covariance[j, j]
            if (
                not (start := objective(moved)).is_finite
                or start.value < model.log_likelihood_ - 500
            ):
                moved = np.where(np.arange(size) == j, moved, theta)
                start = objective(moved)
            point = maximise(objective, Point(moved, start, others), 0.05)[0]
            theta = point.summit
    return 2 * (model.log_likelihood_ - point.height) <= chi2.ppf(0.95, 1)


def span(values):
    if not len(values):
        return ""
    low, high = (f"{100 * each:.1f}" for each in (values.min(), values.max()))
    return low if low == high else f"{low} to {high}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=[*MODELS, "pattern mixture"])
    parser.add_argument("--subjects", type=int, default=500)
    parser.add_argument("--studies", type=int, default=500)
    parser.add_argument("--profile", action="store_true", help="also profile the hazard terms")
    parser.add_argument("--terms", action="store_true", help="also list every term")
    parser.add_argument("--jobs", type=int, default=-1)
    args = parser.parse_args()
    print_head(
        "Model",
        "Subjects",
        "Converged, %",
        "Marker: largest bias, SE",
        "Marker: coverage, %",
        "Hazards: largest bias, SE",
        "Wald, %",
        "Profile, %",
    )
    for name in args.models:
        calls = (
            delayed(one_study)(name, args.subjects, k, args.profile) for k in range(args.studies)
        )
        fits = [each for each in Parallel(args.jobs)(calls) if each is not None]
        terms = pd.concat(fits).groupby(level=[0, 1], sort=False).mean()
        terms["bias"] = terms.error / terms.se
        marker, hazard = terms[terms.hazard == 0], terms[terms.hazard == 1]
        cells = [f"{part.bias.abs().max():.2f}" if len(part) else "" for part in (marker, hazard)]
        profile = span(hazard.profile) if "profile" in hazard else ""
        converged = f"{100 * len(fits) / args.studies:.1f}"
        print_row(
            name,
            f"{args.subjects:,}",
            converged,
            cells[0],
            span(marker.wald),
            cells[1],
            span(hazard.wald),
            profile,
        )
        if args.terms:
            print(terms.filter(["bias", "wald", "profile"]).astype(float).round(3))


if __name__ == "__main__":
    main()
