"""NaN, infinities, flat pieces and floating-point flags, for every function."""

from itertools import product

import numpy as np
import pytest

import numbact
from devtools.calls import before_rounding, call, value_or_slope
from devtools.reference import REFERENCES, exactly, mpf
from devtools.ulps import compute_type, widened
from tests.helpers import (
    LENGTHS,
    assert_all,
    assert_same_bits,
    each_activation,
    each_dtype,
    each_pass,
    normal,
)


def nans(dtype):
    """Quiet and signalling, of both signs, with the smallest and the largest payloads."""
    unsigned = np.dtype(f"u{np.dtype(dtype).itemsize}")
    infinity, sign = (int(np.array(value, dtype).view(unsigned)) for value in (np.inf, -0.0))
    positive = [infinity + 1, sign - 1, int(np.array(np.nan, dtype).view(unsigned))]
    return np.array(positive + [bits | sign for bits in positive], unsigned).view(dtype)


def all_parameters(label):
    return (REFERENCES[label].parameters, *REFERENCES[label].variations)


@each_pass
@each_dtype
@each_activation
def test_nan_gives_nan(label, dtype, is_backward):
    for parameters in all_parameters(label):
        for length in LENGTHS:
            x = np.resize(nans(dtype), length)
            assert_all(value_or_slope(label, is_backward, x, **parameters), np.nan)


@each_dtype
@each_activation
def test_infinities_give_the_limits(label, dtype):
    limits = np.array([float(each) for each in REFERENCES[label].limits]).astype(dtype)
    x = np.resize([-np.inf, np.inf], 131).astype(dtype)
    assert_all(value_or_slope(label, False, x), np.resize(widened(limits[:2]), x.size))
    assert_all(value_or_slope(label, True, x), np.resize(widened(limits[2:]), x.size))


@each_dtype
@pytest.mark.parametrize(
    ("label", "parameters", "x", "value", "slope"),
    [
        ("leaky_relu", {"negative_slope": 0}, -np.inf, 0, 0),
        ("prelu", {"weight": 0}, -np.inf, 0, 0),
        ("prelu", {"weight": -2}, -np.inf, np.inf, -2),
        ("elu", {"alpha": 0}, -np.inf, 0, 0),
        ("elu", {"alpha": 2.0**15}, -np.inf, -(2.0**15), 0),
        ("celu", {"alpha": -1}, -np.inf, -np.inf, np.inf),
        ("softplus", {"beta": -2}, -np.inf, -np.inf, 1),
        ("softplus", {"beta": -2}, np.inf, 0, 0),
        ("softplus", {"beta": 1e-44}, -np.inf, 0, 0),
        ("squareplus", {"b": 0}, -np.inf, 0, 0),
        ("squareplus", {"b": 3e38}, -np.inf, 0, 0),
        ("squareplus", {"b": 0}, 0, 0, 0.5),
        ("hardtanh", {"max_val": np.inf}, np.inf, np.inf, 1),
        ("hardtanh", {"min_val": -np.inf}, -np.inf, -np.inf, 1),
        ("threshold", {"value": -np.inf}, 0, -np.inf, 0),
        ("softshrink", {"lambd": 0}, 0, 0, 1),
        ("hardshrink", {"lambd": 0}, 0, 0, 1),
        ("logit", {}, -0.0, -np.inf, np.inf),
        ("logit", {"eps": 0}, np.inf, np.inf, 0),
        ("logit", {"eps": 0.5}, 0.5, 0, 0),
        ("log1mexp", {}, -0.0, -np.inf, np.inf),
        ("softplus_inverse", {}, -0.0, -np.inf, np.inf),
        ("clamp", {"min": 1, "max": 1}, 1, 1, 0),
        ("clamp", {"min": np.nan, "max": 0}, 1, np.nan, np.nan),
        ("clamp", {"min": 0, "max": np.nan}, -1, np.nan, np.nan),
    ],
)
def test_edges_that_parameters_make(label, parameters, x, value, slope, dtype):
    x = np.full(131, x, dtype)
    assert_all(value_or_slope(label, False, x, **parameters), value)
    assert_all(value_or_slope(label, True, x, **parameters), slope)


def is_on_a_constant_piece(label, x, parameters):
    reference = REFERENCES[label]
    values = exactly(parameters)
    slopes = [reference.slope(mpf(x) + step, *values) for step in (-1 / 64, 0, 1 / 64)]
    return slopes[1] == 0 and 0 in (slopes[0], slopes[2])


