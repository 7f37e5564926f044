"""Compile one kernel for one signature: cached, and safe against fork and Ctrl-C."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numba

from numbact.cpu import cache

Kernel = Callable[..., Any]

try:
    from numba.core.compiler_lock import global_compiler_lock as _lock
except ImportError:
    _lock = threading.RLock()

if hasattr(os, "register_at_fork"):
    # A child forked in the middle of another thread's compilation would wait for it for ever.
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )

_kernels: dict[str, Kernel] = {}


def jitted(name: str, function: Kernel, signature: Any) -> Kernel:
    """`function` without the GIL. The entry point returned does not check its arguments' types."""
    decorator = numba.njit(nogil=True, error_model="numpy")
    return _kernel(name, function, decorator, lambda dispatcher: dispatcher.compile(signature))


def vectorized(name: str, function: Kernel, signature: Any) -> Kernel:
    """`function` as a ufunc with exactly one loop."""

    def finish(ufunc: Any) -> Any:
        ufunc.add(signature)
        ufunc.disable_compile()
        return ufunc

    return _kernel(name, function, numba.vectorize(), finish)


def _kernel(name: str, function: Kernel, decorator: Kernel, finish: Kernel) -> Kernel:
    """`name` is the kernel's identity: in this process, on disk and as a symbol."""
    if name not in _kernels:
        function.__name__ = function.__qualname__ = name
        with _interrupts_deferred(), _lock, _jit_enabled():
            if name not in _kernels:
                _kernels[name] = _compile(name, decorator, function, finish)
    return _kernels[name]


def _compile(name: str, decorator: Kernel, function: Kernel, finish: Kernel) -> Any:
    dispatcher = decorator(function)
    is_cached = cache.attach(dispatcher, name)
    try:
        kernel = finish(dispatcher)
    except Exception:
        if not is_cached:
            raise
        # Numba may have come to ask more of a cache than ours offers.
        dispatcher = decorator(function)
        kernel = finish(dispatcher)
    _owners.append(dispatcher)
    return kernel


_owners: list[Any] = []  # a dispatcher owns the code behind its entry point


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
