"""Pattern-mixture sensitivity analysis by multiple imputation."""

from __future__ import annotations

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted
from tqdm.auto import tqdm

from skjm._data.cohort import Cohort, check_cohort
from skjm._data.messages import count, refuse, require_known
from skjm._data.tables import as_listed
from skjm._engine.inference import check_level
from skjm._engine.workers import quiet, spread
from skjm._estimators.base import RegressionEstimator
from skjm._estimators.missingness import Missingness, assume, get_missingness
from skjm._estimators.summary import Summary
from skjm._model.formula import variables
from skjm._model.markers import parse_markers
from skjm._model.schedule import listed
from skjm._typing import Floats, Seed
from skjm.sensitivity._base import (
    SensitivityEstimator,
    base_model,
    require_likelihood,
)
from skjm.sensitivity._draw import Draw, seeds
from skjm.sensitivity._grid import expand
from skjm.sensitivity._pooling import pool
from skjm.sensitivity._refit import Analysis, Refit
from skjm.sensitivity._scenario_base import Sum
from skjm.sensitivity._unseen import Imputer, as_data

MOST_COUNTED = 1_000_000  # subjects, where weights count them


class PatternMixtureSensitivity(SensitivityEstimator):
    """Estimates under scenarios in which unseen values differ from what a model expects (MNAR).

    The values that were due but not observed are drawn from the fitted model, changed by each
    scenario, analysed, and pooled by Rubin's rules. Observed values never change, and all
    scenarios share their random draws.

    Parameters
    ----------
    estimator : LMMEstimator or JointModelEstimator, or a pipeline that ends in one
        The imputation model. Scenarios name the columns that it sees.
    scenarios : scenario, or a list of them
        Such as ``[Neutral(), Shift([-1, -2])]``. ``predict`` and ``score`` use the first.
    schedule : list of float, DataFrame or Schedule
        The planned visits.
    terminal : str or list of str
        The events after which nothing is imputed; required if there is a ``y``. With ``[]``,
        values are imputed after death, for a cohort that does not die.
    targets : list or dict, optional
        Terms or contrasts of the analysis, as for ``contrast``. By default, the markers' terms.
    n_imputations : int, default=20
    analysis : LMMEstimator, GEEEstimator or JointModelEstimator, optional
        The model for the completed data. By default, the imputation model again.
    analysis_visits : float or list of float, optional
        The planned times that ``analysis`` is restricted to, such as a trial's last visit.
    bounds : (low, high), or a dict of them by marker, optional
        The possible values of the formula's left side. Imputed values outside them are counted
        and left as they are.
    level : float, default=0.95
        The intervals' coverage.
    random_state : int or Generator, default=0
    n_jobs : int, optional
        Workers for the imputations, on joblib's current backend. The result does not depend on it.
    verbose : bool, default=False
        Whether to show a progress bar.

    Attributes
    ----------
    results_ : DataFrame
        Indexed by (scenario, target): the columns of :func:`pool`; ``n_changed`` values;
        ``n_failed`` refits, which are left out; and the mean number of imputed values outside the
        bounds (``n_impossible``) and outside the observed range (``n_extreme``).
    estimator_ : estimator
        The fitted imputation model.
    n_imputed_ : int
        The number of values in each imputation.
    converged_ : bool
        Whether every refit converged.
    missingness_ : Missingness

    Examples
    --------
    >>> import skjm
    >>> from skjm.sensitivity import PatternMixtureSensitivity, Shift
    >>> X, y = skjm.from_long(
    ...     *skjm.datasets.load_pbc(), id="id", time="year", events={"death": "years"}
    ... )
    >>> analysis = PatternMixtureSensitivity(
    ...     skjm.LMMEstimator("log(bili) ~ year"), scenarios=Shift([0, 1]),
    ...     schedule=range(11), terminal="death", targets=["year"], n_imputations=5,
    ... ).fit(X, y)
    >>> analysis.results_["estimate"].round(2).tolist()
    [0.18, 0.25]
    """

    def __init__(
        self,
        estimator: Any,
        *,
        scenarios: Any,
        schedule: Any,
        terminal: Any = None,
        targets: Any = None,
        n_imputations: int = 20,
        analysis: Any = None,
        analysis_visits: Any = None,
        bounds: Any = None,
        level: float = 0.95,
        random_state: Seed = 0,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.estimator = estimator
        self.scenarios = scenarios
        self.schedule = schedule
        self.terminal = terminal
        self.targets = targets
        self.n_imputations = n_imputations
        self.analysis = analysis
        self.analysis_visits = analysis_visits
        self.bounds = bounds
        self.level = level
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: pd.DataFrame, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the imputation model, and analyse every scenario.

        Parameters
        ----------
        X, y
            From :func:`~skjm.from_long`.
        sample_weight : array of shape (n_subjects,), optional
            A weight of 2 counts a subject twice, and imputes it twice; such weights must be whole
            numbers. Under ``standard_errors="sampling"`` each subject is imputed once.
        """
        check_level(self.level)
        require_likelihood(self.estimator)
        if not isinstance(self.analysis, RegressionEstimator | None):
            raise TypeError(
                "analysis must be an LMMEstimator, GEEEstimator or JointModelEstimator."
            )
        scenarios, self._sweeps = expand(self.scenarios)
        each_seed = seeds(self.n_imputations, self.random_state)
        task = self._prepare(scenarios, *self._fit_base(X, y, sample_weight), y, sample_weight)
        first = Draw(task.imputer, each_seed[0])
        changed = task.check(first)
        with quiet():
            running = spread(Analysis.run, task, each_seed, self.n_jobs)
            done = dict(tqdm(running, "Imputations", len(each_seed), disable=not self.verbose))
        by_scenario = zip(*(done[j] for j in range(len(done))), strict=True)
        alerts = self._record(dict(zip(scenarios, by_scenario, strict=True)), changed)
        self.n_imputed_, self._n_left_out = sum(map(len, first.values)), task.imputer.n_left_out
        self._record_outcome(X, alerts)
        return self

    def _prepare(
        self, scenarios: dict[str, Sum], base: Any, X: Any, y: Any, sample_weight: Any
    ) -> Analysis:
        cohort, covariates, occasions = check_cohort(X, y, sample_weight), [], None
        if sample_weight is not None:
            cohort = _one_row_each(cohort, base, self.analysis)
        if self.analysis is not None:
            terms = [term for m in parse_markers(self.analysis.marker, "0") for term in m.fixed]
            covariates = [name for name in variables(terms, cohort) if cohort.is_visit_level(name)]
        imputer = Imputer(
            base,
            (*as_data(cohort), cohort.weights),
            self.schedule,
            self.terminal,
            covariates=covariates,
            as_fitted=self.analysis is None,
        )
        if self.analysis_visits is not None:
            if self.analysis is None:
                raise ValueError("analysis_visits= restricts another model. Give analysis= too.")
            wanted = np.array(listed(self.analysis_visits), np.float64)
            matches = np.isclose(imputer.plan.time[:, None], wanted, rtol=1e-9, atol=0)
            for time in wanted[~matches.any(axis=0)]:
                require_known("planned time", float(time), np.unique(imputer.plan.time).tolist())
            occasions = matches.any(axis=1)
        limits = _limits(self.bounds, imputer)
        return Analysis(imputer, scenarios, self.analysis, occasions, self.targets, limits)

    def _record(self, refits: Mapping[str, tuple[Refit, ...]], changed: list[int]) -> list[str]:
        """Pool the refits, and return a message for each scenario in which some failed."""
        tables: dict[str, pd.DataFrame] = {}
        alerts = []
        for (name, each), n_changed in zip(refits.items(), changed, strict=True):
            good = [refit.table for refit in each if refit.table is not None]
            if n_failed := len(each) - len(good):
                reason = next(refit.failure for refit in each if refit.failure)
                message = f"Under {name!r}, {n_failed} of {len(each)} refits failed: {reason}"
                if len(good) < 2 and not tables:
                    raise ValueError(message)
                alerts.append(message)
            table = (
                pool(good, self.level) if len(good) > 1 else next(iter(tables.values())) * np.nan
            )
            impossible, extreme = np.mean([refit.outside for refit in each], axis=0)
            tables[name] = table.assign(
                n_changed=n_changed,
                n_failed=n_failed,
                n_impossible=np.nan if self.bounds is None else impossible,
                n_extreme=extreme,
            )
        self.results_ = as_listed(pd.concat(tables, names=["scenario", "target"]))
        fits = [refit.estimator for refit in next(iter(refits.values())) if refit.table is not None]
        self._tables, self._pooled = [fit.coef_table() for fit in fits], _average(fits)
        return alerts

    def coef_table(self, level: float = 0.95) -> pd.DataFrame:
        """Return all the analysis's coefficients under the first scenario, as :func:`pool` does."""
        check_is_fitted(self)
        return pool(self._tables, level)

    def predict(self, X: pd.DataFrame, **options: Any) -> Floats:
        """Return the analysis model's prediction, at the first scenario's pooled parameters.

        ``options``, such as ``landmark`` and ``window``, are passed to it.
        """
        check_is_fitted(self)
        return self._pooled.predict(base_model(self.estimator_, X)[1], **options)

    def score(
        self, X: pd.DataFrame, y: Any = None, sample_weight: Any = None, **options: Any
    ) -> float:
        """Return the analysis model's score, at the first scenario's pooled parameters.

        It measures the fit to observed data, which cannot tell one scenario's truth from another's.
        """
        check_is_fitted(self)
        X = base_model(self.estimator_, X)[1]
        return float(self._pooled.score(X, y, sample_weight, **options))

    def summary(self) -> Summary:
        """Return the results and any tipping points, as text or HTML."""
        check_is_fitted(self)
        facts = [f"{self.n_imputations:,} imputations of {count(self.n_imputed_, 'missing value')}"]
        if self._n_left_out:
            facts.append(f"Left out, as by the model: {count(self._n_left_out, 'late visit')}")
        columns, notes = ["monte_carlo_error", "n_changed"], []
        if (impossible := self.results_["n_impossible"]).max() > 0:
            columns.append("n_impossible")
            notes.append(
                "n_impossible is the mean number of imputed values outside the bounds. It is "
                f"largest under {impossible.idxmax()[0]!r}."
            )
        return self._summary("Pattern-mixture scenarios", facts, columns, notes)

    def _missingness(self) -> Missingness:
        base = get_missingness(getattr(self, "estimator_", self.estimator))
        estimand = base.estimand
        if self.analysis is not None:
            name = type(self.analysis).__name__
            estimand = f"what {name} would, had every visit that was due been observed"
        neutral = all(scenario._is_neutral for scenario in expand(self.scenarios)[0].values())
        departure = (
            f"the unobserved values themselves, which depart from those of the {base.assumption} "
            "model as each scenario states"
        )
        record = (
            assume(base.assumption, "Multiple imputation", base.conditioned_on, estimand)
            if neutral
            else assume("MNAR", "The pattern-mixture analysis", departure, estimand)
        )
        if self.analysis is None or self.terminal is None or not listed(self.terminal):
            return record
        caveat = (
            f" Nothing is imputed after a terminal event, and the analysis treats that loss as "
            f"{get_missingness(self.analysis).assumption}"
        )
        if base.assumption == "XMAR" != get_missingness(self.analysis).assumption:
            caveat += ", which brings back attrition bias that the joint model removes"
        return replace(record, statement=f"{record.statement}{caveat}.")


def _one_row_each(cohort: Cohort, base: Any, analysis: Any) -> Cohort:
    """List a subject as often as its weight counts it: each copy has unseen values of its own."""
    sampled = base.standard_errors == "sampling"
    if analysis is not None and (analysis.standard_errors == "sampling") != sampled:
        raise ValueError(
            "One of estimator and analysis reads the weights as counts, and the other as sampling "
            "weights. Give standard_errors='sampling' to both or to neither."
        )
    if sampled:
        return cohort
    cure = "If these are sampling weights, give the estimator standard_errors='sampling'."
    problem = "sample_weight counts subjects, but is not a whole number"
    refuse(cohort.weights % 1 > 0, cohort.ids, problem, cure)
    if (total := cohort.weights.sum()) > max(MOST_COUNTED, len(cohort)):
        raise ValueError(
            f"sample_weight counts {total:,.0f} subjects, and the limit is {MOST_COUNTED:,}. {cure}"
        )
    repeated = cohort.take(np.repeat(np.arange(len(cohort)), cohort.weights.astype(int)))
    return replace(repeated, weights=np.ones(len(repeated)))


def _limits(bounds: Any, imputer: Imputer) -> Floats:
    """Return each marker's possible range and its observed one."""
    names = [marker.name for marker in imputer.markers]
    bounds = bounds if isinstance(bounds, Mapping) else dict.fromkeys(names, bounds)
    for name in bounds:
        require_known("marker in bounds", name, names)
    limits = []
    for marker in imputer.markers:
        given, seen = bounds.get(marker.name), marker.observe(imputer.known).values
        pair = np.array([None, None] if given is None else given, np.float64)
        if pair.shape != (2,) or pair[0] >= pair[1]:
            raise ValueError(f"bounds must be (low, high), with None for no limit, not {given!r}.")
        limits.append([pair, [seen.min(), seen.max()]])
    return np.array(limits)


def _average(fits: list[Any]) -> Any:
    """Return a copy of a fit that predicts from the mean of the fits' parameters."""
    pooled, params = copy(fits[0]), sum(fit.params_ for fit in fits) / len(fits)
    pooled._estimates = replace(pooled._estimates, values=np.asarray(params))
    if hasattr(pooled, "_theta"):
        pooled._theta = pooled._model.absorb(params, np.mean([fit._theta for fit in fits], axis=0))
    return pooled
