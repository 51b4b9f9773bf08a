"""Time every public call on small and large data: python -m tests.benchmarks.interfaces"""

import argparse
from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import skjm
from skjm.sensitivity import FasterDecline, audit, ladder
from tests.benchmarks.timing import (
    COHORT_EVENTS,
    COHORT_HAZARD,
    COHORT_MARKER,
    fastest,
    print_head,
    print_row,
    seconds,
)

SIZES = (1000, 13_180)
WINDOW = {"landmark": 2, "window": 1}
PLANNED = {"schedule": [0, 0.6, 2.1, 2.6, 2.8, 3.1], "terminal": "death"}
NOISE = [f"x{j}" for j in range(30)]


@cache
def tables(n, variant=""):
    visits, subjects, truth = skjm.datasets.make_cohort(
        n, practice=0, return_truth=True, random_state=7
    )
    rng = np.random.default_rng(8)
    if variant == "40 visits":
        owner = np.repeat(np.arange(n), 40)
        t, b = (
            rng.random(40 * n) * subjects.dementia_time[owner].to_numpy(),
            truth.random_effects.to_numpy()[owner],
        )
        values = b[:, 0] + (b[:, 1] - 0.43) * t + rng.normal(0, 0.35, 40 * n)
        visits = pd.DataFrame({"id": owner + 1, "t": t, "cognition": values})
    if variant == "30 covariates":
        subjects = subjects.join(pd.DataFrame(rng.normal(size=(n, 30)), columns=NOISE))
    if variant == "rare events":
        kept = rng.random(n) < 0.05
        subjects = subjects.assign(dementia=subjects.dementia * kept, death=subjects.death * kept)
    return visits.assign(impaired=visits.cognition + rng.logistic(size=len(visits)) < -1), subjects


def load(n, variant=""):
    return skjm.from_long(*tables(n, variant), id="id", time="t", events=COHORT_EVENTS)


def joint(marker=COHORT_MARKER, **options):
    return skjm.JointModelEstimator(
        marker, **{"hazard": COHORT_HAZARD, "structure": "composite"} | options
    )


def fitting(model, variant=""):
    def prepare(n):
        data = load(n, variant)
        return lambda: model.fit(*data)

    return prepare


@cache
def fitted(n, link="random_effects"):
    return joint(structure="competing", link=link, baseline_hazard="weibull").fit(*load(n))


def using(call):
    def prepare(n):
        arguments = fitted(n), *load(n)
        return lambda: call(*arguments)

    return prepare


def drawing(name, make="from_estimator", **options):
    def draw(model, X, y):
        arguments = {"from_data": (X, y), "from_estimator": (model, X, y)}[make]
        getattr(getattr(skjm.plot, name), make)(*arguments, **options).figure_.canvas.draw()
        plt.close("all")

    return using(draw)


def full_ladder(model, X, y):
    scenarios = FasterDecline(
        [3, 5, 9], {"current": 0}, subgroup={"current": 1}, reason="dementia", window=0.05
    )
    return ladder(
        model, X, y, targets="t:current", scenarios=scenarios, n_imputations=20, **PLANNED
    )


WIDE = " + ".join(NOISE)
CALLS = {
    "`from_long`": lambda n: lambda: load(n),
    "Mixed model": fitting(skjm.LMMEstimator(COHORT_MARKER)),
    "Mixed model, AR(1)": fitting(skjm.LMMEstimator(COHORT_MARKER, random="1", residual="ar1")),
    "GEE": fitting(skjm.GEEEstimator(COHORT_MARKER, correlation="exchangeable")),
    "Joint model, defaults": fitting(joint()),
    "… 40 visits a subject": fitting(joint(), "40 visits"),
    "… 30 more covariates": fitting(
        joint(f"{COHORT_MARKER} + {WIDE}", hazard=f"{COHORT_HAZARD} + {WIDE}"), "30 covariates"
    ),
    "… rare events": fitting(joint(), "rare events"),
    "… spline trajectories": fitting(
        joint("cognition ~ ns(t, df=3) + age", random="ns(t, df=2)"), "40 visits"
    ),
    "… `area` link": fitting(joint(link="area")),
    "… last value in the hazard": fitting(joint(hazard="age + cognition")),
    "… Cox baseline": fitting(joint(baseline_hazard="cox")),
    "… binary marker": fitting(joint(skjm.Marker("impaired ~ t", random="1", family="bernoulli"))),
    "… illness-death": fitting(joint(structure="illness-death")),
    "`predict`, any event": using(lambda m, X, y: m.predict(X, **WINDOW)),
    "`predict`, one cause": using(lambda m, X, y: m.predict(X, event="dementia", **WINDOW)),
    "`predict_survival_function`": using(
        lambda m, X, y: m.predict_survival_function(X, landmark=2)
    ),
    "`predict_cumulative_incidence`, 5 times": using(
        lambda m, X, y: m.predict_cumulative_incidence(X, [2.2, 2.4, 2.6, 2.8, 3], landmark=2)
    ),
    "`predict_marker`": using(lambda m, X, y: m.predict_marker(X, [2.5, 3], landmark=2)),
    "`simulate`": using(lambda m, X, y: m.simulate(X, random_state=0)),
    "`score`": using(lambda m, X, y: m.score(X, y)),
    "`log_likelihood`": using(lambda m, X, y: m.log_likelihood(X, y)),
    "AUC scorer": using(lambda m, X, y: skjm.metrics.landmark_scorer("auc", **WINDOW)(m, X, y)),
    "Integrated Brier scorer": using(
        lambda m, X, y: skjm.metrics.landmark_scorer("neg_integrated_brier", **WINDOW)(m, X, y)
    ),
    "`summary`": using(lambda m, X, y: str(m.summary())),
    "`compare`": using(lambda m, X, y: str(skjm.compare({"a": m, "b": fitted(len(X), "none")}))),
    "`audit`": using(lambda m, X, y: audit(X, y, marker="cognition", **PLANNED).rates("visit")),
    "`ladder`, 3 scenarios × 20 imputations": using(full_ladder),
    "Cohort plot": drawing("CohortDisplay", "from_data", marker="cognition", by="smoking"),
    "Residual plot": drawing("ResidualDisplay"),
    "Calibration plot": drawing("CalibrationDisplay", **WINDOW),
    "Dropout check": drawing("DropoutDisplay"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("match", nargs="?", default="", help="only the calls whose name has this")
    match = parser.parse_args().match
    plt.switch_backend("Agg")
    print_head("Call", *(f"{n:,} subjects" for n in SIZES))
    for name, prepare in CALLS.items():
        if match in name:
            print_row(name, *(seconds(fastest(prepare(n), 0.3)) for n in SIZES))


if __name__ == "__main__":
    main()
