"""Worker threads that survive fork, shutdown, Ctrl-C and other libraries' pools.

A caller works too, and waits only for chunks that a worker has begun. So a call completes
even if no worker ever comes: because all are busy, or because none can be started.
"""

import os
import sys
import threading
from collections.abc import Callable
from queue import SimpleQueue

from numbact.codegen.signals import signals_deferred

Task = Callable[[int], None]  # is given the worker's number, from 1

_workers: list[threading.Thread] = []
_starting = threading.Lock()
_tasks: SimpleQueue[Task] = SimpleQueue()


def wake(task: Task, helpers: int, awake: int) -> None:
    """Ask for `helpers` workers to be running `task`, where `awake` of them already are."""
    for _ in range(_ensure_workers(helpers) - awake - _tasks.qsize()):
        _tasks.put(task)


def _serve(tasks: SimpleQueue[Task], worker: int) -> None:
    while True:
        tasks.get()(worker)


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
                target=_serve, args=(_tasks, number + 1), name=name, daemon=True
            )
            try:
                worker.start()
            except RuntimeError:  # at exit, or at the system's limit
                return number
            _workers.append(worker)
    return wanted


def _forget_parent() -> None:
    global _tasks, _starting
    _tasks, _starting = SimpleQueue(), threading.Lock()
    _workers.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parent)
