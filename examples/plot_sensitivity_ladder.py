"""
From two tables to the missingness ladder
=========================================

Do smokers lose cognition faster? Those who decline fastest get dementia or die, and stop being
tested, so the answer depends on what is assumed about the tests that never took place. This
repeats Figure 2 of the commentary "Smoking hot joint models for attrition bias: XMAR-ks the spot"
on a simulated cohort, in which the truth is known: smokers lose 0.02 more per decade.
"""

# %%
# Time is in decades. A visit is missing only if it was due, so none is missing after death.

import matplotlib.pyplot as plt

import skjm
from skjm.sensitivity import FasterDecline, audit, ladder

visits, subjects = skjm.datasets.make_cohort(6000, practice=0, random_state=0)
X, y = skjm.from_long(
    visits,
    subjects,
    id="id",
    time="t",
    covariates=["smoking", "current", "former", "age", "male"],
    events={"dementia": "dementia_time", "death": "death_time"},
)
planned = {"schedule": [0, 0.6, 2.1, 2.6, 2.8, 3.1], "terminal": "death"}

missing = audit(X, y, marker="cognition", **planned)
missing.plot()
missing.rates("last_value")

# %%
# The lower the last score, the more often the next is missing, so the values are not missing
# completely at random.
#
# The ladder derives GEE and a mixed model from the joint model. Beyond it come three scenarios
# that no data can test: smokers who get dementia decline 3, 5 and 9 times as fast as never-smokers
# for six months, and do not recover. Ten imputations keep the example short; use more in a report.

joint = skjm.JointModelEstimator(
    "cognition ~ t * (current + former) + age + male",
    hazard="current + former + age + male",
    link="random_effects",
    structure="illness-death",
    baseline_hazard="weibull",
)
scenarios = FasterDecline(
    [3, 5, 9],
    reference={"current": 0, "former": 0},
    subgroup={"smoking": "current"},
    reason="dementia",
    window=0.05,
    name="Faster decline",
)
result = ladder(joint, X, y, targets="t:current", scenarios=scenarios, n_imputations=10, **planned)
result.summary()

# %%
# Among those still tested, there is no sign that smokers decline faster. The joint model, which
# knows why the tests stopped, finds it.

display = result.plot()
display.ax_.axvline(-0.02, color="black", linewidth=1)
display.ax_.set_xlabel("Smokers' extra change per decade (solid line: the truth)")
plt.show()
