"""Count the calls of the forward, to keep a budget and to show the progress of a long check."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_QUIET_SECONDS, _SECONDS_BETWEEN = 2.0, 0.5

# It gets a line about a long check from time to time, and an empty one at its end.
Listener = Callable[[str], None]


def _on_a_terminal(line: str) -> None:
    if sys.stderr is not None and sys.stderr.isatty():
        print(f"\r{line:<79.79}\r", end="", file=sys.stderr, flush=True)


_listener: ContextVar[Listener] = ContextVar("listener", default=_on_a_terminal)


@contextmanager
def reporting_to(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


class BudgetSpent(BaseException):
    """No `Exception`, because the checker takes those to mean that a point is outside a domain."""


class Calls:
    def __init__(self, title: str, limit: int | None) -> None:
        self.count, self.stage, self._title, self._limit = 0, "the start", title, limit
        self.detail = ""  # how far that stage has come
        self._start, self._has_spoken = time.monotonic(), False
        self._due = self._start + _QUIET_SECONDS

    def add(self) -> None:
        if self.count == self._limit:
            raise BudgetSpent
        self.count += 1
        if (now := time.monotonic()) >= self._due:
            self._due, self._has_spoken = now + _SECONDS_BETWEEN, True
            parts = self.stage, self.detail, f"{self.count:,} calls", f"{now - self._start:.0f} s"
            _listener.get()(f"{self._title}: {', '.join(filter(None, parts))}")

    def close(self) -> None:
        if self._has_spoken:
            _listener.get()("")
