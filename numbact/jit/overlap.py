"""Whether arrays share memory, in compiled code, where NumPy's own test cannot be called."""

import numpy as np

from numbact.codegen.bridge import jitable
from numbact.core.dtypes import Array


def _extent(array: Array) -> tuple[int, int]:
    """The address of its lowest byte, and the one past its highest."""
    start = end = np.int64(array.ctypes.data)
    for axis in range(array.ndim):
        span = (array.shape[axis] - 1) * array.strides[axis]
        start, end = start + min(span, 0), end + max(span, 0)
    return int(start), int(end + array.itemsize)


def overlap(first: Array, second: Array) -> bool:
    """Whether two arrays of one dtype have a byte in common. Interleaved ones have none.

    Step up from the first's lowest element and down from the second's highest, by the strides of
    either. They overlap if some choice of steps closes that distance to less than an element. The
    search takes the longest stride first, and only as often as the shorter ones can make up for.
    """
    (start, end), (second_start, second_end) = _extent(first), _extent(second)
    if first.size == 0 or second.size == 0 or end <= second_start or second_end <= start:
        return False
    lengths, strides = first.shape + second.shape, first.strides + second.strides
    slack = first.itemsize - 1
    pending = [(second_end - second.itemsize - start, np.iinfo(np.int64).max)]
    while pending:
        distance, previous = pending.pop()
        if abs(distance) <= slack:
            return True
        stride = most_steps = span = 0
        for axis in range(len(strides)):
            if stride < abs(strides[axis]) < previous:
                stride = abs(strides[axis])
        if stride == 0:
            continue
        for axis in range(len(strides)):
            if abs(strides[axis]) == stride:
                most_steps += lengths[axis] - 1
            elif abs(strides[axis]) < stride:
                span += (lengths[axis] - 1) * abs(strides[axis])
        fewest = max(0, -((span + slack - distance) // stride))
        for steps in range(fewest, min(most_steps, (distance + slack) // stride) + 1):
            pending.append((distance - steps * stride, stride))
    return False


jitable("array_extent", _extent)
jitable("arrays_overlap", overlap)
