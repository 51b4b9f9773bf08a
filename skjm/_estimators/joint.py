"""The joint model of markers and events."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from skjm._data.cohort import Cohort, check_cohort
from skjm._data.messages import count, require_known
from skjm._engine.findings import Finding, judge, unlikely_entry, weak_links
from skjm._engine.fit import Optimum, fit
from skjm._engine.inference import STANDARD_ERRORS, sandwich, wald_table
from skjm._engine.intervals import profile_intervals
from skjm._engine.likelihood import Likelihood
from skjm._engine.threads import serial_blas
from skjm._estimators.missingness import SUBJECT_SPECIFIC, Missingness, assume
from skjm._estimators.risk import RiskPredictor
from skjm._estimators.weights import training_cohort
from skjm._model.formula import parse_terms, variables
from skjm._model.hazard import HazardOptions
from skjm._model.late_visits import drop_late_visits
from skjm._model.links import parse_link, shares_effects
from skjm._model.markers import parse_markers
from skjm._model.model import Model
from skjm._model.transitions import Transition, check_follow_up, expand_structure, tie_notes
from skjm._typing import Floats


class JointModelEstimator(RiskPredictor):
    """Joint model of repeated measurements and event times, by exact maximum likelihood.

    With a link, it is valid if attrition depends on unobserved values only through the random
    effects (XMAR). ``hazard``, ``link``, ``baseline_hazard`` and ``strata`` also take a dict with
    an entry for each transition.

    Parameters
    ----------
    marker : str, Marker, or a list of them
        A formula over subject and visit columns, such as ``"log(bili) ~ year"``.
    hazard : str
        The hazard's covariates. ``"1"`` is none and ``"."`` is every subject-level column. A
        visit-level column, a marker included, has its last observed value.
    random : str, default="auto"
        The random effects' formula. ``"auto"`` is an intercept and linear time; ``"0"`` is none.
    link : str, default="value"
        ``"none"``, or a sum of ``value``, ``slope``, ``area``, ``deviation``, ``intercept``,
        ``random_effects`` and ``frailty``.
        A term may name a marker, ``value(albumin)``; take an option,
        ``value(lag=1)`` or ``area(window=2)``; and interact with covariates, ``value:trt``.
    baseline_hazard : str or object, default="spline"
        ``"spline"``, ``"weibull"``, ``"exponential"``, ``"piecewise"``, ``"cox"``, a
        :class:`SplineBaseline` or a :class:`PiecewiseBaseline`.
    structure : str or list of Transition, optional
        ``"composite"``, ``"competing"``, ``"illness-death"`` or ``"marginal"``; the last two
        need the illness first in ``y`` and death second. Required if any subject has two events.
    strata : str, optional
        A subject-level column, each level of which has its own baseline.
    origin : {"first_entry", "own_entry"} or float, optional
        Required with delayed entry: the estimates describe people event-free at this time.
    late_visits : {"raise", "drop", "keep"}, default="raise"
        What to do with marker values after follow-up has ended. Values between an event that
        ends the modelled process and the end of follow-up are left out, except under ``"keep"``.
    random_covariance : {"full", "by_marker", "diagonal"}, default="full"
        Which random effects may be correlated.
    penalty : float, default=0
        A ridge penalty: ``penalty / 2`` times the sum of squares of the hazards' covariate and
        link coefficients, each per standard deviation of its term, is taken off the
        log-likelihood. Standard errors are then those of the penalised likelihood.
    standard_errors : {"information", "sandwich", "sampling"}, default="information"
        From the observed information, or robust with weights read as counts of subjects or as
        sampling weights. Those are rescaled to a mean of one.
    landmark, window : float, optional
        Defaults for :meth:`predict` and :meth:`score`.
    event : str, optional
        The event to predict. By default, any.
    n_jobs : int, optional
        Threads. The result does not depend on it.
    verbose : bool, default=False
        Whether to show progress.

    Attributes
    ----------
    params_ : Series
        Every parameter, indexed by (submodel, term).
    random_effect_cov_ : DataFrame
    residual_sd_ : Series
        By marker.
    log_likelihood_, aic_, bic_ : float
        BIC counts subjects.
    n_parameters_ : float
        What AIC and BIC charge for: no jumps of a Cox baseline, and less under a penalty.
    quadrature_error_ : named tuple
        How far the last refinement moved an ``estimate`` (in standard errors), an ``se``
        (relatively) and the ``log_likelihood``.
    converged_ : bool
    findings_ : list of (kind, message)
    missingness_ : Missingness
    unique_times_ : ndarray
        The default grid of :meth:`predict_survival_function`.

    Examples
    --------
    >>> import skjm
    >>> tables = skjm.datasets.load_pbc()
    >>> X, y = skjm.from_long(*tables, id="id", time="year", events={"death": "years"})
    >>> model = skjm.JointModelEstimator(
    ...     "log(bili) ~ year", hazard="trt + age", baseline_hazard="weibull"
    ... ).fit(X, y)
    >>> model.predict(X.loc[[2, 4]], landmark=5, window=3).round(2)
    array([0.26, 0.49])
    """

    _level: int  # of refinement, at which the fit ended

    def __init__(
        self,
        marker: Any,
        *,
        hazard: Any,
        random: str = "auto",
        link: Any = "value",
        baseline_hazard: Any = "spline",
        structure: Any = None,
        strata: Any = None,
        origin: Any = None,
        late_visits: str = "raise",
        random_covariance: str = "full",
        penalty: float = 0.0,
        standard_errors: str = "information",
        landmark: Any = None,
        window: Any = None,
        event: str | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.marker = marker
        self.hazard = hazard
        self.random = random
        self.link = link
        self.baseline_hazard = baseline_hazard
        self.structure = structure
        self.strata = strata
        self.origin = origin
        self.late_visits = late_visits
        self.random_covariance = random_covariance
        self.penalty = penalty
        self.standard_errors = standard_errors
        self.landmark = landmark
        self.window = window
        self.event = event
        self.n_jobs = n_jobs
        self.verbose = verbose

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def fit(
        self,
        X: pd.DataFrame,
        y: Any,
        sample_weight: Any = None,
        *,
        start: Mapping[tuple[str, str], float] | None = None,
    ) -> Self:
        """Fit the model.

        Parameters
        ----------
        X, y
            From :func:`from_long`.
        sample_weight : array of shape (n_subjects,), optional
            A weight of 2 counts a subject twice.
        start : Series or dict, optional
            Starting values, keyed like ``params_``.
        """
        return self._fit(X, y, sample_weight, start)

    def _fit(
        self, X: Any, y: Any, sample_weight: Any, start: Any, like: Self | None = None
    ) -> Self:
        """Fit; with the levels and knots of a model ``like`` this one, if it is given."""
        require_known("standard_errors", self.standard_errors, STANDARD_ERRORS)
        cohort = training_cohort(X, y, sample_weight, self.standard_errors, needs_outcome=True)
        transitions = expand_structure(self.structure, cohort.events, cohort.ids)
        cohort, notes = self._in_process(cohort, transitions)
        with serial_blas(), self._progress() as progress:
            model = self._specify(cohort, transitions) if like is None else like._model
            likelihood = Likelihood(model, cohort, self.n_jobs)
            optimum = fit(likelihood, start, progress, 0 if like is None else like._level - 1)
            covariance = self._parameter_covariance(likelihood, optimum)
            findings, unreliable = judge(model, optimum, len(cohort))
            findings += weak_links(model, optimum, cohort) + unlikely_entry(likelihood, optimum)
        findings += [
            Finding("data", note) for note in notes + tie_notes(transitions, cohort.events)
        ]
        self.quadrature_error_, self._level = optimum.error, optimum.level or 0
        self._record_input(X)
        self._record_follow_up(model, cohort)
        self._record_fit(likelihood, optimum, covariance, findings, unreliable)
        return self

    def _in_process(
        self, cohort: Cohort, transitions: list[Transition]
    ) -> tuple[Cohort, list[str]]:
        check_follow_up(transitions, cohort)
        markers = parse_markers(self.marker, self.random)
        return drop_late_visits(cohort, markers, transitions, self.late_visits)

    def _check(self, X: Any, y: Any, sample_weight: Any) -> Cohort:
        cohort = self._model.require_events(check_cohort(X, y, sample_weight, needs_outcome=True))
        return self._in_process(cohort, self._model.transitions)[0]

    def _specify(self, cohort: Cohort, transitions: list[Transition]) -> Model:
        labels = [transition.label for transition in transitions]
        columns = [
            _by_transition(name, getattr(self, name), labels) for name in HazardOptions._fields
        ]
        options = [HazardOptions(*each) for each in zip(*columns, strict=True)]
        markers = parse_markers(self.marker, self.random)
        hazards = list(zip(transitions, options, strict=True))
        if not (isinstance(self.penalty, Real) and 0 <= float(self.penalty) < np.inf):
            raise ValueError(f"penalty must be a number from zero up, not {self.penalty!r}.")
        model = Model(cohort, markers, self.random_covariance, hazards, self.origin, self.penalty)
        model.event_named(self.event)
        return model

    def _variables(self, cohort: Cohort) -> list[str]:
        """Return the columns that the model reads, other than the markers themselves."""
        labels = [
            each.label for each in expand_structure(self.structure, cohort.events, cohort.ids)
        ]
        strata = [name for name in _by_transition("strata", self.strata, labels) if name]
        terms = [
            term
            for link in _by_transition("link", self.link, labels)
            for _, term in parse_link(link)
        ]
        for hazard in _by_transition("hazard", self.hazard, labels):
            terms += parse_terms(hazard, "hazard", list(cohort.subjects.columns))
        for marker in parse_markers(self.marker, self.random):
            terms += [*marker.fixed, *marker.random_terms(cohort.time)]
        return [*variables(terms, cohort), *strata]

    def _parameter_covariance(self, likelihood: Likelihood, optimum: Optimum) -> Floats:
        if self.standard_errors == "information":
            return optimum.point.covariance
        scores = likelihood(optimum.point.summit, optimum.level, scores=True).scores
        assert scores is not None
        return sandwich(
            optimum.point.covariance, scores, likelihood.cohort.weights, self.standard_errors
        )

    def hazard_ratios(self, level: float = 0.95) -> pd.DataFrame:
        """Return the hazard ratios of covariates and links, with intervals and p values.

        Each is per unit of its term. A link to a random effect is also given per standard
        deviation of that effect, as ``"b[year] per SD"``.
        """
        check_is_fitted(self)
        model, estimates = self._model, self._estimates
        unit, values = np.eye(len(estimates.values)), estimates.values
        variances = np.r_[model.effects.columns][np.equal(*model.effects.free)]
        variance_of = {
            f"b[{name}]": j for name, j in zip(model.effects.names, variances, strict=False)
        }
        rows = {}
        for hazard in model.hazards:
            for j in range(hazard.covariate_columns.start, hazard.columns.stop):
                name, term = model.labels[j]
                rows[name, term] = values[j], unit[j]
                if term in variance_of:
                    sd = max(np.sqrt(values[variance_of[term]]), 1e-300)
                    gradient = sd * unit[j] + values[j] / (2 * sd) * unit[variance_of[term]]
                    rows[name, f"{term} per SD"] = values[j] * sd, gradient
        log_ratios = np.array([value for value, _ in rows.values()])
        se = estimates.se(np.reshape([gradient for _, gradient in rows.values()], (-1, len(unit))))
        index = pd.MultiIndex.from_tuples(rows, names=model.labels.names)
        table = wald_table(log_ratios, se, None, level, index).drop(columns="se")
        with np.errstate(over="ignore"):
            return table.assign(**np.exp(table[["estimate", "lower", "upper"]]))

    def profile_intervals(
        self,
        X: pd.DataFrame,
        y: Any,
        terms: Any = None,
        *,
        level: float = 0.95,
        sample_weight: Any = None,
    ) -> pd.DataFrame:
        """Return profile-likelihood intervals, which suit small samples better than Wald's.

        Parameters
        ----------
        X, y, sample_weight
            The training data.
        terms : list, optional
            Coefficients, as for :meth:`contrast`. By default, every hazard's covariates and links.
        level : float, default=0.95

        Returns
        -------
        DataFrame
            Indexed by (submodel, term), with ``estimate``, ``lower`` and ``upper``. A bound is
            infinite if the likelihood does not fall far enough within 10 standard errors.
        """
        check_is_fitted(self)
        if not self.converged_ or self.standard_errors != "information":
            raise ValueError("Profiling needs a converged fit with standard_errors='information'.")
        model = self._model
        columns = [
            j for h in model.hazards for j in range(h.covariate_columns.start, h.columns.stop)
        ]
        if terms is not None:
            columns = [
                self._estimates.position(t) for t in (terms if isinstance(terms, list) else [terms])
            ]
        with serial_blas():
            likelihood = Likelihood(model, self._check(X, y, sample_weight), self.n_jobs)
            ends = profile_intervals(
                likelihood, self._theta, self._level, self.log_likelihood_, columns, level
            )
        table = pd.DataFrame(ends, model.labels[columns], ["lower", "upper"])
        return table.assign(estimate=self._estimates.values[columns])[
            ["estimate", "lower", "upper"]
        ]

    def _missingness(self) -> Missingness:
        links = self.link.values() if isinstance(self.link, Mapping) else [self.link]
        observed = "the covariates and the marker's observed values"
        if not any(shares_effects(link) for link in links):
            return assume("MAR", "The joint model without a link", observed, SUBJECT_SPECIFIC)
        shared = (
            f"{observed}, and on unobserved values only through the random effects that the marker "
            "shares with the recorded events"
        )
        return assume("XMAR", "The joint model", shared, SUBJECT_SPECIFIC)

    def _describe(self) -> tuple[str, list[str], dict[str, pd.DataFrame]]:
        values, tables = self._marker_tables()
        ratios = self.hazard_ratios()["estimate"]
        for hazard in self._model.hazards:
            table = self._submodel(hazard.name)
            labels = [(hazard.name, term) for term in table.index]
            table["hazard ratio"] = [ratios.get(label, np.nan) for label in labels]
            per_sd = [ratios.get((name, f"{term} per SD"), np.nan) for name, term in labels]
            if not np.isnan(per_sd).all():
                table["per SD"] = per_sd
            events = count(round(hazard.n_events), "event")
            tables[f"Hazard of {hazard.name}: {events}; baseline {hazard.baseline}"] = table
        tables["Variance components"] = self.variance_table()
        facts = [
            values,
            f"Log-likelihood {self._criteria()}",
            f"Standard errors: {self.standard_errors}",
        ]
        if (origin := self._model.origin) is not None:
            facts.append(
                f"Delayed entry, conditioned from {origin:.6g}"
                if origin < np.inf
                else "Delayed entry, conditioned from each subject's own entry"
            )
        return "Joint model", facts, tables


def _by_transition(name: str, value: Any, labels: list[str]) -> list[Any]:
    """Return an argument's value for each transition."""
    if not isinstance(value, Mapping):
        return [value] * len(labels)
    for label in value:
        require_known(f"transition in {name}", label, labels)
    if missing := [label for label in labels if label not in value]:
        raise ValueError(f"{name} needs an entry for every transition, but lacks {missing}.")
    return [value[label] for label in labels]
