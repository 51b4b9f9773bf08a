"""Where, along a sensitivity parameter, an interval crosses the null value."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd


class Sweep(NamedTuple):
    """Scenarios that differ only in the values of one or two parameters."""

    name: str
    parameters: list[str]
    neutral: list[float]
    grid: pd.DataFrame  # indexed like the results' first level, with a column for each parameter

    def rows(self, results: pd.DataFrame, target: Any) -> pd.DataFrame:
        """Return one target's results, with the parameters as the columns 0 and 1, in order."""
        table = self.grid.join(results.xs(target, level="target"))
        return table.sort_values(list(self.grid.columns))


def tipping_points(results: pd.DataFrame, sweeps: Sequence[Sweep], null: float) -> pd.DataFrame:
    """Return each sweep's crossing in its first parameter, at each value of any second."""
    if not sweeps:
        raise ValueError(
            "A tipping point needs scenarios that differ only in one or two values. Give a "
            "scenario a list of them, such as Shift([0, 1, 2, 3])."
        )
    rows = []
    for target in results.index.unique("target"):
        for sweep in sweeps:
            table = sweep.rows(results, target)
            for given, line in table.groupby(1) if 1 in table else [(np.nan, table)]:
                value = _crossing(line.dropna(subset="lower"), null, sweep.neutral[0])
                status = "not reached" if np.isnan(value) else "reached"
                rows.append((target, sweep.name, given, value, status))
    columns = ["target", "scenario", "given", "tipping_point", "status"]
    return pd.DataFrame(rows, columns=columns).set_index(columns[:2])


def _crossing(line: pd.DataFrame, null: float, neutral: float) -> float:
    """Interpolate where either limit passes the null, and return the place nearest to neutral."""
    x, found = line[0].to_numpy(), []
    for limit in (line[side].to_numpy() - null for side in ("lower", "upper")):
        j = np.flatnonzero(np.sign(limit[:-1]) != np.sign(limit[1:]))
        found += list(x[j] + (x[j + 1] - x[j]) * limit[j] / (limit[j] - limit[j + 1]))
    return float(min(found, key=lambda value: abs(value - neutral), default=np.nan))
