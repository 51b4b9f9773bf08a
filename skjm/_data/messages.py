"""Wording that errors and warnings share: what, how many, one example, and the cure."""

import inspect
import warnings
from collections.abc import Collection
from difflib import get_close_matches
from itertools import takewhile
from traceback import walk_stack
from typing import Any

import numpy as np
import pandas as pd


def count(number: int, noun: str) -> str:
    """Return e.g. ``"1 visit"`` or ``"1,945 visits"``."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def who(ids: Any) -> str:
    """Describe the subjects behind some faulty rows by their number and the first id."""
    distinct = pd.unique(np.asarray(ids))
    return f"{count(len(distinct), 'subject')} (first: id {distinct[0]})"


def refuse(faulty: Any, ids: Any, problem: str, cure: str) -> None:
    """Raise if any row is faulty; ``ids`` holds each row's subject."""
    if faulty.any():
        raise ValueError(f"{problem} for {who(np.asarray(ids)[faulty])}. {cure}")


def require_known(kind: str, name: Any, known: Collection[Any]) -> None:
    """Raise unless ``name`` is one of ``known``, suggesting what was meant."""
    if name in list(known):
        return
    spellings = {str(choice).casefold(): choice for choice in known}
    close = [spellings[each] for each in get_close_matches(str(name).casefold(), spellings, n=1)]
    listed = ", ".join(repr(choice) for choice in list(known)[:12]) or "(there are none)"
    hint = f" Did you mean {close[0]!r}?" if close else ""
    more = ", ..." if len(known) > 12 else ""
    raise ValueError(f"Unknown {kind} {name!r}.{hint} Choose from {listed}{more}.")


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn, at the line that called the package."""
    modules = (
        frame.f_globals.get("__name__", "") for frame, _ in walk_stack(inspect.currentframe())
    )
    inside = list(takewhile(lambda name: name.startswith("skjm."), modules))
    warnings.warn(message, category, stacklevel=len(inside) + 1)
