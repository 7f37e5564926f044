"""The gated functions, on both targets, against products of the activations."""

import tracemalloc
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import numbact
from devtools.calls import before_rounding
from devtools.cuda.machine import TARGETS
from devtools.ulps import compute_type, widened
from numbact.core.definition import Gate, of_kind
from tests.cuda.foreign import Mirror, mirrored
from tests.helpers import LENGTHS, assert_all, assert_same_bits, each_dtype, normal, runner_on
from tests.layouts import broadcast_source, dtypes, laid_out, shapes

ACTIVATIONS = {
    "swiglu": "silu",
    "reglu": "relu",
    "geglu": "gelu",
    "geglu_tanh": "gelu_tanh",
    "geglu_sigmoid": "gelu_sigmoid",
    "glu": "sigmoid",
}
each_target = pytest.mark.parametrize("on", TARGETS)


def gated(label, a, b, grad=None):
    """[y] or [da, db]."""
    name, *approximate = label.split("_")
    if name == "glu":
        x = np.concatenate([b, a], -1)
        return (
            [numbact.glu(x)]
            if grad is None
            else np.split(numbact.glu_backward(grad, x), 2, -1)[::-1]
        )
    if grad is None:
        return [getattr(numbact, name)(a, b, *approximate)]
    return getattr(numbact, f"{name}_backward")(grad, a, b, *approximate)


@np.errstate(all="ignore")
def products(label, a, b, grad=None, on="cpu"):
    dtype = a.dtype.newbyteorder("=")
    call = partial(before_rounding, ACTIVATIONS[label], dtype, run=runner_on(on))
    a, b = (each.astype(compute_type(dtype)) for each in (a, b))
    value = call(a)
    if grad is None:
        return [np.asarray(value * b).astype(dtype)]
    grad = np.asarray(grad).astype(a.dtype)
    return [
        np.asarray(each).astype(dtype) for each in (call(a, np.asarray(grad * b)), grad * value)
    ]


def assert_each(got, expected):
    for own, wanted in zip(got, expected, strict=True):
        assert_same_bits(own, wanted)


def test_every_gate_is_listed():
    assert set(ACTIVATIONS) == set(of_kind(Gate))


@each_dtype
@pytest.mark.parametrize("label", ACTIVATIONS)
def test_the_results_are_products_rounded_once(label, dtype):
    special = [0, -1, 2, -100, 6e4, np.inf, -np.inf, np.nan]
    wild = np.array(np.meshgrid(special, special, special)).reshape(3, -1).astype(dtype)
    for a, b, grad in [wild, *(normal((3, 2, length), dtype) for length in LENGTHS)]:
        for own in (None, grad):
            assert_each(gated(label, a, b, own), products(label, a, b, own))


@pytest.mark.slow
@each_dtype
def test_a_grad_of_another_type_is_converted_to_the_compute_type(dtype, target):
    a, b = normal((2, 1027), dtype)
    for grad in (0.1, normal(1027, np.float32, 1), normal(1027, np.float64, 1), np.arange(1027)):
        assert_each(gated("swiglu", a, b, grad), products("swiglu", a, b, grad, target))


@st.composite
def problems(draw):
    shape, dtype = draw(shapes), draw(dtypes)
    a, b = (draw(laid_out(normal(shape, dtype, seed), swappable=False)) for seed in (0, 1))
    grad = draw(st.none() | laid_out(normal(broadcast_source(draw, shape), dtype, 2), False))
    outs = [draw(laid_out(np.zeros(shape, dtype), False)) for _ in range(1 if grad is None else 2)]
    return a, b, grad, outs


def swiglu_into(on, outs, a, b, grad, memory=None):
    """On the device, views of `memory` stay views of one array."""
    places = (
        [] if on == "cpu" else [Mirror(each) for each in ([memory] if memory is not None else outs)]
    )

    def moved(array):
        own = [place for place in places if np.may_share_memory(place.host, array)]
        return own[0].of(array) if own else array if on == "cpu" else mirrored(array)

    if grad is None:
        numbact.swiglu(moved(a), moved(b), out=moved(outs[0]))
    else:
        numbact.swiglu_backward(moved(grad), moved(a), moved(b), out=tuple(map(moved, outs)))
    for place in places:
        place.fetch()


