"""How good predictions are: calibration, and accuracy against the landmark."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Self

import pandas as pd
from matplotlib.axes import Axes

from skjm.metrics._risk_set import read_landmark, read_window
from skjm.metrics._scorers import MEASURES, evaluate
from skjm.metrics._trial import Trial
from skjm.plot._base import Display, colour, legend, plain, whiskers

_TITLES = {"auc": "AUC", "brier": "Brier score", "integrated_brier": "Integrated Brier score"}


def _by_name(estimator: Any) -> Mapping[Any, Any]:
    return estimator if isinstance(estimator, Mapping) else {"": estimator}


class CalibrationDisplay(Display):
    """Observed against predicted risk, in groups of rising predicted risk.

    Attributes
    ----------
    table : DataFrame
        By (model, group), as from :func:`skjm.metrics.calibration_table`.

    Examples
    --------
    >>> import skjm
    >>> tables = skjm.datasets.load_pbc()
    >>> X, y = skjm.from_long(*tables, id="id", time="year", events={"death": "years"})
    >>> model = skjm.JointModelEstimator("log(bili) ~ year", hazard="age").fit(X, y)
    >>> len(skjm.plot.CalibrationDisplay.from_estimator(model, X, y, landmark=2, window=3).table)
    5
    """

    def __init__(self, table: pd.DataFrame, *, title: str = "") -> None:
        self.table, self.title = table, title

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: pd.DataFrame,
        y: Any,
        *,
        landmark: float,
        window: float,
        event: str | None = None,
        n_groups: int = 5,
        level: float = 0.95,
        ax: Axes | None = None,
    ) -> Self:
        """Draw the calibration of one fitted estimator, or of a dict of them by name.

        The other arguments are those of :func:`skjm.metrics.evaluate` and
        :func:`skjm.metrics.calibration_table`.
        """
        landmark, window, tables = read_landmark(landmark), read_window(window), {}
        for name, model in _by_name(estimator).items():
            trial = Trial(model, X, y, event)
            subjects, known, window = trial.at(landmark, window)
            risk = trial.risk(known, landmark, window)
            tables[name] = subjects.calibration(risk, window, n_groups, level)
        title = f"Risk from {landmark:g} to {landmark + window:.4g}"
        return cls(pd.concat(tables, names=["model"]), title=title).plot(ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw on the given axes, or on a new figure."""
        ax, handles = self._axes(ax, (4.6, 4.6)), {}
        ax.axline((0, 0), slope=1, color="grey", linewidth=0.8)
        for j, (name, own) in enumerate(self.table.groupby(level="model", sort=False)):
            errors = whiskers(own.assign(estimate=own["observed"]))
            points = own[["predicted", "observed"]].to_numpy().T
            style: dict[str, Any] = {"fmt": "o-", "markersize": 4, "linewidth": 1}
            handles[name] = ax.errorbar(points[0], points[1], errors, color=colour(j), **style)
        if len(handles) > 1:
            legend(ax, handles)
        top = 1.03 * self.table[["predicted", "upper"]].max().max()
        ax.set(xlim=(0, top), ylim=(0, top), aspect="equal", title=plain(self.title))
        ax.set(xlabel="Predicted risk", ylabel="Observed risk")
        return self


class AccuracyDisplay(Display):
    """Measures of accuracy against the landmark.

    Attributes
    ----------
    scores : DataFrame
        By (model, landmark), as from :func:`skjm.metrics.evaluate`.

    Examples
    --------
    >>> import skjm
    >>> tables = skjm.datasets.load_pbc()
    >>> X, y = skjm.from_long(*tables, id="id", time="year", events={"death": "years"})
    >>> model = skjm.JointModelEstimator("log(bili) ~ year", hazard="age").fit(X, y)
    >>> skjm.plot.AccuracyDisplay.from_estimator(model, X, y, landmark=[1, 3], window=3).ax_.shape
    (1, 2)
    """

    def __init__(self, scores: pd.DataFrame) -> None:
        self.scores = scores

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: pd.DataFrame,
        y: Any,
        *,
        metrics: str | Sequence[str] = ("auc", "brier"),
        ax: Any = None,
        **options: Any,
    ) -> Self:
        """Draw a panel for each metric, for one fitted estimator or a dict of them by name.

        The ``options`` go to :func:`skjm.metrics.evaluate`; ``landmark`` and ``window`` are
        required.
        """
        tables = {
            name: evaluate(model, X, y, metrics=metrics, **options).sort_index()
            for name, model in _by_name(estimator).items()
        }
        return cls(pd.concat(tables, names=["model"])).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on the given axes, or on a new figure."""
        shown = [name for name in self.scores if name in MEASURES]
        panels, models = self._panels(ax, 1, len(shown)), self.scores.groupby(level=0, sort=False)
        for panel, metric in zip(panels.flat, shown, strict=True):
            handles = {}
            for j, (name, own) in enumerate(models):
                points = own.index.get_level_values("landmark"), own[metric].to_numpy()
                (handles[name],) = panel.plot(*points, "o-", color=colour(j), markersize=4)
            title = _TITLES.get(metric, metric.replace("_", " ").capitalize())
            panel.set(xlabel="Landmark", ylabel=title)
        if len(handles) > 1:
            legend(panels[0, 0], handles)
        return self
