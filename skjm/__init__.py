"""Joint models of repeated measurements and event times, in the style of scikit-learn."""

from importlib import import_module
from types import ModuleType

from skjm import datasets
from skjm._data.landmark import at_landmark
from skjm._data.long import from_long, to_long
from skjm._estimators.comparison import compare
from skjm._estimators.gee import GEEEstimator
from skjm._estimators.joint import JointModelEstimator
from skjm._estimators.lmm import LMMEstimator
from skjm._estimators.missingness import Missingness, get_missingness
from skjm._estimators.transformers import VisitTransformer, make_subject_transformer
from skjm._estimators.two_stage import TwoStageEstimator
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
    "GEEEstimator",
    "JointModelEstimator",
    "LMMEstimator",
    "Marker",
    "Missingness",
    "PiecewiseBaseline",
    "SplineBaseline",
    "Transition",
    "TwoStageEstimator",
    "VisitTransformer",
    "at_landmark",
    "bootstrap",
    "compare",
    "datasets",
    "from_long",
    "get_missingness",
    "make_subject_transformer",
    "screen",
    "to_long",
]

# These load matplotlib or more of scikit-learn, which is slow.
_ON_FIRST_USE = ("diagnostics", "metrics", "plot", "sensitivity")


def __getattr__(name: str) -> ModuleType:
    if name not in _ON_FIRST_USE:
        raise AttributeError(f"module 'skjm' has no attribute {name!r}")
    return import_module(f"skjm.{name}")


def __dir__() -> list[str]:
    return sorted({*globals(), *_ON_FIRST_USE})
