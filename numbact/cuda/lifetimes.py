"""Memory whose life must follow the device's work, without the caller waiting for that."""

import threading
import weakref
from contextlib import suppress
from functools import cache
from queue import SimpleQueue

from numbact.cuda import driver


class Allocation:
    """Stream-ordered memory, which is freed in order too once nothing refers to this."""

    def __init__(self, address: int, device: int, stream: int, stream_owner: object) -> None:
        weakref.finalize(self, _free, address, device, stream, stream_owner).atexit = False


def _free(address: int, device: int, stream: int, _: object) -> None:
    with suppress(RuntimeError):  # the context is spoilt or gone, and the memory with it
        has_entered = driver.enter(device)
        try:
            driver.free(address, stream)
        finally:
            if has_entered:
                driver.leave()


@cache
def _borrowed() -> SimpleQueue[tuple[object, object]]:
    """A thread waits for each event in turn, and then drops what came with it."""
    queue: SimpleQueue[tuple[object, object]] = SimpleQueue()

    def release() -> None:
        while True:
            event, held = queue.get()
            driver.wait_for(event)
            del held

    threading.Thread(target=release, name="numbact-cuda", daemon=True).start()
    return queue


def keep_until_done(held: object, stream: int) -> None:
    """For arrays whose library does not know of the stream, and would reuse their memory."""
    _borrowed().put((driver.marker(stream), held))
