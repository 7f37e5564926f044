"""Worker threads that survive fork, shutdown, Ctrl-C and other libraries' pools.

A caller works too, and waits only for pieces that a worker has begun. So a call completes
even if no worker ever comes: because all are busy, or because none can be started.
"""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue

from numbact.cpu.thread_count import get_num_threads
from numbact.signals import signals_deferred

Errand = Callable[[int], None]  # is given the worker's number, from 1

_workers: list[threading.Thread] = []
_starting = threading.Lock()
_errands: SimpleQueue[Errand] = SimpleQueue()


def invite(errand: Errand, helpers: int, present: int) -> None:
    """Ask for `helpers` workers to be at `errand`, where `present` of them already are."""
    for _ in range(_ensure_workers(helpers) - present - _errands.qsize()):
        _errands.put(errand)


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

    def help_from(self, seat: threading.Lock, worker: int) -> None:
        with seat:
            try:
                self.work()
            except BaseException as error:
                self.error, self.task = error, None


def share(task: Callable[[int], None], count: int) -> None:
    """Run task(0) to task(count − 1), with two of them at least for each thread."""
    job = _Job(task, count)
    helpers = _ensure_workers(min(count // 2, get_num_threads()) - 1)
    seats = [threading.Lock() for _ in range(helpers)]
    try:
        for seat in seats:
            _errands.put(partial(job.help_from, seat))
        job.work()
        _wait_for(seats)
    finally:
        # After Ctrl-C too: no new piece begins, and none is still writing when the call ends.
        job.task = None
        _wait_for(seats)
    if job.error is not None:
        raise job.error


def _wait_for(seats: list[threading.Lock]) -> None:
    for seat in seats:
        with seat:
            pass


def _serve(errands: SimpleQueue[Errand], worker: int) -> None:
    while True:
        errands.get()(worker)


def _ensure_workers(wanted: int) -> int:
    """Start workers, up to `wanted`, and return how many of those there are."""
    if sys.is_finalizing():  # a thread started now would never report in
        return 0
    if len(_workers) >= wanted:
        return wanted
    # A signal handler in here could leave a worker uncounted, or wait for this very lock.
    with signals_deferred(), _starting:
        for number in range(len(_workers), wanted):
            name = f"numbact-{number}"
            worker = threading.Thread(
                target=_serve, args=(_errands, number + 1), name=name, daemon=True
            )
            try:
                worker.start()
            except RuntimeError:  # at exit, or at the system's limit
                return number
            _workers.append(worker)
    return wanted


def _forget_parent() -> None:
    global _errands, _starting
    _errands, _starting = SimpleQueue(), threading.Lock()
    _workers.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parent)
