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
from skjm._engine.correlated import CorrelatedLikelihood, fit_correlated
from skjm._engine.findings import FAILURES, judge
from skjm._engine.fit import Optimum, fit
from skjm._engine.flatness import reach_ridge, vanishing_noise
from skjm._engine.inference import STANDARD_ERRORS, sandwich
from skjm._engine.kriging import Kriging, simulate_correlated
from skjm._engine.likelihood import Likelihood
from skjm._engine.optimise import Point, maximise
from skjm._engine.prediction import Uncertainty
from skjm._engine.threads import serial_blas
from skjm._estimators.missingness import SUBJECT_SPECIFIC, Missingness, assume
from skjm._estimators.mixed_base import RandomEffectsEstimator
from skjm._estimators.weights import training_cohort
from skjm._model.markers import parse_markers
from skjm._model.model import Model
from skjm._model.residuals import RESIDUALS, AutoregressiveModel, CorrelatedModel, UnstructuredModel
from skjm._typing import Floats


class LMMEstimator(RandomEffectsEstimator):
    """Linear mixed model for Gaussian markers, valid if values are missing at random (MAR).

    Parameters
    ----------
    marker : str, Marker, or a list of them
        A formula over subject and visit columns, such as ``"log(bili) ~ year * trt"``.
    random : str, default="auto"
        The random effects' formula. ``"auto"`` is an intercept and linear time, or none under an
        unstructured residual; ``"0"`` is none.
    residual : {"independent", "unstructured", "ar1"}, default="independent"
        The covariance of a subject's residuals. ``"unstructured"`` has a variance for each distinct
        visit time (at most 25) and a correlation for each pair: a trial's MMRM. Under ``"ar1"``
        the correlation decays geometrically with the time between two visits. Both take one
        marker, with one value at a time and at most 1,000 for a subject.
    reml : bool, default=True
        Whether to use restricted maximum likelihood.
    random_covariance : {"full", "by_marker", "diagonal"}, default="full"
        Which random effects may be correlated.
    standard_errors : {"information", "sandwich", "sampling"}, default="information"
        Model-based, or robust with weights read as counts of subjects or as sampling weights.
        Those are rescaled to a mean of one.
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
        By marker. Under an unstructured residual, the root of the occasions' mean variance.
    residual_cov_ : DataFrame
        Under an unstructured residual, the covariance of the occasions.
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
        return self._fit(X, y, sample_weight, start)

    def _fit(
        self, X: Any, y: Any, sample_weight: Any, start: Any, like: Self | None = None
    ) -> Self:
        """Fit; with the levels and knots of a model ``like`` this one, if it is given."""
        require_known("standard_errors", self.standard_errors, STANDARD_ERRORS)
        require_known("reml", self.reml, [True, False])
        cohort = training_cohort(X, None, sample_weight, self.standard_errors)
        with serial_blas(), self._progress() as progress:
            model = self._specify(cohort) if like is None else like._model
            likelihood = self._likelihood(model, cohort)
            if isinstance(likelihood, CorrelatedLikelihood):
                optimum, notes = fit_correlated(likelihood, start, self.reml, progress)
                information: reml.Information = likelihood.information
            else:
                optimum = fit(likelihood, start, progress)
                information = partial(reml.information, [c.measurements for c in likelihood.chunks])
                if self.reml:
                    optimum = self._restrict(likelihood, information, optimum)
                else:
                    optimum = reach_ridge(likelihood, optimum)
                notes = vanishing_noise(model, optimum)
            covariance, df = self._covariance_and_df(likelihood, information, optimum)
        self._record_input(X)
        findings, unreliable = judge(model, optimum, len(cohort))
        unreliable = unreliable | any(note.kind in FAILURES for note in notes)
        self._record_fit(likelihood, optimum, covariance, findings + notes, unreliable, df)
        if isinstance(model, UnstructuredModel):
            times = pd.Index(model.occasions, name=model.time)
            self.residual_cov_ = pd.DataFrame(model.covariance(self._theta), times, times)
            self.residual_sd_[:] = np.sqrt(np.diag(self.residual_cov_).mean())
        return self

    def _check(self, X: Any, y: Any, sample_weight: Any) -> Cohort:
        return self._model.require_time(check_cohort(X, None, sample_weight))

    def _specify(self, cohort: Cohort) -> Model:
        require_known("residual", self.residual, RESIDUALS)
        random = "0" if (self.residual, self.random) == ("unstructured", "auto") else self.random
        markers = parse_markers(self.marker, random)
        return RESIDUALS[self.residual](cohort, markers, self.random_covariance)

    def _likelihood(self, model: Model, cohort: Cohort) -> Likelihood:
        if isinstance(model, CorrelatedModel):
            return CorrelatedLikelihood(model, cohort, self.n_jobs)
        return super()._likelihood(model, cohort)

    @staticmethod
    def _restrict(likelihood: Likelihood, information: reml.Information, ml: Optimum) -> Optimum:
        model, theta = likelihood.model, ml.point.summit
        # With 1,000 subjects to a coefficient, REML changes the Hessian by about 0.1%.
        matters = len(likelihood.cohort) < 1000 * model.is_coefficient.sum()
        objective = reml.restricted(
            likelihood, information, np.flatnonzero(~model.is_coefficient & matters)
        )
        if not (first := objective(theta)).is_finite:
            return Optimum(ml.point, False)
        top = maximise(objective, Point(theta, first, model.scale), 1e-4)
        return reach_ridge(objective, Optimum(*top))

    def _covariance_and_df(
        self, likelihood: Likelihood, information: reml.Information, optimum: Optimum
    ) -> tuple[Floats, reml.Satterthwaite | None]:
        theta, covariance = optimum.point.summit, optimum.point.covariance.copy()
        fixed = reml.fixed_columns(likelihood.model)
        try:
            df = reml.Satterthwaite(fixed, *information(theta), optimum.point.covariance)
        except np.linalg.LinAlgError:
            if optimum.is_maximum:
                raise
            return covariance, None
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
        return total / float(self._check(X, y, sample_weight).weights.sum())

    def variance_table(self, level: float = 0.95) -> pd.DataFrame:
        """Return the standard deviations, covariances and correlations of the random parts.

        The interval of a standard deviation is symmetric on the log scale, and that of a
        correlation on Fisher's. A standard deviation that is estimated as zero has no standard
        error.
        """
        table = super().variance_table(level)
        rows = table.index.get_level_values("term").str.startswith("corr")
        if not rows.any():
            return table
        rho = table["estimate"][rows].clip(1e-12 - 1, 1 - 1e-12)
        for side in ("lower", "upper"):
            table.loc[rows, side] = np.tanh(
                np.arctanh(rho) + (table[side][rows] - rho) / (1 - rho**2)
            )
        return table.iloc[np.argsort(pd.factorize(table.index.codes[0])[0], kind="stable")]

    def predict_random_effects(
        self, X: pd.DataFrame, *, landmark: Any = None, state: Any = None
    ) -> pd.DataFrame:
        """Return the posterior mean of each subject's random effects.

        Only the visits up to ``landmark`` are used; without any landmark, all of them.
        """
        if not isinstance(model := getattr(self, "_model", None), CorrelatedModel):
            return super().predict_random_effects(X, landmark=landmark, state=state)
        known, _ = self._history(X, landmark, state)
        mean = Kriging(model, known).random_effects(self._theta)
        return pd.DataFrame(mean, known.ids, model.effects.names)

    def _trajectories(
        self, known: Cohort, times: Floats, uncertainty: Uncertainty | None
    ) -> Floats:
        if not isinstance(self._model, CorrelatedModel):
            return super()._trajectories(known, times, uncertainty)
        with serial_blas():
            return Kriging(self._model, known).trajectories(self._theta, times, uncertainty)

    def _simulate(self, cohort: Cohort, follow_up: Floats, rng: np.random.Generator) -> Cohort:
        if not isinstance(self._model, CorrelatedModel):
            return super()._simulate(cohort, follow_up, rng)
        return simulate_correlated(self._model, self._theta, cohort.until(follow_up), rng)

    def _missingness(self) -> Missingness:
        observed = "the covariates and the marker's observed values"
        return assume("MAR", "The mixed model", observed, SUBJECT_SPECIFIC)

    def _describe(self) -> tuple[str, list[str], dict[str, pd.DataFrame]]:
        values, tables = self._marker_tables()
        tables["Variance components"] = self.variance_table()
        kind = "Restricted log-likelihood" if self.reml else "Log-likelihood"
        facts = [values, f"{kind} {self._criteria()}", f"Standard errors: {self.standard_errors}"]
        if isinstance(self._model, AutoregressiveModel):
            apart = f"{self._model.step:.4g} apart in {self._model.time!r}"
            facts.append(f"Residuals: AR(1); 'corr' is between values {apart}")
        elif isinstance(self._model, UnstructuredModel):
            facts.append(f"Residuals: unstructured over {len(self._model.occasions)} occasions")
        return "Linear mixed model", facts, tables
