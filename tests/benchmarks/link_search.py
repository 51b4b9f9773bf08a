"""How often a grid search finds the link that generated the data, and how long one takes.

python -m tests.benchmarks.link_search rates [--seeds 40]
python -m tests.benchmarks.link_search time
"""

import argparse
import time
import timeit

import numpy as np
import pandas as pd
from sklearn.model_selection import GridSearchCV

import skjm
from tests.studies import COVARIANCE, FIXED, HAZARD, draw_times

LINKS = ["none", "value", "slope", "value + slope", "random_effects"]
# The log hazard ratio, from the marker's value and the random intercept and slope. Each term is a
# hazard ratio of about 2 per standard deviation at time zero.
TRUTHS = {
    "value": lambda value, b0, b1: 0.7 * value,
    "slope": lambda value, b0, b1: 3 * b1,
    "value + slope": lambda value, b0, b1: 0.7 * value + 3 * b1,
    "random_effects": lambda value, b0, b1: 0.7 * b0 + 3 * b1,
}
# With straight trajectories, the slope is the random slope plus a constant.
CONTAINED_IN = {"value": ["value + slope"], "slope": ["value + slope", "random_effects"]}
SCORING = {
    "log-likelihood": skjm.metrics.mean_log_likelihood,
    "default score": lambda model, X, y: model.score(X, y),
    "Brier": skjm.metrics.landmark_scorer("neg_brier", landmark=2, window=3),
}


def simulate(link, seed, n=1000):
    """Follow subjects for five to eight years, with yearly visits until their event."""
    rng, t = np.random.default_rng(seed), np.arange(8.0)
    x = rng.integers(0, 2, (n, 1))
    b0, b1 = np.hsplit(rng.multivariate_normal([0, 0], COVARIANCE, n), 2)

    def value(t):
        return FIXED["Intercept"] + FIXED["x"] * x + b0 + (FIXED["t"] + b1) * t

    onset = draw_times(lambda t: HAZARD["x"] * x + TRUTHS[link](value(t), b0, b1), rng)
    stop = np.minimum(onset, rng.uniform(5, 8, n))
    subjects = pd.DataFrame({"id": range(n), "x": x[:, 0], "event": onset == stop, "stop": stop})
    marker = value(t) + rng.normal(0, 0.4, (n, len(t)))
    who, when = np.nonzero(t < stop[:, None])
    visits = pd.DataFrame({"id": who, "t": t[when], "marker": marker[who, when]})
    return skjm.from_long(visits, subjects, id="id", time="t", events={"event": "stop"})


def choices(link, seed):
    """Return the link that each score picks."""
    model = skjm.JointModelEstimator("marker ~ t + x", hazard="x")
    search = GridSearchCV(model, {"link": LINKS}, scoring=SCORING, refit=False, error_score="raise")
    results = search.fit(*simulate(link, seed)).cv_results_
    return {name: LINKS[results[f"mean_test_{name}"].argmax()] for name in SCORING}


def rates(seeds):
    for link in TRUTHS:
        picked = pd.DataFrame([choices(link, seed) for seed in range(seeds)])
        found = picked.isin([link, *CONTAINED_IN.get(link, [])]).mean()
        print(f"{link}: " + ", ".join(f"{k} {v:.1%}" for k, v in found.items()), flush=True)


def time_on_pbc():
    X, y = skjm.from_long(
        *skjm.datasets.load_pbc(), id="id", time="year", events={"death": "years"}
    )
    model = skjm.JointModelEstimator("log(bili) ~ year", hazard="trt + age")
    brier = skjm.metrics.landmark_scorer("neg_brier", landmark=5, window=3)
    scorers = {"Brier": brier, "log-likelihood": SCORING["log-likelihood"], "default score": None}
    for name, scoring in scorers.items():
        search = GridSearchCV(model, {"link": LINKS}, scoring=scoring, error_score="raise")
        timer = timeit.Timer(lambda search=search: search.fit(X, y), timer=time.process_time)
        seconds = min(timer.repeat(4, number=1))
        print(f"{name}: {seconds:.2f} s of processor time for 25 fits, their scores and the refit")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["rates", "time"])
    parser.add_argument("--seeds", type=int, default=40)
    arguments = parser.parse_args()
    rates(arguments.seeds) if arguments.what == "rates" else time_on_pbc()
