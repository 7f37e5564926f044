"""prelu's axis, and the gradient of its weight."""

from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import numbact
from devtools.ulps import widened
from tests.helpers import assert_all, assert_same_bits, each_dtype, normal


@pytest.mark.parametrize("axis", [0, 1, 2, -1, -3, np.int8(1)])
def test_a_vector_runs_along_the_axis(axis):
    x, weight = normal((3, 3, 3), np.float32), np.float32([0.5, -2, 0])
    spread = np.moveaxis(weight.reshape(3, 1, 1), 0, axis)
    assert_all(numbact.prelu(x, weight, axis), np.where(x > 0, x, spread * x))
    assert_all(numbact.prelu_backward(1, x, weight, axis)[0], np.where(x > 0, 1, spread))


def exact_sum(terms, shape):
    lengths = (1,) * (terms.ndim - len(shape)) + shape
    return terms.sum(tuple(i for i, n in enumerate(lengths) if n == 1), keepdims=True).reshape(
        shape
    )


@each_dtype
@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray, np.flip])
@pytest.mark.parametrize(
    "shape", [(), (1,), (5, 1, 1), (1, 7), (6, 7), (4, 1, 1, 7), (5, 1, 7), (4, 5, 6, 7)]
)
def test_dweight_is_summed_to_the_weights_shape(shape, layout, dtype):
    x, grad = layout(normal((4, 5, 6, 7), dtype)), normal((4, 5, 6, 7), dtype, seed=1)
    _, dweight = numbact.prelu_backward(grad, x, np.full(shape, 0.25))
    assert (dweight.shape, dweight.dtype) == (shape, dtype)
    exactly = np.vectorize(Fraction)
    terms = exactly(widened(grad)) * exactly(np.minimum(widened(x), 0))
    error = abs(exactly(widened(dweight)) - exact_sum(terms, shape))
    assert np.all(error <= 2 * float(ml_dtypes.finfo(dtype).eps) * exact_sum(abs(terms), shape))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, numbact.bfloat16])
@pytest.mark.parametrize("shape", [(1 << 20, 2), (1, 2, 1 << 20), (1 << 10, 2, 1 << 10)])
def test_a_long_sum_does_not_drift(shape, dtype):
    x = np.full(shape, -0.1, dtype)
    _, dweight = numbact.prelu_backward(np.ones_like(x), x, [0.25, 0.5])
    exact = float(x.flat[0]) * 2**20
    assert np.all(abs(widened(dweight) - exact) <= 4 * float(ml_dtypes.finfo(dtype).eps) * -exact)


@pytest.mark.parametrize("shape", [(100_003, 3), (101, 3, 1009)])
def test_dweight_does_not_depend_on_the_thread_count(shape):
    x, grad = normal(shape, np.float64), normal(shape, np.float64, seed=1)
    shared = numbact.prelu_backward(grad, x, [1, 2, 3])[1]
    numbact.set_num_threads(1)
    assert_same_bits(numbact.prelu_backward(grad, x, [1, 2, 3])[1], shared)
    terms = np.moveaxis(grad * np.minimum(x, 0), 1, 0).reshape(3, -1).copy()
    assert np.all(abs(shared - terms.sum(1)) <= 1e-15 * abs(terms).sum(1))


@pytest.mark.parametrize("shape", [(), (3, 1, 1), (170, 1), (1, 1009), (3, 1, 1009), (3, 170, 1)])
def test_dweight_has_the_same_bits_when_operands_are_converted_in_windows(shape):
    x, grad = normal((3, 3, 170, 1009), ">f8")[..., ::-1], normal((170, 1), np.float32, 1)
    weight = np.full(shape, 0.25)
    ready = (np.ascontiguousarray(np.broadcast_to(each, x.shape), float) for each in (grad, x))
    assert_same_bits(
        numbact.prelu_backward(grad, x, weight)[1], numbact.prelu_backward(*ready, weight)[1]
    )


def test_dweight_has_the_same_bits_when_a_piece_spans_several_windows():
    x, weight = normal((3, 3_000_017), np.float64), np.full((3, 1), 0.25)
    assert_same_bits(
        numbact.prelu_backward(0.3, x, weight)[1],
        numbact.prelu_backward(np.full(x.shape, 0.3), x, weight)[1],
    )


@each_dtype
def test_special_values_in_dweight(dtype):
    x = np.array([[1, np.nan, -np.inf, np.inf], [-1, -1, -1, -1]], dtype)
    grad = np.array([[np.inf, 1, 1, np.nan], [2, 2, 2, 2]], dtype)
    assert_all(numbact.prelu_backward(grad, x, np.ones(4))[1], [-2, np.nan, -np.inf, -2])


@pytest.mark.parametrize("target", [0, 1])
def test_dweight_comes_from_the_inputs_before_out_overwrites_them(target):
    operands = np.array([2.0, 3.0]), np.array([-1.0, -2.0])
    dx, dweight = numbact.prelu_backward(*operands, 0.5, out=operands[target])
    assert dx is operands[target]
    assert (dx.tolist(), dweight) == ([1, 1.5], -8)
    assert isinstance(dweight, np.float64)


def test_empty_and_scalar_inputs():
    dx, dweight = numbact.prelu_backward(1, np.empty((0, 3), np.float32), np.ones(3))
    assert (dx.shape, dweight.tolist(), dweight.dtype) == ((0, 3), [0, 0, 0], np.float32)
    assert numbact.prelu_backward(3, -2, 0.5) == (1.5, -6)


@each_dtype
@pytest.mark.parametrize("length", [255, 256, 5000])
def test_a_weight_for_each_long_row_gives_the_bits_of_a_number(dtype, length):
    (x, grad), weight = normal((2, 3, 4, length), dtype), normal(8, np.float32, 1)[::2]
    for own in (weight, weight.astype(np.float64)):
        y, (dx, dweight) = numbact.prelu(x, own), numbact.prelu_backward(grad, x, own)
        for channel, number in enumerate(own.tolist()):
            expected = numbact.prelu_backward(grad[:, channel], x[:, channel], number)
            assert_same_bits(y[:, channel], numbact.prelu(x[:, channel], number))
            assert_same_bits(dx[:, channel], expected[0])
            np.testing.assert_allclose(
                float(dweight[channel]), float(expected[1]), 1e-2 if x.itemsize == 2 else 1e-6
            )
