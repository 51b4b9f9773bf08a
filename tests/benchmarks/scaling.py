"""Threads, size, memory and start-up: python -m tests.benchmarks.scaling

Each measurement runs in a process of its own. Memory is the process's peak (Linux and macOS).
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time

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

MODELS = {
    "illness-death": {
        "structure": "illness-death",
        "link": "random_effects",
        "baseline_hazard": "weibull",
    },
    "value link": {"structure": "composite", "baseline_hazard": "weibull"},
    "value link, spline": {"structure": "composite"},
    "value link, Cox": {"structure": "composite", "baseline_hazard": "cox"},
}
RUNS = [
    *((name, n, n_jobs) for name in MODELS for n in (13_180, 131_800) for n_jobs in (1, 2)),
    ("illness-death", 1_000_000, 2),
    ("prediction", 100_000, 1),
]


def measure(name, n, n_jobs):
    def load(tables):
        return skjm.from_long(*tables, id="id", time="t", events=COHORT_EVENTS)

    options = MODELS.get(name, MODELS["illness-death"])
    model = skjm.JointModelEstimator(COHORT_MARKER, hazard=COHORT_HAZARD, n_jobs=n_jobs, **options)
    model.fit(*load(skjm.datasets.make_cohort(2000, random_state=0)))
    tables = skjm.datasets.make_cohort(n, practice=0, withdrawal=0, random_state=1)

    def work():
        X, y = load(tables)
        return model.predict(X, landmark=2, window=1) if name == "prediction" else model.fit(X, y)

    start = time.perf_counter()
    work()
    elapsed = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    return elapsed, min(elapsed, fastest(work)), peak, model.converged_


def process(*arguments, **env):
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, *arguments],
        env=os.environ | {"PYTHONPATH": "."} | env,
        check=True,
        capture_output=True,
    )
    return time.perf_counter() - start, done.stdout


def main():
    print_head("Model", "Subjects", "Threads", "First call", "Fastest", "Peak memory")
    for run in RUNS:
        *times, peak, converged = json.loads(process("-m", __spec__.name, json.dumps(run))[1])
        print_row(
            run[0] + " (not converged)" * (not converged),
            f"{run[1]:,}",
            run[2],
            *map(seconds, times),
            f"{peak / 1e9:.2f} GB",
        )
    print_head("A new process", "Time")
    with tempfile.TemporaryDirectory() as empty:
        for what in ("The first example, compiling", "The first example, cached"):
            print_row(what, seconds(process("examples/first_fit.py", NUMBA_CACHE_DIR=empty)[0]))
    print_row("import skjm", seconds(process("-c", "import skjm")[0]))


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(json.dumps(measure(*json.loads(sys.argv[1]))))
    else:
        main()
