"""Standard errors, intervals and tests for named estimates."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from skjm._data.messages import require_known
from skjm._typing import Bools, Floats

STANDARD_ERRORS = ("information", "sandwich", "sampling")


def sandwich(bread: Floats, scores: Floats, weights: Floats, kind: str) -> Floats:
    """Return the robust covariance. Weights count subjects, unless they are sampling weights."""
    influence = scores @ bread
    return (influence.T * (weights**2 if kind == "sampling" else weights)) @ influence


def check_level(level: Any) -> float:
    """Return an interval's coverage."""
    if isinstance(level, bool) or not 0 < level < 1:
        raise ValueError(f"An interval's coverage must be between 0 and 1, not {level!r}.")
    return float(level)


def wald_table(estimate: Floats, se: Floats, df: Any, level: float, index: Any) -> pd.DataFrame:
    """Return estimates with intervals and two-sided p; normal if ``df`` is None."""
    freedom = np.inf if df is None else df
    margin = stdtrit(freedom, (1 + check_level(level)) / 2) * se
    with np.errstate(divide="ignore", invalid="ignore"):
        p = 2 * stdtr(freedom, -np.abs(estimate / se))
    columns = {
        "estimate": estimate,
        "se": se,
        "lower": estimate - margin,
        "upper": estimate + margin,
    }
    return pd.DataFrame({**columns, "p": p, **({} if df is None else {"df": df})}, index=index)


@dataclass(frozen=True)
class Estimates:
    """Parameters on the user's scale, with their covariance."""

    labels: pd.MultiIndex
    values: Floats
    covariance: Floats
    is_coefficient: Bools
    unreliable: Bools  # did not converge, so no error is reported
    df: Callable[[Floats], Floats] | None = None

    def se(self, gradients: Floats) -> Floats:
        """Return the standard errors of functions with these gradients."""
        variance = np.maximum((gradients @ self.covariance * gradients).sum(axis=1), 0)
        return np.where(gradients[:, self.unreliable].any(axis=1), np.nan, np.sqrt(variance))

    def table(self, contrasts: Floats, index: Any, level: float) -> pd.DataFrame:
        """Return the Wald table of some linear combinations."""
        df = None if self.df is None else self.df(contrasts)
        return wald_table(contrasts @ self.values, self.se(contrasts), df, level, index)

    def position(self, term: Any) -> int:
        """Find a (submodel, term) pair, or a term that only one submodel has."""
        labels = list(self.labels)
        if isinstance(term, tuple):
            require_known("term", term, labels)
            return labels.index(term)
        require_known("term", term, dict.fromkeys(name for _, name in labels))
        matches = [label for label in labels if label[1] == term]
        if len(matches) > 1:
            raise ValueError(f"Term {term!r} is in several submodels. Write one of {matches}.")
        return labels.index(matches[0])

    def contrasts(self, targets: Any) -> tuple[list[str], Floats]:
        """Read terms, or ``{name: {term: weight}}``, as names and a matrix of weights."""
        if isinstance(targets, str | tuple):
            targets = [targets]
        if not isinstance(targets, Mapping):
            targets = {term if isinstance(term, str) else term[1]: term for term in targets}
        if not targets:
            raise ValueError("Name at least one term or contrast.")
        if all(isinstance(weight, int | float | np.number) for weight in targets.values()):
            targets = {"contrast": targets}
        matrix = np.zeros((len(targets), len(self.values)))
        for row, weights in zip(matrix, targets.values(), strict=True):
            for term, weight in (weights if isinstance(weights, Mapping) else {weights: 1}).items():
                row[self.position(term)] += weight
        return list(targets), matrix
