"""A report made of paragraphs and tables, as text and as HTML."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass
from html import escape

import numpy as np
import pandas as pd


def number(value: float) -> str:
    """Format an estimate to four significant digits."""
    if np.isnan(value):
        return "-"
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e7 else f"{value:#.4g}"


def p_value(value: float) -> str:
    return "-" if np.isnan(value) else "<0.001" if value < 0.001 else f"{value:.3f}"


def formatted(table: pd.DataFrame) -> pd.DataFrame:
    """Return a table of estimates as text cells."""
    formats = {"p": p_value, "df": "{:,.1f}".format}
    formats |= dict.fromkeys(table.select_dtypes("integer").columns, "{:,}".format)
    cells = {name: [formats.get(name, number)(x) for x in table[name]] for name in table.columns}
    return pd.DataFrame(cells, index=table.index.set_names([None] * table.index.nlevels))


def paragraph(text: str) -> str:
    return textwrap.fill(text, 96)


@dataclass(frozen=True, repr=False)
class Summary:
    """A fitted model's report. Print it, or leave it last in a notebook cell."""

    title: str
    alerts: list[str]
    facts: list[str]
    tables: dict[str, pd.DataFrame]
    notes: list[str]

    def __str__(self) -> str:
        parts = ["\n".join([self.title, "=" * len(self.title), *map(paragraph, self.facts)])]
        parts += [paragraph(f"WARNING: {alert}") for alert in self.alerts]
        for heading, table in self.tables.items():
            parts.append(f"{paragraph(heading)}\n{formatted(table).to_string()}")
        return "\n\n".join([*parts, *map(paragraph, self.notes)])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        parts = [f"<h3>{escape(self.title)}</h3>", f"<p>{'<br>'.join(map(escape, self.facts))}</p>"]
        parts += [f"<p><strong>Warning: {escape(alert)}</strong></p>" for alert in self.alerts]
        for heading, table in self.tables.items():
            parts += [f"<h4>{escape(heading)}</h4>", formatted(table).to_html(border=0)]
        parts += [f"<p>{escape(note)}</p>" for note in self.notes]
        return html_block(parts)


def html_block(parts: list[str]) -> str:
    """Join HTML so that a notebook does not read dollar signs in names as mathematics."""
    return '<div class="tex2jax_ignore mathjax_ignore">\n' + "\n".join(parts) + "\n</div>"
