"""Contiguous rows and broadcast operands take kernels with 128-bit accesses."""

import numpy as np
import pytest

import numbact
from devtools.calls import call_row
from devtools.cuda.device_code import kernels_of_call
from devtools.row_reference import assert_row_accuracy
from numbact.cuda.transfer import run_on_device, to_host
from tests.cuda.foreign import Mirror, mirrored
from tests.helpers import assert_same_bits, each_dtype, each_pass, normal

# Each size of a group of threads, full and partly filled, and rows too long for the registers.
LENGTHS = 8, 24, 136, 520, 1024, 1032, 2056, 4096, 8192, 8200, 40_000


def kernel_for(function, *arguments, **keywords):
    return kernels_of_call(function, *arguments, **keywords)[0].name.split("_", 2)[2]


def test_the_layout_chooses_the_row_kernel():
    x = np.ones((3, 8200), np.float32)
    for part, expected in [
        (x[:, :8192], "resident_rows"),
        (x[::-2, 4:12], "resident_rows"),
        (x, "streamed_rows"),
        (x[:, :7], "rows"),
        (x[:, 1:9], "rows"),
        (x[:, ::2], "rows"),
        (x.ravel()[:27].reshape(3, 9)[:, :8], "rows"),
    ]:
        assert kernel_for(numbact.softmax, part) == expected
    assert kernel_for(numbact.softmax, x, where=x > 0) == "rows"


@pytest.mark.slow
@each_pass
@each_dtype
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_rows_of_each_size_class(name, dtype, is_backward):
    for length in LENGTHS:
        x = normal((3 if length > 1000 else 70, length), dtype)
        x[1, -1], x[2, 0] = 30, -np.inf
        grad = normal(x.shape, dtype, 1) if is_backward else None
        assert_row_accuracy(name, run_on_device(call_row)(name, x, grad), x, grad)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_norms_and_classes_of_each_size_class(dtype):
    tolerance = 8 * np.finfo(dtype).eps
    for length in LENGTHS[:-1]:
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
