"""The measures on small random cohorts with heavy ties, against their definitions."""

import warnings

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.exceptions import UndefinedMetricWarning

from skjm import metrics
from tests.properties import assert_clear, seeded


def by_definition(cause, time, risk, horizon):
    """Return each measure for the first cause, from sums over subjects and over pairs."""

    def followed_until(t):  # the Kaplan-Meier curve of censoring, just before t
        earlier = np.unique(time[time < t])[:, None]
        later, censored = (time > earlier).sum(1), ((time == earlier) & (cause == 0)).sum(1)
        return np.prod(later / np.maximum(later + censored, 1))

    case, known = (cause == 1) & (time <= horizon), (cause > 0) | (time >= horizon)
    followed = np.array([followed_until(min(t, horizon)) for t in time])
    weight, higher = known / followed, (np.sign(risk[:, None] - risk) + 1) / 2
    outlives = (time > time[:, None]) | ((time == time[:, None]) & (cause == 0))
    stopped = (time <= time[:, None]) & (cause == 2)
    pairs = {
        metrics.auc: np.outer(weight * case, weight * ~case),
        metrics.concordance: (case * weight)[:, None]
        * (outlives * weight[:, None] + stopped * weight),
    }
    given_to_outcome = np.where(case, risk, 1 - risk).clip(1e-15)
    return {f: (p * higher).sum() / p.sum() if p.any() else np.nan for f, p in pairs.items()} | {
        metrics.brier_score: np.mean(weight * (case - risk) ** 2),
        metrics.log_score: np.mean(weight * np.log(given_to_outcome)),
        metrics.calibration_table: np.mean(weight * case),  # which is Aalen and Johansen's
    }


@seeded(100)
@given(
    st.integers(0, 2**31),
    st.sampled_from([30, 8, 3, 1]),
    st.sampled_from([1.0, 0.1, 365.25]),
    st.integers(0, 4),
    st.integers(1, 7),
)
def test_any_small_cohort(seed, n, unit, landmark, window):
    rng = np.random.default_rng(seed)
    cause, time, risk = rng.integers(0, 3, n), rng.integers(0, 9, n), rng.integers(0, 5, n) / 4
    entry, weights = np.minimum(rng.integers(0, 3, n), time) * (seed % 2), rng.integers(0, 3, n)
    fields = [("a", "?"), ("a_time", "f8"), ("b", "?"), ("b_time", "f8"), ("entry", "f8")]
    records = zip(cause == 1, time * unit, cause == 2, time * unit, entry * unit, strict=True)
    y = np.array(list(records), fields)
    options = {
        "landmark": landmark * unit,
        "window": window * unit,
        "event": "a",
        "sample_weight": weights,
    }
    rows = np.repeat(np.arange(n), weights * (entry <= landmark) * (time > landmark))
    cause, time, last = cause[rows], time[rows], time[rows].max(initial=0)
    if not len(rows) or (last < landmark + window and (cause[time == last] == 0).any()):
        try:
            metrics.brier_score(y, risk, **options)
        except ValueError as error:
            return assert_clear(error)
        raise AssertionError("A window whose outcome is unknown was scored.")
    for measure, expected in by_definition(cause, time, risk[rows], landmark + window).items():
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UndefinedMetricWarning)
            if measure is metrics.calibration_table:
                table = measure(y, risk, n_groups=1, **options).iloc[0]
                assert table["lower"] - 1e-12 <= table["observed"] <= table["upper"] + 1e-12
                found = table["observed"]
            else:
                found = measure(y, risk, **options)
        assert_allclose(found, expected, atol=1e-12, err_msg=measure.__name__)
        assert bool(caught) == np.isnan(expected)
    return None
