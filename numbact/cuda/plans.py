"""A device's plans: the key under which each is kept, and how it is run."""

import math
from collections.abc import Mapping, Sequence
from types import NoneType
from typing import Any

import numpy as np

from numbact.core.operation import Operation
from numbact.core.views import Results, View, span
from numbact.cuda import driver
from numbact.cuda.access import VECTOR_BYTES
from numbact.cuda.compiler import loaded_kernel
from numbact.cuda.libraries import READERS, DeviceArray, library_of, mark_written
from numbact.cuda.lifetimes import keep_until_done
from numbact.cuda.sequences import LaunchSequence
from numbact.cuda.target import DeviceTarget

_MAX_PLANS = 1024
# Python's own values are in a key as they are, so only a new plan converts them.
PLAIN = {NoneType, bool, int, float, str}
# That of the allocators themselves.
_SCRATCH_ALIGNMENT = 256

Key = tuple[object, ...]


class Plan:
    """Work goes on the first stream that an operand names, in order with those of the others."""

    def __init__(
        self, target: DeviceTarget, results: Results, arrays: Mapping[int, tuple[str, DeviceArray]]
    ) -> None:
        """`arrays` has each one's name by its slot. Results are of the first one's kind."""
        self._target, self._lead, self._is_single = (
            target,
            next(iter(arrays)),
            type(results) is View,
        )
        self._results = [v.slot for v in ([results] if isinstance(results, View) else results)]
        self._device = _common_device([*arrays.values()])
        streams = dict.fromkeys(a.stream for _, a in arrays.values() if a.stream is not None)
        self._stream, *self._other_streams = streams or [driver.DEFAULT_STREAM]
        self._borrowed = [slot for slot, (_, array) in arrays.items() if array.is_borrowed]
        self._empty = library_of(arrays[self._lead][1].array).empty
        self._sequence: LaunchSequence | None = None

        # The arrays that the caller never sees share one allocation, which comes last.
        first = target.argument_count
        returned = [(view, order) for view, order in target.fresh if view.slot in self._results]
        self._allocations = [(v.shape, v.dtype, _unless_c(order)) for v, order in returned]
        self._places = {view.slot: (first + n, 0) for n, (view, _) in enumerate(returned)}
        size = 0
        for view, _ in target.fresh:
            if view.slot not in self._results:
                self._places[view.slot] = first + len(returned), size
                blocks = math.ceil(max(view.size * view.dtype.itemsize, 1) / _SCRATCH_ALIGNMENT)
                size += blocks * _SCRATCH_ALIGNMENT
        self._allocations += [((size,), np.dtype(np.uint8), None)] * (size > 0)
        self._outs = [slot for slot in self._results if slot in arrays]
        self._results = [self._places.get(slot, (slot,))[0] for slot in self._results]

    def _load(self, device: int) -> LaunchSequence:
        """The device must be current."""
        launches = []
        for (spec, threads, words, _), places, numbers in self._target.launches:
            moved = [(*self._places.get(slot, (slot, 0)), offset) for slot, offset in places]
            arrays = [(slot, start + offset) for slot, start, offset in moved]
            launches.append((loaded_kernel(spec, device), threads, words, arrays, numbers))
        return LaunchSequence(launches)

    def run(
        self, arguments: Sequence[Any], addresses: list[int], given: Sequence[object]
    ) -> object:
        """`given` has the arguments as the caller passed them, and gets any outs back."""
        held, like, stream = [*given], arguments[self._lead], self._stream
        like = like.array if type(like) is DeviceArray else like
        has_entered = driver.enter(device := self._device)
        try:
            if self._sequence is None:
                self._sequence = self._load(device)
            for other in self._other_streams:
                driver.order(other, stream)
            # Each library reuses freed memory only behind pending work.
            for shape, dtype, order in self._allocations:
                array, address = self._empty(like, shape, dtype, order, device, stream)
                held.append(array)
                addresses.append(address)
            try:
                self._sequence(stream, addresses)
            finally:
                # Their owners may go on to read `out`, or to change or free an input.
                for other in self._other_streams:
                    driver.order(stream, other)
                if self._borrowed:
                    keep_until_done([arguments[slot] for slot in self._borrowed], stream)
        finally:
            if has_entered:
                driver.leave()
        for slot in self._outs:
            mark_written(given[slot])
        return (
            held[self._results[0]] if self._is_single else tuple([held[n] for n in self._results])
        )


def _unless_c(order: tuple[int, ...] | None) -> tuple[int, ...] | None:
    return None if order is None or [*order] == sorted(order) else order


def _common_device(arrays: Sequence[tuple[str, DeviceArray]]) -> int:
    known = [(name, array.device) for name, array in arrays if array.device is not None]
    for name, device in known:
        if device != known[0][1]:
            raise ValueError(
                "{} must be on {}'s device, {}; got device {}".format(name, *known[0], device)
            )
    return known[0][1] if known else driver.current_device()


PLANS: dict[Key, Plan] = {}


def key_of(operation: Operation, arguments: Sequence[Any]) -> tuple[Key, list[int]] | None:
    """(all that the checks and the plan depend on, each argument's address).

    None if an argument has a type that must be converted first.
    """
    key: list[Any] = [operation]
    addresses = []
    for value in arguments:
        if read := READERS.get(type(value)):
            address, layout = read("", value)
            key.append((address % VECTOR_BYTES, layout))
            addresses.append(address)
            continue
        if type(value) in PLAIN or (type(value) is tuple and PLAIN.issuperset(map(type, value))):
            key.append(repr(value))  # which tells 1 from 1.0 and True, and 0.0 from -0.0
        elif type(value) is View and value.host_array is not None:
            key.append(f"{value.dtype} {value.host_array.tobytes()!r} {type(value.number)}")
        else:
            return None
        addresses.append(0)
    for slot in range(len(arguments) - len(operation.out_names), len(arguments)):
        if addresses[slot]:
            key.append(_overlaps(slot, addresses, key[1:]))
    return tuple(key), addresses


def _overlaps(slot: int, addresses: Sequence[int], parts: Sequence[Any]) -> Key:
    """How an out lies to each earlier array that it may overlap."""
    extents = []
    for address, part in zip(addresses[: slot + 1], parts, strict=False):
        shape, strides, dtype = part[1][:3] if address else ((), (), None)
        below, above = span(shape, strides)
        extents.append((address + below, address + above + dtype.itemsize if dtype else 0))
    start, end = extents.pop()
    return tuple(
        [
            (number, addresses[number] - addresses[slot])
            for number, (low, high) in enumerate(extents)
            if low < end and start < high
        ]
    )


def keep(key: Key, plan: Plan) -> Plan:
    if len(PLANS) >= _MAX_PLANS:
        PLANS.clear()
    PLANS[key] = plan
    return plan


def replay(operation: Operation, arguments: Sequence[Any]) -> object:
    """Run a call that is like an earlier one. None if it is not, and then nothing has happened."""
    try:
        found = key_of(operation, arguments)
    except TypeError:  # the full route refuses the array by its name
        return None
    if found is None or (plan := PLANS.get(found[0])) is None:
        return None
    return plan.run(arguments, found[1], arguments)
