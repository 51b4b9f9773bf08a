"""scikit-learn's estimator checks, which speak in arrays, through an adapter to nested data."""

import numpy as np
import pandas as pd
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks
from sklearn.utils.validation import check_is_fitted, validate_data
from sksurv.linear_model import CoxPHSurvivalAnalysis

import skjm
from skjm._data.cohort import check_cohort
from tests.studies import study

BACKGROUND = study(60, 0)[:2]


def nest(array):
    """Make each row a subject whose three visits depend on that row alone."""
    level = np.sin(array.astype(float) @ np.arange(1.0, array.shape[1] + 1))
    t = np.array([0, 0.4, 0.8])
    values = level[:, None] + 0.4 * np.cos(np.outer(level, [50, 70, 110]))
    ids = np.repeat(np.arange(len(array)), 3)
    visits = pd.DataFrame({"id": ids, "t": np.tile(t, len(array)), "y0": values.ravel()})
    return skjm.from_long(visits, id="id", time="t")[0]


def deaths(target):
    times = 3 + np.cos(np.asarray(target, float))
    return np.array([(True, time) for time in times], BACKGROUND[1].dtype)


class Adapter:
    """Checks arrays as scikit-learn does, and hands them on as subjects with visits.

    The checks' data are too small for a model, so a fixed study is added to the training data.
    """

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = False
        return tags

    def _fit_arrays(self, X, y, sample_weight):
        if self.__sklearn_tags__().target_tags.required:
            X, y = validate_data(self, X, y, y_numeric=True)
        else:
            X, y = validate_data(self, X), np.zeros(np.shape(np.asarray(X))[0])
        seen = {k: v for k, v in vars(self).items() if k in ("n_features_in_", "feature_names_in_")}
        subjects = pd.concat([nest(X), BACKGROUND[0][["visits"]]], ignore_index=True)
        options = {}
        if sample_weight is not None:
            weights = check_cohort(nest(X)).read_weights(sample_weight)
            options["sample_weight"] = np.append(weights, np.ones(len(BACKGROUND[1])))
        super().fit(subjects, np.concatenate([deaths(y), BACKGROUND[1]]), **options)
        del self.feature_names_in_
        vars(self).update(seen)
        return self

    def _nested(self, X):
        check_is_fitted(self)
        return nest(validate_data(self, X, reset=False))


class Predictor(Adapter):
    def fit(self, X, y=None, sample_weight=None):
        return self._fit_arrays(X, y, sample_weight)

    def predict(self, X, **options):
        nested = isinstance(X, pd.DataFrame) and "visits" in X
        return super().predict(X if nested else self._nested(X), **options)

    def score(self, X, y, sample_weight=None):
        return super().score(self._nested(X), deaths(y), sample_weight)


class Joint(Predictor, skjm.JointModelEstimator):
    pass


class Mixed(Predictor, skjm.LMMEstimator):
    pass


class GEE(Predictor, skjm.GEEEstimator):
    pass


class TwoStage(Predictor, skjm.TwoStageEstimator):
    pass


class Visits(Adapter, skjm.VisitTransformer):
    def fit(self, X, y=None):
        return self._fit_arrays(X, y, None)

    def transform(self, X):
        return skjm.to_long(super().transform(self._nested(X)))["y0"].to_numpy().reshape(-1, 3)


AT = {"landmark": 0.9, "window": 2}
ESTIMATORS = [
    Joint("y0 ~ t", hazard="1", random="1", baseline_hazard="exponential", **AT),
    Mixed("y0 ~ t", random="1", **AT),
    GEE("y0 ~ t", **AT),
    TwoStage(skjm.LMMEstimator("y0 ~ t", random="1"), CoxPHSurvivalAnalysis(), **AT),
    Visits(StandardScaler(), "y0"),
]


@estimator_checks.parametrize_with_checks(ESTIMATORS)
def test_scikit_learns_checks(estimator, check):
    check(estimator)
