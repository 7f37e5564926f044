"""Each NumPy operation: its result against NumPy's, and two orders against differences."""

import numpy as np
import pytest

import numbact
from tests.helpers import assert_all, each_dtype

MASK = np.array([[True, False, True], [False, False, True]])
CASES = {
    "add": (lambda a, b: a + b, (2, 1, 3), (4, 1)),
    "subtract": (lambda a, b: 2 - a - b, (2, 3), ()),
    "multiply": (lambda a, b: [1, 2, 3] * a * b * a, (2, 3), (3,)),
    "divide": (lambda a, b: a / b + 2 / a, (2, 3), (2, 1)),
    "power": (lambda a, b: a**b + a**3 + 2**b + a ** np.arange(3), (2, 3), (3,)),
    "signs": (lambda a: -a + (+a) * abs(a - 1.25), (5,)),
    "from NumPy's side": (lambda a: np.ones((2, 3)) @ a * (np.float64(2) - a[0]), (3,)),
    **{
        name: (getattr(np, name), (2, 3))
        for name in "exp log log1p expm1 sqrt square sin cos tanh ravel transpose".split()  # noqa: SIM905
    },
    "maximum": (np.maximum, (4, 3), (3,)),
    "minimum": (np.minimum, (4, 3), (4, 1)),
    "where": (lambda a, b: np.where(MASK, a, b) + np.where(a > 1, 0, a), (2, 3), (3,)),
    **{
        f"{function.__name__} {a} {b}": (function, a, b)
        for function in (np.matmul, np.dot)
        for a in ((3,), (2, 3), (4, 2, 3))
        for b in ((3,), (3, 5), (4, 3, 2), (2, 1, 3, 2))
    },
    "dot with a scalar": (lambda a, b: a.dot(b), (2, 3), ()),
    **{
        f"{name} {axis} {keepdims}": (
            lambda a, name=name, axis=axis, keepdims=keepdims: getattr(a, name)(
                axis, keepdims=keepdims
            ),
            (2, 3, 4),
        )
        for name in ("sum", "mean", "max", "min")
        for axis in (None, -1, (0, 2))
        for keepdims in (False, True)
    },
    "reshape": (lambda a: a.reshape(3, -1) * a.reshape((3, 4), order="F"), (2, 6)),
    "axes": (lambda a: a.transpose(1, -1, 0) * a.T.swapaxes(0, 1), (2, 3, 4)),
    "broadcast_to": (lambda a: np.broadcast_to(a, (4, 2, 3)), (2, 1)),
    "slices": (lambda a: a[1:, None, ::-2] * a[0, 0] + a[..., 1, None, None][1:], (3, 4)),
    "repeats": (lambda a: a[[0, 0, 2], [1, 1, -1]] + a[np.array([1, 1, 1])][:, 0], (3, 4)),
    "mask": (lambda a: a[MASK], (2, 3)),
    "iteration": (lambda a: sum(row * row for row in a), (3, 2)),
    "concatenate": (lambda a, b: np.concatenate([a, np.ones((2, 1)), b, a], -1), (2, 3), (2, 2)),
    "concatenate flat": (lambda a, b: np.concatenate((a, b), axis=None), (2, 3), (2,)),
    "stack": (lambda a, b: np.stack([a, b, a * b, np.ones((2, 3))], axis=-2), (2, 3), (2, 3)),
    "astype": (lambda a: a.astype(float), (3,)),
}


def directional_difference(f, points, directions, step=1e-5):
    def moved(by):
        return f(*(point + by * way for point, way in zip(points, directions, strict=True)))

    return (moved(step) - moved(-step)) / (2 * step)


