"""The measures against scikit-survival, R's riskRegression, pair counting and hand derivations."""

import numpy as np
import pytest
from sklearn.exceptions import UndefinedMetricWarning
from sksurv import metrics as theirs
from sksurv.util import Surv

import skjm
from skjm import metrics

MEASURES = [metrics.auc, metrics.concordance, metrics.brier_score, metrics.log_score]


def bilirubin_risk(X, landmark):
    seen = skjm.to_long(X).query("year <= @landmark").groupby("id")["bili"].last()
    return (seen / (seen + 4)).loc[X.index].to_numpy()


def both(y, risk, landmark, window):
    """Return our four measures and scikit-survival's, which is given those at risk alone."""
    at, horizon = {"landmark": landmark, "window": window}, landmark + window
    times = np.linspace(landmark + 0.3, horizon, 7)
    risks = risk[:, None] * (times - landmark) / window
    ours = [f(y, risk, **at) for f in MEASURES[:3]]
    ours.append(metrics.integrated_brier_score(y, risks, times, landmark=landmark))
    kept = y["years"] > landmark
    y, risk, risks = y[kept], risk[kept], risks[kept]
    return ours, [
        theirs.cumulative_dynamic_auc(y, y, risk, horizon)[1],
        theirs.concordance_index_ipcw(y, y, risk, tau=horizon)[0],
        theirs.brier_score(y, y, 1 - risk, horizon)[1][0],
        theirs.integrated_brier_score(y, y, 1 - risks, times),
    ]


@pytest.mark.parametrize("landmark", [0, 2, 5])
def test_one_event_equals_scikit_survival(pbc, landmark):
    X, y = pbc
    risk = bilirubin_risk(X, landmark)
    # scikit-survival weights by G(T) and we by G(T-). They agree once censoring that ties with an
    # event is moved just after it, which leaves our numbers as they are.
    untied = y.copy()
    untied["years"] += 1e-7 * ~y["death"]
    ours, expected = both(untied, risk, landmark, 3)
    np.testing.assert_allclose(ours, expected, rtol=1e-10)
    tied, near = both(y, risk, landmark, 3)
    np.testing.assert_allclose(tied, ours, rtol=1e-10)
    np.testing.assert_allclose(tied, near, atol=1e-4)


# From reference.R: Score in riskRegression 2022.11.28.
@pytest.mark.parametrize(
    ("step", "event", "auc", "brier"),
    [
        (0, "death", 0.800490758212, 0.157697980785),
        (0, "transplant", 0.752967226396, 0.156410334897),
        (0.5, "death", 0.817813952873, 0.150213989192),
        (0.5, "transplant", 0.754926882135, 0.155397150941),
    ],
)
def test_competing_events_equal_risk_regression(pbc_competing, step, event, auc, brier):
    X, y = pbc_competing[0], pbc_competing[1].copy()
    for name in y.dtype.names[1::2] if step else ():
        y[name] = np.ceil(y[name] / step) * step
    risk, at = bilirubin_risk(X, 2), {"landmark": 2, "window": 5.2, "event": event}
    assert metrics.auc(y, risk, **at) == pytest.approx(auc, abs=1e-10)
    assert metrics.brier_score(y, risk, **at) == pytest.approx(brier, abs=1e-10)


def competing(cause, time):
    rows = [(c == 1, t, c == 2, t) for c, t in zip(cause, time, strict=True)]
    return np.array(rows, [("a", "?"), ("a_time", "f8"), ("b", "?"), ("b_time", "f8")])


@pytest.fixture(scope="module")
def tied():
    rng = np.random.default_rng(0)
    return rng.integers(0, 3, 150), rng.integers(1, 12, 150) * 1.0, rng.integers(1, 9, 150) / 10


