"""The rules of gated functions. A watched backward is spelled out in operations that have rules."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from numbact.autograd.rules import as_array, cast, request_rule, run_plain, widened, with_value
from numbact.autograd.trace import Rule, apply
from numbact.core.operands import check_broadcast, format_of
from numbact.dispatch import backward, forward, gated, operand
from numbact.dispatch.gated import GatedRequest, SplitRequest, format_of_pair, half_of


@request_rule(GatedRequest)
def _pair(request: GatedRequest) -> Any:
    gate, a, b = request.gate, operand("a", request.a), operand("b", request.b)
    fmt = format_of_pair(a, b)
    if request.grad is None:

        def pullback(g: Any, y: Any, operands: Sequence[Any], positions: Sequence[int]) -> Any:
            parts = gated.backward(gate, g, widened(operands[0]), widened(operands[1]), None)
            return [parts[position] for position in positions]

        return apply(lambda a, b: gated.forward(gate, a, b, None), Rule(pullback), a, b)
    check_broadcast("grad", request.grad, a.shape, "the result")
    grad, a, b = (cast(as_array(each), fmt.compute) for each in (request.grad, a, b))
    with np.errstate(all="ignore"):
        da = backward(gate.activation, grad * b, a, (), None)
        db = grad * forward(gate.activation, a, (), None)
        formulas = cast(da, fmt.dtype), cast(db, fmt.dtype)
    return tuple(map(with_value, formulas, run_plain(request)))


@request_rule(SplitRequest)
def _halves(request: SplitRequest) -> Any:
    gate, x = request.gate, operand("x", request.x)
    axis, half = half_of(x, request.axis)
    if request.grad is None:

        def pullback(g: Any, y: Any, operands: Sequence[Any], positions: Sequence[int]) -> Any:
            return [SplitRequest(gate, g, widened(operands[0]), axis, None).submit()]

        return apply(lambda x: SplitRequest(gate, None, x, axis, None).run(), Rule(pullback), x)
    x, before = cast(x, format_of(x).dtype), (slice(None),) * axis
    da, db = gated.backward(gate, request.grad, x[*before, half:], x[*before, :half], None)
    return np.concatenate([db, da], axis)
