import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import FitFailedWarning
from sklearn.pipeline import make_pipeline

import skjm
from tests.studies import study


def test_subjects_are_resampled_whole():
    """With no random effects, the mean's bootstrap error is the cluster-robust one."""
    means = np.random.default_rng(0).normal(size=60)
    visits = pd.DataFrame({"id": np.repeat(range(60), 5), "t": np.tile(range(5), 60)})
    X, _ = skjm.from_long(visits.assign(y=means[visits.id]), id="id", time="t")
    model = make_pipeline(skjm.LMMEstimator("y ~ 1", random="0", reml=False))
    table = skjm.bootstrap(model, X, n_resamples=300).table
    assert table.estimate.item() == pytest.approx(means.mean())
    assert table.se.item() == pytest.approx(means.std() / np.sqrt(60), rel=0.12)


def test_cox_errors_agree_with_the_bootstrap():
    X, y, _ = study(250, 0)
    model = skjm.JointModelEstimator("y0 ~ t + x", hazard="x", baseline_hazard="cox")
    table = skjm.bootstrap(model, X, y, n_resamples=120).table
    np.testing.assert_allclose(model.fit(X, y).coef_table().se, table.se, rtol=0.2)


def test_failures_are_counted(pbc):
    X = pbc[0].assign(rare=np.arange(312) == 1)
    model = skjm.LMMEstimator("albumin ~ year + rare")
    with pytest.warns(FitFailedWarning, match="of 30 resamples failed.*'rare' is always zero"):
        result = skjm.bootstrap(model, X, statistic=lambda fitted: fitted.aic_, n_resamples=30)
    assert 4 < result.n_failed == sum(result.failures.values()) == 30 - len(result.replicates) < 20
