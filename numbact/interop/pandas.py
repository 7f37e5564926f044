"""pandas. Operands are matched to x by their labels, and results take x's."""

from typing import Any

import numpy as np
import pandas as pd

from numbact.core.operands import along_axis, check_real, format_of
from numbact.interop.shapes import (
    change_of,
    each_result,
    has_partial,
    input_names,
    is_where,
    places_of,
)

_KINDS = pd.Series, pd.DataFrame


@np.errstate(all="ignore")  # columns are cast to one dtype and back, and may overflow
def handle(_: Any, request: Any) -> Any:
    given = {name: v for name, v in request.operands().items() if isinstance(v, _KINDS)}
    if any(isinstance(each, _KINDS) for each in _outs(request)):
        raise TypeError("out must be a NumPy array or None; got one of pandas' objects")
    x = next((given[name] for name in input_names(request) if name in given), None)
    if x is None:
        return request.with_operands({n: _values(request, n, v) for n, v in given.items()}).submit()

    change, reduced = change_of(request, x), []
    for axis, labels in enumerate(x.axes):
        if axis in change.halved:
            reduced.append(labels[: len(labels) // 2])
        elif axis not in change.dropped:
            reduced.append(pd.RangeIndex(1) if axis in change.summed else labels)
    arrays = {
        name: _values(request, name, _matched(name, value, reduced if name == "grad" else x.axes))
        for name, value in given.items()
    }
    plain = request.with_operands(arrays)
    if has_partial(request) and isinstance(request.parameters[0], _KINDS):
        plain = plain._replace(partial_shape=plain.parameters[0].shape)
    results = plain.submit()
    if has_partial(request) and isinstance(weight := request.parameters[0], _KINDS):
        results = results[0], _parameter_gradient(results[1], weight, x)
    if request.out is not None:
        return results
    axes = reduced if request.grad is None else x.axes
    return each_result(request, results, lambda result: _labelled(result, axes, x))


def align_weight(weight: Any, x: Any, axis: int) -> Any:
    """A labelled weight is matched by label along the last axis, and by position along another."""
    if isinstance(weight, _KINDS):
        if weight.ndim > 1 or axis in (-1, x.ndim - 1):
            return weight
        if axis in (0, -2) and not weight.index.equals(x.index):
            raise ValueError("weight must have x's index, in the same order, to run along axis 0")
    return along_axis(weight, x, axis)


def _parameter_gradient(total: Any, weight: Any, x: Any) -> Any:
    """`total` is in the order of x's labels, and the result in that of the weight's."""
    result = type(weight)(total, *x.axes[-weight.ndim :])
    for axis, labels in enumerate(weight.axes):
        result = result.reindex(labels, axis=axis, fill_value=0)
    return result.rename(weight.name) if weight.ndim == 1 else result


def _outs(request: Any) -> Any:
    return request.out if isinstance(request.out, tuple | list) else [request.out]


def _matched(name: str, value: Any, axes: Any) -> Any:
    """In the order of the last of `axes`, so that a Series runs along a frame's columns."""
    for axis, (own, wanted) in enumerate(zip(value.axes, axes[-value.ndim :], strict=False)):
        if value.ndim <= len(axes) and not own.equals(wanted):
            if (places := places_of(wanted, own)) is None:
                raise ValueError(
                    f"{name} must have each of x's labels once, {_some(wanted)}; got {_some(own)}"
                )
            value = value.take(places, axis)
    return value


def _some(labels: Any) -> str:
    return f"{labels[:4].tolist()}{' and more' * (len(labels) > 4)}"


def _dtypes(value: Any) -> list[Any]:
    return list(value.dtypes) if value.ndim == 2 else [value.dtype]


def _plain(dtype: Any) -> np.dtype[Any]:
    """NumPy's dtype behind a nullable or a sparse one."""
    dtype = dtype.subtype if isinstance(dtype, pd.SparseDtype) else dtype
    dtype = getattr(dtype, "numpy_dtype", dtype)
    return dtype if isinstance(dtype, np.dtype) else np.dtype(object)


def _values(request: Any, name: str, value: Any) -> Any:
    """Missing values become NaN, or in a mask, False."""
    dtypes = _dtypes(value)
    if all(isinstance(dtype, np.dtype) for dtype in dtypes) and len(set(dtypes)) < 2:
        return value.to_numpy()
    plain = [_plain(dtype) for dtype in dtypes]
    for dtype in plain:
        check_real(name, dtype, value)
    if is_where(request, name) and set(plain) == {np.dtype(bool)}:
        return value.to_numpy(bool, na_value=False)
    common = np.result_type(*(format_of(np.empty(0, dtype)).dtype for dtype in plain))
    return value.to_numpy(common, na_value=np.nan)


def _labelled(array: Any, axes: Any, x: Any) -> Any:
    if not axes:
        return array
    if len(axes) == 1:
        result = pd.Series(array, axes[0], name=x.name if x.ndim == 1 else None, copy=False)
    else:
        result = pd.DataFrame(array, *axes, copy=False)
    if result.shape == x.shape:  # each column of floats gets its own type back
        wanted = {n: d for n, d in enumerate(_dtypes(x)) if d.kind == "f" and d != array.dtype}
        if wanted and x.ndim == 1:
            result = result.astype(wanted[0])
        elif wanted:
            numbered = result.set_axis(range(x.shape[1]), axis=1)
            result = numbered.astype(wanted).set_axis(x.columns, axis=1)
    result.attrs = dict(x.attrs)
    return result
