"""Baseline hazards. Each is linear on the log scale, in a basis whose first column is one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from skjm._data.messages import require_known
from skjm._typing import Floats

_SHAPES = 1.2 ** np.arange(-4, 16)


class Exposure(NamedTuple):
    """Spells at risk and the times of events, on the baseline's clock and with their weights."""

    start: Floats
    stop: Floats
    weights: Floats
    events: Floats
    event_weights: Floats


class Basis:
    """A constant log hazard, and the interface of the other bases."""

    description = "exponential"
    breaks = np.empty(0)  # where the hazard, or one of its derivatives, jumps

    @property
    def names(self) -> list[str]:
        return ["Intercept"]

    def __call__(self, time: Floats) -> Floats:
        return np.ones((len(time), 1))

    def start(self, seen: Exposure) -> Floats:
        """Return starting values, which ignore covariates and links."""
        rate = seen.event_weights.sum() / ((seen.stop - seen.start) @ seen.weights)
        return np.log(rate) * np.eye(len(self.names))[0]

    def shape(self, coefficients: Floats) -> float | None:
        """Return ``k`` such that the hazard starts like ``t^(k − 1)``, or None if smoothly."""
        return None

    def cumulative(self, coefficients: Floats, time: Floats, earliest: float) -> Floats:
        """Return the cumulative hazard, from a table that is geometric in time."""
        steps = np.log(max(time.max(initial=0), earliest) / earliest) // 0.005 + 2
        grid = np.union1d(earliest * np.exp(0.005 * np.arange(-3000, steps)), [0, *self.breaks])
        mass = np.diff(grid) * np.exp(self((grid[:-1] + grid[1:]) / 2) @ coefficients)
        return np.interp(time, grid, np.append(0, np.cumsum(mass)))

    def report(self, coefficients: Floats) -> Floats:
        """Return the values that `names` describes, along the last axis."""
        return coefficients

    def absorb(self, values: Floats) -> Floats:
        """Invert `report`."""
        return values


class Steps(Basis):
    """A hazard that is constant up to and including each cut."""

    def __init__(self, cuts: Floats) -> None:
        self.breaks = cuts
        self.description = f"piecewise constant, cut at {_listed(cuts)}"

    @property
    def names(self) -> list[str]:
        return ["Intercept", *(f"piece[{j + 2}]" for j in range(len(self.breaks)))]

    def __call__(self, time: Floats) -> Floats:
        basis = np.eye(len(self.breaks) + 1)[np.searchsorted(self.breaks, time)]
        basis[:, 0] = 1
        return basis


