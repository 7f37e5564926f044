"""Softmax and its kin, on both targets."""

import tracemalloc

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import numbact
from devtools.calls import call_row
from devtools.cuda.machine import TARGETS
from devtools.row_reference import NAMES, assert_row_accuracy, exact
from devtools.ulps import widened
from numbact.core.definition import RowFunction, of_kind
from tests.cuda.foreign import Mirror, mirrored
from tests.helpers import (
    assert_all,
    assert_same_bits,
    each_dtype,
    each_pass,
    each_row_function,
    normal,
    runner_on,
)
from tests.layouts import broadcast_source, dtypes, laid_out

on_each_target = pytest.mark.usefixtures("target")
INF, NAN = np.inf, np.nan


def grad_for(name, x, axis):
    return normal(
        np.sum(np.ones(x.shape), axis).shape if name == "logsumexp" else x.shape, x.dtype, 1
    )


def check(name, x, is_backward, axis=-1, **mask):
    grad = grad_for(name, x, axis) if is_backward else None
    got = call_row(name, x, grad, axis=axis, **mask)
    assert got.dtype == x.dtype
    assert_row_accuracy(name, got, x, grad, axis, **mask)


def test_every_row_function_has_a_reference():
    in_mpmath = {"cross_entropy", "layer_norm", "rms_norm", "sparsemax"}
    assert {*NAMES, *in_mpmath} == set(of_kind(RowFunction))


@each_row_function
def test_the_reference_against_mpmath(name):
    x, grad = np.array([0.3, -2.0, 1.7]), np.array([0.5, -1.0, 2.0])

    def outputs(*row):
        total = sum(mpmath.exp(-each if name == "softmin" else each) for each in row)
        return {
            "softmax": [mpmath.exp(each) / total for each in row],
            "softmin": [mpmath.exp(-each) / total for each in row],
            "log_softmax": [each - mpmath.log(total) for each in row],
            "logsumexp": [mpmath.log(total)],
        }[name]

    def loss(*row):
        return mpmath.fdot(grad[: len(outputs(*row))], outputs(*row))

    slopes = [mpmath.diff(loss, x, orders) for orders in np.eye(3, dtype=int).tolist()]
    for own, expected in ((None, outputs(*x)), (grad[: len(outputs(*x))], slopes)):
        got = exact(name, x, own, -1, True)[0].astype(float)
        np.testing.assert_allclose(got, np.array(expected, float), 1e-14)


@pytest.mark.slow
@on_each_target
@each_pass
@each_dtype
@each_row_function
@pytest.mark.sweep
def test_accuracy_for_each_length_and_axis(name, dtype, is_backward):
    for length in (1, 2, 10, 31, 32, 33, 63, 64, 257, 1024, 1025, 2500):
        for rows in (1, 35):
            x = (4 * widened(normal((rows, length), dtype))).astype(dtype)
            check(name, x, is_backward)
            check(name, x.T.copy(), is_backward, axis=0)
            check(name, x, is_backward, where=normal(x.shape, np.float32, 2) > -2)


@pytest.mark.slow
@each_pass
@each_dtype
@each_row_function
@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((3, 50_000), 1),
        ((2, 300_001), 1),
        ((9000, 40), 0),
        ((2100, 1100), 0),
        ((40, 9, 70), (0, 2)),
    ],
)
def test_rows_of_several_tiles_whatever_the_threads(name, dtype, is_backward, shape, axis):
    x, where = normal(shape, dtype), normal(shape[-1], np.float32) > -3
    grad = grad_for(name, x, axis) if is_backward else None
    got = call_row(name, x, grad, axis=axis, where=where)
    assert_row_accuracy(name, got, x, grad, axis, where)
    for threads in (1, 5):
        numbact.set_num_threads(threads)
        assert call_row(name, x, grad, axis=axis, where=where).tobytes() == got.tobytes()


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("small", [-0.35, -11.2, -17.3])
@pytest.mark.parametrize(("shape", "axis"), [((10**7,), 0), ((600_000, 16), 0), ((30_000, 300), 0)])
def test_long_sums_of_equal_terms_keep_their_digits(dtype, small, shape, axis):
    x = np.full(shape, small, dtype)
    x[0] = 0
    rest = (shape[0] - 1) * mpmath.exp(float(x[1].flat[0]))
    log, eps = mpmath.log1p(rest), np.finfo(dtype).eps
    for on in TARGETS if small == -0.35 else ["cpu"]:
        assert abs(runner_on(on, numbact.softmax)(x, axis).flat[0] * (1 + rest) - 1) < 4 * eps
        assert abs(float(runner_on(on, numbact.logsumexp)(x, axis).flat[0]) / log - 1) < 4 * eps


