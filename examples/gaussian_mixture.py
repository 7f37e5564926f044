"""Fit a Gaussian mixture with full covariances to the iris data, by its likelihood's gradient."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from sklearn.datasets import load_iris

import numbact


@dataclass
class Mixture:
    logits: np.ndarray  # of the weights: (components,)
    means: np.ndarray  # (components, features)
    factors: np.ndarray  # each lower triangle L gives a precision matrix, L·Lᵀ


def mean_log_likelihood(mixture, data):
    factors = np.tril(mixture.factors)
    whitened = np.einsum("nki,kij->nkj", data[:, None] - mixture.means, factors)
    log_scales = np.linalg.slogdet(factors).logabsdet - data.shape[1] / 2 * np.log(2 * np.pi)
    joint = numbact.log_softmax(mixture.logits) + log_scales - np.sum(whitened**2, -1) / 2
    return numbact.logsumexp(joint).mean()


def fit(data, means):
    count, features = means.shape
    start = Mixture(np.zeros(count), means, np.tile(3 * np.eye(features), (count, 1, 1)))
    vector, unflatten = numbact.flatten(start)
    loss = numbact.value_and_grad(lambda v: -mean_log_likelihood(unflatten(v), data))
    return unflatten(minimize(loss, vector, jac=True, tol=1e-7).x)


def iris():
    """(the measurements, each species' mean)."""
    data, species = load_iris(return_X_y=True)
    return data, np.array([data[species == each].mean(0) for each in range(3)])


if __name__ == "__main__":
    data, means = iris()
    mixture = fit(data, means)
    print("weights", numbact.softmax(mixture.logits).round(3))
    print(f"mean log-likelihood {mean_log_likelihood(mixture, data):.4f}")
