"""Joint models of repeated measurements and event times, in the style of scikit-learn."""

from skjm import datasets
from skjm._data.landmark import at_landmark
from skjm._data.long import from_long, to_long
from skjm._estimators.joint import JointModelEstimator
from skjm._estimators.lmm import LMMEstimator
from skjm._estimators.missingness import Missingness, get_missingness
from skjm._model.baselines import PiecewiseBaseline, SplineBaseline
from skjm._model.families import Binomial, CensoredNormal
from skjm._model.markers import Marker
from skjm._model.transitions import Transition
from skjm._repeated.bootstrap import BootstrapResult, bootstrap
from skjm._repeated.screen import screen

__version__ = "0.1.0"

__all__ = [
    "Binomial",
    "BootstrapResult",
    "CensoredNormal",
    "JointModelEstimator",
    "LMMEstimator",
    "Marker",
    "Missingness",
    "PiecewiseBaseline",
    "SplineBaseline",
    "Transition",
    "at_landmark",
    "bootstrap",
    "datasets",
    "from_long",
    "get_missingness",
    "screen",
    "to_long",
]
