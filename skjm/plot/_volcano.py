"""The result of a screen."""

from __future__ import annotations

from typing import Self

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from skjm._data.messages import count, require_known
from skjm._engine.inference import check_level
from skjm.plot._base import Display, colour, legend, plain

_AXES = {"xmar": "Joint model (XMAR)", "mar": "Mixed model (MAR)", "link": "Link"}


class VolcanoDisplay(Display):
    """Each feature's estimate against the evidence for it.

    Attributes
    ----------
    table : DataFrame
        By feature: ``estimate``, ``p`` and ``q``. They are NaN for a feature that failed.

    Examples
    --------
    >>> import skjm
    >>> tables = skjm.datasets.load_pbc()
    >>> X, y = skjm.from_long(*tables, id="id", time="year", events={"death": "years"})
    >>> model = skjm.JointModelEstimator("log(feature) ~ year", hazard="age")
    >>> table = skjm.screen(model, X, y, ["bili", "ast"], verbose=False)
    >>> list(skjm.plot.VolcanoDisplay.from_screen(table).table)
    ['estimate', 'p', 'q']
    """

    def __init__(self, table: pd.DataFrame, name: str, fdr: float, n_labels: int) -> None:
        self.table, self.name, self.fdr, self.n_labels = table, name, fdr, n_labels

    @classmethod
    def from_screen(
        cls,
        table: pd.DataFrame,
        estimate: str = "xmar",
        *,
        fdr: float = 0.05,
        n_labels: int = 5,
        ax: Axes | None = None,
    ) -> Self:
        """Draw the table that :func:`skjm.screen` returns.

        Parameters
        ----------
        table : DataFrame
        estimate : str, default="xmar"
            ``"xmar"``, ``"mar"`` or a link's column. Of several links, p is their joint test's.
        fdr : float, default=0.05
            The false-discovery rate below which a feature is coloured.
        n_labels : int, default=5
            How many of the strongest discoveries to name.
        ax : Axes, optional
        """
        require_known("estimate", estimate, [name for name in table if f"{name}_se" in table])
        test = estimate.partition("[")[0]
        shown = table[[estimate, f"{test}_p", f"{test}_q"]].set_axis(["estimate", "p", "q"], axis=1)
        return cls(shown, _AXES.get(estimate, estimate), check_level(fdr), n_labels).plot(ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw on the given axes, or on a new figure."""
        ax, table = self._axes(ax), self.table.dropna()
        table = table.assign(height=-np.log10(table["p"].clip(lower=1e-300)))
        found, handles = table["q"] < self.fdr, {}
        for name, rows, color in [("<", table[found], colour(3)), ("≥", table[~found], "grey")]:
            label = f"q {name} {self.fdr:g}: {count(len(rows), 'feature')}"
            handles[label] = ax.scatter(rows["estimate"], rows["height"], 12, color, alpha=0.7)
        ax.axvline(0, color="grey", linewidth=0.8, zorder=0)
        ax.margins(x=0.15)
        # Names step down the side, so that close points do not print over each other.
        ceiling, gap = np.inf, 0.045 * np.ptp(ax.get_ylim())
        aside = 0.03 * np.ptp(ax.get_xlim())
        for name, row in table[found].nlargest(self.n_labels, "height").iterrows():
            x, ceiling = row["estimate"], min(row["height"], ceiling - gap)
            line = {"arrowstyle": "-", "color": "grey", "linewidth": 0.5}
            ax.annotate(
                plain(name),
                (x, row["height"]),
                (x + aside, ceiling),
                va="center",
                fontsize=8,
                arrowprops=line,
            )
        failed = len(self.table) - len(table)
        ax.set(xlabel=plain(f"{self.name}: estimate"), ylabel="−log₁₀ p")
        legend(ax, handles, f"{failed:,} failed" if failed else None)
        return self
