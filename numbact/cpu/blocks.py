"""Cut an array of any shape into blocks that are each one slice."""

import math
from typing import Any


class Blocks:
    """Consecutive blocks, in C order, of at most `size` elements. `shape` has no zero in it."""

    def __init__(self, shape: tuple[int, ...], size: int) -> None:
        axis, inner = len(shape) - 1, 1
        while axis > 0 and inner * shape[axis] <= size:
            inner *= shape[axis]
            axis -= 1
        self._outer = shape[:axis]
        self._per_row = -(-shape[axis] // (size // inner))
        self._length = shape[axis]

    def __len__(self) -> int:
        return math.prod(self._outer) * self._per_row

    def __getitem__(self, number: int) -> tuple[Any, ...]:
        row, part = divmod(number, self._per_row)
        start, stop = (self._length * edge // self._per_row for edge in (part, part + 1))
        index: list[Any] = [slice(start, stop)]
        for length in reversed(self._outer):
            row, position = divmod(row, length)
            index.append(position)
        return tuple(reversed(index))
