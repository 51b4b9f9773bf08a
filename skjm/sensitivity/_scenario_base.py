"""What all scenarios share: whom they are aimed at, and how they add up."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from numbers import Real
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from skjm._data.cohort import Cohort
from skjm._data.columns import as_levels, holds_numbers, label
from skjm._data.messages import require_known
from skjm._model.schedule import ROUNDING, listed
from skjm._typing import Bools, Floats
from skjm.sensitivity._draw import Draw
from skjm.sensitivity._tipping import read_values
from skjm.sensitivity._unseen import Gaps, Imputer

COMMON = """subgroup : dict, optional
        ``{column: level or list of levels}``, over subject-level columns. By default, everyone.
    reason : str or list of str, optional
        Events in ``y``. The scenario then starts at the first of them, in subjects who have one.
        By default it starts at the last observed value.
    window : float or (float, float), optional
        How long after its start the scenario acts, or from when to when. By default, for ever.
    intermittent : bool, default=False
        Whether it also touches gaps after which the subject returned.
    marker : str or list of str, optional
        The markers that it changes. By default, all.
    name : str, optional
        Its label in tables and figures."""


def has_level(cohort: Cohort, name: str, levels: list[Any]) -> Bools:
    """Tell which subjects have one of some levels, each of which must occur."""
    require_known("subject-level column", name, cohort.subjects.columns)
    column, wanted = cohort.column(name, categorical=True), list(map(label, levels))
    if holds_numbers(cohort.raw(name)) and not any(isinstance(level, str) for level in wanted):
        column = as_levels(pd.Series(cohort.column(name)))  # even if they are stored as text
    for level in wanted:
        require_known(f"level of {name!r}", level, column.categories)
    return np.asarray(column.isin([each for each in column.categories if each in wanted]))


class Clock(NamedTuple):
    """Where each missing value stands relative to a scenario's window."""

    opens: Floats
    spent: Floats  # in the window so far
    inside: Bools