@pytest.mark.parametrize("name", CASES)
def test_operation(name):
    (f, *shapes), rng = CASES[name], np.random.default_rng(0)
    points = [np.asarray(rng.uniform(0.5, 2, shape)) for shape in shapes]
    directions = [rng.standard_normal(shape) for shape in shapes]
    y, _ = numbact.vjp(f, *points)
    np.testing.assert_allclose(y, f(*points), rtol=1e-14, strict=True)
    weights, everything = rng.standard_normal(y.shape), range(len(points))

    def loss(*arguments):
        return np.sum(np.sin(f(*arguments) / 8) * weights)

    def derivative(of):
        def along(*arguments):
            gradients = numbact.grad(of, everything)(*arguments)
            assert [gradient.shape for gradient in gradients] == shapes
            return sum(np.sum(g * way) for g, way in zip(gradients, directions, strict=True))

        return along

    for function in (loss, derivative(loss)):
        expected = directional_difference(function, points, directions)
        assert derivative(function)(*points) == pytest.approx(expected, rel=1e-6)


def test_ties_share_the_gradient_equally():
    x = np.array([[3.0, 1, 3, 3], [0, 0, 5, 5]])
    assert_all(
        numbact.grad(lambda a: a.max(1).sum())(x), [[1 / 3, 0, 1 / 3, 1 / 3], [0, 0, 0.5, 0.5]]
    )
    assert_all(numbact.grad(np.min)(x), [[0, 0, 0, 0], [0.5, 0.5, 0, 0]])
    for function, first in ((np.maximum, [0, 0.5, 1]), (np.minimum, [1, 0.5, 0])):
        a, b = numbact.elementwise_grad(function, (0, 1))(np.array([0.0, 1, 2]), np.ones(3))
        assert (a.tolist(), (1 - b).tolist()) == (first, first)


@pytest.mark.parametrize("exponent", [2, 2.0, np.array(2), np.array([2], np.uint8)])
def test_powers_at_0_to_any_order(exponent):
    f, found = lambda x: x**exponent, []
    for _ in range(4):
        f = numbact.elementwise_grad(f)
        found.append(f(np.zeros(1))[0])
    assert found == [0, 2, 0, 0]
    assert numbact.grad(lambda p: 0.0**p)(2.0) == 0


def test_tails_and_branches_not_taken():
    assert numbact.grad(np.tanh)(30.0) == pytest.approx(1 / np.cosh(30.0) ** 2, rel=1e-14, abs=0)
    assert numbact.grad(np.expm1)(-50.0) == np.exp(-50.0)
    slopes = numbact.elementwise_grad(lambda x: np.sqrt(numbact.relu(x)))(np.array([-1.0, 0, 4]))
    assert slopes.tolist() == [0, 0, 0.25]


@each_dtype
def test_gradients_have_their_inputs_dtype(dtype):
    def f(a, b):
        return (numbact.gelu(a) * np.ones(3) * 0.5 + a.astype(np.float32) * b).mean()

    gradients = numbact.grad(f, (0, 1))(np.ones(3, dtype), dtype(2))
    assert [(g.dtype, g.shape) for g in gradients] == [(dtype, (3,)), (dtype, ())]


@pytest.mark.parametrize("dtype", [numbact.bfloat16, np.float16])
def test_16_bit_sums_accumulate_in_float32(dtype):
    ones, one = np.ones((4096, 2), dtype), np.ones(2, dtype)
    for f, expected in [
        (lambda a: a.sum(0), 4096),
        (lambda a: (a * a).mean(0), 1),
        (lambda a: a.T @ a, 4096),
        (lambda a: np.dot(a[:, 0], a), 4096),
    ]:
        y, _ = numbact.vjp(f, ones)
        assert y.dtype == dtype
        assert_all(y, expected)
    for f, expected in [
        (lambda b: ones + b, 4096),
        (lambda b: ones @ b, 4096),
        (lambda b: b[np.arange(8192) % 2], 4096),
        (lambda b: np.stack([b] * 4096), 4096),
        (lambda b: numbact.prelu(-ones, b), -4096),
    ]:
        assert_all(numbact.elementwise_grad(f)(one), expected)
