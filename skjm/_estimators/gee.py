"""Generalised estimating equations, unweighted or weighted for dropout."""

from __future__ import annotations

from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from skjm._data.cohort import Cohort, Places, check_cohort
from skjm._data.messages import count, require_known, who
from skjm._engine.dropout import decisions, inverse_probabilities
from skjm._engine.estimating import CORRELATIONS, Independence, Solution, solve
from skjm._engine.findings import Finding
from skjm._engine.inference import Estimates, sandwich
from skjm._engine.threads import serial_blas
from skjm._estimators.base import RegressionEstimator
from skjm._estimators.missingness import Missingness, assume
from skjm._estimators.summary import number
from skjm._estimators.weights import training_cohort
from skjm._model.formula import parse_terms
from skjm._model.markers import parse_markers
from skjm._model.model import Model
from skjm._model.schedule import OBSERVED, ROUNDING, add_planned, classify, read_plan
from skjm._typing import Bools, Floats, Ints

_FEW_SUBJECTS = 40
_DOMINANT = 0.45  # one subject's share of the information about a term
_HEAVY = 20  # an inverse probability above which one value stands for too many


class _Rows(NamedTuple):
    """The rows of the equations, and each subject's score in any dropout model."""

    design: Floats
    values: Floats
    subject: Ints
    inflation: Floats
    dropout_scores: Floats | None = None

    def extend(self, design: Floats, places: Places) -> _Rows:
        """Add rows that have no value."""
        zeros = np.zeros(len(places))
        pairs = zip(self[:4], (design, zeros, places.subject, zeros), strict=True)
        return _Rows._make([*map(np.concatenate, pairs), self.dropout_scores])


