"""Bias and interval coverage in simulated studies: python -m tests.benchmarks.coverage

Data set ``k`` of each model is drawn with seed ``k``.
"""

import argparse
import warnings

import pandas as pd
from joblib import Parallel, delayed
from sklearn.exceptions import ConvergenceWarning

import skjm
from tests.benchmarks.timing import (
    COHORT_EVENTS,
    COHORT_HAZARD,
    COHORT_MARKER,
    print_head,
    print_row,
)
from tests.studies import study


def simple(markers="y0 ~ t + x", design=None, **options):
    def prepare(n, seed):
        X, y, truth = study(2 * n, seed, **design or {})
        model = skjm.JointModelEstimator(
            markers, **{"hazard": "x", "baseline_hazard": "weibull"} | options
        )
        return model, X[:n], y[:n], truth

    return prepare


def illness_death(n, seed):
    *tables, truth = skjm.datasets.make_cohort(
        n, practice=0, withdrawal=0, return_truth=True, random_state=seed
    )
    model = skjm.JointModelEstimator(
        COHORT_MARKER,
        hazard=COHORT_HAZARD,
        link="random_effects",
        baseline_hazard="weibull",
        structure="illness-death",
    )
    return model, *skjm.from_long(*tables, id="id", time="t", events=COHORT_EVENTS), truth.params


MODELS = {
    "value link": simple(baseline_hazard="spline"),
    "illness-death": illness_death,
    "delayed entry": simple(design={"late_entry": True}, origin=0),
    "Cox baseline": simple(baseline_hazard="cox"),
    "two markers": simple(
        ["y0 ~ t + x", "y1 ~ t + x"], {"families": ["gaussian"] * 2, "link": 0.5}
    ),
    "binary marker": simple(
        skjm.Marker("y0 ~ t + x", family="bernoulli"), {"families": ["bernoulli"]}
    ),
}


def one_study(name, n, seed, profile):
    """Return each coefficient's error and whether its intervals cover; None if the fit failed."""
    model, X, y, truth = MODELS[name](n, seed)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        if not model.fit(X, y).converged_:
            return None
    table = model.coef_table()
    hazard_terms = table.index.isin(model.hazard_ratios().index)
    table = table[hazard_terms | table.index.isin(model.residual_sd_.index.union(["y0"]), level=0)]
    truth = truth[table.index].to_numpy()
    result = table.assign(
        error=table.estimate - truth, wald=(table.lower <= truth) & (truth <= table.upper)
    )
    result["hazard"] = result.index.isin(model.hazard_ratios().index)
    if profile:
        ends = model.profile_intervals(X, y).reindex(table.index)
        result["profile"] = (ends.lower <= truth) & (truth <= ends.upper)
    return result


def span(values):
    low, high = (f"{100 * each:.1f}" for each in (values.min(), values.max()))
    return low if low == high else f"{low} to {high}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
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
        cells = [f"{part.bias.abs().max():.2f}" for part in (marker, hazard)]
        profile = span(hazard.profile) if args.profile and len(hazard) else ""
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
