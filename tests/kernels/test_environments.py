"""Fits under threads and forks, in a read-only install, and when interrupted."""

import logging
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import pandas as pd
import pytest

import skjm
from skjm._kernels import jit, scratch
from tests.studies import study

ROOT = Path(__file__).parents[2]
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and signals")


def fit(n_jobs=2):
    model = skjm.JointModelEstimator("y0 ~ t", hazard="x", n_jobs=n_jobs)
    return model.fit(*study(2200, 0)[:2]).params_


def test_fits_in_several_threads_at_once():
    expected = fit(1)
    with ThreadPoolExecutor(3) as pool:
        for params in pool.map(fit, [1, 2, 2]):
            pd.testing.assert_series_equal(params, expected)


@posix
def test_a_fork_after_a_threaded_fit():
    script = """
import multiprocessing
from tests.kernels.test_environments import fit
expected = fit()
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply_async(fit).get(200).equals(expected))
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT).strip() == b"True"


def test_kernels_compile_where_nothing_is_writable(monkeypatch):
    def refuse(*args, **options):
        raise PermissionError

    def double(x):
        return 2 * x

    monkeypatch.setattr(tempfile, "TemporaryFile", refuse)  # how numba tries a folder
    with pytest.raises(RuntimeError, match="no locator"):
        numba.njit(double, cache=True)
    assert jit.kernel(double)(2) == 4


def test_compiling_is_announced_once(caplog):
    jit._announce.cache_clear()
    with caplog.at_level(logging.WARNING, "skjm"):
        for _ in range(2):
            numba.njit(scratch.padded.py_func)(3)
    assert [record.message[:17] for record in caplog.records] == ["skjm is compiling"]


@posix
def test_ctrl_c_stops_a_long_fit():
    script = """
import signal
import skjm
from tests.studies import study
signal.signal(signal.SIGINT, signal.default_int_handler)
X, y, _ = study(20_000, 0)
model = skjm.JointModelEstimator("y0 ~ bs(t, df=4)", hazard="x", n_jobs=2, verbose=True)
while True:
    model.fit(X, y)
"""
    fit()  # fills the compile cache
    with subprocess.Popen(
        [sys.executable, "-c", script], cwd=ROOT, stderr=subprocess.PIPE
    ) as child:
        try:
            shown = b""
            while b"20,000 subjects" not in shown and child.poll() is None:
                shown += child.stderr.read1()
            child.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in child.communicate(timeout=60)[1]
        finally:
            child.kill()
