"""Checks of a fitted model against data. :mod:`skjm.plot` draws each of them.

A fitted estimator holds no data, so each check takes ``X`` and ``y``: the training data or any
other. The estimator may be in a pipeline or a search.
"""

from skjm.diagnostics._frequencies import event_frequencies
from skjm.diagnostics._residuals import marker_residuals, martingale_residuals
from skjm.diagnostics._simulated import markers_before_dropout

__all__ = [
    "event_frequencies",
    "marker_residuals",
    "markers_before_dropout",
    "martingale_residuals",
]
