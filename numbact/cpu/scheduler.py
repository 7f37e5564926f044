"""The job queue, through which compiled code shares a loop's steps with the workers.

It needs no lock and no GIL, so a hand-off takes about a microsecond. It holds one job at a time,
cut into chunks. All counters are sequentially consistent atomics, and the protocol is:

1. A caller swaps 1 into OWNED. If that was 1 already, it runs its loop alone.
2. The owner writes the job's fields, sets UNFINISHED to the number of chunks, and then sets
   UNCLAIMED to that number. This last store publishes the fields.
3. Any thread, the owner included, subtracts 1 from UNCLAIMED. If that was above 0 it has reserved
   a chunk, and only then reads the fields. Otherwise it does nothing: the next job overwrites the
   count, however far it has fallen below 0.
4. It takes a chunk's number from the counter of a share, runs the chunk, and subtracts 1 from
   UNFINISHED. As there are as many reservations as chunks, some share has one left for it.
5. The owner waits until UNFINISHED is 0, reads the status, and clears OWNED.

A reserved chunk keeps UNFINISHED above 0, so the fields cannot change while anyone may read them.
The owner waits only for chunks that are reserved, so a job ends even if no worker ever comes.

Each thread starts on its own share of the chunks, and then helps with the next. So from call to
call the same data meets the same core, and is found in its cache.
"""

import ctypes
import os
import sys
from array import array
from collections.abc import Callable
from functools import cache, partial
from typing import Generic, NamedTuple

from numbact.codegen.compiler import c_function
from numbact.codegen.control import Local, as_long_as, block, each, pause, when
from numbact.codegen.memory import Pointer, call_address
from numbact.codegen.symbolic import I64, Integer, Value, maximum, minimum, select
from numbact.cpu import pool
from numbact.cpu.float_mode import ieee_mode
from numbact.cpu.loop import OK, PERMANENT, Word
from numbact.cpu.thread_count import get_num_threads

# The words of the queue. Those that threads poll have a cache line of 8 words each.
_UNCLAIMED, _UNFINISHED = 0, 8
# The workers that are in compiled code, those that the job wants, and the C function that yields.
AWAKE, _WANTED, _YIELD = 16, 17, 18
_OWNED, _STATUS, _JOB = 24, 25, 26
_SHARES, _LINE, _MOST_SHARES = 40, 8, 256  # a counter for each share

# A waiting thread polls this often, for a few microseconds, before each yield of the processor.
_POLLS = 192
# Once a job has ended a worker yields this often, and then sleeps. That takes about half a
# millisecond, which outlasts the tape's steps in Python between two kernels.
_IDLE_YIELDS = 100
# More chunks than threads let a late or slow thread take fewer, where they are this many grains.
_MOST_CHUNKS_PER_THREAD, _GRAINS_PER_SPARE_CHUNK = 4, 4
# Long chunks are whole vectors long.
_ALIGNED_FROM, _ALIGNMENT = 4096, 256

QUEUE = array("q", bytes(8 * (_SHARES + _LINE * _MOST_SHARES)))
PERMANENT.append(QUEUE)


def _reset() -> None:
    if sys.platform == "win32":
        yield_processor = ctypes.windll.kernel32.SwitchToThread
    else:
        yield_processor = ctypes.CDLL(None).sched_yield
    ctypes.memset(QUEUE.buffer_info()[0], 0, 8 * len(QUEUE))
    QUEUE[_YIELD] = ctypes.cast(yield_processor, ctypes.c_void_p).value or 0


_reset()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset)


class Work(NamedTuple, Generic[Word]):
    """A loop, and the arguments for it."""

    loop: Word
    start: Word
    stop: Word
    pointers: Word
    constants: Word


def _wait(queue: Pointer, is_over: Callable[[], Value]) -> None:
    """For a moment. A yield is a system call, and would make the thread a microsecond late."""
    with block() as leave_if:
        for _ in each(0, _POLLS):
            leave_if(is_over())
            pause()
        call_address(queue[_YIELD])


def _run(work: Work[Value]) -> Value:
    with ieee_mode():
        return call_address(*work)


