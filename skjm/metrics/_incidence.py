"""The observed share of subjects who have had an event, without a model."""

import numpy as np
import pandas as pd
from scipy.special import ndtri

from skjm._data.landmark import Exits, longest_window
from skjm._engine.inference import check_level
from skjm._typing import Floats


def incidence(
    exits: Exits, weights: Floats, times: Floats, level: float, entry: Floats | None = None
) -> pd.DataFrame:
    """Return the Aalen-Johansen estimate at some times; NaN once follow-up has run out.

    Its variance is the delta method's, which is Greenwood's for one event. The interval is
    Wilson's, for the number of subjects that would give that variance without censoring.
    """
    if entry is not None:
        seen = exits.time > entry
        exits, weights, entry = Exits(*(part[seen] for part in exits)), weights[seen], entry[seen]
    if not len(weights):
        return pd.DataFrame(np.nan, pd.Index(times, name="time"), ["estimate", "lower", "upper"])
    grid, rank = np.unique(exits.time, return_inverse=True)
    cases, ended = (np.bincount(rank, weights * which) for which in (exits.case, exits.ended))
    size = _from_here(np.bincount(rank, weights))
    if entry is not None:
        last_absent = np.searchsorted(grid, entry, side="right")
        size = size - _from_here(np.bincount(last_absent, weights, len(grid) + 1))[1:]
    left = np.where(size - ended > 1e-9 * size, size - ended, 0)
    before = np.append(1, np.cumprod(left / size)[:-1])
    curve = np.cumsum(before * cases / size)

    reached = np.searchsorted(grid, times * (1 + 1e-12), side="right")

    def total(terms: Floats) -> Floats:
        return np.append(0, np.cumsum(terms))[reached]

    estimate = np.minimum(np.append(0, curve)[reached], 1)
    spread = np.divide(ended, size * left, np.zeros(len(grid)), where=left > 0)
    cross = before * cases / size**2
    variance = (
        estimate**2 * total(spread)
        - 2 * estimate * total(curve * spread + cross)
        + total(curve**2 * spread + 2 * curve * cross + before * cross * (size - cases) / size)
    )
    effective = np.append(size[0], size)[reached]
    effective[estimate > 1 - 1e-9] = size.max()
    np.divide(estimate * (1 - estimate), variance, effective, where=variance > 1e-14)
    table = _wilson(estimate, np.maximum(effective, 1e-9), level)
    table.loc[times * (1 - 1e-12) > longest_window(exits, 0.0)] = np.nan
    return table.set_axis(pd.Index(times, name="time"))


def _from_here(values: Floats) -> Floats:
    return np.cumsum(values[::-1])[::-1]


def _wilson(share: Floats, size: Floats, level: float) -> pd.DataFrame:
    pull = ndtri((1 + check_level(level)) / 2) ** 2 / size
    centre, margin = share + pull / 2, np.sqrt(pull * (share * (1 - share) + pull / 4))
    lower, upper = (centre - margin) / (1 + pull), (centre + margin) / (1 + pull)
    return pd.DataFrame({"estimate": share, "lower": lower, "upper": upper}).clip(0, 1)