class LogTimeSpline(Basis):
    """A natural cubic spline in log time: a Weibull before the first knot and after the last."""

    def __init__(self, knots: Floats) -> None:
        self.breaks = knots if len(knots) > 2 else np.empty(0)
        self.log_knots = np.log(self.breaks)
        self.description = (
            f"spline in log time, knots at {_listed(knots)}"
            if len(knots) > 2
            else "linear in log time (too few events for knots)"
        )

    @property
    def names(self) -> list[str]:
        curves = range(1, len(self.log_knots) - 1)
        return ["Intercept", "log_time", *(f"spline[{j}]" for j in curves)]

    def __call__(self, time: Floats) -> Floats:
        basis = np.ones((len(time), len(self.names)))
        basis[:, 1] = log_time = np.log(time)
        if len(knots := self.log_knots):
            width = knots[-1] - knots[0]
            cubes = np.maximum(log_time - knots[:, None], 0) / width
            cubes *= cubes * cubes
            share = ((knots[-1] - knots[1:-1]) / width)[:, None]
            basis[:, 2:] = (cubes[1:-1] - share * cubes[0] - (1 - share) * cubes[-1]).T
        return basis

    def start(self, seen: Exposure) -> Floats:
        """Return the best of some Weibulls, with a little preference for a constant hazard."""
        some, unit = np.flatnonzero(seen.stop > seen.start), seen.stop.max()
        some, total = some[:: len(some) // 500 + 1], seen.weights[some].sum()
        start, stop = ((time[some] / unit) ** _SHAPES[:, None] for time in seen[:2])
        exposure = np.average(stop - start, 1, seen.weights[some]) * total + 1e-300
        intercepts = np.log(seen.event_weights.sum() * _SHAPES / exposure)
        mean = np.average(np.log(seen.events / unit), weights=seen.event_weights)
        best = np.argmax(intercepts + _SHAPES * mean - 2 * np.log(_SHAPES) ** 2 / len(seen.events))
        line = intercepts[best] - _SHAPES[best] * np.log(unit), _SHAPES[best] - 1
        return np.pad(line, (0, len(self.names) - 2))

    def shape(self, coefficients: Floats) -> float:
        return float(coefficients[1] + 1)


class Weibull(LogTimeSpline):
    """``shape · t^(shape − 1) · exp(Intercept)``, fitted as a line in log time."""

    def __init__(self) -> None:
        super().__init__(np.empty(0))
        self.description = "Weibull"

    @property
    def names(self) -> list[str]:
        return ["Intercept", "log_shape"]

    def report(self, coefficients: Floats) -> Floats:
        shape = coefficients[..., 1] + 1  # with delayed entry, the line can fall too steeply
        log_shape = np.log(np.where(shape.real > 0, shape, 1e-300))
        return np.stack([coefficients[..., 0] - log_shape, log_shape], axis=-1)

    def absorb(self, values: Floats) -> Floats:
        return np.array([values[0] + values[1], np.expm1(values[1])])


@dataclass(frozen=True)
class SplineBaseline:
    """A natural cubic spline of the log hazard in log time.

    Parameters
    ----------
    knots : int or list of float, optional
        The knots' times, or how many to spread between the 5% and 95% quantiles of the event
        times. By default 3 from 20 events, 4 from 200 and 5 from 2,000; with fewer than 20
        events, none, which is a Weibull. Each knot after the second needs 8 distinct times.

    Examples
    --------
    >>> import skjm
    >>> skjm.SplineBaseline(knots=[1, 4, 10])
    SplineBaseline(knots=[1, 4, 10])
    """

    knots: int | Sequence[float] | None = None

    def basis(self, times: Floats, weights: Floats) -> Basis:
        knots: Any = self.knots
        if knots is None:
            knots = 2 + int(np.searchsorted([20, 200, 2000], weights.sum(), side="right"))
            # On few distinct times, a flexible hazard could put a spike on each.
            knots = min(knots, 2 + len(np.unique(times)) // 8)
        if isinstance(knots, Integral) and 2 <= int(knots) <= 50:
            return LogTimeSpline(_quantiles(times, weights, np.linspace(0.05, 0.95, int(knots))))
        return LogTimeSpline(_increasing(knots, "knots", 3))


@dataclass(frozen=True)
class PiecewiseBaseline:
    """A hazard that is constant between cuts. An event at a cut belongs to the earlier piece.

    Parameters
    ----------
    cuts : int or list of float, optional
        The cuts' times, or how many to place at quantiles of the event times. By default one
        for every 10 events beyond the first 10, and at most 5.

    Examples
    --------
    >>> import skjm
    >>> skjm.PiecewiseBaseline(cuts=[2, 4, 6, 9])
    PiecewiseBaseline(cuts=[2, 4, 6, 9])
    """

    cuts: int | Sequence[float] | None = None

    def basis(self, times: Floats, weights: Floats) -> Basis:
        cuts: Any = self.cuts
        if cuts is None:
            cuts = int(np.clip(weights.sum() // 10 - 1, 0, 5))
        if isinstance(cuts, Integral) and 0 <= int(cuts) <= 50:
            cuts = _quantiles(times, weights, np.linspace(0, 1, int(cuts) + 2)[1:-1])
            cuts = cuts[cuts < times.max()]
            return Steps(cuts) if len(cuts) else Basis()
        cuts = _increasing(cuts, "cuts", 1)
        events = np.bincount(np.searchsorted(cuts, times), minlength=len(cuts) + 1)
        if not events.all():
            raise ValueError(
                f"Piece {events.argmin() + 1} of the baseline cut at {_listed(cuts)} has no "
                "events. Remove a cut."
            )
        return Steps(cuts)


def choose_basis(baseline: Any, times: Floats, weights: Floats) -> Basis:
    """Return the basis of a ``baseline_hazard`` argument, given the event times."""
    if isinstance(baseline, SplineBaseline | PiecewiseBaseline):
        return baseline.basis(times, weights)
    require_known(
        "baseline_hazard", baseline, ["spline", "weibull", "exponential", "piecewise", "cox"]
    )
    if baseline in ("weibull", "exponential", "cox"):  # a Cox baseline brings its own jumps
        return Weibull() if baseline == "weibull" else Basis()
    return (SplineBaseline() if baseline == "spline" else PiecewiseBaseline()).basis(times, weights)


def _quantiles(times: Floats, weights: Floats, levels: Floats) -> Floats:
    return np.unique(np.quantile(times, levels, weights=weights, method="inverted_cdf"))


def _increasing(times: Any, name: str, least: int) -> Floats:
    array = np.asarray(times, np.float64)
    valid = array.ndim == 1 and least <= len(array) <= 50 and np.isfinite(array).all()
    if not valid or (np.diff(array, prepend=0) <= 0).any():
        raise ValueError(
            f"{name} must be a count up to 50, or {least} to 50 positive increasing times, "
            f"not {times!r}."
        )
    return array


def _listed(times: Floats) -> str:
    return ", ".join(f"{time:.4g}" for time in times)
