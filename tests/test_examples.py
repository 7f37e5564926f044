import numpy as np
import pytest
from scipy.special import expit
from sklearn.datasets import load_diabetes
from sklearn.linear_model import Lasso

from examples import count_regression, digits, lasso, poisson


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


def test_the_count_regression_converges_from_where_softplus_underflows():
    features, counts = count_regression.simulate()
    assert not np.logaddexp(0, features @ count_regression.BAD_START).any()
    weights = count_regression.fit(features, counts, count_regression.BAD_START)
    z = features @ weights
    score = features.T @ (expit(z) * (counts / np.logaddexp(0, z) - 1)) / len(z)
    assert abs(score).max() < 1e-6
    np.testing.assert_allclose(weights, count_regression.TRUE_WEIGHTS, atol=0.1)
