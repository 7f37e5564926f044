"""Contiguous rows and broadcast operands take kernels with 128-bit accesses."""

import re
from functools import partial
from itertools import product

import ml_dtypes
import numpy as np
import pytest

import numbact
from devtools.calls import call_row
from devtools.cuda.device_code import kernels_of_call, launches_of_call, ptx_of
from devtools.cuda.machine import leanings
from devtools.row_reference import assert_row_accuracy
from devtools.ulps import widened
from numbact.cli import precompile
from numbact.core.definition import CATALOGUE
from numbact.core.dtypes import format_for
from numbact.cuda.transfer import run_on_device, to_host
from tests.cuda.foreign import Mirror, mirrored
from tests.helpers import assert_same_bits, each_dtype, each_pass, normal

# Each size of a group of threads, full and partly filled, and rows too long for the registers.
LENGTHS = 8, 24, 136, 520, 1024, 1032, 2056, 4096, 8192, 8200, 40_000, 131, 9001


def kernel_for(function, *arguments, **keywords):
    return kernels_of_call(function, *arguments, **keywords)[0].name.split("_", 2)[2]


def test_the_layout_chooses_the_row_kernel():
    x = np.ones((3, 8200), np.float32)
    for part, expected in [
        (x[:, :8192], "resident_rows"),
        (x[::-2, 4:12], "resident_rows"),
        (x, "resident_rows"),
        (x[:, 1:200], "resident_rows"),
        (x[:, :7], "rows"),
        (x[:, 1:9], "rows"),
        (x[:, ::2], "rows"),
        (x.ravel()[:27].reshape(3, 9)[:, :8], "rows"),
    ]:
        assert kernel_for(numbact.softmax, part) == expected
    assert kernel_for(numbact.softmax, x, where=x > 0) == "resident_rows"
    assert kernel_for(numbact.softmax, np.empty(2**22, np.float32)) == "streamed_rows"


@pytest.mark.parametrize("dtype", [np.float32, numbact.bfloat16])
def test_the_compile_command_reaches_every_size_class(dtype):
    def kernels(arrays):
        return {kernels_of_call(numbact.softmax, x)[0] for x in arrays}

    routes = precompile._size_classes(CATALOGUE["softmax"], format_for(np.dtype(dtype)))
    needed = kernels(np.empty((2, length), dtype) for length in range(8, 8193, 8))
    assert needed <= kernels(x for (x,), _ in routes)
    assert len(needed) <= 17


def test_a_long_row_is_read_twice_by_many_blocks():
    def blocks(function, *arguments, **keywords):
        launches = launches_of_call(function, *arguments, **keywords)
        return [each.threads // 256 for each in launches if each.spec.name.endswith("_rows")]

    x, many = np.empty((2, 10 * 8192), np.float32), np.empty((600, 2 * 8192), np.float32)
    assert blocks(numbact.softmax, x) == blocks(numbact.layer_norm, x) == [20, 20]
    assert blocks(numbact.softmax_backward, x, x) == [20, 20]
    assert blocks(numbact.cross_entropy, x, np.arange(2)) == [20, 2]
    assert (blocks(numbact.softmax, many), blocks(numbact.layer_norm, many)) == ([1200] * 2, [600])
    assert blocks(numbact.layer_norm, many.reshape(200, -1)) == [400, 400]
    # Its pass may repeat, on entries that another block would have overwritten.
    assert blocks(numbact.layer_norm, x, out=x) == [2]


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, numbact.bfloat16])
@pytest.mark.parametrize("axis", [0, 1])
def test_segments_keep_special_rows_and_small_terms(dtype, axis):
    x = normal((9, 17_003), dtype)
    x[0, :9000] = x[1, :9000] = x[2] = -np.inf
    x[1, 5], x[3, -1], x[4, 7], x[5, 7], x[5, -7] = np.nan, np.inf, 60, 30, 30
    x[6, 9000:], x[7] = -3e38, 1e8
    grad, classes = normal(x.shape, dtype, 1), np.array([-1, 0, 0, 0, 7, 7, 3, 3, 9000]) % 17_003
    shares = abs(grad) * np.isfinite(x.astype(np.float32))
    x, grad, shares = (each if axis else each.T.copy() for each in (x, grad, shares))
    for name, arguments, keywords in [
        ("softmax", [x], {"temperature": 0.7}),
        ("softmin", [x], {"where": grad > 0}),
        ("logsumexp", [x], {}),
        ("softmax_backward", [grad, x], {}),
        ("log_softmax_backward", [grad, x], {}),
        ("cross_entropy", [x, classes], {"reduction": "none"}),
        ("cross_entropy", [x, shares], {"reduction": "none"}),
        ("cross_entropy_backward", [1.0, x, classes], {}),
        ("sparsemax", [x], {}),
    ]:
        function = partial(getattr(numbact, name), axis=axis)
        got, expected = (
            widened(own(*arguments, **keywords)) for own in (run_on_device(function), function)
        )
        # A backward's two terms may cancel.
        slack = 0
        if name.endswith("max_backward"):
            slack = 1e-6 * np.nan_to_num(abs(expected)).max(axis, keepdims=True)
        allowed = (1e-5 if dtype == np.float32 else 2**-7) * abs(expected) + slack + 1e-44
        with np.errstate(invalid="ignore"):
            is_close = (got == expected) | (abs(got - expected) <= allowed)
        assert (is_close | np.isnan(got) & np.isnan(expected)).all(), name


