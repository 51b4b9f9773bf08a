"""What the benchmarks share."""

import platform
import time
from pathlib import Path

import numba
import numpy as np

COHORT_MARKER = "cognition ~ t * (current + former) + age + male"
COHORT_HAZARD = "current + former + age + male"
COHORT_EVENTS = {"dementia": "dementia_time", "death": "death_time"}


def fastest(work, budget=2.0):
    """Return the shortest time of a call, repeated for about ``budget`` seconds once warm.

    A call of over 20 seconds is timed once.
    """
    times = []
    while len(times) < 50 and sum(times[1:]) < budget and min(times, default=0) < 20:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def seconds(value):
    return f"{value * 1000:.3g} ms" if value < 0.9995 else f"{value:.3g} s"


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_head(*cells):
    """Start a Markdown table."""
    info = Path("/proc/cpuinfo")
    names = (
        [line for line in info.read_text().splitlines() if "model name" in line]
        if info.exists()
        else []
    )
    processor = names[0].split(": ")[1] if names else platform.processor()
    versions = (
        f"Python {platform.python_version()}, NumPy {np.__version__}, numba {numba.__version__}"
    )
    print(f"\n{processor}; {versions}\n")
    print_row(*cells)
    print("|" + "---|" * len(cells))
