"""The likelihood against brute-force integration, and its derivatives against differences."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, logsumexp

import skjm
from skjm._engine.likelihood import Likelihood
from skjm._engine.threads import serial_blas
from tests import oracle
from tests.studies import FAMILIES, study

CUTS = [2, 4.5, 8]
BASELINES = {
    "exponential": "exponential",
    "weibull": "weibull",
    "piecewise": skjm.PiecewiseBaseline(CUTS),
    "spline": "spline",
}
LINKS = [
    "none",
    "intercept",
    "random_effects",
    "value",
    "value(lag=0.8)",
    "slope",
    "area",
    "area(window=1.5)",
    "deviation",
    "value + slope",
    "value + value:trt",
    "random_effects + slope:age",
]
MARKER = skjm.Marker("log(bili) ~ year + I(year**2) + ascites", measurement="practice")


@pytest.fixture(scope="module")
def tables():
    """Part of PBC, with visit-level covariates in the trajectory, the measuring and the hazard."""
    visits, subjects = skjm.datasets.load_pbc()
    visits = visits[visits.id <= 90].assign(
        ascites=lambda v: v.groupby("id").ascites.ffill(),
        practice=lambda v: (v.year > 0).astype(int),
    )
    return visits, subjects[subjects.id <= 90]


@pytest.fixture(scope="module")
def data(tables):
    return skjm.from_long(*tables, id="id", time="year", events={"death": "years"})


def link_terms(p, subject, visits, b):
    """Return each link term of the marker above as a function of time, from its definition."""
    changes = visits.year.to_numpy()

    def value(t, at=None):
        ascites = oracle.last_before(t if at is None else at, changes, visits.ascites)
        fixed = p["Intercept"] + p["year"] * t + p["I(year ** 2)"] * t**2 + p["ascites"] * ascites
        return fixed + b[:, :1] + b[:, 1:] * t

    def slope(t):
        return p["year"] + 2 * p["I(year ** 2)"] * t + b[:, 1:]

    def mean(t, window):
        start = np.maximum(t - window, 0)
        ends = np.append(changes[1:], np.inf)
        overlap = np.minimum(ends, t[:, None]) - np.maximum(changes, start[:, None])
        ascites = overlap.clip(0) @ visits.ascites.to_numpy() / (t - start)
        middle, square = (t + start) / 2, (t * t + t * start + start * start) / 3
        fixed = p["Intercept"] + p["year"] * middle + p["I(year ** 2)"] * square
        return fixed + p["ascites"] * ascites + b[:, :1] + b[:, 1:] * middle

    return {
        "b[Intercept]": lambda t: b[:, :1],
        "b[year]": lambda t: b[:, 1:],
        "value": value,
        "value(lag=0.8)": lambda t: value(np.maximum(t - 0.8, 0)),
        "value:trt": lambda t: value(t) * subject.trt,
        "slope": slope,
        "slope:age": lambda t: slope(t) * subject.age,
        "area": lambda t: mean(t, np.inf),
        "area(window=1.5)": lambda t: mean(t, 1.5),
        "deviation": lambda t: b[:, :1] + b[:, 1:] * t,
    }


def brute_force(model, baseline, subject, visits, knots):
    marker, event = model.params_.xs("log(bili)"), model.params_.xs("death")
    t = visits.year.to_numpy()
    columns = {"Intercept": 1, "year": t, "I(year ** 2)": t**2, **visits[["ascites", "practice"]]}
    residual = np.log(visits.bili) - sum(marker[name] * x for name, x in columns.items())
    design = np.column_stack([np.ones_like(t), t])
    b, log_mass = oracle.gaussian_posterior(
        model.random_effect_cov_, design, residual.to_numpy(), marker["residual_sd"], points=33
    )
    links = link_terms(marker, subject, visits, b)
    log_baseline = {
        "exponential": lambda t: event["Intercept"] + 0 * t,
        "weibull": lambda t: oracle.log_weibull(t, event),
        "piecewise": lambda t: oracle.log_piecewise(t, event, CUTS),
        "spline": lambda t: oracle.log_spline(t, event, knots),
    }[baseline]

    def log_hazard(t):
        albumin = oracle.last_before(t, visits.year, visits.albumin)
        known = log_baseline(t) + event["age"] * subject.age + event["albumin"] * albumin
        linked = sum(event[name] * term(t) for name, term in links.items() if name in event)
        return known + linked + np.zeros((len(b), 1))

    breaks = {*t, *(t + 0.8), *(t + 1.5), *CUTS}
    log_mass = log_mass - oracle.cumulative(log_hazard, 0, subject.years, breaks)
    return logsumexp(log_mass + subject.death * log_hazard(np.array([subject.years]))[:, 0])


def assert_derivatives(model, X, y, level=3):
    """Compare the gradient, Hessian and scores with central differences, off the maximum."""
    weights, scale = np.linspace(0.5, 2, len(X)), model._model.scale
    rng = np.random.default_rng(0)
    theta = model._theta[: len(scale)] + scale @ rng.normal(0, 0.03, len(scale))
    likelihood = Likelihood(model._model, model._check(X, y, weights), None)

    def at(theta):
        for _ in range(2 * model._model.has_jumps):  # the jumps settle over successive calls
            likelihood(theta, level)
        return likelihood(theta, level, scores=True)

    with serial_blas():
        here = at(theta)
        for step in (scale @ rng.normal(size=(len(scale), 3))).T:
            above, below = at(theta + 1e-4 * step), at(theta - 1e-4 * step)
            slope, bend = (
                (above.value - below.value) / 2e-4,
                (above.gradient - below.gradient) / 2e-4,
            )
            assert here.gradient @ step == pytest.approx(slope, abs=5e-3, rel=1e-3)
            size = np.abs(bend @ scale).max()
            np.testing.assert_allclose(step @ here.hessian @ scale, bend @ scale, atol=1e-3 * size)
    np.testing.assert_allclose(weights @ here.scores @ scale, here.gradient @ scale, atol=1e-2)


@pytest.mark.parametrize("baseline", BASELINES)
@pytest.mark.parametrize("link", LINKS)
def test_every_link_and_baseline(tables, data, link, baseline):
    (visits, subjects), (X, y) = tables, data
    model = skjm.JointModelEstimator(
        MARKER, hazard="age + albumin", link=link, baseline_hazard=BASELINES[baseline]
    ).fit(X, y)
    assert model.converged_
    # The default spline has three knots here, at these quantiles of the event times.
    knots = np.quantile(y["years"][y["death"]], [0.05, 0.5, 0.95], method="inverted_cdf")
    for row in (0, 3, 4):  # an early death, a later one, and a censored patient
        subject = subjects.iloc[row]
        expected = brute_force(model, baseline, subject, visits[visits.id == subject.id], knots)
        assert model.log_likelihood(X[row : row + 1], y[row : row + 1]) == pytest.approx(
            expected, abs=2e-4
        )
    assert model.log_likelihood(X, y) == pytest.approx(model.log_likelihood_, abs=0.02)
    assert_derivatives(model, X[:40], y[:40])


@pytest.mark.parametrize("link", [*LINKS, "value + frailty"])
def test_cox_derivatives(data, link):
    options = {"hazard": "age + albumin", "link": link, "baseline_hazard": "cox", "penalty": 1}
    assert_derivatives(skjm.JointModelEstimator(MARKER, **options).fit(*data), *data)


def test_spline_trajectory_against_a_dense_grid(pbc):
    """A natural spline with 2 degrees of freedom, rebuilt here with scipy from its knots."""
    from scipy.interpolate import CubicSpline

    X, y = pbc
    spline = "cr(year, knots=[3], lower_bound=0, upper_bound=12)"
    model = skjm.JointModelEstimator(
        f"log(bili) ~ 0 + {spline}",
        random=f"0 + {spline}",
        hazard="1",
        link="value + slope",
        baseline_hazard="weibull",
    ).fit(X, y)
    basis = CubicSpline([0, 3, 12], np.eye(3), bc_type="natural")
    marker, event = model.params_.xs("log(bili)"), model.params_.xs("death")
    beta, visits = marker.to_numpy()[:3], X.visits.iloc[3].to_frame()
    design = basis(visits.year)
    residual = np.log(visits.bili).to_numpy() - design @ beta
    b, log_mass = oracle.gaussian_posterior(
        model.random_effect_cov_, design, residual, marker["residual_sd"], points=25
    )

    def log_hazard(t):
        operator = event["value"] * basis(t) + event["slope"] * basis(t, 1)
        return oracle.log_weibull(t, event) + (beta + b) @ operator.T

    stop = y["years"][3]
    log_mass += log_hazard(np.array([stop]))[:, 0] - oracle.cumulative(log_hazard, 0, stop, [3])
    assert model.log_likelihood(X[3:4], y[3:4]) == pytest.approx(logsumexp(log_mass), abs=2e-4)
    assert_derivatives(model, X[:40], y[:40])


@pytest.mark.parametrize("baseline", ["weibull", "cox"])
def test_corners_in_formulas_are_integrated_exactly(baseline):
    """A step in time is the same model as a visit-level covariate that changes then."""
    visits, subjects = skjm.datasets.load_pbc()
    visits = pd.concat([visits, subjects[["id"]].assign(year=2.3)]).eval("late = year >= 2.3")
    X, y = skjm.from_long(visits, subjects, id="id", time="year", events={"death": "years"})
    by_step, by_visit = (
        skjm.JointModelEstimator(
            f"log(bili) ~ year + year:{late}", hazard=f"age + trt:{late}", baseline_hazard=baseline
        ).fit(X, y)
        for late in ("I(year > 2.3)", "late")
    )
    assert by_step.log_likelihood_ == pytest.approx(by_visit.log_likelihood_, abs=1e-5)


def log_density(family, values, m, own):
    if family == "ordinal":
        cuts = np.array([-np.inf, 0, own["threshold[1|2]"], own["threshold[2|3]"], np.inf])
        level = values.astype(int)
        return np.log(expit(cuts[level + 1] - m) - expit(cuts[level] - m))
    if family == "censored":
        normal = stats.norm(m, own["residual_sd"])
        inside = np.where(values >= 2, normal.logsf(2), normal.logpdf(values))
        return np.where(values <= -0.3, normal.logcdf(-0.3), inside)
    if family == "negative_binomial":
        return stats.nbinom.logpmf(values, own["size"], own["size"] / (own["size"] + np.exp(m)))
    if family == "poisson":
        return stats.poisson.logpmf(values, np.exp(m))
    return stats.binom.logpmf(values, 5 if family == "binomial" else 1, expit(m))


@pytest.mark.filterwarnings("ignore:divide by zero")
@pytest.mark.parametrize("family", list(FAMILIES)[1:])
def test_every_family(family):
    X, y, _ = study(200, 1, families=[family])
    marker = skjm.Marker("y0 ~ t + x", family=FAMILIES[family])
    model = skjm.JointModelEstimator(marker, hazard="x", baseline_hazard="weibull").fit(X, y)
    own, event = model.params_.xs("y0"), model.params_.xs("death")
    b, prior = oracle.grid(model.random_effect_cov_, points=161)
    for row in range(3):
        visits, x, (died, stop) = X.visits.iloc[row].to_frame(), X.x.iloc[row], y[row]

        def m(t, x=x):
            return own["Intercept"] + own["x"] * x + b[:, :1] + (own["t"] + b[:, 1:]) * t

        def log_hazard(t, x=x):
            return oracle.log_weibull(t, event) + event["x"] * x + event["value"] * m(t)

        seen = log_density(family, visits.y0.to_numpy(), m(visits.t.to_numpy()), own).sum(axis=1)
        alive = prior + seen - oracle.cumulative(log_hazard, 0, stop)
        expected = logsumexp(alive + died * log_hazard(np.array([stop]))[:, 0])
        assert model.log_likelihood(X[row : row + 1], y[row : row + 1]) == pytest.approx(
            expected, abs=5e-4
        )
        later = m(np.array([stop + 1]))[:, 0]
        mean = {
            "censored": later,
            "ordinal": expit(later[:, None] - np.append(0, own.filter(like="threshold"))).sum(
                axis=1
            ),
            "bernoulli": expit(later),
            "binomial": expit(later),
        }.get(family, np.exp(later))
        predicted = model.predict_marker(
            X[row : row + 1], [stop + 1], landmark=stop
        ).estimate.item()
        assert predicted == pytest.approx(oracle.average(alive, mean), rel=1e-3, abs=1e-3)
    assert_derivatives(model, X[:50], y[:50])


@pytest.mark.parametrize("clock", ["forward", "reset"])
def test_illness_death_with_delayed_entry(clock):
    visits, subjects = skjm.datasets.make_cohort(1200, withdrawal=0, random_state=3)
    subjects["entry"] = np.random.default_rng(0).uniform(0.5, 2, len(subjects))
    subjects = subjects[subjects.entry < subjects.dementia_time]
    events = {"dementia": "dementia_time", "death": "death_time"}
    visits = visits[visits.id.isin(subjects.id)]
    X, y = skjm.from_long(visits, subjects, id="id", time="t", events=events, entry="entry")
    structure = [
        skjm.Transition("dementia", censored_by="death"),
        skjm.Transition("death", censored_by="dementia"),
        skjm.Transition("death", after="dementia", clock=clock),
    ]
    model = skjm.JointModelEstimator(
        "cognition ~ t",
        hazard="age",
        link="deviation",
        baseline_hazard="weibull",
        structure=structure,
        origin=0.7,
    ).fit(X, y)
    marker = model.params_.xs("cognition")

    def log_hazard(name, b, age, zero=0):
        p = model.params_.xs(name)
        return lambda t: (
            oracle.log_weibull(np.maximum(t - zero, 1e-16), p)
            + p["age"] * age
            + p["deviation"] * (b[:, :1] + b[:, 1:] * t)
        )

    def healthy(b, age, start, stop):
        return -sum(oracle.cumulative(log_hazard(n, b, age), start, stop) for n in events)

    for row in np.unique(2 * y["dementia"] + y["death"], return_index=True)[1]:
        (ill, onset, died, end, entry), age = y[row], X.age.iloc[row]
        own, origin = X.visits.iloc[row].to_frame(), min(0.7, entry)
        design = np.column_stack([np.ones(len(own)), own.t])
        residual = own.cognition.to_numpy() - design @ marker[["Intercept", "t"]]
        b, log_mass = oracle.gaussian_posterior(
            model.random_effect_cov_, design, residual, marker["residual_sd"]
        )
        log_mass += healthy(b, age, origin, onset)
        last = log_hazard("death", b, age)
        if ill:
            last = log_hazard("dementia->death", b, age, onset if clock == "reset" else 0)
            log_mass += log_hazard("dementia", b, age)(np.array([onset]))[:, 0]
            log_mass -= oracle.cumulative(last, onset, end)
        log_mass += died * last(np.array([end]))[:, 0]
        b, prior = oracle.grid(model.random_effect_cov_)
        expected = logsumexp(log_mass) - logsumexp(prior + healthy(b, age, origin, entry))
        assert model.log_likelihood(X[row : row + 1], y[row : row + 1]) == pytest.approx(
            expected, abs=3e-4
        )
    assert_derivatives(model, X[:80], y[:80])
    assert_derivatives(model.set_params(baseline_hazard="cox").fit(X, y), X[:200], y[:200])


@pytest.mark.parametrize("pattern", ["full", "by_marker", "diagonal"])
def test_several_markers_and_a_frailty(pattern):
    """Three random intercepts' worth of grid: two markers and the frailty."""
    X, y, _ = study(400, 2, families=["gaussian"] * 2, link=0.4, frailty={"a": 1.0, "b": 0.5})
    model = skjm.JointModelEstimator(
        ["y0 ~ t", "y1 ~ t"],
        random="1",
        hazard="x",
        link="value + frailty",
        baseline_hazard="exponential",
        random_covariance=pattern,
        structure=[skjm.Transition("a"), skjm.Transition("b")],
    ).fit(X, y)
    assert (model.random_effect_cov_.iloc[0, 1] == 0) == (pattern != "full")
    p, visits, x = model.params_, X.visits.iloc[0].to_frame(), X.x.iloc[0]
    t = visits.t.to_numpy()
    sd = np.repeat([p[name, "residual_sd"] for name in ("y0", "y1")], len(t))
    residual = np.concatenate([visits[n] - p[n, "Intercept"] - p[n, "t"] * t for n in ("y0", "y1")])
    design = np.repeat(np.eye(2, 3), len(t), axis=0)
    b, log_mass = oracle.gaussian_posterior(
        model.random_effect_cov_, design / sd[:, None], residual / sd, 1.0, points=31
    )
    for name in "ab":

        def log_hazard(t, name=name):
            values = [
                p[name, f"value(y{j})"]
                * (p[f"y{j}", "Intercept"] + p[f"y{j}", "t"] * t + b[:, [j]])
                for j in (0, 1)
            ]
            return (
                p[name, "Intercept"]
                + p[name, "x"] * x
                + sum(values)
                + p[name, "frailty"] * b[:, 2:]
            )

        stop = y[f"{name}_time"][:1]
        log_mass += y[name][0] * log_hazard(stop)[:, 0] - oracle.cumulative(log_hazard, 0, stop[0])
    expected = logsumexp(log_mass) - np.log(sd).sum()
    assert model.log_likelihood(X[:1], y[:1]) == pytest.approx(expected, abs=3e-4)
    assert_derivatives(model.set_params(random="auto").fit(X, y), X[:50], y[:50])


