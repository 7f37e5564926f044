"""The 16-bit conversions against NumPy's and ml_dtypes', at every value and every tie."""

import numba
import numpy as np
import pytest

import numbact
from numbact.maths import conversions
from tests.helpers import assert_same_bits, random_bits
from tests.ulps import every_value


def mapped(convert, values, dtype):
    @numba.njit
    def loop(values, out):
        for i in range(values.size):
            out[i] = convert(values[i])
        return out

    return loop(values, np.empty(values.size, dtype))


@pytest.mark.parametrize("dtype", [np.float16, numbact.bfloat16])
def test_widening(dtype):
    widen, x = getattr(conversions, f"widen_{np.dtype(dtype).name}"), every_value(dtype)
    with np.errstate(all="ignore"):
        assert_same_bits(mapped(widen, x.view(np.uint16), np.float32), x.astype(np.float32))


@pytest.mark.parametrize("dtype", [np.float16, numbact.bfloat16])
def test_narrowing(dtype):
    narrow = getattr(conversions, f"narrow_{np.dtype(dtype).name}")
    # Every tie of either type is a multiple of 2¹² in float32's bits.
    ties = np.arange(1 << 20, dtype=np.uint32) << 12
    x = np.concatenate([ties - 1, ties, ties + 1, random_bits(1 << 20, np.uint32)]).view(np.float32)
    with np.errstate(all="ignore"):
        assert_same_bits(mapped(narrow, x, np.uint16).view(dtype), x.astype(dtype))
