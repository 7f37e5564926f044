"""Race calls against each other, interleaved, so that a noisy moment hits all alike."""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

_BATCH_SECONDS = 0.004
# Idle threads spin for a while, on the next contestant's core. This is the longest wait for them.
_SETTLE_SECONDS = 0.2
# Linux adds up the time of a running thread once in a tick, which lasts at most 4 ms.
_SETTLE_STEP = 0.005
# The data of a call this long fits no cache.
_NEEDS_NO_WARMING = 0.02
_CLOCK_READINGS = 16


def _seconds_per_call(call: Callable[[], Any], duration: float, guess: float) -> float:
    """A batch ends by the clock. A count from one cold call would leave the slow starter colder."""
    burst, count = max(1, int(duration / _CLOCK_READINGS / guess)), 0
    start = time.perf_counter()
    while True:
        for _ in range(burst):
            call()
        count += burst
        if (elapsed := time.perf_counter() - start) >= duration:
            return elapsed / count


def _settle(longest: float) -> None:
    """Wait until no thread of this process is running."""
    for _ in range(round(longest / _SETTLE_STEP)):
        before = time.process_time()
        time.sleep(_SETTLE_STEP)
        if time.process_time() - before < _SETTLE_STEP / 10:
            return


def race(
    field: Mapping[str, Callable[[], Any]],
    rounds: int,
    pause: float = _SETTLE_SECONDS,
    batch: float = _BATCH_SECONDS,
) -> dict[str, float]:
    """The median over `rounds` of each contestant's seconds per call."""
    samples: dict[str, list[float]] = {}
    for name, call in field.items():
        call()  # compiles
        samples[name] = [_seconds_per_call(call, 0, 1)]  # only a first guess
    for _ in range(rounds):
        for name, call in field.items():
            _settle(pause)
            # Untimed, to wake the contestant's threads and bring its data into the caches.
            if (guess := min(samples[name])) < _NEEDS_NO_WARMING:
                guess = _seconds_per_call(call, batch, guess)
            samples[name].append(_seconds_per_call(call, batch, guess))
    return {name: statistics.median(times[1:]) for name, times in samples.items()}
