"""The observed incidence against R's survival 3.5.3 (reference.R) and SciPy's Wilson interval."""

import numpy as np
import pytest
from scipy.special import ndtri
from scipy.stats import binomtest

from skjm._data.landmark import Exits
from skjm.metrics._incidence import incidence


@pytest.mark.parametrize(
    ("on_age", "times", "estimate", "se"),
    [
        (
            False,
            [2, 6, 10],
            [0.105769230769, 0.317326651355, 0.487329491736],
            [0.0174111389147, 0.026549032437, 0.0332679147898],
        ),
        (
            True,
            [45, 55, 65],
            [0.252314069345, 0.412232670684, 0.522369172103],
            [0.0667320049201, 0.0767615445281, 0.0866972174034],
        ),
    ],
    ids=["from enrolment", "delayed entry"],
)
def test_competing_incidence_equals_survfit(pbc_competing, on_age, times, estimate, se):
    X, y = pbc_competing
    entry = np.round(X["age"].to_numpy() * 365.25) * on_age
    exits = Exits(
        np.round(y["death_time"] * 365.25) + entry, y["death"] | y["transplant"], y["death"]
    )
    table = incidence(
        exits, np.ones(len(y)), 365.25 * np.array(times), 0.95, entry if on_age else None
    )
    np.testing.assert_allclose(table["estimate"], estimate, rtol=1e-9)
    # Each end L of a Wilson interval solves (p − L)² = z² L (1 − L) / n, and se² = p (1 − p) / n.
    p, low = table["estimate"], table["lower"]
    implied = (p - low) / ndtri(0.975) * np.sqrt(p * (1 - p) / (low * (1 - low)))
    # survfit's variance is a jackknife, which equals the delta method's without delayed entry.
    np.testing.assert_allclose(implied, se, rtol=0.1 if on_age else 1e-8)


@pytest.mark.parametrize("cases", [0, 3, 20])
def test_without_censoring_the_interval_is_wilsons(cases):
    had = np.arange(20) < cases
    exits = Exits(np.where(had, 1 + np.arange(20) / 20, 9), had, had)
    row = incidence(exits, np.ones(20), np.array([5.0]), 0.9).iloc[0]
    expected = binomtest(cases, 20).proportion_ci(0.9, "wilson")
    np.testing.assert_allclose(row, [cases / 20, *expected], atol=1e-12)


def test_nothing_is_claimed_past_the_end_of_follow_up():
    had = np.array([True, False])
    table = incidence(Exits(np.array([1.0, 2.0]), had, had), np.ones(2), np.array([2, 2.1]), 0.95)
    np.testing.assert_array_equal(table["estimate"], [0.5, np.nan])
