"""
Smoking, cognition and attrition
================================

People who get dementia or die stop being tested. If they were declining fastest, a mixed model
understates decline. This repeats the analysis of the commentary "Smoking hot joint models for
attrition bias: XMAR-ks the spot" (American Journal of Epidemiology) on a simulated cohort of the
same size, in which the true slope is -0.43 per decade and current smoking adds -0.02 to it.
"""

# %%
# Figure 1
# --------
# Among those still observed, decline seems to stop, and smokers seem to catch up. That is because
# those who decline fastest have left, and smokers leave sooner.

import matplotlib.pyplot as plt

import skjm

visits, subjects = skjm.datasets.make_cohort(13_180, random_state=0)


def with_events(*names):
    events = {name: f"{name}_time" for name in names}
    covariates = ["smoking", "current", "former", "age", "male"]
    return skjm.from_long(visits, subjects, id="id", time="t", events=events, covariates=covariates)


X, y = with_events("dementia", "death")
skjm.plot.CohortDisplay.from_data(X, y, marker="cognition", by="smoking")

# %%
# Table 3: any attrition
# ----------------------
# Death and withdrawal are one composite event. ``link="none"`` gives the separate models, with a
# likelihood that can be set against the joint model's.

marker = skjm.Marker("cognition ~ t * (current + former) + age + male", measurement="practice")


def fit(data, structure, link, random="auto"):
    hazard = "current + former + age + male"
    options = {"structure": structure, "link": link, "random": random}
    return skjm.JointModelEstimator(marker, hazard=hazard, **options).fit(*data)


attrition = with_events("withdrawal", "death")
table_3 = {
    "Separate, intercept": fit(attrition, "composite", "none", random="1"),
    "Joint, intercept": fit(attrition, "composite", "random_effects", random="1"),
    "Separate, slope": fit(attrition, "composite", "none"),
    "Joint, slope": fit(attrition, "composite", "random_effects"),
}
print(skjm.compare(table_3))

# %%
# Table 4: dementia and death
# ---------------------------
# The link above is strong, yet ``t:current`` stays positive, as if smoking slowed decline. It comes
# closer to the truth once the model says why people leave.

table_4 = {
    "Separate, illness-death": fit((X, y), "illness-death", "none"),
    "Joint, illness-death": fit((X, y), "illness-death", "random_effects"),
    "Separate, marginal": fit((X, y), "marginal", "none"),
    "Joint, marginal": fit((X, y), "marginal", "random_effects"),
}
print(skjm.compare(table_4))

# %%
# The estimates, and a check
# --------------------------
# The separate models cannot reproduce how low cognition is before dementia. The joint model can.

separate, joint = table_4["Separate, illness-death"], table_4["Joint, illness-death"]
models = {"Separate": separate, "Joint": joint}
skjm.plot.ForestDisplay.from_estimator(models, terms=["t:current", "t:former", "current", "former"])

_, axes = plt.subplots(1, 2, figsize=(10, 4), sharey=True, layout="constrained")
for ax, (name, model) in zip(axes, models.items(), strict=True):
    skjm.plot.DropoutDisplay.from_estimator(model, X, y, n_simulations=100, ax=ax)
    ax.set_title(name)
plt.show()
