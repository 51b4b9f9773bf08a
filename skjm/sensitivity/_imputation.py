"""Completed data sets, for an analysis of one's own."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from skjm._engine.threads import serial_blas
from skjm._typing import Seed
from skjm.sensitivity._base import base_model
from skjm.sensitivity._draw import Draw, seeds
from skjm.sensitivity._grid import expand
from skjm.sensitivity._scenarios import Neutral
from skjm.sensitivity._unseen import Imputer, as_data


def impute(
    estimator: Any,
    X: pd.DataFrame,
    y: Any = None,
    *,
    schedule: Any,
    terminal: Any = None,
    scenario: Any = None,
    n_imputations: int = 20,
    random_state: Seed = 0,
) -> Iterator[pd.DataFrame]:
    """Fill in the visits that were due but not observed, several times over.

    Each imputation draws the parameters, the random effects and the noise. A mixed model imputes
    under MAR; a joint model also conditions on the events (XMAR). Combine the analyses of the
    results with :func:`pool`, and refit a joint model with ``late_visits="keep"``.

    Parameters
    ----------
    estimator : fitted LMMEstimator or JointModelEstimator, or a pipeline that ends in one
    X, y
        From :func:`~skjm.from_long`.
    schedule : list of float, DataFrame or Schedule
        The planned visits.
    terminal : str or list of str
        The events after which nothing is imputed; required if there is a ``y``. With ``[]``,
        values are imputed after death, for a cohort that does not die.
    scenario : scenario, optional
        One rule that changes the imputed values, such as ``Shift(-1)``.
    n_imputations : int, default=20
    random_state : int or Generator, default=0

    Returns
    -------
    iterator of DataFrame
        Copies of ``X`` as the model sees it. Their visit-level column ``imputed`` marks the rows
        that hold an imputed value. Values that a joint model leaves out after an event stay, and
        inform the draws; those that ``late_visits="drop"`` drops count as unobserved.

    Examples
    --------
    >>> import skjm
    >>> X, y = skjm.from_long(
    ...     *skjm.datasets.load_pbc(), id="id", time="year", events={"death": "years"}
    ... )
    >>> model = skjm.LMMEstimator("log(bili) ~ year").fit(X)
    >>> completed = skjm.sensitivity.impute(model, X, y, schedule=range(6), terminal="death")
    >>> int(skjm.to_long(next(completed))["imputed"].sum())
    313
    """
    check_is_fitted(estimator)
    each_seed = seeds(n_imputations, random_state)
    rule, *others = expand(Neutral() if scenario is None else scenario)[0].values()
    if others:
        raise ValueError("impute takes one scenario. PatternMixtureSensitivity takes several.")
    final, X = base_model(estimator, X)
    imputer = Imputer(final, (X, y, None), schedule, terminal)
    if "imputed" in imputer.cohort:
        raise ValueError("X already has a column 'imputed'. Rename it, or pass the original data.")
    rule.changed(Draw(imputer, each_seed[0]))
    imputed = np.zeros(len(imputer.cohort.visits.table), bool)
    for gaps in imputer.gaps:
        imputed[gaps.places.visit] = True

    def complete(seed: int) -> pd.DataFrame:
        with serial_blas():
            cohort = imputer.complete(rule.values(Draw(imputer, seed)))
        visits = cohort.visits.with_table(cohort.visits.table.assign(imputed=imputed))
        return as_data(replace(cohort, visits=visits).take(np.argsort(imputer.order)))[0]

    return map(complete, each_seed)
