"""The patterns in which planned visits were observed and missed."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
import pandas as pd
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch

from skjm._model.schedule import STATUSES, SYMBOLS
from skjm.plot._base import Display, legend

_COLOURS = ("#2166ac", "#fdb863", "#b2182b", "#d9d9d9")


class MissingnessDisplay(Display):
    """The commonest patterns of observed, missed, lost and never due visits.

    Parameters
    ----------
    patterns : Series
        The result of :meth:`skjm.sensitivity.Audit.patterns`.

    Attributes
    ----------
    ax_ : Axes
    figure_ : Figure

    Examples
    --------
    >>> import skjm
    >>> X, _ = skjm.from_long(*skjm.datasets.load_pbc(), id="id", time="year")
    >>> result = skjm.sensitivity.audit(X, marker="bili", schedule=range(6))
    >>> skjm.plot.MissingnessDisplay.from_audit(result).ax_.get_xlabel()
    'Planned visit'
    """

    def __init__(self, patterns: pd.Series) -> None:
        self.patterns = patterns

    @classmethod
    def from_audit(cls, audit: Any, *, n_patterns: int = 15, ax: Any = None) -> Self:
        """Draw the commonest patterns in the result of :func:`~skjm.sensitivity.audit`."""
        return cls(audit.patterns()).plot(ax=ax, n_patterns=n_patterns)

    def plot(self, ax: Any = None, *, n_patterns: int = 15) -> Self:
        """Draw a row for each of the ``n_patterns`` commonest patterns."""
        if n_patterns < 1:
            raise ValueError(f"n_patterns must be 1 or more, not {n_patterns}.")
        shown, total = self.patterns.iloc[:n_patterns], self.patterns.sum()
        cells = np.full((len(shown), max(map(len, shown.index))), np.nan)
        for row, pattern in zip(cells, shown.index, strict=True):
            row[: len(pattern)] = [SYMBOLS.index(symbol) for symbol in pattern]
        ax = self._axes(ax, (6.4, 1.6 + 0.24 * len(shown)))
        rows, visits = np.arange(len(shown) + 1) - 0.5, np.arange(cells.shape[1] + 1) + 0.5
        colours = ListedColormap(_COLOURS)
        ax.pcolormesh(visits, rows, cells, cmap=colours, vmin=-0.5, vmax=3.5, edgecolors="white")
        ax.set_yticks(np.arange(len(shown)), [f"{n:,} ({n / total:.0%})" for n in shown])
        ax.locator_params(axis="x", integer=True)
        ax.set(xlabel="Planned visit", ylabel="Subjects", ylim=(len(shown) - 0.5, -0.5))
        if len(shown) < len(self.patterns):
            share = f"{shown.sum() / total:.0%} of subjects"
            ax.set_title(f"{len(shown)} of {len(self.patterns):,} patterns, {share}")
        handles = {name: Patch(color=c) for name, c in zip(STATUSES, _COLOURS, strict=True)}
        legend(ax, handles, loc="center left", bbox_to_anchor=(1, 0.5))
        return self
