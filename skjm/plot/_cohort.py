"""A first look at a cohort: trajectories and incidence by group, without a model."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
import pandas as pd
from matplotlib.lines import Line2D

from skjm._data.cohort import Cohort, check_cohort
from skjm._data.landmark import Exits, first_exit, target_in
from skjm._data.tables import as_listed
from skjm._model.formula import Design, column_term, parse_terms, variables
from skjm._typing import Floats, Ints
from skjm.diagnostics._inputs import subject_groups
from skjm.metrics._incidence import incidence
from skjm.plot._base import Display, colour, curve, legend, plain
from skjm.plot._smooth import smooth


class CohortDisplay(Display):
    """Smoothed and linear marker trajectories, and the incidence of each event, by group.

    The trajectories describe those still observed, so attrition bends them. Incidence is the
    Aalen-Johansen estimate, which allows for delayed entry and for competing events. Under delayed
    entry, an event while few have entered moves the whole curve, as its wide band then shows.

    Attributes
    ----------
    trajectories : DataFrame
        By (group, time): ``smoothed`` and ``linear``.
    incidence : DataFrame or None
        By (event, group, time): ``estimate``, ``lower`` and ``upper``.

    Examples
    --------
    >>> import skjm
    >>> tables = skjm.datasets.load_pbc()
    >>> X, y = skjm.from_long(*tables, id="id", time="year", events={"death": "years"})
    >>> skjm.plot.CohortDisplay.from_data(X, y, marker="log(bili)", by="trt").ax_.shape
    (1, 2)
    """

    def __init__(
        self,
        trajectories: pd.DataFrame,
        incidence: pd.DataFrame | None,
        *,
        marker: str,
        time: str,
        by: str | None = None,
    ) -> None:
        self.trajectories, self.incidence = trajectories, incidence
        self.marker, self.time, self.by = marker, time, by

    @classmethod
    def from_data(
        cls,
        X: pd.DataFrame,
        y: Any = None,
        *,
        marker: str,
        by: str | None = None,
        level: float = 0.95,
        ax: Any = None,
    ) -> Self:
        """Draw a cohort.

        Parameters
        ----------
        X, y
            From :func:`skjm.from_long`. Without ``y``, only the trajectories are drawn.
        marker : str
            A visit-level column, or a formula's left side such as ``"log(bili)"``.
        by : str, optional
            A subject-level column with at most 20 levels.
        level : float, default=0.95
            The coverage of the pointwise bands of incidence.
        ax : array of Axes, optional
            One for the marker, then one for each event.
        """
        cohort = check_cohort(X, y)
        groups, (visit, values) = subject_groups(cohort, by), _marker_values(cohort, marker)
        time, group = cohort.visits.times[visit], groups.codes[cohort.visits.subject[visit]]
        lines = {}
        for j, name in enumerate(groups.categories):
            points = time[group == j], values[group == j]
            fits = {"smoothed": smooth(*points), "linear": smooth(*points, bandwidth=np.inf)}
            lines[name] = pd.DataFrame(fits)
        trajectories = pd.concat(lines, names=["group", "time"])
        curves = None if y is None else _incidences(cohort, groups, level)
        return cls(trajectories, curves, marker=marker, time=cohort.time, by=by).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on the given axes, or on a new figure."""
        tables = [] if self.incidence is None else self.incidence.groupby(level=0, sort=False)
        first, *others = self._panels(ax, 1, 1 + len(tables), (4.0, 3.8)).flat
        named = self.trajectories if self.incidence is None else self.incidence
        colours = {name: colour(j) for j, name in enumerate(named.index.unique("group"))}
        for name, own in self.trajectories.groupby(level="group", sort=False):
            time = own.index.get_level_values("time")
            first.plot(time, own["smoothed"].to_numpy(), color=colours[name])
            first.plot(time, own["linear"].to_numpy(), "--", color=colours[name], linewidth=1)
        handles = {
            name if self.by is None else f"{self.by}: {name}": Line2D([], [], color=each)
            for name, each in colours.items()
        }
        legend(first, handles | {"linear fit": Line2D([], [], color="grey", linestyle="--", lw=1)})
        first.set(xlabel=plain(self.time), ylabel=plain(self.marker), title="Among those observed")
        for panel, (event, table) in zip(others, tables, strict=True):
            for name, own in table.groupby(level="group", sort=False):
                curve(panel, own.index.get_level_values("time"), own, colours[name])
            panel.set(xlabel=plain(self.time), ylabel="Cumulative incidence", title=plain(event))
            panel.set_ylim(bottom=0)
        return self


def _marker_values(cohort: Cohort, marker: str) -> tuple[Ints, Floats]:
    """Return the visits at which a marker has a value, and the values."""
    terms = [column_term(marker)] if marker in cohort else parse_terms(marker, "marker")[1:]
    names = variables(terms, cohort)
    filled = [~np.isnan(cohort.column(name)) for name in names]
    filled = [each for name, each in zip(names, filled, strict=True) if cohort.is_visit_level(name)]
    visit = np.flatnonzero(np.all(filled, axis=0) if filled else False)
    if len(terms) != 1 or not len(visit):
        raise ValueError(f"marker={marker!r} must be one quantity with values at visits.")
    return visit, Design.learn(terms, cohort.at_visits(visit))[1][:, 0]


def _incidences(cohort: Cohort, groups: pd.Categorical, level: float) -> pd.DataFrame:
    outcome, tables = cohort.events, {}
    times = np.linspace(0 if outcome.entry is None else outcome.entry.min(), outcome.end.max(), 301)
    for event in outcome.names:
        exits = first_exit(outcome, *target_in(outcome, event))
        for j, name in enumerate(groups.categories):
            own = groups.codes == j
            entry = None if outcome.entry is None else outcome.entry[own]
            part = Exits(*(field[own] for field in exits))
            tables[event, name] = incidence(part, cohort.weights[own], times, level, entry)
    return as_listed(pd.concat(tables, names=["event", "group"]))
