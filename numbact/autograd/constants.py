"""Operands whose class has arithmetic of its own. The tape computes as NumPy's plain arrays do.

pandas and xarray agree with that until they align labels or skip a NaN, so a watched value carries
the labels that it would have off the tape, and an operation raises where they would matter. Other
such classes, like masked arrays and `np.matrix`, are refused outright.
"""

import operator
from collections.abc import Callable, Hashable, Sequence
from enum import Enum, auto
from functools import lru_cache
from typing import Any, NamedTuple, NoReturn

import numpy as np

from numbact.autograd.trace import Traced, current, plain
from numbact.autograd.views import view_of
from numbact.operands import namespace


class Kind(Enum):
    PLAIN = auto()
    LABELLED = auto()
    UNKNOWN = auto()


# A subclass of ndarray that redefines only these still computes as its parent does.
_HARMLESS = {
    *("__new__", "__init__", "__doc__", "__repr__", "__str__", "__array_finalize__"),
    *("__array_priority__", "__reduce__", "__reduce_ex__", "__setstate__"),
}
# Their results are plain off the tape too, or are computed by the operand's own class.
_INDIFFERENT = {
    *(np.where, np.shape, np.ndim, np.size, np.zeros_like, np.ones_like),
    *(np.less, np.less_equal, np.equal, np.greater, np.greater_equal, np.not_equal),
}
_JOINS = {np.concatenate, np.stack, np.dot}
_REDUCTIONS = {np.sum, np.mean, np.max, np.amax, np.min, np.amin, np.argmax, np.argmin}
_USUAL = {np.ndarray, float, int, slice, type(None)}


@lru_cache(256)
def _kind_of(kind: Any) -> Kind:
    packages = {each.__module__.partition(".")[0] for each in kind.__mro__}
    if issubclass(kind, np.ndarray):
        added = {
            name for each in kind.__mro__ if each not in np.memmap.__mro__ for name in vars(each)
        }
        return Kind.UNKNOWN if (added - _HARMLESS) & {*dir(np.ndarray)} else Kind.PLAIN
    if packages & {"pandas", "xarray"}:
        return Kind.LABELLED
    if issubclass(kind, Traced) or "dask" in packages:
        return Kind.PLAIN
    return Kind.UNKNOWN if hasattr(kind, "__array_ufunc__") else Kind.PLAIN


def refuse_unknown(value: Any) -> None:
    if _kind_of(type(value)) is Kind.UNKNOWN and namespace(value) is np:  # type: ignore[arg-type]
        is_masked = isinstance(value, np.ma.MaskedArray)
        advice = "its .filled(0), and np.where for its mask" if is_masked else "np.asarray of it"
        raise TypeError(
            f"the tape cannot follow the arithmetic of a {type(value).__name__}: use {advice}"
        )


class Labels(NamedTuple):
    # For each axis: xarray's name for it, and a pandas index or None. An axis whose labels the tape
    # has lost has a name that equals no other.
    axes: tuple[tuple[Hashable, Any], ...]
    is_pandas: bool

    def match(self, other: "Labels") -> bool:
        """Whether aligning by label pairs the elements that NumPy's broadcasting pairs."""
        return all(
            name == other_name and (index is None or same is None or index.equals(same))
            for (name, index), (other_name, same) in zip(
                self.axes[::-1], other.axes[::-1], strict=False
            )
        )

    def lost(self, ndim: int) -> "Labels":
        return self._replace(axes=tuple((object(), None) for _ in range(ndim)))


def labels_of(value: Any) -> Labels | None:
    if isinstance(value, Traced):
        return value._labels
    if _kind_of(type(value)) is not Kind.LABELLED:  # type: ignore[arg-type]
        return None
    if type(value).__module__.startswith("xarray") or not hasattr(value, "to_numpy"):
        indexes = getattr(value, "indexes", {})
        return Labels(
            tuple((name, indexes.get(name)) for name in getattr(value, "dims", ())), False
        )
    return Labels(tuple((None, index) for index in getattr(value, "axes", [None])), True)