@on_each_target
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@each_pass
@each_row_function
def test_tails_and_huge_entries(name, dtype, is_backward):
    info = np.finfo(dtype)
    reach = -float(np.log(info.smallest_subnormal)) + 20
    tails = np.stack([np.full(400, 0.3), np.linspace(-reach, 0, 400)], 1).astype(dtype)
    for x in (tails, -tails, tails + dtype(1e8), np.array([[info.max, info.max / 2, 0]], dtype)):
        got = call_row(name, x, np.ones((), dtype) if is_backward else None)
        assert_row_accuracy(name, got, x, 1 if is_backward else None)


@on_each_target
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_distance_from_a_maximum_of_any_size_is_not_rounded(dtype):
    rng, reach = np.random.default_rng(0), -np.log(np.finfo(dtype).tiny)
    sizes = np.concatenate([2.0 ** rng.uniform(-30, 36, 20_000), rng.uniform(0, 3 * reach, 20_000)])
    largest = (sizes * rng.choice([-1, 1], sizes.size)).astype(dtype)
    x = np.stack([largest, largest - rng.uniform(0, reach, sizes.size).astype(dtype) / 1.01], 1)
    x[::2, 1] = np.minimum(np.nextafter(x[::2, 1], dtype(0)), largest[::2])
    assert_row_accuracy("logsumexp", call_row("logsumexp", x, np.ones((), dtype)), x, 1)


@pytest.mark.slow
def test_wide_columns_give_what_rows_do():
    x, grad = (normal((301, 130), np.float64, seed) for seed in range(2))
    x[3] += 1e6
    x[4] *= 1e200
    x[5, 7], x[-1, -1] = NAN, 40
    weight, classes, keep = normal(130, np.float64, 2), np.arange(301) % 130, grad > -1
    finite = np.nan_to_num(x)
    for name, arguments, masks in [
        ("layer_norm", [x, weight, weight], {}),
        ("layer_norm_backward", [grad, finite, weight, weight], {}),
        ("rms_norm_backward", [grad, finite, weight], {}),
        ("sparsemax_backward", [grad, x], {"where": keep}),
        ("cross_entropy_backward", [1.0, x, classes], {}),
        ("cross_entropy_backward", [1.0, x, abs(grad)], {}),
    ]:
        function = getattr(numbact, name)
        turned = [each.T.copy() if np.ndim(each) else each for each in arguments]
        got = function(*turned, axis=0, **{key: own.T.copy() for key, own in masks.items()})
        expected = function(*arguments, axis=1, **masks)
        pairs = zip(got, expected, strict=True) if type(got) is tuple else [(got, expected)]
        for own, wanted in pairs:
            np.testing.assert_allclose(own.T, wanted, 1e-13, 1e-13, err_msg=name)


@each_pass
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("length", [17, 100])
def test_a_short_row_has_the_same_bits_alone_and_among_others(length, dtype, is_backward):
    """Whole vectors of rows are folded together, and the rest one by one."""
    x = normal((39, length), dtype)
    grad = normal(x.shape, dtype, 1) if is_backward else None
    alone = [call_row("softmax", x[n], grad[n] if is_backward else None) for n in range(len(x))]
    assert_same_bits(call_row("softmax", x, grad), np.stack(alone))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize(("shape", "axis"), [((300, 301), 0), ((2000, 20), 0), ((2, 140_001), 1)])
def test_long_rows_have_the_same_bits_wherever_they_are_written(name, shape, axis):
    """A result of its own holds the exponentials for a while, and one that is an operand cannot."""
    x, grad = normal(shape, np.float32), normal(shape, np.float32, 1)
    for suffix, operands in [("", [x]), ("_backward", [grad, x])]:
        function = getattr(numbact, name + suffix)
        expected = function(*operands, axis)
        for place in range(len(operands) + 1):
            arrays = [each.copy() for each in (*operands, x)]
            assert_same_bits(function(*arrays[:-1], axis, out=arrays[place]), expected)


