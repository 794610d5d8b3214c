"""The normal distribution function of the probit kernels, against SciPy."""

import numba
import numpy as np
from scipy.special import erfcx, log_ndtr

from choicec.compiler.likelihoods.log_densities import log_normal_cdf


@numba.njit(error_model="numpy")
def evaluate_log_normal_cdf(x):
    return log_normal_cdf(x)


def test_log_normal_cdf_and_its_derivative_are_accurate_in_both_tails():
    x = np.append(np.linspace(-37, 37, 1481), -np.logspace(2, 100, 50))
    values, slopes = np.transpose([evaluate_log_normal_cdf(each) for each in x])
    np.testing.assert_allclose(values, log_ndtr(x), rtol=1e-12)
    np.testing.assert_allclose(slopes, np.sqrt(2 / np.pi) / erfcx(-x / np.sqrt(2)), rtol=1e-12)


def test_log_normal_cdf_of_non_finite_values():
    assert evaluate_log_normal_cdf(np.inf) == (0, 0)
    assert evaluate_log_normal_cdf(-np.inf) == (-np.inf, np.inf)
    assert np.isnan(evaluate_log_normal_cdf(np.nan)).all()
