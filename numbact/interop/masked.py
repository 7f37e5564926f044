"""NumPy's masked arrays. A result is masked where an input or grad is."""

from typing import Any

import numpy as np

from numbact.core.operands import check_broadcast, real_array, refuse_masked
from numbact.dispatch.gated import SplitRequest, half_of
from numbact.dispatch.rows import RowRequest, check_mask
from numbact.interop.shapes import each_result, has_partial, input_names, is_where


@np.errstate(all="ignore")  # a fill value is cast to the result's dtype, and may overflow
def handle(_: Any, request: Any) -> Any:
    maskable = *input_names(request), "grad"
    for name, value in request.operands().items():
        if name not in maskable and not is_where(request, name):
            refuse_masked(name, value)
    given = {n: v for n, v in request.operands().items() if n in maskable and v is not None}
    data = {name: real_array(name, np.ma.getdata(value)) for name, value in given.items()}
    masks = {name: np.ma.getmaskarray(value) for name, value in given.items()}
    grad_mask = masks.pop("grad", np.False_)
    if grad_mask.any():
        data["grad"] = np.where(grad_mask, data["grad"].dtype.type(0), data["grad"])
    if isinstance(request, RowRequest):
        data["where"] = _present(request.where, masks["x"])
    elif has_partial(request):  # on a flat piece an entry adds nothing to the parameter's gradient
        check_broadcast("grad", grad_mask, data["x"].shape)
        data["x"] = np.where(masks["x"] | grad_mask, data["x"].dtype.type(1), data["x"])

    is_pair = isinstance(request.out, tuple | list)
    outs = list(request.out) if is_pair else [request.out]
    if not all(out is None or np.ma.isMaskedArray(out) for out in outs):
        raise TypeError("out must be a masked array, as an input is; got one without a mask")
    places = [None if out is None else out.data for out in outs]
    results = request.with_operands(data)._replace(out=places if is_pair else places[0]).run()
    mask, like = (
        _mask_of_results(request, list(masks.values()), grad_mask),
        np.asanyarray(next(iter(given.values()))),
    )

    def wrap(result: Any) -> Any:
        own = np.array(np.broadcast_to(mask, result.shape))
        if (out := outs.pop(0) if outs else None) is not None:
            out.mask = own
            return out
        # NumPy's default does not fit float16, and reading it would fix it on the input.
        fill = getattr(like, "_fill_value", None) if like.dtype == result.dtype else None
        return np.ma.MaskedArray(
            result, own, fill_value=fill if result.dtype.kind == "f" else None
        )[()]

    return each_result(request, results, wrap)


def _present(where: Any, mask: Any) -> Any:
    if where is None:
        return ~mask
    check_mask(where := np.ma.filled(np.ma.asarray(where), False), mask.shape)
    return where & ~mask


def _mask_of_results(request: Any, masks: list[Any], grad_mask: Any) -> Any:
    """The shapes have been checked."""
    mask = np.logical_or.reduce(masks)
    if isinstance(request, SplitRequest):
        axis, _ = half_of(mask, request.axis)
        mask = np.logical_or(*np.split(mask, 2, axis)) | grad_mask
        return mask if request.grad is None else np.concatenate([mask, mask], axis)
    if isinstance(request, RowRequest) and request.function.forward.reduces:
        axes = request.axes(mask.ndim)
        if request.grad is None:
            return mask.all(axes, keepdims=bool(request.keepdims))
        grad_mask = np.broadcast_to(grad_mask, request.forward_shape(mask.shape, axes))
        grad_mask = np.expand_dims(grad_mask, request.dropped(axes))
    return mask | grad_mask
