"""NumPy's masked arrays. A result is masked where an input or grad is."""

import numpy as np

from numbact.core.call import Call
from numbact.core.dtypes import Array
from numbact.core.operands import check_broadcast, check_mask, real_array, refuse_masked
from numbact.core.operation import Role
from numbact.dispatch import execute
from numbact.fusion.expression import Expression
from numbact.interop.results import Foreign, as_operands, each_result, graph_of, wrapped


@np.errstate(all="ignore")  # a fill value is cast to the result's dtype, and may overflow
def handle(_: object, call: Call) -> object:
    if isinstance(call.operation, Expression):
        return _fused(call)
    for name, value in call.named(Role.PARAMETER).items():
        refuse_masked(name, value)
    given: dict[str, Foreign] = call.named(Role.DATA, Role.GRAD)
    data = {name: real_array(name, _unmasked(value)) for name, value in given.items()}
    masks = {name: np.ma.getmaskarray(value) for name, value in given.items()}
    grad_mask, lead = masks.pop("grad", np.array(False)), next(iter(call.named(Role.DATA)))
    if grad_mask.any():
        data["grad"] = np.where(grad_mask, data["grad"].dtype.type(0), data["grad"])
    for name, where in call.named(Role.MASK).items():
        data[name] = _present(where, masks[lead])
    if call.operation.summed:  # on a flat piece an entry adds nothing to the parameter's gradient
        check_broadcast("grad", grad_mask, data[lead].shape)
        data[lead] = np.where(masks[lead] | grad_mask, data[lead].dtype.type(1), data[lead])

    outs = [out for out in call.outs if isinstance(out, np.ma.MaskedArray)]
    if len(outs) < sum(out is not None for out in call.outs):
        raise TypeError("out must be a masked array, as an input is; got one without a mask")
    results = execute(call.with_operands(data)._replace(outs=tuple(map(_unmasked, call.outs))))
    mask, like = _mask_of_results(call, [*masks.values()], grad_mask), np.asanyarray(given[lead])
    for out in outs:
        out.mask = np.array(np.broadcast_to(mask, out.shape))

    def wrap(result: Array) -> object:
        # NumPy's default does not fit float16, and reading it would fix it on the input.
        is_alike = like.dtype == result.dtype and result.dtype.kind == "f"
        fill = getattr(like, "_fill_value", None) if is_alike else None
        own = np.array(np.broadcast_to(mask, result.shape))
        return np.ma.MaskedArray(result, own, fill_value=fill)[()]

    return wrapped(call, results, wrap)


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


def _mask_of_results(call: Call, masks: list[Array], grad_mask: Array) -> Foreign:
    """The shapes have been checked."""
    mask, is_backward = np.logical_or.reduce(masks), call.operation.is_backward
    change = call.change(mask.shape)
    for axis in change.halved:
        half = np.logical_or(*np.split(mask, 2, axis)) | grad_mask
        return np.concatenate([half, half], axis) if is_backward else half
    if not is_backward:
        return mask.all(change.reduced, keepdims=not change.dropped)
    return mask | np.expand_dims(np.broadcast_to(grad_mask, change.of(mask.shape)), change.dropped)
