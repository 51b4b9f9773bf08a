"""Fixed chunks of subjects on a thread pool, so that results do not depend on ``n_jobs``."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, TypeVar

import numpy as np
from joblib import effective_n_jobs
from threadpoolctl import ThreadpoolController

from skjm._data.cohort import Cohort

Item = TypeVar("Item")
Result = TypeVar("Result")

_CHUNK = 8192
_LEAST = 500  # subjects in a chunk, below which a second thread gains nothing


def chunks(cohort: Cohort) -> list[Cohort]:
    """Split a cohort into parts of equal size: one, or an even number."""
    if len(cohort) < 2 * _LEAST:
        return [cohort]
    count = 2 * -(-len(cohort) // (2 * _CHUNK))
    return [cohort.take(rows) for rows in np.array_split(np.arange(len(cohort)), count)]


class Threads:
    """Threads that last as long as this object, since a pass can be shorter than their start."""

    def __init__(self, n_jobs: int | None) -> None:
        workers = effective_n_jobs(n_jobs)
        self._pool = ThreadPoolExecutor(workers) if workers > 1 else None

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Apply a function to each item, keeping their order."""
        if self._pool is None or len(items) == 1:
            return [function(item) for item in items]
        return list(self._pool.map(function, items))


def thread_map(
    function: Callable[[Item], Result], items: Sequence[Item], n_jobs: int | None
) -> list[Result]:
    """Apply a function to each item once, keeping their order."""
    return Threads(n_jobs).map(function, items)


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


def serial_blas() -> AbstractContextManager[Any]:
    """Keep BLAS on one thread: its matrices here are small, and ``n_jobs`` sets the threads."""
    return _controller().limit(limits=1, user_api="blas")  # type: ignore[no-any-return]
