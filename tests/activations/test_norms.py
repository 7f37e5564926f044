"""Layer norm and RMS norm, on both targets."""

import tracemalloc

import numpy as np
import pytest

import numbact
from devtools import composite_reference as reference
from devtools.composite_errors import assert_accuracy
from devtools.composite_reference import exactly
from devtools.cuda.machine import leanings
from devtools.row_reference import wider_than
from devtools.ulps import compute_type, widened
from tests.helpers import assert_all, assert_same_bits, each_dtype, normal

on_each_target = pytest.mark.usefixtures("target")
each_norm = pytest.mark.parametrize("name", ["layer_norm", "rms_norm"])
each_wide_dtype = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def results(name, grad, x, weight, bias, **options):
    """y, dx, dweight, and for layer norm dbias."""
    operands = (x, weight, bias) if name == "layer_norm" else (x, weight)
    backward = getattr(numbact, f"{name}_backward")
    return [getattr(numbact, name)(*operands, **options), *backward(grad, *operands, **options)]


def check(name, x, eps=1e-5, axes=(1,)):
    """With axis 0 the same rows lie across memory."""
    is_centred = name == "layer_norm"
    grad, (weight, bias) = normal(x.shape, x.dtype, 1), normal((2, x.shape[1]), x.dtype, 2)
    given = grad, x, weight, bias * is_centred, compute_type(x.dtype)(eps)
    expected = reference.norm(*map(exactly, given), is_centred)[: 3 + is_centred]
    for axis in axes:
        own = (each if axis else each.T.copy() for each in (grad, x))
        got = results(name, *own, weight, bias, eps=eps, axis=axis)
        assert {each.dtype for each in got} == {x.dtype}
        assert_accuracy([each if axis else each.T for each in got], expected)


@pytest.mark.slow
@on_each_target
@each_dtype
@each_norm
def test_accuracy_for_each_length_and_axis(name, dtype):
    for shape in [(1, 1), (70, 2), (35, 10), (14, 33), (2, 768), (1, 2500)]:
        check(name, normal(shape, dtype), axes=(0, 1))


@on_each_target
@each_wide_dtype
@each_norm
def test_a_large_mean_and_squares_out_of_range(name, dtype):
    info, row = np.finfo(dtype), widened(normal(50, dtype))
    large = [row + 1 / info.eps / 64, row * (info.max / 20), abs(row) * (info.max / 20)]
    spike = np.r_[np.ones(49), np.nextafter(dtype(1), 2)]
    with np.errstate(all="ignore"):
        check(name, np.array([row, *large, spike * 1e30, row * info.tiny], dtype))
        check(name, np.array([row * info.tiny * 2**20, row * 1e-25, spike], dtype), eps=0)


@pytest.mark.slow
@on_each_target
@each_norm
def test_16_bit_rows_at_the_ends_of_the_range_with_any_approximations(name, target):
    row, spike = widened(normal(56, np.float32)), np.r_[np.ones(55), 1 + 2.0**-7]
    sizes = 2.0 ** np.array([[-120], [-70], [-20], [0], [40], [70], [125]])
    x = np.vstack([row * sizes, spike * sizes]).astype(numbact.bfloat16)
    with np.errstate(all="ignore"):
        for eps in (0, 1e-42, 1e-5):
            for _ in leanings() if target == "cuda" else [None]:
                check(name, x, eps)
                getattr(numbact, name)(x)  # the leanings are those of the last kernel


@on_each_target
@each_dtype
def test_a_constant_rows_gradient_depends_on_eps_alone(dtype):
    x = np.outer([0, 0.1, -60_000], np.ones(7)).astype(dtype)
    grad = np.array([7, -14, 0, 0, 0, 0, 14], dtype)
    with np.errstate(over="ignore"):
        for eps, rstd in [(0.25, 2), (2.0**-140, 2.0**70), (0, np.inf)]:
            expected = np.tile((widened(grad) - 1) * rstd, (3, 1)).astype(dtype)
            assert_same_bits(numbact.layer_norm_backward(grad, x, eps=eps)[0], expected)


@pytest.mark.slow
@each_wide_dtype
@pytest.mark.parametrize(
    ("shape", "axis"), [((3, 400_000), 1), ((40_000, 40), 0), ((60_000, 20), 1)]
)
def test_long_rows_and_columns_whatever_the_threads(dtype, shape, axis):
    x, grad = normal(shape, dtype) + dtype(1000), normal(shape, dtype, 1) + dtype(5)
    weight, bias = normal((2, shape[axis]), dtype, 2)
    got = results("layer_norm", grad, x, weight, bias, axis=axis)
    wide, g = (
        np.moveaxis(each, axis, 1).astype(wider_than(dtype), order="C") for each in (x, grad)
    )
    z = wide - wide.mean(1, keepdims=True)
    z -= z.mean(1, keepdims=True)
    z /= np.sqrt((z * z).mean(1, keepdims=True) + dtype(1e-5))
    bound = 8 * np.finfo(dtype).eps
    error = abs(np.moveaxis(got[0], axis, 1) - (z * weight + bias))
    assert (error <= bound * ((abs(z) + 1) * abs(weight) + abs(bias))).all()
    sums = (g * z).T.copy().sum(1), g.T.copy().sum(1)
    for own, expected in zip(got[2:], sums, strict=True):
        assert (abs(own - expected) <= bound * (abs(g) * (abs(z) + 1)).sum(0)).all()
    for threads in (1, 5):
        numbact.set_num_threads(threads)
        again = results("layer_norm", grad, x, weight, bias, axis=axis)
        assert [each.tobytes() for each in again] == [each.tobytes() for each in got]


