"""The joint model's predictions of events, and their score."""

from __future__ import annotations

from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from skjm._data.cohort import Cohort, check_cohort
from skjm._data.landmark import at_risk, first_exit, longest_window, score_window
from skjm._engine.prediction import Reader, Uncertainty, history, probabilities
from skjm._engine.threads import serial_blas
from skjm._estimators.mixed_base import RandomEffectsEstimator, read_times, tidy
from skjm._model.model import Model
from skjm._model.states import StateGraph, state_name
from skjm._typing import Floats, Seed


class RiskPredictor(RandomEffectsEstimator):
    """Predictions given the visits up to a landmark and being event-free at it.

    All of them integrate over the random effects. Later visits are ignored.
    """

    event: str | None

    def _record_follow_up(self, model: Model, cohort: Cohort) -> None:
        outcome = cohort.events
        first = 0.0 if outcome.entry is None else outcome.entry.min()
        self.unique_times_ = np.linspace(first, outcome.end.max(), 101)
        onset = outcome.onset.min(axis=1)
        if model.has_jumps:  # the curves are steps
            jumps = np.unique([first, *onset[np.isfinite(onset)], outcome.end.max()])
            self.unique_times_ = jumps[
                np.unique(np.linspace(0, len(jumps) - 1, 2000).round().astype(int))
            ]
        had = np.isfinite(onset)
        levels, weights = [0.2, 0.4, 0.6, 0.8], cohort.weights[had]
        cuts = np.quantile(onset[had], levels, weights=weights, method="inverted_cdf")
        self._score_cuts = np.unique([first, *cuts])
        records = np.column_stack(
            [outcome.onset, outcome.time, cohort.weights, model.start_of_risk(cohort)]
        )
        self._event_digest = int(
            pd.util.hash_pandas_object(pd.DataFrame(records), index=False).to_numpy().sum()
        )

    def predict(
        self,
        X: pd.DataFrame,
        *,
        landmark: Any = None,
        window: Any = None,
        event: str | None = None,
        state: Any = None,
    ) -> Floats:
        """Return the probability of the event in ``(landmark, landmark + window]``.

        Parameters
        ----------
        X : DataFrame
        landmark, window : float, or one per subject, optional
            By default, the constructor's.
        event : str, optional
            By default the constructor's, or else any event. Under illness-death, death counts
            with or without the illness before it.
        state : dict, optional
            ``{event: times}`` of events already had, such as the illness; NaN for subjects
            without. A time after the landmark is ignored.

        Returns
        -------
        ndarray of shape (n_subjects,)
        """
        known, landmark = self._history(X, landmark, state)
        return self._risk(known, landmark, self._time("window", window, known), event)

    def _risk(self, known: Cohort, landmark: Floats, window: Floats, event: str | None) -> Floats:
        return self._risks(known, landmark, (landmark + window)[:, None], event)[:, 0, 0, 0]

    def _risks(
        self,
        known: Cohort,
        landmark: Floats,
        times: Floats,
        event: str | None,
        uncertainty: Uncertainty | None = None,
    ) -> Floats:
        event = self._model.event_named(self.event if event is None else event)

        def read(graph: StateGraph, _: Floats, flow: Floats) -> Floats:
            return flow @ graph.leads_to(event)[:, None]

        return self._probabilities(known, landmark, times, read, uncertainty, event is not None)

    def _survival(self, known: Cohort, landmark: Floats, times: Floats) -> Floats:
        def read(_: StateGraph, stay: Floats, __: Floats) -> Floats:
            return stay[..., None]

        return self._probabilities(known, landmark, times, read, by_cause=False)[..., 0, 0]

    def _probabilities(
        self,
        known: Cohort,
        landmark: Floats,
        times: Floats,
        read: Reader,
        uncertainty: Uncertainty | None = None,
        by_cause: bool = True,
    ) -> Floats:
        with serial_blas():
            return probabilities(
                self._model,
                self._theta,
                known,
                landmark,
                times,
                read,
                uncertainty,
                self.n_jobs,
                by_cause=by_cause,
            )

    def predict_risk(
        self,
        X: pd.DataFrame,
        times: Any,
        *,
        landmark: Any = None,
        event: str | None = None,
        state: Any = None,
        interval: float | None = None,
        n_draws: int = 200,
        random_state: Seed = 0,
    ) -> pd.DataFrame:
        """Return the probability of the event between the landmark and each of some times.

        Parameters
        ----------
        X : DataFrame
        times : list of float, or array of shape (n_subjects, n_times)
            Increasing times, counted like the visit times and not from the landmark.
        landmark, event, state
            As for :meth:`predict`.
        interval : float, optional
            The coverage of an interval for the uncertainty of the parameters.
        n_draws : int, default=200
            Draws of the parameters, for the interval.
        random_state : int or Generator, default=0

        Returns
        -------
        DataFrame
            Indexed by (id, time), with ``estimate`` and any ``lower`` and ``upper``.
        """
        known, landmark = self._history(X, landmark, state)
        times, uncertainty = read_times(times, known), self._draws(interval, n_draws, random_state)
        values = self._risks(known, landmark, times, event, uncertainty)
        return tidy(values, known, times, "event", ["risk"]).droplevel("event")

    def predict_cumulative_incidence(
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
        """Return the probability that each event is the next one, and has come by each time.

        With the survival function, these sum to one. The arguments are those of
        :meth:`predict_risk`, and the result is indexed by (id, time, event).
        """
        known, landmark = self._history(X, landmark, state)
        times, uncertainty = read_times(times, known), self._draws(interval, n_draws, random_state)
        transitions = self._model.transitions
        targets = np.array(
            [state_name(frozenset(each.events), transitions) for each in transitions]
        )
        names = list(dict.fromkeys(targets.tolist()))

        def read(graph: StateGraph, _: Floats, flow: Floats) -> Floats:
            return flow @ (
                graph.leads_to(None)[:, None] & (targets[graph.transition, None] == names)
            )

        values = self._probabilities(known, landmark, times, read, uncertainty)
        # The total needs no cells, so it is the more exact, and it is the survival function's.
        total = 1 - self._survival(known, landmark, times)[:, :, None, None]
        values *= total / np.maximum(values[..., :1].sum(axis=2, keepdims=True), 1e-300)
        return tidy(values.clip(max=1), known, times, "event", names)

    def predict_state_probabilities(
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
        """Return the probability of being in each state at each time.

        A state is the set of events that have happened: ``"event-free"``, ``"dementia"``,
        ``"death"`` or ``"dementia + death"``. The arguments are those of :meth:`predict_risk`,
        and the result is indexed by (id, time, state).
        """
        known, landmark = self._history(X, landmark, state)
        times, uncertainty = read_times(times, known), self._draws(interval, n_draws, random_state)
        transitions = self._model.transitions
        names = [state_name(each, transitions) for each in StateGraph(transitions).states]

        def read(graph: StateGraph, stay: Floats, flow: Floats) -> Floats:
            own = np.array([state_name(each, transitions) for each in graph.states])
            return graph.occupancy(stay, flow) @ (own[:, None] == names)

        values = self._probabilities(known, landmark, times, read, uncertainty)
        return tidy(values, known, times, "state", names)

    def predict_survival_function(
        self,
        X: pd.DataFrame,
        return_array: bool = False,
        *,
        times: Any = None,
        landmark: Any = None,
        state: Any = None,
    ) -> Any:
        """Return the probability of no further event, as in scikit-survival.

        Parameters
        ----------
        X : DataFrame
        return_array : bool, default=False
            Whether to return an array with a column for each time, instead of a function of time
            for each subject. The functions interpolate between the times.
        times : list of float, optional
            By default ``unique_times_``, which span the training follow-up.
        landmark, state
            As for :meth:`predict`. The survival function is 1 up to the landmark.
        """
        return self._curves(X, return_array, times, landmark, state, cumulative=False)

    def predict_cumulative_hazard_function(
        self,
        X: pd.DataFrame,
        return_array: bool = False,
        *,
        times: Any = None,
        landmark: Any = None,
        state: Any = None,
    ) -> Any:
        """Return minus the log of :meth:`predict_survival_function`, with the same arguments."""
        return self._curves(X, return_array, times, landmark, state, cumulative=True)

    def _curves(
        self, X: Any, as_array: bool, times: Any, landmark: Any, state: Any, *, cumulative: bool
    ) -> Any:
        from sksurv.functions import StepFunction  # slow to import

        from skjm._estimators.curves import as_functions

        known, landmark = self._history(X, landmark, state)
        times = read_times(self.unique_times_ if times is None else times, known)
        stay = self._survival(known, landmark, times)
        values = -np.log(np.maximum(stay, 1e-130)) if cumulative else stay
        if as_array:
            return values
        if self._model.has_jumps:
            return np.array([StepFunction(*each) for each in zip(times, values, strict=True)])
        return as_functions(times, values, landmark, float(not cumulative))

    def score(
        self,
        X: pd.DataFrame,
        y: Any,
        sample_weight: Any = None,
        *,
        landmark: Any = None,
        window: Any = None,
    ) -> float:
        """Return the mean log score of :meth:`predict`, weighted for censoring.

        Only subjects at risk at the landmark count. Without a landmark, it is the mean over all
        subjects of their scores summed over four consecutive windows, which end at the 20%, 40%,
        60% and 80% quantiles of the training event times; a late entrant's first window starts
        at entry. No window outlasts the follow-up in ``y``; one that was asked for is
        shortened with a warning. Greater is better.
        """
        check_is_fitted(self)
        everyone = self._model.require_events(check_cohort(X, y, needs_outcome=True))
        if len(everyone.out_of_line()):
            self._check(X, y, None)
        weights = everyone.read_weights(sample_weight)
        if any(value is not None for value in (landmark, window, self.landmark, self.window)):
            times = (
                self._time("landmark", landmark, everyone),
                self._time("window", window, everyone),
            )
            total, at_stake = self._window_score(everyone, weights, *times, asked=True)
            share = at_stake
        else:
            total, at_stake, share = 0.0, 0.0, weights.sum()
            entry = everyone.events.entry
            for first, stop in pairwise(self._score_cuts):
                start = np.maximum(first, np.zeros(len(weights)) if entry is None else entry)
                part = self._window_score(everyone, weights, start, stop - start, asked=False)
                total, at_stake = total + part[0], at_stake + part[1]
        if not at_stake:
            raise ValueError("No subject at risk at the landmark has a known outcome to score.")
        return float(total / share)

    def _window_score(
        self, cohort: Cohort, weights: Floats, landmark: Floats, window: Floats, *, asked: bool
    ) -> tuple[float, float]:
        """Return the summed log score of a window, and the weight of the subjects at risk."""
        rows = np.flatnonzero(at_risk(cohort.events, landmark) & (weights > 0) & (window > 0))
        if not len(rows):
            return 0.0, 0.0
        cohort, landmark, window = cohort.take(rows), landmark[rows], window[rows]
        known, weights = history(self._model, cohort, landmark, None), weights[rows]
        predict, target = partial(self._risk, known, landmark, event=None), self._target(None)
        if not asked:  # so it is shortened without a warning
            window = np.minimum(
                window, longest_window(first_exit(cohort.events, *target), landmark)
            )
        mean = score_window(cohort.events, landmark, window, target, weights, predict)
        return mean * weights.sum(), weights.sum()

    def _target(self, event: str | None) -> tuple[list[str], list[str]]:
        """Return the events whose probability `predict` gives, and those that rule them out."""
        return self._model.target(self.event if event is None else event)
