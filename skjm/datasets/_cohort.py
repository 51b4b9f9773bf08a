"""A simulated cohort in the image of ARIC: smoking, cognition, dementia and death."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import Bunch

from skjm._typing import Floats, Seed

MOST_SUBJECTS = 10_000_000
_SCHEDULE = np.array([0.0, 0.6, 2.1, 2.6, 2.8, 3.1])
_MARKER = {
    "Intercept": 0.1,
    "t": -0.43,
    "current": -0.15,
    "former": 0.0,
    "age": -0.25,
    "male": -0.15,
    "t:current": -0.02,
    "t:former": -0.01,
}
_RESIDUAL_SD = 0.35
_COVARIANCE = np.array([[0.50**2, 0.01], [0.01, 0.19**2]])
# Weibull shape and log rate; hazard ratios of current and former smoking; log hazard ratios of
# age and male sex; hazard ratios per SD of the random intercept and slope.
_HAZARDS = {
    "dementia": (8.0, -9.2, 3.05, 1.18, 1.7, 0.0, 0.77, 0.10),
    "death": (3.5, -4.45, 2.57, 1.23, 1.0, 0.45, 0.94, 0.39),
    "dementia->death": (4.0, -4.6, 1.88, 1.17, 0.6, 0.3, 1.29, 0.21),
}
_COVARIATES = ["current", "former", "age", "male"]


def make_cohort(
    n_subjects: int = 13_180,
    *,
    practice: float = 0.05,
    withdrawal: float = 0.08,
    return_truth: bool = False,
    random_state: Seed = None,
) -> Any:
    """Simulate 32 years of a study of smoking and cognitive decline.

    Cognition follows ``cognition ~ t * (current + former) + age + male + practice`` with a random
    intercept and slope, which also drive an illness-death model of dementia and death. The
    effects of smoking and time, the random effects and their links are the ARIC estimates in the
    commentary "Smoking hot joint models for attrition bias: XMAR-ks the spot" (American Journal
    of Epidemiology); the other values are chosen to resemble that study.

    Visits fall near 0, 0.6, 2.1, 2.6, 2.8 and 3.1 decades. One in five after the first is missed
    at random, and none is attended after withdrawal, dementia or death. Dementia and death stay
    under surveillance after withdrawal.

    Parameters
    ----------
    n_subjects : int, default=13180
    practice : float, default=0.05
        The gain in cognition for each earlier test.
    withdrawal : float, default=0.08
        The rate of withdrawal per decade, which is unrelated to cognition.
    return_truth : bool, default=False
    random_state : int or Generator, optional

    Returns
    -------
    visits : DataFrame
        ``id``, ``t`` (decades), ``cognition`` and ``practice``, the number of earlier tests.
    subjects : DataFrame
        ``id``, ``smoking``, its 0/1 columns ``current`` and ``former``, ``age`` (decades from the
        mean), ``male``, and an indicator and a ``_time`` for ``dementia``, ``death`` and
        ``withdrawal``.
    truth : Bunch
        Only with ``return_truth``. ``params`` is keyed like the ``params_`` of the Weibull
        illness-death model with ``link="random_effects"``; ``random_effects`` is by id; and
        ``visits`` has every scheduled visit as it would be without attrition, with
        ``observed`` and ``alive``.

    Examples
    --------
    >>> from skjm.datasets import make_cohort
    >>> visits, subjects = make_cohort(500, random_state=0)
    >>> list(visits.columns), len(subjects)
    (['id', 't', 'cognition', 'practice'], 500)
    """
    if not 1 <= n_subjects <= MOST_SUBJECTS or not withdrawal >= 0:
        raise ValueError(f"n_subjects must be 1 to {MOST_SUBJECTS:,}, and withdrawal not negative.")
    rng, params = np.random.default_rng(random_state), _true_parameters(practice)
    code = rng.choice(3, n_subjects, p=[0.41, 0.37, 0.22])
    subjects = pd.DataFrame(
        {
            "id": np.arange(1, n_subjects + 1),
            "smoking": pd.Categorical.from_codes(code, ["never", "former", "current"]),
            "current": (code == 2).astype(int),
            "former": (code == 1).astype(int),
            "age": rng.uniform(-0.95, 0.95, n_subjects),
            "male": (rng.random(n_subjects) < 0.45).astype(int),
        }
    )
    effects = rng.standard_normal((n_subjects, 2)) @ np.linalg.cholesky(_COVARIANCE).T
    subjects = subjects.assign(**_events(subjects, effects, params, withdrawal, rng))
    complete = _visits(subjects, effects, practice, rng)
    visits = complete.loc[complete.observed, ["id", "t", "cognition", "practice"]]
    tables = visits.reset_index(drop=True), subjects
    if not return_truth:
        return tables
    by_id = pd.DataFrame(effects, subjects.id, ["Intercept", "t"])
    return *tables, Bunch(params=params, random_effects=by_id, visits=complete)


def _true_parameters(practice: float) -> pd.Series:
    marker = {**_MARKER, "practice": practice, "residual_sd": _RESIDUAL_SD}
    values = {("cognition", term): value for term, value in marker.items()}
    sd = np.sqrt(np.diag(_COVARIANCE))
    terms = ["Intercept", "log_shape", *_COVARIATES, "b[Intercept]", "b[t]"]
    for name, (shape, log_rate, current, former, age, male, *per_sd) in _HAZARDS.items():
        logs = [log_rate, *np.log([shape, current, former]), age, male, *np.log(per_sd) / sd]
        values.update({(name, term): value for term, value in zip(terms, logs, strict=True)})
    entries = zip(
        ["var(Intercept)", "cov(Intercept, t)", "var(t)"], _COVARIANCE.flat[[0, 1, 3]], strict=True
    )
    values.update({("random effects", term): value for term, value in entries})
    return pd.Series(values, name="truth").rename_axis(["submodel", "term"])


def _events(
    subjects: pd.DataFrame, effects: Floats, params: pd.Series, rate: float, rng: Any
) -> dict[str, Any]:
    n = len(subjects)
    predictors = np.column_stack([subjects[_COVARIATES], effects])

    def draw(name: str, start: Any) -> Floats:
        log_rate, log_shape, *coefficients = params.xs(name)
        shape, exposure = np.exp(log_shape), rng.exponential(size=n)
        return (start**shape + exposure / np.exp(log_rate + predictors @ coefficients)) ** (
            1 / shape
        )

    end = rng.uniform(3.0, 3.2, n)
    dementia, death = draw("dementia", 0.0), draw("death", 0.0)
    death = np.where(dementia < death, draw("dementia->death", dementia), death)
    withdrawal, last = rng.exponential(size=n) / max(rate, 1e-300), np.minimum(death, end)
    columns = {}
    for name, time in {"dementia": dementia, "death": death, "withdrawal": withdrawal}.items():
        columns[name], columns[f"{name}_time"] = (time <= last).astype(int), np.minimum(time, last)
    return columns


def _visits(subjects: pd.DataFrame, effects: Floats, practice: float, rng: Any) -> pd.DataFrame:
    shape = len(subjects), len(_SCHEDULE)
    t = _SCHEDULE + rng.uniform(-0.05, 0.05, shape) * (_SCHEDULE > 0)
    stop = np.minimum(subjects.dementia_time, subjects.withdrawal_time).to_numpy()[:, None]
    willing = (rng.random(shape) > 0.2) | (t == 0)
    observed, earlier = willing & (t <= stop), np.cumsum(willing, axis=1) - willing
    level = _MARKER["Intercept"] + sum(_MARKER[name] * subjects[name] for name in _COVARIATES)
    slope = _MARKER["t"] + sum(_MARKER[f"t:{name}"] * subjects[name] for name in _COVARIATES[:2])
    lines = np.column_stack([level, slope]) + effects
    cognition = (
        lines[:, :1] + lines[:, 1:] * t + practice * earlier + rng.normal(0, _RESIDUAL_SD, shape)
    )
    dead = subjects.death_time.where(subjects.death == 1, np.inf).to_numpy()[:, None] < t
    columns = {
        "t": t,
        "cognition": cognition,
        "practice": earlier,
        "observed": observed,
        "alive": ~dead,
    }
    ids = np.repeat(subjects.id.to_numpy(), shape[1])
    return pd.DataFrame({"id": ids, **{name: cells.ravel() for name, cells in columns.items()}})
