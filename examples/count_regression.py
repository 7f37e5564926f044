"""Poisson regression with a softplus link, from a start where every rate underflows to 0.

The log-likelihood is Σ count·log(rate) − rate. With `log(softplus(z))` it would be −inf at that
start, and have no gradient. `log_softplus` is z there.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

import numbact

Array = NDArray[np.float64]

TRUE_WEIGHTS = np.array([2.0, 1.5, -1.0, 0.5])
BAD_START = np.array([-2000.0, 0.0, 0.0, 0.0])


def simulate(count: int = 5000) -> tuple[Array, Array]:
    """(features, of which the first is constant; counts)."""
    rng = np.random.default_rng(0)
    features = np.column_stack([np.ones(count), rng.standard_normal((count, 3))])
    return features, rng.poisson(numbact.softplus(features @ TRUE_WEIGHTS)).astype(float)


@numbact.fuse
def poisson_loss(z: Array, counts: Array) -> float:
    return (numbact.softplus(z) - counts * numbact.log_softplus(z)).mean()


def loss(weights: Array, features: Array, counts: Array) -> float:
    return poisson_loss(features @ weights, counts)


def fit(features: Array, counts: Array, start: Array) -> Array:
    result = minimize(
        numbact.value_and_grad(loss), start, (features, counts), "L-BFGS-B", jac=True, tol=1e-12
    )
    if not result.success:
        raise RuntimeError(result.message)
    return result.x


if __name__ == "__main__":
    print("true  ", TRUE_WEIGHTS)
    print("fitted", fit(*simulate(), BAD_START).round(3))
