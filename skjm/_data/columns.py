"""Read a user's column, however it is stored, as numbers or as levels."""

import unicodedata
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from skjm._typing import Floats

# What people type in a column of numbers: 1.5, 1,5, <0.1, 1 200, 12%.
_NUMBER_LIKE = r"[<>≤≥=~]*\s*[-+−]?[\d.,\s']*\d[\d.,]*(?:[eE][-+]?\d+)?\s*%?"
_TRUTH = {"true": 1.0, "false": 0.0}


def as_frame(table: Any, name: str) -> pd.DataFrame:
    """Return a data frame as a pandas one whose column names are text, without outer spaces."""
    if not isinstance(table, pd.DataFrame):
        if not nw.dependencies.is_into_dataframe(table):
            raise TypeError(f"{name} must be a data frame, not {type(table).__name__}.")
        table = nw.from_native(table, eager_only=True).to_pandas()
    names = [str(column).strip() for column in table.columns]
    if names != list(table.columns):
        table = table.set_axis(names, axis=1)
    if table.columns.has_duplicates:
        twice = table.columns[table.columns.duplicated()][0]
        raise ValueError(f"{name} has two columns named {twice!r}. Rename or drop one.")
    return table


def label(value: Any) -> Any:
    """Return the plain form of a level or an id: 2.0 is 2, and text has no outer spaces."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value.strip()) or None
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value


def as_levels(column: pd.Series) -> pd.Categorical:
    """Return the levels in use, in a categorical's own order or else sorted."""
    codes, uniques = pd.factorize(column, sort=isinstance(column.dtype, pd.CategoricalDtype))
    labels = [label(value) for value in uniques]
    levels = list(dict.fromkeys(level for level in labels if level is not None))
    if not isinstance(column.dtype, pd.CategoricalDtype):
        levels.sort(key=lambda level: (isinstance(level, str), level))
    position = {level: i for i, level in enumerate(levels)}
    recode = np.array([position.get(level, -1) for level in labels] + [-1])
    return pd.Categorical.from_codes(recode[codes], pd.Index(levels, dtype=object))


def holds_numbers(column: pd.Series) -> bool:
    """Tell whether a column is meant as numbers, even if some cells are mistyped."""
    if column.dtype.kind in "biufmM":
        return True
    if isinstance(column.dtype, pd.CategoricalDtype):
        return False
    counts = column.value_counts()
    text = pd.Series(counts.index.map(str), dtype=object).str.strip().str.lower()
    numeric = (text.str.fullmatch(_NUMBER_LIKE) | text.isin(_TRUTH)).to_numpy(bool)
    filled = (text != "").to_numpy(bool)
    return bool(2 * counts.to_numpy()[numeric].sum() >= counts.to_numpy()[filled].sum())


def as_numbers(column: pd.Series) -> Floats:
    """Return a column as floats, with NaN for its empty cells."""
    if column.dtype.kind in "biuf":
        return column.to_numpy(np.float64, na_value=np.nan)
    if column.dtype.kind in "mM":
        raise ValueError(
            f"Column {column.name!r} holds dates or durations where numbers are needed. For "
            "visit and event dates, give from_long a time_zero column and a unit."
        )
    codes, uniques = pd.factorize(column)
    text = pd.Series([str(value).strip() for value in uniques], dtype=object)
    numbers = pd.to_numeric(text, errors="coerce").fillna(text.str.lower().map(_TRUTH))
    values = numbers.to_numpy(np.float64)
    mistyped = np.flatnonzero(np.isnan(values) & (text != "").to_numpy(bool))
    if len(mistyped):
        raise ValueError(
            f"Column {column.name!r} should hold numbers, but {np.isin(codes, mistyped).sum():,} "
            f"of its cells are text (first: {text[mistyped[0]]!r}). Correct them or leave them "
            "empty; read decimal commas with decimal=','; if they are levels, make the column "
            "categorical."
        )
    return np.append(values, np.nan)[codes]


def as_column(codes: Any, levels: list[Any]) -> Any:
    """Return levels by their positions (−1 is missing): as numbers if they are, else ordered."""
    if any(isinstance(level, str) for level in levels):
        return pd.Categorical.from_codes(codes, levels, ordered=True)
    return np.append(np.array(levels, np.float64), np.nan)[codes]
