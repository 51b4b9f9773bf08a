"""
Choosing the link by cross-validation
=====================================

Does the risk of death follow the current level of bilirubin, its rate of change, or both? The link
is a parameter like any other, so a grid search can choose it.
"""

# %%
# Every candidate models the same marker values and deaths, so the held-out log-likelihood can rank
# them. It uses all the data and tells links apart best. The other scores say what the choice is
# worth for prediction.

import matplotlib.pyplot as plt
import pandas as pd
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold, train_test_split

import skjm

X, y = skjm.from_long(*skjm.datasets.load_pbc(), id="id", time="year", events={"death": "years"})
model = skjm.JointModelEstimator("log(bili) ~ year", hazard="trt + age")
links = ["none", "value", "slope", "value + slope", "random_effects"]
scoring = {
    "log_likelihood": skjm.metrics.mean_log_likelihood,
    "neg_brier": skjm.metrics.landmark_scorer("neg_brier", landmark=[1, 3, 5], window=3),
    "auc": skjm.metrics.landmark_scorer("auc", landmark=[1, 3, 5], window=3),
}
folds = KFold(5, shuffle=True, random_state=0)
search = GridSearchCV(model, {"link": links}, scoring=scoring, refit="log_likelihood", cv=folds)
search.fit(X, y)

results = {name: search.cv_results_[f"mean_test_{name}"] for name in scoring}
print(pd.DataFrame(results, links).round(3))
print(search.best_params_, skjm.get_missingness(search).assumption)

# %%
# Without a link, the visits tell the model nothing about risk, at any landmark.

X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.5, random_state=0)
fits = {
    link: clone(model).set_params(link=link).fit(X_train, y_train)
    for link in ("none", "value", "value + slope")
}
skjm.plot.AccuracyDisplay.from_estimator(fits, X_test, y_test, landmark=range(8), window=3)
plt.show()
