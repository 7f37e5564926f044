"""Each library's device arrays: how to read one, and how to make another of its kind.

None of these libraries is imported here. Whoever passes such an array has done that.
"""

import ctypes
import math
import sys
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from numbact.core.dtypes import BFLOAT16, FORMATS, DType, Shape, dtype_like, is_float
from numbact.core.layout import dense_strides
from numbact.core.operands import ALLOWED_VALUES, check_real
from numbact.core.views import View
from numbact.cuda import driver, toolkit
from numbact.cuda.lifetimes import Allocation


class DeviceArray(NamedTuple):
    """Any library's array."""

    view: View
    array: object  # keeps the memory alive
    device: int | None  # None where there is no element to tell by
    stream: int | None  # None where no work is pending
    is_borrowed: bool = False  # its library would not wait for our work before reusing its memory

    @property
    def is_cuda(self) -> bool:
        return True

    @property
    def shape(self) -> Shape:
        return self.view.shape

    @property
    def dtype(self) -> DType:
        return self.view.dtype

    def reshape(self, shape: Shape) -> "DeviceArray":
        return self._replace(view=self.view.reshape(shape))


# (the address, (shape, strides, dtype, device, stream, is_writable, is_borrowed, allocator)).
# Plain tuples take a fraction of the time of named ones, and every call makes them.
Reading = tuple[int, tuple[Shape, Shape, DType, int | None, int | None, bool, bool, object]]
Reader = Callable[[str, Any], Reading]


def _read_again(_: str, array: DeviceArray) -> Reading:
    view, kind = array.view, library_of(array.array).empty
    layout = view.shape, view.strides, view.dtype, array.device, array.stream
    return view.address, (*layout, view.is_writable, array.is_borrowed, kind)


# By type, for the arrays that a plan can be found for at once.
READERS: dict[type, Reader] = {DeviceArray: _read_again}


def _viewing(read: Reader) -> Callable[[str, Any], DeviceArray]:
    def view(name: str, array: Any) -> DeviceArray:
        address, (shape, strides, dtype, device, stream, *_) = read(name, array)
        return DeviceArray(View(address, shape, strides, dtype), array, device, stream)

    return view


class Library(NamedTuple):
    view: Callable[[str, Any], DeviceArray]
    # (an array of the kind, shape, dtype, order of axes, device, stream) -> (array, address)
    empty: Callable[[Any, Shape, DType, Shape | None, int, int], tuple[Any, int]]


def device_array(name: str, array: object) -> DeviceArray:
    """It must have a supported dtype. `name` is for messages."""
    if type(array) is DeviceArray:
        return array
    view = library_of(array).view(name, array)
    if not is_float(view.dtype):
        check_real(name, view.dtype, array)
    return view


def library_of(array: object) -> Library:
    kind: type = type(array)
    return _library_of_kind(kind)


@cache
def _library_of_kind(kind: type) -> Library:
    for module, name, read, empty in (
        ("cupy", "ndarray", _read_cupy, _cupy_empty),
        ("torch", "Tensor", _read_torch, _torch_empty),
    ):
        if issubclass(kind, getattr(sys.modules.get(module), name, ())):
            READERS[kind] = read
            return Library(_viewing(read), empty)
    return Library(_foreign_view, _numba_empty)


def _read_cupy(name: str, array: Any) -> Reading:
    # Its interface would name the stream of the current device, which need not be the array's.
    data = array.data
    device = data.device_id if array.size else array.device.id
    stream = sys.modules["cupy"].cuda.get_current_stream(device).ptr or driver.DEFAULT_STREAM
    return data.ptr, (
        array.shape,
        array.strides,
        array.dtype,
        device,
        stream,
        True,
        False,
        _cupy_empty,
    )


def _cupy_empty(
    _: Any, shape: Shape, dtype: DType, order: Shape | None, device: int, stream: int
) -> tuple[Any, int]:
    # CuPy allocates on the device of the current context.
    empty = sys.modules["cupy"].empty
    if order is None:
        array = empty(shape, dtype)
    else:
        restoring_order = [order.index(axis) for axis in range(len(shape))]
        array = empty([shape[axis] for axis in order], dtype).transpose(restoring_order)
    return array, array.data.ptr


