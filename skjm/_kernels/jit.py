"""How kernels are compiled and cached."""

import hashlib
import logging
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import compiler, compiler_machinery, event, lowering, typed_passes

Function = TypeVar("Function", bound=Callable[..., Any])


class _CompactLower(lowering.Lower):
    def pre_lower(self) -> None:
        super().pre_lower()
        self.function.attributes.add("optsize")


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class _CompactLowering(typed_passes.NativeLowering):
    _name = "skjm_compact_lowering"
    lowering_class = _CompactLower


class _CompactCompiler(compiler.CompilerBase):
    """numba's compiler, with LLVM asked for small code.

    The kernels' loops run a few times each. Unrolled, they take half as long again to run, and
    twice as long to compile.
    """

    def define_pipelines(self) -> list[Any]:
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.passes = [
            (_CompactLowering if step is typed_passes.NativeLowering else step, description)
            for step, description in pipeline.passes
        ]
        pipeline.finalize()
        return [pipeline]


# Kernels release the GIL and run on our own threads: numba's `parallel=True` is not safe under
# fork or joblib. The fast-math flags leave NaN and infinity intact.
_OPTIONS = {
    "pipeline_class": _CompactCompiler,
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