@pytest.mark.slow
@each_pass
@each_dtype
@pytest.mark.sweep
@pytest.mark.parametrize("label", ["softmax", "log_softmax"])
def test_rows_of_each_size_class(label, dtype, is_backward):
    for length in LENGTHS:
        x = normal((3 if length > 1000 else 70, length), dtype)
        x[1, -1], x[2, 0] = 30, -np.inf
        grad = normal(x.shape, dtype, 1) if is_backward else None
        for _ in leanings():
            assert_row_accuracy(label, run_on_device(call_row)(label, x, grad), x, grad)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_norms_and_classes_of_each_size_class(dtype):
    tolerance = 8 * np.finfo(dtype).eps
    for length in (each for each in LENGTHS if each < 40_000):
        x, grad = (normal((11, length), dtype, seed) for seed in range(2))
        x[3] += 300  # this row repeats its pass, and the others of its block with it
        weight, bias = normal(length, dtype, 2), normal(length, np.float32, 3)
        classes = np.linspace(0, length - 1, 11).astype(int)
        for function, *arguments in [
            (numbact.layer_norm_backward, grad, x, weight, bias),
            (numbact.cross_entropy_backward, 1.0, x, classes),
        ]:
            got, expected = run_on_device(function)(*arguments), function(*arguments)
            pairs = zip(got, expected, strict=True) if type(got) is tuple else [(got, expected)]
            for own, wanted in pairs:
                np.testing.assert_allclose(own, wanted, 0, tolerance * abs(wanted).max())


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(37, 256), (5, 776), (9, 1027), (6, 4096)])
def test_sums_that_stay_in_registers_take_each_row_once(shape):
    """Sums of small integers are exact. The last groups of threads have fewer rows, or none."""
    grad = np.random.default_rng(0).integers(-9, 9, shape).astype(np.float32)
    x, ones = np.resize(np.float32([1, -1]), shape[1]) + 0 * grad, np.ones(shape[1], np.float32)
    _, _, dbias = run_on_device(numbact.layer_norm_backward)(grad, x, ones, ones)
    _, dweight = run_on_device(numbact.rms_norm_backward)(grad, x, ones, eps=0)
    np.testing.assert_array_equal(dbias, grad.sum(0))
    np.testing.assert_array_equal(dweight, (grad * x).sum(0))


@pytest.mark.slow
@pytest.mark.parametrize("length", [40, 8200])
def test_rows_with_gaps_in_place_and_a_grad_for_each_row(length):
    memory = normal((2, 3, 5, length + 8), np.float32)
    x, grad, before = (
        memory[:, 1:, ::2, :length],
        normal((2, 2, 3, 1), np.float32, 1),
        memory.copy(),
    )
    original, mirror = x.copy(), Mirror(memory)
    numbact.log_softmax_backward(mirrored(grad), mirror.of(x), out=mirror.of(x))
    mirror.fetch()
    assert_row_accuracy("log_softmax", x, original, np.broadcast_to(grad, x.shape))
    x[...] = original
    assert_same_bits(memory, before)


def guarded(values, offset):
    """A copy that starts so many entries past 16 bytes, with an odd pitch and NaN between rows."""
    rows, length = values.shape
    memory = np.full(32 + rows * (pitch := length + 8 | 1), np.nan, values.dtype)
    first = 8 + -memory.ctypes.data % 16 // values.itemsize + offset
    view = memory[first : first + rows * pitch].reshape(rows, pitch)[:, :length]
    view[...] = values
    return view


def between_guards(function, operands, offsets, **keywords):
    """The last offset is the result's. Without one it overwrites the last operand."""
    views = [*map(guarded, [*operands, operands[-1]], offsets)]
    mirrors, before = [*map(Mirror, views)], [view.base.copy() for view in views]
    given = [mirror.of(view) for mirror, view in zip(mirrors, views, strict=True)]
    function(*given[: len(operands)], out=given[-1], **keywords)
    for mirror in mirrors:
        mirror.fetch()
    result, views[-1][...] = views[-1].copy(), operands[-1]
    for view, memory in zip(views, before, strict=True):
        assert view.base.tobytes() == memory.tobytes()
    return result


