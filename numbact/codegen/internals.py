"""Every use of a private API of Numba, numba-cuda or NumPy.

Each is checked when it is first used. Where one has changed and there is a slower way, that is
taken and noted in `FALLBACKS`, which `numbact info` shows.
"""

import ctypes
import importlib
import pickle
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir

from numbact.codegen.store import Store

# What users lose, and the error that caused it.
FALLBACKS: dict[str, str] = {}
_UNCACHED = "kernels are not cached"


@contextmanager
def _or_else(consequence: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        FALLBACKS.setdefault(consequence, f"{type(error).__name__}: {error}")


def _compiler_lock() -> Any:
    with _or_else("a fork does not wait for other code's compilations"):
        from numba.core.compiler_lock import global_compiler_lock

        return global_compiler_lock
    return threading.RLock()


COMPILER_LOCK = _compiler_lock()


def describe_processor() -> tuple[str, str, str] | None:
    """LLVM's (triple, processor, features) for the code that Numba makes."""
    with _or_else(f"{_UNCACHED}, and are not tuned for this processor"):
        from numba.core.registry import cpu_target

        triple, processor, features = cpu_target.target_context.codegen().magic_tuple()
        return str(triple), str(processor), str(features)
    return None


class CacheEntry:
    """What Numba asks of a function's cache, for one kernel with one signature."""

    def __init__(self, store: Store, name: str) -> None:
        self._store, self._name = store, name

    def load_overload(self, signature: Any, context: Any) -> Any:
        if (payload := self._store.read(self._name)) is not None:
            with _or_else(_UNCACHED):
                from numba.core.compiler import CompileResult
                from numba.core.runtime import rtsys

                # Numba's own cache refreshes the whole context here, which takes 5 times as long.
                rtsys.initialize(context)
                return CompileResult._rebuild(context, *pickle.loads(payload))
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with _or_else(_UNCACHED):
            from numba.core.serialize import dumps

            self._store.write(self._name, dumps(compiled._reduce()))


def _replace(owner: Any, attribute: str, value: object) -> None:
    getattr(owner, attribute)  # raises if Numba has renamed it
    setattr(owner, attribute, value)


def cfunc(function: Callable[..., Any], signature: Any, entry: CacheEntry | None) -> Any:
    """`numba.cfunc`, which compiles at once, and so leaves no moment to attach a cache."""
    if entry is not None:
        with _or_else(_UNCACHED):
            from numba.core.ccallback import CFunc

            types = signature.args, signature.return_type
            callback = CFunc(function, types, locals={}, options={})
            _replace(callback, "_cache", entry)
            callback.compile()
            return callback
    return numba.cfunc(signature)(function)


def vectorize(function: Callable[..., Any], signature: Any, entry: CacheEntry | None) -> Any:
    """`numba.vectorize` for exactly one signature."""
    if entry is not None:
        with _or_else(_UNCACHED):
            ufunc = numba.vectorize()(function)
            _replace(ufunc._dispatcher, "cache", entry)
            # NumPy's loop is built anew around a cached function, and needs the full context.
            ufunc._dispatcher.targetdescr.target_context.refresh()
            ufunc.add(signature)
            return ufunc
    return numba.vectorize([signature])(function)


def cuda_code(kernel: Any) -> tuple[str, str, bytes]:
    """The entry's name, the PTX and the machine code of a kernel that `@cuda.jit` has compiled."""
    return kernel.entry_name, kernel.inspect_asm(None), bytes(kernel.library.get_cubin().code)


def cuda_link_error(capability: tuple[int, int]) -> str | None:
    """Why the linker refuses what the compiler makes, if it does. This tries an empty kernel."""
    with _or_else("a CUDA linker that is too old is not named"):
        from numba.cuda.cudadrv import driver, nvvm

        module = ir.Module()
        module.triple, module.data_layout = "nvptx64-nvidia-cuda", nvvm.NVVM().data_layout
        nvvm.add_ir_version(module)
        ptx = nvvm.compile_ir(str(module), arch="compute_{}{}".format(*capability))
        linker = driver._Linker(max_registers=None, cc=capability, lto=False)
        linker.add_ptx(ptx)
        try:
            linker.complete()
        except Exception as error:
            return " ".join(str(error).split())
    return None


def import_cuda_array_support() -> None:
    """numba-cuda 0.30 overloads `np.row_stack` at its first compilation. NumPy 2.5 has none."""
    is_missing = not hasattr(np, "row_stack")
    if is_missing:
        # Not `np.vstack` itself, which would then be overloaded twice.
        vars(np)["row_stack"] = lambda tup: np.vstack(tup)
    try:
        importlib.import_module("numba.cuda.np.arrayobj")
    finally:
        if is_missing:
            del vars(np)["row_stack"]


# NumPy's C structures, as indices of 8-byte words. Its ABI fixes them for all of NumPy 2.
_BODY = object.__basicsize__ // 8  # the first word after the header of any Python object
OBJECT_TYPE, SCALAR_VALUE = _BODY - 1, _BODY
# The rank and the flags fill only the lower half of their words.
ARRAY_DATA, ARRAY_RANK, ARRAY_SHAPE, ARRAY_STRIDES, _, ARRAY_DTYPE, ARRAY_FLAGS = range(
    _BODY, _BODY + 7
)
C_CONTIGUOUS, F_CONTIGUOUS, ALIGNED, WRITABLE = 0x1, 0x2, 0x100, 0x400
# DTYPE_CODE packs the kind, the byte order and the type's number.
DTYPE_CODE, DTYPE_ITEMSIZE = _BODY + 1, _BODY + 3
_UFUNC_LOOPS, _UFUNC_LOOP_DATA = _BODY + 2, _BODY + 3


def _words(address: int) -> Any:
    return ctypes.cast(address, ctypes.POINTER(ctypes.c_int64))


def dtype_code(dtype: np.dtype[Any]) -> int:
    return int(_words(id(dtype))[DTYPE_CODE])


def ufunc_loop(ufunc: np.ufunc, number: int = 0) -> tuple[int, int]:
    """The addresses of a loop, by its position in `ufunc.types`, and of that loop's data."""
    fields = _words(id(ufunc))
    return _words(fields[_UFUNC_LOOPS])[number], _words(fields[_UFUNC_LOOP_DATA])[number]


class NumPyApi(NamedTuple):
    """Addresses from NumPy's C API."""

    new_from_descr: int
    array_return: int  # turns an array without axes into a scalar
    ufunc_from_loops: int
    set_memory_handler: int
    default_memory_handler: int  # not a function, but the object


@cache
def numpy_api() -> NumPyApi:
    """There is no other way to run a kernel, so this raises if NumPy's structures have changed."""
    sample, number = np.zeros((2, 3), np.float32).T, np.float64(1.5)
    fields = _words(id(sample))
    if not (
        (fields[OBJECT_TYPE], fields[ARRAY_DATA]) == (id(np.ndarray), sample.ctypes.data)
        and (fields[ARRAY_DTYPE], fields[ARRAY_RANK] & 0xFF) == (id(sample.dtype), 2)
        and fields[ARRAY_FLAGS] & (C_CONTIGUOUS | F_CONTIGUOUS | WRITABLE)
        == F_CONTIGUOUS | WRITABLE
        and _words(fields[ARRAY_SHAPE])[:2] + _words(fields[ARRAY_STRIDES])[:2] == [3, 2, 4, 12]
        and _words(id(sample.dtype))[DTYPE_ITEMSIZE] == 4
        and dtype_code(sample.dtype) >> 32 == sample.dtype.num
        and _words(id(number))[SCALAR_VALUE] == number.view(np.int64)
    ):
        raise RuntimeError(f"numbact cannot read the arrays of NumPy {np.__version__}: use NumPy 2")
    prototype = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.py_object, ctypes.c_char_p)
    opened = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))
    core = importlib.import_module("numpy._core._multiarray_umath")
    arrays, ufuncs = (_words(opened(table, None)) for table in (core._ARRAY_API, core._UFUNC_API))
    return NumPyApi(arrays[94], arrays[76], ufuncs[1], arrays[304], _words(arrays[306])[0])


class _MemoryHandler(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char * 127),
        ("version", ctypes.c_uint8),
        ("allocator", ctypes.c_int64 * 5),
    )


def memory_handler(name: str, *allocator: int) -> tuple[object, ...]:
    """From the addresses of a context, and of its malloc, calloc, realloc and free.

    It gives the capsule that NumPy takes, and then all that must outlive that.
    """
    record = _MemoryHandler(name.encode(), 1, allocator)
    label = ctypes.create_string_buffer(b"mem_handler")
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)
    create = prototype(("PyCapsule_New", ctypes.pythonapi))
    return create(ctypes.addressof(record), label, None), record, label
