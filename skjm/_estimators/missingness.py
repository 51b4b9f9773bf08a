"""The assumption about missing values that an estimator makes."""

from dataclasses import dataclass
from typing import Any

from sklearn.pipeline import Pipeline


@dataclass(frozen=True)
class Missingness:
    """What an estimator assumes about the values that were not observed.

    Attributes
    ----------
    assumption : {"MCAR", "MAR", "XMAR", "MNAR"}
    conditioned_on : str
        What being missing may depend on.
    estimand : str
        What the marker's coefficients describe.
    statement : str
        A sentence for a methods section; also ``str(missingness)``.
    """

    assumption: str
    conditioned_on: str
    estimand: str
    statement: str

    def __str__(self) -> str:
        return self.statement


SUBJECT_SPECIFIC = "subject-specific change, in a cohort that neither dies nor drops out"
_IN_WORDS = {
    "MCAR": "missing completely at random",
    "MAR": "missing at random",
    "XMAR": "missing at random in the extended sense",
    "MNAR": "missing not at random",
}


def assume(assumption: str, method: str, conditioned_on: str, estimand: str) -> Missingness:
    """Return the record for a method, with its sentence."""
    statement = (
        f"{method} assumes that unobserved values are {_IN_WORDS[assumption]} ({assumption}): "
        f"being missing may depend on {conditioned_on}. It estimates {estimand}."
    )
    return Missingness(assumption, conditioned_on, estimand, statement)


def unwrap(estimator: Any, *, foreign: bool = False) -> tuple[list[Any], Any]:
    """Return the transformers in front of an estimator, and it, through pipelines and searches.

    With ``foreign``, it may be another library's.
    """
    transformers = []
    while not hasattr(estimator, "_missingness"):
        if isinstance(estimator, Pipeline):
            transformers += [estimator[:-1]] if len(estimator) > 1 else []
            estimator = estimator[-1]
            continue
        inner = [
            name
            for name in ("best_estimator_", "estimator_", "estimator")
            if hasattr(estimator, name)
        ]
        # An ensemble's ``estimator`` is the template of its members, not something it wraps.
        if inner and not hasattr(estimator, "estimators_"):
            estimator = getattr(estimator, inner[0])
        elif foreign:
            break
        else:
            raise TypeError(
                f"{type(estimator).__name__} is not, and does not wrap, an skjm estimator."
            )
    return transformers, estimator


def transformed(transformers: list[Any], X: Any) -> Any:
    """Return ``X`` as the estimator behind some transformers sees it."""
    for transformer in transformers:
        X = transformer.transform(X)
    return X


def get_missingness(estimator: Any) -> Missingness:
    """Return the assumption of an estimator, fitted or not, or of one in a pipeline or search.

    A fitted search reports its best estimator; before fitting, the one that it starts from.

    Examples
    --------
    >>> import skjm
    >>> skjm.get_missingness(skjm.LMMEstimator("log(bili) ~ year")).assumption
    'MAR'
    """
    final = unwrap(estimator)[1]
    record: Missingness = getattr(final, "missingness_", None) or final._missingness()
    return record
