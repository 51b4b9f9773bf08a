"""A model's mean trajectories by group."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from skjm._data.cohort import check_cohort
from skjm._data.messages import require_known
from skjm._estimators.mixed_base import read_times
from skjm.diagnostics._inputs import mixed_model, subject_groups
from skjm.plot._base import Display, colour, curve, legend, plain


def choose_marker(model: Any, name: str | None) -> Any:
    """Return a fitted model's marker of that name, or else its first."""
    markers = {marker.name: marker for marker in model._model.markers}
    require_known("marker", name or next(iter(markers)), markers)
    return markers[name or next(iter(markers))]


class TrajectoryDisplay(Display):
    """Population trajectories by group, with pointwise confidence bands.

    Each is the mean of the fixed-effect trajectories of the group's subjects, as if nobody died or
    dropped out, without measurement terms. For a marker that is not Gaussian, it is on the scale
    of the linear predictor.

    Attributes
    ----------
    trajectories : DataFrame
        By (group, time): ``estimate``, ``lower`` and ``upper``.

    Examples
    --------
    >>> import skjm
    >>> X, _ = skjm.from_long(*skjm.datasets.load_pbc(), id="id", time="year")
    >>> model = skjm.LMMEstimator("log(bili) ~ year * trt").fit(X)
    >>> display = skjm.plot.TrajectoryDisplay.from_estimator(model, X, by="trt", times=[0, 10])
    >>> display.trajectories.shape
    (4, 3)
    """

    def __init__(
        self, trajectories: pd.DataFrame, *, marker: str, time: str, by: str | None = None
    ) -> None:
        self.trajectories, self.marker, self.time, self.by = trajectories, marker, time, by

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: pd.DataFrame,
        *,
        by: str | None = None,
        times: Any = None,
        marker: str | None = None,
        level: float = 0.95,
        ax: Axes | None = None,
    ) -> Self:
        """Draw the trajectories of the subjects in ``X``.

        Parameters
        ----------
        estimator : mixed or joint model
        X : DataFrame
            Gives the groups and their covariates. For a contrast at fixed covariates, set the
            other columns to constants first.
        by : str, optional
            A subject-level column with at most 20 levels.
        times : list of float, optional
            By default, 30 times that span the visits.
        marker : str, optional
            By default, the first.
        level : float, default=0.95
            The bands' coverage.
        ax : Axes, optional
        """
        groups = subject_groups(check_cohort(X), by)
        final, X = mixed_model(estimator, X)
        cohort, chosen = final._model.require_time(check_cohort(X)), choose_marker(final, marker)
        if times is None and len(seen := cohort.visits.times):
            times = np.unique(np.linspace(seen.min(), seen.max(), 30))
        if np.ndim(times) != 1:
            raise ValueError("times must be one list of times, which all subjects share.")
        everyone, weights = np.arange(len(cohort)), {}
        terms = [(chosen.name, term) for term in chosen.personal.names]
        for time in read_times(times, cohort)[0]:
            design = chosen.personal(cohort.at_times(everyone, np.full(len(cohort), time)))
            for j, row in enumerate(pd.DataFrame(design).groupby(groups.codes).mean().to_numpy()):
                weights[j, time] = dict(zip(terms, row, strict=True))
        keys = sorted(weights)
        table = final.contrast({str(key): weights[key] for key in keys}, level)
        labels = [(groups.categories[j], time) for j, time in keys]
        table.index = pd.MultiIndex.from_tuples(labels, names=["group", "time"])
        shown = table[["estimate", "lower", "upper"]]
        return cls(shown, marker=chosen.name, time=cohort.time, by=by).plot(ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw on the given axes, or on a new figure."""
        ax, groups = self._axes(ax), self.trajectories.groupby(level="group", sort=False)
        handles = {
            name: curve(ax, own.index.get_level_values("time"), own, colour(j))
            for j, (name, own) in enumerate(groups)
        }
        if self.by is not None:
            legend(ax, handles, self.by)
        ax.set(xlabel=plain(self.time), ylabel=plain(self.marker))
        return self
