"""numbact inside a user's kernel, and a user's activation inside numbact's."""

import numpy as np
import pytest

import numbact
from numbact.cuda.transfer import run_on_device, to_device, to_host
from numbact.maths import exp
from tests.helpers import assert_all, assert_same_bits, each_dtype, normal


@pytest.fixture
def launch(cuda, monkeypatch):
    """Through numbact's launcher, which is how the emulator finds a kernel's PTX."""
    from numba import types

    from numbact.codegen.bridge import as_intrinsic
    from numbact.codegen.internals import cuda_code
    from numbact.core.dtypes import FLOAT32
    from numbact.cuda import access
    from numbact.cuda.compiler import LOADED, KernelSpec
    from numbact.cuda.driver import Code, Kernel
    from numbact.cuda.sequences import LaunchSequence

    own, word, real = access.Access(FLOAT32.dtype), types.int64, types.float32
    load = as_intrinsic(lambda place: access.load(place, own, FLOAT32), real, word)
    store = as_intrinsic(lambda place, x: access.store(place, own, x), types.none, word, real)

    def run(function, x):
        on_device = cuda.jit(device=True)(function)

        def kernel(address):
            place = address + 4 * cuda.grid(1)
            store((place, on_device(load((place,)))))

        array = to_device(x)
        loaded = Kernel(Code(*cuda_code(cuda.jit(kernel, lto=False).compile((word,)))), "q")
        monkeypatch.setitem(LOADED, (KernelSpec("users_kernel", (word,), kernel), 0), loaded)
        address = array.__cuda_array_interface__["data"][0]
        LaunchSequence([(loaded, x.size, (), [(0, 0)], ())])(1, [address])
        return to_host(array)

    return run


@pytest.mark.parametrize(
    "function",
    [
        lambda x: numbact.gelu(x, approximate="tanh"),
        lambda x: numbact.softplus_backward(2, x, beta=3.0),
        lambda x: numbact.swiglu_backward(x, x, x)[1],
    ],
)
def test_numbers_in_a_users_kernel(launch, function):
    x = normal(256, np.float32)
    assert_same_bits(launch(function, x), function(x))


def test_a_bad_parameter_in_a_users_kernel_gives_nan(launch):
    x = normal(256, np.float32)
    got = launch(lambda x: numbact.softshrink(np.float32(9), x), x)
    assert_all(got, np.where(x < 0, np.nan, np.maximum(9 - x, 0)))
    assert_all(launch(lambda x: numbact.softshrink_backward(1, x, -1.0), x), np.nan)


@each_dtype
def test_a_users_activation_on_the_device(dtype):
    pair = numbact.activation(
        lambda x, a=2.0: a * exp(-x * x), lambda x, a=2.0: -2 * a * x * exp(-x * x)
    )
    x = normal(1027, dtype)
    for function, operands in zip(pair, [(x,), (x, x, np.abs(x))], strict=True):
        got, expected = (
            each.astype(float) for each in (run_on_device(function)(*operands), function(*operands))
        )
        np.testing.assert_allclose(got, expected, 1e-14 if dtype == np.float64 else 1e-2, 1e-7)