@each_dtype
@each_activation
def test_a_wild_grad_gives_0_on_constant_pieces_and_the_ieee_product_elsewhere(label, dtype):
    points = [-2000, -7, -3, -1.5, -1, -0.5, -0.25, 0, 0.25, 0.5, 1, 1.5, 2, 3, 6, 7, 2000] * 5
    x = np.array(points, dtype)
    for parameters in all_parameters(label):
        constant = [is_on_a_constant_piece(label, point, parameters) for point in points]
        slope = value_or_slope(label, True, x.astype(compute_type(dtype)), **parameters)
        for grad in (np.inf, -np.inf, np.nan):
            with np.errstate(all="ignore"):
                expected = np.where(constant, 0, grad * slope)
            assert_all(call(label, x, np.full_like(x, grad), **parameters), expected)


@each_dtype
@each_activation
def test_the_backward_is_grad_times_the_slope_rounded_once(label, dtype):
    x, grad = normal(1027, dtype), normal(1027, dtype, seed=1)
    wide = x.astype(compute_type(dtype))
    slope = before_rounding(label, dtype, wide, np.ones_like(wide))
    assert_all(call(label, x, grad), widened((grad.astype(slope.dtype) * slope).astype(dtype)))


@pytest.mark.parametrize("dtype", [numbact.bfloat16, np.float16])
@pytest.mark.parametrize("label", ["hardswish", "silu"])
def test_a_wide_grad_is_not_rounded_to_16_bits_first(label, dtype):
    x, grad = normal(1027, dtype), normal(1027, np.float32, seed=1)
    grad[:6] = nans(np.float32)
    with np.errstate(all="ignore"):
        expected = before_rounding(label, dtype, x.astype(np.float32), grad).astype(dtype)
        assert_same_bits(call(label, x, grad), expected)
        assert_same_bits(call(label, x, grad.astype(np.float64)), expected)


# Each takes x, of 20 by 20, and the operand that has the NaN.
ROW_OPERANDS = {
    "softmax's x": lambda x, own: numbact.softmax(own),
    "layer_norm's x": lambda x, own: numbact.layer_norm(own),
    "softmax's grad": lambda x, own: numbact.softmax_backward(own, x),
    "log_softmax's grad": lambda x, own: numbact.log_softmax_backward(own, x, 0),
    "logsumexp's grad": lambda x, own: numbact.logsumexp_backward(own, x),
    "cross_entropy's grad": lambda x, own: numbact.cross_entropy_backward(
        own, x, np.arange(20), reduction="none"
    ),
    "layer_norm's weight": lambda x, own: numbact.layer_norm(x, own),
    "layer_norm's bias": lambda x, own: numbact.layer_norm(x, None, own),
    "rms_norm's grad": lambda x, own: numbact.rms_norm_backward(own, x)[0],
}


@pytest.mark.parametrize("dtype", [numbact.bfloat16, np.float32])
@pytest.mark.parametrize("operand", ROW_OPERANDS)
def test_no_nan_is_rounded_to_a_number_in_a_bfloat16_row(operand, dtype):
    x = normal(400, numbact.bfloat16).reshape(20, 20)
    for nan, shape in product(nans(dtype), [(), 20]):
        assert_all(ROW_OPERANDS[operand](x, np.full(shape, nan)), np.nan)


@each_dtype
def test_any_nan_bound_gives_nan(dtype):
    x = normal(131, dtype)
    for bound in nans(np.float32):
        assert_all(numbact.clamp(x, bound), np.nan)
        assert_all(numbact.clamp_backward(x, x, max=np.full(131, bound)), np.nan)


@each_dtype
@pytest.mark.parametrize("length", [1, 64, 200_000])
def test_no_route_warns_or_heeds_errstate(dtype, length):
    x = np.resize(np.append(nans(dtype), np.array([np.inf, -np.inf, 0, -6e4], dtype)), length)
    huge = np.full(length, 1e300)
    with np.errstate(all="raise"):
        for operand in (x, x[::-1]):
            assert numbact.celu(operand, -1e-30).shape == x.shape
            assert numbact.celu_backward(huge, operand).shape == x.shape
            assert numbact.clamp(operand, max=huge).shape == x.shape
            assert numbact.prelu_backward(huge, operand, 1e30)[1].shape == ()
        assert set(np.geterr().values()) == {"raise"}
