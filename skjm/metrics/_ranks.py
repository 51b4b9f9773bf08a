"""Order statistics of predictions, without forming pairs of subjects."""

from numbers import Integral

import numpy as np

from skjm._typing import Floats, Ints

MOST_GROUPS = 1000


def dense_ranks(values: Floats) -> Ints:
    """Rank from zero. Values that differ only by rounding share a rank."""
    distinct, position = np.unique(values, return_inverse=True)
    apart = np.diff(distinct) > 1e-11 * np.abs(distinct[1:])
    return np.append(0, np.cumsum(apart))[position]


def quantile_groups(values: Floats, weights: Floats, n_groups: int) -> Ints:
    """Number groups of about equal weight from the lowest values up. Ties stay together."""
    if not isinstance(n_groups, Integral) or not 1 <= n_groups <= MOST_GROUPS:
        raise ValueError(f"The number of groups must be 1 to {MOST_GROUPS:,}, not {n_groups!r}.")
    ranks = dense_ranks(values)
    mass = np.bincount(ranks, weights)
    middle = (np.cumsum(mass) - mass / 2) / mass.sum()
    return np.unique((middle * n_groups).astype(int), return_inverse=True)[1][ranks]


def weight_below(ranks: Ints, weights: Floats, first: Ints, query: Ints) -> Floats:
    """For each query, weigh those of the ``first`` items that rank below it; a tie counts half.

    A prefix is a union of blocks whose sizes are powers of two, so each size needs one sort.
    """
    span, total = max(ranks.max(initial=0), query.max(initial=0)) + 1, np.zeros(len(query))
    for level in range(len(ranks).bit_length()):
        keys = (np.arange(len(ranks)) >> level) * span + ranks
        order = np.argsort(keys)
        keys, running = keys[order], np.append(0, np.cumsum(weights[order]))
        uses = np.flatnonzero((first >> level) & 1)
        block = (first[uses] >> level) - 1
        wanted = block * span + query[uses]
        below, up_to = (running[np.searchsorted(keys, wanted + step)] for step in (0, 1))
        total[uses] += (below + up_to) / 2 - running[block << level]
    return total
