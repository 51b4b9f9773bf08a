"""Fixed chunks of subjects on a thread pool, so that results do not depend on ``n_jobs``."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, TypeVar

import numpy as np
from joblib import effective_n_jobs
from threadpoolctl import ThreadpoolController

from skjm._data.cohort import Cohort
from skjm._typing import Ints

Item = TypeVar("Item")
Result = TypeVar("Result")

_CHUNK = 8192
_LEAST = 500  # subjects in a chunk, below which a second thread gains nothing


# glibc hands freed memory back to the system beyond twice the largest array freed so far, up to
# 32 MB. Freeing one such array, untouched, spares each pass the page faults of getting it again.
np.empty(31 << 20, np.uint8)


def chunk_rows(n_subjects: int) -> list[Ints]:
    """Split subjects into parts of equal size: one, or an even number."""
    count = 1 if n_subjects < 2 * _LEAST else 2 * -(-n_subjects // (2 * _CHUNK))
    return np.array_split(np.arange(n_subjects), count)


def chunks(cohort: Cohort) -> list[Cohort]:
    """Split a cohort as `chunk_rows` does."""
    return [cohort.take(rows) for rows in chunk_rows(len(cohort))]


class Threads:
    """Threads that last as long as this object, since a pass can be shorter than their start."""

    def __init__(self, n_jobs: int | None) -> None:
        workers = effective_n_jobs(n_jobs)
        self._pool = ThreadPoolExecutor(workers) if workers > 1 else None

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Apply a function to each item, keeping their order."""
        return list(self.stream(function, items))

    def stream(self, function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
        """Yield the results of `map` as they come, so that each can be used and dropped."""
        if self._pool is None or len(items) == 1:
            return map(function, items)
        return self._pool.map(function, items)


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
