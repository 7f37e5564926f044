"""The 16-bit conversions against NumPy's and ml_dtypes', at every value and every tie."""

import platform

import numba
import numpy as np
import pytest

import numbact
from devtools.ulps import every_value
from numbact.codegen.bridge import as_intrinsic
from numbact.cpu.float_mode import IEEE_MODE, swap_mode
from numbact.maths import conversions
from tests.helpers import assert_same_bits, random_bits

# MXCSR's flush-to-zero and denormals-are-zero bits. Only on x86-64 does a loop switch them off, so
# the conversions must not depend on them.
FLUSHING = pytest.param(
    IEEE_MODE | 0x8040,
    id="flushing",
    marks=pytest.mark.skipif(platform.machine() != "x86_64", reason="needs MXCSR"),
)
each_mode = pytest.mark.parametrize("mode", [pytest.param(IEEE_MODE, id="ieee"), FLUSHING])


def mapped(convert, values, dtype, mode):
    source, result = numba.from_dtype(values.dtype), numba.from_dtype(dtype)
    converted = as_intrinsic(convert, result, source)
    swap = as_intrinsic(swap_mode, numba.int32, numba.int32)

    @numba.njit
    def loop(values, out):
        before = swap((mode,))
        for i in range(values.size):
            out[i] = converted((values[i],))
        swap((before,))
        return out

    return loop(values, np.empty(values.size, dtype))


@each_mode
@pytest.mark.parametrize("dtype", [np.float16, numbact.bfloat16])
def test_widening(dtype, mode):
    widen, x = getattr(conversions, f"widen_{np.dtype(dtype).name}"), every_value(dtype)
    with np.errstate(all="ignore"):
        assert_same_bits(mapped(widen, x.view(np.uint16), np.float32, mode), x.astype(np.float32))


@each_mode
@pytest.mark.parametrize("dtype", [np.float16, numbact.bfloat16])
def test_narrowing(dtype, mode):
    narrow = getattr(conversions, f"narrow_{np.dtype(dtype).name}")
    # Every tie of either type is a multiple of 2¹² in float32's bits.
    ties = np.arange(1 << 20, dtype=np.uint32) << 12
    x = np.concatenate([ties - 1, ties, ties + 1, random_bits(1 << 20, np.uint32)]).view(np.float32)
    with np.errstate(all="ignore"):
        assert_same_bits(mapped(narrow, x, np.uint16, mode).view(dtype), x.astype(dtype))
