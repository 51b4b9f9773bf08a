"""A sensitivity parameter's values, and where along them an interval crosses the null value."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice
from math import isfinite
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skjm._data.tables import as_listed

MOST_SCENARIOS = 2500


class Sweep(NamedTuple):
    """Scenarios that differ only in the values of one or two parameters."""

    name: str
    parameters: list[str]
    neutral: float  # of the first parameter
    grid: pd.DataFrame  # indexed like the results' first level, with a column for each parameter

    def rows(self, results: pd.DataFrame, target: Any) -> pd.DataFrame:
        """Return one target's results, with the parameters as the columns 0 and 1, in order."""
        table = self.grid.join(results.xs(target, level="target"))
        return table.sort_values(list(self.grid.columns))


def read_values(name: str, given: Any) -> list[float]:
    """Return the values of a sensitivity parameter: one number, or a list of them."""
    values = (
        list(islice(given, MOST_SCENARIOS + 1)) if pd.api.types.is_list_like(given) else [given]
    )
    are_finite = all(isinstance(value, Real) and isfinite(value) for value in values)
    if not (are_finite and 0 < len(values) <= MOST_SCENARIOS):
        raise ValueError(f"{name} must be from 1 to {MOST_SCENARIOS:,} finite numbers.")
    return list(map(float, values))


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
                rows.append((target, sweep.name, given, *_crossing(line, null, sweep.neutral)))
    columns = ["target", "scenario", "given", "tipping_point", "status"]
    return as_listed(pd.DataFrame(rows, columns=columns).set_index(columns[:2]))


def _crossing(line: pd.DataFrame, null: float, neutral: float) -> tuple[float, str]:
    """Interpolate where either limit passes the null, and return the place nearest to neutral."""
    fitted, found = line.dropna(subset="lower"), []
    x = fitted[0].to_numpy()
    for limit in (fitted[side].to_numpy() - null for side in ("lower", "upper")):
        j = np.flatnonzero(np.sign(limit[:-1]) != np.sign(limit[1:]))
        found += list(x[j] + (x[j + 1] - x[j]) * limit[j] / (limit[j] - limit[j + 1]))
    if found:
        return float(min(found, key=lambda value: abs(value - neutral))), "reached"
    # It may lie between the neutral value and those tried, or at a fit that failed.
    is_complete = len(x) == len(line) > 1 and x[0] <= neutral <= x[-1]
    return np.nan, "not reached" if is_complete else "unknown"


def describe(points: pd.DataFrame, sweeps: Sequence[Sweep]) -> list[str]:
    """Return a sentence for each target and sweep in a table of tipping points."""
    sentences, axes = [], {sweep.name: sweep.parameters for sweep in sweeps}
    for (target, name), rows in points.groupby(level=[0, 1], sort=False):
        first, *second = axes[name]
        found = [
            (status if pd.isna(value) else f"{value:.4g}") + (f" at {given:g}" if second else "")
            for given, value, status in rows.itertuples(index=False)
        ]
        along = f"{first!r}, at each value of {second[0]!r}" if second else repr(name)
        sentences.append(f"Tipping point of {target} in {along}: {'; '.join(found)}.")
    if (points["status"] == "unknown").any():
        sentences.append(
            "A tipping point is unknown if a fit failed, or if the values tried do not span the "
            "neutral one, which changes nothing. Add that value."
        )
    return sentences
