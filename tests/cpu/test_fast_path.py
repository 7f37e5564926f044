"""A call that finds a plan skips the checks. It must give the same results and the same errors."""

import sys
import weakref

import numpy as np
import pytest

import numbact
from numbact.cpu import plans
from numbact.dispatch import calls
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


X = normal((4, 6), np.float32)
FROZEN = np.broadcast_to(X.copy(), X.shape)


@pytest.mark.parametrize(
    "call",
    [
        lambda: numbact.relu(X),
        lambda: numbact.sigmoid(1.0),
        lambda: numbact.sigmoid(np.float32(1)),
        lambda: numbact.relu_backward(1, X[::2, ::-1]),
        lambda: numbact.reglu(X, X, out=X.copy()),
        lambda: numbact.softshrink(X, abs(X[0]), out=X.copy()),
        lambda: numbact.softmax(X, (0, 1), where=X > 0),
        lambda: numbact.prelu_backward(X, X, np.ones(6)),
        lambda: numbact.glu_backward(1.0, X.astype(">f8")),
        lambda: numbact.relu((memory := X.flatten())[1:], out=memory[:-1]),
    ],
)
def test_a_repeated_call_runs_in_compiled_code_alone(call, monkeypatch):
    expected = call()
    monkeypatch.delattr(calls, "submit")
    np.testing.assert_equal(call(), expected)


@pytest.mark.parametrize("order", "CF")
def test_one_plan_serves_contiguous_arrays_of_every_size(order):
    plans.PLANS.clear()
    for rows in (2, 3, 700, 30_000):
        x = np.asarray(normal((rows, 5), np.float32), order=order)
        got = numbact.softshrink_backward(2, x, abs(x).astype(float).round())
        assert_same_bits(got, np.float32(2) * (abs(x) > abs(x).round()))
        assert got.strides == x.strides
    assert len(plans.PLANS) == 1


def test_one_plan_serves_strided_vectors_of_every_length():
    plans.PLANS.clear()
    for length in (2, 3, 700, 130_000):
        x, memory = normal(3 * length, np.float32)[::-3], np.zeros((length, 2), np.float32)
        numbact.relu(x, out=memory[:, 0])
        assert_same_bits(memory, np.stack([np.maximum(x, 0), abs(0 * x)], 1))
    assert len(plans.PLANS) == 1


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        (lambda: numbact.softmax(X, 1), lambda: numbact.softmax(X, True)),
        (lambda: numbact.softmax(X, 1), lambda: numbact.softmax(X, 1.0)),
        (lambda: numbact.softmax(X, 1), lambda: numbact.softmax(X, 1 + 2**64)),
        (lambda: numbact.glu(X, 1), lambda: numbact.glu(X, (1,))),
        (lambda: numbact.softmax(X, where=True), lambda: numbact.softmax(X, where=1)),
        (lambda: numbact.relu(X, out=X.copy()), lambda: numbact.relu(X, out=FROZEN)),
        (lambda: numbact.relu(1.0, out=np.empty(())), lambda: numbact.relu(1.0, out=2.0)),
        (lambda: numbact.relu_backward(X, X), lambda: numbact.relu_backward(X.reshape(6, 4), X)),
        (lambda: numbact.relu_backward(1.0, X), lambda: numbact.relu_backward(X, 1.0)),
        (lambda: numbact.prelu(X[0], X[0], 0), lambda: numbact.prelu(X[0], X[0], 1)),
        (lambda: numbact.hardtanh(X, X, X), lambda: numbact.hardtanh(X, X, -X)),
        (lambda: numbact.elu(X, np.ones(1)), lambda: numbact.elu(X, np.full(1, np.nan))),
        (
            lambda: numbact.reglu_backward(X, X, X, out=(X.copy(), X.copy())),
            lambda: numbact.reglu_backward(X, X, X, out=(X.copy(),) * 2),
        ),
    ],
)
def test_a_wrong_call_never_finds_the_plan_of_a_right_one(right, wrong):
    right()
    with pytest.raises((TypeError, ValueError), match="must"):
        wrong()


def test_a_plan_for_one_overlap_serves_no_other():
    for length in (5, 9000):
        for shift in (0, length, 1, -1, 2):
            memory = normal(3 * length, np.float64)
            x, out = memory[length:][:length], memory[length + shift :][:length]
            expected = np.maximum(x, 0)
            assert_same_bits(numbact.relu(x, out=out), expected)


def test_integers_beyond_float64s_digits_round_once():
    x = np.ones(3, np.float32)
    for grad in (2**24 + 1, 2**53, 2**60 + 2**36, 2**60 + 2**36 + 1):
        assert_same_bits(numbact.relu_backward(grad, x), np.full(3, grad).astype(np.float32))


def test_ml_dtypes_is_imported_only_for_bfloat16():
    code = """
        import sys
        numbact.gelu(np.ones(8, np.float32)), numbact.softmax(np.ones(8)), numbact.relu([1, 2])
        print("ml_dtypes" in sys.modules, "bfloat16" in dir(numbact))
        from numbact import *
        print(bfloat16 is sys.modules["ml_dtypes"].bfloat16, relu(np.ones(1, "bfloat16")).dtype)
    """
    assert run_python(code).split() == ["False", "True", "True", "bfloat16"]
