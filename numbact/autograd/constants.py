"""Operands whose class has arithmetic of its own. The tape computes as NumPy's plain arrays do.

pandas and xarray are followed as long as they agree with that. Other such classes, like masked
arrays and `np.matrix`, are refused.
"""

import operator
from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np

from numbact.autograd.labels import Operation, follow, is_labelled, labels_of, mapped
from numbact.autograd.trace import Traced, current
from numbact.autograd.types import Tree
from numbact.core.call import Call
from numbact.core.operands import namespace
from numbact.dispatch import submit

# A subclass of ndarray that redefines only these still computes as its parent does.
_HARMLESS = {
    *("__new__", "__init__", "__doc__", "__repr__", "__str__", "__array_finalize__"),
    *("__array_priority__", "__reduce__", "__reduce_ex__", "__setstate__"),
}
# Their results are plain off the tape too, or are computed by the operand's own class.
_INDIFFERENT = {
    *(operator.getitem, np.where, np.shape, np.ndim, np.size, np.zeros_like, np.ones_like),
    *(np.less, np.less_equal, np.equal, np.greater, np.greater_equal, np.not_equal),
}
_SUMS = {np.sum, np.mean, np.dot, np.matmul, np.var, np.std, np.prod, np.average}
_USUAL = {np.ndarray, np.float32, np.float64, float, int, bool, slice, type(None), type(...)}
_NO_KEYWORDS: Mapping[str, Tree] = {}


@lru_cache(256)
def _has_own_arithmetic(kind: type) -> bool:
    if is_labelled(kind):
        return False
    if issubclass(kind, np.ndarray):
        added = {
            name for each in kind.__mro__ if each not in np.memmap.__mro__ for name in vars(each)
        }
        return bool((added - _HARMLESS) & {*dir(np.ndarray)})
    if issubclass(kind, Traced) or kind.__module__.startswith("dask."):
        return False
    return hasattr(kind, "__array_ufunc__") or kind.__module__.startswith("scipy.sparse")


def _is_unknown(value: object) -> bool:
    kind: type = type(value)
    return _has_own_arithmetic(kind) and namespace(value) is np


def refuse_unknown(value: object) -> None:
    if _is_unknown(value):
        is_masked = isinstance(value, np.ma.MaskedArray)
        advice = "its .filled(0), and np.where for its mask" if is_masked else "a plain NumPy array"
        raise TypeError(
            f"the tape cannot follow the arithmetic of a {type(value).__name__}: use {advice}"
        )


def _are_usual(value: Tree) -> bool:
    """Whether it is a plain index, a shape or the like."""
    return type(value) is tuple and _USUAL.issuperset(map(type, value))


def operate(
    key: Tree,
    arguments: Sequence[Tree],
    keywords: Mapping[str, Tree] = _NO_KEYWORDS,
    spelling: Operation | None = None,
) -> Tree:
    """Run the tape's version of a NumPy function. `spelling` is the method that stood for it."""
    operation = Traced._operations[key]
    given = (*arguments, *keywords.values()) if keywords else arguments
    for value in given:
        if isinstance(value, Traced):
            if value._labels is not None:
                break
        elif type(value) not in _USUAL and not _are_usual(value):
            break
    else:
        return operation(*arguments, **keywords) if keywords else operation(*arguments)
    operands = [each for v in given for each in (v if type(v) in (list, tuple) else [v])]
    has_labels = any(labels_of(each) is not None for each in operands)
    if not has_labels and (key in _INDIFFERENT or not any(map(_is_unknown, operands))):
        return operation(*arguments, **keywords)

    def taking_all(function: Operation) -> Operation:
        count = len(arguments)
        return lambda *v: function(*v[:count], **dict(zip(keywords, v[count:], strict=True)))

    off_tape = taking_all(spelling or key)
    if not any(isinstance(current(each), Traced) for each in operands):
        return off_tape(*mapped(current, given))
    for each in () if key in _INDIFFERENT else operands:
        refuse_unknown(each)
    return follow(taking_all(operation), off_tape, given, is_sum=key in _SUMS)


def follow_call(operation: Operation, call: Call) -> Tree:
    """Run the tape's version of one of numbact's functions, on operands that have labels."""
    return follow(
        lambda *values: operation(call._replace(operands=values)),
        lambda *values: submit(call._replace(operands=values)),
        call.operands,
        is_sum=False,
        is_own=True,
    )