@on_each_target
@each_dtype
def test_a_constant_row_gives_the_bias(dtype):
    x, bias = np.outer([0, 0.1, -60_000], np.ones(7)).astype(dtype), normal(7, dtype)
    for eps in (1e-5, 0):
        assert_same_bits(numbact.layer_norm(x, bias, bias, eps), np.tile(bias, (3, 1)))


@on_each_target
def test_a_tiny_row_beside_eps_is_centred_too():
    x = np.array([[1, 1, 1 + 2.0**-52], [0.1] * 3]) * 2.0**-700
    expected = np.array([[-1, -1, 2], [0] * 3]) / 3 * 2.0**-752 / 1e-5**0.5
    np.testing.assert_allclose(numbact.layer_norm(x), expected, 1e-14)


@on_each_target
@each_norm
def test_a_row_with_nan_or_infinity_spoils_itself_alone(name):
    x = np.float32([[1, np.nan, 2], [np.inf, 1, 2], [1, 2, 4]])
    y, dx, dweight, *_ = results(name, np.ones_like(x), x, None, None)
    assert_all(y[:2], np.nan)
    assert_all(dx[:2], np.nan)
    assert_same_bits(y[2], getattr(numbact, name)(x[2]))
    assert dweight is None


@on_each_target
def test_several_axes_numbers_as_weights_and_empty_arrays():
    x, grad, weight = normal((3, 4, 5), float), normal((3, 4, 5), float, 1), normal((3, 5), float)
    got = results("layer_norm", grad, x, weight, 0.5, axis=(0, 2))
    flat = [each.transpose(1, 0, 2).reshape(4, 15) for each in (grad, x)]
    y, _, dweight, dbias = results("layer_norm", *flat, weight.ravel(), np.full(15, 0.5))
    np.testing.assert_allclose(got[0].transpose(1, 0, 2).reshape(4, 15), y, 1e-13)
    np.testing.assert_allclose(got[2], dweight.reshape(3, 5), 1e-13)
    np.testing.assert_allclose(got[3], dbias.sum(), 1e-13)
    y, dx, dweight, dbias = results("layer_norm", 1, np.ones((0, 3)), np.ones(3), None)
    assert (y.shape, dx.shape, dweight.tolist(), dbias) == ((0, 3), (0, 3), [0, 0, 0], None)


@pytest.mark.parametrize("dtype", [np.float32, numbact.bfloat16])
@pytest.mark.parametrize("axis", [0, 1])
def test_the_backward_can_write_over_its_input_without_a_copy(dtype, axis):
    x, grad, weight = normal((1500, 1500), dtype), normal((1500, 1500), float), normal(1500, dtype)
    expected = numbact.layer_norm_backward(grad, x, weight, weight, axis=axis)
    numbact.layer_norm_backward(grad, own := x.copy(), weight, weight, axis=axis, out=own)
    tracemalloc.start()
    got = numbact.layer_norm_backward(grad, x, weight, weight, axis=axis, out=x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 4
    assert got[0] is x
    for own, wanted in zip(got, expected, strict=True):
        assert_same_bits(own, wanted)


@each_norm
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"axis": 2}, "axis must be from -2 to 1"),
        (
            {"weight": np.ones(2)},
            r"weight must be a number, or have x's shape along axis -1, \(3,\)",
        ),
        ({"weight": np.ones((2, 3))}, "weight must be a number, or have"),
        ({"eps": -1e-5}, "eps must be finite and at least 0"),
        ({"eps": np.nan}, "eps must be finite and at least 0"),
        ({"eps": np.array([[1], [-1.0]])}, "eps must be finite and at least 0"),
        ({"eps": np.ones(3)}, "eps must be one number for each row"),
    ],
)
def test_bad_input_writes_nothing(name, arguments, message):
    x, out = np.ones((2, 3)), np.full((2, 3), 7.0)
    with pytest.raises(ValueError, match=f"^{message}"):
        getattr(numbact, name)(x, **arguments, out=out)
    with pytest.raises(ValueError, match=f"^{message}"):
        getattr(numbact, f"{name}_backward")(x, x, **arguments, out=out)
    assert_all(out, 7)


@on_each_target
@each_dtype
def test_an_entry_at_the_mean_gives_zero(dtype):
    x = np.array([[-7, 3, 13], [-4, 5, 14], [-12, -3, 6]], dtype)
    assert_all(numbact.layer_norm(x)[:, 1], 0)
