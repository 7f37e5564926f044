"""A plan's launches, handed to the driver by compiled code: in Python each takes microseconds."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Generic, NamedTuple

from numbact.codegen.control import Local, each, when
from numbact.codegen.memory import Pointer, call_address, on_stack, size_of
from numbact.codegen.symbolic import I32, I64, Value
from numbact.cpu.loop import Arena, Word
from numbact.cpu.python_api import api, built_in_function, gil_released
from numbact.cuda import driver

_MOST_ARGUMENTS = 512  # a kernel can take 4 KiB of them

# A kernel, its threads, and its arguments: integers, a slot and an offset for each array, numbers.
Entry = tuple[driver.Kernel, int, Sequence[int], Sequence[tuple[int, int]], Sequence[float]]


class _Record(NamedTuple, Generic[Word]):
    function: Word
    blocks: Word
    argument_count: Word
    arguments: Word  # eight bytes for each. An array's has its offset.
    first_array: Word
    array_count: Word
    slots: Word


def _launch_all(_: Value, given: Value, __: Value) -> Value:
    """A C function for Python: `(sequence, stream, a list of addresses)` to the driver's status."""
    sequence, stream = (api("PyLong_AsLongLong", Pointer(given)[number]) for number in range(2))
    addresses = on_stack(count := api("PyList_Size", Pointer(given)[2]))
    for slot in each(0, count):
        addresses[slot] = api("PyLong_AsLongLong", api("PyList_GetItem", Pointer(given)[2], slot))
    values, table, status = on_stack(_MOST_ARGUMENTS), on_stack(_MOST_ARGUMENTS), Local(0)
    launch, launch_count = Pointer(sequence)[0], Pointer(sequence)[1]
    with gil_released(True):  # the driver waits when its queue is full
        for number in each(0, launch_count):
            own: _Record[Value] = (Pointer(sequence) + 2 + number * size_of(_Record)).read(_Record)
            for n in each(0, own.argument_count):
                values[n], table[n] = Pointer(own.arguments)[n], (values + n).address
            for n in each(0, own.array_count):
                values[own.first_array + n] += addresses[Pointer(own.slots)[n]]
            with when(status.get() == 0):
                grid = own.blocks, 1, 1, driver.BLOCK, 1, 1
                answer = call_address(launch, own.function, *grid, 0, stream, table, 0)
                status.set(answer.to(I32).to(I64))
    return api("PyLong_FromLongLong", status.get())


@cache
def _compiled() -> Callable[..., object]:
    return built_in_function("launch_all", _launch_all)


class LaunchSequence:
    def __init__(self, launches: Iterable[Entry]) -> None:
        self._arena, records = Arena(), list[_Record[int]]()
        for kernel, threads, words, arrays, numbers in launches:
            packed = kernel.packed([*words, *(offset for _, offset in arrays), *numbers])
            assert len(packed) <= _MOST_ARGUMENTS
            arguments = len(packed), self._arena.words(packed)
            slots = len(words), len(arrays), self._arena.words(slot for slot, _ in arrays)
            records.append(_Record(kernel.handle, -(-threads // driver.BLOCK), *arguments, *slots))
        flat = (word for record in records for word in record)
        self._address = self._arena.words([driver.launch_address(), len(records), *flat])
        self._launch_all = _compiled()

    def __call__(self, stream: int, addresses: list[int]) -> None:
        if status := self._launch_all(self._address, stream, addresses):
            raise driver.failure("cuLaunchKernel", status)