@pytest.mark.slow
def test_rows_of_an_odd_length_take_vectors_where_their_arrays_are_aligned_alike():
    def has_vectors(function, *arguments, **keywords):
        specs = kernels_of_call(function, *arguments, **keywords)
        return "ld.global.v4" in ptx_of(next(s for s in specs if s.name.endswith("_rows")))

    x = np.ones((3, 50_257), np.float32)
    assert has_vectors(numbact.softmax, guarded(x, 1), out=guarded(x, 1))
    assert not has_vectors(numbact.softmax, guarded(x, 1), out=guarded(x, 2))
    assert has_vectors(numbact.cross_entropy, x[1:], np.arange(2))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "grad_dtype", "length"),
    [
        (np.float32, np.float32, 9001),
        (np.float64, np.float64, 513),
        (numbact.bfloat16, numbact.bfloat16, 512),
        (np.float16, np.float32, 1001),
    ],
)
def test_every_alignment_of_each_array_stays_between_its_guards(dtype, grad_dtype, length):
    """With an odd pitch, each row of a call has another alignment too."""
    lanes = 16 // np.dtype(dtype).itemsize
    x, grad = normal((lanes, length), dtype), normal((lanes, length), grad_dtype, 1)
    x[0, 0] = x[1, -1] = 12
    for first, other in product(range(lanes), repeat=2):
        choices = (
            (other, first, first),
            (first, other, first),
            (first, first, other),
            (other, first),
        )
        for offsets in set(choices):
            dx = between_guards(numbact.softmax_backward, [grad, x], offsets)
            assert_row_accuracy("softmax", dx, x, grad)


@pytest.mark.slow
def test_the_edges_of_rows_that_are_read_again():
    x = normal((4, 9001), np.float32)
    x[1] *= 1e30  # this row repeats its pass, on all of its segments
    for offset in range(4):
        for offsets in (offset, offset), (offset,), (offset, offset ^ 1):
            y = between_guards(numbact.rms_norm, [x], offsets)
            np.testing.assert_allclose(y, numbact.rms_norm(x), 1e-6)


@pytest.mark.slow
def test_a_class_at_an_edge_and_a_segment_shorter_than_a_vector():
    x = normal((4, 64 * 8192 + 1), np.float32)
    for classes in np.array([[0] * 4, [3, 2, 8191, 8192], [-1] * 4]) % x.shape[1]:
        loss = run_on_device(numbact.cross_entropy)(x, classes, reduction="none")
        np.testing.assert_allclose(loss, numbact.cross_entropy(x, classes, reduction="none"), 1e-6)


@pytest.mark.slow
@pytest.mark.emulated
@each_dtype
@pytest.mark.parametrize(
    ("shape", "kernel"),
    [((), "dense"), ((5, 1, 1), "vectors"), ((3, 1, 7, 1), "vectors"), ((24,), "vectors")],
)
def test_a_broadcast_operand_takes_whole_vectors(emulator, dtype, shape, kernel):
    x = normal((3, 5, 7, 24), dtype)
    for own in (dtype, np.float64):
        grad, slope = normal(shape, own, 1), normal(shape, own, 2)
        emulator.log.clear()
        got = to_host(numbact.leaky_relu_backward(*map(mirrored, (grad, x, slope))))
        assert_same_bits(got, numbact.leaky_relu_backward(grad, x, slope))
        assert [launch.kernel.rpartition("_")[2] for launch in emulator.launches] == [kernel]


@pytest.mark.slow
@pytest.mark.emulated
@each_dtype
@pytest.mark.parametrize("shape", [(), (5, 1, 1), (3, 1, 70, 1), (24,), (5, 1, 24)])
def test_one_kernel_of_whole_vectors_gives_dx_and_the_partial_sums(emulator, dtype, shape):
    x, grad, weight = (
        normal((3, 5, 70, 24), dtype),
        normal((3, 5, 70, 24), dtype, 1),
        normal(shape, dtype, 2),
    )
    dx, dweight = map(to_host, numbact.prelu_backward(*map(mirrored, (grad, x, weight)), axis=-1))
    first, *rest = (launch.kernel for launch in emulator.launches)
    assert re.fullmatch(r"sum_prelu_backward_\w+_vectors", first)
    assert all(name.startswith("sum_copy") for name in rest)
    expected = numbact.prelu_backward(grad, x, weight, axis=-1)
    assert_same_bits(dx, expected[0])
    size = numbact.prelu_backward(abs(grad), -abs(x), weight, axis=-1)[1]
    allowed = 2 * float(ml_dtypes.finfo(dtype).eps) * abs(widened(size))
    assert (abs(widened(dweight) - widened(expected[1])) <= allowed).all()


@pytest.mark.parametrize("shape", [(0, 3), (4, 3, 0), (0, 3, 8)])
def test_a_sum_of_no_terms_is_0_and_touches_no_memory(shape):
    memory = np.full([length or 4 for length in shape], -7, np.float32)
    mirror = Mirror(memory)
    x = mirror.of(memory[tuple(map(slice, shape))])
    _, dweight = numbact.prelu_backward(x, x, mirrored(np.ones(3, np.float32)), out=x)
    losses = [numbact.binary_cross_entropy_with_logits(x, x), numbact.fuse(lambda x: x.sum())(x)]
    classes = mirrored(np.zeros(shape[:1] + shape[2:], int))
    losses += [numbact.cross_entropy(x, classes, 1, reduction=own) for own in ("mean", "sum")]
    mirror.fetch()
    assert [to_host(each).tolist() for each in (dweight, *losses)] == [[0, 0, 0], 0, 0, 0, 0]
    assert (memory == -7).all()
