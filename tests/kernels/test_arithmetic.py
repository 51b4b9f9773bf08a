"""The kernels' own arithmetic, against NumPy's and SciPy's."""

import numba
import numpy as np
import pytest
from scipy import special, stats

from skjm._kernels import families, linalg, scratch
from skjm._kernels.lanes import packed, padded_zeros


@numba.njit
def cumulants(family, eta):
    out = np.empty((3, len(eta)))
    for v in range(len(packed(eta))):
        packed(out)[0, v], packed(out)[1, v], packed(out)[2, v] = families.cumulant(
            family, packed(eta)[v]
        )
    return out


def test_the_exponential():
    x = np.append(np.linspace(-299, 299, 9997), [-1e9, 0, np.nan])
    np.testing.assert_allclose(cumulants(families.EXPONENTIAL, x), [np.exp(x)] * 3, rtol=1e-13)


def test_the_logistic_family():
    x = np.linspace(-299, 299, 10_000)
    expected = np.logaddexp(0, x), special.expit(x), special.expit(x) * special.expit(-x)
    np.testing.assert_allclose(cumulants(families.LOGISTIC, x), expected, rtol=1e-12)


def test_the_probit_family():
    x = np.linspace(-20, 60, 800)
    ratio = np.exp(stats.norm.logpdf(x) - special.log_ndtr(-x))
    expected = -special.log_ndtr(-x), ratio, ratio * (ratio - x)
    np.testing.assert_allclose(cumulants(families.PROBIT, x), expected, rtol=1e-7, atol=1e-15)


@numba.njit
def products(memory, intercept, left, right, other, summed):
    scratch.release(memory)
    affine = linalg.affine(memory, intercept, left, right)
    inner = linalg.inner(memory, affine, other, len(other))
    linalg.add_product(summed, 2.0, left, right, right.shape[1])
    result = affine.copy(), inner[:, : len(other)].copy()
    scratch.release(memory)
    return result


# The last is too large for the buffer.
@pytest.mark.parametrize("sizes", [(1, 1, 1, 1), (5, 0, 9, 3), (7, 3, 17, 6), (301, 2, 500, 250)])
def test_products_of_any_shape(sizes):
    (height, depth, width, others), rng = sizes, np.random.default_rng(0)
    intercept, left = rng.normal(size=height), rng.normal(size=(height, depth))
    right, other, summed = (padded_zeros(rows, width) for rows in (depth, others, height))
    for each in (right, other):
        each[:, :width] = rng.normal(size=(len(each), width))
    affine, inner = products(scratch.buffer(), intercept, left, right, other, summed)
    np.testing.assert_allclose(affine, intercept[:, None] + left @ right, atol=1e-12)
    np.testing.assert_allclose(inner, affine @ other.T, atol=1e-10)
    np.testing.assert_allclose(summed, 2 * left @ right, atol=1e-12)
