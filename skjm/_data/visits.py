"""The ``visits`` column: each subject's rows, held flat behind offsets."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray, ExtensionDtype
from pandas.api.indexers import check_array_indexer

from skjm._data.ragged import owners, ranges, to_offsets
from skjm._typing import Bools, Floats, Ints


class Visits:
    """One subject's visits: the element of a ``visits`` column."""

    def __init__(self, array: VisitsArray) -> None:
        self.array = array

    def to_frame(self) -> pd.DataFrame:
        """Return a copy of the subject's rows."""
        return self.array.table.copy()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Visits) and self.array.table.equals(other.array.table)

    def __hash__(self) -> int:
        return hash(self.array.times.tobytes())

    def __repr__(self) -> str:
        return f"<{len(self.array.table)} visits>"


class VisitsDtype(ExtensionDtype):
    """The dtype of a ``visits`` column."""

    name = "visits"
    type = Visits
    na_value = None

    @classmethod
    def construct_array_type(cls) -> Any:
        return VisitsArray


class VisitsArray(ExtensionArray):
    """An immutable array with one element per subject.

    Parameters
    ----------
    table : DataFrame
        All visits, sorted by subject and then by time, under a default index.
    offsets : ndarray of shape (n_subjects + 1,)
        Subject ``i`` owns the rows ``offsets[i]:offsets[i + 1]``.
    time : str
        The column of ``table`` that holds the visit times.
    ids : Index
        Whom the elements belonged to when they were made.
    entry : Series, optional
        When each subject came under observation, which predictions may need.
    """

    def __init__(
        self, table: pd.DataFrame, offsets: Ints, time: str, ids: pd.Index, entry: pd.Series | None
    ) -> None:
        self.table = table
        self.offsets = offsets
        self.time = time
        self.ids = ids
        self.entry = entry

    @cached_property
    def times(self) -> Floats:
        """The time of each visit."""
        return self.table[self.time].to_numpy(np.float64)

    @cached_property
    def subject(self) -> Ints:
        """The position of each visit's subject."""
        return owners(self.offsets)

    def where(self, keep: Bools) -> VisitsArray:
        """Return the same subjects with only some of their visits."""
        if keep.all():
            return self
        table = self.table[keep].reset_index(drop=True)
        return self.with_table(table, to_offsets(keep)[self.offsets])

    def with_table(self, table: pd.DataFrame, offsets: Ints | None = None) -> VisitsArray:
        """Return the same visits with other columns, or with ``offsets`` other visits."""
        offsets = self.offsets if offsets is None else offsets
        return VisitsArray(table, offsets, self.time, self.ids, self.entry)

    @property
    def dtype(self) -> VisitsDtype:
        return VisitsDtype()

    @property
    def nbytes(self) -> int:
        return int(self.table.memory_usage().sum()) + self.offsets.nbytes

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, tuple):  # pandas indexes one-column blocks as [..., key]
            (key,) = (part for part in key if part is not Ellipsis)
        if isinstance(key, int | np.integer):
            return Visits(self.take([key]))
        if isinstance(key, slice):
            positions = range(len(self))[key]
            return self.copy() if positions == range(len(self)) else self.take(np.r_[positions])
        return self.take(np.arange(len(self))[check_array_indexer(self, key)])

    def __setitem__(self, key: Any, value: Any) -> None:
        raise TypeError("Visits cannot be edited in place. Use skjm.to_long, then skjm.from_long.")

    def __eq__(self, other: Any) -> Any:
        return np.asarray(self) == np.asarray(other, dtype=object)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if dtype is not None and np.dtype(dtype).kind not in "OU":
            raise TypeError(
                "The 'visits' column cannot become numbers. Apply transformers to the other "
                "columns with skjm.make_subject_transformer, or to the visits with "
                "skjm.VisitTransformer."
            )
        return np.fromiter(self, object, len(self))

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("table", "offsets", "time", "ids", "entry")}

    def isna(self) -> Bools:
        return np.zeros(len(self), bool)

    def copy(self) -> VisitsArray:
        return self.with_table(self.table)

    def take(self, indices: Any, *, allow_fill: bool = False, fill_value: Any = None) -> Any:
        indices = np.asarray(indices, np.int64)
        if allow_fill and (indices < 0).any():
            raise ValueError(
                "This would add subjects that have no entry in 'visits'. Join the tables first "
                "and call skjm.from_long on the result."
            )
        starts = self.offsets[:-1][indices]
        counts = self.offsets[1:][indices] - starts
        table = self.table.take(ranges(starts, counts)).reset_index(drop=True)
        entry = None if self.entry is None else self.entry.take(indices)
        return VisitsArray(table, to_offsets(counts), self.time, self.ids[indices], entry)

    @classmethod
    def _from_sequence(cls, scalars: Any, *, dtype: Any = None, copy: bool = False) -> VisitsArray:
        if isinstance(scalars, cls):
            return scalars
        return cls._concat_same_type([scalar.array for scalar in scalars])

    @classmethod
    def _concat_same_type(cls, to_concat: Sequence[VisitsArray]) -> VisitsArray:
        first = to_concat[0]
        if len({(part.time, part.entry is None) for part in to_concat}) > 1:
            raise ValueError("These visits were built with different time or entry columns.")
        table = pd.concat([part.table for part in to_concat], ignore_index=True)
        counts = np.concatenate([np.diff(part.offsets) for part in to_concat])
        entry = None if first.entry is None else pd.concat([part.entry for part in to_concat])
        ids = first.ids.append([part.ids for part in to_concat[1:]])
        return cls(table, to_offsets(counts), first.time, ids, entry)
