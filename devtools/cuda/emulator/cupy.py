"""A stand-in for CuPy: NumPy's arithmetic in the emulator's memory, behind CuPy's restrictions.

As in CuPy, an array never converts to NumPy's unasked, takes no NumPy array as an operand, and a
result without axes is an array.
"""

import ctypes
import math
import weakref
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np

from devtools.cuda.machine import EMULATOR

_COMPARISONS = np.less, np.less_equal, np.equal, np.not_equal, np.greater_equal, np.greater
_METHODS = "any", "astype", "copy", "max", "ravel", "reshape", "sum", "swapaxes", "transpose"
_streams = [SimpleNamespace(ptr=0)]


@contextmanager
def Stream(non_blocking=False):
    _streams.append(SimpleNamespace(ptr=EMULATOR.new_stream(0)))
    try:
        yield _streams[-1]
    finally:
        _streams.pop()


cuda = SimpleNamespace(Stream=Stream, get_current_stream=lambda device_id=-1: _streams[-1])


def _unwrapped(value):
    if isinstance(value, np.ndarray):
        raise TypeError(f"Unsupported type {type(value)}")
    if isinstance(value, list | tuple):
        return type(value)(map(_unwrapped, value))
    return value._host if isinstance(value, ndarray) else value


def _wrapped(value, source=None):
    if not isinstance(value, np.ndarray | np.generic):
        return value
    if isinstance(source, ndarray) and np.may_share_memory(value, source._host):
        return ndarray(value, source if source.base is None else source.base)
    return asarray(value)


def _delegated(function, *arguments, **keywords):
    keywords = {name: _unwrapped(value) for name, value in keywords.items()}
    return _wrapped(function(*_unwrapped(arguments), **keywords), arguments[0])


def _index(index):
    parts = index if isinstance(index, tuple) else (index,)
    return tuple(part._host if isinstance(part, ndarray) else part for part in parts)


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    device = SimpleNamespace(id=0)

    def __init__(self, host, base=None):
        self._host, self.base = host, base
        self.data = SimpleNamespace(ptr=host.ctypes.data, device_id=0)

    @property
    def __cuda_array_interface__(self):
        return {**self._host.__array_interface__, "stream": _streams[-1].ptr or 1}

    def __array__(self, *arguments, **keywords):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __array_ufunc__(self, ufunc, method, *operands, **keywords):
        if not all(
            isinstance(each, ndarray | np.ndarray) or np.isscalar(each) for each in operands
        ):
            return NotImplemented
        if ufunc in _COMPARISONS:  # to which NumPy hands its scalars as arrays
            operands = [
                x.item() if isinstance(x, np.ndarray) and not x.ndim else x for x in operands
            ]
        return _delegated(getattr(ufunc, method), *operands, **keywords)

    def __array_function__(self, function, types, arguments, keywords):
        if not all(issubclass(each, ndarray | np.ndarray) for each in types):
            return NotImplemented
        return _delegated(function, *arguments, **keywords)

    def __getattr__(self, name):
        if name in ("shape", "strides", "dtype", "ndim", "size", "T"):
            return _wrapped(getattr(self._host, name), self)
        if name not in _METHODS:
            raise AttributeError(name)
        return lambda *a, **k: _delegated(getattr(np.ndarray, name), self, *a, **k)

    def __getitem__(self, index):
        return _wrapped(self._host[_index(index)], self)

    def __setitem__(self, index, value):
        self._host[_index(index)] = _unwrapped(value)

    def get(self):
        return self._host.copy()


def empty(shape, dtype=float):
    size = math.prod(shape) * np.dtype(dtype).itemsize
    start = EMULATOR.allocate(size, 0)
    memory = (ctypes.c_char * size).from_address(start)
    weakref.finalize(memory, EMULATOR.cuMemFree, start).atexit = False
    return ndarray(np.ndarray(shape, dtype, memory))


def array(values, order="C"):
    values = np.asarray(values._host if isinstance(values, ndarray) else values)
    result = empty(values.shape, values.dtype)
    result._host[...] = values
    return result


asarray = array


add = SimpleNamespace(at=lambda a, index, b: np.add.at(a._host, _index(index), _unwrapped(b)))


def full(shape, value, dtype):
    return array(np.full(shape, value, dtype))


def arange(count):
    return array(np.arange(count))


def zeros(shape, dtype):
    return full(shape, 0, dtype)


def ones(shape, dtype):
    return full(shape, 1, dtype)
