"""A small thread pool that survives fork, shutdown, Ctrl-C and other libraries' pools.

The caller works too, and waits only for pieces that a worker has begun. So a call completes
even if no worker ever comes: because all are busy, or because none can be started.
"""

from __future__ import annotations

import os
import sys
import threading
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue

import numpy as np

_chosen: int | None = None
_default: int | None = None
_workers: dict[int, threading.Thread] = {}
_invitations: SimpleQueue[tuple[_Job, threading.Lock]] = SimpleQueue()


def get_num_threads() -> int:
    """The most threads that one call uses, the caller's included.

    Unless `set_num_threads` was called, this is `NUMBACT_NUM_THREADS`. Without that, it is the
    number of CPUs that the process may run on, capped by `NUMBA_NUM_THREADS` and
    `OMP_NUM_THREADS`.

    >>> get_num_threads() >= 1
    True
    """
    global _default
    if _chosen is not None:
        return _chosen
    if _default is None:
        _default = _from_environment()
    return _default


def set_num_threads(n: int) -> None:
    """Let each call, from any thread of this process, use at most `n` threads.

    Results do not depend on `n`.

    >>> before = get_num_threads()
    >>> set_num_threads(1)
    >>> get_num_threads()
    1
    >>> set_num_threads(before)
    """
    global _chosen
    if isinstance(n, bool) or not isinstance(n, int | np.integer):
        raise TypeError(f"n must be an integer; got {n!r}")
    if n < 1:
        raise ValueError(f"n must be at least 1; got {n}")
    _chosen = int(n)


def _from_environment() -> int:
    if own := os.environ.get("NUMBACT_NUM_THREADS", "").strip():
        if (count := _positive_integer(own)) is None:
            raise ValueError(f"NUMBACT_NUM_THREADS must be an integer of at least 1; got {own!r}")
        return count
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    # Not numba.get_num_threads(): it starts a threading layer that kills forked children.
    # OpenMP allows a list, one count to a nesting level. Others' mistakes are theirs to report.
    caps = [
        _positive_integer(os.environ.get(name, "").split(",")[0])
        for name in ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS")
    ]
    return min(filter(None, [cpus or 1, *caps]))


def _positive_integer(text: str) -> int | None:
    return (int(text) or None) if text.strip().isdecimal() else None


class _Job:
    def __init__(self, task: Callable[[int], None], count: int) -> None:
        self.task: Callable[[int], None] | None = task
        self.pending = deque(range(count))
        self.error: BaseException | None = None

    def work(self) -> None:
        while (task := self.task) is not None:
            try:
                number = self.pending.popleft()
            except IndexError:
                return
            task(number)


def share(task: Callable[[int], None], count: int, per_thread: int = 1) -> None:
    """Run task(0) to task(count − 1), on one thread for every `per_thread` of them at most."""
    helpers = count // per_thread - 1
    if helpers > 0:
        helpers = _ensure_workers(min(helpers, get_num_threads() - 1))
    job = _Job(task, count)
    seats = [threading.Lock() for _ in range(helpers)]
    try:
        for seat in seats:
            _invitations.put((job, seat))
        job.work()
    finally:
        # No new piece begins, and a late worker keeps no array alive.
        job.task = None
        _wait_for(seats)
    if job.error is not None:
        raise job.error


def _wait_for(seats: list[threading.Lock]) -> None:
    """Even Ctrl-C waits here: nothing may write to a result once its call has ended."""
    try:
        for seat in seats:
            with seat:
                pass
    except BaseException:
        _wait_for(seats)
        raise


def _serve(invitations: SimpleQueue[tuple[_Job, threading.Lock]]) -> None:
    while True:
        job, seat = invitations.get()
        with seat:
            try:
                job.work()
            except BaseException as error:
                job.error, job.task = error, None
        del job


def _ensure_workers(wanted: int) -> int:
    """Start workers, up to `wanted`, and return how many of those there are."""
    if sys.is_finalizing():  # a thread started now would never report in
        return 0
    for number in range(len(_workers), wanted):
        worker = threading.Thread(
            target=_serve, args=(_invitations,), name=f"numbact-{number}", daemon=True
        )
        try:
            worker.start()
        except RuntimeError:  # at exit, or at the system's limit
            return number
        # Without a lock, racing callers may start a spare worker, which does no harm.
        _workers[number] = worker
    return wanted


def _forget_parent() -> None:
    global _default, _invitations
    _default, _invitations = None, SimpleQueue()
    _workers.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parent)