@pytest.mark.slow
@each_target
@settings(max_examples=60)
@given(problems())
def test_any_layout(on, problem):
    *operands, outs = problem
    swiglu_into(on, outs, *operands)
    assert_each(outs, products("swiglu", *operands, on))


@each_target
@pytest.mark.parametrize("shift", [0, 1, 40, 80])
def test_out_may_overlap_the_inputs(on, shift):
    memory, grad = normal(51 * 80, np.float32), normal((50, 40), np.float32, 1)
    a, b = np.split(memory[:4000].reshape(50, 80), 2, 1)
    outs = np.split(memory[shift:][:4000].reshape(50, 80), 2, 1)
    expected = products("swiglu", a, b, grad)
    swiglu_into(on, outs, a, b, grad, memory)
    assert_each(outs, expected)


@each_target
@pytest.mark.parametrize("axis", [0, 1, 2, -2])
@pytest.mark.parametrize("order", "CF")
def test_glu_along_any_axis(on, axis, order):
    x = normal((4, 6, 40), np.float32).copy(order)
    b, a = np.split(x, 2, axis)
    grad = normal(a.shape, np.float32, 1)
    assert_each([runner_on(on, numbact.glu)(x, axis)], products("glu", a, b))
    dx = runner_on(on, numbact.glu_backward)(grad, x, axis)
    assert_each(np.split(dx, 2, axis)[::-1], products("glu", a, b, grad))


def test_the_halves_of_one_array_need_no_temporary():
    x, grad = normal((2, 100, 2000), np.float32), normal((2, 100, 1000), np.float32)
    a, b = np.split(x, 2, -1)

    def run():
        numbact.swiglu(a, b, out=grad)
        numbact.swiglu_backward(grad, a, b, out=(a, b))
        numbact.glu_backward(grad, x, out=x)

    run()
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000


def test_numbers_and_lists():
    assert type(numbact.reglu(2, 3.0)) is np.float64
    assert numbact.reglu_backward(2, 3, 5) == (10, 6)
    assert_all(widened(numbact.glu([[2, 0]])), [[1]])
    assert numbact.glu(np.empty((3, 0))).shape == (3, 0)


X = np.ones((2, 3))


@pytest.mark.usefixtures("target")
@pytest.mark.parametrize(
    ("name", "arguments", "error", "message"),
    [
        ("swiglu", (X, X[0]), ValueError, r"b must have a's shape, \(2, 3\); got shape \(3,\)"),
        ("reglu", (X, X.astype("f4")), TypeError, "b must have a's dtype, float64; got float32"),
        ("geglu", (X, X, "erf"), ValueError, "approximate must be one of"),
        ("swiglu", (X.astype("c8"), X), TypeError, "a must hold"),
        ("swiglu_backward", (X.T, X, X), ValueError, "grad must broadcast"),
        ("swiglu_backward", (None, X, X), TypeError, "grad must hold"),
        ("glu", (X,), ValueError, r"x must have an even length along axis -1; got shape \(2, 3\)"),
        ("glu", (X, 2), ValueError, "axis must be from -2 to 1; got 2"),
        ("glu", (X, (0,)), TypeError, "axis must be an integer"),
        ("glu", (np.ones(()),), ValueError, "axis must be one that x has"),
        (
            "glu_backward",
            (X, X, 0),
            ValueError,
            r"grad must broadcast to the result's shape \(1, 3",
        ),
    ],
)
def test_bad_input(name, arguments, error, message):
    with pytest.raises(error, match=f"^{message}"):
        getattr(numbact, name)(*arguments)


def test_a_bad_pair_of_outs_is_refused_before_anything_is_written():
    good = np.zeros((2, 3))
    for out, error, message in [
        (good, TypeError, "out must be a pair"),
        ((good,), TypeError, "out must be a pair"),
        ((good, good[::-1]), ValueError, "out must be two arrays that do not overlap"),
        ((good, np.zeros(3)), ValueError, r"out\[1\] must have the result's shape"),
    ]:
        with pytest.raises(error, match=f"^{message}"):
            numbact.swiglu_backward(X, X, X, out=out)
    assert_all(good, 0)
