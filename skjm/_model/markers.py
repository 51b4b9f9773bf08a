"""Markers: what is measured, and its fixed and random trajectory."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic import SimpleFormula
from formulaic.parser.types import Term

from skjm._data.cohort import Cohort, Places
from skjm._data.columns import as_column
from skjm._data.messages import count
from skjm._model.families import as_family
from skjm._model.formula import INTERCEPT, Design, column_term, parse, parse_terms, variables
from skjm._model.kinks import design_breaks
from skjm._model.layout import Layout, group_reach, triangle, whitener
from skjm._model.marker_rows import RowMaker
from skjm._model.time_rule import Breaks
from skjm._typing import Bools, Floats, Ints

_INVERSES: dict[str, Any] = {"log": np.exp, "log2": np.exp2, "log10": lambda x: 10**x}


@dataclass(frozen=True)
class Marker:
    """A marker's formula, with options of its own.

    Parameters
    ----------
    formula : str
        The marker and its fixed effects, such as ``"log(bili) ~ year"``.
    random : str, optional
        Its random effects. By default, the estimator's ``random``.
    family : str or object, default="gaussian"
        The distribution of a measurement, given the trajectory: ``"gaussian"``, ``"bernoulli"``,
        ``"poisson"``, ``"negative_binomial"``, ``"ordinal"``, a :class:`Binomial` or a
        :class:`CensoredNormal`. Links use the trajectory on the scale of the linear predictor.
    measurement : str or list of str, optional
        Terms that belong to the measuring and not to the person, such as practice at a test.
        They are fitted like any other term, whether or not ``formula`` lists them, but they and
        their interactions never enter a link or a predicted trajectory.

    Examples
    --------
    >>> import skjm
    >>> skjm.Marker("cognition ~ t", measurement="practice").measurement
    'practice'
    """

    formula: str
    _: KW_ONLY
    random: str | None = None
    family: Any = "gaussian"
    measurement: str | Sequence[str] | None = None


class Observations(NamedTuple):
    """A marker's values, sorted by subject, with their designs."""

    visit: Ints
    subject: Ints
    values: Floats
    fixed: Floats
    random: Floats

    def take(self, rows: Any) -> Observations:
        return Observations(*(field[rows] for field in self))


class ParsedMarker:
    """A marker's terms, before any data are seen."""

    def __init__(self, marker: Marker | str, random: str) -> None:
        marker = marker if isinstance(marker, Marker) else Marker(marker)
        formula = parse(marker.formula, "marker")
        sides = [getattr(formula, side, None) for side in ("lhs", "rhs")]
        left, right = (list(side) if isinstance(side, SimpleFormula) else None for side in sides)
        if left is None or right is None or len(left) != 1 or len(left[0].factors) != 1:
            raise ValueError(
                f"marker={marker.formula!r} must read like 'log(bili) ~ year': one marker on the "
                "left and fixed effects on the right. Random effects go in random=."
            )
        self.response, self.name = left, left[0].factors[0].expr
        self.family = marker.family
        self.random = random if marker.random is None else marker.random
        declared = marker.measurement or []
        self.measurement = [
            term
            for text in ([declared] if isinstance(declared, str) else declared)
            for term in parse_terms(text, "measurement")
            if term != INTERCEPT
        ]
        self.fixed = list(dict.fromkeys([*right, *self.measurement]))

    def is_measurement(self, term: Term) -> bool:
        return any(set(other.factors) <= set(term.factors) for other in self.measurement)

    def random_terms(self, time: str) -> list[Term]:
        if self.random == "auto":
            return [INTERCEPT, column_term(time)]
        terms = parse_terms(self.random, "random")
        if any(self.is_measurement(term) for term in terms):
            raise ValueError(f"A measurement term of {self.name!r} cannot be a random effect.")
        return terms

    def response_in(self, cohort: Cohort) -> list[Term]:
        """Return the left side, or the column of that name if values are stored transformed."""
        return [column_term(self.name)] if cohort.is_visit_level(self.name) else self.response

    def observed(self, cohort: Cohort) -> Bools:
        """Tell at which visits the marker has a value."""
        names = variables(self.response_in(cohort), cohort)
        for name in names:
            cohort.raw(name)
        filled = [cohort.filled(name) for name in names if cohort.is_visit_level(name)]
        if not filled:
            raise ValueError(f"Marker {self.name!r} must be measured at visits, not once.")
        return np.logical_and.reduce(filled)


def parse_markers(marker: Any, random: str) -> list[ParsedMarker]:
    """Parse an estimator's ``marker`` argument."""
    listed = list(marker) if isinstance(marker, list | tuple) else [marker]
    parsed = [ParsedMarker(each, random) for each in listed]
    names = [each.name for each in parsed]
    if not names or len(set(names)) < len(names):
        raise ValueError(f"marker must list one or more different markers, not {names}.")
    return parsed


