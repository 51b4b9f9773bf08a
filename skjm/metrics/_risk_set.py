"""The subjects at risk at a landmark, and each measure of predictions made for them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.metrics import roc_auc_score

from skjm._data.landmark import Exits, Window, at_risk, first_exit, log_score, observe_window
from skjm._data.messages import refuse, warn
from skjm._data.outcome import Outcome
from skjm._typing import Floats, Ints
from skjm.metrics._incidence import incidence
from skjm.metrics._ranks import dense_ranks, quantile_groups, weight_below

MOST_LANDMARKS = 1000


def read_landmarks(landmark: Any) -> Floats:
    """Return one landmark, or several, as an array."""
    values = np.atleast_1d(np.asarray(landmark, np.float64))
    if values.ndim > 1 or not 0 < len(values) <= MOST_LANDMARKS:
        raise ValueError(f"landmark must be a number or a list of 1 to {MOST_LANDMARKS:,}.")
    if not (np.isfinite(values) & (values >= 0)).all():
        raise ValueError(f"A landmark must be a finite time, not negative; got {landmark!r}.")
    return values


def read_landmark(landmark: Any) -> float:
    """Return a landmark that all subjects share."""
    if np.ndim(landmark):
        raise ValueError("landmark must be one number here. metrics.evaluate takes several.")
    return float(read_landmarks(landmark)[0])


def read_window(window: Any) -> float:
    """Return a window that all subjects share."""
    if window is None or np.ndim(window) or not 0 < float(window) < np.inf:
        raise ValueError(f"window must be one positive, finite length of time, not {window!r}.")
    return float(window)


class RiskSet:
    """Subjects who have entered, are event-free and are still followed at a landmark.

    The measures take one prediction for each of them, in the order of ``rows``.
    """

    def __init__(
        self,
        outcome: Outcome,
        ids: pd.Index,
        weights: Floats,
        landmark: float,
        target: tuple[Sequence[str], Sequence[str]],
    ) -> None:
        self.rows = np.flatnonzero(at_risk(outcome, landmark) & (weights > 0))
        if not len(self.rows):
            raise ValueError(
                f"No subject is at risk at landmark {landmark:g}; follow-up ends at "
                f"{outcome.end.max():g}. Check the landmark's unit and origin."
            )
        self.outcome, self.ids = outcome.take(self.rows), ids[self.rows]
        self.weights, self.landmark, self.target = weights[self.rows], landmark, target
        self.exits = first_exit(self.outcome, *target)

    def observe(self, window: float) -> Window:
        events, competing = self.target
        return observe_window(self.outcome, self.landmark, window, events, competing, self.weights)

    def _ranks(self, risk: Floats) -> Ints:
        refuse(~np.isfinite(risk), self.ids, "The risk is missing or infinite", "Predict for them.")
        return dense_ranks(risk)

    def _probability(self, risk: Floats) -> Floats:
        faulty = ~((risk >= 0) & (risk <= 1))
        cure = "This measure needs probabilities; only the AUC and concordance take any score."
        refuse(faulty, self.ids, "The risk is not between 0 and 1", cure)
        return risk

    def _undefined(self, name: str, seen: Window) -> float:
        lacking = "no subject who is known to avoid it" if seen.case.any() else "no event"
        warn(
            f"The {name} at landmark {self.landmark:g} is undefined: the window has {lacking}.",
            UndefinedMetricWarning,
        )
        return np.nan

    def auc(self, risk: Floats, window: float) -> float:
        ranks, seen = self._ranks(risk), self.observe(window)
        if not (seen.case.any() and seen.weight[~seen.case].any()):
            return self._undefined("AUC", seen)
        return float(roc_auc_score(seen.case, ranks, sample_weight=seen.weight))

    def brier(self, risk: Floats, window: float) -> float:
        seen = self.observe(window)
        return float(np.average((seen.case - self._probability(risk)) ** 2, weights=seen.weight))

    def integrated_brier(self, risks: Floats, windows: Floats) -> float:
        scores = [self.brier(*each) for each in zip(risks.T, windows, strict=True)]
        return float(np.trapezoid(scores, windows) / np.ptp(windows))

    def log_score(self, risk: Floats, window: float) -> float:
        return log_score(self.observe(window), self._probability(risk))

    def concordance(self, risk: Floats, window: float) -> float:
        ranks, seen, ended = self._ranks(risk), self.observe(window), self.exits.ended
        cases = np.flatnonzero(seen.case)
        # At one time, events come before censoring.
        turn = 2 * np.unique(seen.time, return_inverse=True)[1] + ~ended
        latest_first = np.argsort(-turn)
        rivals = np.flatnonzero(ended & ~self.exits.case)
        rivals = rivals[np.argsort(turn[rivals])]
        n_later = np.searchsorted(-turn[latest_first], -turn[cases])
        n_rivals = np.searchsorted(turn[rivals], turn[cases], side="right")
        own = seen.weight[cases]
        concordant = comparable = 0.0
        for others, weights, first, factor in (
            (latest_first, self.weights, n_later, own**2 / self.weights[cases]),
            (rivals, seen.weight, n_rivals, own),
        ):
            concordant += factor @ weight_below(ranks[others], weights[others], first, ranks[cases])
            comparable += factor @ np.append(0, np.cumsum(weights[others]))[first]
        if not comparable:
            return self._undefined("concordance", seen)
        return float(concordant / comparable)

    def by_group(self, risk: Floats, window: float, groups: Ints, level: float) -> pd.DataFrame:
        """Return the mean predicted and the observed risk in groups numbered from zero."""
        size, horizon = np.bincount(groups, self.weights), np.array([self.landmark + window])
        parts = np.split(np.argsort(groups), np.cumsum(np.bincount(groups))[:-1])
        observed = [
            incidence(Exits(*(f[own] for f in self.exits)), self.weights[own], horizon, level)
            for own in parts
        ]
        table = pd.concat(observed, ignore_index=True).rename(columns={"estimate": "observed"})
        table.insert(0, "predicted", np.bincount(groups, self.weights * risk) / size)
        table.insert(0, "at_risk", size)
        return table.rename_axis("group")

    def calibration(self, risk: Floats, window: float, n_groups: int, level: float) -> pd.DataFrame:
        groups = quantile_groups(self._probability(risk), self.weights, n_groups)
        return self.by_group(risk, window, groups, level)

    def calibration_error(self, risk: Floats, window: float) -> float:
        table = self.calibration(risk, window, 5, 0.95).dropna()
        gaps = (table["observed"] - table["predicted"]).abs()
        return float(np.average(gaps, weights=table["at_risk"]))
