"""Activations on the tape: to the third order against mpmath, and their parameters."""

from functools import partial

import ml_dtypes
import numpy as np
import pytest

import numbact
from devtools.calls import call
from devtools.reference import REFERENCES, exactly, mp
from devtools.ulps import widened
from numbact.core.definition import REGISTRY
from tests.helpers import assert_all, assert_same_bits, each_activation, each_dtype, normal

SMOOTH_AT_0 = "sigmoid logsigmoid tanh tanhshrink softplus squareplus gelu silu mish hardswish"


def derivative(f, order):
    return f if order == 0 else derivative(numbact.elementwise_grad(f), order - 1)


@each_dtype
@each_activation
def test_the_first_order_is_the_backward(label, dtype):
    x, grad = normal(300, dtype), normal(300, dtype, seed=1)
    x[:9] = [0, 3, -3, 6, 0.5, -1, np.inf, -np.inf, np.nan]
    y, pullback = numbact.vjp(partial(call, label), x)
    assert_same_bits(y, call(label, x))
    assert_same_bits(pullback(grad)[0], call(label, x, grad))


@pytest.mark.parametrize("order", [2, 3, 4])
@each_activation
def test_higher_orders(label, order):
    reference = REFERENCES[label]
    points = [-9.3, -4.1, -2.2, -0.7, -0.2, 0.3, 0.9, 2.6, 5.2, 8.4]
    points += [0.0] * (label.split("_")[0] in SMOOTH_AT_0.split())
    for parameters in (reference.parameters, *reference.variations[:2]):
        values = exactly(parameters)
        if any(0 < abs(value) < 1e-9 or 1e9 < abs(value) < np.inf for value in values):
            continue
        x = [point for point in points if point or parameters.get("b") != 0]
        x = [point for point in x if mp.isfinite(reference.slope(point, *values))]
        exact = [mp.diff(lambda t: reference.slope(t, *values), at, order - 1) for at in x]  # noqa: B023
        got = derivative(partial(call, label, **parameters), order)(np.array(x))
        # Those that vanish at 0 by symmetry keep only rounding errors there.
        scale = np.where(np.array(x) == 0, 1, np.abs(np.array(exact, float))) + 1e-200
        assert (np.abs(got - np.array(exact, float)) <= 1e-11 * scale + 1e-40).all(), parameters


@each_dtype
@each_activation
def test_higher_orders_are_finite_in_the_tails(label, dtype):
    sizes = np.array([0, 20, 100, 800, 6e4, float(ml_dtypes.finfo(dtype).max), np.inf])
    x = np.concatenate([sizes, -sizes]).astype(dtype)
    low, high = REGISTRY[label].domain
    x = x[((widened(x) > low) | (low == -np.inf)) & (widened(x) <= high)]
    for order in (2, 3):
        got = derivative(partial(call, label), order)(x)
        assert got.dtype == dtype
        assert np.isfinite(widened(got)).all()
        ends = got[np.isinf(widened(x))]
        assert_all(
            ends, {"squared_relu": [2, 0], "log_ndtr": [0, -1]}.get(label, 0) if order == 2 else 0
        )


def test_a_backward_can_be_differentiated_by_its_grad():
    x = np.array([-1.0, 0.5])
    by_grad = numbact.elementwise_grad(lambda grad: numbact.gelu_backward(grad, x))(2.0)
    assert by_grad == numbact.gelu_backward(1, x).sum()


X = np.array([[-2.0, -1, 0], [1, 2, -4]])


@pytest.mark.parametrize(
    ("f", "parameter", "expected"),
    [
        (lambda x, p: numbact.leaky_relu(x, p), 0.1, -7),
        (lambda x, p: numbact.leaky_relu(x, p), 0.0, -7),
        (lambda x, p: numbact.prelu(x, p), np.ones(3), [-2, -1, -4]),
        (lambda x, p: numbact.prelu(x, p, axis=0), np.ones(2), [-3, -4]),
        (lambda x, p: numbact.prelu(x, p), np.ones(1), [-7]),
        (lambda x, p: numbact.softshrink(x, p), 1.0, 1),
        (lambda x, p: numbact.softshrink(x, p), np.full(3, 0.5), [0, 0, 1]),
        (lambda x, p: numbact.clamp(x, min=p), -1.0, 2),
        (lambda x, p: numbact.clamp(x, max=p), 1.0, 1),
        (lambda x, p: numbact.clamp(x, p, -3), -1.0, 0),
        (lambda x, p: numbact.clamp(x, 5, p), -1.0, 6),
        (lambda x, p: numbact.clamp(x, p, p), 0.0, 6),
    ],
)
def test_parameters(f, parameter, expected):
    assert_all(numbact.elementwise_grad(f, 1)(X, parameter), expected)
    assert np.isnan(numbact.elementwise_grad(f, 1)(X * np.nan, parameter)).all()


def test_at_a_bound_of_clamp_x_gets_it_all_even_where_the_bound_is_rounded():
    x = np.float32([0.1, 0.7])
    dx, low, high = numbact.elementwise_grad(numbact.clamp, (0, 1, 2))(x, 0.1, 0.7)
    assert (dx.tolist(), low, high) == ([1, 1], 0, 0)


def test_mixed_derivatives_of_prelu_agree():
    weight, by_x = np.array([0.1, 0.2, 0.3]), numbact.elementwise_grad(numbact.prelu)
    assert_all(numbact.elementwise_grad(by_x, 1)(X, weight), [1, 1, 2])
    assert_all(
        numbact.elementwise_grad(numbact.elementwise_grad(numbact.prelu, 1))(X, weight), X <= 0
    )
    y, pullback = numbact.vjp(lambda x: numbact.prelu_backward(2, x, weight)[1], X)
    assert_all(y, numbact.prelu_backward(2, X, weight)[1])
    assert_all(pullback(1)[0], 2 * (X <= 0))


@pytest.mark.parametrize("label", [label for label, each in REGISTRY.items() if each.parameters])
def test_every_parameter_has_two_derivatives(label):
    definition = REGISTRY[label]
    x = definition.within_domain(np.array([-2.1, -0.9, -0.2, 0.1, 0.6, 2.3]))
    values = np.array([0.3, 0.5][: len(definition.parameters)])

    def f(v):
        return np.sin(getattr(numbact, definition.name)(v[:6], *v[6:]))

    assert numbact.gradcheck(f, (np.append(x, values),), order=2)
    gradients = numbact.elementwise_grad(getattr(numbact, definition.name), range(1 + len(values)))
    assert np.isnan(gradients(np.nan, *values)).all()
    assert not np.isnan(gradients(np.array([-np.inf, np.inf]), *values)[-1])


def test_a_parameter_of_a_users_activation_cannot_be_watched():
    f, _ = numbact.activation(lambda x, a: a * x, lambda x, a: a)
    for function in f, numbact.fuse(lambda x, a: f(x, a)):
        with pytest.raises(TypeError, match="with respect to a"):
            numbact.grad(function, 1)(1.0, 2.0)


def test_parameters_are_still_checked():
    with pytest.raises(ValueError, match=r"^lambd must be"):
        numbact.grad(lambda p: numbact.softshrink(1.0, p))(-2.0)
