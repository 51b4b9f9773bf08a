"""Preprocessing of subject-level and of visit-level columns that keeps ``X`` usable."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.utils.validation import check_is_fitted

from skjm._data.cohort import split_visits
from skjm._data.columns import as_levels, as_numbers, holds_numbers
from skjm._data.messages import refuse, require_known
from skjm._data.visits import VisitsArray
from skjm._model.schedule import listed


def make_subject_transformer(*transformers: tuple[Any, Any]) -> Any:
    """Build a ``ColumnTransformer`` of subject-level columns that keeps the visits.

    It passes the other columns through, keeps their names and returns a DataFrame. Encoders are
    set to dense output, and a column selector never sees ``visits``.

    Parameters
    ----------
    *transformers : tuples of (transformer, columns)
        As for scikit-learn's ``make_column_transformer``.

    Returns
    -------
    ColumnTransformer

    Examples
    --------
    >>> import skjm
    >>> from sklearn.preprocessing import StandardScaler
    >>> X, _ = skjm.from_long(*skjm.datasets.load_pbc(), id="id", time="year", covariates=["age"])
    >>> list(skjm.make_subject_transformer((StandardScaler(), ["age"])).fit_transform(X))
    ['age', 'visits']
    """
    from sklearn.compose import make_column_transformer  # slow to import

    steps = []
    for pair in transformers:
        if not isinstance(pair, tuple) or len(pair) != 2:
            raise TypeError("Give (transformer, columns) pairs: (SimpleImputer(), ['age']), ...")
        transformer, columns = pair
        if not isinstance(transformer, str):
            dense = [name for name in transformer.get_params() if name.endswith("sparse_output")]
            transformer = clone(transformer).set_params(**dict.fromkeys(dense, False))
        if callable(columns):
            columns = _WithoutVisits(columns)
        elif isinstance(columns, str):
            columns = [columns]
        if "visits" in listed(columns):
            raise ValueError("'visits' passes through. Transform it with skjm.VisitTransformer.")
        steps.append((transformer, columns))
    return make_column_transformer(
        *steps, remainder="passthrough", verbose_feature_names_out=False
    ).set_output(transform="pandas")


@dataclass(frozen=True)
class _WithoutVisits:
    select: Callable[[pd.DataFrame], Any]

    def __call__(self, X: pd.DataFrame) -> Any:
        return self.select(split_visits(X)[0])


class VisitTransformer(TransformerMixin, BaseEstimator):
    """Apply a scikit-learn transformer to visit-level columns, with one row per visit.

    Its output replaces those columns, under the names that it gives.

    Parameters
    ----------
    transformer : transformer
        It must treat each row on its own; one that looks at neighbouring rows would carry later
        visits, or other subjects', into a prediction.
    columns : str or list of str
        Visit-level columns other than the time.
    fill_missing : bool, default=False
        Whether the transformer may fill empty cells. Allow it for covariates only: a filled
        marker counts as observed, and the models need no value at a visit that lacks one.

    Attributes
    ----------
    transformer_ : transformer
        Fitted to the training subjects' visits.
    columns_ : list of str
        The columns that it makes.

    Examples
    --------
    >>> import skjm
    >>> from sklearn.decomposition import PCA
    >>> X, _ = skjm.from_long(*skjm.datasets.load_pbc(), id="id", time="year")
    >>> skjm.VisitTransformer(PCA(1), ["albumin", "protime"]).fit(X).columns_
    ['pca0']
    """

    def __init__(
        self, transformer: Any, columns: str | Sequence[str], *, fill_missing: bool = False
    ) -> None:
        self.transformer = transformer
        self.columns = columns
        self.fill_missing = fill_missing

    def fit(self, X: pd.DataFrame, y: Any = None) -> Self:
        """Fit the transformer to the visits in ``X``; ``y`` is ignored."""
        require_known("fill_missing", self.fill_missing, [True, False])
        visits = split_visits(X)[1]
        names = list(dict.fromkeys(listed(self.columns)))
        if visits.time in names:
            raise ValueError(
                f"{visits.time!r} holds the visit times, which must stay on the scale of the event "
                "times. Transform it in the formula instead."
            )
        for name in names:
            require_known("visit column", name, visits.table.columns)
        self._numeric = {name: holds_numbers(visits.table[name]) for name in names}
        ids = X.index[visits.subject]
        table = self._read(visits, ids)
        shown = self._shown(table)
        if shown.empty:
            raise ValueError(f"No visit has a value in the columns {names}.")
        self.transformer_ = clone(self.transformer)
        with _naming_gaps(shown, ids):
            self.columns_ = self._name(self.transformer_.fit_transform(shown), names)
        if taken := [c for c in self.columns_ if c not in names and c in {*visits.table, *X}]:
            raise ValueError(f"The transformer makes a column {taken[0]!r}, which X already has.")
        if not self.fill_missing:
            self._refuse_filling(table, ids)
        self.n_features_in_, self.feature_names_in_ = X.shape[1], np.array(X.columns, object)
        return self

    def transform(self, X: pd.DataFrame) -> pd.DataFrame:
        """Return ``X`` with the transformed columns in its visits."""
        check_is_fitted(self)
        visits = split_visits(X)[1]
        ids = X.index[visits.subject]
        table = self._read(visits, ids)
        if not self.fill_missing:
            self._refuse_filling(table, ids)
        with _naming_gaps(shown := self._shown(table), ids):
            made = self._apply(shown).reindex(table.index)
        others = visits.table.drop(columns=table.columns)
        return X.assign(visits=visits.with_table(pd.concat([others, made], axis=1)))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the columns of ``X``, which stay as they are."""
        check_is_fitted(self)
        return np.array(self.feature_names_in_ if input_features is None else input_features, "O")

    def _read(self, visits: VisitsArray, ids: pd.Index) -> pd.DataFrame:
        columns = {}
        for name, numeric in self._numeric.items():
            require_known("visit column", name, visits.table.columns)
            column = visits.table[name]
            values = as_numbers(column) if numeric else np.asarray(as_levels(column), object)
            if numeric:
                refuse(
                    np.isinf(values), ids, f"{name!r} is infinite", "Correct it, or leave it empty."
                )
            columns[name] = pd.Series(values, dtype=values.dtype)
        return pd.DataFrame(columns)

    def _shown(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return the rows for the transformer: empty ones only if it is to fill them."""
        return table if self.fill_missing else table.dropna(how="all")

    def _name(self, result: Any, names: list[str]) -> list[str]:
        if isinstance(result, pd.DataFrame):
            return list(map(str, result.columns))
        with suppress(AttributeError):
            return list(map(str, self.transformer_.get_feature_names_out(names)))
        if np.shape(result)[1] != len(names):
            raise ValueError("The transformer must name its output, with get_feature_names_out.")
        return names

    def _apply(self, table: pd.DataFrame) -> pd.DataFrame:
        if not len(table):
            return pd.DataFrame(columns=self.columns_, dtype=float)
        result = self.transformer_.transform(table)
        made = pd.DataFrame(result.toarray() if issparse(result) else result)
        if len(made) != len(table):
            raise ValueError("The transformer must return one row for each visit.")
        return made.set_axis(self.columns_, axis=1).set_axis(table.index)

    def _refuse_filling(self, table: pd.DataFrame, ids: pd.Index) -> None:
        empty = table.isna()
        # A transformer may refuse wholly empty rows, yet fill the cells of the others.
        for rows in (empty.any(axis=1) & ~empty.all(axis=1), empty.all(axis=1)):
            try:
                made = self._apply(gaps := table[rows])
            except ValueError:  # it takes no such rows, so it fills none
                continue
            for name in gaps:
                filled = made[name].notna() if name in made else made.notna().all(axis=1)
                refuse(
                    (gaps[name].isna() & filled).to_numpy(bool),
                    ids[gaps.index],
                    f"The transformer fills empty cells of {name!r}",
                    "A filled marker would count as observed, and the models do not need it. If "
                    "this is a covariate, pass fill_missing=True.",
                )


@contextmanager
def _naming_gaps(table: pd.DataFrame, ids: pd.Index) -> Iterator[None]:
    """Name the column and the subjects, if a transformer fails on empty cells."""
    try:
        yield
    except ValueError as error:
        for name in table if "NaN" in str(error) else ():
            refuse(
                table[name].isna().to_numpy(),
                ids[table.index],
                f"The transformer takes no empty cells, but {name!r} has some",
                "Transform together only columns that are measured together or, for covariates, "
                "put an imputer first and pass fill_missing=True.",
            )
        raise
