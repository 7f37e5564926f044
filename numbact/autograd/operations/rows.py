"""The rules of row functions. A watched backward is spelled out in operations that have rules."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from numbact.activations.softmax import softmax
from numbact.autograd.kernels import LARGE
from numbact.autograd.operations.calls import rule_for, run_plain, with_backward
from numbact.autograd.rules import as_array, cast, with_value
from numbact.autograd.summation import sum_over
from numbact.autograd.trace import plain
from numbact.autograd.types import Like, Operand, Value
from numbact.autograd.unused import may_have_nan, spared
from numbact.core.call import Call
from numbact.core.layout import with_ones
from numbact.core.operands import format_of
from numbact.core.rows import RowOp


@rule_for(RowOp)
def _row(operation: RowOp, operands: Sequence[Operand | None], call: Call) -> Value:
    *arrays, where = operands
    *grad, x = map(as_array, arrays)
    if not grad:
        return with_backward(
            operation.function.backward, x, call, partial(_spared, operation, call)
        )
    (exact,) = run_plain(call)  # first, because it checks the arguments
    return with_value(_spelled_out(operation, grad[0], x, where, call), exact)


def _spared(operation: RowOp, call: Call, g: Like, dx: Like) -> Like:
    """A row that does not reach the result gets no gradient."""
    sample = dx
    if dx.size >= LARGE and call.operands[-1] is None:  # without a mask, a NaN in x fills its row
        axes = operation.axes(dx.ndim, call.options)
        sample = plain(dx)[*(slice(1 if n in axes else None) for n in range(dx.ndim))].copy()
    if not may_have_nan(sample):
        return dx
    dropped, axes = call.change(dx.shape).dropped, operation.axes(dx.ndim, call.options)
    is_used = (g != 0).reshape(with_ones(g.shape, dropped, dx.ndim))
    return spared(np.any(is_used, axes, keepdims=True), dx)


def _spelled_out(
    operation: RowOp, grad: Value, x: Value, where: Operand | None, call: Call
) -> Value:
    function, fmt, axes = operation.function, format_of(x), operation.axes(x.ndim, call.options)
    grad, x = cast(grad, fmt.compute), cast(x, fmt.compute)
    if (dropped := call.change(x.shape).dropped) and grad.ndim:
        grad = grad.reshape(with_ones(grad.shape, dropped, x.ndim))
    if function.forward_pass.reduces:  # a row of −inf is like one that is left out
        is_live = plain(x) != -np.inf
        is_live = is_live if where is None else is_live & where
        has_any = np.any(is_live, axes, keepdims=True)
        where = has_any if where is None else has_any & where

    def kept(value: Value) -> Value:
        return value if where is None else np.where(where, value, 0)

    def total(terms: Value) -> Value:
        return sum_over(np.broadcast_to(terms, x.shape), axes)

    with np.errstate(all="ignore"):
        y = softmax(function.sign * x, axes, where=where)
        dx = kept(function.pullback(kept(function.sign * grad), y, total))
        if not function.forward_pass.reduces:
            # The formula cancels at an entry that dominates its row. As the row of dx sums to 0,
            # the other entries give that one, and its derivatives, with their tails.
            dominates = plain(y) > 0.5
            dx = np.where(dominates, -total(np.where(dominates, 0, dx)), dx)
        return cast(dx, fmt.dtype)
