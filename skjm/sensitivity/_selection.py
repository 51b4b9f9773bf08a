"""Diggle and Kenward's selection model over a range of its sensitivity parameter."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.linalg import block_diag
from sklearn.utils.validation import check_is_fitted

from skjm._data.cohort import Cohort, check_cohort
from skjm._data.messages import count
from skjm._data.tables import as_listed
from skjm._engine.dropout import decisions, fit_staying
from skjm._engine.inference import check_level, wald_table
from skjm._engine.optimise import Point, maximise
from skjm._engine.selection import FILLED, SelectionLikelihood
from skjm._engine.threads import serial_blas
from skjm._estimators.lmm import LMMEstimator
from skjm._estimators.missingness import SUBJECT_SPECIFIC, Missingness, assume, unwrap
from skjm._estimators.summary import Summary
from skjm._model.formula import parse_terms
from skjm._model.schedule import add_planned, classify, insert_visits, listed, read_plan
from skjm._typing import Floats
from skjm.sensitivity._base import SensitivityEstimator, marker_terms
from skjm.sensitivity._tipping import Sweep, read_values
from skjm.sensitivity._unseen import fill

STEEPEST = 10  # log odds per SD of an unseen value, up to which the quadrature is accurate


class DiggleKenwardSensitivity(SensitivityEstimator):
    """A mixed model fitted together with dropout that depends on the unseen value (MNAR).

    The log odds of staying for a planned visit have an intercept for that visit, the ``dropout``
    terms at the visit before, and ``gamma`` times the value that would be observed. The data say
    next to nothing about ``gamma``, so it is held at each of some values. Gaps after which a
    subject returns, and subjects who never attend, are taken to be missing at random.

    Parameters
    ----------
    estimator : LMMEstimator, or a pipeline that ends in one
        For one marker, with any residual. It is fitted by maximum likelihood, not REML, with
        model-based standard errors.
    gamma : float or list of float
        Log odds of being *observed* per unit of the formula's left side. Zero is MAR. The limit
        is 10 per standard deviation of an unseen value, given its subject's observed ones.
    schedule : list of float, DataFrame or Schedule
        The planned visits.
    terminal : str or list of str
        The events after which no visit is due; required if there is a ``y``.
    dropout : str, optional
        The terms read at the visit before. By default, the marker.
    targets : list or dict, optional
        Terms or contrasts, as for ``contrast``. By default, the marker's terms.
    level : float, default=0.95
        The intervals' coverage.

    Attributes
    ----------
    results_ : DataFrame
        Indexed by (gamma, target): ``estimate``, ``se``, ``lower``, ``upper``, ``p``, and the
        ``log_likelihood`` of the values and the dropout. A fit that failed is NaN.
    isni_ : DataFrame
        By target: the MAR ``estimate`` and ``se``; ``isni``, the estimate's derivative in
        ``gamma`` at zero; and ``gamma_for_one_se``, the size of ``gamma`` that would move it by
        one standard error at that rate.
    estimator_ : estimator
        The mixed model, fitted by maximum likelihood.
    converged_ : bool
    missingness_ : Missingness

    Examples
    --------
    >>> import skjm
    >>> from skjm.sensitivity import DiggleKenwardSensitivity
    >>> X, y = skjm.from_long(
    ...     *skjm.datasets.load_pbc(), id="id", time="year", events={"death": "years"}
    ... )
    >>> analysis = DiggleKenwardSensitivity(
    ...     skjm.LMMEstimator("log(bili) ~ year"), gamma=[-1, 0, 1],
    ...     schedule=range(11), terminal="death", targets=["year"],
    ... ).fit(X, y)
    >>> analysis.results_["estimate"].round(3).tolist()
    [0.194, 0.177, 0.161]
    """

    def __init__(
        self,
        estimator: Any,
        *,
        gamma: Any,
        schedule: Any,
        terminal: Any = None,
        dropout: str | None = None,
        targets: Any = None,
        level: float = 0.95,
    ) -> None:
        self.estimator = estimator
        self.gamma = gamma
        self.schedule = schedule
        self.terminal = terminal
        self.dropout = dropout
        self.targets = targets
        self.level = level

    def fit(self, X: pd.DataFrame, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the selection model at each ``gamma``.

        Parameters
        ----------
        X, y
            From :func:`~skjm.from_long`. ``y`` says which visits were due.
        sample_weight : array of shape (n_subjects,), optional
            A weight of 2 counts a subject twice.
        """
        check_level(self.level)
        gammas = np.unique(read_values("gamma", self.gamma))
        inner = unwrap(self.estimator)[1]
        if not isinstance(inner, LMMEstimator) or len(listed(inner.marker)) != 1:
            raise TypeError("The selection model needs an LMMEstimator of one marker.")
        if inner.standard_errors != "information":
            raise ValueError("The selection model has model-based standard errors only.")
        base, seen = self._fit_base(X, y, sample_weight, reml=False)
        names, contrasts = base._estimates.contrasts(marker_terms(base, self.targets))
        if contrasts[:, ~base._estimates.is_coefficient].any():
            raise ValueError("The targets of a selection model must be the marker's coefficients.")
        spread = base._model.markers[0].spread
        with serial_blas():
            likelihood, start = self._bind(base, check_cohort(seen, y, sample_weight))
            steepest = STEEPEST / (likelihood.widest(start) * spread)
            if np.abs(gammas).max() > steepest:
                raise ValueError(
                    f"gamma goes beyond ±{steepest:.3g}, the limit: {STEEPEST} per standard "
                    "deviation of an unseen value. It is in log odds per unit of the marker."
                )
            points = _profile(likelihood, start, gammas * spread)
        contrasts = np.pad(contrasts, ((0, 0), (0, len(start) - contrasts.shape[1])))
        self._record(points, gammas, spread, contrasts, pd.Index(names, name="target"))
        failed = ", ".join(f"{gamma:g}" for gamma in gammas if points[gamma * spread] is None)
        alerts = [f"The fit did not converge at gamma = {failed}."] if failed else []
        self._record_outcome(X, alerts + [f"Under MAR: {each}" for each in base.summary().alerts])
        return self

    def _bind(self, base: Any, cohort: Cohort) -> tuple[SelectionLikelihood, Floats]:
        """Return the likelihood, and the parameters under MAR."""
        (marker,), plan = base._model.markers, read_plan(self.schedule, self.terminal, cohort)
        occasions = classify(
            plan, cohort, marker.parsed.observed(cohort), marker.observe(cohort).values
        )
        default = marker.parsed.response_in(cohort)
        terms = default if self.dropout is None else parse_terms(self.dropout, "dropout")
        made = decisions(cohort, plan, occasions, terms, gaps=False)
        stays, self._n_dropouts = made.stays, int((~made.stays).sum())
        following = marker.values(cohort.at_visits(occasions.first[made.occasion[stays]]))
        last = marker.values(cohort.at_visits(made.visit[~stays]))
        centre, spread = following.mean(), marker.spread

        wanted = np.isin(np.arange(len(plan.time)), made.occasion[~stays])
        covariates = [*marker.fixed.visit_level, *marker.random.visit_level]
        planned, _ = add_planned(cohort, plan, wanted, covariates)
        leavers = made.subject[~stays]
        complete = np.setdiff1d(np.arange(len(cohort)), leavers)
        stacked = planned.take(np.concatenate([complete, *[leavers] * 3]))
        _, rows = insert_visits(
            stacked, np.arange(len(complete), len(stacked)), np.tile(plan.time[wanted], 3)
        )
        filled = fill(stacked, marker, rows, (last + spread * FILLED[:, None]).ravel())
        stayed = np.column_stack([made.design[stays], (following - centre) / spread])
        likelihood = SelectionLikelihood(
            partial(base._likelihood, base._model),
            filled,
            (stayed, cohort.weights[made.subject[stays]]),
            (made.design[~stays], (last - centre) / spread),
            spread,
        )
        return likelihood, np.concatenate([base._theta, fit_staying(made, cohort.weights)[0], [0]])

    def _record(
        self,
        points: dict[float, Point | None],
        gammas: Floats,
        spread: float,
        contrasts: Floats,
        index: pd.Index,
    ) -> None:
        def table(point: Point | None) -> pd.DataFrame:
            if point is None:
                return table(points[0]) * np.nan
            se = np.sqrt((contrasts @ point.covariance * contrasts).sum(axis=1))
            rows = wald_table(contrasts @ point.summit, se, None, self.level, index)
            return rows.assign(log_likelihood=point.height)

        if (mar := points[0]) is None:
            raise ValueError("The selection model did not converge under MAR. Simplify the model.")
        tables = {float(gamma): table(points[gamma * spread]) for gamma in gammas}
        self.results_ = as_listed(pd.concat(tables, names=["gamma", "target"]))
        # The score stays zero as γ moves, so the estimates move by the information's inverse
        # times the score's derivative in γ (Troxel, Ma and Heitjan 2004).
        isni = contrasts @ mar.covariance @ mar.evaluation.hessian[:, -1] * spread
        self.isni_ = table(mar)[["estimate", "se"]].assign(isni=isni)
        self.isni_["gamma_for_one_se"] = self.isni_["se"] / self.isni_["isni"].abs()
        grid = pd.DataFrame({0: gammas}, gammas)
        self._sweeps = [Sweep("gamma", ["gamma"], 0.0, grid)] if len(gammas) > 1 else []

    def summary(self) -> Summary:
        """Return the results, the local index and any tipping points, as text or HTML."""
        check_is_fitted(self)
        facts = [
            count(self._n_dropouts, "dropout"),
            "Rows are values of gamma: the rise in the log odds of staying per unit of the marker",
        ]
        note = (
            "isni is the estimate's derivative in gamma at zero, and gamma_for_one_se the gamma "
            "that would move it by one standard error at that rate."
        )
        summary = self._summary("Diggle-Kenward selection model", facts, [], [note])
        return replace(summary, tables={**summary.tables, "Local sensitivity": self.isni_})

    def _missingness(self) -> Missingness:
        depends = "the previous visit and, by gamma in log odds, on the unobserved value itself"
        return assume("MNAR", "The selection model", depends, SUBJECT_SPECIFIC)


def _profile(
    likelihood: SelectionLikelihood, start: Floats, gammas: Floats
) -> dict[float, Point | None]:
    """Maximise at zero and at each standardised ``γ``, working outwards from zero."""
    model = likelihood.marker.model
    scale = block_diag(model.scale, np.eye(len(start) - len(model.scale)))[:, :-1]

    def climb(parameters: Floats, gamma: float) -> Point | None:
        parameters = np.append(parameters[:-1], gamma)
        point = Point(parameters, likelihood(parameters), scale)
        point, is_maximum = maximise(likelihood, point, 1e-9)
        # A correlation of zero, or a group in which nobody leaves, is harmlessly at infinity.
        is_adrift = point.undetermined[np.flatnonzero(model.is_coefficient)].any()
        is_flat = point.is_concave and point.decrement < 1e-5
        return point if is_maximum or (is_flat and not is_adrift) else None

    points = {0.0: (mar := climb(start, 0))}
    for side in (gammas[gammas > 0], gammas[gammas < 0][::-1]):
        parameters = start if mar is None else mar.summit
        for gamma in side:
            points[gamma] = point = climb(parameters, gamma)
            parameters = parameters if point is None else point.summit
    return points
