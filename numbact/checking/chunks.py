"""Split a large array into chunks, so that the temporaries stay small."""

_SIZE = 1 << 14  # large enough to amortise NumPy's cost for a call, small enough for the cache


def chunks(count: int) -> list[slice]:
    return [slice(first, min(first + _SIZE, count)) for first in range(0, count, _SIZE)]
