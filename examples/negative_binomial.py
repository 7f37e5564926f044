"""Negative-binomial regression by Newton's method, with standard errors from the Hessian.

The counts have mean μ = exp(Xβ) and variance μ + αμ².
"""

import numpy as np
from scipy.optimize import minimize
from scipy.special import gammaln

import numbact


def simulate(count=2000, coefficients=(1.0, 0.5, -0.8), alpha=0.6):
    """(features, of which the first is constant; counts)."""
    rng = np.random.default_rng(0)
    features = np.column_stack([np.ones(count), rng.standard_normal((count, 2))])
    return features, rng.negative_binomial(
        1 / alpha, 1 / (1 + alpha * np.exp(features @ coefficients))
    )


def negative_log_likelihood(parameters, features, counts):
    """The parameters are β, and then α."""
    size, log_odds = 1 / parameters[-1], features @ parameters[:-1] + np.log(parameters[-1])
    ways = gammaln(counts + size) - gammaln(size) - gammaln(counts + 1)
    return -np.sum(ways + counts * log_odds - (counts + size) * numbact.softplus(log_odds))


def fit(features, counts):
    """(estimates, standard errors)."""

    def constrained(free):
        return np.append(free[:-1], np.exp(free[-1]))

    def loss(free):
        return negative_log_likelihood(constrained(free), features, counts)

    start = np.zeros(features.shape[1] + 1)
    found = minimize(loss, start, (), "trust-exact", numbact.grad(loss), numbact.hessian(loss))
    estimates = constrained(found.x)
    information = numbact.hessian(negative_log_likelihood)(estimates, features, counts)
    return estimates, np.sqrt(np.diag(np.linalg.inv(information)))


if __name__ == "__main__":
    for name, estimate, error in zip(["β0", "β1", "β2", "α"], *fit(*simulate()), strict=True):
        print(f"{name:3}{estimate:7.3f} ± {error:.3f}")
