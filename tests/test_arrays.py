"""Types, shapes, strides and aliasing."""

import inspect
import pickle
import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import numbact
from devtools.calls import call
from devtools.reference import REFERENCES
from devtools.ulps import compute_type
from numbact.core.definition import REGISTRY
from tests.helpers import (
    DTYPES,
    assert_all,
    assert_same_bits,
    each_activation,
    each_dtype,
    each_pass,
    normal,
)
from tests.layouts import broadcast_source, dtypes, laid_out, shapes

# One computed in every dtype and one that may be tabled, each with a parameter.
labels = st.sampled_from(["softshrink", "elu"])


@settings(max_examples=400)
@given(st.data(), labels, dtypes, shapes, st.booleans(), st.booleans())
def test_any_layout_gives_the_contiguous_bits(data, label, dtype, shape, is_backward, has_out):
    x, grad, flat_grad = normal(shape, dtype), None, None
    if is_backward:
        grad = normal(broadcast_source(data.draw, shape), data.draw(dtypes), seed=1)
        flat_grad = np.broadcast_to(grad, shape).astype(compute_type(dtype)).ravel()
        grad = data.draw(laid_out(grad))
    expected = call(label, x.ravel(), flat_grad).reshape(shape)
    out = data.draw(laid_out(np.zeros_like(x), swappable=False)) if has_out else None
    got = call(label, data.draw(laid_out(x)), grad, out=out)
    assert_same_bits(got, expected)
    assert got is out or not has_out


@settings(max_examples=150)
@given(st.data(), labels, dtypes, shapes, st.booleans())
def test_an_array_parameter_acts_element_by_element(data, label, dtype, shape, is_backward):
    (name,), x = REFERENCES[label].parameters, normal(shape, dtype)
    grad = normal(shape, dtype, seed=1) if is_backward else None
    choice = normal(broadcast_source(data.draw, shape), np.float64, seed=2) > 0
    expected = np.where(
        choice, call(label, x, grad, **{name: 0.3}), call(label, x, grad, **{name: 2})
    )
    parameter = data.draw(laid_out(np.where(choice, 0.3, 2)))
    assert_same_bits(call(label, data.draw(laid_out(x)), grad, **{name: parameter}), expected)


@settings(max_examples=300)
@given(st.data(), dtypes, st.sampled_from([1, 9, 300, 70_001]), st.booleans(), st.booleans())
def test_overlap_is_as_if_there_were_none(data, dtype, length, is_backward, has_array):
    memory = abs(normal(2 * length + 3, dtype))

    def view():
        start, step = data.draw(st.integers(0, 3)), data.draw(st.sampled_from([1, 1, 2]))
        return memory[start::step][:length][:: data.draw(st.sampled_from([1, 1, -1]))]

    x, out, grad = view(), view(), view() if is_backward else None
    lambd = view() if has_array else 0.5
    expected = call("softshrink", x.copy(), grad if grad is None else grad.copy(), lambd=lambd)
    assert_same_bits(call("softshrink", x, grad, lambd=lambd, out=out), expected)


@pytest.mark.parametrize("side", [5, 400])
def test_out_may_be_the_transpose_or_hold_a_broadcast_grad(side):
    x = normal((side, side), np.float32)
    expected = numbact.elu(x)
    assert_same_bits(numbact.elu(x, out=x.T), expected)
    expected = numbact.elu_backward(x[0].copy(), x)
    assert_same_bits(numbact.elu_backward(x[0], x, out=x), expected)


@pytest.mark.parametrize("length", [9, 70_001])
@pytest.mark.parametrize("step", [2, -1])
@pytest.mark.parametrize("has_array", [False, True])
def test_contiguous_inputs_with_a_strided_out(length, step, has_array):
    x, memory = normal(length, np.float32), np.zeros(4 * length, np.float32)
    expected = memory.copy()
    expected[length : 3 * length][::step][:length] = np.maximum(x, 0)
    out = memory[length : 3 * length][::step][:length]
    numbact.clamp(x, np.zeros_like(x) if has_array else 0, out=out)
    assert_all(memory, expected)
    numbact.relu(x, out=out)
    assert_all(memory, expected)


def test_out_may_overlap_a_grad_of_another_width():
    x, grad = normal(70_001, np.float16), normal(70_001, np.float32)
    expected = numbact.elu_backward(grad, x)
    assert_same_bits(numbact.elu_backward(grad, x, out=grad.view(np.float16)[: x.size]), expected)


@pytest.mark.parametrize(
    "x",
    [
        np.array([-2, 0, 1], np.int8),
        np.array([2**63, 0], np.uint64),
        np.arange(-300, 300, dtype=">i4")[::2],
        np.array([[True], [False]]),
        [[-1, 2.5]],
        (np.float32(0.1), np.float32(1)),
        [10**30, Fraction(1, 3)],
        range(3),
        [],
    ],
    ids=lambda x: repr(x)[:30],
)
def test_integers_booleans_and_lists_compute_in_float64(x):
    wide = np.array(x, np.float64)
    assert_same_bits(numbact.elu(x), numbact.elu(wide))
    assert_same_bits(numbact.elu_backward(x, x), numbact.elu_backward(wide, wide))


