"""Ragged data as flat arrays and offsets."""

import numpy as np

from skjm._typing import Floats, Ints


def to_offsets(counts: Ints) -> Ints:
    """Return where each group starts, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)


def group_offsets(group: Ints, n_groups: int) -> Ints:
    """Return the offsets that rows have once they are sorted by group."""
    return to_offsets(np.bincount(group, minlength=n_groups))


def owners(offsets: Ints) -> Ints:
    """Return the group of each flat row."""
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def ranges(starts: Ints, counts: Ints) -> Ints:
    """Concatenate ``arange(start, start + count)`` over the pairs."""
    offsets = to_offsets(counts)
    return np.repeat(starts - offsets[:-1], counts) + np.arange(offsets[-1])


def search_within(
    group: Ints, value: Floats, query_group: Ints, query: Floats, *, inclusive: bool
) -> Ints:
    """Count the (group, value) rows, sorted so, that come before each query.

    With ``inclusive``, a row equal to the query counts as before it.
    """
    # NumPy orders complex numbers by real part, then by imaginary part.
    keys = group + 1j * value
    return np.searchsorted(keys, query_group + 1j * query, side="right" if inclusive else "left")
