"""A fitted estimator put to the test on some data, without a look past the landmark."""

from __future__ import annotations

from inspect import signature
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from skjm._data.cohort import check_cohort
from skjm._data.landmark import followed_window, longest_window, target_in
from skjm._estimators.base import SubjectEstimator
from skjm._estimators.missingness import transformed, unwrap
from skjm._estimators.survival_models import has_curves
from skjm._typing import Floats
from skjm.metrics._risk_set import RiskSet


class Trial:
    """An estimator, which may be in a pipeline or a search, with the data that judge it."""

    def __init__(
        self, estimator: Any, X: Any, y: Any, event: str | None, sample_weight: Any = None
    ) -> None:
        self.transformers, self.final = unwrap(estimator, foreign=True)
        if isinstance(self.final, SubjectEstimator):
            check_is_fitted(self.final)
            if not get_tags(self.final).target_tags.required:
                raise TypeError(
                    f"{type(self.final).__name__} predicts a marker, not the risk of an event. "
                    "Use it in a skjm.TwoStageEstimator."
                )
        elif hasattr(self.final, "_missingness"):
            raise TypeError(
                f"{type(self.final).__name__} is about unseen values, which no score can judge. "
                "Score its estimator_ instead."
            )
        self.X, self.cohort, self.event = X, check_cohort(X, y, needs_outcome=True), event
        self.weights, outcome = self.cohort.read_weights(sample_weight), self.cohort.events
        self._refuse_late_visits(y)
        if not hasattr(self.final, "_target"):
            self.target = target_in(outcome, event)
            return
        self.target = self.final._target(event)
        if len(outcome.names) == sum(map(len, self.target)) == 1:
            self.target = target_in(outcome, None)  # a lone event may go by another name

    def _refuse_late_visits(self, y: Any) -> None:
        """Let the estimator judge any visits after follow-up."""
        late = self.cohort.out_of_line()
        if len(late) and getattr(self.final, "late_visits", None) == "raise":
            self.final._check(transformed(self.transformers, self.X.take(late)), y[late], None)

    def at(
        self, landmark: float, window: float, *, warn: bool = True
    ) -> tuple[RiskSet, Any, float]:
        """Return those at risk, their ``X`` as it was then, and the window that can be judged."""
        cohort = self.cohort
        subjects = RiskSet(cohort.events, cohort.ids, self.weights, landmark, self.target)
        known = cohort.take(subjects.rows).until(np.full(len(subjects.rows), landmark))
        X = self.X.take(subjects.rows).assign(visits=known.visits)
        if not warn:
            window = min(window, longest_window(subjects.exits, landmark))
        window = float(followed_window(subjects.exits, landmark, window))
        return subjects, transformed(self.transformers, X), window

    def risk(self, X: Any, landmark: float, window: float) -> Floats:
        """Return each subject's risk in the window."""
        accepted = signature(self.final.predict).parameters
        if "window" not in accepted and has_curves(self.final):
            return self._from_survival(X, landmark, np.array([window]))[:, 0]
        options = {"landmark": landmark, "window": window, "event": self.event}
        risk = self.final.predict(X, **{k: v for k, v in options.items() if k in accepted})
        # Some of scikit-survival's models predict a time, which falls as the risk rises.
        sign = 1 if getattr(self.final, "_predict_risk_score", True) else -1
        return sign * np.asarray(risk, np.float64).reshape(len(X))

    def risks(self, X: Any, landmark: float, windows: Floats) -> Floats:
        """Return each subject's risk in each of some lengthening windows."""
        if not hasattr(self.final, "predict_risk"):
            return np.column_stack([self.risk(X, landmark, window) for window in windows])
        table: pd.DataFrame = self.final.predict_risk(
            X, landmark + windows, landmark=landmark, event=self.event
        )
        return table["estimate"].to_numpy().reshape(len(X), -1)

    def _from_survival(self, X: Any, landmark: float, windows: Floats) -> Floats:
        """Condition a scikit-survival model's curves on being event-free at the landmark."""
        times = landmark + np.append(0, windows)
        curves = np.array(
            [
                np.where(times < curve.x[0], 1, curve(np.minimum(times, curve.x[-1])))
                for curve in self.final.predict_survival_function(X)
            ]
        )
        return np.asarray(1 - curves[:, 1:] / np.maximum(curves[:, :1], 1e-300))
