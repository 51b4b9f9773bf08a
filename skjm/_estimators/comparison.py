"""Fitted models side by side."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from skjm._data.tables import as_listed
from skjm._engine.inference import check_level
from skjm._estimators.comparability import group_models, link_tests
from skjm._estimators.missingness import unwrap
from skjm._estimators.summary import html_block, number, p_value, paragraph

MOST_MODELS = 100
COEFFICIENTS, HAZARD_RATIOS, VARIANCES = "Coefficients", "Hazard ratios", "Variance components"
_STATISTICS = ["estimate", "lower", "upper", "p"]
_CRITERIA = {
    "subjects": ("Subjects", ",.0f"),
    "parameters": ("Parameters", ".4g"),
    "log_likelihood": ("Log-likelihood", ",.2f"),
    "aic": ("AIC", ",.1f"),
    "bic": ("BIC", ",.1f"),
    "delta_aic": ("AIC above the best", ",.1f"),
    "delta_bic": ("BIC above the best", ",.1f"),
}
_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {character: "{" + character + "}" for character in "[]*"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " "}
)
_ABOUT_THE_TEST = (
    "Against link='none', the likelihood ratio tests for no link. It is not a test of MAR: dropout "
    "that depends only on observed values can also give a link. To tell them apart, put the last "
    "observed marker value in the hazard of both models."
)


def compare(models: Mapping[str, Any], *, level: float = 0.95) -> Comparison:
    """Set fitted models side by side.

    Likelihoods are ranked only among models of the same marker values and event records, and the
    notes say why others are not. Models that differ by link terms alone get a likelihood-ratio
    test.

    Parameters
    ----------
    models : dict
        Fitted estimators by name, each alone or in a pipeline or search. At most 100.
    level : float, default=0.95
        The intervals' coverage.

    Returns
    -------
    Comparison
        It prints as text and shows as HTML in a notebook. It has ``to_frame()``, ``to_html()`` and
        ``to_latex()``; the DataFrames ``estimates``, ``criteria`` and ``link_tests``; and
        ``notes``.

    Examples
    --------
    >>> import skjm
    >>> tables = skjm.datasets.load_pbc()
    >>> X, y = skjm.from_long(*tables, id="id", time="year", events={"death": "years"})
    >>> fits = {
    ...     link: skjm.JointModelEstimator("log(bili) ~ year", hazard="age", link=link).fit(X, y)
    ...     for link in ("none", "value")
    ... }
    >>> skjm.compare(fits).criteria["aic"].idxmin()
    'value'
    """
    fitted = read_models(models)
    groups, notes = group_models(fitted)
    tests, untested = link_tests(fitted, groups)
    alerts = [
        f"{name!r}{'' if model.converged_ else ' DID NOT CONVERGE'}: {finding.message}"
        for name, model in fitted.items()
        for finding in model.findings_
        if finding.kind != "data"
    ]
    notes = [*alerts, *notes, *untested, *([_ABOUT_THE_TEST] if len(tests) else [])]
    return Comparison(side_by_side(fitted, level), _criteria(fitted, groups), tests, notes, level)


def read_models(models: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fitted estimators themselves, under names that are text."""
    if not isinstance(models, Mapping):
        raise TypeError("Give the models by name: {'separate': fitted, 'joint': other}.")
    if not 1 <= len(models) <= MOST_MODELS or len(set(map(str, models))) < len(models):
        raise ValueError(f"Give 1 to {MOST_MODELS} models, with distinct names.")
    fitted = {str(name): unwrap(model)[1] for name, model in models.items()}
    for name, model in fitted.items():
        check_is_fitted(model)
        if not (hasattr(model, "coef_table") and hasattr(model, "findings_")):
            raise TypeError(
                f"{name!r} is a {type(model).__name__}, which has no one table to show."
            )
    return fitted


