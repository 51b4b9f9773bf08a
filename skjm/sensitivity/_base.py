"""What the sensitivity estimators share: a table of results, and its tipping points."""

from __future__ import annotations

from typing import Any

import pandas as pd
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from skjm._data.cohort import check_cohort
from skjm._data.messages import warn
from skjm._estimators.missingness import Missingness, transformed, unwrap
from skjm._estimators.mixed_base import RandomEffectsEstimator
from skjm._estimators.summary import Summary
from skjm.sensitivity._tipping import Sweep, describe, tipping_points


class SensitivityEstimator(MetaEstimatorMixin, BaseEstimator):
    """A meta-estimator whose ``results_`` have a row for each MNAR scenario and target."""

    estimator: Any
    targets: Any
    results_: pd.DataFrame
    converged_: bool
    _alerts: list[str]
    _sweeps: list[Sweep]

    def _missingness(self) -> Missingness:
        raise NotImplementedError

    def __sklearn_tags__(self) -> Any:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)
        tags.input_tags, tags.target_tags.required = inner.input_tags, inner.target_tags.required
        return tags

    def _fit_base(
        self, X: Any, y: Any, sample_weight: Any, **changes: Any
    ) -> tuple[Any, pd.DataFrame]:
        """Fit the wrapped model, with any changes, and return it and ``X`` as it sees it."""
        check_cohort(X, y, sample_weight)
        estimator, name = clone(self.estimator), "sample_weight"
        unwrap(estimator)[1].set_params(**changes)
        if isinstance(estimator, Pipeline):
            name = f"{estimator.steps[-1][0]}__{name}"
        self.estimator_ = estimator.fit(
            X, y, **({} if sample_weight is None else {name: sample_weight})
        )
        return base_model(self.estimator_, X)

    def _record_outcome(self, X: pd.DataFrame, alerts: list[str]) -> None:
        """Record the input and the assumption, and warn of any fits that failed."""
        self.n_features_in_ = X.shape[1]
        self.feature_names_in_ = X.columns.map(str).to_numpy(object)
        self.missingness_, self._alerts, self.converged_ = self._missingness(), alerts, not alerts
        if alerts:
            warn(alerts[0], ConvergenceWarning)

    def tipping_point(self, null: float = 0.0) -> pd.DataFrame:
        """Find where each target's interval crosses the null value.

        Parameters
        ----------
        null : float, default=0

        Returns
        -------
        DataFrame
            Indexed by (target, scenario). ``tipping_point`` is the parameter's value at the
            crossing nearest to neutral, interpolated between the values tried. If there is none,
            it is NaN, and ``status`` is ``"not reached"``; or ``"unknown"`` if a fit failed or
            the values do not span the neutral one. A two-way grid has a row for each ``given``
            value of its second parameter.
        """
        check_is_fitted(self)
        return tipping_points(self.results_, self._sweeps, null)

    def _summary(
        self, title: str, facts: list[str], columns: list[str], notes: list[str]
    ) -> Summary:
        results = self.results_[["estimate", "se", "lower", "upper", "p", *columns]]
        tables = {str(t): results.xs(t, level="target") for t in results.index.unique("target")}
        notes = [*notes, *(describe(self.tipping_point(), self._sweeps) if self._sweeps else [])]
        title += "" if self.converged_ else " (NOT CONVERGED)"
        return Summary(title, self._alerts, facts, tables, [*notes, self.missingness_.statement])


def base_model(estimator: Any, X: Any) -> tuple[Any, pd.DataFrame]:
    """Return the fitted mixed or joint model inside an estimator, and ``X`` as it sees it."""
    transformers, final = unwrap(estimator)
    require_likelihood(final)
    return final, transformed(transformers, X)


def require_likelihood(estimator: Any) -> None:
    """Refuse an estimator that is not, and does not wrap, a mixed or joint model."""
    if not isinstance(final := unwrap(estimator)[1], RandomEffectsEstimator):
        raise TypeError(
            f"{type(final).__name__} has no distribution for the unseen values. Use "
            "LMMEstimator or JointModelEstimator."
        )


def marker_terms(fitted: Any, targets: Any) -> Any:
    """Return the targets, or by default every coefficient of the markers."""
    if targets is not None:
        return targets
    names = [marker.name for marker in fitted._model.markers]
    labels = [label for label in fitted.coef_table().index if label[0] in names]
    return {label[1] if len(names) == 1 else ": ".join(label): label for label in labels}
