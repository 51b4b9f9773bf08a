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
from skjm._data.messages import count, require_known
from skjm._model.formula import INTERCEPT, Design, column_term, parse, parse_terms, variables
from skjm._model.layout import Layout, triangle, whitener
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
    family : str, default="gaussian"
        The distribution of a measurement, given the trajectory.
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
        require_known("family", parsed.family, ["gaussian"])
        places = cohort.at_visits(np.flatnonzero(parsed.observed(cohort)))
        if not len(places):
            raise ValueError(f"Marker {self.name!r} has no values.")
        for name in variables(parsed.response_in(cohort), cohort):
            cohort.column(name)
        self.response, values = Design.learn(parsed.response_in(cohort), places)
        self.fixed, fixed = Design.learn(parsed.fixed, places)
        self.random, random = Design.learn(self._random_terms(cohort), places)
        personal = [term for term in parsed.fixed if not parsed.is_measurement(term)]
        self.personal = self.fixed.subset(personal, cohort)
        self.random_triangle = triangle(random)
        self.time_step = 1e-5 * (np.ptp(places.time) or 1.0)  # for the slope's finite difference

        size = fixed.shape[1]
        upper = triangle(np.hstack([fixed, values]))
        scale = whitener(upper[:size, :size], self.fixed.names, f"the formula of {self.name!r}")
        self.spread = abs(upper[size, size])
        if values.shape[1] != 1 or self.spread <= 1e-12 * np.linalg.norm(upper[:, size]):
            raise ValueError(
                f"The formula fits the {count(len(places), 'value')} of {self.name!r} exactly, "
                "which leaves no variation to model. Is the marker constant?"
            )
        self.n_values = float(cohort.weights[places.subject].sum())
        start = scale @ upper[:size, size]
        self.columns = layout.add(self.name, self.fixed.names, start, self.spread * scale)
        self.personal_columns = self.columns.start + np.array(
            [self.fixed.names.index(name) for name in self.personal.names], int
        )
        log_sd = np.log([self.spread * (0.5 if self.random.names else 1)])
        self.log_sd = layout.add(
            self.name, ["residual_sd"], log_sd, np.eye(1), coefficient=False
        ).start

    def _random_terms(self, cohort: Cohort) -> list[Term]:
        if self.parsed.random == "auto":
            return [INTERCEPT, column_term(cohort.time)]
        terms = parse_terms(self.parsed.random, "random")
        if any(self.parsed.is_measurement(term) for term in terms):
            raise ValueError(f"A measurement term of {self.name!r} cannot be a random effect.")
        return terms

    @property
    def visit_level(self) -> list[str]:
        """The visit-level columns on which the trajectory depends."""
        return [*self.personal.visit_level, *self.random.visit_level]

    def observe(self, cohort: Cohort) -> Observations:
        """Return the marker's values in a cohort."""
        visit = np.flatnonzero(self.parsed.observed(cohort))
        places = cohort.at_visits(visit)
        stored = cohort.is_visit_level(self.name) and self.name not in self.response.variables
        values = places.column(self.name) if stored else self.response(places)[:, 0]
        return Observations(visit, places.subject, values, self.fixed(places), self.random(places))

    def draw(
        self, theta: Floats, places: Places, effects: Floats, rng: np.random.Generator
    ) -> Floats:
        """Draw a value at each place, given the random effects there."""
        mean = self.fixed(places) @ theta[self.columns] + (self.random(places) * effects).sum(
            axis=1
        )
        return mean + np.exp(theta[self.log_sd]) * rng.standard_normal(len(mean))

    def store(self, table: pd.DataFrame, values: Floats) -> pd.DataFrame:
        """Return a visits table that holds these values of the marker.

        A logarithm is undone. Any other transformation may have no inverse, so the values go in
        a column named like the marker, which is read in its place.
        """
        raw = [name for name in self.response.variables if name in table.columns]
        call = re.fullmatch(r"(?:np\.)?(\w+)\(`?(.*?)`?\)", self.name)
        if call and call[1] in _INVERSES and [call[2]] == raw:
            return table.assign(**{call[2]: _INVERSES[call[1]](values)})
        return table.drop(columns=[n for n in raw if n != self.name]).assign(**{self.name: values})

    def trajectory(self, places: Places) -> Floats:
        """Return the person's fixed design, then the random design, side by side."""
        return np.hstack([self.personal(places), self.random(places)])
