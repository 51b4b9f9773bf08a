"""
A trial's tipping point
=======================

A trial's primary analysis assumes that patients who left would have fared like similar patients
who stayed. How much worse must they have fared for the benefit to lose its significance?
"""

# %%
# In this simulated trial a low score is good, and patients who are doing badly leave more often.

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import skjm
from skjm.plot import TippingPointDisplay
from skjm.sensitivity import (
    CopyReference,
    JumpToReference,
    Neutral,
    PatternMixtureSensitivity,
    Shift,
)

rng, n, weeks = np.random.default_rng(0), 240, np.array([1, 2, 4, 6])
drug, baseline = np.arange(n) % 2, rng.normal(20, 4, n)
covariance = 30 * 0.85 ** abs(weeks[:, None] - weeks)
change = -(0.8 + 0.45 * drug[:, None]) * weeks - 0.3 * (baseline[:, None] - 20)
change += rng.multivariate_normal(np.zeros(4), covariance, n)
leaves = rng.logistic(size=(n, 3)) > 2 - 0.12 * change[:, :-1]
change[:, 1:][leaves.cumsum(axis=1) > 0] = np.nan

visits = pd.DataFrame(
    {"id": np.repeat(range(n), 4), "week": np.tile(weeks, n), "change": change.ravel()}
)
subjects = pd.DataFrame({"id": range(n), "drug": drug, "baseline": baseline})
X, _ = skjm.from_long(visits, subjects, id="id", time="week")

# %%
# The primary analysis is a mixed model for repeated measures (MMRM). The effect at week 6 is a
# sum of two of its terms.

mmrm = skjm.LMMEstimator("change ~ C(week) * (baseline + drug)", residual="unstructured").fit(X)
mmrm.contrast({"week 6": {"drug": 1, "C(week)[T.6]:drug": 1}})

# %%
# The sensitivity analyses impute from that model, and analyse week 6 by a regression on the arm
# and the baseline. In the reference-based scenarios, patients who stop the drug lose its benefit.

analysis = PatternMixtureSensitivity(
    mmrm,
    scenarios=[Neutral(), CopyReference({"drug": 0}), JumpToReference({"drug": 0})],
    schedule=weeks,
    analysis=skjm.LMMEstimator("change ~ drug + baseline", random="0"),
    analysis_visits=6,
    targets="drug",
    n_imputations=20,
)
analysis.fit(X).summary()

# %%
# For the tipping point, the unseen scores of the drug arm are made worse step by step. All steps
# share their random draws, so the curve is smooth.

worse = Shift([0, 2, 4, 6, 8], subgroup={"drug": 1}, name="Added after dropout, drug")
analysis.set_params(scenarios=worse).fit(X)
TippingPointDisplay.from_estimator(analysis)
analysis.tipping_point()

# %%
# A sum of two scenarios with several values each is a grid, here over both arms.

placebo = Shift([-3, 0, 3], subgroup={"drug": 0}, name="Added after dropout, placebo")
analysis.set_params(scenarios=worse + placebo).fit(X)
TippingPointDisplay.from_estimator(analysis)
plt.show()
