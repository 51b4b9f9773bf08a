import numpy as np
import pytest
from scipy import optimize, stats

import skjm


def test_profile_intervals_of_a_rate_ratio(pbc):
    """With no link, two groups' exponential rates have a binomial profile likelihood."""
    X, y = pbc[0].assign(group=np.arange(312) < 9), pbc[1]
    model = skjm.JointModelEstimator(
        "albumin ~ year", hazard="group", link="none", baseline_hazard="exponential"
    ).fit(X, y)
    odds = y["years"][X.group].sum() / y["years"][~X.group].sum()

    def profile(log_ratio):
        share = odds * np.exp(log_ratio) / (1 + odds * np.exp(log_ratio))
        return stats.binom.logpmf(y["death"][X.group].sum(), y["death"].sum(), share)

    top = model.params_["death", "group"]
    floor = profile(top) - stats.chi2.ppf(0.9, 1) / 2
    expected = [optimize.brentq(lambda b: profile(b) - floor, top, end) for end in (-9, 9)]
    table = model.profile_intervals(X, y, level=0.9)
    np.testing.assert_allclose(
        table.loc[("death", "group"), ["lower", "upper"]], expected, atol=2e-3
    )


def test_a_bound_of_the_link_costs_the_nominal_deviance(pbc, pbc_model):
    """The other parameters are maximised again here, by a general-purpose optimiser."""
    upper = pbc_model.profile_intervals(*pbc, ["value"]).upper.item()
    others = pbc_model.params_.drop(("death", "value"))
    kept = pbc_model.params_.index.isin(others.index)
    root = np.linalg.cholesky(pbc_model._estimates.covariance[np.ix_(kept, kept)])

    def deviance(step):
        params = {**(others + root @ step), ("death", "value"): upper}
        return 2 * (pbc_model.log_likelihood_ - pbc_model.log_likelihood(*pbc, params=params))

    best = optimize.minimize(deviance, np.zeros(10), options={"eps": 1e-3, "gtol": 0.05})
    assert best.fun == pytest.approx(3.84, abs=0.04)


def test_other_data_and_derived_parameters_are_refused(pbc, pbc_model):
    with pytest.raises(ValueError, match="those that the model was fitted to"):
        pbc_model.profile_intervals(pbc[0][:200], pbc[1][:200])
    with pytest.raises(ValueError, match="cannot be profiled"):
        pbc_model.profile_intervals(*pbc, [("death", "Intercept")])
