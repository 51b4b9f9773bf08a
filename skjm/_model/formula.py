"""Formulas, learned once on the training data and replayed at any subject and time."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache, reduce
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from formulaic import Formula, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser.algos import tokenize
from formulaic.parser.types import Factor, Term, Token
from formulaic.transforms import TRANSFORMS, stateful_transform

from skjm._data.cohort import Cohort, Places
from skjm._data.columns import as_levels, holds_numbers
from skjm._typing import Floats

INTERCEPT = Term([Factor("1", eval_method="literal")])
_QUOTED = re.compile(r"`([^`]*)`")


@stateful_transform
def _b_spline(x: Any, *args: Any, _state: Any = None, **options: Any) -> Any:
    """``bs``, continued past its boundary knots: events come after the last visit."""
    return TRANSFORMS["bs"](x, *args, _state=_state, **{"extrapolation": "extend", **options})


@stateful_transform
def _natural_spline(x: Any, *args: Any, _state: Any = None, **options: Any) -> Any:
    """``ns``: a natural cubic spline that leaves the intercept to the formula."""
    return TRANSFORMS["cr"](x, *args, _state=_state, constraints="center", **options)


@stateful_transform
def _categorical(x: Any, *args: Any, _state: Any = None, **options: Any) -> Any:
    """``C``, with an unseen level an error."""
    coded = as_levels(pd.Series(x))
    known = _state.setdefault("levels", options.get("levels") or list(coded.categories))
    if unseen := [level for level in coded.categories if level not in known]:
        raise ValueError(
            f"Level {unseen[0]!r} was not seen in training. (If this is time: a hazard needs the "
            "marker between visits, so model time as a number.)"
        )
    return TRANSFORMS["C"](pd.Series(coded.set_categories(known)), *args, **options)


_FUNCTIONS = {"bs": _b_spline, "ns": _natural_spline, "C": _categorical, "sqrt": np.sqrt}


def parse(text: str, what: str, available: Sequence[str] = ()) -> Any:
    """Parse a formula; ``.`` stands for the ``available`` columns."""
    if not isinstance(text, str):
        raise TypeError(f"{what} must be a formula in a string, not {text!r}.")
    return _parse(text, what, tuple(available) if "." in text else ())


@lru_cache(256)
def _parse(text: str, what: str, available: tuple[str, ...]) -> Any:
    try:
        for before, token in pairwise(tokenize(text)):
            if token.token in ("**", "^") and before.kind in (Token.Kind.NAME, Token.Kind.PYTHON):
                raise ValueError(f"In {what}={text!r}, a power would be ignored. Write I(x**2).")
        return Formula(text, _context={"__formulaic_variables_available__": list(available)})
    except (FormulaicError, SyntaxError) as error:
        raise ValueError(f"Cannot read {what}={text!r}: {error}") from error


def parse_terms(text: str, what: str, available: Sequence[str] = ()) -> list[Term]:
    """Parse a formula that has no left side."""
    formula = parse(text, what, available)
    if not isinstance(formula, SimpleFormula):
        raise ValueError(f"{what}={text!r} must be a sum of terms, with no '~' or '|' between.")
    return list(formula)


def column_term(name: str) -> Term:
    """Return the term for a column, whatever characters its name has."""
    return Term([Factor(name, eval_method="lookup")])


def syntax_tree(factor: Factor) -> ast.AST:
    """Parse a factor that is Python code, without its names in backticks."""
    return ast.parse(_QUOTED.sub("(0)", factor.expr).strip())


def variables(terms: Iterable[Term | Factor], cohort: Cohort) -> list[str]:
    """Return the columns that some terms or factors read."""
    found = []
    for factor in (factor for term in terms for factor in getattr(term, "factors", [term])):
        if factor.eval_method is Factor.EvalMethod.LOOKUP:
            found.append(factor.expr)
        elif factor.eval_method is Factor.EvalMethod.PYTHON:
            found += _QUOTED.findall(factor.expr)
            nodes = list(ast.walk(syntax_tree(factor)))
            called = {node.func for node in nodes if isinstance(node, ast.Call)}
            names = [n.id for n in nodes if isinstance(n, ast.Name) and n not in called]
            found += [name for name in names if name not in TRANSFORMS or name in cohort]
    return list(dict.fromkeys(found))


class Design:
    """The columns of a formula's terms."""

    def __init__(self, terms: Sequence[Term], cohort: Cohort) -> None:
        self.variables = variables(terms, cohort)
        self.uses_time = cohort.time in self.variables
        self.visit_level = [
            name for name in self.variables if cohort.is_visit_level(name) and name != cohort.time
        ]
        self.spec = SimpleFormula(terms)
        self.terms = list(self.spec)
        # The columns of a plain design, and their names. `learn` replaces those of any other.
        self._products = [[] if t == INTERCEPT else [f.expr for f in t.factors] for t in self.terms]
        self.names = [":".join(product) or "Intercept" for product in self._products]
        self.levels: dict[str, list[Any]] = {}
        python = {
            f.expr for t in terms for f in t.factors if f.eval_method is Factor.EvalMethod.PYTHON
        }
        self._logs = {f"log({name})": name for name in self.variables if f"log({name})" in python}

    @classmethod
    def learn(cls, terms: Sequence[Term], places: Places) -> tuple[Design, Floats]:
        """Return the design with the levels and knots seen at ``places``, and its matrix there."""
        cohort = places.cohort
        self = cls(terms, cohort)
        self.levels = {
            name: list(places.column(name, categorical=True).remove_unused_categories().categories)
            for name in self.variables
            if not holds_numbers(cohort.raw(name))
        }
        for name, levels in self.levels.items():
            if len(levels) > 200:
                raise ValueError(
                    f"Column {name!r} has {len(levels):,} levels; a formula takes at most 200. "
                    "Is it an identifier or a date? Group its levels or leave it out."
                )
            spellings = pd.Series({level: str(level).casefold() for level in levels})
            if (
                cohort.raw(name).dtype != "category"
                and (twice := spellings.duplicated(False)).any()
            ):
                raise ValueError(
                    f"Column {name!r} has the levels {list(spellings.index[twice])}, which differ "
                    "only in case. Spell them alike or, if they do differ, make it categorical."
                )
        if self.is_plain:
            return self, self(places)
        learned = self._materialise(places, na_action="ignore", output="numpy")
        self.spec = learned.model_spec
        self.names = list(self.spec.column_names)
        matrix = self._finite(learned.__wrapped__, places)
        if any(f.eval_method is Factor.EvalMethod.PYTHON for t in terms for f in t.factors):
            self._require_row_wise(matrix, places)
        return self, matrix

    @cached_property
    def is_plain(self) -> bool:
        """Whether every column is a product of numeric columns and their logs, as most are."""
        factors = [factor for term in self.terms if term != INTERCEPT for factor in term.factors]
        known = all(
            factor.eval_method is Factor.EvalMethod.LOOKUP or factor.expr in self._logs
            for factor in factors
        )
        return known and self.levels.keys().isdisjoint(self.variables)

    @property
    def is_straight(self) -> bool:
        """Whether every column is known to be linear in time."""
        return self.is_plain and not self._logs

    @property
    def stateless(self) -> bool:
        """Whether the columns' names alone determine their values."""
        return self.is_plain or not self.spec.transform_state

    def __call__(self, places: Places) -> Floats:
        """Return the design matrix at some places."""
        if not len(places):
            return np.empty((0, len(self.names)))
        if self.is_plain:  # formulaic would take longer than the rest of a prediction
            columns = {name: places.column(name) for name in self.variables}
            matrix = np.empty((len(places), len(self.names)))
            with np.errstate(all="ignore"):
                columns |= {log: np.log(columns[name]) for log, name in self._logs.items()}
                for j, names in enumerate(self._products):
                    matrix[:, j] = reduce(np.multiply, [columns[name] for name in names] or [1.0])
            return self._finite(matrix, places)
        if not (self.uses_time or self.visit_level) and len(places) > 2 * len(places.cohort):
            _, first, inverse = np.unique(places.subject, return_index=True, return_inverse=True)
            return self(places.take(first))[inverse]
        return self._finite(self._materialise(places).__wrapped__, places)

    def subset(self, terms: Sequence[Term], cohort: Cohort) -> Design:
        """Return the design of some of the terms, coded as they are here."""
        part = Design(terms, cohort)
        if not self.is_plain:
            part.spec, part.levels = self.spec.subset(part.spec), self.levels
            part.names = list(part.spec.column_names)
        return part

    def _materialise(self, places: Places, **options: Any) -> Any:
        columns = {name: self._read(name, places) for name in self.variables}
        table = pd.DataFrame(columns, index=pd.RangeIndex(len(places)), copy=False)
        try:
            with np.errstate(all="ignore"):
                return self.spec.get_model_matrix(table, context=_FUNCTIONS, **options)
        except FormulaicError as error:
            raise ValueError(f"{error} Check that term, and that it has enough data.") from error

    def _read(self, name: str, places: Places) -> Any:
        values = places.column(name, categorical=name in self.levels)
        places.refuse(
            pd.isna(values),
            f"Covariate {name!r} is missing",
            "Fill it in, or impute it in a pipeline: skjm.make_subject_transformer and "
            "skjm.VisitTransformer take any scikit-learn imputer.",
        )
        if name not in self.levels:
            return values
        known = values.set_categories(self.levels[name])
        if (unseen := known.codes < 0).any():
            problem = (
                f"Level {values[unseen][0]!r} of {name!r} was not seen in training, but occurs"
            )
            places.refuse(unseen, problem, "Merge it with another level, or train on it.")
        return known

    def _finite(self, result: Any, places: Places) -> Floats:
        matrix = np.ascontiguousarray(result, np.float64)
        if not np.isfinite(matrix).all():
            for name in self.variables:
                self._read(name, places)  # which names a missing value
            faulty = ~np.isfinite(matrix)
            column = faulty.any(axis=0).argmax()
            places.refuse(
                faulty[:, column],
                f"{self.names[column]!r} is infinite or undefined",
                "Look for an infinite value, or the log or root of zero or a negative number.",
            )
        return matrix

    def _require_row_wise(self, matrix: Floats, places: Places) -> None:
        """Refuse a term such as ``I(t - t.mean())``, whose value depends on the other rows."""
        if not self.variables:
            return
        row = [int(np.abs(matrix).sum(axis=1).argmax())]
        alone = np.asarray(self._materialise(places.take(row)).__wrapped__, np.float64)
        differs = ~np.isclose(alone, matrix[row], rtol=1e-9, atol=1e-12)[0]
        if differs.any():
            raise ValueError(
                f"Term {self.names[differs.argmax()]!r} depends on the other rows of the data, so "
                "it cannot be computed for new subjects or between visits. Use center(), "
                "scale() or a fixed number."
            )
