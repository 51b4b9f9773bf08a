"""Simulated studies with known parameters, drawn without skjm's help."""

import numpy as np
import pandas as pd
from scipy.special import expit

import skjm

COVARIANCE = np.array([[0.8, 0.04], [0.04, 0.05]])
FIXED = {"Intercept": 0.3, "t": 0.2, "x": -0.4}
HAZARD = {"Intercept": -3.0, "log_shape": np.log(1.3), "x": 0.5}

DRAW = {
    "gaussian": lambda m, rng: m + rng.normal(0, 0.4, m.shape),
    "bernoulli": lambda m, rng: (rng.random(m.shape) < expit(m)) * 1.0,
    "binomial": lambda m, rng: rng.binomial(5, expit(m)),
    "poisson": lambda m, rng: rng.poisson(np.exp(m)),
    "negative_binomial": lambda m, rng: rng.negative_binomial(3, 3 / (3 + np.exp(m))),
    "ordinal": lambda m, rng: np.digitize(m + rng.logistic(size=m.shape), [0, 1, 2.5]),
    "censored": lambda m, rng: np.clip(m + rng.normal(0, 0.4, m.shape), -0.3, 2.0),
}
FAMILIES = {name: name for name in DRAW} | {
    "binomial": skjm.Binomial(5),
    "censored": skjm.CensoredNormal(lower=-0.3, upper=2.0),
}
OWN = {
    "gaussian": {"residual_sd": 0.4},
    "censored": {"residual_sd": 0.4},
    "negative_binomial": {"size": 3.0},
    "ordinal": {"threshold[1|2]": 1.0, "threshold[2|3]": 2.5},
}


def draw_times(log_relative, rng, end=8.0):
    """Draw from the Weibull hazard times ``exp(log_relative(t))``, on a fine grid."""
    edges = np.linspace(0, end, 401)
    baseline = np.diff(edges ** np.exp(HAZARD["log_shape"])) * np.exp(HAZARD["Intercept"])
    mass = baseline * np.exp(log_relative((edges[1:] + edges[:-1]) / 2))
    total, target = np.cumsum(mass, axis=1), rng.exponential(size=(len(mass), 1))
    times = np.clip(1 - (total - target) / mass, 0, 1).sum(axis=1) * edges[1]
    return np.where(total[:, -1] > target[:, 0], times, np.inf)


def study(n, seed, *, families=("gaussian",), link=0.7, frailty=None, late_entry=False):
    """Return X, y and the true parameters of markers ``y0, y1, ...`` linked by their values.

    ``frailty`` gives each event's loading; none ends follow-up for another. With ``late_entry``,
    only those who survive until a time between 0 and 4 are recruited, and seen from then on.
    """
    rng, schedule = np.random.default_rng(seed), np.arange(8.0)
    x = rng.integers(0, 2, n)[:, None]
    effects = [rng.multivariate_normal([0, 0], COVARIANCE, n) for _ in families]

    def trajectory(b, t):
        return FIXED["Intercept"] + FIXED["x"] * x + b[:, :1] + (FIXED["t"] + b[:, 1:]) * t

    loadings, shared = frailty or {"death": 0.0}, rng.normal(size=(n, 1))
    onsets = {
        name: draw_times(
            lambda t, loading=loading: (
                HAZARD["x"] * x + loading * shared + sum(link * trajectory(b, t) for b in effects)
            ),
            rng,
        )
        for name, loading in loadings.items()
    }
    end = rng.uniform(5, 8, n)
    stop = np.minimum(np.max(list(onsets.values()), axis=0), end)
    entry = rng.uniform(0, 4, n) if late_entry else np.zeros(n)
    subjects = pd.DataFrame({"id": np.arange(n), "x": x[:, 0], "entry": entry})
    for name, onset in onsets.items():
        subjects[name], subjects[f"{name}_time"] = onset < end, np.minimum(onset, end)
    t = entry[:, None] + schedule
    values = {
        f"y{j}": DRAW[family](trajectory(b, t), rng).ravel()
        for j, (family, b) in enumerate(zip(families, effects, strict=True))
    }
    visits = pd.DataFrame({"id": np.repeat(subjects.id, len(schedule)), "t": t.ravel(), **values})
    X, y = skjm.from_long(
        visits[(t < stop[:, None]).ravel()],
        subjects[entry < stop],
        id="id",
        time="t",
        covariates=["x"],
        events={name: f"{name}_time" for name in onsets},
        entry="entry" if late_entry else None,
    )
    return X, y, _truth(families, link, frailty)


def _truth(families, link, frailty):
    truth = {}
    for j, family in enumerate(families):
        truth |= {(f"y{j}", term): value for term, value in (FIXED | OWN.get(family, {})).items()}
    links = ["value"] if len(families) == 1 else [f"value(y{j})" for j in range(len(families))]
    for name, loading in (frailty or {"death": None}).items():
        terms = HAZARD | dict.fromkeys(links, link) | ({"frailty": loading} if frailty else {})
        truth |= {(name, term): value for term, value in terms.items()}
    return pd.Series(truth)


def errors_in_se(model, truth):
    """Return how many standard errors each true parameter lies from its estimate."""
    table = pd.concat([model.coef_table(), model.variance_table()])
    table = table.rename(lambda term: term.replace("sd(", "var("), level="term")
    truth = truth[truth.index.isin(table.index)].rename_axis(table.index.names)
    is_variance = truth.index.get_level_values(1).str.startswith("var(")
    truth = truth.where(~is_variance, np.sqrt(truth.abs()))
    return ((table.estimate - truth) / table.se).loc[truth.index]


def assert_same_fit(model, other):
    """Check the accuracy contract between two fits."""
    ours, theirs = model.coef_table(), other.coef_table()
    assert len(ours) == len(theirs)
    shift = (ours.estimate.to_numpy() - theirs.estimate.to_numpy()) / ours.se.to_numpy()
    np.testing.assert_allclose(shift, 0, atol=0.05)
    np.testing.assert_allclose(ours.se, theirs.se.to_numpy(), rtol=0.02)


def omics(n_features, n_subjects, seed, n_linked=0):
    """Return X, y and the names of features; the first ``n_linked`` follow the study's marker.

    The others have random intercepts and slopes of their own, a mean slope of zero, and no link.
    """
    (X, y, _), rng = study(n_subjects, seed), np.random.default_rng(seed + 1)
    long = skjm.to_long(X)
    b = rng.multivariate_normal([0, 0], COVARIANCE, (n_subjects, n_features))[long.id]
    values = b[..., 0] + b[..., 1] * long[["t"]].to_numpy()
    values[:, :n_linked] = long[["y0"]]
    values += rng.normal(5, 0.5, values.shape)
    values[rng.random(values.shape) < 0.05] = np.nan
    names = [f"f{j}" for j in range(n_features)]
    visits = pd.concat([long, pd.DataFrame(values, columns=names)], axis=1)
    return skjm.from_long(visits, id="id", time="t", covariates=["x"])[0], y, names
