"""Independent fits, spread over joblib's workers: processes by default, or a Dask cluster."""

from __future__ import annotations

import pickle
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import cloudpickle
import numpy as np
from joblib import Parallel, delayed
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from skjm._engine.threads import serial_blas

Shared = TypeVar("Shared")
Task = TypeVar("Task")
Result = TypeVar("Result")


def spread(
    function: Callable[[Shared, Task], Result],
    shared: Shared,
    tasks: Iterable[Task],
    n_jobs: int | None,
) -> Iterator[tuple[int, Result]]:
    """Yield each task's position and ``function(shared, task)``, as they finish."""
    # joblib sends a large array to each worker once, by memory map or by Dask's scatter; any
    # other object goes again with every task.
    payload = np.frombuffer(cloudpickle.dumps(shared), np.uint8)
    calls = (delayed(_call)(function, payload, each) for each in enumerate(tasks))
    yield from Parallel(n_jobs, return_as="generator_unordered", batch_size=1)(calls)


def _call(function: Callable[..., Any], payload: Any, numbered: tuple[int, Any]) -> tuple[int, Any]:
    with serial_blas():
        return numbered[0], function(pickle.loads(payload), numbered[1])


def as_worker(estimator: Any) -> Any:
    """Return an unfitted copy that keeps to one thread and shows no progress."""
    settings = {"n_jobs": 1, "verbose": False}
    copy = clone(estimator)
    ends = {name: name.rpartition("__")[2] for name in copy.get_params()}
    return copy.set_params(**{name: settings[end] for name, end in ends.items() if end in settings})


def quiet() -> warnings.catch_warnings[None]:
    """Silence the warnings of single fits, whose failures are counted instead."""
    return warnings.catch_warnings(action="ignore", category=ConvergenceWarning)