@cache
def _from_torch(dtype: Any) -> DType | None:
    name = str(dtype).removeprefix("torch.")
    return dtype_like(name) if name in FORMATS or name in np.sctypeDict else None


@cache
def _to_torch(dtype: DType) -> Any:
    return getattr(sys.modules["torch"], dtype.name)


def _read_torch(name: str, tensor: Any) -> Reading:
    # Its interface names no stream, and hides bfloat16.
    torch, dtype = sys.modules["torch"], _from_torch(tensor.dtype)
    if not tensor.is_cuda:  # `device_array` is never given one, but a plan's key may be
        raise TypeError(f"{name} must be a CUDA tensor")
    if dtype is None:
        raise TypeError(f"{name} must hold {ALLOWED_VALUES}; got dtype {tensor.dtype}")
    if tensor.requires_grad and torch.is_grad_enabled():
        raise TypeError(
            f"{name} requires grad, and PyTorch's autograd would not see this call: "
            f"pass {name}.detach(), or call it inside a torch.autograd.Function"
        )
    view, device = plain_view(name, tensor, dtype), tensor.get_device()
    stream = torch.cuda.current_stream(device).cuda_stream or driver.DEFAULT_STREAM
    return view.address, (
        view.shape,
        view.strides,
        dtype,
        device,
        stream,
        True,
        False,
        _torch_empty,
    )


def plain_view(name: str, tensor: Any, dtype: DType) -> View:
    """That of a tensor whose value is all in its own memory. Any other is refused."""
    torch = sys.modules["torch"]
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_neg():
        raise TypeError(
            f"{name} must be a plain strided tensor; got a sparse, nested or lazily negated one"
        )
    if torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None:
        raise TypeError(f"{name} is a dual tensor, whose tangent would be lost: pass its primal")
    shape, strides = tuple(tensor.shape), tuple([n * dtype.itemsize for n in tensor.stride()])
    try:
        storage, address = tensor.untyped_storage(), tensor.data_ptr()
        start = storage.data_ptr()
        room = start and start + storage.nbytes() - address
    except (RuntimeError, NotImplementedError):  # it is a wrapper, which has no storage
        room = address = 0
    last = sum([(length - 1) * step for length, step in zip(shape, strides, strict=True)])
    if room < last + dtype.itemsize and 0 not in shape:
        raise TypeError(
            f"{name} must hold its own elements; got a {type(tensor).__name__} without storage for "
            "them: for a DTensor pass .to_local(), and gather a sharded parameter first"
        )
    return View(address, shape, strides, dtype)


def _torch_empty(
    like: Any, shape: Shape, dtype: DType, order: Shape | None, device: int, stream: int
) -> tuple[Any, int]:
    tensor = like.new_empty_strided(shape, dense_strides(shape, 1, order), dtype=_to_torch(dtype))
    return tensor, tensor.data_ptr()


def mark_written(array: Any) -> None:
    """PyTorch counts writes, to refuse a gradient from values that have changed."""
    if library_of(array).empty is _torch_empty and not array.is_inference():
        sys.modules["torch"].autograd.graph.increment_version(array)


def _foreign_view(name: str, array: Any) -> DeviceArray:
    """An interface without a stream may hide pending work, as JAX's does. DLPack orders that."""
    interface = getattr(array, "__cuda_array_interface__", None)
    names_stream = isinstance(interface, dict) and interface.get("stream") is not None
    if hasattr(array, "__dlpack__") and not (names_stream or _is_numbas(array)):
        return _dlpack_view(name, array)
    return _interface_view(name, array, interface)


def _is_numbas(array: object) -> bool:
    return hasattr(array, "__cuda_ndarray__")


def _numbas_default_stream() -> int:
    is_per_thread = toolkit.runtime().config.CUDA_PER_THREAD_DEFAULT_STREAM
    return driver.PER_THREAD_STREAM if is_per_thread else driver.DEFAULT_STREAM


