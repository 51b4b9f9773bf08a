"""The work of one imputation: each scenario's completed data, analysed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skjm._data.cohort import Cohort
from skjm._engine.workers import as_worker, quiet
from skjm._typing import Floats
from skjm.sensitivity._base import marker_terms
from skjm.sensitivity._draw import Draw
from skjm.sensitivity._scenario_base import Sum
from skjm.sensitivity._unseen import Imputer, as_data


class Refit(NamedTuple):
    """One analysis of one completed data set."""

    table: pd.DataFrame | None  # of the targets; None if the analysis failed
    failure: str
    outside: Floats  # how many imputed values are impossible, and beyond the observed range
    estimator: Any  # for the first scenario only


@dataclass(frozen=True, eq=False)
class Analysis:
    """A task that can be sent to a worker: from a seed to a `Refit` for each scenario."""

    imputer: Imputer
    scenarios: Mapping[str, Sum]
    estimator: Any  # None for the imputation model itself
    occasions: Any  # which of the plan's visits are analysed; None for all visits
    targets: Any
    limits: Floats  # (markers, the possible and the observed range, low and high)

    def run(self, seed: int) -> list[Refit]:
        """Analyse one imputation under every scenario."""
        with quiet():
            draw = Draw(self.imputer, seed)
            refits: list[Refit] = []
            start = self.imputer.estimator
            for scenario in self.scenarios.values():
                refit = self._refit(scenario.values(draw), start)
                start = refit.estimator or start  # the scenarios' data differ little
                refits.append(refit._replace(estimator=None) if refits else refit)
        return refits

    def _refit(self, values: list[Floats], start: Any) -> Refit:
        outside = np.sum(
            [
                ((each[:, None] < low) | (each[:, None] > high)).sum(axis=0)
                for each, (low, high) in zip(values, self.limits.swapaxes(1, 2), strict=True)
            ],
            axis=0,
        )
        cohort = self.imputer.complete(values)
        if self.occasions is not None:
            analysed = np.append(self.occasions, False)[
                self.imputer.plan.occasion_of(cohort.visits)
            ]
            cohort = replace(cohort, visits=cohort.visits.where(analysed))
        try:
            fitted = self._fit(cohort, start)
        except (ValueError, np.linalg.LinAlgError) as error:
            return Refit(None, str(error), outside, None)
        table = fitted.contrast(marker_terms(fitted, self.targets))
        if not fitted.converged_:
            return Refit(None, fitted.findings_[0].message, outside, None)
        return Refit(table, "", outside, fitted)

    def _fit(self, cohort: Cohort, start: Any) -> Any:
        base = self.imputer.estimator
        estimator = as_worker(base if self.estimator is None else self.estimator)
        if hasattr(estimator, "late_visits"):
            estimator.set_params(late_visits="keep")
        if self.estimator is not None:
            return estimator.fit(*as_data(cohort), cohort.weights)
        # The same model: knots and centres learned anew would change what its coefficients mean.
        return estimator._fit(*as_data(cohort), cohort.weights, start.params_.dropna(), like=base)
