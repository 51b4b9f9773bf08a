"""Subjects' weights, as counts or as sampling weights."""

from dataclasses import replace
from typing import Any

from skjm._data.cohort import Cohort, check_cohort


def training_cohort(
    X: Any, y: Any, sample_weight: Any, standard_errors: str, *, needs_outcome: bool = False
) -> Cohort:
    """Check the data of a fit, and give sampling weights a mean of one.

    Their scale is arbitrary, but REML, degrees of freedom and convergence all count subjects.
    """
    cohort = check_cohort(X, y, sample_weight, needs_outcome=needs_outcome)
    if standard_errors != "sampling":
        return cohort
    return replace(cohort, weights=cohort.weights / cohort.weights.mean())
