"""How far do the conclusions depend on what is assumed about the missing values?"""

from skjm._model.schedule import Schedule
from skjm.sensitivity._audit import Audit, audit
from skjm.sensitivity._imputation import impute
from skjm.sensitivity._ladder import Ladder, ladder
from skjm.sensitivity._pattern_mixture import PatternMixtureSensitivity
from skjm.sensitivity._pooling import pool
from skjm.sensitivity._scenarios import (
    CopyIncrements,
    CopyReference,
    FasterDecline,
    JumpToReference,
    Neutral,
    Selection,
    Shift,
    SlopeChange,
)
from skjm.sensitivity._selection import DiggleKenwardSensitivity

__all__ = [
    "Audit",
    "CopyIncrements",
    "CopyReference",
    "DiggleKenwardSensitivity",
    "FasterDecline",
    "JumpToReference",
    "Ladder",
    "Neutral",
    "PatternMixtureSensitivity",
    "Schedule",
    "Selection",
    "Shift",
    "SlopeChange",
    "audit",
    "impute",
    "ladder",
    "pool",
]