def operate(key: Any, *arguments: Any, **keywords: Any) -> Any:
    """Run the tape's version of a NumPy function."""
    operation = Traced._operations[key]
    given = (*arguments, *keywords.values()) if keywords else arguments
    for value in given:
        if type(value) not in _USUAL and (not isinstance(value, Traced) or value._labels):
            break
    else:
        return operation(*arguments, **keywords)
    if key is operator.getitem:  # NumPy reads an index as a plain array, whatever its class
        given = given[:1]
    operands = [each for v in given for each in (v if isinstance(v, list | tuple) else [v])]
    if key in _INDIFFERENT or all(map(_is_plain, operands)):
        return operation(*arguments, **keywords)
    if not any(isinstance(current(each), Traced) for each in operands):
        function = key if callable(key) else operation
        return function(*_mapped(current, arguments), **{k: current(keywords[k]) for k in keywords})
    for each in operands:
        refuse_unknown(each)
    bare = {name: _mapped(_unlabelled, value) for name, value in keywords.items()}
    result = operation(*_mapped(_unlabelled, arguments), **bare)
    if key in _JOINS:
        return result
    if key in _REDUCTIONS:
        labels = _reduced(operands[0], result)
    elif key is operator.getitem:
        labels = _indexed(arguments[0], arguments[1], result)
        result = result.copy("K") if labels and labels.is_pandas else result
    elif key is np.matmul:
        labels = _multiplied(arguments[0], arguments[1], result)
    elif isinstance(key, np.ufunc) or key in ("astype", np.astype):
        labels = _aligned(operands)
    elif key is np.transpose and len(operands) == 1:
        labels = (own := operands[0]._labels)._replace(axes=own.axes[::-1])
    else:  # these give plain arrays in some versions, and labelled ones in others
        labels = (own := _aligned(operands)) and own.lost(result.ndim)
    return _labelled(result, labels)


def operate_request(request: Any) -> Any:
    """The same for one of numbact's functions, whose result has the labels of its input."""
    operation, operands = Traced._operations[type(request)], request.operands()
    if not any(labels_of(operands.get(name)) for name in ("x", "a", "b")):
        return operation(request)
    labels = _aligned([*operands.values()])
    result = operation(request.with_operands({n: _unlabelled(operands[n]) for n in operands}))
    shape = np.shape(operands.get("x", operands.get("a")))

    def labelled(each: Any) -> Any:
        return _labelled(
            each, labels and (labels if each.shape == shape else labels.lost(each.ndim))
        )

    return _mapped(labelled, result)


def _is_plain(value: Any) -> bool:
    if isinstance(value, Traced):
        return value._labels is None
    return _kind_of(type(value)) is Kind.PLAIN or namespace(value) is not np  # type: ignore[arg-type]


def _mapped(function: Callable[[Any], Any], value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_mapped(function, each) for each in value)
    return function(value)


def _unlabelled(value: Any) -> Any:
    if labels_of(value) is None:
        return value
    if not isinstance(value, Traced):
        return np.asarray(value)
    alias = type(value)(value._inner, value._trace, value._node)
    alias._view = view_of(value)
    return alias


def _labelled(result: Any, labels: Labels | None) -> Any:
    # pandas gives a plain number where xarray gives an array without axes.
    if isinstance(result, Traced) and labels and (result._node.shape or not labels.is_pandas):
        result._labels = labels
    return result


def _refuse(reason: str) -> NoReturn:
    raise TypeError(
        f"the tape computes by position, but pandas or xarray would {reason} here: "
        "call .to_numpy() on the labelled operands first"
    )


def _aligned(operands: Sequence[Any]) -> Labels | None:
    found = [labels for labels in map(labels_of, operands) if labels is not None]
    if not all(a.match(b) for n, a in enumerate(found) for b in found[:n]):
        _refuse("align labels that may differ")
    return max(found, key=lambda labels: len(labels.axes), default=None)


def _reduced(x: Any, result: Any) -> Labels | None:
    if np.isnan(plain(x)).any():
        _refuse("skip a NaN")
    if x._labels.is_pandas and x.ndim > 1 and not result.ndim:
        _refuse("reduce each column on its own")
    labels: Labels = x._labels.lost(result.ndim)
    return labels


def _indexed(x: Any, index: Any, result: Any) -> Labels | None:
    labels: Labels = x._labels
    if labels.is_pandas:
        own = labels.axes[0][1]
        is_mask = labels_of(index) is None and np.asarray(index).dtype == bool
        counts_from_0 = own is not None and np.array_equal(own, np.arange(len(own)))
        if not (isinstance(index, slice) or is_mask or (x.ndim == 1 and counts_from_0)):
            _refuse("index by label")
    elif isinstance(index, tuple) and sum(np.ndim(part) > 0 for part in index) > 1:
        _refuse("index each axis on its own")
    return labels.lost(result.ndim)


def _multiplied(a: Any, b: Any, result: Any) -> Labels | None:
    left, right = labels_of(a), labels_of(b)
    if any(labels_of(each) and not hasattr(each, "dot") for each in (a, b)):
        _refuse("take the product its own way")
    if left and right and not (left.is_pandas and left.match(right._replace(axes=right.axes[:1]))):
        _refuse("align labels that may differ")
    own = left or right
    assert own is not None
    if all(labels is None or len(labels.axes) == 1 for labels in (left, right)) and own.is_pandas:
        return None
    if left and b.ndim == 1:
        return left._replace(axes=left.axes[:-1])
    return own.lost(result.ndim)
