"""What every estimator with coefficients offers."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from skjm._data.cohort import Cohort
from skjm._data.messages import count, warn
from skjm._engine.findings import FAILURES, Finding
from skjm._engine.inference import Estimates
from skjm._estimators.missingness import Missingness
from skjm._estimators.summary import Summary


class SubjectEstimator(BaseEstimator):
    """An estimator whose ``X`` has one row per subject, and that predicts from a landmark."""

    landmark: Any
    window: Any

    def _missingness(self) -> Missingness:
        raise NotImplementedError

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags

    def _record_input(self, X: pd.DataFrame) -> None:
        self.n_features_in_ = X.shape[1]
        self.feature_names_in_ = np.array(list(map(str, X.columns)), object)
        self.missingness_ = self._missingness()

    def _time(self, name: str, given: Any, cohort: Cohort) -> Any:
        """Return each subject's ``landmark`` or ``window``, from the call or the constructor."""
        value = getattr(self, name) if given is None else given
        if value is None:
            raise ValueError(
                f"No {name} is set. Give it to the constructor, {type(self).__name__}(..., "
                "landmark=5, window=3), or to this call: the landmark is when the prediction is "
                "made, and the window is how far it looks ahead."
            )
        return cohort.times(value, name)


class RegressionEstimator(SubjectEstimator):
    """An estimator with a table of coefficients."""

    def _record(self, cohort: Cohort, estimates: Estimates, findings: list[Finding]) -> None:
        self._estimates = estimates
        self.params_ = pd.Series(estimates.values, estimates.labels, name="estimate")
        self.n_subjects_ = float(cohort.weights.sum())
        self.findings_ = findings
        failures = [finding.message for finding in findings if finding.kind in FAILURES]
        self.converged_ = not failures
        for message in failures:
            warn(message, ConvergenceWarning)

    def coef_table(self, level: float = 0.95) -> pd.DataFrame:
        """Return the coefficients with standard errors, intervals and p values.

        Parameters
        ----------
        level : float, default=0.95
            The intervals' coverage.

        Returns
        -------
        DataFrame
            Indexed by (submodel, term), on the scale of the data, with the columns ``estimate``,
            ``se``, ``lower``, ``upper`` and ``p``. A mixed model adds Satterthwaite's ``df``.
            Only the estimate is given for a term that did not converge.
        """
        check_is_fitted(self)
        shown = self._estimates.is_coefficient
        return self._estimates.table(
            np.eye(len(shown))[shown], self._estimates.labels[shown], level
        )

    def contrast(self, targets: Any, level: float = 0.95) -> pd.DataFrame:
        """Estimate linear combinations of the coefficients.

        Parameters
        ----------
        targets : dict or list
            ``{term: weight}`` for one contrast, ``{name: {term: weight}}`` for several, or a list
            of terms. A term is a ``(submodel, term)`` pair, or its name if no other has that name.
        level : float, default=0.95
            The intervals' coverage.

        Returns
        -------
        DataFrame
            One row per contrast, with the columns of :meth:`coef_table`.
        """
        check_is_fitted(self)
        names, matrix = self._estimates.contrasts(targets)
        return self._estimates.table(matrix, pd.Index(names, name="target"), level)

    def summary(self) -> Summary:
        """Return a report of the fit, which prints as text and shows as HTML in a notebook."""
        check_is_fitted(self)
        title, facts, tables = self._describe()
        alerts = [finding.message for finding in self.findings_ if finding.kind in FAILURES]
        notes = [finding.message for finding in self.findings_ if finding.kind not in FAILURES]
        title += "" if self.converged_ else " (NOT CONVERGED)"
        facts = [f"{count(round(self.n_subjects_), 'subject')}; {facts[0]}", *facts[1:]]
        return Summary(title, alerts, facts, tables, [*notes, self.missingness_.statement])

    def _describe(self) -> tuple[str, list[str], dict[str, pd.DataFrame]]:
        """Return the summary's title, facts and tables."""
        raise NotImplementedError

    def _submodel(self, name: str) -> pd.DataFrame:
        table = self.coef_table()
        return table[table.index.get_level_values("submodel") == name].droplevel("submodel")
