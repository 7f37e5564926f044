"""The sum or mean of a loss from its unreduced terms, for arrays with a mask or in blocks."""

from collections.abc import Callable

import numpy as np

from numbact.core.call import Call
from numbact.core.dtypes import Array
from numbact.core.losses import MEAN, NONE, LossOp
from numbact.core.operands import check_broadcast, format_of
from numbact.dispatch import operand, submit
from numbact.interop.results import Foreign, lacking


def is_reduced(call: Call) -> bool:
    return isinstance(call.operation, LossOp) and call.options[-1] != NONE


def masked_terms(call: Call) -> Array:
    """Which of the losses lack their logits or their target. The shapes have been checked."""
    operation = call.operation
    assert isinstance(operation, LossOp)
    given: dict[str, Foreign] = call.named()
    x_mask, target_mask = (np.ma.getmaskarray(given[name]) for name in ("x", "target"))
    axes = operation.axes(x_mask.ndim, call.options)
    mask = x_mask | np.expand_dims(target_mask, lacking(call, "target", x_mask.shape))
    if (mask.any(axes) & ~mask.all(axes)).any():
        raise ValueError(
            f"{operation.name} takes rows that are masked as a whole or not at all; got one that "
            "is masked in part: to rule out a class, pass x.filled(-np.inf)"
        )
    return np.asarray(mask.any(axes))


def divisor(call: Call) -> float:
    """That of the mean, over the terms that are not masked. It reads no logit."""
    operation, is_masked = call.operation, masked_terms(call)
    assert isinstance(operation, LossOp)
    given: dict[str, Foreign] = call.named()
    plain = {n: v if v is None else np.ma.filled(v, 0) for n, v in given.items() if n != "x"}
    if not lacking(call, "target", np.shape(given["x"])):  # integers may be probabilities too
        plain["target"] = np.zeros(())
    weights = np.broadcast_to(operation.term_weights(plain, call.options), is_masked.shape)
    return float(weights.sum(dtype=np.float64, where=~is_masked))


def reduced(call: Call, count: Foreign, filled: Callable[[Foreign, int], Foreign]) -> Foreign:
    """`count` is the total of `divisor`, and `filled` is `np.ma.filled` for the kind of array."""
    terms, x = call.with_options(reduction=NONE), operand("x", call.named()["x"])
    count = np.where(count == 0, np.inf, count) if call.options[-1] == MEAN else 1.0
    if call.operation.is_backward:
        check_broadcast("grad", grad := operand("grad", call.operands[0]), (), "the result")
        return submit(terms.with_operands({"grad": grad.astype(np.float64) / count}))
    real = format_of(x).compute
    losses = submit(terms.with_operands({"x": x.astype(real, copy=False)}))
    return (filled(losses, 0).astype(np.float64) / count).sum().astype(real)
