"""Arrays whose memory or pending work another library manages, and what outlives a process."""

import gc
import sys
import time
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import numbact
from numbact.codegen import internals
from numbact.cuda import toolkit
from numbact.cuda.libraries import plain_view
from numbact.cuda.transfer import to_device, to_host
from tests.cuda.foreign import Foreign, Packed
from tests.helpers import assert_all, assert_same_bits, each_dtype, normal, run_python

X = np.float32([-1, 0, 2])


@each_dtype
def test_an_array_that_has_only_dlpack(dtype):
    y = numbact.relu(packed := Packed(x := normal((3, 5), dtype)))
    assert_same_bits(to_host(y), numbact.relu(x))
    assert packed.streams == [y.__cuda_array_interface__["stream"]] == [1]


def test_dlpack_comes_before_an_interface_that_names_no_stream():
    packed = Packed(X)
    for stream, expected in (1, []), (None, [1]):
        packed.__cuda_array_interface__ = Foreign(
            packed.owner, X.dtype, stream=stream
        ).__cuda_array_interface__
        assert_all(to_host(numbact.relu(packed)), [0, 0, 2])
        assert packed.streams == expected


def test_a_sharded_array_is_refused_and_not_copied():
    class Sharded:
        sharding = SimpleNamespace(device_set=[SimpleNamespace(platform="gpu")] * 2)

        def __dlpack__(self, **_):
            raise BufferError("only for unsharded arrays")

        __dlpack_device__ = __array__ = __dlpack__

    with pytest.raises(TypeError, match=r"^x must be an array on one device.*Sharded.*unsharded"):
        numbact.relu(Sharded())


@pytest.mark.emulated
@pytest.mark.parametrize("make", [Packed, lambda x: Foreign(to_device(x), x.dtype)])
def test_a_borrowed_array_lives_until_the_kernel_is_done(emulator, make):
    emulator.is_idle.clear()
    try:
        alive = weakref.ref(array := make(X))
        numbact.relu(array)
        del array
        gc.collect()
        assert alive() is not None
    finally:
        emulator.is_idle.set()
    deadline = time.monotonic() + 30
    while alive() is not None and time.monotonic() < deadline:
        time.sleep(0.01)
    assert alive() is None


@pytest.mark.emulated
def test_numbas_default_stream_is_kept_and_ordered(cuda, emulator):
    x, grad = to_device(X), to_device(X, other := cuda.stream())
    numbact.relu_backward(grad, x)
    emulator.log.clear()
    dx = numbact.relu_backward(grad, x)
    assert dx.stream == 0
    assert (emulator.log[0], emulator.log[1].stream) == (("order", int(other), 1), 1)
    assert_all(to_host(dx), [0, 0, 2])


@pytest.mark.gpu
def test_a_numba_array_follows_slow_work_on_another_operands_stream(cupy):
    source = "long long t = clock64(); while (clock64() - t < 1000000000); y = 2;"
    slow, x = cupy.ElementwiseKernel("", "float32 y", source), to_device(X)
    numbact.relu_backward(slow(cupy.zeros(3, np.float32)), x)  # compiles both
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        dx = numbact.relu_backward(slow(cupy.zeros(3, np.float32)), x)
        assert not stream.done
    assert_all(dx.copy_to_host(), [0, 0, 2])


@pytest.mark.emulated
def test_a_result_is_allocated_and_freed_in_stream_order(cuda, emulator):
    x = to_device(X, stream := cuda.stream())
    emulator.log.clear()
    y = numbact.relu(x)
    assert [launch.stream for launch in emulator.log] == [int(stream)]
    address, part = y.__cuda_array_interface__["data"][0], y[1:]
    emulator.frees.clear()
    del y
    assert_all(to_host(part), [0, 2])
    assert not emulator.frees
    del part
    assert (address, 1) in emulator.frees
    assert emulator.log[-1] == ("order", int(stream), 1)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_a_tensor_without_its_own_elements_is_refused():
    """The checks do not depend on the device, so they meet the real PyTorch on the CPU."""
    torch = pytest.importorskip("torch")

    class Wrapper(torch.Tensor):
        __torch_dispatch__ = classmethod(lambda *_: NotImplemented)

    def view(tensor):
        return plain_view("x", tensor, X.dtype)

    freed = torch.ones(8)[4:]
    assert (view(freed).address, view(freed[:0]).shape) == (freed.data_ptr(), (0,))
    freed.untyped_storage().resize_(0)
    for tensor in (freed, torch.Tensor._make_wrapper_subclass(Wrapper, (3,))):
        with pytest.raises(TypeError, match=r"^x must hold its own elements"):
            view(tensor)
    with pytest.raises(TypeError, match=r"^x must hold its own elements"):
        torch.vmap(view)(torch.ones(2, 3))
    with torch.autograd.forward_ad.dual_level(), pytest.raises(TypeError, match="whose tangent"):
        view(torch.autograd.forward_ad.make_dual(torch.ones(3), torch.ones(3)))


def test_a_linker_that_is_older_than_the_compiler_is_named(cuda, monkeypatch):
    nvvm = sys.modules["numba.cuda.cudadrv.nvvm"]
    real = nvvm.compile_ir
    assert internals.cuda_link_error((9, 0)) is None
    # As a compiler of a later release would write it.
    monkeypatch.setattr(
        nvvm, "compile_ir", lambda *a, **k: real(*a, **k).replace(b".version ", b".version 9")
    )
    toolkit.check_linker.cache_clear()
    assert "install nvidia-nvvm in the version that nvidia-nvjitlink has" in toolkit.state()
    assert not internals.FALLBACKS


START = """
        from devtools.cuda import machine
        from numbact.cli.main import main
        from numbact.cuda import toolkit
        from numbact.cuda.transfer import run_on_device
        x = np.float32([-1, 2])
"""


@pytest.mark.slow
def test_calls_go_on_after_the_context_is_closed():
    code = """
        for _ in range(2):
            print(run_on_device(numbact.relu)(x))
            toolkit.runtime().close()
    """
    assert run_python(START + code).splitlines() == ["[0. 2.]"] * 2


@pytest.mark.slow
def test_a_second_process_compiles_nothing(tmp_path):
    command = "        assert main('compile elu --device cuda --dtype float32'.split()) == 0"
    run_python(START + command, NUMBACT_CACHE_DIR=tmp_path)
    code = """
        toolkit.runtime().jit = None
        print(abs(run_on_device(numbact.elu_backward)(x, x, 0.0)))
    """
    assert run_python(START + code, NUMBACT_CACHE_DIR=tmp_path) == "[0. 2.]"
