"""Types, shapes, strides and aliasing on the device."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import numbact
from devtools.calls import call
from devtools.cuda.machine import EMULATOR
from devtools.row_reference import wider_than
from devtools.ulps import widened
from numbact.cuda.transfer import run_on_device, to_device, to_host
from tests.cuda.foreign import Foreign, Mirror, mirrored
from tests.helpers import LENGTHS, assert_all, assert_same_bits, each_dtype, normal
from tests.layouts import broadcast_source, dtypes, laid_out, shapes

pytestmark = pytest.mark.slow


@settings(max_examples=400)
@given(st.data(), dtypes, shapes, st.booleans(), st.booleans(), st.booleans())
def test_any_layout_gives_the_bits_of_the_cpu(data, dtype, shape, is_backward, has_array, has_out):
    def operand(seed):
        return normal(broadcast_source(data.draw, shape), data.draw(dtypes), seed)

    x = data.draw(laid_out(normal(shape, dtype)))
    grad = data.draw(laid_out(operand(1))) if is_backward else None
    lambd = data.draw(laid_out(np.asarray(abs(operand(2))))) if has_array else 0.5
    expected = np.asarray(call("softshrink", x, grad, lambd=lambd))
    operands = {"x": mirrored(x), "grad": mirrored(grad), "lambd": mirrored(lambd)}
    if not has_out:
        assert_same_bits(to_host(call("softshrink", **operands)), expected)
        return
    out = data.draw(laid_out(np.zeros_like(expected), swappable=False))
    mirror = Mirror(out)
    assert call("softshrink", **operands, out=(given_out := mirror.of(out))) is given_out
    mirror.fetch()
    assert_same_bits(out, expected)
    out[...] = 0
    assert not mirror.host.any()  # nothing between the elements was written


@settings(max_examples=200)
@given(st.data(), dtypes, st.sampled_from([1, 9, 300, 7001]), st.booleans(), st.booleans())
def test_overlap_is_as_if_there_were_none(data, dtype, length, is_backward, has_array):
    memory = abs(normal(2 * length + 9, dtype))
    mirror = Mirror(memory)

    def view():
        start, step = data.draw(st.sampled_from([0, 1, 8])), data.draw(st.sampled_from([1, 1, 2]))
        return memory[start::step][:length][:: data.draw(st.sampled_from([1, 1, -1]))]

    out, inputs = view(), {"x": view()}
    inputs |= ({"grad": view()} if is_backward else {}) | ({"lambd": view()} if has_array else {})
    expected = call("softshrink", **inputs)
    call(
        "softshrink", **{name: mirror.of(each) for name, each in inputs.items()}, out=mirror.of(out)
    )
    mirror.fetch()
    assert_same_bits(out, expected)


@each_dtype
def test_every_length_and_a_number_as_grad(dtype):
    for length in [0, *LENGTHS, 2047, 2048, 2049]:
        x = normal(length, dtype)
        for grad in (None, x, 0.1, np.float16(3), True):
            assert_same_bits(run_on_device(call)("elu", x, grad), call("elu", x, grad))


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", ">u2", "i4", "u4", ">i8", "u8"])
def test_integers_compute_in_float64(dtype):
    x = np.array([0, 1, -2, 100, -(2**40), 2**62 + 1]).astype(dtype)
    assert_same_bits(to_host(numbact.elu(mirrored(x))), numbact.elu(x))
    narrow = np.ones(6, np.float32)
    got = numbact.elu_backward(mirrored(x), to_device(narrow))
    assert_same_bits(to_host(got), numbact.elu_backward(x, narrow))


def test_more_axes_than_a_kernel_follows():
    x = normal((3, 4, 3, 5, 3, 4, 3), np.float32)[(slice(1, None),) * 7]
    assert_same_bits(to_host(numbact.elu(mirrored(x))), numbact.elu(x))


def test_the_order_of_axes_is_kept():
    x = normal((3, 4, 5), np.float32)
    for view in (x, x.T, x.transpose(1, 0, 2), x.T[::2], np.broadcast_to(x[0, 0], x.shape)):
        assert numbact.relu(mirrored(view)).strides == numbact.relu(view).strides


def test_a_numba_array_that_repeats_its_elements(cuda):
    x = np.broadcast_to(np.float32([-1, 2, 3]), (4, 3))
    assert_same_bits(to_host(numbact.relu(cuda.to_device(x))), numbact.relu(x))


@pytest.mark.emulated
def test_contiguous_calls_are_one_launch_that_allocates_only_the_result(emulator):
    x = mirrored(normal((64, 33, 8), np.float16).transpose(2, 0, 1))
    y = numbact.elu(x)
    before = set(emulator.allocations)
    numbact.elu_backward(y, x, out=y)
    assert not set(emulator.allocations) - before
    assert [(each.kernel, each.blocks) for each in emulator.launches] == [
        ("elu_float16_dense", 9),
        ("elu_backward_float16_dense", 9),
    ]


@pytest.mark.parametrize(("offset", "step"), [(0, 1), (1, 1), (0, 2)])
def test_more_than_2_to_the_32_elements(cuda, monkeypatch, offset, step):
    if EMULATOR:  # its memory is only reserved, and only the blocks at both ends are run
        monkeypatch.setattr(EMULATOR, "chosen_blocks", lambda n: [range(2), range(n - 2, n)])
    rows, columns = 2**16 + 1, 2**16 + 3
    # With a step, each row is followed by a gap, so that an index must be divided.
    pitch = columns + step - 1
    memory = cuda.device_array(offset + rows * pitch - (step - 1), np.uint16)
    ends = [memory[offset : offset + 100], memory[memory.size - 100 :]]
    for end in ends:
        end.copy_to_device(np.full(100, 3, numbact.bfloat16).view(np.uint16))
    address = memory.__cuda_array_interface__["data"][0] + 2 * offset
    layout = {"shape": (rows, columns), "strides": (2 * pitch, 2), "data": (address, False)}
    x = Foreign(memory, numbact.bfloat16, **layout)
    numbact.hardsigmoid(x, out=x)
    for end in ends:
        assert_all(end.copy_to_host().view(numbact.bfloat16), 1)


def assert_right_dweight(grad, x, weight):
    got = to_host(numbact.prelu_backward(*map(mirrored, (grad, x, weight)))[1])
    again = to_host(numbact.prelu_backward(*map(mirrored, (grad, x, weight)))[1])
    assert (got.shape, got.dtype, got.tobytes()) == (
        np.shape(weight),
        x.dtype.type,
        again.tobytes(),
    )
    terms = (widened(grad) * np.minimum(widened(x), 0)).astype(wider_than(x.dtype))
    lengths = (1,) * (x.ndim - got.ndim) + got.shape
    axes = tuple(axis for axis, length in enumerate(lengths) if length == 1)
    exact, size = (each.sum(axes).reshape(got.shape) for each in (terms, abs(terms)))
    epsilon, own = 2.0 ** (-52 if got.itemsize == 8 else -23), ml_dtypes.finfo(got.dtype)
    rounding = float(own.smallest_subnormal) + float(own.eps) / 2 * abs(exact)
    assert (abs(widened(got) - exact) <= 3 * epsilon * size + rounding).all()


@settings(max_examples=150)
@given(st.data(), dtypes, shapes)
def test_the_weights_gradient_in_any_layout(data, dtype, shape):
    # Small enough that no sum overflows float16.
    x = data.draw(laid_out(np.asarray(normal(shape, np.float64) / 64).astype(dtype)))
    grad = data.draw(laid_out(normal(broadcast_source(data.draw, shape), data.draw(dtypes), 1)))
    own = broadcast_source(data.draw, shape)
    weight = np.ones((1,) * (len(shape) - len(own)) + own if len(own) == 1 else own, dtype)
    assert_right_dweight(grad, x, weight if len(shape) != 1 else 0.25)


def test_the_weights_gradient_over_many_terms_and_many_axes():
    assert_right_dweight(0.1, -abs(normal(3_000_000, np.float32)), 0.25)
    x = normal((2, 3) * 5, np.float32)
    assert_right_dweight(x[0], x, np.ones((2, 1) * 5, np.float32))


def test_the_weights_gradient_comes_before_x_is_overwritten_and_keeps_infinity():
    x = to_device(np.array([[-1, -np.inf, np.nan, 5], [-2, -1, -1, 6]]))
    grad, weight = to_device(np.array([1, 1, 1, np.inf])), to_device(np.ones(4))
    dx, dweight = numbact.prelu_backward(grad, x, weight, out=x)
    assert dx is x
    assert_all(to_host(dweight), [-3, -np.inf, np.nan, 0])