def _dlpack_view(name: str, array: Any) -> DeviceArray:
    toolkit.runtime()
    from cuda.core.utils import StridedMemoryView

    try:
        BFLOAT16.dtype  # noqa: B018  NumPy knows the name only from here on
        packed = StridedMemoryView.from_dlpack(array, driver.DEFAULT_STREAM)
        dtype, shape = np.dtype(packed.dtype), tuple(packed.shape)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise TypeError(
            f"{name} must be an array on one device that DLPack can share; got "
            f"{type(array).__name__}, which raised {type(error).__name__}: {error}"
        ) from None
    steps = dense_strides(shape, 1) if packed.strides is None else packed.strides
    # JAX's arrays are immutable, which its DLPack does not say.
    is_writable = not packed.readonly and not type(array).__module__.startswith("jax")
    strides = tuple(step * dtype.itemsize for step in steps)
    view = View(packed.ptr, shape, strides, dtype, is_writable=is_writable)
    return DeviceArray(view, packed, packed.device_id, driver.DEFAULT_STREAM, is_borrowed=True)


def _interface_view(name: str, array: Any, interface: Any) -> DeviceArray:
    try:
        shape, dtype = tuple(map(int, interface["shape"])), np.dtype(interface["typestr"])
        address, is_read_only = interface["data"]
        strides, stream = interface.get("strides"), interface.get("stream")
        # Numba exports an array that repeats elements as if it were contiguous.
        strides = array.strides if _is_numbas(array) else strides
        strides = dense_strides(shape, dtype.itemsize) if strides is None else strides
        strides, address = tuple(map(int, strides)), int(address or 0)
        stream = None if stream is None else int(stream)
        if len(strides) != len(shape) or min(shape, default=0) < 0:
            raise ValueError(f"shape {shape} with strides {strides}")
        if stream == 0:
            raise ValueError("stream 0, which version 3 forbids")
    except (KeyError, TypeError, ValueError) as error:
        raise TypeError(f"{name} has a malformed __cuda_array_interface__: {error!r}") from None
    if interface.get("mask") is not None:
        raise TypeError(f"{name} must be an array without a mask, which would be lost")
    # The interface has no spelling for bfloat16.
    if dtype == np.dtype("V2"):
        own = getattr(array, "dtype", dtype)
        if getattr(own, "type", None) is BFLOAT16.dtype.type:
            dtype = own  # with its byte order
        elif str(own).endswith(BFLOAT16.name):
            dtype = BFLOAT16.dtype
    device = driver.device_of(name, address) if all(shape) else None
    view = View(address, shape, strides, dtype, is_writable=not is_read_only)
    if stream is None and _is_numbas(array):
        stream = _numbas_default_stream()
    return DeviceArray(view, array, device, stream, is_borrowed=stream is None)


def _numba_empty(
    like: Any, shape: Shape, dtype: DType, order: Shape | None, device: int, stream: int
) -> tuple[Any, int]:
    """The result names the stream that fills it, so that its own consumers wait."""
    cuda = toolkit.runtime()
    # Numba's own stream object is what keeps such a stream alive. Its default stream is 0.
    is_own = _is_numbas(like) and (int(like.stream) or _numbas_default_stream()) == stream
    named = like.stream if is_own else cuda.external_stream(stream)
    strides, size = dense_strides(shape, dtype.itemsize, order), math.prod(shape) * dtype.itemsize
    context, memory = cuda.current_context(), None
    # Numba's own allocation and release each wait for the device. A user's plugin is kept.
    is_usual = type(context.memory_manager).__name__ == "NumbaCUDAMemoryManager"
    if size and is_usual and (address := driver.allocate(size, stream)):
        owner = Allocation(address, device, stream, named)
        memory = cuda.MemoryPointer(context, ctypes.c_void_p(address), size, owner)
    array = cuda.devicearray.DeviceNDArray(shape, strides, dtype, named, memory)
    return array, array.device_ctypes_pointer.value or 0
