"""On large arrays the tape runs kernels in NumPy's place."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import numbact
from numbact.autograd.kernels import LARGE
from numbact.autograd.operations.derivatives import DERIVATIVES
from tests.helpers import assert_same_bits, normal, random_bits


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


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("ufunc", [u for u in DERIVATIVES if u.nin == 1], ids=lambda u: u.__name__)
def test_a_ufunc_of_a_large_array_has_numpys_bits(ufunc, dtype):
    x = np.append(normal(3 * LARGE + 1, dtype), random_bits(LARGE, dtype))
    misaligned = np.frombuffer(b"." + x.tobytes(), dtype, offset=1)
    for own in x, x[3:].reshape(2, -1), x[::-1], misaligned:
        with np.errstate(all="ignore"):
            assert_same_bits(numbact.vjp(ufunc, own)[0], ufunc(own))


@pytest.mark.parametrize("argnums", [(0,), (1,), (0, 1)])
@pytest.mark.parametrize("shapes", [((3, LARGE), (LARGE,)), ((3, 1), (3, LARGE))])
def test_a_large_difference_gives_each_operand_its_sign(shapes, argnums):
    operands, g = [np.ones(shape) for shape in shapes], np.arange(3.0 * LARGE).reshape(3, -1)
    found = numbact.grad(lambda a, b: ((a - b) * g).sum(), argnums)(*operands)
    sums = {g.shape: g, (LARGE,): g.sum(0), (3, 1): g.sum(1, keepdims=True)}
    for position, gradient in zip(argnums, found, strict=True):
        assert_array_equal(gradient, (1, -1)[position] * sums[shapes[position]])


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
