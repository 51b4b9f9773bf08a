"""What the mixed and the joint model share: random effects, trajectories and a likelihood."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted
from tqdm.auto import tqdm

from skjm._data.cohort import Cohort, check_cohort
from skjm._data.messages import count
from skjm._data.visits import VisitsArray
from skjm._engine import trajectories
from skjm._engine.findings import Finding
from skjm._engine.fit import Optimum, Progress, quiet
from skjm._engine.inference import Estimates, check_level, wald_table
from skjm._engine.jumps import with_jumps
from skjm._engine.likelihood import Likelihood
from skjm._engine.prediction import Uncertainty, history
from skjm._engine.simulation import simulate
from skjm._engine.threads import chunks, serial_blas
from skjm._estimators.base import RegressionEstimator
from skjm._model.effects import SUBMODEL
from skjm._model.model import Model
from skjm._typing import Bools, Floats, Seed

MOST_TIMES = 10_000
MOST_DRAWS = 100_000


class RandomEffectsEstimator(RegressionEstimator):
    """An estimator that fits a `Model` by maximum likelihood."""

    n_jobs: int | None
    verbose: bool

    def _check(self, X: Any, y: Any, sample_weight: Any) -> Cohort:
        """Return the checked data that the likelihood is of."""
        raise NotImplementedError

    @contextmanager
    def _progress(self) -> Iterator[Progress]:
        if not self.verbose:
            yield quiet
            return
        with tqdm(desc="Fitting", unit=" passes") as bar:

            def show(evaluation: Any) -> None:
                subjects, value = len(evaluation.by_subject), evaluation.value
                bar.set_postfix_str(f"{subjects:,} subjects, log-likelihood {value:,.2f}", False)
                bar.update()

            yield show

    def _record_fit(
        self,
        likelihood: Likelihood,
        optimum: Optimum,
        covariance: Floats,
        findings: list[Finding],
        unreliable: Bools,
        df: Any = None,
    ) -> None:
        model, theta = likelihood.model, optimum.point.summit
        self._model, self._theta, self._covariance = model, likelihood.complete(theta), covariance
        self._jumps = None if likelihood.profile is None else likelihood.profile.best
        jacobian, names = model.jacobian(theta), model.effects.names
        values, spread = model.report(theta), jacobian @ covariance @ jacobian.T
        self.log_likelihood_ = float(optimum.point.height + model.ridge @ theta**2 / 2)
        # Under a penalty, the effective number.
        self.n_parameters_ = len(theta) - float(model.ridge @ np.diag(optimum.point.covariance))
        self.aic_ = 2 * self.n_parameters_ - 2 * self.log_likelihood_
        self.bic_ = self.aic_ + self.n_parameters_ * (np.log(likelihood.cohort.weights.sum()) - 2)
        self.random_effect_cov_ = pd.DataFrame(model.effects.covariance(theta), names, names)
        normal = [marker for marker in model.markers if marker.family.is_normal]
        self.residual_sd_ = pd.Series({m.name: values[m.log_sd] for m in normal}, dtype=float)
        self._marker_digest = _digest(likelihood)
        estimates = Estimates(model.labels, values, spread, model.is_coefficient, unreliable, df)
        self._record(likelihood.cohort, estimates, findings)

    def log_likelihood(
        self,
        X: pd.DataFrame,
        y: Any = None,
        sample_weight: Any = None,
        *,
        params: Mapping[tuple[str, str], float] | None = None,
    ) -> float:
        """Return the log-likelihood of any data, with every constant included.

        Parameters
        ----------
        X, y
            As for :meth:`fit`.
        sample_weight : array of shape (n_subjects,), optional
        params : Series or dict, optional
            Values that replace the fitted ones, keyed like ``params_``.
        """
        check_is_fitted(self)
        cohort = self._check(X, y, sample_weight)
        theta = self._theta if params is None else self._model.absorb(params, self._theta)
        with serial_blas():
            return float(cohort.weights @ self._likelihood(self._model, cohort).exact(theta))

    def _likelihood(self, model: Model, cohort: Cohort) -> Likelihood:
        return Likelihood(model, cohort, self.n_jobs)

    def variance_table(self, level: float = 0.95) -> pd.DataFrame:
        """Return the standard deviations and covariances of the model's random parts.

        The interval of a standard deviation is symmetric on the log scale. One that is estimated
        as zero has no standard error.
        """
        check_is_fitted(self)
        estimates = self._estimates
        shown = ~estimates.is_coefficient
        values, se = estimates.values[shown], estimates.se(np.eye(len(shown))[shown])
        labels = list(estimates.labels[shown])
        variance = np.array([part == SUBMODEL and term.startswith("var(") for part, term in labels])
        positive = np.array([not term.startswith(("cov(", "corr")) for _, term in labels])
        values[variance] = np.sqrt(values[variance])
        se[variance] /= 2 * np.maximum(values[variance], 1e-300)
        se[positive & ~(se < 50 * values)] = np.nan
        index = pd.MultiIndex.from_tuples(
            [(a, "sd" + b[3:] if v else b) for (a, b), v in zip(labels, variance, strict=True)],
            names=estimates.labels.names,
        )
        table = wald_table(values, se, None, level, index).drop(columns="p")
        for side in ("lower", "upper"):
            table.loc[positive, side] = values[positive] * np.exp(
                table[side][positive] / values[positive] - 1
            )
        return table

    def predict_random_effects(
        self, X: pd.DataFrame, *, landmark: Any = None, state: Any = None
    ) -> pd.DataFrame:
        """Return the posterior mean of each subject's random effects.

        Parameters
        ----------
        X : DataFrame
        landmark : float, or one per subject, optional
            Only visits up to it are used. A joint model also conditions on being event-free at
            it; a mixed model without any landmark uses all visits.
        state : dict, optional
            For a joint model, ``{event: times}`` of events already had; NaN for those without.
        """
        known, _ = self._history(X, landmark, state)
        with serial_blas():
            mean, _ = trajectories.random_effects(self._model, self._theta, known, self.n_jobs)
        return pd.DataFrame(mean, known.ids, self._model.effects.names)

    def predict_marker(
        self,
        X: pd.DataFrame,
        times: Any,
        *,
        landmark: Any = None,
        state: Any = None,
        interval: float | None = None,
        n_draws: int = 200,
        random_state: Seed = 0,
    ) -> pd.DataFrame:
        """Return each subject's expected markers, without measurement terms.

        For a binomial marker that is the probability of a success; for an ordinal one the mean
        level (text levels count 0, 1, ...); for a censored one the mean before censoring.

        Parameters
        ----------
        X : DataFrame
        times : list of float, or array of shape (n_subjects, n_times)
            Increasing times, before or after the landmark.
        landmark, state
            As for :meth:`predict_random_effects`.
        interval : float, optional
            The coverage of an interval for the subject's true trajectory, which includes the
            uncertainty of the random effects and of the parameters.
        n_draws : int, default=200
            Draws of the parameters, for the interval.
        random_state : int or Generator, default=0

        Returns
        -------
        DataFrame
            Indexed by (id, time, marker), with ``estimate`` and any ``lower`` and ``upper``.
        """
        known, _ = self._history(X, landmark, state)
        times, uncertainty = read_times(times, known), self._draws(interval, n_draws, random_state)
        names = [marker.name for marker in self._model.markers]
        return tidy(self._trajectories(known, times, uncertainty), known, times, "marker", names)

    def simulate(
        self, X: pd.DataFrame, *, follow_up: Any = None, random_state: Seed = None
    ) -> tuple[pd.DataFrame, np.ndarray | None]:
        """Draw a new study from the fitted model, for subjects like those in ``X``.

        Parameters
        ----------
        X : DataFrame
            Gives the covariates, any entry times and the visit schedule. Marker values in it are
            ignored. A subject who left early has a short schedule, so for a realistic study
            build ``X`` from the planned visits.
        follow_up : float, or one per subject, optional
            When subjects are censored. By default, the longest follow-up in training.
        random_state : int or Generator, optional

        Returns
        -------
        X, y
            Without the visits after an event that ends the modelled process. A composite event is
            recorded as its first member. A mixed model returns None for ``y``.
        """
        check_is_fitted(self)
        model, rng = self._model, np.random.default_rng(random_state)
        parts = chunks(cohort := model.require_time(check_cohort(X)))
        end = (
            np.full(len(cohort), model.follow_up)
            if follow_up is None
            else cohort.times(follow_up, "follow_up")
        )
        ends = np.split(end, np.cumsum([len(part) for part in parts]))
        with serial_blas():
            drawn = [self._simulate(*each, rng) for each in zip(parts, ends[:-1], strict=True)]
        X = X.assign(visits=VisitsArray._concat_same_type([part.visits for part in drawn]))
        return X, np.concatenate(
            [part.events.to_array() for part in drawn]
        ) if model.hazards else None

    def _simulate(self, cohort: Cohort, follow_up: Floats, rng: np.random.Generator) -> Cohort:
        return simulate(self._model, self._theta, cohort, follow_up, rng)

    def _trajectories(
        self, known: Cohort, times: Floats, uncertainty: Uncertainty | None
    ) -> Floats:
        with serial_blas():
            return trajectories.trajectories(
                self._model, self._theta, known, times, uncertainty, self.n_jobs
            )

    def _history(self, X: Any, landmark: Any, state: Any) -> tuple[Cohort, Floats]:
        """Return what is known of the subjects at their landmarks, and those."""
        check_is_fitted(self)
        cohort = self._model.require_time(check_cohort(X))
        if not self._model.hazards and landmark is None and self.landmark is None:
            landmark = np.full(len(cohort), np.inf)
        else:
            landmark = self._time("landmark", landmark, cohort)
        return history(self._model, cohort, landmark, state), landmark

    def _draws(self, interval: float | None, n_draws: int, seed: Seed) -> Uncertainty | None:
        if interval is None:
            return None
        if not 2 <= n_draws <= MOST_DRAWS:
            raise ValueError(f"n_draws must be from 2 to {MOST_DRAWS:,}, not {n_draws}.")
        return Uncertainty(self._draw_parameters(n_draws, seed), check_level(interval))

    def _draw_parameters(self, n_draws: int, seed: Seed) -> Floats:
        """Draw from the estimates' large-sample distribution, in antithetic pairs."""
        if not self.converged_:
            raise ValueError("The fit did not converge, so its uncertainty is unknown.")
        se = np.sqrt(np.diag(self._covariance)) + 1e-300
        variances, axes = np.linalg.eigh(self._covariance / se / se[:, None])
        rng = np.random.default_rng(seed)
        noise = rng.standard_normal((-(-n_draws // 2), len(se)))
        shifts = noise @ (axes * np.sqrt(np.maximum(variances, 0))) @ axes.T * se
        draws = self._theta[: len(se)] + np.vstack([shifts, -shifts])[:n_draws]
        if (jumps := self._jumps) is None:
            return draws
        # Given the other parameters, a jump is nearly gamma distributed, with its events as shape.
        noise = rng.gamma(jumps.counts, 1 / jumps.counts, (n_draws, len(jumps.counts)))
        pairs = zip(draws, noise, strict=True)
        return np.array([with_jumps(self._model, draw, jumps.at(draw) * by) for draw, by in pairs])

    def _marker_tables(self) -> tuple[str, dict[str, pd.DataFrame]]:
        markers = self._model.markers
        values = ", ".join(f"{count(round(m.n_values), 'value')} of {m.name}" for m in markers)
        return values, {
            f"Marker {m.name}"
            + (f" ({m.family.name})" if m.family.has_rows else ""): self._submodel(m.name)
            for m in markers
            if m.fixed.names
        }

    def _criteria(self) -> str:
        return f"{self.log_likelihood_:,.2f}; AIC {self.aic_:,.1f}; BIC {self.bic_:,.1f}"


def _digest(likelihood: Likelihood) -> int:
    """Return a fingerprint of the markers' values, which does not depend on their order."""
    total = 0
    for chunk in likelihood.chunks:
        for each in chunk.measurements.values:
            times, weights = (
                chunk.cohort.visits.times[each.visit],
                chunk.cohort.weights[each.subject],
            )
            total += int(
                pd.util.hash_array(each.values + np.pi * times + np.sqrt(2) * weights).sum()
            )
    return total % 2**64


def read_times(times: Any, cohort: Cohort) -> Floats:
    """Return a row of increasing times for each subject."""
    array = np.atleast_1d(np.asarray(times, np.float64))
    if array.ndim > 2 or (array.ndim == 2 and len(array) != len(cohort)):
        raise ValueError("times must be a list, or an array with one row per subject.")
    if not 0 < array.shape[-1] <= MOST_TIMES:
        raise ValueError(f"times must hold from 1 to {MOST_TIMES:,} times.")
    if not (np.isfinite(array).all() and (array >= 0).all() and (np.diff(array) > 0).all()):
        raise ValueError("times must be finite, not negative, and increasing.")
    return np.broadcast_to(array, (len(cohort), array.shape[-1]))


def tidy(
    values: Floats, cohort: Cohort, times: Floats, kind: str, names: list[str]
) -> pd.DataFrame:
    """Return predictions with the axes (subjects, times, names, statistics) as a long table."""
    n, n_times, n_names, n_statistics = values.shape
    (id_codes, ids), (time_codes, grid) = (
        pd.factorize(cohort.ids),
        pd.factorize(times.ravel(), sort=True),
    )
    codes = np.repeat(id_codes, n_times * n_names), np.repeat(time_codes, n_names)
    index = pd.MultiIndex(
        [ids, grid, names],
        [*codes, np.tile(np.arange(n_names), n * n_times)],
        names=[cohort.ids.name or "id", "time", kind],
        verify_integrity=False,
    )
    columns = ["estimate", "lower", "upper"][:n_statistics]
    return pd.DataFrame(values.reshape(-1, n_statistics), index, columns)
