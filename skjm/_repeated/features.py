"""One joint model for many features: what they share, and the fit of each."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from skjm._data.cohort import Cohort
from skjm._data.messages import require_known
from skjm._engine.findings import FAILURES, judge
from skjm._engine.fit import Optimum, climb, refine
from skjm._engine.likelihood import Likelihood
from skjm._estimators.joint import JointModelEstimator
from skjm._model.layout import triangle, whitener
from skjm._model.transitions import expand_structure
from skjm._typing import Bools, Floats


class FeatureModel:
    """A model specified once, on a stand-in for the features, and its fit without a link.

    Each feature is centred and scaled to look like the stand-in, so the designs, the time nodes
    and the hazard's starting values serve them all.
    """

    def __init__(
        self, estimator: JointModelEstimator, cohort: Cohort, column: str, seen: Bools, target: Any
    ) -> None:
        self.estimator, self.column = estimator, column
        times = cohort.visits.times
        noise = np.random.default_rng(0).standard_normal(len(times))
        # It is positive, so that the left side may take its log or root.
        stand_in = np.where(seen, np.exp(0.2 * (times / (np.ptp(times) or 1) + noise)), np.nan)
        cohort = _with_column(cohort, column, stand_in)
        transitions = expand_structure(estimator.structure, cohort.events, cohort.ids)
        numbered = _with_column(cohort, " row", np.arange(len(times)))
        kept, _ = estimator._in_process(numbered, transitions)
        self.rows = kept.visits.table[" row"].to_numpy()
        self.kept, self.raw = kept, estimator._specify(kept, transitions).markers[0]
        if self.raw.family.has_rows or not self.raw.response.stateless:
            raise ValueError(
                "A screen is for Gaussian features, with at most a fixed transformation such as "
                "log() on the left side. Transform or scale them in the table."
            )
        self.standard = self._standardise(stand_in)[0]
        self.model = model = estimator._specify(self.standard, transitions)
        self.links = [j for j in model.link_columns if j not in model.frailty_columns]
        if not self.links:
            raise ValueError("A screen compares MAR with XMAR, so the estimator needs a link.")
        self.target = self._read_target(model.time if target is None else target)
        null = climb(Likelihood(model, self.standard, 1), model.start, 0, 1e-2, frozen=self.links)
        self.hazard_start = null.point.summit[model.n_marker_parameters : model.n_flat]

    def _read_target(self, target: Any) -> Floats:
        """Return the weights of a term, or of a contrast of terms, over all parameters."""
        marker, weights = self.model.markers[0], np.zeros(len(self.model.labels))
        for term, weight in (target if isinstance(target, Mapping) else {target: 1}).items():
            require_known("target", term, [n for n in marker.fixed.names if n != "Intercept"])
            weights[marker.columns.start + marker.fixed.names.index(term)] = weight
        return weights

    def _standardise(self, values: Floats) -> tuple[Cohort, Floats, float]:
        """Return the cohort with a feature on the standard scale, its fixed effects and scale."""
        cohort = _with_column(self.kept, self.column, values[self.rows])
        seen = self.raw.observe(cohort)
        size = seen.fixed.shape[1]
        if len(seen.values) <= size + 1:
            raise ValueError(f"It has only {len(seen.values)} values.")
        # Centring leaves the model as it is only if intercepts absorb the shift.
        absorbed = "Intercept" in self.raw.fixed.names and ":" not in str(self.estimator.link)
        centred = seen.values - absorbed * seen.values.mean()
        upper = triangle(np.column_stack([seen.fixed, centred]))
        inverse = whitener(upper[:size, :size], self.raw.fixed.names, "its visits")
        slopes = inverse @ upper[:size, size]
        scale = float(abs(upper[size, size]))
        if scale <= 1e-12 * np.abs(seen.values).max():
            raise ValueError("It does not vary.")
        column = np.full(len(self.rows), np.nan)
        column[seen.visit] = centred / scale
        return _with_column(cohort, self.raw.name, column), slopes / scale, scale

    def fit_all(self, batch: list[Floats]) -> list[dict[str, Any]]:
        """Return a row of results for each feature's values."""
        shared, rows = Likelihood(self.model, self.standard, 1), []
        for values in batch:
            row: dict[str, Any] = {"n_values": int((~np.isnan(values[self.rows])).sum())}
            try:
                self._fit(shared, values, row)
            except ValueError as error:
                row["message"] = str(error)
            rows.append(row)
        return rows

    def _fit(self, shared: Likelihood, values: Floats, row: dict[str, Any]) -> None:
        model, (cohort, slopes, scale) = self.model, self._standardise(values)
        likelihood, theta = shared.remeasured(cohort), model.start.copy()
        theta[model.markers[0].columns] = slopes
        theta[model.n_marker_parameters : model.n_flat] = self.hazard_start
        mixed = climb(likelihood, theta, None, 1e-3)
        self._record(row, "mar", likelihood, mixed, scale)
        n_frailties = len(model.effects) - model.effects.n_of_markers
        if model.effects.rank(mixed.point.summit) <= n_frailties:
            raise ValueError("It does not vary between subjects, so no link can be estimated.")
        joint = refine(likelihood, climb(likelihood, mixed.point.summit, 0, 2e-2))
        everything = self._record(row, "xmar", likelihood, joint, scale)
        links, covariance = joint.point.summit[self.links], everything[self.links][:, self.links]
        for j, name in enumerate(self.link_names):
            row[name], row[f"{name}_se"] = links[j] / scale, np.sqrt(covariance[j, j]) / scale
        row["link_p"] = chdtrc(len(links), links @ np.linalg.solve(covariance, links))

    def _record(
        self, row: dict[str, Any], name: str, likelihood: Likelihood, optimum: Optimum, scale: float
    ) -> Floats:
        for finding in judge(self.model, optimum, len(likelihood.cohort))[0]:
            if finding.kind in FAILURES:
                raise ValueError(finding.message)
        covariance = self.estimator._parameter_covariance(likelihood, optimum)
        estimate = self.target @ optimum.point.summit
        variance = self.target @ covariance @ self.target
        row[name], row[f"{name}_se"] = estimate * scale, np.sqrt(variance) * scale
        row[f"{name}_p"] = chdtrc(1, estimate**2 / variance)
        return covariance

    @property
    def link_names(self) -> list[str]:
        labels: pd.MultiIndex = self.model.labels[self.links]
        return ["link"] if len(labels) == 1 else [f"link[{a}: {b}]" for a, b in labels]


def _with_column(cohort: Cohort, name: str, values: Any) -> Cohort:
    table = cohort.visits.table.assign(**{name: values})
    return replace(cohort, visits=cohort.visits.with_table(table))
