import numpy as np
import pytest
from sklearn.datasets import load_diabetes
from sklearn.linear_model import Lasso
from sklearn.mixture import GaussianMixture

from examples import digits, gaussian_mixture, lasso, negative_binomial, poisson


@pytest.mark.parametrize("alpha", [0.01, 0.1, 1.0])
def test_the_lasso_coefficients_are_scikit_learns(alpha):
    features, target = load_diabetes(return_X_y=True)
    expected = Lasso(alpha, tol=1e-14, max_iter=1_000_000).fit(features, target).coef_
    # With no absolute tolerance, the zeros must be exact.
    np.testing.assert_allclose(lasso.fit_lasso(features, target, alpha), expected, rtol=1e-7)


def test_the_lasso_script_prints_each_coefficient(capsys):
    lasso.main()
    printed = dict(line.split() for line in capsys.readouterr().out.splitlines())
    assert (len(printed), printed["age"], printed["bmi"]) == (10, "0.00", "517.22")


def test_the_mlp_learns_the_digits():
    assert digits.held_out_accuracy() >= 0.95


def test_the_physics_informed_network_finds_the_solution():
    assert poisson.largest_error() < 1e-4


def test_the_standard_errors_are_statsmodels():
    features, counts = negative_binomial.simulate()
    estimates, errors = negative_binomial.fit(features, counts)
    model = pytest.importorskip("statsmodels.discrete.discrete_model").NegativeBinomial
    expected = model(counts, features).fit(
        method="bfgs", gtol=1e-10, maxiter=200, disp=False, warn_convergence=False
    )
    np.testing.assert_allclose((estimates, errors), (expected.params, expected.bse), 1e-5)


def test_the_mixtures_likelihood_is_scikit_learns():
    data, means = gaussian_mixture.iris()
    expected = GaussianMixture(3, means_init=means, tol=1e-12, reg_covar=0, random_state=0).fit(
        data
    )
    got = gaussian_mixture.mean_log_likelihood(gaussian_mixture.fit(data, means), data)
    assert got == pytest.approx(expected.score(data), rel=1e-8)
