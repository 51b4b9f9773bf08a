"""Rubin's rules."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pandas as pd

from skjm._engine.inference import wald_table


def pool(tables: Iterable[pd.DataFrame], level: float = 0.95) -> pd.DataFrame:
    """Combine the analyses of several imputed data sets by Rubin's rules.

    Parameters
    ----------
    tables : list of DataFrame
        One for each imputation, such as its ``coef_table()``, with the same index and the columns
        ``estimate`` and ``se``. A column ``df`` gives the complete data's degrees of freedom;
        without it they are infinite.
    level : float, default=0.95
        The intervals' coverage.

    Returns
    -------
    DataFrame
        ``estimate``, ``se``, ``lower``, ``upper``, ``p``, Barnard and Rubin's small-sample ``df``,
        the estimate's ``monte_carlo_error``, and the fraction of ``missing_information``.

    Examples
    --------
    >>> import pandas as pd
    >>> from skjm.sensitivity import pool
    >>> tables = [pd.DataFrame({"estimate": [value], "se": [1.0]}) for value in (1.0, 2.0, 3.0)]
    >>> pool(tables)[["estimate", "se"]].round(3).values.tolist()
    [[2.0, 1.528]]
    """
    tables = list(tables)
    if (m := len(tables)) < 2:
        raise ValueError(f"Rubin's rules need two or more imputations, not {m}.")
    index = tables[0].index
    if not all(t.index.equals(index) and {"estimate", "se"} <= set(t.columns) for t in tables):
        raise ValueError("Every table needs the same rows, and the columns 'estimate' and 'se'.")
    estimates, errors = (np.array([t[name] for t in tables], float) for name in ("estimate", "se"))
    complete = np.mean([t.get("df", np.full(len(t), np.inf)) for t in tables], axis=0)
    between = estimates.var(axis=0, ddof=1)
    total = (errors**2).mean(axis=0) + (1 + 1 / m) * between
    with np.errstate(divide="ignore", invalid="ignore"):
        share = (1 + 1 / m) * between / total
        observed = complete * (1 - 2 / (complete + 3)) * (1 - share)
        df = 1 / (share**2 / (m - 1) + 1 / observed)
    table = wald_table(estimates.mean(axis=0), np.sqrt(total), df, level, index)
    return table.assign(
        monte_carlo_error=np.sqrt(between / m),
        missing_information=share + (1 - share) * 2 / (df + 3),
    )
