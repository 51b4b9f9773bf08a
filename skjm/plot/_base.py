"""What every display shares: axes, colours, bands, and labels that stay plain text."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

MOST_PANELS = 36


class Display:
    """A figure's numbers. After ``plot``, ``ax_`` holds its axes and ``figure_`` its figure."""

    ax_: Any

    def _axes(self, ax: Axes | None, size: tuple[float, float] = (6.0, 4.2)) -> Axes:
        """Return the given axes, or those of a new figure."""
        (only,) = self._panels(ax, 1, 1, size).flat
        self.ax_ = only
        return only

    def _panels(
        self, ax: Any, rows: int, columns: int, size: tuple[float, float] = (4.0, 3.2), **share: Any
    ) -> np.ndarray:
        """Return the given axes as a grid, or a new grid whose panels each have ``size``."""
        if rows * columns > MOST_PANELS:
            raise ValueError(f"This needs {rows * columns} panels; the limit is {MOST_PANELS}.")
        if ax is None:
            inches = size[0] * columns, size[1] * rows
            ax = plt.subplots(rows, columns, figsize=inches, layout="constrained", **share)[1]
            for each in np.ravel(ax):
                each.spines[["top", "right"]].set_visible(False)
        if np.size(ax) != rows * columns:
            raise ValueError(f"ax must hold {rows * columns} axes, not {np.size(ax)}.")
        grid = np.reshape(ax, (rows, columns))
        self.ax_ = grid
        self.figure_ = grid[0, 0].figure
        return grid


def plain(text: Any) -> str:
    """Return a name in a form that matplotlib does not read as mathematics."""
    return str(text).replace("$", r"\$")


def colour(position: int) -> str:
    """Return a colour of the current style's cycle."""
    return f"C{position}"


def legend(ax: Axes, handles: Mapping[Any, Any], title: Any = None, **options: Any) -> None:
    """Add a legend of ``{name: artist}`` that shows every name, even with a leading underscore."""
    heading = None if title is None else plain(title)
    blank = [" "] * len(handles)
    box = ax.legend(list(handles.values()), blank, title=heading, frameon=False, **options)
    for text, name in zip(box.get_texts(), handles, strict=True):
        text.set_text(plain(name))


def curve(ax: Axes, x: Any, table: pd.DataFrame, color: str, **style: Any) -> Any:
    """Draw a table's ``estimate`` as a line, and any ``lower`` and ``upper`` as a band."""
    if "lower" in table:
        ax.fill_between(x, table["lower"], table["upper"], color=color, alpha=0.18, linewidth=0)
    return ax.plot(x, table["estimate"].to_numpy(), color=color, **style)[0]


def whiskers(table: pd.DataFrame) -> np.ndarray:
    """Return a table's intervals in the form that ``errorbar`` takes."""
    return np.abs(table[["lower", "upper"]].to_numpy().T - table["estimate"].to_numpy())
