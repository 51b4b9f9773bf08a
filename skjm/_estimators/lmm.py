"""The linear mixed model."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from skjm._data.cohort import Cohort, check_cohort
from skjm._data.messages import require_known
from skjm._engine import reml
from skjm._engine.findings import judge
from skjm._engine.fit import Optimum, fit
from skjm._engine.inference import STANDARD_ERRORS, sandwich
from skjm._engine.likelihood import Likelihood
from skjm._engine.optimise import Point, maximise
from skjm._engine.threads import serial_blas
from skjm._estimators.missingness import SUBJECT_SPECIFIC, Missingness, assume
from skjm._estimators.mixed_base import RandomEffectsEstimator
from skjm._model.markers import parse_markers
from skjm._model.model import Model
from skjm._typing import Floats


class LMMEstimator(RandomEffectsEstimator):
    """Linear mixed model for Gaussian markers, valid if values are missing at random (MAR).

    Parameters
    ----------
    marker : str, Marker, or a list of them
        A formula over subject and visit columns, such as ``"log(bili) ~ year * trt"``.
    random : str, default="auto"
        The random effects' formula. ``"auto"`` is an intercept and linear time; ``"0"`` is none.
    residual : {"independent"}, default="independent"
        The covariance of a subject's residuals.
    reml : bool, default=True
        Whether to use restricted maximum likelihood.
    random_covariance : {"full", "by_marker", "diagonal"}, default="full"
        Which random effects may be correlated.
    standard_errors : {"information", "sandwich", "sampling"}, default="information"
        Model-based, or robust with weights read as counts of subjects or as sampling weights.
    landmark, window : float, optional
        Defaults for :meth:`predict`.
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
        Restricted, under REML. BIC counts subjects.
    converged_ : bool
    findings_ : list of (kind, message)
    missingness_ : Missingness

    Examples
    --------
    >>> import skjm
    >>> X, _ = skjm.from_long(*skjm.datasets.load_pbc(), id="id", time="year")
    >>> model = skjm.LMMEstimator("log(bili) ~ year * trt + age").fit(X)
    >>> model.coef_table().loc[("log(bili)", "year"), ["estimate", "se"]].round(3).tolist()
    [0.18, 0.018]
    """

    def __init__(
        self,
        marker: Any,
        *,
        random: str = "auto",
        residual: str = "independent",
        reml: bool = True,
        random_covariance: str = "full",
        standard_errors: str = "information",
        landmark: Any = None,
        window: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.marker = marker
        self.random = random
        self.residual = residual
        self.reml = reml
        self.random_covariance = random_covariance
        self.standard_errors = standard_errors
        self.landmark = landmark
        self.window = window
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(
        self,
        X: pd.DataFrame,
        y: Any = None,
        sample_weight: Any = None,
        *,
        start: Mapping[tuple[str, str], float] | None = None,
    ) -> Self:
        """Fit the model to every visit with a marker value.

        Parameters
        ----------
        X : DataFrame
            From :func:`from_long`.
        y : ignored
        sample_weight : array of shape (n_subjects,), optional
            A weight of 2 counts a subject twice.
        start : Series or dict, optional
            Starting values, keyed like ``params_``.
        """
        require_known("standard_errors", self.standard_errors, STANDARD_ERRORS)
        require_known("reml", self.reml, [True, False])
        cohort = check_cohort(X, None, sample_weight)
        with serial_blas(), self._progress() as progress:
            model = self._specify(cohort)
            likelihood = self._likelihood(model, cohort)
            optimum = fit(likelihood, start, progress)
            information = partial(reml.information, [c.measurements for c in likelihood.chunks])
            if self.reml:
                optimum = self._restrict(likelihood, information, optimum)
            covariance, df = self._covariance_and_df(likelihood, information, optimum)
        self._record_input(X)
        self._record_fit(likelihood, optimum, covariance, *judge(model, optimum, len(cohort)), df)
        return self

    def _check(self, X: Any, y: Any, sample_weight: Any) -> Cohort:
        return self._model.require_time(check_cohort(X, None, sample_weight))

    def _specify(self, cohort: Cohort) -> Model:
        require_known("residual", self.residual, ["independent"])
        return Model(cohort, parse_markers(self.marker, self.random), self.random_covariance)

    @staticmethod
    def _restrict(likelihood: Likelihood, information: reml.Information, ml: Optimum) -> Optimum:
        model, theta = likelihood.model, ml.point.summit
        objective = reml.restricted(likelihood, information, np.flatnonzero(~model.is_coefficient))
        return Optimum(*maximise(objective, Point(theta, objective(theta), model.scale), 1e-6))

    def _covariance_and_df(
        self, likelihood: Likelihood, information: reml.Information, optimum: Optimum
    ) -> tuple[Floats, reml.Satterthwaite | None]:
        theta, covariance = optimum.point.summit, optimum.point.covariance.copy()
        fixed = reml.fixed_columns(likelihood.model)
        df = reml.Satterthwaite(fixed, *information(theta), optimum.point.covariance)
        # By convention the fixed effects' covariance treats the variances as known.
        covariance[fixed], covariance[:, fixed] = 0, 0
        covariance[np.ix_(fixed, fixed)] = df.fixed_covariance
        if self.standard_errors == "information":
            return covariance, df
        scores, weights = likelihood(theta, scores=True).scores, likelihood.cohort.weights
        assert scores is not None
        return sandwich(covariance, scores, weights, self.standard_errors), df

    def predict(self, X: pd.DataFrame, *, landmark: Any = None, window: Any = None) -> Floats:
        """Return the expected marker at ``landmark + window``, given the visits to the landmark.

        With several markers, the result has a column for each.
        """
        known, _ = self._history(X, landmark, None)
        times = self._time("landmark", landmark, known) + self._time("window", window, known)
        expected = self._trajectories(known, times[:, None], None)[:, 0, :, 0]
        return expected[:, 0] if expected.shape[1] == 1 else expected

    def score(self, X: pd.DataFrame, y: Any = None, sample_weight: Any = None) -> float:
        """Return the mean log-likelihood per subject."""
        total = self.log_likelihood(X, y, sample_weight)
        return total / float(len(X) if sample_weight is None else np.sum(sample_weight))

    def _missingness(self) -> Missingness:
        observed = "the covariates and the marker's observed values"
        return assume("MAR", "The mixed model", observed, SUBJECT_SPECIFIC)

    def _describe(self) -> tuple[str, list[str], dict[str, pd.DataFrame]]:
        values, tables = self._marker_tables()
        tables["Variance components"] = self.variance_table()
        kind = "Restricted log-likelihood" if self.reml else "Log-likelihood"
        facts = [values, f"{kind} {self._criteria()}", f"Standard errors: {self.standard_errors}"]
        return "Linear mixed model", facts, tables
