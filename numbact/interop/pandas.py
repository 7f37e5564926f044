"""pandas. Operands are matched to x by their labels, and results take x's."""

from typing import TypeAlias

import numpy as np
import pandas as pd

from numbact.core.call import Call
from numbact.core.dtypes import Array, DType, format_for
from numbact.core.operands import check_real
from numbact.core.operation import Role
from numbact.dispatch import submit
from numbact.dispatch.hooks import align_by_position
from numbact.fusion.expression import Expression
from numbact.interop.results import (
    Foreign,
    check_fit,
    each_result,
    lacking,
    model_of,
    places_of,
    refuse_unlabelled,
    wrapped,
)

Labelled: TypeAlias = pd.Series | pd.DataFrame
_KINDS = pd.Series, pd.DataFrame


@np.errstate(all="ignore")  # columns are cast to one dtype and back, and may overflow
def handle(_: object, call: Call) -> object:
    given = {name: value for name, value in call.named().items() if isinstance(value, _KINDS)}
    if any(isinstance(each, _KINDS) for each in call.outs):
        raise TypeError("out must be a NumPy array or None; got one of pandas' objects")
    if isinstance(call.operation, Expression):
        return _fused(call, given)
    if (x := model_of(call, _KINDS)) is None:
        return submit(call.with_operands({n: _values(call, n, v) for n, v in given.items()}))

    change, forward_axes = call.change(x.shape), []
    for axis, labels in enumerate(x.axes):
        if axis in change.halved:
            forward_axes.append(labels[: len(labels) // 2])
        elif axis not in change.dropped:
            forward_axes.append(pd.RangeIndex(1) if axis in change.reduced else labels)

    def axes_of(name: str) -> list[pd.Index]:
        skipped = lacking(call, name, x.shape)
        own = [labels for axis, labels in enumerate(x.axes) if axis not in skipped]
        return forward_axes if name == "grad" else own

    def wrap_summed(total: Array, name: str) -> object:
        return _parameter_gradient(total, given[name], axes_of(name)) if name in given else total

    arrays = {n: _values(call, n, _matched(n, value, axes_of(n))) for n, value in given.items()}
    axes = x.axes if call.operation.is_backward else forward_axes
    results = submit(call.with_operands(arrays))
    return wrapped(call, results, lambda result: _labelled(result, axes, x), wrap_summed)


def _fused(call: Call, given: dict[str, Labelled]) -> object:
    """The first frame, or else the first Series, gives the order of the labels."""
    axes = max(given.values(), key=lambda each: each.ndim).axes
    if not all(
        a.equals(b) for v in given.values() for a, b in zip(v.axes, axes[-v.ndim :], strict=True)
    ):
        refuse_unlabelled(call, given)

    def wrap(result: Array, sources: list[str]) -> object:
        if not (own := [given[name] for name in sources if name in given]):
            return result
        check_fit(result, map(len, axes[-result.ndim :]))
        if result.ndim == 2:
            return pd.DataFrame(result, *axes, copy=False)
        name = own[0].name if all(each.name == own[0].name for each in own) else None
        return pd.Series(result, axes[-1], name=name, copy=False)

    arrays = {n: _values(call, n, _matched(n, value, axes)) for n, value in given.items()}
    return each_result(call.with_operands(arrays), wrap)


def align_weight(weight: object, x: Labelled, axis: int) -> object:
    """A labelled weight is matched by label along the last axis, and by position along another."""
    if isinstance(weight, _KINDS):
        if weight.ndim > 1 or axis in (-1, x.ndim - 1):
            return weight
        if axis in (0, -2) and not weight.index.equals(x.index):
            raise ValueError("weight must have x's index, in the same order, to run along axis 0")
    return align_by_position(weight, x, axis)


def _parameter_gradient(total: Array, weight: Labelled, axes: list[pd.Index]) -> Labelled:
    """`total` is in the order of the labels in `axes`, and the result in that of the weight's."""
    result = type(weight)(total, *axes[-weight.ndim :])
    for axis, labels in enumerate(weight.axes):
        result = result.reindex(labels, axis=axis, fill_value=0)
    return result.rename(weight.name) if weight.ndim == 1 else result


def _matched(name: str, value: Labelled, axes: list[pd.Index]) -> Labelled:
    """In the order of the last of `axes`, so that a Series runs along a frame's columns."""
    for axis, (own, wanted) in enumerate(zip(value.axes, axes[-value.ndim :], strict=False)):
        if value.ndim <= len(axes) and not own.equals(wanted):
            if (places := places_of(wanted, own)) is None:
                raise ValueError(
                    f"{name} must have each of x's labels once, {_some(wanted)}; got {_some(own)}"
                )
            value = value.take(places, axis)
    return value


def _some(labels: pd.Index) -> str:
    return f"{labels[:4].tolist()}{' and more' * (len(labels) > 4)}"


def _dtypes(value: Labelled) -> list[Foreign]:
    return list(value.dtypes) if value.ndim == 2 else [value.dtype]


def _plain(dtype: Foreign) -> DType:
    """NumPy's dtype behind a nullable or a sparse one."""
    dtype = dtype.subtype if isinstance(dtype, pd.SparseDtype) else dtype
    dtype = getattr(dtype, "numpy_dtype", dtype)
    return dtype if isinstance(dtype, np.dtype) else np.dtype(object)


def _is_uniform(dtypes: list[Foreign]) -> bool:
    return all(isinstance(dtype, np.dtype) for dtype in dtypes) and len(set(dtypes)) < 2


def _values(call: Call, name: str, value: Labelled) -> object:
    """Missing values become NaN, or in a mask, False."""
    dtypes = _dtypes(value)
    if _is_uniform(dtypes):
        return value.to_numpy()
    plain = [_plain(dtype) for dtype in dtypes]
    for dtype in plain:
        check_real(name, dtype, value)
    if name in call.named(Role.MASK) and set(plain) == {np.dtype(bool)}:
        return value.to_numpy(bool, na_value=False)
    if name in call.named(Role.TARGET) and value.ndim == 1 and not value.hasnans:
        return value.to_numpy(plain[0])  # classes stay integers
    common = np.result_type(*(format_for(dtype).dtype for dtype in plain))
    return value.to_numpy(common, na_value=np.nan)


def _labelled(array: Array, axes: list[pd.Index], x: Labelled) -> object:
    if not axes:
        return array
    check_fit(array, map(len, axes))
    if len(axes) == 1:
        result = pd.Series(array, axes[0], name=x.name if x.ndim == 1 else None, copy=False)
    else:
        result = pd.DataFrame(array, *axes, copy=False)
    if result.shape == x.shape and not _is_uniform(_dtypes(x)):
        # Each column of floats gets its own type back.
        wanted = {n: d for n, d in enumerate(_dtypes(x)) if d.kind == "f" and d != array.dtype}
        if wanted and x.ndim == 1:
            result = result.astype(wanted[0])
        elif wanted:
            numbered = result.set_axis(range(x.shape[1]), axis=1)
            result = numbered.astype(wanted).set_axis(x.columns, axis=1)
    result.attrs = dict(x.attrs)
    return result
