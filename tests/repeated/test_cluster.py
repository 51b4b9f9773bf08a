"""Work spread over processes gives the serial results."""

import os
import signal
import threading

import joblib
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import skjm
from tests.studies import omics

# Dask leaves sockets for the garbage collector when a worker dies.
pytestmark = pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)

MODEL = skjm.JointModelEstimator("f0 ~ t", hazard="x", baseline_hazard="weibull")


@pytest.fixture(scope="module")
def data():
    return omics(200, 100, seed=0, n_linked=5)


@pytest.fixture(scope="module")
def serial(data):
    return skjm.screen(MODEL, *data, verbose=False)


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def test_local_processes(data, serial):
    pd.testing.assert_frame_equal(skjm.screen(MODEL, *data, n_jobs=2, verbose=False), serial)


def test_a_bootstrap_on_a_cluster(data, client):
    def run(n_jobs):
        options = {"statistic": lambda fitted: fitted.params_, "n_resamples": 6, "n_jobs": n_jobs}
        return skjm.bootstrap(MODEL, *data[:2], **options).replicates

    expected = run(1)
    with joblib.parallel_config(backend="dask"):
        pd.testing.assert_frame_equal(run(-1), expected)


def test_a_screen_survives_a_killed_worker(data, serial, client, tmp_path):
    path, finished, killed_at = tmp_path / "screen.jsonl", threading.Event(), []
    victim = min(client.run(os.getpid).values())

    def kill_midway():
        while not killed_at and not finished.wait(0.005):
            if path.exists() and (done := path.read_text().count('"feature"')) >= 50:
                os.kill(victim, signal.SIGKILL)
                killed_at.append(done)

    (killer := threading.Thread(target=kill_midway)).start()
    try:
        with joblib.parallel_config(backend="dask"):
            table = skjm.screen(MODEL, *data, n_jobs=-1, checkpoint=path, verbose=False)
    finally:
        finished.set()
        killer.join()
    assert 50 <= killed_at[0] < 200
    pd.testing.assert_frame_equal(table, serial)