def _try_a_chunk(queue: Pointer, worker: Integer) -> None:
    """Steps 3 and 4. The job's fields are a `Work`, a chunk's steps, the shares and their size."""
    with when(queue.atomic_add(_UNCLAIMED, -1) > 0):
        work: Work[Value] = (queue + _JOB).read(Work)
        steps, shares, per_share = (queue[_JOB + len(work) + word] for word in range(3))
        share, taken = Local(worker + shares - 1), Local(per_share)
        for _ in as_long_as(lambda: taken.get() >= per_share):
            share.set((share.get() + 1) % shares)
            taken.set(queue.atomic_add(_SHARES + _LINE * share.get(), 1))
        start = work.start + (share.get() * per_share + taken.get()) * steps
        with when(start < work.stop):
            status = _run(work._replace(start=start, stop=minimum(start + steps, work.stop)))
            with when(status != OK):
                queue.atomic_or(_STATUS, status)
        queue.atomic_add(_UNFINISHED, -1)


def share_out(queue: Pointer, work: Work[Value], threads: Value, grain: Value) -> Value:
    """Run the work with whichever workers are awake, and give its status."""
    status, is_owner = Local(OK), Local(False)
    with when(threads > 1):  # while another caller has the queue, the cores are in use anyway
        is_owner.set(queue.atomic_swap(_OWNED, 1) == 0)
    with when(~is_owner.get()):
        status.set(_run(work))
    with when(is_owner.get()):
        length, shares = work.stop - work.start, minimum(threads, _MOST_SHARES)
        spare = length // (shares * grain * _GRAINS_PER_SPARE_CHUNK)
        per_share = maximum(minimum(spare, _MOST_CHUNKS_PER_THREAD), 1)
        chunks = shares * per_share
        steps = (length + chunks - 1) // chunks
        steps = select(steps < _ALIGNED_FROM, steps, steps + (_ALIGNMENT - 1) & -_ALIGNMENT)
        (queue + _JOB).write([*work, steps, shares, per_share])
        queue[_STATUS] = OK
        for share in each(0, shares):
            queue[_SHARES + _LINE * share] = 0
        queue.atomic_swap(_WANTED, threads - 1)
        queue.atomic_swap(_UNFINISHED, chunks)
        queue.atomic_swap(_UNCLAIMED, chunks)
        for _ in as_long_as(lambda: queue.atomic_load(_UNCLAIMED) > 0):
            _try_a_chunk(queue, 0)
        for _ in as_long_as(lambda: queue.atomic_load(_UNFINISHED) != 0):
            _wait(queue, lambda: queue.atomic_load(_UNFINISHED) == 0)
        status.set(queue[_STATUS])
        queue.atomic_swap(_OWNED, 0)
    return status.get()


def _serve(address: Value, worker: Value) -> int:
    """Take chunks until none has come for a while, or until more workers are awake than wanted."""
    queue, idle, is_counted = Pointer(address), Local(0), Local(True)
    queue.atomic_add(AWAKE, 1)
    for _ in as_long_as(lambda: is_counted.get() & (idle.get() < _IDLE_YIELDS)):
        has_work = queue.atomic_load(_UNCLAIMED) > 0
        is_wanted = queue.atomic_load(AWAKE) <= queue.atomic_load(_WANTED)
        with when(~has_work):
            idle.add((queue.atomic_load(_UNFINISHED) == 0).to(I64))
            _wait(queue, lambda: queue.atomic_load(_UNCLAIMED) > 0)
        with when(has_work & is_wanted):
            _try_a_chunk(queue, worker)
            idle.set(0)
        with when(has_work & ~is_wanted):
            # It stays after all if enough others have left first.
            is_counted.set(queue.atomic_add(AWAKE, -1) <= queue.atomic_load(_WANTED))
            queue.atomic_add(AWAKE, is_counted.get().to(I64))
    queue.atomic_add(AWAKE, -is_counted.get().to(I64))
    return OK


@cache
def worker_loop() -> pool.Task:
    # ctypes releases the GIL for the call.
    kind = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 3)
    return partial(kind(c_function("serve", _serve)), QUEUE.buffer_info()[0])


def recruit(most: int) -> int:
    """How many threads are to share a loop that could use `most`. This wakes the workers."""
    threads = allowed if (allowed := get_num_threads()) < most else most  # quicker than `min`
    if (awake := QUEUE[AWAKE]) < threads - 1:
        pool.wake(worker_loop(), threads - 1, awake)
    return threads
