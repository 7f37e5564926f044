"""NumPy's masked arrays. A result is masked where an input or grad is."""

from functools import reduce
from operator import or_

import numpy as np

from numbact.core.call import Call
from numbact.core.dtypes import Array, Shape
from numbact.core.layout import with_ones
from numbact.core.losses import LossOp
from numbact.core.lowering import check_operands
from numbact.core.maps import Map
from numbact.core.operands import check_mask, real_array, refuse_masked
from numbact.core.operation import Role
from numbact.dispatch import execute
from numbact.fusion.expression import Expression
from numbact.interop.losses import divisor, is_reduced, masked_terms, reduced
from numbact.interop.results import Foreign, as_operands, each_result, graph_of, wrapped


@np.errstate(all="ignore")  # a fill value is cast to the result's dtype, and may overflow
def handle(_: object, call: Call) -> object:
    if isinstance(call.operation, Expression):
        return _fused(call)
    operation = call.operation
    for name, value in call.named(Role.PARAMETER, Role.COLUMN).items():
        refuse_masked(name, value)
    given: dict[str, Foreign] = call.named(Role.DATA, Role.GRAD, Role.TARGET)
    data = {name: real_array(name, _unmasked(value)) for name, value in given.items()}
    masks = {name: np.ma.getmaskarray(value) for name, value in given.items()}
    lead = operation.operands[operation.lead].name
    for name, where in call.named(Role.MASK).items():
        data[name] = _present(where, masks[lead])
    if operation.owners or "target" in data:  # their masks are needed before the call
        shaped = [data.get(each.name) for each in operation.operands]
        check_operands(operation, shaped, call.options)
    if is_reduced(call):
        if call.has_out and not operation.is_backward:
            raise TypeError("out must be None for the sum or the mean of a loss of masked arrays")
        return reduced(call, divisor(call), np.ma.filled)
    data |= _harmless(call, data, masks)

    outs = [out for out in call.outs if isinstance(out, np.ma.MaskedArray)]
    if len(outs) < sum(out is not None for out in call.outs):
        raise TypeError("out must be a masked array, as an input is; got one without a mask")
    results = execute(call.with_operands(data)._replace(outs=tuple(map(_unmasked, call.outs))))
    mask, like = _mask_of_results(call, masks), np.asanyarray(given[lead])
    for out in outs:
        out.mask = _fitted(mask, out.shape)

    def wrap(result: Array) -> object:
        # NumPy's default does not fit float16, and reading it would fix it on the input.
        is_alike = like.dtype == result.dtype and result.dtype.kind == "f"
        fill = getattr(like, "_fill_value", None) if is_alike else None
        return np.ma.MaskedArray(result, _fitted(mask, result.shape), fill_value=fill)[()]

    return wrapped(call, results, wrap, lambda total, name: wrap(total) if name in masks else total)


def _harmless(call: Call, data: dict[str, Array], masks: dict[str, Array]) -> dict[str, Array]:
    """Operands whose masked entries break no rule, and add nothing to a sum."""

    def filled(name: str, mask: Array, value: int) -> Array:
        return np.where(mask, data[name].dtype.type(value), data[name])

    changes = {n: filled(n, masks[n], 0) for n in masks.keys() & {"grad", "target"}}
    if "target" in data:
        is_masked = masked_terms(call)  # this refuses some masks, before anything is written
        if is_masked.shape == data["target"].shape:
            changes["target"] = filled("target", is_masked, 0)
    if isinstance(call.operation, Map) and call.operation.owners:
        mask = _mask_of_results(call, masks)
        changes["grad"] = filled("grad", mask, 0)
        for name in call.named(Role.DATA):
            changes[name] = filled(name, _fitted(mask, data[name].shape), 1)
    return changes


def _fitted(mask: Array, shape: Shape) -> Array:
    """A new mask of that shape. A sum is masked where all its terms are."""
    full = np.broadcast_to(mask, np.broadcast_shapes(np.shape(mask), shape))
    summed = tuple(axis for axis, n in enumerate(with_ones(shape, (), full.ndim)) if n == 1)
    return np.array(full.all(summed)).reshape(shape)


def _fused(call: Call) -> object:
    given = {n: v for n, v in call.named().items() if isinstance(v, np.ma.MaskedArray)}

    def wrap(result: Array, sources: list[str]) -> object:
        mask = np.zeros(result.shape, bool)
        for name in given.keys() & sources:
            position = [*call.named()].index(name)
            mask |= np.ma.getmaskarray(given[name]).reshape(lined_up(position, given[name].shape))
        return np.ma.MaskedArray(result, mask)[()] if given.keys() & sources else result

    plain = as_operands(call.with_operands({n: _unmasked(v) for n, v in given.items()}))
    lined_up = graph_of(plain).lined_up
    return each_result(plain, wrap)


def _unmasked(value: object) -> object:
    return value.data if isinstance(value, np.ma.MaskedArray) else value


def _present(where: Foreign, mask: Array) -> Array:
    if where is None:
        return ~mask
    check_mask(filled := np.ma.filled(np.ma.asarray(where), False), mask.shape)
    present: Array = filled & ~mask
    return present


def _mask_of_results(call: Call, masks: dict[str, Array]) -> Foreign:
    """The shapes have been checked."""
    grad_mask, is_backward = masks.get("grad", np.array(False)), call.operation.is_backward
    mask = reduce(or_, (masks[name] for name in call.named(Role.DATA)))
    if isinstance(call.operation, LossOp):
        axes = call.operation.axes(mask.ndim, call.options)
        mask = mask | np.expand_dims(masked_terms(call), axes)
    change = call.change(mask.shape)
    for axis in change.halved:
        half = np.logical_or(*np.split(mask, 2, axis)) | grad_mask
        return np.concatenate([half, half], axis) if is_backward else half
    if not is_backward:
        return mask.all(change.reduced, keepdims=not change.dropped)
    return mask | np.expand_dims(np.broadcast_to(grad_mask, change.of(mask.shape)), change.dropped)