@on_each_target
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_the_winning_entry_keeps_its_gradient(name):
    got = call_row(name, np.float32([30, 0]), np.float32([1, 0]))
    np.testing.assert_allclose(got, [np.exp(-30), -np.exp(-30)], 4e-7)


@on_each_target
@each_dtype
@pytest.mark.parametrize(
    ("row", "total", "slope"),
    [
        ([0, NAN, 1], NAN, NAN),
        ([INF, -NAN, 1], NAN, NAN),
        ([-INF, NAN, -INF], NAN, NAN),
        ([0, INF, 1], INF, NAN),
        ([INF, INF, -INF], INF, NAN),
        ([-INF, -INF, -INF], -INF, 0),
    ],
)
def test_rows_without_a_softmax(dtype, row, total, slope):
    for repeats, rows in [(1, 1), (1, 20), (100, 2)]:
        x = np.tile(row, (rows, repeats)).astype(dtype)
        for name, operand in (("softmax", x), ("softmin", -x), ("log_softmax", x)):
            assert_all(call_row(name, operand), NAN)
            assert_all(call_row(name, operand, 1), NAN)
        assert_all(numbact.logsumexp(x), total)
        assert_all(numbact.logsumexp_backward(1, x), slope)


@on_each_target
@each_dtype
@each_row_function
def test_entries_left_out_take_no_part(name, dtype):
    where = np.array([[True, False, True, False], [False] * 4, [False, False, True, False]] * 5)
    x, grad = normal(where.shape, dtype), grad_for(name, np.empty(where.shape, dtype), -1)
    y, dx = call_row(name, x, where=where), call_row(name, x, grad, where=where)
    if name == "logsumexp":
        assert_all(y[1], -INF)
    else:
        assert_all(y[~where], -INF if name == "log_softmax" else 0)
    assert_all(dx[~where], 0)
    for wild in (NAN, INF, -INF):
        x[~where], grad[1 if name == "logsumexp" else ~where] = wild, wild
        assert_same_bits(call_row(name, x, where=where), y)
        assert_same_bits(call_row(name, x, grad, where=where), dx)


@on_each_target
@each_row_function
@pytest.mark.parametrize(("shape", "axis"), [((3, 0), 1), ((0, 3), 1), ((0,), 0), ((2, 0), None)])
def test_empty_arrays(name, shape, axis):
    x = np.empty(shape, np.float32)
    expected = x if name != "logsumexp" else np.full_like(x.sum(axis), -INF)
    assert_same_bits(call_row(name, x, axis=axis), expected)
    assert call_row(name, x, 1, axis=axis).shape == shape


def test_numbers_lists_and_keepdims():
    assert (numbact.softmax(3), numbact.logsumexp(3.0, None), numbact.log_softmax(3)) == (1, 3, 0)
    assert type(numbact.logsumexp([0, 0])) is type(numbact.softmax(np.array(1.0))) is np.float64
    x = np.zeros((2, 3, 4), np.int8)
    assert numbact.logsumexp(x, (0, -1), keepdims=True).shape == (1, 3, 1)
    assert_all(numbact.logsumexp(x, ()), x)
    dx = numbact.logsumexp_backward([[4], [8], [12]], x, (0, 2), keepdims=True)
    assert_all(dx, np.broadcast_to([[0.5], [1], [1.5]], x.shape))
    assert numbact.softmax(np.ones((3, 4), order="F")).flags.f_contiguous


@st.composite
def problems(draw):
    shape = tuple(draw(st.lists(st.sampled_from([1, 2, 3, 13, 70]), min_size=1, max_size=3)))
    shape = draw(st.sampled_from([shape] * 4 + [(2, 3, 2, 2, 3, 2)]))
    axis = tuple(draw(st.permutations(range(len(shape))))[: draw(st.integers(1, len(shape)))])
    name, dtype = draw(st.sampled_from(NAMES)), draw(dtypes)
    x, where = draw(laid_out(normal(shape, dtype))), None
    result = tuple(1 if name == "logsumexp" and a in axis else n for a, n in enumerate(shape))
    grad = None
    if draw(st.booleans()):
        grad_dtype = draw(st.sampled_from([dtype, np.float32]))
        grad = draw(laid_out(normal(broadcast_source(draw, result), grad_dtype, 1)))
        grad = grad.reshape((1,) * (x.ndim - grad.ndim) + grad.shape)
    if draw(st.booleans()):
        where = draw(laid_out(np.asarray(normal(broadcast_source(draw, shape), float, 2) > -2)))
    out = draw(laid_out(np.zeros(result if grad is None else shape, dtype), swappable=False))
    return name, x, grad, axis, where, out


