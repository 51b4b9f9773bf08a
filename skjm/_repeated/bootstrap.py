"""The bootstrap, by subject."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.exceptions import FitFailedWarning
from tqdm.auto import tqdm

from skjm._data.cohort import check_cohort
from skjm._data.messages import warn
from skjm._engine.inference import check_level
from skjm._engine.workers import as_worker, quiet, spread
from skjm._estimators.missingness import unwrap
from skjm._typing import Seed

MOST_RESAMPLES = 100_000


@dataclass(frozen=True, repr=False)
class BootstrapResult:
    """The result of :func:`bootstrap`.

    Attributes
    ----------
    table : DataFrame
        For each element of the statistic: its ``estimate`` on the data, and the ``se`` and the
        percentile interval (``lower``, ``upper``) of its replicates.
    replicates : DataFrame
        One row for each resample that succeeded.
    n_failed : int
        The resamples that raised an error, did not converge, or gave no finite statistic.
    failures : dict
        How many failed for each reason.
    """

    table: pd.DataFrame
    replicates: pd.DataFrame
    n_failed: int
    failures: dict[str, int]

    def __repr__(self) -> str:
        total = len(self.replicates) + self.n_failed
        return f"{self.table}\n\n{total:,} resamples, of which {self.n_failed:,} failed."


def bootstrap(
    estimator: Any,
    X: pd.DataFrame,
    y: Any = None,
    *,
    statistic: Callable[[Any], Any] | None = None,
    n_resamples: int = 200,
    level: float = 0.95,
    sample_weight: Any = None,
    random_state: Seed = 0,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> BootstrapResult:
    """Refit an estimator on resamples of the subjects, each with all of their visits.

    Parameters
    ----------
    estimator : estimator or Pipeline
        It is cloned, so it may be fitted or not.
    X, y
        From :func:`from_long`.
    statistic : callable, optional
        From a fitted estimator to a number, an array, a dict or a Series. By default, the
        coefficients. Those of a spline mean the same in every resample only if its knots are given.
    n_resamples : int, default=200
    level : float, default=0.95
    sample_weight : array of shape (n_subjects,), optional
        Weights that stay with their subjects, as sampling weights do.
    random_state : int or Generator, default=0
    n_jobs : int, optional
        joblib workers. The result does not depend on it.
    verbose : bool, default=False
        Whether to show progress.

    Returns
    -------
    BootstrapResult
        Failed resamples are counted there and warned of, since leaving them out can narrow the
        intervals.

    Examples
    --------
    >>> import skjm
    >>> X, _ = skjm.from_long(*skjm.datasets.load_pbc(), id="id", time="year")
    >>> result = skjm.bootstrap(skjm.LMMEstimator("albumin ~ year"), X, n_resamples=20)
    >>> result.replicates.shape, result.n_failed
    ((20, 2), 0)
    """
    tails = [(1 - check_level(level)) / 2, (1 + level) / 2]
    if not 2 <= n_resamples <= MOST_RESAMPLES:
        raise ValueError(f"n_resamples must be from 2 to {MOST_RESAMPLES:,}, not {n_resamples}.")
    check_cohort(X, y, sample_weight)
    weights = None if sample_weight is None else np.asarray(sample_weight)
    job = _Job(as_worker(estimator), X, y, weights, statistic or _coefficients)
    estimate = job.evaluate(np.arange(len(X)))
    seeds = np.random.default_rng(random_state).integers(2**63, size=n_resamples)
    done = spread(_Job.resample, job, seeds, n_jobs)
    results = dict(tqdm(done, "Bootstrap", n_resamples, disable=not verbose))

    kept, failures = {}, Counter[str]()
    for number, result in sorted(results.items()):
        if isinstance(result, str):
            failures[result] += 1
        elif np.isfinite(values := result.reindex(estimate.index))[np.isfinite(estimate)].all():
            kept[number] = values
        else:
            failures["The statistic is missing or not finite."] += 1
    if failures:
        message = f"{failures.total()} of {n_resamples} resamples failed, most often thus: "
        if len(kept) < 2:
            raise ValueError(message + failures.most_common(1)[0][0])
        warn(message + failures.most_common(1)[0][0], FitFailedWarning)
    replicates = pd.DataFrame(kept).T.rename_axis("resample")
    lower, upper = replicates.quantile(tails).to_numpy()
    columns = {"estimate": estimate, "se": replicates.std(), "lower": lower, "upper": upper}
    return BootstrapResult(pd.DataFrame(columns), replicates, failures.total(), dict(failures))


def _coefficients(fitted: Any) -> pd.Series:
    final = unwrap(fitted)[1]
    if not hasattr(final, "coef_table"):
        raise ValueError(f"{type(final).__name__} has no coefficients. Give a statistic.")
    return final.coef_table()["estimate"]


@dataclass
class _Job:
    estimator: Any
    X: pd.DataFrame
    y: Any
    weights: Any
    statistic: Callable[[Any], Any]

    def evaluate(self, rows: Any) -> pd.Series:
        # A subject drawn twice is two subjects.
        X, y = self.X.take(rows).reset_index(drop=True), None if self.y is None else self.y[rows]
        options = {} if self.weights is None else {"sample_weight": self.weights[rows]}
        with quiet():
            fitted = clone(self.estimator).fit(X, y, **options)
        with suppress(TypeError):  # not an skjm estimator
            if not getattr(final := unwrap(fitted)[1], "converged_", True):
                raise ValueError(final.findings_[0].message)
        value = self.statistic(fitted)
        return pd.Series(value if hasattr(value, "keys") else np.ravel(value), dtype=float)

    def resample(self, seed: int) -> pd.Series | str:
        """Return the statistic of one resample, or why there is none."""
        rows = np.random.default_rng(seed).integers(len(self.X), size=len(self.X))
        try:
            return self.evaluate(rows)
        except (ValueError, ArithmeticError, KeyError) as error:
            return str(error)
