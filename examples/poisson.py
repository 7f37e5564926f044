"""Solve u'' = f on [0, 1], with u(0) = u(1) = 0, by a physics-informed network.

The loss holds the network's second derivative in x, so its gradient is of the third order.
"""

import numpy as np
from scipy.optimize import minimize

import numbact

WIDTH = 12


def source(x):
    return -(np.pi**2) * np.sin(np.pi * x)  # the solution is sin(πx)


def network(parameters, x):
    slopes, offsets, weights = parameters.reshape(3, WIDTH)
    # The factor meets both boundary conditions, whatever the parameters.
    return x * (1 - x) * (numbact.tanh(x[:, None] * slopes + offsets) @ weights)


def residual_loss(parameters, x):
    curvature = numbact.elementwise_grad(numbact.elementwise_grad(network, 1), 1)
    return np.mean((curvature(parameters, x) - source(x)) ** 2)


def largest_error():
    start, points = np.random.default_rng(0).standard_normal(3 * WIDTH), np.linspace(0, 1, 32)
    fit = minimize(numbact.value_and_grad(residual_loss), start, args=(points,), jac=True)
    x = np.linspace(0, 1, 1001)
    return np.abs(network(fit.x, x) - np.sin(np.pi * x)).max()


if __name__ == "__main__":
    print(f"largest error against sin(πx): {largest_error():.1e}")