@pytest.mark.slow
@pytest.mark.parametrize("on", TARGETS)
@settings(max_examples=150)
@given(problems())
def test_any_layout(on, problem):
    name, x, grad, axis, where, out = problem
    arguments = {"axis": axis, **({"keepdims": True} if name == "logsumexp" else {})}
    if on == "cpu":
        assert call_row(name, x, grad, where=where, out=out, **arguments) is out
    elif all(each.dtype.isnative for each in (x, grad) if each is not None):
        place = Mirror(out)
        call_row(
            name, *map(mirrored, (x, grad)), where=mirrored(where), out=place.of(out), **arguments
        )
        place.fetch()
    else:
        return
    native = [
        each if each is None else each.astype(each.dtype.newbyteorder("=")) for each in (x, grad)
    ]
    assert_row_accuracy(name, out, *native, axis, True if where is None else where)


@pytest.mark.parametrize("on", TARGETS)
@each_row_function
@pytest.mark.parametrize("shift", [0, 1, 70])
@pytest.mark.parametrize("axis", [0, 1])
def test_out_may_overlap_an_input(on, name, shift, axis):
    for overwritten in ("x", "grad"):
        memory, other = normal(70 * 71, np.float32), normal((70, 70), np.float32, 1)
        own, out = memory[: 70 * 70].reshape(70, 70), memory[shift:][: 70 * 70].reshape(70, 70)
        own = own[0] if (name, overwritten) == ("logsumexp", "grad") else own
        other = other[0] if (name, overwritten) == ("logsumexp", "x") else other
        x, grad = (own, other) if overwritten == "x" else (other, own)
        before = x.copy(), grad.copy()
        if on == "cpu":
            call_row(name, x, grad, axis=axis, out=out)
        else:
            place = Mirror(memory)
            operands = [place.of(own) if each is own else mirrored(each) for each in (x, grad)]
            call_row(name, *operands, axis=axis, out=place.of(out))
            place.fetch()
        assert_row_accuracy(name, out, *before, axis)


@pytest.mark.parametrize(
    ("shape", "axis"), [((4_000_000,), 0), ((2000, 2000), 0), ((400_000, 10), 1)]
)
def test_no_temporary_is_as_large_as_the_input(shape, axis):
    x = np.zeros(shape, np.float32)
    numbact.softmax_backward(x, x, axis, out=x)
    tracemalloc.start()
    numbact.softmax_backward(x, x, axis, out=x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 4


@on_each_target
@each_row_function
@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"axis": 2}, ValueError, "axis must be from -2 to 1; got 2"),
        ({"axis": (0, -3)}, ValueError, "axis must be from -2 to 1; got -3"),
        ({"axis": (1, -1)}, ValueError, "axis must name each axis at most once"),
        ({"axis": 1.0}, TypeError, "axis must be an integer, a tuple of integers or None"),
        ({"axis": True}, TypeError, "axis must be an integer, a tuple"),
        ({"axis": (0, "1")}, TypeError, "axis must be an integer"),
        ({"where": np.ones((2, 3))}, TypeError, "where must hold booleans; got dtype float64"),
        ({"where": np.ones(2, bool)}, ValueError, r"where must broadcast to x's shape \(2, 3\)"),
        ({"where": np.ones((4, 2, 3), bool)}, ValueError, "where must broadcast"),
        ({"grad": np.ones(5)}, ValueError, "grad must broadcast to the result's shape"),
        ({"out": np.ones(5)}, ValueError, "out must have the result's shape"),
    ],
)
def test_bad_input(name, arguments, error, message):
    with pytest.raises(error, match=f"^{message}"):
        call_row(name, np.ones((2, 3)), **arguments)


def test_a_missing_grad_and_a_strange_keepdims():
    with pytest.raises(TypeError, match=r"^grad must hold"):
        numbact.softmax_backward(None, np.ones(3))
    with pytest.raises(TypeError, match=r"^keepdims must be True or False"):
        numbact.logsumexp(np.ones(3), keepdims="no")
