"""Time skjm beside whichever R packages are installed: python -m tests.benchmarks.against_r

Each time is a whole call from data frames, with standard errors, on one thread. The peers' times
are kept in .peer-times.json; delete it to time them again. SKJM_COHORT may name a folder with
another cohort's visits.csv and subjects.csv, in the columns of `make_cohort` but with smoking only
as levels.
"""

import argparse
import json
import os
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import pandas as pd

import skjm
from tests.benchmarks.timing import (
    COHORT_EVENTS,
    COHORT_HAZARD,
    COHORT_MARKER,
    fastest,
    print_head,
    print_row,
    seconds,
)
from tests.studies import omics

KEPT = Path(".peer-times.json")
OWN_COHORT = os.environ.get("SKJM_COHORT", "")
PBC = {"hazard": "trt + age", "baseline_hazard": "weibull"}
COHORT = {"hazard": COHORT_HAZARD, "baseline_hazard": "weibull"}
COMPETING = COHORT | {"link": "random_effects", "structure": "competing"}


@cache
def tables(data):
    if data == "pbc":
        return skjm.datasets.load_pbc()
    if data == "cohort" and OWN_COHORT:
        visits, subjects = (pd.read_csv(f"{OWN_COHORT}/{n}.csv") for n in ("visits", "subjects"))
        return visits, subjects.join(pd.get_dummies(subjects.smoking, dtype=int))
    if data == "cohort":
        return skjm.datasets.make_cohort(practice=0, withdrawal=0, random_state=0)
    X, y, _ = omics(1, 500, seed=0, n_linked=1)
    visits = skjm.to_long(X).rename(columns={"t": "year", "f0": "feature"}).dropna()
    subjects = pd.DataFrame(
        {"id": X.index, "x": X.x, "death": y["death"] * 1, "years": y["death_time"]}
    )
    return visits, subjects[subjects.id.isin(visits.id)]


def load(data):
    if data == "pbc":
        return skjm.from_long(*tables(data), id="id", time="year", events={"death": "years"})
    return skjm.from_long(*tables(data), id="id", time="t", events=COHORT_EVENTS)


def joint(data, marker, **options):
    return lambda: lambda: skjm.JointModelEstimator(marker, **options).fit(*load(data)).coef_table()


def marginal(name, **options):
    return lambda: (
        lambda: getattr(skjm, name)(COHORT_MARKER, **options).fit(*load("cohort")).coef_table()
    )


def prediction(**options):
    def prepare():
        X, y = load("pbc")
        model = skjm.JointModelEstimator("log(bili) ~ year", **PBC).fit(X, y)
        X = skjm.at_landmark(X, y, 5)[0]
        return lambda: model.predict_risk(X, [6, 7, 8, 9, 10], landmark=5, **options)

    return prepare


def screen():
    X, y, names = omics(2000, 500, seed=0, n_linked=100)
    model = skjm.JointModelEstimator("feature ~ t + x", hazard="x", baseline_hazard="weibull")
    return lambda: skjm.screen(model, X, y, names, verbose=False)


THREE = ["log(bili) ~ year", "albumin ~ year", "log(protime) ~ year"]
SIX = [*THREE, "log(ast) ~ year", "log(platelet) ~ year", "log(chol) ~ year"]
BINARY = ["log(bili) ~ year", skjm.Marker("hepato ~ year", random="1", family="bernoulli")]

# Each case: its data, its call, the peers' name for their work, and the peers.
CASES = {
    "PBC, value link": (
        "pbc",
        joint("pbc", THREE[0], **PBC),
        "pbc_value",
        "VAJointSurv JM JMbayes2",
    ),
    "PBC, three markers": (
        "pbc",
        joint("pbc", THREE, **PBC),
        "pbc_three_markers",
        "VAJointSurv JMbayes2",
    ),
    "PBC, six markers (JM: one)": ("pbc", joint("pbc", SIX, **PBC), "pbc_value", "JM"),
    "PBC, bilirubin and a binary marker": (
        "pbc",
        joint("pbc", BINARY, **PBC),
        "pbc_binary",
        "JMbayes2",
    ),
    "Cohort, value link": (
        "cohort",
        joint("cohort", COHORT_MARKER, **COHORT, structure="composite"),
        "cohort_composite_value",
        "JM JMbayes2 VAJointSurv",
    ),
    "Cohort, competing events": (
        "cohort",
        joint("cohort", COHORT_MARKER, **COMPETING),
        "cohort_competing",
        "FastJM",
    ),
    "The same with Cox baselines": (
        "cohort",
        joint("cohort", COHORT_MARKER, **COMPETING | {"baseline_hazard": "cox"}),
        "cohort_competing",
        "FastJM",
    ),
    "Cohort, mixed model": (
        "cohort",
        marginal("LMMEstimator", reml=False),
        "lmm_cohort_ml",
        "lme4",
    ),
    "Cohort, GEE": (
        "cohort",
        marginal("GEEEstimator", correlation="exchangeable"),
        "gee_cohort_exchangeable",
        "geepack",
    ),
    "Risk of 202 patients at 5 times": ("pbc", prediction(), "pbc_predict", "JM"),
    "The same with intervals": (
        "pbc",
        prediction(interval=0.95),
        "pbc_predict_intervals",
        "JMbayes2 JM",
    ),
    "Screen of 2,000 features (JM: one)": ("omics", screen, "screen", "JM"),
}


def time_peer(package, case, data):
    """Return a peer's seconds, or None if it is not installed."""
    kept = json.loads(KEPT.read_text()) if KEPT.exists() else {}
    if (key := f"{package} {case}" + OWN_COHORT * (data == "cohort")) in kept:
        return kept[key]
    if not shutil.which("Rscript"):
        return None
    with tempfile.TemporaryDirectory() as folder:
        for name, table in zip(["visits", "subjects"], tables(data), strict=True):
            table.to_csv(f"{folder}/{name}.csv", index=False)
        script = Path(__file__).parent / "peers" / f"{package}.R"
        env = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        done = subprocess.run(
            ["Rscript", script, case, folder], env=env, stdout=subprocess.PIPE, text=True
        )
    if done.returncode == 3:
        return None
    done.check_returncode()
    kept[key] = float(done.stdout.splitlines()[-1].split()[0])
    KEPT.write_text(json.dumps(kept, indent=1))
    return kept[key]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("match", nargs="?", default="", help="only the cases whose name has this")
    match = parser.parse_args().match
    print_head("Work", "skjm", "R packages", "Ratio to the fastest")
    for name, (data, prepare, case, packages) in CASES.items():
        if match in name:
            peers = {package: time_peer(package, case, data) for package in packages.split()}
            ours, theirs = fastest(prepare()), [time for time in peers.values() if time]
            listed = ", ".join(
                f"{p} {seconds(t) if t else 'not installed'}" for p, t in peers.items()
            )
            print_row(name, seconds(ours), listed, f"{min(theirs) / ours:.3g}" if theirs else "")


if __name__ == "__main__":
    main()
