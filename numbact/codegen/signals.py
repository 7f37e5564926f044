"""Keep Python's signal handlers from running in the middle of code that cannot be interrupted."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from types import FrameType

Handler = Callable[[int, FrameType | None], object]

_SIGNALS = sorted(signal.valid_signals())


@contextmanager
def signals_deferred() -> Iterator[None]:
    """Run the handlers of the signals that arrive meanwhile at the end, once for each signal."""
    if threading.current_thread() is not threading.main_thread():  # handlers never run here
        yield
        return
    pending: dict[int, Callable[[], object]] = {}
    deferring_process: int | None = os.getpid()

    def defer(handler: Handler, number: int, frame: FrameType | None) -> None:
        if os.getpid() == deferring_process:
            pending[number] = partial(handler, number, frame)
        else:  # left in place by a fork, or by an exception while the handlers were put back
            handler(number, frame)

    # An ExitStack runs every callback, even if one raises. The last one given runs first.
    with ExitStack() as deliveries, ExitStack() as restorations:
        try:
            for number in _SIGNALS:
                if callable(handler := signal.getsignal(number)):
                    restorations.callback(signal.signal, number, handler)
                    signal.signal(number, partial(defer, handler))
            yield
        finally:
            deferring_process = None
            for delivery in reversed(pending.values()):
                deliveries.callback(delivery)
