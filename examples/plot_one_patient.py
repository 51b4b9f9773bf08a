"""
One patient, followed over time
===============================

Each visit narrows what the model believes about a patient's trajectory, and with it the risk.
"""

# %%
# The model is trained on the other patients of the Mayo Clinic trial. A liver transplant competes
# with death.

import matplotlib.pyplot as plt

import skjm

visits, subjects = skjm.datasets.load_pbc()
X, y = skjm.from_long(
    visits, subjects, id="id", time="year", events={"cause": "years"}, censored="censored"
)
chosen = X.index == 11
model = skjm.JointModelEstimator("log(bili) ~ year", hazard="age", event="death")
model.fit(X[~chosen], y[~chosen])

# %%
# A prediction uses the visits up to its landmark, and that the patient is event-free then.

patient, landmarks = X[chosen], [1, 4, 7, 9]
for year in landmarks:
    (risk,) = model.predict(patient, landmark=year, window=3)
    print(f"At year {year}, the risk of death within three years is {risk:.0%}.")

# %%
# The upper band is for the patient's true trajectory. The lower one shows how uncertain the
# model's parameters leave the risk. Hollow visits are yet to come.

skjm.plot.SubjectDisplay.from_estimator(model, patient, landmark=landmarks, window=3)
plt.show()
