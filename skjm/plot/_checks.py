"""The checks of `skjm.diagnostics`, drawn."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from scipy.special import ndtri

from skjm import diagnostics
from skjm._data.cohort import check_cohort
from skjm._data.messages import refuse
from skjm._estimators.missingness import unwrap
from skjm._typing import Floats
from skjm.plot._base import Display, colour, curve, legend, plain, whiskers
from skjm.plot._smooth import smooth

_MOST_POINTS = 5000  # drawn; a smooth line uses them all


def _key() -> dict[str, Line2D]:
    return {
        "observed": Line2D([], [], color="grey", marker="o", linestyle="", markersize=4),
        "model": Line2D([], [], color="grey"),
    }


class ResidualDisplay(Display):
    """Residuals with a smooth line, which should stay near zero.

    A row for each marker has its standardized residuals against the fitted value, time and normal
    quantiles. At most 5,000 points are drawn in a panel.

    Attributes
    ----------
    markers : DataFrame
        From :func:`skjm.diagnostics.marker_residuals`.
    events : DataFrame or None
        From :func:`skjm.diagnostics.martingale_residuals`, with the column ``against``.

    Examples
    --------
    >>> import skjm
    >>> X, _ = skjm.from_long(*skjm.datasets.load_pbc(), id="id", time="year")
    >>> model = skjm.LMMEstimator("log(bili) ~ year").fit(X)
    >>> skjm.plot.ResidualDisplay.from_estimator(model, X).ax_.shape
    (1, 3)
    """

    def __init__(
        self, markers: pd.DataFrame, events: pd.DataFrame | None = None, *, against: str = ""
    ) -> None:
        self.markers, self.events, self.against = markers, events, against

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: pd.DataFrame,
        y: Any = None,
        *,
        against: str | None = None,
        ax: Any = None,
    ) -> Self:
        """Draw a mixed or joint model's residuals.

        Parameters
        ----------
        estimator, X, y
            As for :func:`skjm.diagnostics.marker_residuals`.
        against : str, optional
            A subject-level column of numbers. With it, a joint model's martingale residuals are
            drawn against that column, in a panel for each transition.
        ax : array of Axes, optional
            In rows of three.
        """
        markers = diagnostics.marker_residuals(estimator, X, y)
        if against is None:
            return cls(markers).plot(ax)
        cohort = check_cohort(X)
        if cohort.is_visit_level(against):
            raise ValueError(f"against={against!r} must be a subject-level column.")
        refuse(cohort.ids.duplicated(), cohort.ids, "X has several rows", "Give each its own id.")
        values = pd.Series(cohort.column(against), cohort.ids)
        events = diagnostics.martingale_residuals(estimator, X, y)
        events["against"] = values.loc[events.index.get_level_values(1)].to_numpy()
        return cls(markers, events, against=against).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on the given axes, or on a new figure."""
        markers = self.markers.dropna().groupby(level="marker", sort=False)
        events = [] if self.events is None else self.events.dropna().groupby(level=0, sort=False)
        grid = self._panels(ax, len(markers) + -(-len(events) // 3), 3, (3.6, 3.0))
        for row, (name, table) in zip(grid, markers, strict=False):
            residual = table["standardized"].to_numpy()
            _cloud(row[0], table["fitted"].to_numpy(), residual, f"Fitted {name}")
            _cloud(row[1], table.index.get_level_values("time").to_numpy(), residual, "Time")
            shares = (np.arange(size := min(len(table), _MOST_POINTS)) + 0.5) / size
            quantiles = np.quantile(residual, shares, method="hazen")
            row[2].plot(ndtri(shares), quantiles, ".", markersize=3)
            row[2].axline((0, 0), slope=1, color="grey", linewidth=0.8)
            row[2].set_xlabel("Normal quantile")
            row[0].set_ylabel("Standardized residual")
        rest = grid[len(markers) :].ravel()
        for panel, (name, table) in zip(rest, events, strict=False):
            _cloud(panel, table["against"].to_numpy(), table["residual"].to_numpy(), self.against)
            panel.set(ylabel="Martingale residual", title=plain(name))
        for panel in rest[len(events) :]:
            panel.set_axis_off()
        return self


def _cloud(ax: Axes, x: Floats, y: Floats, label: str) -> None:
    shown = np.random.default_rng(0).permutation(len(x))[:_MOST_POINTS]
    ax.plot(x[shown], y[shown], ".", markersize=3, alpha=0.35)
    ax.axhline(0, color="grey", linewidth=0.8)
    line = smooth(x, y)
    ax.plot(line.index, line.to_numpy(), color=colour(1))
    ax.set_xlabel(plain(label))


class EventFrequencyDisplay(Display):
    """Observed event frequencies with intervals, and the predicted ones as a bar over each window.

    Attributes
    ----------
    frequencies : DataFrame
        From :func:`skjm.diagnostics.event_frequencies`.

    Examples
    --------
    >>> import skjm
    >>> tables = skjm.datasets.load_pbc()
    >>> X, y = skjm.from_long(*tables, id="id", time="year", events={"death": "years"})
    >>> model = skjm.JointModelEstimator("log(bili) ~ year", hazard="age").fit(X, y)
    >>> len(skjm.plot.EventFrequencyDisplay.from_estimator(model, X, y, by="bili").frequencies)
    15
    """

    def __init__(
        self, frequencies: pd.DataFrame, *, by: str | None = None, event: str | None = None
    ) -> None:
        self.frequencies, self.by, self.event = frequencies, by, event

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: pd.DataFrame, y: Any, *, ax: Axes | None = None, **options: Any
    ) -> Self:
        """Draw :func:`skjm.diagnostics.event_frequencies`, which takes the ``options``."""
        table = diagnostics.event_frequencies(estimator, X, y, **options)
        event = options.get("event") or getattr(unwrap(estimator, foreign=True)[1], "event", None)
        return cls(table, by=options.get("by"), event=event).plot(ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw on the given axes, or on a new figure."""
        ax, handles = self._axes(ax), {}
        groups = self.frequencies.reset_index().groupby("group", sort=False)
        for j, (name, own) in enumerate(groups):
            handles[name] = ax.hlines(own["predicted"], own["start"], own["stop"], colour(j))
            x = own["start"] + (own["stop"] - own["start"]) * (j + 1) / (len(groups) + 1)
            errors = whiskers(own.assign(estimate=own["observed"]))
            ax.errorbar(x, own["observed"], errors, fmt="o", color=colour(j), markersize=4, lw=1)
        named = {f"{self.by}: {name}": each for name, each in handles.items() if self.by}
        legend(ax, named | _key(), loc="upper left", bbox_to_anchor=(1, 1))
        ax.set(xlabel="Time", ylabel=plain(f"Share with {self.event or 'an event'} in the window"))
        ax.set_ylim(bottom=0)
        return self


class DropoutDisplay(Display):
    """Observed marker means before each way of leaving, over the band that the model simulates.

    Attributes
    ----------
    means : DataFrame
        From :func:`skjm.diagnostics.markers_before_dropout`.

    Examples
    --------
    >>> import skjm
    >>> tables = skjm.datasets.load_pbc()
    >>> X, y = skjm.from_long(*tables, id="id", time="year", events={"death": "years"})
    >>> model = skjm.JointModelEstimator("log(bili) ~ year", hazard="age").fit(X, y)
    >>> len(skjm.plot.DropoutDisplay.from_estimator(model, X, y, n_simulations=20).means)
    12
    """

    def __init__(self, means: pd.DataFrame) -> None:
        self.means = means

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: pd.DataFrame, y: Any, *, ax: Any = None, **options: Any
    ) -> Self:
        """Draw :func:`skjm.diagnostics.markers_before_dropout`, which takes the ``options``."""
        return cls(diagnostics.markers_before_dropout(estimator, X, y, **options)).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on the given axes, one for each marker, or on a new figure."""
        markers = self.means.groupby(level="marker", sort=False)
        panels = self._panels(ax, len(markers), 1, (6.0, 4.0))
        colours = {name: colour(j) for j, name in enumerate(self.means.index.unique("exit"))}
        for panel, (marker, table) in zip(panels.flat, markers, strict=True):
            handles = {}
            for name, own in table.groupby(level="exit", sort=False):
                x, simulated = -own["time_left"].to_numpy(), own.assign(estimate=own["simulated"])
                handles[name] = curve(panel, x, simulated, colours[name])
                panel.plot(x, own["observed"].to_numpy(), "o", color=colours[name], markersize=4)
            legend(panel, handles | _key())
            panel.set(xlabel="Time relative to leaving", ylabel=plain(f"Mean {marker}"))
        return self
