"""On large arrays the tape's own arithmetic runs as fused kernels, which use all cores."""

from collections.abc import Callable, Sequence
from importlib import import_module

import numpy as np

from numbact.autograd.types import Like

# Below this NumPy is as quick, and compiles nothing.
LARGE = 1 << 14


def are_large(values: Sequence[object]) -> bool:
    """Whether one is a large array, and all are plain and on the host."""
    is_large = False
    for each in values:  # a generator would take several times as long
        if type(each) is np.ndarray:
            is_large = is_large or each.size >= LARGE
        elif each is not None and not is_plain_number(each):
            return False
    return is_large


def is_plain_number(value: object) -> bool:
    """Whether a kernel takes it as NumPy does."""
    if type(value) is int:
        return abs(value) < 1 << 24
    return type(value) is float or isinstance(value, np.generic)


def fused(function: Callable[..., Like]) -> Callable[..., Like]:
    # `fuse` is built on the tape's rules, so it cannot be imported before them.
    result: Callable[..., Like] = import_module("numbact.fusion").fuse(function)
    return result
