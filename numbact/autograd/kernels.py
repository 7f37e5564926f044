"""On large arrays the tape's own arithmetic runs as fused kernels, which use all cores."""

from collections.abc import Callable, Sequence
from importlib import import_module

import numpy as np

from numbact.autograd.types import Like

# Below this NumPy is as quick, and compiles nothing.
LARGE = 1 << 15


def are_large(values: Sequence[object]) -> bool:
    """Whether one is a large array, and all are plain and on the host."""
    for each in values:  # a generator would take several times as long
        if type(each) is np.ndarray and each.size >= LARGE:
            return all(type(v) in (np.ndarray, float, type(None)) or _is_small(v) for v in values)
    return False


def _is_small(value: object) -> bool:
    return isinstance(value, np.generic) or (type(value) is int and abs(value) < 1 << 24)


def fused(function: Callable[..., Like]) -> Callable[..., Like]:
    # `fuse` is built on the tape's rules, so it cannot be imported before them.
    result: Callable[..., Like] = import_module("numbact.fusion").fuse(function)
    return result