class MarkerModel:
    """A marker's designs, learned from the training visits, and its place among the parameters."""

    def __init__(self, parsed: ParsedMarker, cohort: Cohort, layout: Layout) -> None:
        self.parsed, self.name = parsed, parsed.name
        places = cohort.at_visits(np.flatnonzero(parsed.observed(cohort)))
        if not len(places):
            raise ValueError(f"Marker {self.name!r} has no values.")
        self.family = as_family(parsed.family)
        self.levels = self.family.learn_levels(self.name, places)
        self.response = Design(parsed.response_in(cohort), cohort)
        if not self.levels:
            for name in self.response.variables:
                cohort.column(name)
            self.response = Design.learn(parsed.response_in(cohort), places)[0]
            if len(self.response.names) != 1:
                raise ValueError(f"The left side {self.name!r} must be one column of numbers.")
        self.fixed, fixed = Design.learn(parsed.fixed, places)
        self.random, random = Design.learn(parsed.random_terms(cohort.time), places)
        personal = [term for term in parsed.fixed if not parsed.is_measurement(term)]
        self.personal = self.fixed.subset(personal, cohort)
        self.random_triangle = triangle(random)
        self.time_step = 1e-5 * (np.ptp(places.time) or 1.0)  # for the slope's finite difference
        self.n_values = float(cohort.weights[places.subject].sum())
        self._place(layout, fixed, places)

    def _place(self, layout: Layout, fixed: Floats, places: Places) -> None:
        """Add the fixed effects and the family's parameters, starting from least squares."""
        values, size = self.values(places), fixed.shape[1]
        self.family.learn(self.name, values, self.fixed.names)
        upper = triangle(np.column_stack([fixed, self.family.working(values, places)]))
        scale = whitener(upper[:size, :size], self.fixed.names, f"the formula of {self.name!r}")
        self.spread = abs(upper[size, size])
        if self.spread <= 1e-12 * np.linalg.norm(upper[:, size]):
            raise ValueError(
                f"The formula fits the {count(len(places), 'value')} of {self.name!r} exactly, "
                "which leaves no variation to model. Is the marker constant?"
            )
        self.spread = self.spread if self.family.is_normal else 1.0
        start = scale @ upper[:size, size]
        reach = None if self.family.is_normal else group_reach(fixed)
        self.columns = layout.add(
            self.name, self.fixed.names, start, self.spread * scale, reach=reach
        )
        self.personal_columns = self.columns.start + np.array(
            [self.fixed.names.index(name) for name in self.personal.names], int
        )
        own = self.family.parameters(values, self.spread * (0.5 if self.random.names else 1))
        is_coefficient = not self.family.is_logged
        self.own = layout.add(
            self.name,
            list(own),
            np.array(list(own.values())),
            np.eye(len(own)),
            coefficient=is_coefficient,
        )
        self.log_sd = self.own.start  # of a normal family
        self.coordinates: list[int] = []  # of its rows, one for each random effect

    def breaks(self, cohort: Cohort) -> list[Breaks]:
        """Return the times at which the trajectory jumps or bends."""
        return design_breaks(cohort, [self.personal, self.random])

    def values(self, places: Places) -> Floats:
        """Return the marker at some visits; of a marker with levels, their positions."""
        cohort = places.cohort
        if self.levels:
            values = places.column(self.name, categorical=True).set_categories(self.levels).codes
            unknown = f"{self.name!r} has a level other than {self.levels}"
            places.refuse(values < 0, unknown, "Correct it, or merge it with one of those.")
            return values.astype(np.float64)
        stored = cohort.is_visit_level(self.name) and self.name not in self.response.variables
        values = places.column(self.name) if stored else self.response(places)[:, 0]
        self.family.check(self.name, values, places)
        return values

    def observe(self, cohort: Cohort) -> Observations:
        """Return the marker's values in a cohort."""
        visit = np.flatnonzero(self.parsed.observed(cohort))
        places = cohort.at_visits(visit)
        designs = self.fixed(places), self.random(places)
        return Observations(visit, places.subject, self.values(places), *designs)

    def row_maker(self, places: Places, fixed: Floats, random: Floats) -> RowMaker:
        """Return what the family needs to make rows with these designs."""
        positions = self.columns, self.own, self.coordinates
        return RowMaker(places.subject, fixed, random, *positions, places.cohort.weights)

    def draw(
        self, theta: Floats, places: Places, effects: Floats, rng: np.random.Generator
    ) -> Floats:
        """Draw a value at each place, given the random effects there."""
        eta = self.fixed(places) @ theta[self.columns] + (self.random(places) * effects).sum(axis=1)
        return self.family.draw(eta, theta[self.own], places, rng)

    def store(self, table: pd.DataFrame, values: Floats) -> pd.DataFrame:
        """Return a visits table that holds these values of the marker.

        A logarithm is undone. Any other transformation may have no inverse, so the values go in
        a column named like the marker, which is read in its place.
        """
        if self.levels:
            codes = np.nan_to_num(values, nan=-1).astype(int)
            return table.assign(**{self.name: as_column(codes, self.levels)})
        raw = [name for name in self.response.variables if name in table.columns]
        call = re.fullmatch(r"(?:np\.)?(\w+)\(`?(.*?)`?\)", self.name)
        if call and call[1] in _INVERSES and [call[2]] == raw:
            return table.assign(**{call[2]: _INVERSES[call[1]](values)})
        return table.drop(columns=[n for n in raw if n != self.name]).assign(**{self.name: values})

    def trajectory(self, places: Places) -> Floats:
        """Return the person's fixed design, then the random design, side by side."""
        return np.hstack([self.personal(places), self.random(places)])
