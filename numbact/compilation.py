"""Make a compilation safe against other threads, fork and Ctrl-C, for either target."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numba

try:
    from numba.core.compiler_lock import global_compiler_lock as _lock
except ImportError:
    _lock = threading.RLock()


def _await_compilation() -> None:
    """A child forked in the middle of another thread's compilation would wait for it for ever."""
    with _interrupts_deferred():
        _lock.acquire()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_await_compilation, after_in_parent=_lock.release, after_in_child=_lock.release
    )


@contextmanager
def compiling() -> Iterator[None]:
    with _interrupts_deferred(), _lock, _jit_enabled():
        yield


@contextmanager
def _interrupts_deferred() -> Iterator[None]:
    """Hold Ctrl-C back: inside Numba it can leave registries half filled for good."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    received: list[Any] = []
    signal.signal(signal.SIGINT, lambda *arguments: received.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if received:
            handler(*received[0])


@contextmanager
def _jit_enabled() -> Iterator[None]:
    """NUMBA_DISABLE_JIT is for debugging the user's code. Our kernels have no Python form."""
    disabled, numba.config.DISABLE_JIT = numba.config.DISABLE_JIT, 0
    try:
        yield
    finally:
        numba.config.DISABLE_JIT = disabled
