"""The accuracy of predictions made at a landmark, weighted for censoring.

Only subjects at risk at the landmark count. A subject with a competing event in the window is
known not to have had the event. Censoring is taken to be independent of the subject's data.
"""

from skjm.metrics._functions import (
    auc,
    brier_score,
    calibration_table,
    concordance,
    integrated_brier_score,
    log_score,
)
from skjm.metrics._scorers import evaluate, landmark_scorer, mean_log_likelihood

__all__ = [
    "auc",
    "brier_score",
    "calibration_table",
    "concordance",
    "evaluate",
    "integrated_brier_score",
    "landmark_scorer",
    "log_score",
    "mean_log_likelihood",
]
