"""xarray. Operands are matched to x by dimension and label, and results take x's metadata."""

from collections.abc import Hashable
from typing import Any

import xarray as xr

from numbact.core.operands import along_axis
from numbact.dispatch.gated import GatedRequest
from numbact.interop.shapes import (
    Change,
    change_of,
    each_result,
    has_partial,
    input_names,
    places_of,
)

_KINDS = xr.DataArray, xr.Dataset, xr.Variable


class _ByVariable(dict[Hashable, Any]):
    """An operand with a value of its own for each variable of a Dataset."""


def handle(_: Any, request: Any) -> Any:
    given = {name: v for name, v in request.operands().items() if isinstance(v, _KINDS)}
    x = next((given[name] for name in input_names(request) if name in given), None)
    if isinstance(x, xr.Dataset):
        return _each_variable(request, x)
    for name, value in given.items():
        if isinstance(value, xr.Dataset):
            raise TypeError(
                f"{name} can be a Dataset only if the input is; got one beside an array"
            )
    if x is None:
        plain = request.with_operands({name: each.data for name, each in given.items()})
        return plain.submit() if given else plain.run()  # which refuses such an `out`

    request = _with_axis(request, x)
    change = change_of(request, x)
    reduced = _changed(x, change)
    like = reduced if request.grad is None else x
    arrays = {n: _matched(n, v, reduced if n == "grad" else x) for n, v in given.items()}
    plain = _with_outs(request.with_operands(arrays), lambda out: _place(out, like))
    if has_partial(request) and isinstance(weight := request.parameters[0], _KINDS):
        plain = plain._replace(partial_shape=plain.parameters[0].shape)
        dx, total = plain.submit()
        results = dx, _parameter_gradient(total, weight, x)
    else:
        results = plain.submit()
    if request.out is None:
        return each_result(request, results, lambda result: _named(result, like))
    if has_partial(request):
        return request.out, results[1]
    return tuple(request.out) if isinstance(results, tuple) else request.out


def align_weight(weight: Any, x: Any, axis: int) -> Any:
    if isinstance(weight, _KINDS):  # its dimensions say where it belongs
        return weight
    if isinstance(x, xr.Dataset):
        return _ByVariable({key: along_axis(weight, each, axis) for key, each in x.items()})
    return along_axis(weight, x, axis)


def _each_variable(request: Any, x: Any) -> Any:
    if request.out is not None or has_partial(request):
        raise TypeError("a Dataset cannot be used with out=, or in prelu_backward")
    sets = {n: v for n, v in request.operands().items() if isinstance(v, xr.Dataset | _ByVariable)}
    for name, value in sets.items():
        if missing := [key for key in x.data_vars if key not in set(value)]:
            raise ValueError(f"{name} must have each of x's variables; it lacks {missing}")
    results = {}
    for key in x.data_vars:
        try:
            results[key] = request.with_operands({n: v[key] for n, v in sets.items()}).submit()
        except (TypeError, ValueError) as error:
            error.add_note(f"This was in the variable {key!r}.")
            raise
    if request.grad is None or not isinstance(request, GatedRequest):
        return _dataset(results, x)
    return tuple(_dataset({key: results[key][n] for key in results}, x) for n in range(2))


def _dataset(variables: dict[Any, Any], x: Any) -> Any:
    """With those of x's coordinates that no variable uses, too."""
    try:
        xr.align(*variables.values(), join="exact", copy=False)
    except ValueError:
        raise ValueError(
            "x's variables must all have the dimension that the call shortens"
        ) from None
    used = {dim for each in x.data_vars.values() for dim in each.dims}
    spare = [name for name, each in x.coords.items() if used & set(each.dims)]
    return xr.Dataset(variables, x.drop_vars([*x.data_vars, *spare]).coords, x.attrs)