def test_competing_concordance_equals_wolbers_sum_over_pairs(tied):
    cause, time, risk = tied

    def followed_until(t):  # the Kaplan-Meier curve of censoring, just before t
        censored = [(time == s) & (cause == 0) for s in np.unique(time[time < t])]
        later = [(time > s).sum() for s in np.unique(time[time < t])]
        return np.prod([n / (n + c.sum()) for c, n in zip(censored, later, strict=True)])

    G = np.array([followed_until(t) for t in time])
    outlives = (time > time[:, None]) | ((time == time[:, None]) & (cause == 0))
    stopped = (time <= time[:, None]) & (cause == 2)
    pairs = (outlives / G[:, None] + stopped / G) / G[:, None]
    pairs *= ((cause == 1) & (time <= 7))[:, None]
    expected = (pairs * (np.sign(risk[:, None] - risk) + 1) / 2).sum() / pairs.sum()
    found = metrics.concordance(competing(cause, time), risk, landmark=0, window=7, event="a")
    assert found == pytest.approx(expected)


@pytest.mark.parametrize("measure", [*MEASURES, metrics.calibration_table])
def test_weights_count_subjects_and_order_and_unit_do_not_matter(tied, measure):
    cause, time, risk = tied
    weights = np.arange(len(time)) % 3
    y, rows = competing(cause, time), np.repeat(np.arange(len(time)), weights)[::-1]
    weighted = measure(y, risk, landmark=2, window=5, event="a", sample_weight=weights)
    tenths = competing(cause, time / 10)[rows]  # 0.2 + 0.5 and 0.7 - 0.2 are not exact
    listed = measure(tenths, risk[rows], landmark=0.2, window=0.5, event="a")
    np.testing.assert_allclose(weighted, listed)


def test_the_edges_of_the_window_by_hand():
    # Events at the landmark (not at risk) and at the window's end (a case); a subject censored
    # inside it, whose weight goes to the three who remain; one censored at its end (a control).
    y = Surv.from_arrays([1, 1, 0, 1, 0, 1], [0.7, 0.72, 0.75, 0.8, 0.8, 2])
    risk, at = [np.nan, 0.9, 0.5, 0.6, 0.3, 0.2], {"landmark": 0.7, "window": 0.1}
    assert metrics.brier_score(y, risk, **at) == pytest.approx((0.01 + 0.29 * 4 / 3) / 5)
    expected = (np.log(0.9) + np.log(0.6 * 0.7 * 0.8) * 4 / 3) / 5
    assert metrics.log_score(y, risk, **at) == pytest.approx(expected)


def test_those_who_enter_after_the_landmark_do_not_count():
    rows = [(True, 3, 0), (False, 9, 2), (True, 4, 2.5)]
    y = np.array(rows, [("death", "?"), ("age", "f8"), ("entry", "f8")])
    assert metrics.brier_score(y, [1, 0.5, 0], landmark=2, window=3) == 0.125


def test_an_illness_does_not_compete_with_death_but_death_competes_with_it():
    rows = [(True, 1, True, 2), (False, 2, True, 2), (False, 9, False, 9)]
    y = np.array(rows, [("ill", "?"), ("ill_time", "f8"), ("dead", "?"), ("dead_time", "f8")])
    assert metrics.brier_score(y, [1, 1, 0], landmark=0, window=3, event="dead") == 0
    found = metrics.brier_score(y, [1, 1, 0], landmark=0, window=3, event="ill")
    assert found == pytest.approx(1 / 3)


@pytest.mark.parametrize("measure", MEASURES[:2])
def test_rounding_noise_does_not_discriminate(pbc, measure):
    y = pbc[1]
    assert measure(y, 0.3 - 1e-15 * y["years"], landmark=1, window=3) == pytest.approx(0.5)
    with pytest.warns(UndefinedMetricWarning, match="no event"):
        assert np.isnan(measure(y, y["years"], landmark=0, window=0.01))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"window": 30}, "Follow-up ends 12.3"),
        ({"window": 0}, "positive"),
        ({"landmark": 50}, "No subject is at risk at landmark 50"),
        ({"landmark": [1, 2]}, "one number"),
        ({"landmark": np.nan}, "finite"),
        ({"risk": np.ones(5)}, r"shape \(312,\)"),
        ({"risk": np.full(312, 2.0)}, "not between 0 and 1 for 278 subjects"),
        ({"event": "deaht"}, "Did you mean 'death'"),
        ({"sample_weight": -np.ones(312)}, "negative"),
    ],
)
def test_bad_input_is_named(pbc, change, message):
    arguments = {"risk": np.full(312, 0.5), "landmark": 2, "window": 3} | change
    with pytest.raises(ValueError, match=message):
        metrics.brier_score(pbc[1], **arguments)