@pytest.mark.parametrize(
    ("x", "kind"),
    [(2, np.float64), (2.0, np.float64), (np.array(2), np.float64), (np.int8(2), np.float64)]
    + [(dtype(2), dtype) for dtype in DTYPES],
)
def test_a_scalar_gives_a_numpy_scalar(x, kind):
    for result in (numbact.relu(x), numbact.relu_backward(2, x)):
        assert (type(result), result) == (kind, 2)


@each_dtype
def test_neither_grad_nor_a_parameter_changes_the_dtype(dtype):
    x = normal(5, dtype)
    assert numbact.elu_backward(np.ones(5), x, np.ones(5)).dtype == dtype
    assert numbact.elu(x, np.float64(2)).dtype == dtype


def test_parameters_are_rounded_to_the_compute_type():
    assert numbact.hardshrink(np.float32([0.1]), 0.1) == 0
    assert numbact.hardshrink(np.float32([0.1, 0.1]), np.array([0.1, 0.1])).tolist() == [0, 0]
    assert_all(numbact.clamp(np.float32([1, np.inf]), max=1e300), [1, np.inf])


def test_the_sign_of_a_zero_parameter_does_not_depend_on_earlier_calls():
    x = np.float32([-1, -2])
    results = [numbact.threshold(x, 0, zero) for zero in (-0.0, 0.0, np.array([-0.0, -0.0]))]
    for result in results[1:]:
        assert_same_bits(result, results[0])


def test_a_parameter_changed_in_place_is_seen():
    lambd = np.array(1.0)
    assert numbact.softshrink(np.array([3.0]), lambd) == 2
    lambd[...] = 2
    assert numbact.softshrink(np.array([3.0]), lambd) == 1


@each_pass
def test_the_order_of_axes_is_kept(is_backward):
    for x in (normal((30, 40), np.float32).T, normal((4, 5, 6), np.float32).transpose(1, 2, 0)):
        assert call("elu", x, np.ones(x.shape) if is_backward else None).strides == x.strides


def test_a_broadcast_input_gives_a_c_ordered_result():
    assert numbact.relu(np.broadcast_to(np.ones(3), (4, 3))).flags.c_contiguous


def test_read_only_inputs_and_memory_maps(tmp_path):
    x = normal(1000, np.float32)
    x.tofile(tmp_path / "x")
    out = np.memmap(tmp_path / "y", np.float32, "w+", shape=x.shape)
    assert numbact.elu(np.memmap(tmp_path / "x", np.float32, "r"), out=out) is out
    assert_same_bits(out, numbact.elu(x))


@pytest.mark.slow
def test_more_than_2_to_the_31_elements():
    x = np.zeros(2**31 + 77, numbact.bfloat16)
    places = [0, 2**31 - 1, 2**31, x.size - 1]
    x[places] = 3
    numbact.hardsigmoid(x, out=x)
    assert_all(x[places], 1)
    assert_all(x[1 :: 2**20 + 1], 0.5)
    assert_all(x[-76:-1], 0.5)


@each_dtype
@pytest.mark.parametrize("order", "CF")
def test_contiguous_calls_allocate_only_the_result(dtype, order):
    x = np.asarray(normal((2048, 2048), dtype), order=order)
    out, slack = np.empty_like(x), 1 << 16
    for run, allowed in [
        (lambda: numbact.elu(x), x.nbytes + slack),
        (lambda: numbact.elu_backward(x, x), x.nbytes + slack),
        (lambda: numbact.prelu_backward(x, x, 0.25), x.nbytes + slack),
        (lambda: numbact.elu(x, out=out), slack),
        (lambda: numbact.elu_backward(out, x, out=out), slack),
        (lambda: numbact.elu_backward(1.0, out, out=out), 32 * slack),
        (lambda: numbact.elu(x, x, out=out), 32 * slack),
    ]:
        run()
        tracemalloc.start()
        run()
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert peak < allowed


@each_activation
def test_the_public_pair(label):
    activation = REGISTRY[label]
    names = activation.name, f"{activation.name}_backward"
    assert set(names) <= set(numbact.__all__)
    forward, backward = (getattr(numbact, name) for name in names)
    for function in (forward, backward):
        assert pickle.loads(pickle.dumps(function)) is function
    arguments = inspect.signature(forward).parameters
    grad, *rest = inspect.signature(backward).parameters.values()
    assert (grad.name, rest) == ("grad", list(arguments.values()))
    assert arguments["out"].kind is inspect.Parameter.KEYWORD_ONLY
    for parameter in activation.parameters:
        if parameter.example is None:
            default = arguments[parameter.name].default
            expected = REFERENCES[label].parameters[parameter.name]
            assert expected in (default, parameter.if_none if default is None else default)
