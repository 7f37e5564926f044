"""jvp, jacobian, hessian, hvp, has_aux, flatten, and the kinds of tree."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

import numbact

X, TIMES = np.array([1.3, 0.7, 0.8, 1.9]), np.linspace(0, 3, 200)


@dataclass(frozen=True)
class Layer:
    weight: np.ndarray
    bias: float | None


class Pair(NamedTuple):
    first: Layer
    second: Layer


def rosenbrock(x, scale=100):
    return np.sum(scale * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def residuals(p, data=0):
    return p[0] * np.exp(-p[1] * TIMES) + p[2] - data


def test_hessian_and_hvp_are_scipys_and_fit_minimize():
    assert_allclose(numbact.hessian(rosenbrock)(X), optimize.rosen_hess(X), 1e-14)
    assert_allclose(numbact.hvp(rosenbrock)(X, X**2), optimize.rosen_hess_prod(X, X**2), 1e-13)
    for option in {"hess": numbact.hessian(rosenbrock)}, {"hessp": numbact.hvp(rosenbrock)}:
        fit = optimize.minimize(
            rosenbrock, X, (50,), "trust-ncg", numbact.grad(rosenbrock), tol=1e-10, **option
        )
        assert_allclose(fit.x, 1, 1e-4)
    assert numbact.hessian(lambda x: (x**3).sum())(X.reshape(2, 2)).shape == (2, 2, 2, 2)
    assert (numbact.hessian(np.sum)(X).tolist(), numbact.hessian(np.cos)(0.0)) == (
        [[0] * 4] * 4,
        -1,
    )
    assert numbact.hvp(np.sum)(X, X).tolist() == [0] * 4


def test_a_jacobian_takes_the_fewer_passes():
    calls = []

    def backward(grad, x):
        calls.append(x)
        return grad * np.exp(x)

    def f(p):
        return p[0] * numbact.primitive(np.exp, backward)(-p[1] * TIMES) + p[2]

    decay = np.exp(-X[1] * TIMES)
    expected = np.column_stack([decay, -X[0] * TIMES * decay, np.ones(200)])
    assert_allclose(numbact.jacobian(f)(X[:3]), expected, 1e-14, strict=True)
    assert_allclose(numbact.jacobian(lambda p: f(p)[:2])(X[:3]), expected[:2], 1e-14, strict=True)
    assert len(calls) == 1 + 2
    data = residuals([2, 0.5, 1])
    fit = optimize.least_squares(residuals, X[:3], numbact.jacobian(residuals), args=(data,))
    assert_allclose(fit.x, [2, 0.5, 1])


def test_jacobians_of_several_arguments_of_opaque_code_and_nested():
    by_a, by_b = numbact.jacobian(lambda a, b: np.outer(a, a) * b["s"], (0, 1))(X, {"s": 2.0})
    assert (by_a.shape, by_a[0, 1, 1]) == ((4, 4, 4), 2 * X[0])
    assert_array_equal(by_b["s"], np.outer(X, X))
    opaque = numbact.primitive(lambda x: x * TIMES, lambda g, x: np.asarray(g) @ TIMES)
    assert_array_equal(numbact.jacobian(opaque)(1.0), TIMES)
    second = numbact.jacobian(numbact.jacobian(residuals))(X[:3])
    assert_allclose(second[:, 0, 1], -TIMES * np.exp(-X[1] * TIMES), 1e-14)


def test_jvp_of_trees():
    def f(layer, x):
        y = numbact.softmax(layer.weight * x)
        return {"y": y, "safe": np.where(x > 1, np.sqrt(x - 1), 0), "n": np.arange(2)}

    with np.errstate(invalid="ignore"):
        y, change = numbact.jvp(f, (Layer(X, None), X), (Layer(X, None), np.ones(4)))
    dz = X * X + X
    assert_allclose(change["y"], y["y"] * (dz - y["y"] @ dz), 1e-13)
    assert_allclose(change["safe"], [0.5 / 0.3**0.5, 0, 0, 0.5 / 0.9**0.5])
    assert change["n"] is None
    with pytest.raises(ValueError, match="tangent must have its argument's shape"):
        numbact.jvp(np.exp, (X,), (X[:1],))


def test_has_aux():
    def f(x):
        return (x * x).sum(), {"twice": 2 * x, "name": "f", "mean": x.mean()}

    (y, aux), gradient = numbact.value_and_grad(f, has_aux=True)(X)
    assert (y, aux["name"], type(aux["twice"]), aux["mean"]) == (X @ X, "f", np.ndarray, X.mean())
    assert_array_equal(gradient, numbact.grad(f, has_aux=True)(X)[1]["twice"])
    assert numbact.grad(lambda x: numbact.grad(f, has_aux=True)(x)[1]["mean"])(X)[0] == 0.25
    with pytest.raises(TypeError, match="must return a pair"):
        numbact.grad(np.sum, has_aux=True)(X)


def test_flatten_and_the_kinds_of_tree():
    def f(model):
        return (model.first.weight**2).sum() * model.second.bias + model.second.weight[1]

    model = Pair(Layer(np.eye(2, dtype=np.float32), None), Layer(X[:2], 3.0))
    vector, unflatten = numbact.flatten(model)
    gradient = numbact.grad(f)(model)
    assert (gradient.first.bias, gradient.second.bias, vector.dtype) == (None, 2, np.float64)
    assert unflatten(vector).first.weight.dtype == np.float32
    assert_array_equal(
        numbact.grad(lambda v: f(unflatten(v)))(vector), numbact.flatten(gradient)[0]
    )
    with pytest.raises(ValueError, match=r"shape \(7,\)"):
        unflatten(X)


def test_a_column_keeps_an_infinite_slope_between_differences():
    column = numbact.jacobian(lambda t: np.diff(np.sqrt(t + np.array([4.0, 0, 9]))))(0.0)
    assert_array_equal(column, [np.inf, -np.inf])
