"""Figures, in the manner of scikit-learn's displays.

Each display holds the numbers that it draws. Make one with a ``from_...`` method, which also
draws it, and draw it again on other axes with ``plot``.
"""

from skjm.plot._accuracy import AccuracyDisplay, CalibrationDisplay
from skjm.plot._checks import DropoutDisplay, EventFrequencyDisplay, ResidualDisplay
from skjm.plot._cohort import CohortDisplay
from skjm.plot._forest import ForestDisplay
from skjm.plot._ladder import LadderDisplay
from skjm.plot._missingness import MissingnessDisplay
from skjm.plot._subject import SubjectDisplay
from skjm.plot._tipping import TippingPointDisplay
from skjm.plot._trajectory import TrajectoryDisplay
from skjm.plot._volcano import VolcanoDisplay

__all__ = [
    "AccuracyDisplay",
    "CalibrationDisplay",
    "CohortDisplay",
    "DropoutDisplay",
    "EventFrequencyDisplay",
    "ForestDisplay",
    "LadderDisplay",
    "MissingnessDisplay",
    "ResidualDisplay",
    "SubjectDisplay",
    "TippingPointDisplay",
    "TrajectoryDisplay",
    "VolcanoDisplay",
]
