"""Whether arrays share memory, in compiled code, where NumPy's own test cannot be called."""

from typing import Any

import numpy as np

from numbact.maths.primitives import scalar


@scalar
def extent(array: Any) -> tuple[int, int]:
    """The address of its lowest byte, and the one past its highest."""
    start = end = np.int64(array.ctypes.data)
    for axis in range(array.ndim):
        reach = (array.shape[axis] - 1) * array.strides[axis]
        start, end = start + min(reach, 0), end + max(reach, 0)
    return int(start), int(end + array.itemsize)


@scalar
def repeats_elements(array: Any) -> bool:
    """Whether an axis has a stride of 0, as after broadcasting."""
    repeats = False
    for axis in range(array.ndim):
        repeats |= array.shape[axis] > 1 and array.strides[axis] == 0
    return repeats and array.size > 0


@scalar
def overlap(first: Any, second: Any) -> bool:
    """Whether two arrays of one dtype have a byte in common. Interleaved ones have none.

    Step up from the first's lowest element and down from the second's highest, by the strides of
    either. They overlap if some choice of steps closes that distance to less than an element. The
    search takes the longest stride first, and only as often as the shorter ones can make up for.
    """
    (start, end), (second_start, second_end) = extent(first), extent(second)
    if first.size == 0 or second.size == 0 or end <= second_start or second_end <= start:
        return False
    lengths, strides = first.shape + second.shape, first.strides + second.strides
    slack = first.itemsize - 1
    pending = [(second_end - second.itemsize - start, np.iinfo(np.int64).max)]
    while pending:
        distance, previous = pending.pop()
        if abs(distance) <= slack:
            return True
        stride = most_steps = reach = 0
        for axis in range(len(strides)):
            if stride < abs(strides[axis]) < previous:
                stride = abs(strides[axis])
        if stride == 0:
            continue
        for axis in range(len(strides)):
            if abs(strides[axis]) == stride:
                most_steps += lengths[axis] - 1
            elif abs(strides[axis]) < stride:
                reach += (lengths[axis] - 1) * abs(strides[axis])
        fewest = max(0, -((reach + slack - distance) // stride))
        for steps in range(fewest, min(most_steps, (distance + slack) // stride) + 1):
            pending.append((distance - steps * stride, stride))
    return False
