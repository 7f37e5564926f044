"""What does not reach the result gets no gradient, even where its slope is inf or NaN."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import numbact
from numbact.autograd.kernels import LARGE
from tests.helpers import assert_all, assert_same_bits, each_dtype, normal

DATA = np.array([[1.0, 2], [np.nan, 3], [-1, 0.5], [np.inf, 1]])
KEEP = np.array([True, False, True, False])


@pytest.mark.parametrize(
    "model",
    [
        lambda x, w: (x @ w - 1) ** 2,
        lambda x, w: np.einsum("ij,j", x, w) ** 2,
        lambda x, w: numbact.gelu(x * w).sum(1),
        lambda x, w: numbact.softplus(x, w).sum(1),
        lambda x, w: numbact.prelu(-x, w).sum(1),
        lambda x, w: numbact.glu(x * w)[:, 0],
        lambda x, w: numbact.log_softmax(x @ np.outer(w, w))[:, 0],
        lambda x, w: numbact.logsumexp(x + w),
        lambda x, w: np.linalg.norm(x * w, axis=1) + np.std(x * w, 1) + (x * w).prod(1),
        lambda x, w: np.linalg.slogdet(x[:, None] * w + np.eye(2))[1],
    ],
)
def test_a_loss_over_data_with_gaps(model):
    w = np.array([0.3, 0.7])
    with np.errstate(all="ignore"):
        for transform in numbact.grad, numbact.hessian:
            got = transform(lambda w: model(DATA, w)[KEEP].sum())(w)
            assert_allclose(got, transform(lambda w: model(DATA[KEEP], w).sum())(w), 1e-13, 1e-15)
        assert not np.isfinite(numbact.grad(lambda w: model(DATA, w).sum())(w)).all()


def test_branches_that_are_not_taken():
    def entropy(x):
        p = numbact.softmax(x, where=KEEP)
        p = p / p.sum()
        return -(p * np.log(p))[KEEP].sum()

    with np.errstate(all="ignore"):
        slope = np.e / (1 + np.e) ** 2
        assert_allclose(numbact.grad(entropy)(np.array([0.0, 7, 1, 7])), [slope, 0, -slope, 0])
        for size in 3, LARGE:
            x = np.resize([-1.0, 0, 4], size)
            got = numbact.elementwise_grad(lambda x: np.where(x > 0, np.sqrt(x), 0))(x)
            assert_all(got, np.resize([0, 0, 0.25], size))
    second = numbact.grad(numbact.grad(lambda x: (x ** np.float32([0, 1, 2, 3])).sum()))
    assert second(np.float32(1e-20)) == 2
    assert numbact.grad(lambda x: np.sqrt(x) ** 2)(0.0) == 0
    assert_all(numbact.grad(np.linalg.norm)(np.zeros(2)), 0)


@each_dtype
@pytest.mark.parametrize("name", ["gelu", "relu"])
def test_the_public_backward_keeps_the_ieee_product(name, dtype):
    x, grad = np.array([np.nan, 1], dtype), np.array([0, 2], dtype)
    by_hand = getattr(numbact, f"{name}_backward")(grad, x)
    (on_tape,) = numbact.vjp(getattr(numbact, name), x)[1](grad)
    assert (np.isnan(by_hand[0]), on_tape[0], on_tape[1]) == (True, 0, by_hand[1])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_large_arrays_have_the_bits_of_small_ones(dtype):
    def f(x, w):
        return np.sqrt(np.exp(-x * w) + x**2) / (2 + np.maximum(x, 0.5)) - np.log1p(abs(x))

    x, w = normal((64, LARGE // 32), dtype), normal(LARGE // 32, dtype, 1) / 4
    (y, whole), (row, part) = numbact.vjp(f, x, w), numbact.vjp(f, x[:1], w)
    assert_same_bits(y[:1], row)
    assert_same_bits(whole(y)[0][:1], part(row)[0])
    expected = sum(numbact.vjp(f, a, w)[1](g)[1].astype(float) for a, g in zip(x, y, strict=True))
    assert_allclose(whole(y)[1], expected, 100 * np.finfo(dtype).eps, 1e3 * np.finfo(dtype).eps)


@pytest.mark.parametrize("shape", [(), (1, 1), (LARGE // 32,), (64, 1)])
def test_a_large_rule_sums_to_a_broadcast_operand_and_leaves_out_what_is_unused(shape):
    x, w = normal((64, LARGE // 32), np.float64), np.full(shape, 2.0)
    is_used = np.ones(x.shape, bool)
    x[3, 5], is_used[3, 5] = np.nan, False
    dx, dw = numbact.grad(lambda x, w: np.where(is_used, x / w, 0).sum(), (0, 1))(x, w)
    axes = tuple(n for n, length in enumerate((1, 1, *shape)[-2:]) if length == 1)
    assert_same_bits(dx, is_used / 2)
    assert np.shape(dw) == shape
    assert_allclose(dw, (-np.nansum(x, axes) / 4).reshape(shape), 0, 1e-11)
