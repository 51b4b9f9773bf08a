"""
A first joint model
===================

In the Mayo Clinic trial in primary biliary cholangitis, the patients whose bilirubin rose fastest
died soonest. A joint model estimates the rise in spite of that, and turns a patient's visits so
far into a risk.
"""

import skjm

visits, subjects = skjm.datasets.load_pbc()
X, y = skjm.from_long(visits, subjects, id="id", time="year", events={"death": "years"})

model = skjm.JointModelEstimator("log(bili) ~ year", hazard="trt + age", link="value").fit(X, y)
print(model.summary())

# %%
# The risk for one patient who is alive at year 5, from the visits up to then.

(risk,) = model.predict(X.loc[[2]], landmark=5, window=3)
print(f"\nPatient 2, alive at year 5: risk of death by year 8 is {risk:.0%}.")
