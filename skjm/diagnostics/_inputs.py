"""What the checks read from an estimator and its data."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from skjm._data.cohort import Cohort
from skjm._data.messages import refuse
from skjm._estimators.missingness import transformed, unwrap
from skjm._estimators.mixed_base import RandomEffectsEstimator

MOST_LEVELS = 20


def mixed_model(estimator: Any, X: Any) -> tuple[Any, Any]:
    """Return the fitted mixed or joint model inside an estimator, and ``X`` as it sees it."""
    transformers, final = unwrap(estimator)
    final = getattr(final, "mixed_model_", final)
    if not isinstance(final, RandomEffectsEstimator):
        raise TypeError(f"This needs a mixed or a joint model, not a {type(final).__name__}.")
    check_is_fitted(final)
    return final, transformed(transformers, X)


def require_independent_residuals(model: Any) -> None:
    """Refuse a model whose values are correlated even given the random effects."""
    if (residual := getattr(model, "residual", "independent")) != "independent":
        raise ValueError(f"This check needs residual='independent', not {residual!r}.")


def subject_groups(cohort: Cohort, by: str | None) -> pd.Categorical:
    """Return each subject's level of a subject-level column; one group without it."""
    if by is None:
        return pd.Categorical.from_codes(np.zeros(len(cohort), int), ["all"])
    if cohort.is_visit_level(by):
        raise ValueError(f"by={by!r} must be a subject-level column.")
    groups = few_levels(cohort, by)
    refuse(groups.codes < 0, cohort.ids, f"{by!r} is missing", "Give them a level of their own.")
    return groups


def few_levels(cohort: Cohort, by: str) -> pd.Categorical:
    """Return a column as levels, if it has few enough to tabulate."""
    levels = cohort.column(by, categorical=True)
    if len(levels.categories) > MOST_LEVELS:
        raise ValueError(
            f"by={by!r} has {len(levels.categories):,} levels; the limit is {MOST_LEVELS}. Group "
            "them first, with pandas.qcut for one."
        )
    return levels
