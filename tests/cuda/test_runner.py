"""The PTX runner catches what it is there to catch."""

import re

import numpy as np
import pytest

import numbact
from devtools.cuda.device_code import kernels_of_call, launches_of_call, map_kernels, ptx_of
from devtools.cuda.emulator.runner import Kernel
from numbact.core.definition import REGISTRY
from numbact.core.dtypes import FLOAT32

pytestmark = pytest.mark.emulated


@pytest.fixture(scope="module")
def ptx():
    return ptx_of(map_kernels(REGISTRY["hardswish"], None, FLOAT32).dense)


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


@pytest.mark.parametrize("bound", ["vectors", "elements"])
def test_a_bound_that_is_off_by_one_is_caught(ptx, bound):
    compares = re.finditer(r"(?<=setp\.)(ge|gt|le|lt)(?=\.s64)", ptx)
    right = dict(zip(["vectors", "elements"], compares, strict=True))[bound]
    planted = {"ge": "gt", "gt": "ge", "le": "lt", "lt": "le"}[right[0]]
    with pytest.raises(MemoryError, match="out of bounds"):
        run(ptx[: right.start()] + planted + ptx[right.end() :])


def test_a_misaligned_vector_is_caught(ptx):
    with pytest.raises(MemoryError, match="misaligned"):
        run(ptx, offset=1)


@pytest.mark.parametrize(
    ("right", "planted"),
    [
        ("mul.rn.f32", "mul.rz.f32"),
        ("mul.rn.f32", "mul.rn.ftz.f32"),
        ("mul.rn.f32", "fma.rn.f32"),
        ("ld.global", "ld.const"),
        ("%tid.x", "%tid.y"),
        ("ret;", "bar.arrive 0, 32;"),
        ("ret;", ".local .b8 depot[8];"),
    ],
)
def test_what_it_does_not_know_is_refused(ptx, right, planted):
    with pytest.raises(NotImplementedError, match="unknown"):
        Kernel(ptx.replace(right, planted))


@pytest.fixture(scope="module")
def row_ptx():
    return ptx_of(*kernels_of_call(numbact.softmax, np.ones(3, np.float32)))


def is_softmax_right(ptx):
    """In place, on a row that takes a whole block."""
    memory = np.linspace(-3, 3, 4002, dtype=np.float32)
    x, start = memory[::2], memory.ctypes.data
    expected = np.exp(x) / np.exp(x).sum()
    (launch,) = launches_of_call(numbact.softmax, x, out=x)
    arguments = [*(word % 2**64 for word in launch.words), start, start]
    Kernel(ptx).run(range(1), 256, arguments, [(start, start + memory.nbytes)])
    return np.allclose(x, expected, 1e-5, 0)


def test_a_missing_barrier_spoils_the_result(row_ptx):
    assert is_softmax_right(row_ptx)
    after_a_store = r"(st\.shared[^;]*;)\s*bar\.sync\s+0;"
    any_other = rf"({after_a_store})|bar\.sync\s+0;"
    assert not is_softmax_right(re.sub(after_a_store, r"\1", row_ptx))
    assert not is_softmax_right(re.sub(any_other, r"\1", row_ptx))


@pytest.mark.parametrize(("instruction", "first_skipping"), [("bar.sync", 32), ("shfl.sync", 31)])
def test_threads_that_skip_a_meeting_are_caught(row_ptx, instruction, first_skipping):
    guard = f".reg .pred %q<1>; setp.lt.u32 %q0, %tid.x, {first_skipping}; @%q0 {instruction}"
    with pytest.raises(MemoryError, match="diverge"):
        is_softmax_right(row_ptx.replace(instruction, guard))


def test_shared_memory_has_bounds(row_ptx):
    with pytest.raises(MemoryError, match="out of bounds"):
        is_softmax_right(row_ptx.replace("[1024];", "[1020];"))
