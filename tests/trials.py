"""Simulated trials with known dropout, drawn without skjm's help."""

import numpy as np
import pandas as pd
from scipy.special import expit

import skjm

WEEKS = np.arange(5.0)
FORMULA = "score ~ week * arm"
SLOPE, EFFECT = -0.3, 0.2


def lines(n, rng):
    """Return each subject's arm, random intercept and slope, and complete scores."""
    arm, effects = np.arange(n) % 2, rng.normal(size=(n, 2)) * [1.0, 0.3]
    slope = SLOPE + EFFECT * arm + effects[:, 1]
    noise = rng.normal(0, 0.7, (n, len(WEEKS)))
    return arm, effects, effects[:, :1] + slope[:, None] * WEEKS + noise


def tables(values, weeks=WEEKS, **columns):
    """Return visits and subjects from a matrix with NaN for the unseen scores."""
    subject, visit = np.nonzero(~np.isnan(values))
    visits = pd.DataFrame({"id": subject, "week": weeks[visit], "score": values[subject, visit]})
    return visits, pd.DataFrame({"id": np.arange(len(values)), **columns})


def nest(visits, subjects, **options):
    events = {"events": {"left": "end"}} if "left" in subjects else {}
    return skjm.from_long(visits, subjects, id="id", time="week", **events, **options)


def trial_tables(n, seed, *, previous=0.0, current=0.0, slope=0.0, odds=1.7):
    """Simulate dropout whose log odds of staying are linear in scores or in the random slope."""
    rng = np.random.default_rng(seed)
    arm, effects, values = lines(n, rng)
    linear = odds + previous * values[:, :-1] + current * values[:, 1:] + slope * effects[:, 1:]
    stays = np.cumprod(rng.random(linear.shape) < expit(linear), axis=1).astype(bool)
    values[:, 1:][~stays] = np.nan
    left = ~stays[:, -1]
    end = np.where(left, stays.sum(axis=1) + rng.random(n), WEEKS[-1])
    return tables(values, arm=arm, left=left, end=end)


def trial(n, seed, **mechanism):
    return nest(*trial_tables(n, seed, **mechanism))


def wide(X, column="score"):
    """Return a column as a matrix of subjects by weeks."""
    return (
        skjm.to_long(X)
        .dropna(subset="week")
        .pivot(index="id", columns="week", values=column)
        .reindex(X.index)
    )


def within(row, truth, errors=3.0):
    """Tell whether an estimate is within some standard errors of the truth."""
    return abs(row["estimate"] - truth) < errors * row["se"]


def shifted_trial(n, seed, delta):
    """Return a trial whose treated dropouts score ``delta`` more, and the true last difference."""
    return trial(n, seed, previous=0.0, odds=2.0)[0], 4 * EFFECT + delta * (1 - expit(2.0) ** 4)


def single_occasion(n, seed, gamma):
    """Return one measurement that is missing by selection, and its true regression on ``x``.

    By Bayes's rule, two normal distributions ``γσ²`` apart are log odds that rise by ``γ``.
    """
    rng, sd, rates = np.random.default_rng(seed), 1.5, np.array([0.15, 0.5])
    x = np.arange(n) % 2
    missing = rng.random(n) < rates[x]
    values = x + rng.normal(0, sd, n) - missing * gamma * sd**2
    X, _ = nest(*tables(np.where(missing, np.nan, values)[:, None], x=x))
    return X, 1 - (rates[1] - rates[0]) * gamma * sd**2


def linked_trial(n, seed):
    """Return a trial whose hazard of leaving is log-linear in the random slope."""
    rng = np.random.default_rng(seed)
    arm, effects, values = lines(n, rng)
    time = rng.exponential(5 * np.exp(4 * effects[:, 1]))
    values[time[:, None] < WEEKS] = np.nan
    return nest(*tables(values, arm=arm, left=time < 4, end=time.clip(0, 4)))
