"""What does not reach the result gets no gradient, even where its slope is inf or NaN."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import numbact
from numbact.autograd.kernels import LARGE
from tests.helpers import assert_all, each_dtype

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
