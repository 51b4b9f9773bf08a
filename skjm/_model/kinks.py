"""The times at which a design jumps or bends, where an integral over time must be cut."""

import ast
from collections.abc import Iterable

import numpy as np

from skjm._data.cohort import Cohort
from skjm._model.formula import Design, syntax_tree, variables
from skjm._model.time_rule import Breaks

_SHARP = {"maximum", "minimum", "fmax", "fmin", "clip", "abs", "where", "sign", "heaviside"}


def design_breaks(cohort: Cohort, designs: Iterable[Design]) -> list[Breaks]:
    """Return the visits at which a column changes, and the corners that the formulas spell out."""
    found, everyone, visits = [], np.arange(len(cohort)), cohort.visits
    for design in designs:
        for rows in map(cohort.changes, design.visit_level):
            found.append(Breaks(visits.subject[rows], visits.times[rows]))
        for corner in _corners(design, cohort) if design.uses_time else ():
            times = (
                cohort.column(corner) if isinstance(corner, str) else np.full(len(cohort), corner)
            )
            found.append(Breaks(everyone[np.isfinite(times)], times[np.isfinite(times)]))
    return found


def _corners(design: Design, cohort: Cohort) -> set[float | str]:
    """Return the numbers and subject columns in terms such as ``I(t > 2)``, and low-degree knots.

    One that is no corner costs a few nodes. A corner that is missed, as in ``I(t / 12 > 2)``, is
    left to the refinement.
    """
    corners: set[float | str] = set()
    for factor in {factor for term in design.terms for factor in term.factors}:
        names = variables([factor], cohort)
        if cohort.time not in names or names == [factor.expr]:
            continue
        nodes = list(ast.walk(syntax_tree(factor)))
        called = {getattr(node, "attr", getattr(node, "id", None)) for node in nodes}
        if called & _SHARP or any(isinstance(node, ast.Compare) for node in nodes):
            constants = (node.value for node in nodes if isinstance(node, ast.Constant))
            corners.update(value for value in constants if isinstance(value, int | float))
            corners.update(
                n for n in names if not cohort.is_visit_level(n) and n not in design.levels
            )
        if "degree=" in factor.expr:
            corners.update(design.spec.transform_state.get(factor.expr, {}).get("knots", ()))
    return corners
