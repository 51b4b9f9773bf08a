"""One subject, followed over successive landmarks."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
import pandas as pd

from skjm._data.cohort import Places, check_cohort
from skjm._kernels.families import LOGISTIC
from skjm._typing import Floats, Seed
from skjm.diagnostics._inputs import mixed_model
from skjm.metrics._risk_set import read_landmarks, read_window
from skjm.plot._base import Display, colour, curve, plain
from skjm.plot._trajectory import choose_marker

_MOST_LANDMARKS = 12


class SubjectDisplay(Display):
    """A subject's visits and fitted trajectory above its risk curve, at successive landmarks.

    Each column uses the visits up to its landmark, and assumes that the subject is event-free
    then. Later visits are hollow.

    Attributes
    ----------
    visits : Series
        The marker's values by time.
    trajectory, risk : DataFrame
        By (landmark, time): ``estimate`` and any ``lower`` and ``upper``.

    Examples
    --------
    >>> import skjm
    >>> tables = skjm.datasets.load_pbc()
    >>> X, y = skjm.from_long(*tables, id="id", time="year", events={"death": "years"})
    >>> model = skjm.JointModelEstimator("log(bili) ~ year", hazard="age").fit(X, y)
    >>> display = skjm.plot.SubjectDisplay.from_estimator(
    ...     model, X.loc[[2]], landmark=[1, 5], window=3, n_draws=20
    ... )
    >>> display.ax_.shape
    (2, 2)
    """

    def __init__(
        self, visits: pd.Series, trajectory: pd.DataFrame, risk: pd.DataFrame, *, event: str
    ) -> None:
        self.visits, self.trajectory, self.risk, self.event = visits, trajectory, risk, event

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: pd.DataFrame,
        *,
        landmark: Any,
        window: float,
        marker: str | None = None,
        event: str | None = None,
        state: Any = None,
        interval: float | None = 0.95,
        n_draws: int = 200,
        random_state: Seed = 0,
        ax: Any = None,
    ) -> Self:
        """Draw a joint model's predictions for one subject.

        Parameters
        ----------
        estimator : joint model
        X : DataFrame
            With one row, such as ``X.loc[[2]]``.
        landmark : float or list of float
            At most 12.
        window : float
            How far past each landmark to predict.
        marker : str, optional
            By default, the first.
        event, state, interval, n_draws, random_state
            As for :meth:`skjm.JointModelEstimator.predict_risk`.
        ax : array of Axes, optional
            Two rows, with a column for each landmark.
        """
        landmarks, window = np.unique(read_landmarks(landmark)), read_window(window)
        if not isinstance(X, pd.DataFrame) or len(X) != 1 or len(landmarks) > _MOST_LANDMARKS:
            raise ValueError(
                f"Give one subject, as X.loc[[id]], and at most {_MOST_LANDMARKS} landmarks."
            )
        final, X = mixed_model(estimator, X)
        if not final._model.hazards:
            raise TypeError("A risk curve needs a joint model; a mixed model has no events.")
        cohort, chosen = check_cohort(X), choose_marker(final, marker)
        seen = chosen.observe(cohort)
        time = pd.Index(cohort.visits.times[seen.visit], name=cohort.time)
        values = _as_predicted(chosen, final._theta, seen.values, cohort.at_visits(seen.visit))
        options = {"state": state, "interval": interval, "n_draws": n_draws}
        paths, risks = {}, {}
        for each in landmarks.tolist():
            options |= {"landmark": each, "random_state": random_state}
            times = np.linspace(time.to_numpy().min(initial=each), each + window, 40)
            path = final.predict_marker(X, times, **options).xs(chosen.name, level="marker")
            risk = final.predict_risk(X, each + np.linspace(0, window, 25), event=event, **options)
            paths[each], risks[each] = path.droplevel(0), risk.droplevel(0)
        trajectory, risk = (pd.concat(each, names=["landmark"]) for each in (paths, risks))
        visits, name = pd.Series(values, time, name=chosen.name), final._target(event)[0]
        return cls(visits, trajectory, risk, event=" or ".join(name)).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on the given axes, or on a new figure."""
        landmarks = self.risk.index.unique("landmark")
        grid = self._panels(ax, 2, len(landmarks), (3.3, 2.5), sharex=True, sharey="row")
        time, values = self.visits.index.to_numpy(), self.visits.to_numpy()
        for (above, below), landmark in zip(grid.T, landmarks, strict=True):
            for j, (panel, table) in enumerate([(above, self.trajectory), (below, self.risk)]):
                own = table.xs(landmark)
                curve(panel, own.index, own, colour(3 * j))
                panel.axvline(landmark, color="grey", linewidth=0.8, linestyle=":")
            for shown, face in ((time <= landmark, "black"), (time > landmark, "none")):
                above.plot(time[shown], values[shown], "ko", markerfacecolor=face, ms=4, mew=0.6)
            above.set_title(f"Landmark {landmark:g}")
            below.set_xlabel(plain(self.visits.index.name))
        grid[0, 0].set_ylabel(plain(self.visits.name))
        grid[1, 0].set_ylabel(plain(f"Risk of {self.event}"))
        for panel in grid[1]:
            panel.set_ylim(0, min(1, 1.05 * self.risk.to_numpy().max()) or 1)
        return self


def _as_predicted(marker: Any, theta: Floats, values: Floats, places: Places) -> Floats:
    """Put observed values on the scale of `predict_marker`: levels, or shares of successes."""
    if marker.levels:
        base, heights, _ = marker.family.steps(theta[marker.own])
        return np.cumsum([base, *heights])[values.astype(int)]
    if marker.family.link_family == LOGISTIC:
        return values / np.maximum(marker.family.most(places), 1)
    return values
