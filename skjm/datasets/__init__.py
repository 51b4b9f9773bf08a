"""A real data set, and a simulated cohort whose truth is known."""

from skjm.datasets._cohort import make_cohort
from skjm.datasets._pbc import load_pbc

__all__ = ["load_pbc", "make_cohort"]