def test_likelihood_at_given_parameters(pbc, pbc_model):
    """With the link set to zero, the likelihood is a multivariate normal times a Weibull."""
    X, y = pbc[0][3:4], pbc[1][3:4]
    given = {
        ("death", "value"): 0,
        ("death", "log_shape"): -0.9,
        ("random effects", "var(year)"): 0.1,
    }
    p, visits = pbc_model.params_.copy(), X.visits.iloc[0].to_frame()
    p[list(given)] = list(given.values())
    design = np.column_stack([np.ones(len(visits)), visits.year])
    spread = p.xs("random effects").to_numpy()[[0, 1, 1, 2]].reshape(2, 2)
    covariance = design @ spread @ design.T + p["log(bili)", "residual_sd"] ** 2 * np.eye(
        len(visits)
    )
    normal = stats.multivariate_normal(design @ p.iloc[:2], covariance)
    rate = np.exp(
        p["death", "Intercept"] + p["death", "trt"] * X.trt + p["death", "age"] * X.age
    ).item()
    weibull = stats.weibull_min(np.exp(-0.9), scale=rate ** -np.exp(0.9))
    expected = normal.logpdf(np.log(visits.bili)) + weibull.logpdf(y["years"][0])
    assert pbc_model.log_likelihood(X, y, params=given) == pytest.approx(expected, abs=1e-6)
