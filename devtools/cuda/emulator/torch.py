"""A stand-in for the little of PyTorch that numbact and its tests use."""

from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np

from devtools.cuda.emulator import cupy
from devtools.cuda.machine import EMULATOR

strided = "torch.strided"
float16, bfloat16, float32, float64, complex64 = (
    f"torch.{name}" for name in ("float16", "bfloat16", "float32", "float64", "complex64")
)
_modes = [True]


def _numpy_dtype(dtype):
    return np.dtype(dtype.removeprefix("torch."))


class Tensor:
    is_cuda, is_nested, requires_grad, layout, _version = True, False, False, strided, 0

    def __init__(self, array):
        self._array, self.shape, self.dtype = array, array.shape, f"torch.{array.dtype.name}"

    @property
    def __cuda_array_interface__(self):
        raise RuntimeError("it names no stream, and refuses a tensor that requires grad")

    @property
    def T(self):
        return Tensor(self._array.T)

    def stride(self):
        return tuple(step // self._array.dtype.itemsize for step in self._array.strides)

    def data_ptr(self):
        return self._array.data.ptr

    def untyped_storage(self):
        ((start, allocation),) = EMULATOR._owners([self.data_ptr()]).items()
        return SimpleNamespace(data_ptr=lambda: start, nbytes=lambda: allocation.end - start)

    def get_device(self):
        return 0

    def is_neg(self):
        return False

    is_inference = is_neg

    def new_empty_strided(self, shape, strides, *, dtype):
        flat = cupy.empty(shape, _numpy_dtype(dtype))._host
        steps = [step * flat.itemsize for step in strides]
        return Tensor(cupy.ndarray(np.lib.stride_tricks.as_strided(flat, shape, steps)))

    def requires_grad_(self):
        self.requires_grad = True
        return self

    def tolist(self):
        return self._array.get().astype(float).tolist()


def tensor(values, *, dtype, device):
    return Tensor(cupy.asarray(np.array(values, _numpy_dtype(dtype))))


def is_grad_enabled():
    return _modes[-1]


@contextmanager
def no_grad():
    _modes.append(False)
    yield
    _modes.pop()


def _increment_version(tensor):
    tensor._version += 1


def _current_stream(device=None):
    return SimpleNamespace(cuda_stream=cupy.cuda.get_current_stream().ptr)


autograd = SimpleNamespace(
    graph=SimpleNamespace(increment_version=_increment_version),
    forward_ad=SimpleNamespace(unpack_dual=lambda tensor: SimpleNamespace(tangent=None)),
)
cuda = SimpleNamespace(Stream=cupy.Stream, stream=lambda s: s, current_stream=_current_stream)
