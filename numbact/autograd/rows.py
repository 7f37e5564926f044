"""The rules of row functions. A watched backward is spelled out in operations that have rules."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from numbact.activations.softmax import softmax
from numbact.autograd.rules import (
    as_array,
    cast,
    frozen,
    request_rule,
    run_plain,
    widened,
    with_value,
)
from numbact.autograd.summation import sum_over
from numbact.autograd.trace import Rule, Traced, apply, plain
from numbact.core.layout import with_ones
from numbact.core.operands import check_broadcast, format_of
from numbact.dispatch import operand, rows
from numbact.dispatch.rows import RowRequest, check_mask


@request_rule(RowRequest)
def _row(request: RowRequest) -> Any:
    function, grad, x, axis, where, keepdims, _, _ = request
    request.axes(np.ndim(x))
    if isinstance(where, Traced):
        check_mask(plain(where), ())
    if grad is not None:
        formula = _spelled_out(request._replace(x=operand("x", x)))
        return with_value(formula, run_plain(request))
    where = None if where is None else frozen(operand("where", where))

    def pullback(g: Any, y: Any, operands: Sequence[Any], positions: Sequence[int]) -> Any:
        return [rows.call(function, g, widened(operands[0]), axis, where, keepdims, None)]

    return apply(
        lambda x: rows.call(function, None, x, axis, where, keepdims, None), Rule(pullback), x
    )


def _spelled_out(request: RowRequest) -> Any:
    function, grad, x, where = request.function, request.grad, request.x, request.where
    fmt, axes = format_of(x), request.axes(x.ndim)
    check_broadcast("grad", grad, request.forward_shape(x.shape, axes), "the result")
    grad, x = (cast(as_array(each), fmt.compute) for each in (grad, x))
    if (dropped := request.dropped(axes)) and grad.ndim:
        grad = grad.reshape(with_ones(grad.shape, dropped, x.ndim))
    if where is not None:
        check_mask(where := as_array(where), x.shape)
    if function.forward.reduces:  # a row of −inf is like one that is left out
        is_live = plain(x) != -np.inf
        is_live = is_live if where is None else is_live & where
        has_any = np.any(is_live, axes, keepdims=True)
        where = has_any if where is None else has_any & where

    def kept(value: Any) -> Any:
        return value if where is None else np.where(where, value, 0)

    def total(terms: Any) -> Any:
        return sum_over(np.broadcast_to(terms, x.shape), axes)

    with np.errstate(all="ignore"):
        y = softmax(function.sign * x, axes, where=where)
        dx = kept(function.pullback(kept(function.sign * grad), y, total))
        if not function.forward.reduces:
            # The formula cancels at an entry that dominates its row. As the row of dx sums to 0,
            # the other entries give that one, and its derivatives, with their tails.
            dominates = plain(y) > 0.5
            dx = np.where(dominates, -total(np.where(dominates, 0, dx)), dx)
        return cast(dx, fmt.dtype)