class GEEEstimator(RegressionEstimator):
    """Generalised estimating equations for a marker's mean, with sandwich standard errors.

    Unweighted, they are valid if values are missing completely at random (MCAR). With
    ``dropout``, each value is weighted by the inverse probability of having stayed so long, which
    is valid if dropout is at random (MAR) and that model is right.

    Parameters
    ----------
    marker : str or Marker
        A formula over subject and visit columns, such as ``"log(bili) ~ year * trt"``.
    correlation : {"independence", "exchangeable", "ar1"}, default="independence"
        The working correlation. AR(1) counts visits, not time.
    dropout : str, optional
        The terms of a logistic model of leaving after a visit, read at that visit, such as
        ``"log(bili) + trt"``. Each planned visit has an intercept of its own. Gaps after which a
        subject returns are taken to be completely at random.
    schedule : list of float, DataFrame or Schedule, optional
        The planned visits; needed with ``dropout``.
    terminal : str or list of str, optional
        The events in ``y`` after which no value exists. They are not weighted away.
    standard_errors : {"sandwich", "sampling"}, default="sandwich"
        Whether ``sample_weight`` counts subjects or holds sampling weights, whose scale does not
        matter. Both allow for the dropout model having been estimated. A term that one subject
        alone determines has no standard error.
    landmark, window : float, optional
        Defaults for :meth:`predict`.

    Attributes
    ----------
    params_ : Series
        Indexed by (submodel, term).
    correlation_ : float
        The working correlation's parameter.
    residual_sd_ : Series
        Of the values around the fitted mean, under any dropout weights.
    largest_weight_ : float
        The largest inverse probability of having stayed.
    converged_ : bool
    findings_ : list of (kind, message)
    missingness_ : Missingness

    Examples
    --------
    >>> import skjm
    >>> X, _ = skjm.from_long(*skjm.datasets.load_pbc(), id="id", time="year")
    >>> model = skjm.GEEEstimator("log(bili) ~ year", correlation="exchangeable").fit(X)
    >>> model.missingness_.assumption, round(model.correlation_, 2)
    ('MCAR', 0.82)
    """

    def __init__(
        self,
        marker: Any,
        *,
        correlation: str = "independence",
        dropout: str | None = None,
        schedule: Any = None,
        terminal: Any = None,
        standard_errors: str = "sandwich",
        landmark: Any = None,
        window: Any = None,
    ) -> None:
        self.marker = marker
        self.correlation = correlation
        self.dropout = dropout
        self.schedule = schedule
        self.terminal = terminal
        self.standard_errors = standard_errors
        self.landmark = landmark
        self.window = window

    def fit(self, X: pd.DataFrame, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the model to every visit with a marker value.

        Parameters
        ----------
        X, y
            From :func:`from_long`. Only the dropout model reads ``y``, to see which visits
            were due.
        sample_weight : array of shape (n_subjects,), optional
            A weight of 2 counts a subject twice.
        """
        require_known("correlation", self.correlation, CORRELATIONS)
        require_known("standard_errors", self.standard_errors, ["sandwich", "sampling"])
        if self.dropout is None and self.schedule is not None:
            raise ValueError("schedule= serves the dropout weights. Give dropout= as well.")
        y = None if self.dropout is None else y
        cohort = training_cohort(X, y, sample_weight, self.standard_errors)
        marker, *others = parse_markers(self.marker, "0")
        if others or marker.family != "gaussian":
            raise ValueError("GEEEstimator takes one Gaussian marker. Fit each by itself.")
        with serial_blas():
            self._model = model = Model(cohort, [marker], "full")
            (self._marker,), shown = model.markers, model.is_coefficient
            rows = self._rows(cohort)
            # The equations are solved for standardised steps from the least-squares fit.
            start, scale = model.start[shown], model.scale[np.ix_(shown, shown)]
            data = rows.design @ scale, rows.values - rows.design @ start, rows.subject
            equations = CORRELATIONS[self.correlation](*data, cohort.weights, rows.inflation)
            solution = solve(equations)
            covariance = scale @ self._covariance(solution, rows, cohort.weights) @ scale.T
            notes, unreliable = self._dominant_subjects(equations, scale, cohort)
        self.correlation_, self.largest_weight_ = solution.correlation, float(rows.inflation.max())
        self.residual_sd_ = pd.Series({marker.name: np.sqrt(solution.variance)})
        values, unreliable = (
            start + scale @ solution.coefficients,
            unreliable | (not solution.converged),
        )
        estimates = Estimates(model.labels[shown], values, covariance, shown[shown], unreliable)
        self._record_input(X)
        self._record(cohort, estimates, self._judge(solution, rows, cohort.weights) + notes)
        return self

    def _rows(self, cohort: Cohort) -> _Rows:
        """Return a row for each value and, under weights, for each planned visit without one."""
        marker, seen = self._marker, self._marker.observe(cohort)
        if seen.subject[0] == seen.subject[-1] or not marker.fixed.names:
            raise ValueError(f"GEE needs a term, and values of {marker.name!r} from two subjects.")
        rows = _Rows(seen.fixed, seen.values, seen.subject, np.ones(len(seen.values)))
        time = cohort.visits.times[seen.visit]
        if self.dropout is not None:
            plan = read_plan(self.schedule, self.terminal, cohort)
            occasions = classify(plan, cohort, marker.parsed.observed(cohort), seen.values)
            made = decisions(
                cohort, plan, occasions, parse_terms(self.dropout, "dropout"), gaps=True
            )
            inflation, scores = inverse_probabilities(made, cohort, seen.visit)
            rows = rows._replace(inflation=inflation, dropout_scores=scores)
            if self.correlation != "independence":
                # R spans every planned visit from entry on, also those after a death. Otherwise it
                # would depend on when the subject left, and bias the mean of those who remain.
                unseen = (occasions.status != OBSERVED) & (
                    plan.time <= plan.time[plan.due].max(initial=0)
                )
                if cohort.entry is not None:
                    unseen &= plan.time * ROUNDING >= cohort.entry[plan.subject]
                planned, added = add_planned(cohort, plan, unseen, marker.fixed.visit_level)
                places = planned.at_visits(added[unseen])
                rows, time = rows.extend(marker.fixed(places), places), np.append(time, places.time)
        elif self.correlation != "ar1":
            return rows
        # Sorting by value as well makes two visits at one time independent of the table's order.
        order = np.lexsort((rows.values, time, rows.subject))
        return _Rows._make([*(field[order] for field in rows[:4]), rows.dropout_scores])

    def _covariance(self, solution: Solution, rows: _Rows, weights: Floats) -> Floats:
        scores = solution.scores
        if (known := rows.dropout_scores) is not None:
            # Estimating the weights removes the part of the scores that the dropout model explains.
            root = (weights if self.standard_errors == "sampling" else np.sqrt(weights))[:, None]
            scores = scores - known @ np.linalg.lstsq(known * root, scores * root, rcond=1e-8)[0]
        return sandwich(solution.bread, scores, weights, self.standard_errors)

    def _dominant_subjects(
        self, equations: Independence, scale: Floats, cohort: Cohort
    ) -> tuple[list[Finding], Bools]:
        """Report terms that rest on one or two subjects, and mark those that rest on one.

        A subject pulls such a term to itself, which hides its residuals from the sandwich.
        """
        weights = cohort.weights
        own = weights if self.standard_errors == "sampling" else np.minimum(weights, 1)
        names, subjects = np.array(self._marker.fixed.names), []
        weak, alone = np.zeros((2, len(names)), bool)
        for subject, share, parts in equations.leverages(own, _DOMINANT, scale):
            affected = parts > 0.1
            weak, alone = weak | affected, alone | (affected & (share > 0.99))
            subjects += [subject] if affected.any() else []
        if not subjects:
            return [], alone
        message = (
            f"The estimate of {', '.join(map(repr, names[weak][:6].tolist()))} rests largely on "
            f"{who(cohort.ids[subjects])}, so the sandwich standard error is too small; where one "
            "subject decides it, none is given. Merge rare levels, or use a mixed model."
        )
        return [Finding("few subjects", message)], alone

    def _judge(self, solution: Solution, rows: _Rows, weights: Floats) -> list[Finding]:
        measured = np.bincount(rows.subject, rows.inflation, len(weights)) > 0
        n = measured.sum() if self.standard_errors == "sampling" else weights[measured].sum()
        cases = [
            (
                not solution.converged,
                "not converged",
                "The working correlation did not settle. Use correlation='independence'.",
            ),
            (
                solution.at_limit,
                "boundary",
                f"The working correlation was held at its limit, {solution.correlation:.3g}. The "
                "coefficients are still valid; another structure may be more precise.",
            ),
            (
                n < _FEW_SUBJECTS,
                "few subjects",
                f"With under {_FEW_SUBJECTS} subjects, sandwich standard errors are too small.",
            ),
            (
                self.largest_weight_ > _HEAVY,
                "large weights",
                f"One value stands for {self.largest_weight_:,.0f} subjects, so the estimates rest "
                "on few who stayed and may be unstable. Compare them with a mixed model's.",
            ),
        ]
        return [Finding(kind, message) for applies, kind, message in cases if applies]

    def _check(self, X: pd.DataFrame, sample_weight: Any = None) -> Cohort:
        check_is_fitted(self)
        return self._model.require_time(check_cohort(X, None, sample_weight))

    def predict(self, X: pd.DataFrame, *, landmark: Any = None, window: Any = None) -> Floats:
        """Return the mean marker at ``landmark + window`` among subjects with such covariates.

        A marginal model does not use the subject's own marker values.
        """
        cohort, marker = self._check(X), self._marker
        landmark = self._time("landmark", landmark, cohort)
        times = landmark + self._time("window", window, cohort)
        places = cohort.until(landmark).at_times(np.arange(len(cohort)), times)
        return marker.personal(places) @ self._estimates.values[marker.personal_columns]

    def score(self, X: pd.DataFrame, y: Any = None, sample_weight: Any = None) -> float:
        """Return minus the mean squared error of the fitted mean, over the observed values."""
        cohort = self._check(X, sample_weight)
        seen = self._marker.observe(cohort)
        if not len(seen.values):
            raise ValueError(f"X has no values of {self._marker.name!r} to score.")
        errors = seen.values - seen.fixed @ self._estimates.values
        return -float(np.average(errors**2, weights=cohort.weights[seen.subject]))

    def _missingness(self) -> Missingness:
        if self.dropout is not None:
            observed = f"the planned visit and the terms of the dropout model ({self.dropout})"
            estimand = "the mean among those for whom a visit is due, had nobody dropped out"
            return assume("MAR", "Weighted GEE", observed, estimand)
        independent = self.correlation == "independence"
        estimand = "the mean among those still observed" if independent else "the population mean"
        return assume("MCAR", "GEE", "the covariates, but on no value of the marker", estimand)

    def _describe(self) -> tuple[str, list[str], dict[str, pd.DataFrame]]:
        name, independent = self._marker.name, self.correlation == "independence"
        between = "between successive visits" if self.correlation == "ar1" else "within a subject"
        facts = [
            f"{count(round(self._marker.n_values), 'value')} of {name}",
            f"Working correlation: {self.correlation}"
            + ("" if independent else f", {self.correlation_:.3f} {between}"),
            f"Residual SD {number(self.residual_sd_.iloc[0])}",
            f"Standard errors: {self.standard_errors}",
        ]
        if self.dropout is not None:
            facts.append(f"Weighted for dropout; the largest weight is {self.largest_weight_:.3g}")
        return "Generalised estimating equations", facts, {f"Marker {name}": self._submodel(name)}
