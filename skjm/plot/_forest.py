"""Estimates with their intervals, for one model or several."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter

from skjm._data.messages import require_known
from skjm._estimators.comparison import (
    COEFFICIENTS,
    HAZARD_RATIOS,
    VARIANCES,
    read_models,
    side_by_side,
)
from skjm.plot._base import Display, colour, legend, plain, whiskers


class ForestDisplay(Display):
    """A forest plot of marker coefficients and, on a log scale, of hazard ratios.

    An estimate that has no interval, because it did not converge, is drawn as a cross.

    Attributes
    ----------
    estimates : DataFrame
        Rows of the ``estimates`` of :func:`skjm.compare`.

    Examples
    --------
    >>> import skjm
    >>> X, _ = skjm.from_long(*skjm.datasets.load_pbc(), id="id", time="year")
    >>> model = skjm.LMMEstimator("log(bili) ~ year * trt").fit(X)
    >>> len(skjm.plot.ForestDisplay.from_estimator(model).estimates)
    3
    """

    def __init__(self, estimates: pd.DataFrame) -> None:
        self.estimates = estimates

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        *,
        terms: Sequence[Any] | None = None,
        level: float = 0.95,
        ax: Any = None,
    ) -> Self:
        """Draw the estimates of fitted models.

        Parameters
        ----------
        estimator : estimator, or dict of them by name
        terms : list, optional
            Names of terms, or (submodel, term) pairs. By default all but the intercepts, with a
            link to a random effect per standard deviation.
        level : float, default=0.95
            The intervals' coverage.
        ax : Axes or array of Axes, optional
            One for the coefficients and one for the hazard ratios, as far as each is shown.
        """
        models = read_models(estimator if isinstance(estimator, Mapping) else {"": estimator})
        table = side_by_side(models, level).drop(VARIANCES, level="section", errors="ignore")
        labels = list(table.index.droplevel("section"))
        if terms is None:
            shown = [b != "Intercept" and (a, f"{b} per SD") not in labels for a, b in labels]
        else:
            terms = [terms] if isinstance(terms, str) else list(terms)
            for term in terms:
                known = labels if isinstance(term, tuple) else dict.fromkeys(b for _, b in labels)
                require_known("term", term, known)
            shown = [label in terms or label[1] in terms for label in labels]
        if not any(shown):
            raise ValueError("There are no terms to draw. Name some with terms=.")
        return cls(table[shown]).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on the given axes, or on a new figure."""
        sections = self.estimates.groupby(level="section", sort=False)
        names = self.estimates.columns.unique("model")
        height = min(1.4 + sections.size().max() * (0.2 + 0.08 * len(names)), 40)
        panels = self._panels(ax, 1, len(sections), (5.2, height))
        for panel, (section, table) in zip(panels.flat, sections, strict=True):
            handles = {
                name: _draw(panel, table[name], 0.7 * ((j + 0.5) / len(names) - 0.5), colour(j))
                for j, name in enumerate(names)
            }
            several = len(table.index.unique("submodel")) > 1
            labels = [plain(f"{a}: {b}" if several else b) for _, a, b in table.index]
            panel.set_yticks(range(len(table)), labels)
            panel.set_ylim(len(table) - 0.5, -0.5)
            panel.axvline(float(section == HAZARD_RATIOS), color="grey", linewidth=0.8, zorder=0)
            if section == COEFFICIENTS:
                panel.set_xlabel(
                    "Coefficient" if several else plain(f"Effect on {table.index[0][1]}")
                )
            else:
                _ratio_axis(panel)
        if len(names) > 1:
            place = {"loc": "lower left", "bbox_to_anchor": (0, 1), "ncols": 2}
            legend(panels[0, 0], handles, **place)
        return self


def _draw(ax: Axes, table: pd.DataFrame, shift: float, color: str) -> Any:
    rows, estimate = np.arange(len(table)) + shift, table["estimate"].to_numpy()
    sure = np.isfinite(table[["lower", "upper"]].to_numpy()).all(axis=1)
    ax.plot(estimate[~sure], rows[~sure], "x", color=color)
    errors = whiskers(table[sure])
    return ax.errorbar(estimate[sure], rows[sure], xerr=errors, fmt="o", color=color, markersize=4)


def _ratio_axis(ax: Axes) -> None:
    ax.set(xscale="log", xlabel="Hazard ratio")
    decades = np.ptp(np.log10(ax.get_xlim()))
    steps = (1, 1.5, 2, 3, 5, 7) if decades < 1.2 else (1, 2, 5) if decades < 2.5 else (1,)
    ax.xaxis.set_major_locator(LogLocator(subs=steps))
    ax.xaxis.set_major_formatter(FormatStrFormatter("%g"))
    ax.xaxis.set_minor_formatter(NullFormatter())
