"""
A pipeline with imputation and encoding
=======================================

``X`` has one row per subject, so scikit-learn's splitters never put one patient's visits on both
sides, and a pipeline learns its imputation from the training patients alone.
"""

# %%
# The data are the Mayo Clinic trial in primary biliary cholangitis. To give the pipeline work, sex
# is stored as text and some ages are removed.

import matplotlib.pyplot as plt
from sklearn.impute import SimpleImputer
from sklearn.model_selection import cross_validate, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sksurv.linear_model import CoxPHSurvivalAnalysis

import skjm

visits, subjects = skjm.datasets.load_pbc()
subjects["sex"] = subjects["female"].map({0: "male", 1: "female"})
subjects["age"] = subjects["age"].mask(subjects["id"] % 10 == 0)
X, y = skjm.from_long(
    visits, subjects, id="id", time="year", events={"death": "years"}, covariates=["age", "sex"]
)

# %%
# ``hazard="."`` takes every subject-level column that the transformers make. Scaling albumin
# makes its link a hazard ratio per standard deviation.

prepare = [
    skjm.make_subject_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), ["age"]),
        (OneHotEncoder(drop="first"), ["sex"]),
    ),
    skjm.VisitTransformer(StandardScaler(), ["albumin"]),
]
markers = ["log(bili) ~ year", "albumin ~ year"]
joint = make_pipeline(*prepare, skjm.JointModelEstimator(markers, hazard="."))

# %%
# The same scorers judge a landmark Cox model on the markers' estimated values and slopes.

two_stage = skjm.TwoStageEstimator(
    skjm.LMMEstimator(markers), CoxPHSurvivalAnalysis(), landmark=2, window=3, hazard="."
)
scoring = {
    name: skjm.metrics.landmark_scorer(name, landmark=2, window=3) for name in ("auc", "neg_brier")
}
for name, model in {"joint": joint, "two-stage": make_pipeline(*prepare, two_stage)}.items():
    scores = cross_validate(model, X, y, scoring=scoring)
    auc, brier = scores["test_auc"].mean(), -scores["test_neg_brier"].mean()
    print(f"{name}: AUC {auc:.3f}, Brier score {brier:.3f}")

# %%
# Calibration on patients whom the model has not seen.

X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.5, random_state=0)
joint.fit(X_train, y_train)
print(joint[-1].hazard_ratios().round(3))
skjm.plot.CalibrationDisplay.from_estimator(joint, X_test, y_test, landmark=2, window=3, n_groups=4)
plt.show()
