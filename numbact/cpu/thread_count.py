"""How many threads a call may use."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from numbact.core.operands import checked_integer

_chosen: int | None = None
_default: int | None = None


class _Restraint(threading.local):
    is_alone = False


_restraint = _Restraint()


@contextmanager
def on_one_thread() -> Iterator[None]:
    """For this thread's calls, where a scheduler already keeps every core busy."""
    before, _restraint.is_alone = _restraint.is_alone, True
    try:
        yield
    finally:
        _restraint.is_alone = before


def get_num_threads() -> int:
    """The most threads that one call uses, the caller's included.

    Unless `set_num_threads` was called, this is `NUMBACT_NUM_THREADS`. Without that, it is the
    number of CPUs that the process may use, within any quota of its container, capped by
    `NUMBA_NUM_THREADS` and `OMP_NUM_THREADS`.

    >>> get_num_threads() >= 1
    True
    """
    global _default
    if _restraint.is_alone:
        return 1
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
    if checked_integer("n", n) < 1:
        raise ValueError(f"n must be at least 1; got {n}")
    _chosen = int(n)


def _from_environment() -> int:
    if own := os.environ.get("NUMBACT_NUM_THREADS", "").strip():
        if (count := _positive_integer(own)) is None:
            raise ValueError(f"NUMBACT_NUM_THREADS must be an integer of at least 1; got {own!r}")
        return count
    try:
        from loky import cpu_count  # it reads the affinity, and a container's quota
    except (ImportError, RuntimeError):  # in a bare clone, or once Python has begun to exit
        from os import cpu_count

    # Not numba.get_num_threads(): it starts a threading layer that kills forked children.
    # OpenMP allows a list, one count to a nesting level. Others' mistakes are theirs to report.
    caps = [
        _positive_integer(os.environ.get(name, "").split(",")[0])
        for name in ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS")
    ]
    return min(filter(None, [cpu_count() or 1, *caps]))


def _positive_integer(text: str) -> int | None:
    return (int(text) or None) if text.strip().isdecimal() else None


def _forget_default() -> None:
    global _default
    _default = None


if hasattr(os, "register_at_fork"):
    # A child is often pinned to fewer CPUs before it starts to work.
    os.register_at_fork(after_in_child=_forget_default)