@dataclass(frozen=True, kw_only=True, repr=False)
class Scenario:
    """A rule that changes imputed values."""

    subgroup: Mapping[str, Any] | None = None
    reason: str | Sequence[str] | None = None
    window: float | tuple[float, float] | None = None
    intermittent: bool = False
    marker: str | Sequence[str] | None = None
    name: str | None = None

    _wording: ClassVar[str]
    _parameter: ClassVar[str | None] = None  # the field that may hold a grid
    _neutral: ClassVar[float] = 0.0

    def __init_subclass__(cls) -> None:
        cls.__doc__ = (cls.__doc__ or "").replace("%(common)s", COMMON)

    def __post_init__(self) -> None:
        if self._parameter is not None:
            values = read_values(self._parameter, self._value)
            if isinstance(self._value, Iterator):  # which can be read only once
                object.__setattr__(self, self._parameter, values)
        for name, kinds in (("subgroup", Mapping | None), ("reference", Mapping)):
            if not isinstance(getattr(self, name, {}), kinds):
                raise TypeError(f"{name} must map columns to levels, such as {{'arm': 'placebo'}}.")
        for name in ("reason", "marker"):
            if not listed(getattr(self, name)):
                raise ValueError(f"{name} must be a name, or a list of one or more.")
        are_numbers = all(isinstance(limit, Real) for limit in self._limits)
        if not (are_numbers and len(limits := self._limits) == 2 and 0 <= limits[0] < limits[1]):
            raise ValueError(f"window must be a length or (from, to), not {self.window!r}.")

    def __repr__(self) -> str:
        given = [
            (f.name, getattr(self, f.name), f)
            for f in sorted(fields(self), key=lambda f: f.kw_only is True)
        ]
        shown = [f"{name}={value!r}" for name, value, f in given if value is not f.default]
        return f"{type(self).__name__}({', '.join(shown)})"

    def __add__(self, other: Scenario | Sum) -> Sum:
        return Sum((self,)) + other

    @property
    def _value(self) -> Any:
        """The value of the sensitivity parameter, or NaN."""
        return np.nan if self._parameter is None else getattr(self, self._parameter)

    @property
    def _is_neutral(self) -> bool:
        """Whether the scenario is meant to change nothing."""
        return bool(self._value == self._neutral)

    @property
    def _limits(self) -> list[float]:
        limits = listed(np.inf if self.window is None else self.window)
        return [0, *limits] if len(limits) == 1 else limits

    def _describe(self, *, with_value: bool = True) -> str:
        """Return the label; without the value, that of the parameter's axis."""
        value = f"{self._value:.6g}" if with_value else self._parameter
        if self.name is not None:
            return self.name
        aims = [
            f"{k} = {' or '.join(map(str, listed(v)))}" for k, v in (self.subgroup or {}).items()
        ]
        aims += [] if self.marker is None else listed(self.marker)
        aims += [] if self.reason is None else [f"after {' or '.join(listed(self.reason))}"]
        aims += [] if self.window is None else ["for {:g} to {:g}".format(*self._limits)]
        aims += ["gaps too"] if self.intermittent else []
        return self._wording.format(value) + (f" ({', '.join(aims)})" if aims else "")

    def _without_value(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != self._parameter}

    def _grid(self) -> list[Scenario]:
        if self._parameter is None or not pd.api.types.is_list_like(self._value):
            return [self]
        names = [self.name and f"{self.name}: {value:.6g}" for value in self._value]
        changes: Any = [{self._parameter: float(value)} for value in self._value]
        return [replace(self, name=name, **each) for name, each in zip(names, changes, strict=True)]

    def _change(self, draw: Draw, j: int, clock: Clock, aimed: Bools) -> Floats:
        """Return what to add to marker ``j``'s missing values; only those ``aimed`` at count."""
        raise NotImplementedError

    def _apply(self, draw: Draw, j: int) -> Floats:
        imputer = draw.imputer
        gaps, names = imputer.gaps[j], [marker.name for marker in imputer.markers]
        chosen = names if self.marker is None else listed(self.marker)
        for name in chosen:
            require_known("marker", name, names)
        aimed, clock = self._aim(imputer, gaps)
        if self._is_neutral or names[j] not in chosen or not aimed.any():
            return np.zeros(len(aimed))
        self._check(gaps)
        return np.where(aimed, self._change(draw, j, clock, aimed), 0)

    def _check(self, gaps: Gaps) -> None:
        if (family := gaps.marker.family).has_rows:
            raise ValueError(
                f"{type(self).__name__} adds to a marker's values, which would make impossible "
                f"ones of {gaps.marker.name!r}: it is {family.name}. Aim it at a Gaussian marker "
                "with marker=, or use CopyReference."
            )

    def _aim(self, imputer: Imputer, gaps: Gaps) -> tuple[Bools, Clock]:
        cohort, subject, time = imputer.cohort, gaps.places.subject, gaps.places.time
        aimed = gaps.lost | self.intermittent
        for name, levels in (self.subgroup or {}).items():
            aimed &= has_level(cohort, name, listed(levels))[subject]
            gaps.places.refuse(
                ~cohort.filled(name)[subject],
                f"{name!r}, which defines a scenario's subgroup, is missing",
                "Fill it in, or give those subjects a level of their own.",
            )
        if self.reason is None:
            entry = np.zeros(len(cohort)) if cohort.entry is None else cohort.entry
            start = np.where(np.isnan(gaps.since), entry[subject], gaps.since)
        elif cohort.outcome is None:
            raise ValueError(f"reason={self.reason!r} names an event, so y is needed.")
        else:
            events = [cohort.outcome.index(name) for name in listed(self.reason)]
            start = cohort.outcome.onset[:, events].min(axis=1)[subject]
        opens, closes = (start + limit for limit in self._limits)
        aimed &= time * ROUNDING >= opens
        opens = np.minimum(opens, time)
        return aimed, Clock(opens, np.minimum(time, closes) - opens, time <= closes * ROUNDING)


@dataclass(frozen=True)
class Sum:
    """Scenarios whose changes add up. Each is worked out from the unchanged draws."""

    parts: tuple[Scenario, ...]

    def __add__(self, other: Scenario | Sum) -> Sum:
        return Sum((*self.parts, *as_sum(other).parts))

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.parts))

    @property
    def _is_neutral(self) -> bool:
        return all(part._is_neutral for part in self.parts)

    def values(self, draw: Draw) -> list[Floats]:
        """Return each marker's imputed values under the scenario."""
        return [
            values + sum(part._apply(draw, j) for part in self.parts)
            for j, values in enumerate(draw.values)
        ]

    def changed(self, draw: Draw) -> Bools:
        """Tell which values differ from the model's own, and refuse a part that misses all."""
        changed = []
        for part in self.parts:
            changes = [
                np.abs(part._apply(draw, j)) > 1e-10 * marker.spread
                for j, marker in enumerate(draw.imputer.markers)
            ]
            changed.append(np.concatenate(changes))
            if not (part._is_neutral or changed[-1].any()):
                raise ValueError(
                    f"The scenario {part._describe()!r} changes none of the {len(changed[-1]):,} "
                    "missing values, so it would only look harmless. Check its subgroup, reason, "
                    "window and intermittent=, and the schedule and terminal events."
                )
        return np.asarray(np.any(changed, axis=0))


def as_sum(scenario: Any) -> Sum:
    if not isinstance(scenario, Scenario | Sum):
        raise TypeError(f"{scenario!r} is not a scenario, such as skjm.sensitivity.Shift(-1).")
    return scenario if isinstance(scenario, Sum) else Sum((scenario,))
