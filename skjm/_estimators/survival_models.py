"""scikit-survival's models, as sources of hazards."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import has_fit_parameter

from skjm._data.outcome import Outcome
from skjm._typing import Bools, Floats


def last_step(model: Any) -> Any:
    """Return the model at the end of a pipeline, or the best of a fitted search."""
    model = getattr(model, "best_estimator_", model)
    return model[-1] if hasattr(model, "steps") else model


def has_curves(model: Any) -> bool:
    """Tell whether a model gives survival functions. Some have the method but refuse the call."""
    last = last_step(model)
    return (
        hasattr(last, "predict_survival_function")
        and getattr(last, "fit_baseline_model", True)
        and getattr(last, "loss", "coxph") == "coxph"
    )


class Cause:
    """A survival model of one cause, for which the others are censoring."""

    def __init__(
        self, model: Any, features: pd.DataFrame, had: Bools, time: Floats, weights: Floats
    ) -> None:
        from sksurv.linear_model import CoxPHSurvivalAnalysis  # slow to import

        y, options = Outcome(("event",), had[:, None], time[:, None]).to_array(), {}
        if (weights % 1 == 0).all() and weights.sum() <= max(len(weights), 10**7):
            rows = np.repeat(np.arange(len(y)), weights.astype(int))
            features, y = features.take(rows), y[rows]
        elif has_fit_parameter(model, "sample_weight") and has_curves(model):
            options["sample_weight"] = weights
        else:
            raise ValueError(
                f"{type(model).__name__} takes no weights, so sample_weight must hold whole "
                "numbers, which repeat subjects, and sum to at most 10,000,000."
            )
        self.model, self.calibrator = clone(model).fit(features, y, **options), None
        if not has_curves(self.model):
            calibrator = make_pipeline(StandardScaler(), CoxPHSurvivalAnalysis(alpha=1e-3))
            self.calibrator = calibrator.fit(self.model.predict(features)[:, None], y)

    def hazard(self, features: pd.DataFrame, grid: Floats) -> Floats:
        """Return the rise of each subject's cumulative hazard at each time of the grid."""
        model = getattr(self.model, "best_estimator_", self.model)
        if self.calibrator is not None:
            model, features = self.calibrator, self.model.predict(features)[:, None]
        curves = model.predict_survival_function(features)
        steps = np.searchsorted(curves[0].x, grid, side="right")
        survival = np.array([np.append(1, each.a * each.y + each.b)[steps] for each in curves])
        return np.diff(-np.log(np.maximum(survival, 1e-300)), prepend=0).clip(0)
