"""Landmarking: a mixed model's summaries of the visits, fed to any survival model."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import clone, is_regressor
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import check_is_fitted

from skjm._data.cohort import Cohort, Places, check_cohort
from skjm._data.landmark import Exits, at_risk, first_exit, score_window, target_in
from skjm._estimators.base import SubjectEstimator
from skjm._estimators.features import informative, value_and_slope
from skjm._estimators.lmm import LMMEstimator
from skjm._estimators.missingness import SUBJECT_SPECIFIC, Missingness, assume
from skjm._estimators.mixed_base import read_times, tidy
from skjm._estimators.survival_models import Cause, last_step
from skjm._model.formula import INTERCEPT, Design, parse_terms
from skjm._model.late_visits import drop_late_visits
from skjm._model.layout import triangle, whitener
from skjm._model.markers import parse_markers
from skjm._model.transitions import Transition
from skjm._typing import Floats

_MOST_TIMES = 1000  # scikit-survival keeps a value for every subject at every distinct time
_BATCH = 4096


class TwoStageEstimator(SubjectEstimator):
    """Predict from each marker's estimated value and slope at a landmark, with any survival model.

    The mixed model is fitted to all training visits. The survival model is trained on the
    subjects at risk at the landmark, with features from their visits up to it, and on the time
    since it. Competing events get a second copy of the survival model.

    Parameters
    ----------
    mixed_model : LMMEstimator
        Of trajectories in continuous time, so without an unstructured residual.
    survival_model : scikit-survival estimator
        Its features are standardised. If it gives only a risk score, a Cox model of that score
        turns it into probabilities. Over 1,000 distinct times are rounded up to that many.
    landmark : float
        The only time at which the fitted model predicts.
    window : float
        The default for :meth:`predict` and :meth:`score`.
    hazard : str, default="1"
        A formula of further features. ``"1"`` is none and ``"."`` is every subject-level column.
    event : str, optional
        The event to predict. By default, any. Another event competes with it if nobody is
        followed beyond that one.
    late_visits : {"raise", "drop", "keep"}, default="raise"
        What to do with marker values after follow-up has ended, in fitting and in scoring.

    Attributes
    ----------
    mixed_model_, survival_model_ : estimator
    competing_model_ : estimator or None
    terms_ : list of str
        The survival model's features. A value or slope that the others determine, such as the
        slope under a random intercept alone, is not among them.
    unique_times_ : ndarray
        The times at which predictions change.
    missingness_ : Missingness

    Examples
    --------
    >>> import skjm
    >>> from sksurv.linear_model import CoxPHSurvivalAnalysis
    >>> tables = skjm.datasets.load_pbc()
    >>> X, y = skjm.from_long(*tables, id="id", time="year", events={"death": "years"})
    >>> model = skjm.TwoStageEstimator(
    ...     skjm.LMMEstimator("log(bili) ~ year"), CoxPHSurvivalAnalysis(),
    ...     landmark=5, window=3, hazard="age",
    ... ).fit(X, y)
    >>> model.terms_, model.predict(X.loc[[2, 4]]).shape
    (['age', 'value', 'slope'], (2,))
    """

    def __init__(
        self,
        mixed_model: Any,
        survival_model: Any,
        *,
        landmark: float,
        window: float,
        hazard: str = "1",
        event: str | None = None,
        late_visits: str = "raise",
    ) -> None:
        self.mixed_model = mixed_model
        self.survival_model = survival_model
        self.landmark = landmark
        self.window = window
        self.hazard = hazard
        self.event = event
        self.late_visits = late_visits

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def fit(self, X: pd.DataFrame, y: Any, sample_weight: Any = None) -> Self:
        """Fit both stages.

        Parameters
        ----------
        X, y
            From :func:`from_long`.
        sample_weight : array of shape (n_subjects,), optional
            Whole numbers, unless the survival model takes weights.
        """
        self._check_stages()
        cohort = check_cohort(X, y, sample_weight, needs_outcome=True)
        landmark, window = (self._time(name, None, cohort) for name in ("landmark", "window"))
        if np.ndim(self.landmark) or np.ndim(self.window) or not window[0] > 0:
            raise ValueError("A two-stage model needs one landmark and one positive window.")
        self._landmark, self._span = float(landmark[0]), float(window[0])
        self._events = target_in(cohort.events, self.event)
        cohort = self._followed(cohort)
        self.mixed_model_ = clone(self.mixed_model).fit(_frame(cohort), None, cohort.weights)
        cohort = cohort.take(np.flatnonzero(at_risk(cohort.events, landmark)))
        exits = first_exit(cohort.events, *self._events)
        if not exits.case.any():
            raise ValueError(
                f"No subject at risk at landmark {self._landmark:g} has the event afterwards. "
                "Choose an earlier landmark, and check its unit."
            )
        self._fit_survival(self._learn_features(cohort), exits, cohort.weights)
        self._record_input(X)
        return self

    def _check_stages(self) -> None:
        if not isinstance(self.mixed_model, LMMEstimator):
            raise TypeError(f"mixed_model must be an LMMEstimator, not {self.mixed_model!r}.")
        if self.mixed_model.residual == "unstructured":
            raise ValueError(
                "An unstructured residual exists only at its occasions, so it has no slope at the "
                "landmark. Give mixed_model random effects instead."
            )
        last = last_step(self.survival_model)
        if not hasattr(last, "fit") or (
            is_regressor(last) and last.__module__.startswith("sklearn")
        ):
            raise TypeError(f"survival_model must be a scikit-survival model, not {last!r}.")

    def _followed(self, cohort: Cohort) -> Cohort:
        """Apply ``late_visits``."""
        markers = parse_markers(self.mixed_model.marker, "auto")
        transitions = [Transition(name) for name in cohort.events.names]
        return drop_late_visits(cohort, markers, transitions, self.late_visits)[0]

    def _check(self, X: Any, y: Any, sample_weight: Any) -> Cohort:
        return self._followed(check_cohort(X, y, sample_weight, needs_outcome=True))

    def _places(self, cohort: Cohort) -> Places:
        landmark = np.full(len(cohort), self._landmark)
        places = cohort.until(landmark).at_times(np.arange(len(cohort)), landmark)
        return replace(places, as_of=np.nextafter(landmark, np.inf))  # a visit then is known

    def _markers(self, cohort: Cohort) -> pd.DataFrame:
        return value_and_slope(self.mixed_model_, _frame(cohort), self._landmark, self._span)

    def _learn_features(self, cohort: Cohort) -> pd.DataFrame:
        """Choose and scale the features, and return them."""
        terms = parse_terms(self.hazard, "hazard", list(cohort.subjects.columns))
        terms = [INTERCEPT, *(term for term in terms if term != INTERCEPT)]
        self._covariates, covariates = Design.learn(terms, self._places(cohort))
        whitener(triangle(covariates), self._covariates.names, "the hazard")
        markers = self._markers(cohort)
        self._kept = informative(markers, covariates, self._span)
        self.terms_ = [*self._covariates.names[1:], *self._kept]
        if not self.terms_:
            raise ValueError(
                "The markers' values and slopes at the landmark are the same for all. Choose a "
                "later landmark, or give mixed_model random effects."
            )
        if len(set(self.terms_)) < len(self.terms_):
            raise ValueError(f"hazard has a column named like one of {self._kept}. Rename it.")
        columns = np.hstack([covariates[:, 1:], markers[self._kept]])
        self._scaler = StandardScaler().set_output(transform="default")
        scaled = self._scaler.fit_transform(columns, sample_weight=cohort.weights)
        return pd.DataFrame(scaled, columns=self.terms_)

    def _features(self, cohort: Cohort) -> pd.DataFrame:
        markers = self._markers(cohort)[self._kept]
        columns = np.hstack([self._covariates(self._places(cohort))[:, 1:], markers])
        return pd.DataFrame(self._scaler.transform(columns), columns=self.terms_)

    def _fit_survival(self, features: pd.DataFrame, exits: Exits, weights: Floats) -> None:
        times, grid = exits.time, np.unique(exits.time)
        if len(grid) > _MOST_TIMES:
            coarse = grid[np.linspace(0, len(grid) - 1, _MOST_TIMES - 1).astype(int)]
            grid = np.union1d(coarse, min(self._landmark + self._span, grid[-1]))
            times = grid[np.searchsorted(grid, times)]
        self.unique_times_ = grid
        self._causes = [
            Cause(self.survival_model, features, had, times - self._landmark, weights)
            for had in (exits.case, exits.ended & ~exits.case)
            if had.any()
        ]
        self.survival_model_ = self._causes[0].model
        self.competing_model_ = self._causes[1].model if len(self._causes) > 1 else None

    def _target(self, event: str | None) -> tuple[list[str], list[str]]:
        """Return the events whose probability `predict` gives, and those that rule them out."""
        if event is not None and [event] != self._events[0]:
            raise ValueError(
                f"This two-stage model predicts {' or '.join(map(repr, self._events[0]))}, not "
                f"event={event!r}. Give that to the constructor and refit."
            )
        return self._events

    def _known(self, X: Any, landmark: Any, event: str | None) -> Cohort:
        check_is_fitted(self)
        self._target(event)
        cohort = check_cohort(X)
        if (self._time("landmark", landmark, cohort) != self._landmark).any():
            raise ValueError(
                f"This two-stage model was trained at landmark {self._landmark:g} and predicts "
                "only there. Fit one for each landmark, or use a joint model."
            )
        return cohort

    def _probabilities(self, cohort: Cohort, times: Floats) -> tuple[Floats, Floats]:
        """Return the risk of the event, and the probability of no event, at each one's times."""
        features, grid = self._features(cohort), self.unique_times_ - self._landmark
        steps = np.searchsorted(self.unique_times_, times * (1 + 1e-12), side="right")

        def batches() -> Iterator[Floats]:
            for first in range(0, len(cohort), _BATCH):
                rows = slice(first, first + _BATCH)
                hazards = [cause.hazard(features[rows], grid) for cause in self._causes]
                total = np.sum(hazards, axis=0)
                free = np.exp(-np.cumsum(np.pad(total, ((0, 0), (1, 0))), axis=1))
                gained = -np.diff(free) * hazards[0] / np.maximum(total, 1e-300)
                risk = np.cumsum(np.pad(gained, ((0, 0), (1, 0))), axis=1)
                yield np.stack([np.take_along_axis(p, steps[rows], 1) for p in (risk, free)])

        risk, free = np.concatenate(list(batches()), axis=1).clip(0, 1)
        return risk, free

    def predict(
        self, X: pd.DataFrame, *, landmark: Any = None, window: Any = None, event: str | None = None
    ) -> Floats:
        """Return the probability of the event in ``(landmark, landmark + window]``.

        ``landmark`` and ``event`` can only be those of the fit. The risk stops rising where the
        training follow-up ends.
        """
        cohort = self._known(X, landmark, event)
        horizon = self._landmark + self._time("window", window, cohort)
        return self._probabilities(cohort, horizon[:, None])[0][:, 0]

    def predict_risk(
        self, X: pd.DataFrame, times: Any, *, landmark: Any = None, event: str | None = None
    ) -> pd.DataFrame:
        """Return the probability of the event by each time, as ``estimate`` by (id, time)."""
        cohort = self._known(X, landmark, event)
        times = read_times(times, cohort)
        risk = self._probabilities(cohort, times)[0][..., None, None]
        return tidy(risk, cohort, times, "event", ["risk"]).droplevel("event")

    def predict_survival_function(self, X: pd.DataFrame, return_array: bool = False) -> Any:
        """Return the probability of no event, at ``unique_times_`` or as step functions."""
        from sksurv.functions import StepFunction  # scikit-survival is slow to import

        cohort = self._known(X, None, None)
        times = np.append(self._landmark, self.unique_times_)
        free = self._probabilities(cohort, read_times(times, cohort))[1]
        if return_array:
            return free[:, 1:]
        return np.fromiter((StepFunction(times, each) for each in free), object, len(free))

    def score(self, X: pd.DataFrame, y: Any, sample_weight: Any = None) -> float:
        """Return the mean log score of :meth:`predict` among those at risk. Greater is better."""
        check_is_fitted(self)
        cohort = check_cohort(X, y, sample_weight, needs_outcome=True)
        if len(cohort.out_of_line()):
            self._followed(cohort)
        cohort = cohort.take(np.flatnonzero(at_risk(cohort.events, self._landmark)))
        if not len(cohort):
            raise ValueError(f"No subject is at risk at landmark {self._landmark:g}.")
        outcome = cohort.events
        target = target_in(outcome, None) if len(outcome.names) == 1 else self._events

        def predict(window: Floats) -> Floats:
            return self.predict(_frame(cohort), window=window)

        window = self._time("window", None, cohort)
        return score_window(outcome, self._landmark, window, target, cohort.weights, predict)

    def _missingness(self) -> Missingness:
        observed = "the covariates and the marker's observed values"
        return assume("MAR", "The two-stage model's mixed model", observed, SUBJECT_SPECIFIC)


def _frame(cohort: Cohort) -> pd.DataFrame:
    return cohort.subjects.assign(visits=cohort.visits)
