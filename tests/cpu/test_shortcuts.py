"""The common calls skip the full checks. They must give the same results and the same errors."""

import sys
import weakref

import numpy as np
import pytest

import numbact
from tests.helpers import assert_same_bits, each_dtype, normal, run_python

# With the GIL held, with it released, and on several threads.
each_size = pytest.mark.parametrize("rows", [2, 500, 20_000])


@each_size
def test_no_reference_is_leaked_or_lost(rows):
    x, out = normal((rows, 8), np.float32), np.empty((rows, 8), np.float32)

    def counts_after(calls):
        for _ in range(calls):
            numbact.relu(x, out=out), numbact.relu_backward(x, x), numbact.relu(x[:, ::2])
        return [sys.getrefcount(each) for each in (x, out, x.dtype)], sys.getrefcount(None)

    (before, nones), (after, later_nones) = counts_after(1), counts_after(300)
    assert before == after
    assert abs(nones - later_nones) < 100
    result = weakref.ref(numbact.relu(x))
    assert result() is None


@each_size
def test_operands_in_different_orders_are_matched_by_index(rows):
    x, grad = normal((rows, 8), np.float32), normal((rows, 8), np.float32, seed=1)
    expected = np.where(x > 0, grad, np.float32(0))
    for orders in ("CCF", "CFC", "FCC", "FFC", "FFF"):
        own_grad, own_x, out = map(np.ndarray.copy, (grad, x, x), orders)
        assert_same_bits(numbact.relu_backward(own_grad, own_x), expected)
        assert_same_bits(numbact.relu_backward(own_grad, own_x, out=out), expected)


@each_size
def test_an_unfit_out_is_refused_and_left_alone(rows):
    x, frozen = np.ones((rows, 8), np.float32), np.zeros((rows, 8), np.float32)
    frozen.flags.writeable = False
    others = [np.zeros((8, rows), np.float32), np.zeros(x.size, np.float32)]
    others += [np.zeros(x.shape, dtype) for dtype in (np.int32, ">f4", np.float64)]
    for out in (frozen, *others, [0], 0):
        with pytest.raises((TypeError, ValueError), match="out must"):
            numbact.relu(x, out=out)
        assert not np.any(out)


def test_a_result_that_does_not_fit_is_a_memory_error():
    x = np.lib.stride_tricks.as_strided(np.ones(1, np.float32), (2**58,), (4,))  # never read
    with pytest.raises(MemoryError):
        numbact.relu(x)


@each_dtype
def test_prelu_with_one_weight_gives_the_bits_of_the_full_route(dtype):
    x, grad = normal((37, 1000), dtype), normal((37, 1000), dtype, seed=1)
    full = numbact.prelu_backward(grad, x, 0.25, out=np.empty_like(x))
    for got, expected in zip(numbact.prelu_backward(grad, x, 0.25), full, strict=True):
        assert type(got) is type(expected)
        assert_same_bits(got, expected)


def test_an_array_parameter_is_checked_on_every_call():
    x, lambd = np.float32([[3, -3]]), np.float32([1, 2])
    assert numbact.softshrink(x, lambd).tolist() == [[2, -1]]
    with pytest.raises(ValueError, match="lambd must broadcast"):
        numbact.softshrink(x, np.ones((2, 2), np.float32))
    lambd[1] = -1
    with pytest.raises(ValueError, match=r"lambd must be .* at index \[1\]"):
        numbact.softshrink(x, lambd)


def test_ml_dtypes_is_imported_only_for_bfloat16():
    code = """
        import sys
        numbact.gelu(np.ones(8, np.float32)), numbact.softmax(np.ones(8)), numbact.relu([1, 2])
        print("ml_dtypes" in sys.modules, "bfloat16" in dir(numbact))
        from numbact import *
        print(bfloat16 is sys.modules["ml_dtypes"].bfloat16, relu(np.ones(1, "bfloat16")).dtype)
    """
    assert run_python(code).split() == ["False", "True", "True", "bfloat16"]
