"""Links: how a marker's trajectory enters a hazard."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from formulaic.parser.types import Factor, Term

from skjm._data.cohort import Cohort, Places
from skjm._data.messages import require_known
from skjm._model.effects import RandomEffects
from skjm._model.formula import INTERCEPT, Design, parse_terms
from skjm._model.kinks import design_breaks
from skjm._model.markers import MarkerModel
from skjm._model.time_rule import Breaks, merge, midpoints, place, split
from skjm._typing import Floats

KINDS = ("none", "intercept", "random_effects", "value", "slope", "area", "deviation", "frailty")
_CONSTANT = ("intercept", "random_effects", "frailty")
_OPTIONS = {"value": "lag", "area": "window"}
_HEAD = re.compile(r"(\w+)(?:\((.*?)(?:(?:^|, |(?<=\())(\w+)=([^=,()]*))?\))?")


@dataclass(frozen=True)
class Head:
    """A link term without its covariates: ``value(albumin, lag=1)``."""

    kind: str
    marker: str | None = None
    span: float | None = None  # the lag or the window


def parse_link(text: str) -> list[tuple[Head, Term]]:
    """Return each term of a link as its head and the covariates that multiply it."""
    found = []
    for term in parse_terms(text, "link"):
        if term == INTERCEPT:
            continue
        heads = [f for f in term.factors if re.split(r"\(", f.expr)[0] in KINDS]
        if not heads:
            require_known("link", str(term), KINDS)
        others = [factor for factor in term.factors if factor is not heads[0]]
        found.append((_parse_head(heads[0]), Term(others) if others else INTERCEPT))
    if not found or (len(found) > 1 and any(head.kind == "none" for head, _ in found)):
        raise ValueError(f"link={text!r} must be 'none' alone, or a sum of other link terms.")
    return [(head, term) for head, term in found if head.kind != "none"]


def _parse_head(factor: Factor) -> Head:
    match = _HEAD.fullmatch(factor.expr)
    if match is None:
        raise ValueError(f"Cannot read the link term {factor.expr!r}.")
    kind, marker, option, value = match.groups()
    if marker and kind in ("none", "frailty"):
        raise ValueError(f"In link, {kind!r} belongs to no marker; write it bare.")
    if option is None:
        return Head(kind, marker or None)
    require_known(f"option of {kind!r}", option, [_OPTIONS[kind]] if kind in _OPTIONS else [])
    if not re.fullmatch(r"[\d.]+(e[-+]?\d+)?", value) or (option == "window" and not float(value)):
        raise ValueError(f"In {factor.expr!r}, {option} must be a positive number.")
    return Head(kind, marker or None, float(value) or None)


class Coefficient(NamedTuple):
    """One link coefficient. It multiplies ``coordinates @ loading @ L u``, plus any fixed part."""

    name: str
    keys: list[Hashable]  # equal keys mean equal coordinates, which markers then share
    loading: Floats
    start: float = 0.0


class Features(NamedTuple):
    """What one link coefficient multiplies, at some places."""

    coordinates: Floats
    fixed: Floats | None  # times the marker's personal fixed effects


class Link:
    """A link term for one marker, with the covariates that modify it."""

    def __init__(
        self, head: Head, marker: MarkerModel, modifiers: Design, effects: RandomEffects
    ) -> None:
        self.kind, self.span, self.marker, self.modifiers = head.kind, head.span, marker, modifiers
        self.columns = marker.personal_columns
        plain = self._unmodified(effects)
        self._repeats = len(plain)
        self.coefficients = [
            Coefficient(
                each.name if modifier == "Intercept" else f"{each.name}:{modifier}",
                [(modifier, key) for key in each.keys],
                each.loading,
                each.start if modifier == modifiers.names[0] else 0.0,
            )
            for modifier in modifiers.names
            for each in plain
        ]

    def _unmodified(self, effects: RandomEffects) -> list[Coefficient]:
        if self.kind == "frailty":  # zero is a saddle, so the fit starts elsewhere
            return [Coefficient("frailty", ["one"], effects.scale[-1:], start=0.5)]
        marker = self.marker
        own = effects.of[marker.name]
        loading, names = effects.scale[own], marker.random.names
        if not names or (self.kind == "intercept" and "Intercept" not in names):
            needed = "a random intercept" if self.kind == "intercept" else "random effects"
            raise ValueError(
                f"The link {self.kind!r} needs {needed} in {marker.name!r}. Change random=, or "
                "use link='none'."
            )
        if self.kind in _CONSTANT:
            chosen = range(len(names) if self.kind == "random_effects" else 1)
            return [
                Coefficient(f"b[{effects.names[own][j]}]", ["one"], loading[[j]]) for j in chosen
            ]
        arguments = [marker.name] if len(effects.of) > 1 else []
        arguments += [f"{_OPTIONS[self.kind]}={self.span:g}"] if self.span else []
        name = self.kind + (f"({', '.join(arguments)})" if arguments else "")
        operator = "value" if self.kind == "deviation" else self.kind
        owner = None if marker.random.stateless else marker.name
        return [Coefficient(name, [(operator, self.span, owner, n) for n in names], loading)]

    @property
    def varies_smoothly(self) -> bool:
        """Whether the link changes between its `breaks`."""
        return self.kind not in _CONSTANT or self.modifiers.uses_time

    def breaks(self, cohort: Cohort, origin: Floats) -> list[Breaks]:
        """Return the times at which the link jumps or has a kink."""
        found = design_breaks(cohort, [self.modifiers])
        if self.kind in _CONSTANT:
            return found
        own = self.marker.breaks(cohort)
        if not self.span:
            return found + own
        start = origin if self.kind == "area" else np.zeros(len(cohort))
        shifted = [*own, Breaks(np.arange(len(cohort)), start)]
        return found + own + [Breaks(subject, time + self.span) for subject, time in shifted]

    def features(self, places: Places, origin: Floats, level: int) -> list[Features]:
        """Return what each coefficient multiplies; ``origin`` is by subject of the cohort."""
        fixed = None
        if self.kind in _CONSTANT:
            coordinates = np.ones((len(places), 1))
        elif self.kind == "deviation":
            coordinates = self.marker.random(places)
        else:
            design = self._operate(places, origin, level)
            parts = np.hsplit(design, [len(self.marker.personal.names)])
            fixed, coordinates = (part.copy() for part in parts)  # a view would keep both
        found = []
        for name, column in zip(self.modifiers.names, self.modifiers(places).T, strict=True):
            each = Features(coordinates, fixed)
            if name != "Intercept":
                by = column[:, None]
                each = Features(coordinates * by, None if fixed is None else fixed * by)
            found += [each] * self._repeats
        return found

    def _operate(self, places: Places, origin: Floats, level: int) -> Floats:
        """Return the design of the trajectory's value, slope or mean."""
        trajectory = self.marker.trajectory
        if self.kind == "area":
            return self._mean(places, origin, level)
        if self.kind == "slope":
            step = self.marker.time_step
            before = np.maximum(places.time - step, places.time / 2)
            after = np.where(places.time > 0, 2 * places.time - before, step)
            rise = trajectory(replace(places, time=after)) - trajectory(
                replace(places, time=before)
            )
            return rise / (after - before)[:, None]
        if self.span:
            assert places.as_of is not None
            time, as_of = (np.maximum(t - self.span, 0) for t in (places.time, places.as_of))
            places = replace(places, time=time, as_of=as_of)
        return trajectory(places)

    def _mean(self, places: Places, origin: Floats, level: int) -> Floats:
        cohort, start = places.cohort, origin[places.subject]
        if self.span:
            start = np.maximum(start, places.time - self.span)
        pieces = split(places.subject, start, places.time, merge(self.marker.breaks(cohort)))
        straight = self.marker.personal.is_straight and self.marker.random.is_straight
        nodes = midpoints(pieces) if straight else place(pieces, np.zeros(len(places)), 1, level)
        row = pieces.interval[nodes.piece]
        design = self.marker.trajectory(cohort.at_times(places.subject[row], nodes.clock))
        total = np.column_stack([np.bincount(row, c * nodes.weight, len(places)) for c in design.T])
        length = np.bincount(row, nodes.weight, len(places))
        if (instant := length == 0).any():
            total[instant], length[instant] = self.marker.trajectory(places.take(instant)), 1
        return total / length[:, None]


def specify_links(
    text: str, markers: Sequence[MarkerModel], effects: RandomEffects, places: Places
) -> list[Link]:
    """Return a link's terms, one for each marker that they apply to."""
    by_name = {marker.name.replace("`", ""): marker for marker in markers}
    modifiers: dict[Head, list[Term]] = {}
    for head, term in parse_link(text):
        chosen = list(by_name) if head.marker is None else [head.marker.replace("`", "")]
        for name in chosen[: 1 if head.kind == "frailty" else None]:
            require_known("marker in link", name, by_name)
            modifiers.setdefault(replace(head, marker=name), []).append(term)
    return [
        Link(head, by_name[str(head.marker)], Design.learn(terms, places)[0], effects)
        for head, terms in modifiers.items()
    ]


def shares_effects(text: str) -> bool:
    """Tell whether a link ties a hazard to the markers."""
    return any(head.kind != "frailty" for head, _ in parse_link(text))


def has_frailty(text: str) -> bool:
    return any(head.kind == "frailty" for head, _ in parse_link(text))
