"""xarray. Operands are matched to x by dimension and label, and results take x's metadata."""

from collections.abc import Hashable
from typing import TypeAlias

import xarray as xr

from numbact.core.broadcasting import BroadcastMap
from numbact.core.call import Call
from numbact.core.operation import Change, Role
from numbact.dispatch import execute, submit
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

Named: TypeAlias = xr.DataArray | xr.Variable
_KINDS = xr.DataArray, xr.Dataset, xr.Variable


class _ByVariable(dict[Hashable, object]):
    """An operand with a value of its own for each variable of a Dataset."""


def handle(_: object, call: Call) -> object:
    given = {name: value for name, value in call.named().items() if isinstance(value, _KINDS)}
    if isinstance(call.operation, Expression):
        sets = [each for each in given.values() if isinstance(each, xr.Dataset)]
        return _each_variable(call, sets[0]) if sets else _fused(call, given)
    if isinstance(x := model_of(call, _KINDS), xr.Dataset):
        return _each_variable(call, x)
    for name, value in given.items():
        if isinstance(value, xr.Dataset):
            raise TypeError(
                f"{name} can be a Dataset only if the input is; got one beside an array"
            )
    if x is None:
        plain = call.with_operands({name: each.data for name, each in given.items()})
        return submit(plain) if given else execute(plain)  # which refuses such an `out`

    if isinstance(call.operation, BroadcastMap):
        x = _joint(call, {name: given[name] for name in call.named(Role.DATA) if name in given})
    call = _with_axis(call, x)
    forward = _changed(x, call.change(x.shape))
    like = x if call.operation.is_backward else forward

    def model(name: str) -> Named:
        skipped = lacking(call, name, x.shape)
        return forward if name == "grad" else _changed(x, Change(skipped, skipped))

    def wrap_summed(total: Foreign, name: str) -> object:
        return _parameter_gradient(total, given[name], model(name)) if name in given else total

    arrays = {n: _matched(n, v, model(n)) if v.ndim else v.data for n, v in given.items()}
    outs = tuple(_place(out, like) if isinstance(out, _KINDS) else out for out in call.outs)
    results = submit(call.with_operands(arrays)._replace(outs=outs))
    return wrapped(call, results, lambda result: _named(result, like), wrap_summed)


def _joint(call: Call, given: dict[str, Named]) -> Named:
    """Something with the dimensions and labels of operands that broadcast against each other.

    Their order is that of the first operand, of those with the most axes.
    """
    ranked = sorted(given.values(), key=lambda each: -each.ndim)
    dims = {dim for each in ranked for dim in each.dims}
    # A selection leaves its label behind, which must not hide another operand's dimension.
    ranked = [
        each.drop_vars(dims - set(each.dims), errors="ignore")
        if isinstance(each, xr.DataArray)
        else each
        for each in ranked
    ]
    sizes: dict[Hashable, int] = {}
    coords: dict[Hashable, xr.Variable] = {}
    for each in ranked:
        sizes |= {dim: size for dim, size in each.sizes.items() if dim not in sizes}
        indexes = getattr(each, "indexes", {})
        # The other coordinates of an operand that is reordered would be in the wrong order.
        if all(own.equals(coords[dim].to_index()) for dim, own in indexes.items() if dim in coords):
            coords = {n: own.variable for n, own in getattr(each, "coords", {}).items()} | coords
        coords = {dim: each[dim].variable for dim in indexes} | coords
    outline = xr.Variable((), 0).set_dims(sizes)
    like = xr.DataArray(outline, coords, name=getattr(ranked[0], "name", None))
    for each in ranked:
        is_in_order = all(
            i.equals(like.indexes[d]) for d, i in getattr(each, "indexes", {}).items()
        )
        if each.dims not in ((), like.dims) or not is_in_order:
            refuse_unlabelled(call, [n for n, v in call.named().items() if isinstance(v, _KINDS)])
    like = outline if all(isinstance(each, xr.Variable) for each in ranked) else like
    like.attrs = dict(ranked[0].attrs)
    return like


def _fused(call: Call, given: dict[str, Named]) -> object:
    like = _joint(call, given)

    def wrap(result: Foreign, sources: list[str]) -> object:
        if not (own := [given[name] for name in sources if name in given]):
            return result
        whole, used = xr.Variable(like.dims, result), {dim for each in own for dim in each.dims}
        unused = {dim: 0 for dim in like.dims if dim not in used and whole.sizes[dim] == 1}
        if all(isinstance(each, xr.Variable) for each in own):
            return whole.isel(unused)
        kept = {n: c.variable for n, c in like.coords.items() if not unused.keys() & c.dims}
        labelled = xr.DataArray(whole.isel(unused), kept)
        names = {getattr(each, "name", None) for each in own}
        labelled.name = names.pop() if len(names) == 1 else None
        return labelled

    return each_result(
        call.with_operands({n: _matched(n, v, like) for n, v in given.items()}), wrap
    )


