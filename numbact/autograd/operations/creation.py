"""Arrays that are made with `like=` a watched value. They are watched, and take assignments."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from numbact.autograd.graph import Node
from numbact.autograd.rules import as_array, with_value
from numbact.autograd.trace import Traced, current, plain
from numbact.autograd.trees import leaves, map_leaves
from numbact.autograd.types import Like
from numbact.core.dtypes import is_float
from numbact.core.operands import namespace

_CONVERSIONS = np.array, np.asarray, np.asanyarray, np.ascontiguousarray
FUNCTIONS = (
    *_CONVERSIONS,
    np.zeros,
    np.ones,
    np.empty,
    np.full,
    np.eye,
    np.identity,
    np.arange,
    np.tri,
)


def filled(array: Like, source: Like) -> Like:
    """NumPy's `array`, with the gradient of the `source` that was broadcast into it."""
    if plain(source := as_array(source)) is source:
        return array
    spare = max(source.ndim - array.ndim, 0)  # NumPy drops axes of length 1 in front
    return with_value(source.reshape(source.shape[spare:]) if spare else source, array)


def created(
    like: Like,
    function: Callable[..., Like],
    arguments: Sequence[Like],
    keywords: Mapping[str, Like],
) -> Like:
    like, given = current(like), (tuple(arguments), dict(keywords))
    on_its_device = getattr(namespace(plain(like)), function.__name__)
    array = on_its_device(*map_leaves(plain, given[0]), **map_leaves(plain, given[1]))
    if array.dtype.kind in "iub":
        return array
    if any(isinstance(current(each), Traced) for each in leaves(given)):
        if function is np.full:
            source: Like = (*given[0][1:], given[1].get("fill_value"))[0]
        elif function in _CONVERSIONS:
            source = (*given[0], given[1].get("object", given[1].get("a")))[0]
        else:
            raise TypeError(f"the tape cannot differentiate {function.__name__} by its arguments")
        if plain(source) is not source and np.may_share_memory(array, plain(source)):
            return source if array is plain(source) else np.reshape(source, array.shape)
        return filled(array, source)
    if not isinstance(like, Traced) or not is_float(array.dtype):
        return array
    result = type(like)(array, like._trace, Node(array))
    result._is_argument = function in _CONVERSIONS  # it may be the caller's own array
    return result
