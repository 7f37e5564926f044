"""Checksums that show whether an operand was changed in place before a rule reads it."""

from functools import lru_cache
from zlib import crc32

import numpy as np

from numbact.core.dtypes import Array

# An array of up to WHOLE_SIZE elements is checksummed whole. For a larger one, only SAMPLE_SIZE
# elements are read, which bounds the cost of recording an operation.
WHOLE_SIZE = 4096
SAMPLE_SIZE = 256


@lru_cache(256)
def _sample(size: int) -> Array:
    """Flat indices to read: both ends, and a random one from each of many equal intervals.

    Evenly spaced indices could all fall in a single column.
    """
    edges = np.linspace(0, size, SAMPLE_SIZE - 1, dtype=np.intp)
    return np.concatenate(
        [[0], np.random.default_rng(0).integers(edges[:-1], edges[1:]), [size - 1]]
    )


def checksum(array: Array) -> int:
    if array.dtype.hasobject:  # its bytes are addresses, which differ between conversions
        return 0
    if array.size > WHOLE_SIZE:
        positions = _sample(array.size)
        # `take` is faster, but would first copy the whole of a strided array.
        array = array.take(positions) if array.flags.carray else array.flat[positions]
    return crc32(array.tobytes())


def verify(value: object, expected: int) -> None:
    array = np.asarray(value)
    if checksum(array) != expected:
        raise RuntimeError(
            f"an operand of shape {array.shape} and dtype {array.dtype} was changed in place "
            "after the tape used it, and the gradient needs its old values: "
            "use a copy of it, or change it only once you have the gradient"
        )