def align_weight(weight: object, x: Named | xr.Dataset, axis: int) -> object:
    if isinstance(weight, _KINDS):  # its dimensions say where it belongs
        return weight
    if isinstance(x, xr.Dataset):
        return _ByVariable({key: align_by_position(weight, each, axis) for key, each in x.items()})
    return align_by_position(weight, x, axis)


def _each_variable(call: Call, x: xr.Dataset) -> object:
    if call.has_out or call.operation.owners:
        name = f"{call.operation.name}_backward"
        raise TypeError(f"a Dataset cannot be used {'with out=' if call.has_out else 'in ' + name}")
    sets = {n: v for n, v in call.named().items() if isinstance(v, xr.Dataset | _ByVariable)}
    for name, value in sets.items():
        if missing := [key for key in x.data_vars if key not in set(value)]:
            raise ValueError(f"{name} must have each of x's variables; it lacks {missing}")
    results = {}
    for key in x.data_vars:
        try:
            results[key] = submit(call.with_operands({n: v[key] for n, v in sets.items()}))
        except (TypeError, ValueError) as error:
            error.add_note(f"This was in the variable {key!r}.")
            raise
    # A Dataset without variables has no result to tell their number by.
    first = next(iter(results.values()), call.outs if call.outs[1:] else None)
    if not isinstance(first, tuple):
        return _dataset(results, x)
    return tuple(_dataset({key: results[key][n] for key in results}, x) for n in range(len(first)))


def _dataset(variables: dict[Hashable, Named], x: xr.Dataset) -> xr.Dataset:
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


def _with_axis(call: Call, x: Named) -> Call:
    if (dim := call.named_options().get("dim")) is None:
        return call
    if (axis := call.named_options()["axis"]) != -1:
        raise TypeError(f"give dim or axis, not both; got dim={dim!r} and axis={axis!r}")
    dims = dim if isinstance(dim, list | tuple) and dim not in x.dims else [dim]
    dims = x.dims if dim is ... else dims
    if any(each not in x.dims for each in dims):
        raise ValueError(f"dim must be among x's dimensions, {x.dims}; got {dim!r}")
    return call.with_options(axis=tuple(map(x.dims.index, dims)), dim=None)


def _changed(x: Named, change: Change) -> Named:
    """Something with the metadata of the forward's result."""
    x = x.isel({x.dims[axis]: slice(x.shape[axis] // 2) for axis in change.halved})
    if not change.reduced:
        return x
    summed = {x.dims[axis] for axis in change.reduced}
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


def _matched(name: str, value: Named, like: Named) -> Foreign:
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


def _place(out: Named | xr.Dataset, like: Named) -> Foreign:
    if isinstance(out, xr.Dataset) or set(out.dims) != set(like.dims):
        raise ValueError(f"out must have the result's dimensions, {like.dims}; got {out.dims}")
    if isinstance(out, xr.DataArray) and isinstance(like, xr.DataArray):
        xr.align(out, like, join="exact", copy=False)
    return out.data.transpose([out.dims.index(dim) for dim in like.dims])


def _named(array: Foreign, like: Named) -> Named:
    """Without `like`'s encoding, whose packing of values on disk would not suit these."""
    check_fit(array, like.shape)
    if isinstance(like, xr.Variable):
        return xr.Variable(like.dims, array, dict(like.attrs))
    result = xr.DataArray(array, like.coords, like.dims, attrs=dict(like.attrs))
    result.name = like.name  # given None, the constructor takes a Dask array's name
    return result


def _parameter_gradient(total: Foreign, weight: Named, x: Named) -> Named:
    """`total` has x's axes and order of labels, and the result has the weight's."""
    if not weight.ndim:
        return _named(total, weight)
    summed = {dim: 0 for dim in x.dims if dim not in weight.dims}
    own = xr.Variable(x.dims, total).isel(summed).transpose(*weight.dims)
    if isinstance(x, xr.DataArray) and isinstance(weight, xr.DataArray):
        labels = {dim: x[dim].variable for dim in weight.dims if dim in x.indexes}
        own = xr.DataArray(own, labels).reindex_like(weight, fill_value=0)
    return _named(own.data, weight)
