"""The work of one imputation: each scenario's completed data, analysed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skjm._data.cohort import Cohort
from skjm._data.messages import count
from skjm._engine.workers import as_worker, quiet
from skjm._model.formula import variables
from skjm._model.markers import parse_markers
from skjm._typing import Bools, Floats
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

    def check(self, draw: Draw) -> list[int]:
        """Refuse an analysis that would not feel a scenario; count the values that each changes."""
        imputer = self.imputer
        if self.estimator is None:
            imputer.estimator.contrast(marker_terms(imputer.estimator, self.targets))
            _require_observed_covariates(imputer.estimator, imputer.responses)
        changed = [scenario.changed(draw) for scenario in self.scenarios.values()]
        if self.estimator is not None:
            read = self._read(imputer.complete(draw.values))
            for name, each in zip(self.scenarios, changed, strict=True):
                if each.any() and not each[read].any():
                    raise ValueError(
                        f"The analysis reads none of the {count(each.sum(), 'value')} that "
                        f"{name!r} changes, so it would only look harmless. Check the scenario's "
                        "window and marker, analysis_visits, and the analysis's formula."
                    )
        return [int(each.sum()) for each in changed]

    def _read(self, completed: Cohort) -> Bools:
        """Tell which imputed values, marker after marker, another estimator would analyse."""
        analysed, read = self._analysed(completed), []
        markers = parse_markers(self.estimator.marker, "0")
        for gaps in self.imputer.gaps:
            name, rows, is_read = gaps.marker.name, gaps.places.visit, False
            for marker in markers:
                columns = variables([*marker.response_in(completed), *marker.fixed], completed)
                if {name, *gaps.marker.response.variables}.isdisjoint(columns):
                    continue
                is_read = True
                if len(gaps.places) and not marker.observed(completed)[rows].any():
                    raise ValueError(
                        f"The imputed values of {name!r} give no value of {marker.name!r}, so the "
                        f"analysis would ignore them. Analyse {name!r}, or impute {marker.name!r}."
                    )
            read.append(analysed[rows] & is_read)
        return np.concatenate(read)

    def _analysed(self, cohort: Cohort) -> Bools:
        if self.occasions is None:
            return np.ones(len(cohort.visits.times), bool)
        return np.append(self.occasions, False)[self.imputer.plan.occasion_of(cohort.visits)]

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
        cohort = replace(cohort, visits=cohort.visits.where(self._analysed(cohort)))
        try:
            fitted = self._fit(cohort, start)
        except (ValueError, np.linalg.LinAlgError) as error:
            return Refit(None, str(error), outside, None)
        _require_observed_covariates(fitted, self.imputer.responses)
        table = fitted.contrast(marker_terms(fitted, self.targets))
        if not fitted.converged_:
            return Refit(None, fitted.summary().alerts[0], outside, None)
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


def _require_observed_covariates(fitted: Any, responses: set[str]) -> None:
    """Refuse a hazard whose "last observed value" would become an imputed one."""
    for hazard in fitted._model.hazards:
        for name in responses.intersection(hazard.covariates.visit_level):
            raise ValueError(
                f"The hazard of {hazard.name!r} reads {name!r}, whose imputed values would count "
                "as observed in a refit. Copy it to another visit column, and put that in hazard=."
            )
