"""Make a compilation safe against threads, fork, signals and Numba's debugging settings."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import numba

from numbact.codegen.internals import COMPILER_LOCK as _lock
from numbact.codegen.signals import signals_deferred

# These are for debugging the user's code. Our kernels have no Python form, and some have no source.
_SETTINGS: dict[str, object] = {
    "DISABLE_JIT": 0,
    "DEBUGINFO_DEFAULT": 0,
    # Numba calls this for each function, and would undo the above if the environment had changed.
    "reload_config": lambda: None,
}


def _await_compilation() -> None:
    """A child forked in the middle of another thread's compilation would wait for it for ever."""
    with signals_deferred():
        _lock.acquire()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_await_compilation, after_in_parent=_lock.release, after_in_child=_lock.release
    )


@contextmanager
def compiling() -> Iterator[None]:
    """Every use of Numba's compiler or of LLVM belongs in here, loading from the cache too.

    A signal handler's exception can land between any two bytecodes. Numba may swallow it or be left
    with a half-filled registry, and in a callback from LLVM it can abort the process.
    """
    with signals_deferred(), _lock, _own_settings():
        yield


@contextmanager
def _own_settings() -> Iterator[None]:
    config = vars(numba.config)
    before = {name: config[name] for name in _SETTINGS}
    config.update(_SETTINGS)
    try:
        yield
    finally:
        config.update(before)
