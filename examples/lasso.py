"""Fit a lasso to scikit-learn's diabetes data by accelerated proximal gradient (FISTA).

The lasso minimises |Xw − y|²/(2n) + alpha·|w|₁. The proximal step of its penalty is softshrink.
"""

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_diabetes

import numbact

Array = NDArray[np.float64]


@numbact.fuse
def fista_step(
    weights: Array, ahead: Array, gradient: Array, rate: float, alpha: float, momentum: float
) -> tuple[Array, Array]:
    """(the new weights, the point from which the next step starts)."""
    updated = numbact.softshrink(ahead - rate * gradient, rate * alpha)
    return updated, updated + momentum * (updated - weights)


def fit_lasso(features: Array, target: Array, alpha: float, steps: int = 100_000) -> Array:
    """The coefficients. Centring the data takes care of the intercept."""
    features, target = features - features.mean(axis=0), target - target.mean()
    gram, moment = features.T @ features / len(target), features.T @ target / len(target)
    rate = 1 / np.linalg.eigvalsh(gram)[-1]
    weights = ahead = np.zeros(features.shape[1])
    for step in range(steps):
        start, gradient = ahead, gram @ ahead - moment
        weights, ahead = fista_step(weights, start, gradient, rate, alpha, step / (step + 3))
        if np.abs(weights - start).max() <= 1e-13 * np.abs(weights).max():
            return weights
    raise RuntimeError(f"no convergence in {steps} steps")


def main() -> None:
    data = load_diabetes()
    coefficients = fit_lasso(data.data, data.target, alpha=0.1)
    for name, coefficient in zip(data.feature_names, coefficients, strict=True):
        print(f"{name:4}{coefficient:9.2f}")


if __name__ == "__main__":
    main()
