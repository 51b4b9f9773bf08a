"""An estimate along one sensitivity parameter, or over two."""

from __future__ import annotations

import textwrap
from typing import Any, Self

import numpy as np
import pandas as pd
from matplotlib.lines import Line2D

from skjm._data.messages import require_known
from skjm.plot._base import Display, colour, curve, legend, plain


class TippingPointDisplay(Display):
    """How far a scenario must go before an interval crosses the null value.

    One parameter gives a curve with its band. Two give a map of the estimate, on which a line
    parts the scenarios whose interval excludes the null from the others.

    Parameters
    ----------
    table : DataFrame
        ``estimate``, ``lower`` and ``upper``, and the parameters in the columns 0 and 1.
    parameters : list of str
        The parameters' labels.
    target : str
    null : float, default=0
    tipping_point : float, optional
        Where to mark a curve.
    status : str, default="not reached"
        What to say of a curve that has no tipping point.

    Attributes
    ----------
    ax_ : Axes
    figure_ : Figure

    Examples
    --------
    >>> import skjm
    >>> X, _ = skjm.from_long(*skjm.datasets.load_pbc(), id="id", time="year")
    >>> analysis = skjm.sensitivity.DiggleKenwardSensitivity(
    ...     skjm.LMMEstimator("log(bili) ~ year"), gamma=[0, 1], schedule=range(6), targets="year"
    ... ).fit(X)
    >>> skjm.plot.TippingPointDisplay.from_estimator(analysis).ax_.get_ylabel()
    'year'
    """

    def __init__(
        self,
        table: pd.DataFrame,
        *,
        parameters: list[str],
        target: str,
        null: float = 0.0,
        tipping_point: float = np.nan,
        status: str = "not reached",
    ) -> None:
        self.table, self.parameters, self.target = table, parameters, target
        self.null, self.tipping_point, self.status = null, tipping_point, status

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        *,
        target: str | None = None,
        scenario: str | None = None,
        null: float = 0.0,
        ax: Any = None,
    ) -> Self:
        """Draw a fitted sensitivity analysis.

        Parameters
        ----------
        estimator : PatternMixtureSensitivity or DiggleKenwardSensitivity
        target, scenario : str, optional
            As in the index of its ``tipping_point()``; needed only if there are several.
        null : float, default=0
        ax : Axes, optional
        """
        points = estimator.tipping_point(null)
        for level, name in (("target", target), ("scenario", scenario)):
            choices = points.index.unique(level)
            if name is None and len(choices) > 1:
                raise ValueError(f"Choose a {level}= from {list(choices)}.")
            require_known(level, name := choices[0] if name is None else name, choices)
            points = points[points.index.get_level_values(level) == name]
        chosen, name = points.index[0]
        (sweep,) = (each for each in estimator._sweeps if each.name == name)
        return cls(
            sweep.rows(estimator.results_, chosen),
            parameters=sweep.parameters,
            target=chosen,
            null=null,
            tipping_point=points["tipping_point"].iloc[0] if len(points) == 1 else np.nan,
            status=points["status"].iloc[0],
        ).plot(ax=ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the curve or the map."""
        ax, labels = self._axes(ax), [plain(textwrap.fill(each, 50)) for each in self.parameters]
        handles = self._curve(ax) if len(labels) == 1 else self._map(ax)
        ax.set(xlabel=labels[0], ylabel=[*labels, plain(self.target)][1])
        legend(ax, handles, loc="lower left", bbox_to_anchor=(0, 1))
        return self

    def _curve(self, ax: Any) -> dict[str, Any]:
        curve(ax, self.table[0].to_numpy(), self.table, colour(0), marker="o", markersize=4)
        ax.axhline(self.null, color="0.5", linewidth=0.8, linestyle="--")
        if np.isnan(self.tipping_point):
            return {f"Tipping point {self.status}": Line2D([], [], linestyle="none")}
        line = ax.axvline(self.tipping_point, color="black", linewidth=1.5)
        return {f"Tipping point: {self.tipping_point:.3g}": line}

    def _map(self, ax: Any) -> dict[str, Any]:
        grid = self.table.pivot(index=1, columns=0, values=["estimate", "lower", "upper"])
        x, y = grid["estimate"].columns.to_numpy(float), grid.index.to_numpy(float)
        cells = ax.pcolormesh(x, y, grid["estimate"], shading="nearest", cmap="Blues", alpha=0.8)
        ax.figure.colorbar(cells, ax=ax, label=plain(self.target))
        excludes = self.table[(self.table["lower"] > self.null) | (self.table["upper"] < self.null)]
        dots = ax.plot(excludes[0], excludes[1], "o", color="black", mec="white", markersize=6)
        handles = {f"The interval excludes {self.null:g}": dots[0]}
        for limit in (grid[side].to_numpy(float) for side in ("lower", "upper")):
            if np.nanmin(limit) < self.null < np.nanmax(limit):
                ax.contour(x, y, limit, [self.null], colors="black", linestyles="solid")
                handles["Tipping points"] = Line2D([], [], color="black")
        return handles
