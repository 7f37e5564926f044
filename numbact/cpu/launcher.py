"""Run a compiled loop from Python, on as many threads as its length deserves."""

import ctypes
import os
import sys
from functools import cache, partial

import numpy as np
from numba import types

from numbact.codegen.compiler import Kernel, jitted
from numbact.core.dtypes import Array
from numbact.cpu import board, dense, pool
from numbact.cpu.allocator import expect_large_results
from numbact.cpu.memory import BYTES, WORDS
from numbact.cpu.thread_count import get_num_threads

# Compiled code cannot be interrupted, so a long run returns to Python this often for Ctrl-C.
_LONGEST_RUN, _FEWEST_STEPS = 1 << 26, 64

_board = np.zeros(board.BOARD_WORDS, np.int64)
_board_words = _board.data  # reads faster than the array does


def _clear_board() -> None:
    if sys.platform == "win32":
        yield_processor = ctypes.windll.kernel32.SwitchToThread
    else:
        yield_processor = ctypes.CDLL(None).sched_yield
    _board[:] = 0
    _board[board.YIELD] = ctypes.cast(yield_processor, ctypes.c_void_p).value or 0


_clear_board()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_clear_board)


@cache
def _launch(arrays: int) -> Kernel:
    expect_large_results()
    launch: Kernel = board.launch if arrays == 3 else board.launch_five
    signature = types.none(WORDS, *[types.int64] * 3, *[BYTES] * arrays)
    return jitted(f"launch_{arrays}", launch, signature)


@cache
def attendance() -> pool.Errand:
    return partial(jitted("attend", board.attend, types.none(WORDS, types.int64)), _board)


class Plan:
    """A loop with its constants.

    The loop is the address of a C function `(start, stop, out, grad, x, constants)`. Whoever runs
    it vouches that the three arrays are C-contiguous, long enough and of the loop's dtypes.
    A forward ignores grad. A loop may instead have five arrays, whose addresses it finds at `x`.
    """

    __slots__ = (
        "_keeps",
        "_launch",
        "_longest",
        "_recipe",
        "constants",
        "grain",
        "loop",
        "run_alone",
        "shared_from",
    )

    def __init__(
        self,
        loop: int,
        constants: Array,
        grain: int,
        arrays: int = 3,
        unit: int = 1,
        keeps: object = None,
    ) -> None:
        """`grain` is the least length worth a thread, and `unit` the elements in one step.

        `keeps` owns any memory that the constants point to.
        """
        self.loop, self._keeps = loop, keeps
        self._launch, self.constants, self.grain = _launch(arrays), constants, grain
        self._longest = max(_LONGEST_RUN // unit, _FEWEST_STEPS)
        self._recipe = np.array([loop, constants.ctypes.data, _board.ctypes.data, grain], np.int64)
        # Below this length `run` is `run_alone`, which costs no Python frame.
        self.shared_from = 2 * grain
        self.run_alone = partial(self._launch, self._recipe, 1, 0)

    def run(self, length: int, *arrays: Array) -> None:
        if length < self.shared_from:
            self.run_alone(length, *arrays)
            return
        threads, start = get_num_threads(), 0
        if threads * self.grain > length:
            threads = length // self.grain
        while start < length:
            if (present := _board_words[board.PRESENT]) < threads - 1:
                pool.invite(attendance(), threads - 1, present)
            stop = length if length - start <= self._longest else start + self._longest
            self._launch(self._recipe, threads, start, stop, *arrays)
            start = stop


class DensePlan(Plan):
    """For an elementwise loop. `begin(out, grad, x)` is described at `dense.beginning`."""

    __slots__ = ("begin",)

    def __init__(self, loop: int, constants: Array, grain: int, itemsizes: tuple[int, int]) -> None:
        """`itemsizes` are x's and grad's."""
        super().__init__(loop, constants, grain)
        recipe = np.append(self._recipe, dense.recipe_words(self.shared_from, *itemsizes))
        self.begin = partial(dense.beginning(), recipe)
