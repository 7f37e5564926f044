"""Gradients keep their digits in long sums, beside narrow operands and inside another tape."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import numbact
from numbact import grad

ROWS = 10**6


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "use",
    [
        lambda w, data: (data + w) * data,
        lambda w, data: data.T.copy() * w[:, None],
        lambda w, data: numbact.prelu(data, w),
        lambda w, data: np.broadcast_to(w, data.shape) * data,
        lambda w, data: w[np.tile([0, 1], (ROWS, 1))] * data,
    ],
    ids=["bias", "along rows", "prelu", "broadcast_to", "repeated index"],
)
def test_a_sum_over_a_million_rows(use, dtype):
    data = np.full((ROWS, 2), -0.3, dtype)
    got = numbact.elementwise_grad(use)(np.ones(2, dtype), data)
    assert_allclose(got, ROWS * float(data[0, 0]), rtol=4 * np.finfo(dtype).eps)


def test_a_value_that_is_used_many_times():
    factor = np.float32(0.3)
    got = grad(lambda x: sum(x * factor for _ in range(20_000)))(np.float32(1))
    assert_allclose(got, 20_000 * float(factor), rtol=4e-7)


@pytest.mark.parametrize("narrow", [np.float16, numbact.bfloat16, np.float32, np.uint8])
@pytest.mark.parametrize(
    ("use", "slope"),
    [
        (lambda x, c: c**x, 200**1.5 * math.log(200)),
        (lambda x, c: x**c, 200 * 1.5**199),
        (lambda x, c: x / c, 1 / 200),
        (lambda x, c: c / x, -200 / 1.5**2),
    ],
)
def test_a_rule_computes_in_the_results_dtype(use, slope, narrow):
    got = numbact.elementwise_grad(use)(np.array([1.5]), np.array([200], narrow))
    assert_allclose(got, [slope], rtol=1e-14)


@pytest.mark.parametrize("function", [numbact.softmax, numbact.log_softmax])
def test_a_rows_tail_survives_an_outer_tape(function):
    x, tail = np.float32([20, 0]), math.exp(-20)
    slope, pullback = numbact.vjp(grad(lambda x: function(x)[0]), x)
    assert_allclose(slope, [tail, -tail], rtol=1e-6)
    assert_allclose(pullback(np.float32([1, 0]))[0], [-tail, tail], rtol=1e-5)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize(
    "function",
    [numbact.softmin, numbact.logsumexp, numbact.glu, lambda x: numbact.swiglu(x, x[::-1])],
)
def test_an_outer_tape_changes_no_bit_of_a_gradient(function, dtype):
    x = np.random.default_rng(0).normal(0, 8, (6, 10)).astype(dtype)
    slope = numbact.elementwise_grad(lambda x: function(x)[..., 0])
    assert_array_equal(numbact.vjp(slope, x)[0], slope(x), strict=True)


@pytest.mark.parametrize(
    "extreme", [np.max, np.min, lambda x: np.maximum(x[0], x[1]), lambda x: np.minimum(x[0], x[1])]
)
def test_an_extreme_that_is_nan_has_a_nan_gradient(extreme):
    assert np.isnan(grad(extreme)(np.array([1, np.nan]))).all()


def test_a_nan_in_one_row_leaves_the_others_alone():
    got = grad(lambda x: x.max(1).sum())(np.array([[1, np.nan], [3, 2]]))
    assert_array_equal(got, [[np.nan, np.nan], [1, 0]])


def test_formulas_compute_in_the_results_precision():
    of_knots = grad(np.interp, 2)(np.int16(20_000), np.int16([-20_000, 30_000]), np.ones(2))
    assert_allclose(of_knots, [0.2, 0.8], 1e-15)
    assert grad(lambda x: 0.1 * np.interp(x, [0, 1], [1.7e9, 1.7e9 + 0.5]))(0.3) == 0.05
    weights = np.float32([0.1, 0.2, 0.7])
    assert_allclose(grad(np.average)(np.ones(3), weights=weights).sum(), 1, 1e-15)
    assert_allclose(grad(lambda x: x.cumsum().mean())(np.ones(ROWS, np.float32))[0], 1, 1e-6)
