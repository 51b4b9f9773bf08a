"""One estimate down the missingness ladder."""

from __future__ import annotations

import textwrap
from typing import Any, Self

import numpy as np
import pandas as pd

from skjm._data.messages import require_known
from skjm.plot._base import Display, colour, legend, plain, whiskers

_RUNGS = {"MCAR": "s", "MAR": "o", "XMAR": "D", "MNAR": "^"}


class LadderDisplay(Display):
    """Estimates and intervals under each assumption about the missing values.

    Parameters
    ----------
    table : DataFrame
        The ``table`` of a :class:`~skjm.sensitivity.Ladder`, or some of its rows.

    Attributes
    ----------
    ax_ : Axes, or an array with one for each target
    figure_ : Figure

    Examples
    --------
    >>> import skjm
    >>> X, _ = skjm.from_long(*skjm.datasets.load_pbc(), id="id", time="year")
    >>> result = skjm.sensitivity.ladder(skjm.LMMEstimator("log(bili) ~ year"), X, targets="year")
    >>> skjm.plot.LadderDisplay.from_ladder(result).ax_.get_xlabel()
    'year'
    """

    def __init__(self, table: pd.DataFrame) -> None:
        self.table = table

    @classmethod
    def from_ladder(cls, ladder: Any, *, target: str | None = None, ax: Any = None) -> Self:
        """Draw the result of :func:`~skjm.sensitivity.ladder`, for one target or for all."""
        table = ladder.table
        if target is not None:
            require_known("target", target, table.index.unique("target"))
            table = table.loc[[target]]
        return cls(table).plot(ax=ax)

    def plot(self, ax: Any = None, *, null: float | None = 0.0) -> Self:
        """Draw a panel for each target, with a line at the ``null`` value unless it is None."""
        targets, models = (self.table.index.unique(level) for level in ("target", "model"))
        labels = [plain(textwrap.fill(str(name), 34)) for name in models]
        size = 4.0 + 3.2 / len(targets), 1.4 + 0.5 * len(models)
        panels = self._panels(ax, 1, len(targets), size, sharey=True)[0]
        for panel, target in zip(panels, targets, strict=True):
            rows, handles = self.table.xs(target, level="target"), {}
            for j, (assumption, symbol) in enumerate(_RUNGS.items()):
                if len(own := rows[rows["assumption"] == assumption]):
                    handles[assumption] = panel.errorbar(
                        own["estimate"].to_numpy(),
                        models.get_indexer(own.index),
                        xerr=whiskers(own),
                        fmt=symbol,
                        color=colour(j),
                        capsize=3,
                    )
            if null is not None:
                panel.axvline(null, color="0.5", linewidth=0.8, linestyle="--")
            panel.set_yticks(np.arange(len(models)), labels)
            panel.set(xlabel=plain(target), ylim=(len(models) - 0.5, -0.5))
            panel.locator_params(axis="x", nbins=6)
        legend(panels[-1], handles, "Assumption", loc="center left", bbox_to_anchor=(1, 0.5))
        self.ax_ = panels[0] if len(panels) == 1 else panels
        return self
