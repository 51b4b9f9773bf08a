"""Event records: the structured array ``y`` and its checked form."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from skjm._data.messages import refuse, require_known
from skjm._typing import Bools, Floats


@dataclass(frozen=True)
class Outcome:
    """For each subject and event, whether it happened and when follow-up for it ended."""

    names: tuple[str, ...]
    occurred: Bools  # (subjects, events)
    time: Floats  # (subjects, events)
    entry: Floats | None = None

    def __post_init__(self) -> None:
        for name in ("occurred", "time"):  # NumPy reduces over a short axis slowly if it is inmost
            object.__setattr__(self, name, np.asfortranarray(getattr(self, name)))

    @cached_property
    def end(self) -> Floats:
        """When all follow-up of each subject ended."""
        return self.time.max(axis=1)

    @cached_property
    def onset(self) -> Floats:
        """When each event happened; infinite if it did not."""
        return np.where(self.occurred, self.time, np.inf)

    def index(self, name: str) -> int:
        """Return the position of a named event."""
        require_known("event", name, self.names)
        return self.names.index(name)

    def take(self, rows: Any) -> Outcome:
        """Return the records of some subjects."""
        entry = None if self.entry is None else self.entry[rows]
        return replace(self, occurred=self.occurred[rows], time=self.time[rows], entry=entry)

    def to_array(self, time_names: list[str] | None = None) -> np.ndarray:
        """Return ``y``: an indicator and a time field for each event, then any entry."""
        if time_names is None or len(set(time_names)) < len(time_names):
            time_names = [f"{name}_time" for name in self.names]
        fields = []
        for j, (name, time_name) in enumerate(zip(self.names, time_names, strict=True)):
            fields += [(name, self.occurred[:, j]), (time_name, self.time[:, j])]
        if self.entry is not None:
            fields.append(("entry", self.entry))
        names = [name for name, _ in fields]
        if len(set(names)) < len(names):
            raise ValueError(f"Events and their times need distinct names, but these are {names}.")
        y = np.empty(len(self.time), [(name, values.dtype) for name, values in fields])
        for name, values in fields:
            y[name] = values
        return y


def check_times(times: Floats, name: str, ids: Any) -> None:
    """Refuse missing, infinite and negative times."""
    refuse(
        ~np.isfinite(times),
        ids,
        f"Time {name!r} is missing or infinite",
        "Fill it in, or remove those rows.",
    )
    refuse(times < 0, ids, f"Time {name!r} is negative", "Count time from an earlier zero.")


def read_outcome(y: Any, ids: pd.Index | None = None) -> Outcome:
    """Check a structured array of event records; ``ids`` are the subjects that it describes."""
    fields = list(getattr(getattr(y, "dtype", None), "names", None) or ())
    paired = fields[:-1] if len(fields) % 2 and fields[-1] == "entry" else fields
    if not paired or len(paired) % 2 or any(y.dtype[name].kind != "b" for name in paired[::2]):
        raise ValueError(
            "This requires y to be passed as a structured array with a boolean field and a time "
            "field for each event. Build it with skjm.from_long(..., events={indicator: time})."
        )
    if ids is None:
        ids = pd.RangeIndex(len(y))
    if y.shape != (len(ids),):
        raise ValueError(f"X has {len(ids):,} subjects but y has shape {y.shape}.")
    occurred = np.column_stack([y[name] for name in paired[::2]])
    time = np.column_stack([y[name] for name in paired[1::2]]).astype(np.float64)
    for name, column in zip(paired[1::2], time.T, strict=True):
        check_times(column, name, ids)
    entry = None
    if len(fields) > len(paired):
        entry = y["entry"].astype(np.float64)
        check_times(entry, "entry", ids)
        refuse(
            time.min(axis=1) < entry,
            ids,
            "Follow-up ends before entry",
            "Check that entry and event times have the same origin and unit.",
        )
    return Outcome(tuple(paired[::2]), occurred, time, entry)
