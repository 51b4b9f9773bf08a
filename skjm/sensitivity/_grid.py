"""From scenarios with lists of values to single ones, and the sweeps that those form."""

from __future__ import annotations

from collections import defaultdict
from itertools import product
from math import prod
from typing import Any

import pandas as pd

from skjm._model.schedule import listed
from skjm.sensitivity._scenario_base import Sum, as_sum
from skjm.sensitivity._tipping import MOST_SCENARIOS, Sweep


def expand(scenarios: Any) -> tuple[dict[str, Sum], list[Sweep]]:
    """Return every single scenario by its label, and the sweeps that they form."""
    sums = [as_sum(each) for each in listed(scenarios)]
    total = sum(prod(len(listed(part._value)) for part in each.parts) for each in sums)
    if not 0 < total <= MOST_SCENARIOS:
        raise ValueError(f"Give from 1 to {MOST_SCENARIOS:,} scenarios, not {total:,}.")
    found: dict[str, Sum] = {}
    families: dict[tuple[tuple[str, ...], str], list[str]] = defaultdict(list)
    for each in sums:
        axes = tuple(part._describe(with_value=False) for part in each.parts)
        for parts in product(*(part._grid() for part in each.parts)):
            name = " + ".join(part._describe() for part in parts)
            if name in found:
                raise ValueError(f"Two scenarios are both called {name!r}. Give one a name=.")
            found[name] = Sum(parts)
            families[axes, repr([part._without_value() for part in each.parts])].append(name)
    sweeps = [line for key, names in families.items() if (line := _sweep(key[0], names, found))]
    if len({sweep.name for sweep in sweeps}) < len(sweeps):
        raise ValueError("Two ranges of scenarios have the same label. Give one a name=.")
    return found, sweeps


def _sweep(axes: tuple[str, ...], names: list[str], found: dict[str, Sum]) -> Sweep | None:
    """Return the sweep of some scenarios that differ only in values, if in one or two."""
    grid = pd.DataFrame([[part._value for part in found[name].parts] for name in names], names)
    if not 1 <= len(varied := grid.columns[grid.nunique() > 1]) <= 2:
        return None
    parts = found[names[0]].parts
    grid, neutral = grid[varied].set_axis(range(len(varied)), axis=1), parts[varied[0]]._neutral
    is_alone = all(part._is_neutral for j, part in enumerate(parts) if j != varied[0])
    unchanged = [name for name, each in found.items() if each._is_neutral]
    if len(varied) == 1 and is_alone and unchanged and neutral not in grid[0].to_numpy():
        grid.loc[unchanged[0]] = neutral  # such as Neutral(), which lies on every such line
    return Sweep(" + ".join(axes), [axes[j] for j in varied], neutral, grid)
