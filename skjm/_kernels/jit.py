"""How kernels are compiled and cached."""

import hashlib
import logging
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels release the GIL and run on our own threads: numba's `parallel=True` is not safe under
# fork or joblib. The fast-math flags leave NaN and infinity intact.
_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc", "nsz", "arcp"},
}

# numba notices an edit only in a kernel's own file, so each cache entry is named after all of them.
_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_DIGEST = hashlib.sha256(_SOURCES).hexdigest()[:8]


def helper(function: Function) -> Function:
    """Compile a function that only kernels call."""
    compiled = numba.njit(
        function, no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True, **_OPTIONS
    )
    return cast(Function, compiled)


def kernel(function: Function) -> Function:
    """Compile a function on its first call, and keep the result on disk where possible."""
    function.__qualname__ += f"_{_DIGEST}"
    try:
        return cast(Function, numba.njit(function, cache=True, **_OPTIONS))
    except RuntimeError:  # no folder is writable
        return cast(Function, numba.njit(function, **_OPTIONS))


@cache
def _announce() -> None:
    logging.getLogger("skjm").warning(
        "skjm is compiling its kernels, which takes up to half a minute. They are then cached."
    )


class _Announcer(event.Listener):
    def on_start(self, started: Any) -> None:
        if started.data["dispatcher"].py_func.__module__.startswith(__package__):
            _announce()

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _Announcer())
