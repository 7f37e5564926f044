"""An allocation handler for NumPy, which keeps the memory of large results once they are freed.

The system hands out fresh memory a page at a time, and that takes as long as computing a result.
The handler serves only a plan's results and scratch. Those own their data as any array does.

A kept block is in one of a ring of slots. A thread takes it by swapping 0 into that slot, so no
lock is needed, and a fork finds none held. The block's first word has its size meanwhile.
"""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

from numbact.codegen import internals
from numbact.codegen.compiler import c_function
from numbact.codegen.control import Local, as_long_as, block, each, when
from numbact.codegen.memory import CACHE_LINE, Pointer, call_address, free, on_stack
from numbact.codegen.symbolic import I32, I64, Value, call_symbol, select
from numbact.cpu.loop import PERMANENT
from numbact.cpu.python_api import api

# The C library keeps smaller blocks by itself.
LEAST_BYTES = 1 << 16
_DEFAULT_MEBIBYTES = 512
_SLOT_COUNT = 64
# The words of the handler's context. A slot's size is only a hint, which spares needless swaps.
_LIMIT, KEPT, _CURSOR, _WANTS_HUGE_PAGES, _SLOTS = range(5)
_SIZES = _SLOTS + _SLOT_COUNT
_HUGE_PAGE = 1 << 21
# Linux's advice. After the second it may take the pages back, and does so only if memory is short.
_MADV_HUGEPAGE, _MADV_FREE = 14, 8
# Giving that advice costs a quarter of a call whose data is in the cache.
_KEPT_WITHOUT_ADVICE = 48 << 20


def _rounded(size: Value) -> Value:
    """Up by at most an eighth, so that results of nearly one size can use each other's memory."""
    step = Local(1)
    for _ in as_long_as(lambda: (size >= LEAST_BYTES) & (step.get() <= size >> 4)):
        step.set(step.get() << 1)
    return size + (step.get() - 1) & -step.get()


def _advise(address: Value, size: Value, advice: int) -> None:
    """For the huge pages that lie within a block, past its first word."""
    first, end = address + _HUGE_PAGE & -_HUGE_PAGE, address + size & -_HUGE_PAGE
    with when(end > first):
        call_symbol("madvise", I32, first, end - first, Value(I32(advice)))


def _release(state: Pointer, address: Value) -> None:
    """For what a swap has taken out of a slot, which may be nothing."""
    with when(address != 0):
        state.atomic_add(KEPT, -Pointer(address)[0])
        free(address)


def _release_oldest(state: Pointer, most: Value | int) -> None:
    """Until at most so many bytes are kept."""
    cursor = state.atomic_load(_CURSOR)
    for age in each(0, _SLOT_COUNT):
        with when(state.atomic_load(KEPT) > most):
            _release(state, state.atomic_swap(_SLOTS + (cursor + age) % _SLOT_COUNT, 0))


def _malloc(context: Value, wanted: Value) -> Value:
    state, size, found = Pointer(context), _rounded(wanted), Local(0)
    with block() as leave_if:
        # The block that was freed last is the likeliest to be in the processor's cache.
        cursor = state.atomic_load(_CURSOR) + _SLOT_COUNT
        for age in each(1, _SLOT_COUNT + 1):
            slot = (cursor - age) % _SLOT_COUNT
            with when(state.atomic_load(_SIZES + slot) == size):
                found.set(state.atomic_swap(_SLOTS + slot, 0))
                with when(found.get() != 0):
                    with when(Pointer(found.get())[0] == size):
                        state.atomic_add(KEPT, -size)
                        leave_if(True)
                    _release(state, found.get())
        place = on_stack(1)
        for _ in each(0, 2):
            status = call_symbol("posix_memalign", I32, place.address, Value(I64(CACHE_LINE)), size)
            found.set(select(status == 0, place[0], 0))
            with when((status == 0) & (state[_WANTS_HUGE_PAGES] != 0)):
                _advise(found.get(), size, _MADV_HUGEPAGE)
            leave_if(status == 0)
            _release_oldest(state, 0)
    return found.get()


def _calloc(_: Value, count: Value, item: Value) -> Value:
    return call_symbol("calloc", I64, _rounded(count * item), Value(I64(1)))


def _realloc(_: Value, address: Value, size: Value) -> Value:
    return call_symbol("realloc", I64, address, _rounded(size))


def _free(context: Value, address: Value, given: Value) -> int:
    state, size = Pointer(context), _rounded(given)
    keeps = (address != 0) & (size >= LEAST_BYTES) & (size <= state[_LIMIT])
    with when(~keeps):
        free(address)
    with when(keeps):
        Pointer(address)[0] = size
        with when(state.atomic_add(KEPT, size) + size > _KEPT_WITHOUT_ADVICE):
            _advise(address, size, _MADV_FREE)
        slot = state.atomic_add(_CURSOR, 1) % _SLOT_COUNT
        state.atomic_swap(_SIZES + slot, size)
        _release(state, state.atomic_swap(_SLOTS + slot, address))
        _release_oldest(state, state[_LIMIT])
    return 0


def _limit() -> int:
    text = os.environ.get("NUMBACT_KEPT_MIB", "").strip() or str(_DEFAULT_MEBIBYTES)
    if not text.isdecimal():
        raise ValueError(f"NUMBACT_KEPT_MIB must be an integer of at least 0; got {text!r}")
    return min(int(text) << 20, sys.maxsize)


@cache
def context() -> int:
    wants_huge_pages = os.environ.get("NUMPY_MADVISE_HUGEPAGE") != "0"
    return PERMANENT.words([_limit(), 0, 0, wants_huge_pages, *[0] * (2 * _SLOT_COUNT)])


def handler() -> int:
    """The address of the capsule that NumPy takes, or 0 if no memory is to be kept."""
    if sys.platform != "linux" or not _limit():
        return 0
    functions = (
        c_function(f"results{own.__name__}", own) for own in (_malloc, _calloc, _realloc, _free)
    )
    PERMANENT.append(parts := internals.memory_handler("numbact", context(), *functions))
    return id(parts[0])


@contextmanager
def allocating_with(
    own: Value, default: Value, set_handler: Value
) -> Iterator[Callable[[Value], None]]:
    """Gives a function to call with each new array's size, before that array is made.

    A handler that the user has set stays in charge.
    """
    before = Local(0)

    def prepare(size: Value) -> None:
        is_large = (own != 0) & (size >= LEAST_BYTES)
        with when(is_large & (before.get() == 0)):
            before.set(call_address(set_handler, own))
        with when(~is_large | (before.get() != default)):
            _restore(set_handler, before.get())
            before.set(0)

    yield prepare
    _restore(set_handler, before.get())


def _restore(set_handler: Value, before: Value) -> None:
    """An exception may be pending, as when there was no memory."""
    with when(before != 0):
        pending = on_stack(3)
        api("PyErr_Fetch", pending, pending + 1, pending + 2)
        api("Py_DecRef", call_address(set_handler, before))
        api("Py_DecRef", before)
        api("PyErr_Restore", pending[0], pending[1], pending[2])
