"""Race calls against each other, interleaved, so that a noisy moment hits all alike."""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

_BATCH_SECONDS = 0.004
# PyTorch's and JAX's idle threads spin for a while, on the core that the next contestant needs.
_SETTLE_SECONDS = 0.01


def _seconds_per_call(call: Callable[[], Any], count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - start) / count


def race(
    field: Mapping[str, Callable[[], Any]],
    rounds: int,
    pause: float = _SETTLE_SECONDS,
    batch: float = _BATCH_SECONDS,
) -> dict[str, float]:
    """The median over `rounds` of each contestant's seconds per call."""
    counts = {}
    for name, call in field.items():
        call()  # compiles
        counts[name] = max(1, int(batch / _seconds_per_call(call, 1)))
    samples: dict[str, list[float]] = {name: [] for name in field}
    for _ in range(rounds):
        for name, call in field.items():
            time.sleep(pause)
            # Untimed, to wake the contestant's threads and bring its data into the caches.
            if counts[name] > 1:
                _seconds_per_call(call, counts[name] // 2)
            samples[name].append(_seconds_per_call(call, counts[name]))
    return {name: statistics.median(times) for name, times in samples.items()}
