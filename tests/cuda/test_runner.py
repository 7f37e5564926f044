"""The PTX runner catches what it is there to catch."""

import numpy as np
import pytest

from numbact.cuda import kernels
from numbact.definition import REGISTRY
from numbact.dtypes import FLOAT32
from tests.cuda.emulator.runner import Kernel
from tools.device_code import ptx_of

pytestmark = pytest.mark.emulated


@pytest.fixture(scope="module")
def ptx():
    return ptx_of(kernels.dense(REGISTRY["hardswish"], None, FLOAT32))


def run(ptx, offset=0):
    """hardswish in place on ten elements, with room to spare on both sides."""
    memory = np.full(32, 4, np.float32)
    x = memory[-memory.ctypes.data % 16 // 4 + 4 + offset :][:10]
    x[:] = -1.5
    start = x.ctypes.data
    Kernel(ptx).run(range(1), 32, [10, 2, start, start], [(start, start + x.nbytes)])
    return x


def test_the_unchanged_kernel_runs(ptx):
    assert run(ptx).tolist() == [-0.375] * 10


@pytest.mark.parametrize(
    ("right", "planted"), [("setp.ge.s64", "setp.gt.s64"), ("setp.lt.s64", "setp.le.s64")]
)
def test_a_bound_that_is_off_by_one_is_caught(ptx, right, planted):
    with pytest.raises(MemoryError, match="out of bounds"):
        run(ptx.replace(right, planted))


def test_a_misaligned_vector_is_caught(ptx):
    with pytest.raises(MemoryError, match="misaligned"):
        run(ptx, offset=1)


@pytest.mark.parametrize(
    ("right", "planted"),
    [
        ("mul.rn.f32", "mul.f32"),
        ("mul.rn.f32", "mul.rn.ftz.f32"),
        ("mul.rn.f32", "fma.rn.f32"),
        ("ld.global", "ld.shared"),
        ("%tid.x", "%tid.y"),
        ("ret;", "bar.sync 0;"),
        ("ret;", ".local .b8 depot[8];"),
    ],
)
def test_what_it_does_not_know_is_refused(ptx, right, planted):
    with pytest.raises(NotImplementedError, match="unknown"):
        Kernel(ptx.replace(right, planted))
