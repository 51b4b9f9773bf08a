"""The ways in which unseen values may depart from what a model expects."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from skjm._typing import Bools, Floats
from skjm.sensitivity._draw import Draw
from skjm.sensitivity._scenario_base import Clock, Scenario, has_level
from skjm.sensitivity._tilting import tilt
from skjm.sensitivity._unseen import Gaps


@dataclass(frozen=True, repr=False)
class Neutral(Scenario):
    """No change: the unseen values are as the model expects.

    Examples
    --------
    >>> from skjm.sensitivity import Neutral, Shift
    >>> [Neutral(), Shift(-1)]
    [Neutral(), Shift(delta=-1)]
    """

    _wording = "No change"

    @property
    def _is_neutral(self) -> bool:
        return True


@dataclass(frozen=True, repr=False)
class Shift(Scenario):
    """Add a constant to the unseen values in the window.

    Scenarios add up with ``+``. Two that each have a list of values form a two-way grid.

    Parameters
    ----------
    delta : float or list of float
        On the scale of the formula's left side. A list makes one scenario of each value.
    %(common)s

    Examples
    --------
    >>> from skjm.sensitivity import Shift
    >>> Shift([0, 2], subgroup={"arm": "drug"}) + Shift(-1, subgroup={"arm": "placebo"})
    Shift(delta=[0, 2], subgroup={'arm': 'drug'}) + Shift(delta=-1, subgroup={'arm': 'placebo'})
    """

    delta: Any
    _wording, _parameter = "Shift by {}", "delta"

    def _change(self, draw: Draw, j: int, clock: Clock, aimed: Bools) -> Floats:
        return self.delta * clock.inside


@dataclass(frozen=True, repr=False)
class SlopeChange(Scenario):
    """Add to the slope during the window. What is gained or lost in it persists.

    Parameters
    ----------
    delta : float or list of float
        Per unit of time.
    %(common)s

    Examples
    --------
    >>> from skjm.sensitivity import SlopeChange
    >>> SlopeChange(-0.2, reason="withdrawal")
    SlopeChange(delta=-0.2, reason='withdrawal')
    """

    delta: Any
    _wording, _parameter = "Slope changed by {}", "delta"

    def _change(self, draw: Draw, j: int, clock: Clock, aimed: Bools) -> Floats:
        return self.delta * clock.spent


def _check_reference(reference: Mapping[str, Any], gaps: Gaps) -> None:
    used = gaps.marker.fixed.variables
    if not reference or not any(name in used for name in reference):
        raise ValueError(
            f"reference={dict(reference)!r} sets no column that the formula of "
            f"{gaps.marker.name!r} reads. Describe the reference group in terms of {used}."
        )
    for name, level in reference.items():
        has_level(gaps.places.cohort, name, [level])  # refuses a group that does not exist


@dataclass(frozen=True, repr=False)
class FasterDecline(Scenario):
    """Decline ``factor`` times as fast as a reference group during the window.

    Every later value gets ``factor − 1`` times the reference group's mean change over the part of
    the window that has passed, with visit-level covariates held still. The loss persists, and a
    factor of 1 is neutral.

    Parameters
    ----------
    factor : float or list of float
    reference : dict
        ``{column: level}``, in the columns that the marker's formula reads.
    %(common)s

    Examples
    --------
    Smokers decline 3, 5 and 9 times as fast as never-smokers for 0.05 decades after dementia:

    >>> from skjm.sensitivity import FasterDecline
    >>> scenarios = FasterDecline(
    ...     [3, 5, 9], {"smoking": "never"},
    ...     subgroup={"smoking": "current"}, reason="dementia", window=0.05,
    ... )
    """

    factor: Any
    reference: Mapping[str, Any]
    _wording, _parameter, _neutral = "Decline × {}", "factor", 1.0

    def _change(self, draw: Draw, j: int, clock: Clock, aimed: Bools) -> Floats:
        _check_reference(self.reference, gaps := draw.imputer.gaps[j])
        times = np.where(aimed, [clock.opens, clock.opens + clock.spent], gaps.places.time)
        start, stop = (draw.mean(gaps, self.reference, replace(gaps.places, time=t)) for t in times)
        return (self.factor - 1) * (stop - start)


@dataclass(frozen=True, repr=False)
class JumpToReference(Scenario):
    """After dropout, a subject's mean is the reference group's: all benefit is lost at once.

    The subject's departure from the own group's mean carries over as the model says.

    Parameters
    ----------
    reference : dict
        ``{column: level}``, in the columns that the marker's formula reads.
    %(common)s

    Examples
    --------
    >>> from skjm.sensitivity import JumpToReference
    >>> JumpToReference({"arm": "placebo"})
    JumpToReference(reference={'arm': 'placebo'})
    """

    reference: Mapping[str, Any]
    _wording = "Jump to reference"

    def _change(self, draw: Draw, j: int, clock: Clock, aimed: Bools) -> Floats:
        _check_reference(self.reference, gaps := draw.imputer.gaps[j])
        return (draw.mean(gaps, self.reference) - draw.mean(gaps, {})) * clock.inside


@dataclass(frozen=True, repr=False)
class CopyIncrements(JumpToReference):
    """After dropout, a subject's mean changes as the reference group's: the benefit so far stays.

    A subject with no value at all jumps to the reference.

    Parameters
    ----------
    reference : dict
        ``{column: level}``, in the columns that the marker's formula reads.
    %(common)s

    Examples
    --------
    >>> from skjm.sensitivity import CopyIncrements
    >>> CopyIncrements({"arm": "placebo"})
    CopyIncrements(reference={'arm': 'placebo'})
    """

    _wording = "Copy increments"

    def _change(self, draw: Draw, j: int, clock: Clock, aimed: Bools) -> Floats:
        jump, gaps = super()._change(draw, j, clock, aimed), draw.imputer.gaps[j]
        has_value = aimed & ~np.isnan(gaps.since)
        start = np.where(has_value, clock.opens, gaps.places.time)
        then = replace(gaps.places, time=start, visit=None, as_of=np.nextafter(start, np.inf))
        kept = draw.mean(gaps, {}, then) - draw.mean(gaps, self.reference, then)
        return jump + kept * (has_value & clock.inside)


@dataclass(frozen=True, repr=False)
class CopyReference(Scenario):
    """A subject who drops out is imputed as if always in the reference group.

    The observed values are read as departures from that group's mean. It suits any family.

    Parameters
    ----------
    reference : dict
        ``{column: level}``, in the columns that the marker's formula reads.
    %(common)s

    Examples
    --------
    >>> from skjm.sensitivity import CopyReference
    >>> CopyReference({"arm": "placebo"})
    CopyReference(reference={'arm': 'placebo'})
    """

    reference: Mapping[str, Any]
    _wording = "Copy reference"

    def _check(self, gaps: Gaps) -> None:
        _check_reference(self.reference, gaps)

    def _change(self, draw: Draw, j: int, clock: Clock, aimed: Bools) -> Floats:
        return (draw.values_as(self.reference)[j] - draw.values[j]) * clock.inside


@dataclass(frozen=True, repr=False)
class Selection(Scenario):
    """The log odds of being observed rise by ``gamma`` per unit of the unseen value.

    That shifts each unseen value by ``−gamma σ²``, where ``σ²`` is its own variance given its
    subject's observed data. Under a joint model that distribution is taken to be normal.

    Parameters
    ----------
    gamma : float or list of float
    function : callable, optional
        The log odds then rise by ``gamma * function(values)``, such as ``lambda y: y > 0``. It
        takes and returns an array. No shift is equivalent, so the tilt is computed numerically.
    %(common)s

    Examples
    --------
    >>> from skjm.sensitivity import Selection
    >>> Selection([0.0, 0.5, 1.0])
    Selection(gamma=[0.0, 0.5, 1.0])
    """

    gamma: Any
    _: KW_ONLY
    function: Callable[[Floats], Floats] | None = None
    _wording, _parameter = "Selection by {}", "gamma"

    def _change(self, draw: Draw, j: int, clock: Clock, aimed: Bools) -> Floats:
        (mean, variance), function = draw.moments(draw.imputer.gaps[j]), self.function
        if function is None:
            return -self.gamma * variance * clock.inside
        rows, change = aimed & clock.inside, np.zeros(len(mean))
        values, sd = draw.values[j][rows], np.sqrt(variance[rows])
        change[rows] = tilt(values, mean[rows], sd, lambda y: self.gamma * function(y)) - values
        return change
