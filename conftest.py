"""Data sets that tests share."""

import json
import sys
from pathlib import Path

import matplotlib
import pandas as pd
import pytest

import skjm

matplotlib.use("Agg")

REFERENCE = Path(__file__).parent.parent / "shared" / "reference"


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    if "matplotlib.pyplot" in sys.modules:
        sys.modules["matplotlib.pyplot"].close("all")


@pytest.fixture(scope="session")
def pbc():
    """PBC as (X, y), with death as the event."""
    visits, subjects = skjm.datasets.load_pbc()
    subjects = subjects.drop(columns="cause")
    return skjm.from_long(visits, subjects, id="id", time="year", events={"death": "years"})


@pytest.fixture(scope="session")
def pbc_competing():
    """PBC as (X, y), with death and transplant as competing events."""
    visits, subjects = skjm.datasets.load_pbc()
    events = {"events": {"cause": "years"}, "censored": "censored"}
    return skjm.from_long(visits, subjects.drop(columns="death"), id="id", time="year", **events)


@pytest.fixture(scope="session")
def pbc_model(pbc):
    """The value link with a Weibull baseline, fitted to PBC."""
    model = skjm.JointModelEstimator(
        "log(bili) ~ year", hazard="trt + age", baseline_hazard="weibull"
    )
    return model.fit(*pbc)


@pytest.fixture(scope="session")
def cohort():
    """1,500 simulated subjects as (X, y), with dementia and death."""
    events = {"dementia": "dementia_time", "death": "death_time"}
    tables = skjm.datasets.make_cohort(1500, random_state=0)
    covariates = ["smoking", "current", "former", "age", "male"]
    return skjm.from_long(*tables, id="id", time="t", events=events, covariates=covariates)


class Reference:
    """Data sets that may not be redistributed, with other programs' answers on them."""

    def __init__(self):
        self.values = json.loads((REFERENCE / "values.json").read_text())

    def table(self, data, name):
        return pd.read_csv(REFERENCE / "data" / data / f"{name}.csv")

    def tables(self, data):
        visits, subjects = self.table(data, "visits"), self.table(data, "subjects")
        if data == "cohort":
            for level in ("current", "former"):
                subjects[level] = (subjects.smoking == level).astype(int)
        return visits, subjects


@pytest.fixture(scope="session")
def reference():
    if not REFERENCE.exists():
        pytest.skip("the optional reference data are not beside this checkout")
    return Reference()