def side_by_side(models: Mapping[str, Any], level: float) -> pd.DataFrame:
    """Return estimates by (section, submodel, term), with columns by (model, statistic)."""
    tables = {name: _estimates(model, check_level(level)) for name, model in models.items()}
    labels = list(dict.fromkeys(label for table in tables.values() for label in table.index))
    blocks = list(dict.fromkeys(label[:2] for label in labels))
    sections = [COEFFICIENTS, HAZARD_RATIOS, VARIANCES]
    labels.sort(key=lambda label: (sections.index(label[0]), blocks.index(label[:2])))
    index = pd.MultiIndex.from_tuples(labels, names=["section", "submodel", "term"])
    aligned = {name: table.reindex(index) for name, table in tables.items()}
    return as_listed(pd.concat(aligned, axis=1, names=["model", "statistic"]))


def _estimates(model: Any, level: float) -> pd.DataFrame:
    parts = {COEFFICIENTS: model.coef_table(level)}
    if hasattr(model, "hazard_ratios"):
        transitions = [transition.label for transition in model._model.transitions]
        parts[COEFFICIENTS] = parts[COEFFICIENTS].drop(transitions, level=0, errors="ignore")
        parts[HAZARD_RATIOS] = model.hazard_ratios(level)
    if hasattr(model, "variance_table"):
        parts[VARIANCES] = model.variance_table(level)
    return pd.concat(
        {k: part.reindex(columns=_STATISTICS) for k, part in parts.items() if len(part)}
    )


def _criteria(models: Mapping[str, Any], groups: list[list[str]]) -> pd.DataFrame:
    rows = {
        name: {
            "assumption": model.missingness_.assumption,
            "subjects": model.n_subjects_,
            "parameters": getattr(model, "n_parameters_", len(model.params_)),
            **{key: getattr(model, f"{key}_", np.nan) for key in ("log_likelihood", "aic", "bic")},
        }
        for name, model in models.items()
    }
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("model")
    ranked = [group for group in groups if len(group) > 1]
    numbers = {name: j for j, group in enumerate(ranked, 1) for name in group}
    table["group"] = pd.Series(numbers, dtype=float)
    for key in ("aic", "bic"):
        best = {name: table.loc[group, key].min() for group in ranked for name in group}
        table[f"delta_{key}"] = table[key] - pd.Series(best, dtype=float)
    return table


@dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    """What :func:`compare` returns.

    Attributes
    ----------
    estimates : DataFrame
        By (section, submodel, term), with each model's ``estimate``, ``lower``, ``upper`` and
        ``p``. The sections are coefficients, hazard ratios and variance components.
    criteria : DataFrame
        By model. ``delta_aic`` and ``delta_bic`` are from the best in its ``group`` of comparable
        models, and NaN for a model that is comparable with no other.
    link_tests : DataFrame
        By (model, against): ``statistic``, ``df`` and ``p``.
    notes : list of str
    level : float
    """

    estimates: pd.DataFrame
    criteria: pd.DataFrame
    link_tests: pd.DataFrame
    notes: list[str]
    level: float

    def to_frame(self) -> pd.DataFrame:
        """Return the estimates, with the criteria below them as a section ``"Fit"``."""
        fit = self.criteria[list(_CRITERIA)].T.astype(float)
        fit.index = pd.MultiIndex.from_product([["Fit"], [""], fit.index])
        fit.columns = pd.MultiIndex.from_product([fit.columns, ["estimate"]])
        table = pd.concat([self.estimates, fit.reindex(columns=self.estimates.columns)])
        return as_listed(table).rename_axis(self.estimates.index.names)

    def _header(self) -> list[str]:
        return ["", *[f"Estimate ({100 * self.level:g}% CI)", "p"] * len(self.criteria)]

    def _blocks(self) -> dict[str, list[list[str]]]:
        """Return rows of text cells under their headings."""
        blocks: dict[str, list[list[str]]] = {}
        values = self.estimates.to_numpy().reshape(len(self.estimates), -1, len(_STATISTICS))
        for (section, submodel, term), row in zip(self.estimates.index, values, strict=True):
            cells = [cell for each in row for cell in _cells(*each)]
            blocks.setdefault(f"{section}: {submodel}", []).append([term, *cells])
        shown = {"assumption": ("Assumption", "s"), **_CRITERIA}
        if self.criteria["group"].nunique() > 1:
            shown["group"] = ("Ranked within group", ".0f")
        blocks["Fit"] = [
            [title, *(c for x in column for c in ("" if pd.isna(x) else format(x, style), ""))]
            for key, (title, style) in shown.items()
            if (column := self.criteria[key]).notna().any()
        ]
        return blocks

    def _sentences(self) -> list[str]:
        tests = [
            f"Link of {name!r} against {null!r}: likelihood ratio {statistic:,.1f} on {df} df, "
            f"p {'< 0.001' if p < 0.001 else '= ' + p_value(p)}."
            for (name, null), statistic, df, p in self.link_tests.itertuples()
        ]
        return [*tests, *self.notes]

    def __str__(self) -> str:
        names = ["", *(cell for name in self.criteria.index for cell in (name, ""))]
        head, blocks = [names, self._header()], self._blocks()
        rows = [*head, *(row for block in blocks.values() for row in block)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]

        def line(row: list[str]) -> str:
            cells = map(str.rjust, row[1:], widths[1:])
            return "  ".join(["", row[0].ljust(widths[0]), *cells]).rstrip()

        lines = list(map(line, head))
        for heading, block in blocks.items():
            lines += [heading, *map(line, block)]
        return "\n\n".join(["\n".join(lines), *map(paragraph, self._sentences())])

    __repr__ = __str__

    def to_html(self) -> str:
        """Return the table and its notes as HTML."""

        def row(cells: list[str], tag: str = "td") -> str:
            return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

        names = "".join(f'<th colspan="2">{escape(name)}</th>' for name in self.criteria.index)
        header = self._header()
        parts = [f"<table><thead><tr><th></th>{names}</tr>", row(header, "th"), "</thead><tbody>"]
        span = f'colspan="{len(header)}" style="text-align: left"'
        for heading, block in self._blocks().items():
            parts += [f"<tr><th {span}>{escape(heading)}</th></tr>", *map(row, block)]
        notes = [f"<p>{escape(note)}</p>" for note in self._sentences()]
        return html_block([*parts, "</tbody></table>", *notes])

    _repr_html_ = to_html

    def to_latex(self) -> str:
        """Return a ``tabular``, which needs the booktabs package, and then its notes."""

        def row(cells: list[str]) -> str:
            return " & ".join(cell.translate(_LATEX) for cell in cells) + r" \\"

        def spanning(columns: int, side: str, text: str) -> str:
            return rf"\multicolumn{{{columns}}}{{{side}}}{{\textbf{{{text.translate(_LATEX)}}}}}"

        header = self._header()
        names = "".join(" & " + spanning(2, "c", name) for name in self.criteria.index)
        lines = [r"\begin{tabular}{l" + "r" * (len(header) - 1) + "}", r"\toprule"]
        lines += [names + r" \\", row(header)]
        for heading, block in self._blocks().items():
            lines += [r"\midrule", spanning(len(header), "l", heading) + r" \\", *map(row, block)]
        table = "\n".join([*lines, r"\bottomrule", r"\end{tabular}"])
        return "\n\n".join([table, *(note.translate(_LATEX) for note in self._sentences())]) + "\n"


def _cells(estimate: float, lower: float, upper: float, p: float) -> tuple[str, str]:
    """Return an estimate with its interval, and its p value; blank for an absent term."""
    if np.isnan(estimate):
        return "", ""
    width = upper - lower
    if not 0 < width < np.inf:
        return f"{number(estimate)} (no interval)", ""
    # Enough decimals to show the interval's width, and a small hazard ratio, to two digits.
    size, largest = min(width, estimate) if lower > 0 else width, max(abs(lower), abs(upper))
    decimals = max(1 - int(np.floor(np.log10(size))), 0)
    style = f"z,.{decimals}f" if decimals < 5 or abs(estimate) > 0.01 else ".1e"
    shown = [format(x, style if largest < 1e7 else ".4g") for x in (estimate, lower, upper)]
    return "{} ({}, {})".format(*shown), "" if np.isnan(p) else p_value(p)
