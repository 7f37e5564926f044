"""Fused functions on the tape, and in gradcheck."""

from itertools import permutations

import numpy as np
import pytest

import numbact
from numbact import fuse
from numbact.cpu import plans
from tests.helpers import assert_same_bits, each_dtype, normal

X, W = normal((6, 5), np.float64), normal(5, np.float64, 1)


@fuse
def cell(i, f, g, o, c):
    c = numbact.sigmoid(f) * c + numbact.sigmoid(i) * numbact.tanh(g)
    return numbact.sigmoid(o) * numbact.tanh(c), c


def loss(x, w, rate=0.5):
    return (numbact.softplus(x * w) ** 2).mean() * rate


@pytest.fixture
def calls(monkeypatch):
    """The names of the operations that have run, each with the number of its results."""
    numbact.relu(1.0)
    seen, replay = [], plans.replay

    def recording(operation, kinds, arguments):
        if (result := replay(operation, kinds, arguments)) is not None:
            seen.append((operation.name, len(result) if isinstance(result, tuple) else 1))
        return result

    monkeypatch.setattr(plans, "replay", recording)
    return seen


def test_one_backward_call_gives_only_what_is_needed(calls):
    gradient = numbact.grad(lambda i, c: sum(y.sum() for y in cell(i, X, X, X, c)), (0, 1))
    gradient(X, W)
    calls.clear()
    gradient(X, W)
    assert calls == [("cell", 2), ("the gradient of cell", 2)]


@each_dtype
def test_a_scalar_loss_gives_both_in_one_pass_with_the_same_value(calls, dtype):
    f, x, w = fuse(loss), normal((70, 300), dtype), normal(300, dtype, 1)
    for sign in (1, -3):
        both = numbact.value_and_grad(lambda x, w, sign=sign: sign * f(x, w), (0, 1))
        expected = numbact.vjp(f, x, w)[1](sign)
        for _ in range(4):
            calls.clear()
            value, gradients = both(x, w)
            made = [*calls]
            assert_same_bits(value, sign * f(x, w))
            for got, right in zip(gradients, expected, strict=True):
                assert_same_bits(got, right)
        assert made == [("the gradient of loss", 3)]


def test_scalars_that_scale_a_sum_and_repeated_arguments():
    def total(f):
        return lambda x, w, rate: f(x, w, rate) + f(w, w, rate) * f(x, x, 2.0)

    got, expected = (numbact.grad(total(f), (0, 1, 2))(X, W, 0.3) for f in (fuse(loss), loss))
    for a, b in zip(got, expected, strict=True):
        np.testing.assert_allclose(a, b, 1e-13)


def test_the_tapes_conventions():
    def slope(f, x):
        return numbact.elementwise_grad(fuse(f))(np.array(x, float)).tolist()

    assert slope(numbact.hardswish, [-3, 3]) == [0, 1]
    assert slope(lambda x: np.maximum(x, 0) + abs(x), [0, 1]) == [0.5, 2]
    assert slope(lambda x: np.clip(x, 0, 1), [-1, 0, 1, 2]) == [0, 1, 1, 0]
    assert slope(lambda x: np.where(x > 0, np.sqrt(x), 0), [-1, 0, 4]) == [0, 0, 0.25]
    assert slope(lambda x: np.sqrt(numbact.relu(x)), [-1, 0, 4]) == [0, 0, 0.25]
    assert slope(lambda x: x**0 + x**1, [0, 2]) == [1, 1]
    assert slope(numbact.gelu, [-30])[0] == numbact.gelu_backward(1, -30.0) < 0


def test_higher_orders_where_the_gradient_is_0():
    f = fuse(lambda x: (np.exp(x) - 1) ** 2)
    for expected in (0, 2, 6, 14):
        f = numbact.grad(f)
        assert f(0.0) == pytest.approx(expected)


def test_results_without_a_gradient():
    y, pullback = numbact.vjp(fuse(lambda x, w: (x * w, np.exp(x), x > 0)), X, W)
    dx, dw = pullback((None, 1.0, None))
    assert_same_bits(dx, y[1])
    assert (dw.tolist(), y[2].dtype) == ([0] * 5, bool)
    with pytest.raises(ValueError, match="structure of y, a tuple of 3"):
        pullback(X)


def test_y_may_be_changed_but_an_operand_may_not():
    x = X.copy()
    y, pullback = numbact.vjp(fuse(np.exp), x)
    expected, y[:] = y.copy(), 0
    assert_same_bits(pullback(1.0)[0], expected)
    x += 1
    with pytest.raises(RuntimeError, match="changed in place"):
        pullback(1.0)


def test_the_weight_of_prelu_along_an_inner_axis():
    def f(x, w):
        return (numbact.prelu(x, w, axis=0) ** 2).sum()

    got, expected = (numbact.grad(g, (0, 1))(X, X[:, 0]) for g in (fuse(f), f))
    for a, b in zip(got, expected, strict=True):
        np.testing.assert_allclose(a, b, 1e-14, strict=True)


@pytest.mark.slow
@each_dtype
def test_gradcheck(dtype):
    x, w = (X / 3).astype(dtype), W.astype(dtype)
    assert numbact.gradcheck(fuse(lambda x: x * numbact.sigmoid(2 * x)), (x,), order=2)
    assert numbact.gradcheck(fuse(loss), (x, w))
    assert numbact.gradcheck(cell, (x, -x, x[::-1], w, x))


def test_a_mask_is_read_when_it_is_used():
    f, mask = fuse(lambda x, mask: np.where(mask, x, 0)), np.zeros(5, bool)

    def total(x):
        first = f(x, mask).sum()
        mask[2] = True
        return first + f(x, mask).sum()

    assert numbact.grad(total)(W).tolist() == [0, 0, 1, 0, 0]


def test_one_function_has_the_right_gradient_as_its_broadcasting_changes():
    """Calls whose arrays all have one shape share a plan, which must serve no other call."""
    product = fuse(lambda a, b: a * b)
    shapes = [(1, 5), (3, 5), (3, 1), (1, 1)]
    for first, second in [*zip(shapes, shapes, strict=True), *permutations(shapes, 2)] * 2:
        a, b = normal(first, np.float64), normal(second, np.float64, 1)
        y, pullback = numbact.vjp(product, a, b)
        g = normal(y.shape, np.float64, 2)
        for got, own, other in zip(pullback(g), (a, b), (b, a), strict=True):
            axes = tuple(axis for axis in range(2) if own.shape[axis] == 1)
            expected = (g * other).sum(axes, keepdims=True)
            np.testing.assert_allclose(got, expected, rtol=1e-13, strict=True)


@pytest.mark.parametrize("axis", [0, 1, 2, (0, 2)])
def test_the_gradient_of_a_partial_sum_is_differentiated_by_its_seed(axis):
    x, weights = normal((2, 3, 4), np.float64), normal((2, 3, 4), np.float64, 1)
    y, pullback = numbact.vjp(fuse(lambda x: (x * x).sum(axis)), x)
    g = normal(y.shape, np.float64, 2)
    np.testing.assert_allclose(pullback(g)[0], 2 * x * np.expand_dims(g, axis), strict=True)
    got = numbact.grad(lambda g: (pullback(g)[0] * weights).sum())(g)
    np.testing.assert_allclose(got, (2 * x * weights).sum(axis), rtol=1e-13, strict=True)