def _with_axis(request: Any, x: Any) -> Any:
    if (dim := getattr(request, "dim", None)) is None:
        return request
    if request.axis != -1:
        raise TypeError(f"give dim or axis, not both; got dim={dim!r} and axis={request.axis!r}")
    dims = dim if isinstance(dim, list | tuple) and dim not in x.dims else [dim]
    dims = x.dims if dim is ... else dims
    if any(each not in x.dims for each in dims):
        raise ValueError(f"dim must be among x's dimensions, {x.dims}; got {dim!r}")
    return request._replace(axis=tuple(map(x.dims.index, dims)), dim=None)


def _changed(x: Any, change: Change) -> Any:
    """Something with the metadata of the forward's result."""
    x = x.isel({x.dims[axis]: slice(x.shape[axis] // 2) for axis in change.halved})
    if not change.summed:
        return x
    summed = {x.dims[axis] for axis in change.summed}
    sizes = {
        d: 1 if d in summed else n
        for a, (d, n) in enumerate(x.sizes.items())
        if a not in change.dropped
    }
    outline = xr.Variable((), 0, x.attrs).set_dims(sizes)
    if isinstance(x, xr.Variable):
        return outline
    gone = [name for name, coordinate in x.coords.items() if summed & set(coordinate.dims)]
    return xr.DataArray(outline, x.drop_vars(gone).coords, name=x.name, attrs=x.attrs)


def _matched(name: str, value: Any, like: Any) -> Any:
    """The data, with an axis for each of `like`'s dimensions, in the order of its labels."""
    if extra := [dim for dim in value.dims if dim not in like.dims]:
        raise ValueError(f"{name} must have no dimensions but {like.dims}; got {extra}")
    for dim in value.dims:
        own, wanted = (getattr(each, "indexes", {}).get(dim) for each in (value, like))
        if own is not None and wanted is not None and not own.equals(wanted):
            if (places := places_of(wanted, own)) is None:
                raise ValueError(f"{name} must have each of x's labels along {dim!r}, once")
            value = value.isel({dim: places})
        if value.sizes[dim] != like.sizes[dim]:
            raise ValueError(
                f"{name} must have length {like.sizes[dim]} along {dim!r}; got {value.sizes[dim]}"
            )
    return getattr(value, "variable", value).set_dims(like.dims).data


def _with_outs(request: Any, convert: Any) -> Any:
    def converted(out: Any) -> Any:
        return convert(out) if isinstance(out, _KINDS) else out

    is_pair = isinstance(request.out, tuple | list)
    return request._replace(
        out=[*map(converted, request.out)] if is_pair else converted(request.out)
    )


def _place(out: Any, like: Any) -> Any:
    if isinstance(out, xr.Dataset) or set(out.dims) != set(like.dims):
        raise ValueError(f"out must have the result's dimensions, {like.dims}; got {out.dims}")
    if isinstance(out, xr.DataArray) and isinstance(like, xr.DataArray):
        xr.align(out, like, join="exact", copy=False)
    return out.data.transpose([out.dims.index(dim) for dim in like.dims])


def _named(array: Any, like: Any) -> Any:
    """Without `like`'s encoding, whose packing of values on disk would not suit these."""
    if isinstance(like, xr.Variable):
        return xr.Variable(like.dims, array, dict(like.attrs))
    result = xr.DataArray(array, like.coords, like.dims, attrs=dict(like.attrs))
    result.name = like.name  # given None, the constructor takes a Dask array's name
    return result


def _parameter_gradient(total: Any, weight: Any, x: Any) -> Any:
    """`total` has x's axes and order of labels, and the result has the weight's."""
    summed = {dim: 0 for dim in x.dims if dim not in weight.dims}
    own = xr.Variable(x.dims, total).isel(summed).transpose(*weight.dims)
    if isinstance(x, xr.DataArray) and isinstance(weight, xr.DataArray):
        labels = {dim: x[dim].variable for dim in weight.dims if dim in x.indexes}
        own = xr.DataArray(own, labels).reindex_like(weight, fill_value=0)
    return _named(own.data, weight)
