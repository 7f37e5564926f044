"""Where one call's work goes: a device, a stream, and a library to allocate from."""

from collections.abc import Mapping, Sequence
from typing import Self

from numbact.core.dtypes import DType, Shape
from numbact.cuda import driver
from numbact.cuda.compiler import KernelSpec, launcher_for
from numbact.cuda.libraries import DeviceArray, library_of
from numbact.cuda.lifetimes import keep_until_done


class Queue:
    """Work goes on the first stream that an operand names, in order with those of the others."""

    __slots__ = ("_borrowed", "_device", "_has_entered", "_like", "_other_streams", "_stream")

    def __init__(self, operands: Mapping[str, DeviceArray]) -> None:
        """Results are arrays of the first operand's kind."""
        self._like, device, owner, streams = next(iter(operands.values())).array, None, "", []
        self._borrowed: list[object] = []
        for name, view in operands.items():
            if view.is_borrowed:
                self._borrowed.append(view.array)
            if device is None:
                device, owner = view.device, name
            elif view.device is not None and view.device != device:
                raise ValueError(
                    f"{name} must be on {owner}'s device, {device}; got device {view.device}"
                )
            if view.stream is not None and view.stream not in streams:
                streams.append(view.stream)
        self._device = driver.current_device() if device is None else device
        self._stream, *self._other_streams = streams or [driver.DEFAULT_STREAM]

    def __enter__(self) -> Self:
        self._has_entered = driver.enter(self._device)
        try:
            for stream in self._other_streams:
                driver.order(stream, self._stream)
        except BaseException:
            self._leave()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            # Their owners may go on to read `out`, or to change or free an input.
            for stream in self._other_streams:
                driver.order(self._stream, stream)
            if self._borrowed:
                keep_until_done(self._borrowed, self._stream)
        finally:
            self._leave()

    def _leave(self) -> None:
        if self._has_entered:
            driver.leave()

    def empty(self, shape: Shape, dtype: DType, order: Shape | None) -> tuple[object, int]:
        """(an array, its address). Each library reuses freed memory only behind pending work."""
        library = library_of(self._like)
        return library.empty(self._like, shape, dtype, order, self._device, self._stream)

    def launch(self, spec: KernelSpec, threads: int, arguments: Sequence[float]) -> None:
        launcher_for(spec, self._device)(self._stream, threads, arguments)
