"""numbact's own functions on traced values: a Map is a node, and a fused function is inlined."""

from dataclasses import replace

import numpy as np

from numbact.core.broadcasting import BroadcastMap, promoted
from numbact.core.call import Call
from numbact.core.dtypes import Format, format_for
from numbact.core.losses import MEAN, NONE, ElementLossOp
from numbact.core.maps import Aligned, Map
from numbact.core.operands import checked_integer
from numbact.core.operation import Operand, Role
from numbact.core.parameters import check_rules
from numbact.fusion.builder import (
    TWO_USES,
    argument,
    cast,
    checked,
    constant_of,
    format_of,
    node,
    refuse_summed,
    require_broadcast,
    uncast,
)
from numbact.fusion.expression import UsersFunction
from numbact.fusion.graph import Check, Op
from numbact.fusion.operations import implements, summed
from numbact.fusion.refusals import refusal
from numbact.fusion.symbols import Symbol


@implements(Call)
def _call(call: Call) -> object:
    operation = call.operation
    if isinstance(operation, UsersFunction):
        returned = operation.call_plainly(call.operands)
        if type(returned) is tuple:
            return tuple(map(operation.fresh, returned))
        return operation.fresh(returned)
    if isinstance(operation, ElementLossOp) and operation.is_backward:
        raise refusal(f"{operation.name}_backward", "call it outside, or differentiate the loss")
    if not isinstance(operation, Map | Aligned | ElementLossOp):
        raise refusal(f"{operation.name}, which works along an axis")
    if call.has_out:
        raise refusal(f"{operation.name} with out=")
    refuse_summed(operation.name, call.operands)
    if isinstance(operation, ElementLossOp):
        return _loss(operation, call)
    if isinstance(operation, Aligned):
        call = Call(operation.map, (*call.operands[:-1], _aligned(call)), (), ())
    results = applied(call)
    return results if results[1:] else results[0]


def _loss(operation: ElementLossOp, call: Call) -> object:
    (terms,) = applied(Call(operation.map, call.operands, (), ()))
    if call.options[-1] == NONE:
        return terms
    total = cast(terms, terms._fmt.computing).sum()
    return total / (terms.size + (terms.size == 0)) if call.options[-1] == MEAN else total


def applied(call: Call, *, is_gradient: bool = False) -> tuple[Symbol, ...]:
    """A gradient's parameters have been checked, and it is summed later."""
    operation, data = call.operation, call.named(Role.DATA)
    (lead, fmt), *others = ((n, format_for(format_of(checked(v)).dtype)) for n, v in data.items())
    if isinstance(operation, BroadcastMap):
        ranks = [getattr(each, "ndim", 0) for each in data.values()]
        fmt, others = promoted([fmt, *(own for _, own in others)], ranks), []
    for name, own in others:
        if own is not fmt:
            raise refusal(f"this call of {operation.name}", f"{name} must have {lead}'s dtype")
    inputs = [
        cast(own.parameter.if_none if own.parameter and own.is_left_out(value) else value, fmt)
        for own, value in zip(operation.operands, call.operands, strict=True)
    ]
    if not is_gradient:
        _note_parameters(call, inputs, fmt)
        # A column of logits against a row of targets would give the mean over all pairs.
        for operand, symbol in zip(operation.operands, inputs, strict=True):
            if operand.role not in (Role.DATA, Role.GRAD):
                require_broadcast(operand.name, symbol, inputs[operation.lead])
    count = operation.outs + len(operation.summed)
    results = [node(operation, inputs, fmt, number) for number in range(count)]
    for number, position in () if is_gradient else operation.owners.items():
        weight = inputs[position]
        results[number] = total = summed(results[number], -1, True, weight)
        op, _, _, place = uncast(weight)
        lacking = total._graph.lacking.get(int(place), 0) if op is Op.ARGUMENT else 0
        total._rank, total._dropped = weight.ndim, lacking
    return tuple(results)


def _note_parameters(call: Call, inputs: list[Symbol], fmt: Format) -> None:
    """Constants are checked now, and arguments at each call. Any other can only give NaN."""
    known: dict[Operand, int | float] = {}
    constants, is_previous_known = list[np.ndarray | None](), False
    for own, given, symbol in zip(call.operation.operands, call.operands, inputs, strict=True):
        if (parameter := own.parameter) is None:
            continue
        number = None if given is None else constant_of(symbol)
        constants.append(
            None if number is None else np.asarray(number if isinstance(given, Symbol) else given)
        )
        if not is_previous_known:
            own = own._replace(parameter=replace(parameter, not_below_previous=False))
        if is_previous_known := number is not None or uncast(symbol).op is Op.ARGUMENT:
            known[own] = int(uncast(symbol).detail) if number is None else float(number)
    check_rules(call.operation.parameters, constants, fmt)
    if int in map(type, known.values()):
        inputs[0]._graph.checks.append(Check(tuple(known), tuple(known.values()), fmt))


def _aligned(call: Call) -> object:
    """prelu's weight. A vector that does not run along the last axis is reshaped at each call."""
    x, weight = checked(call.operands[call.operation.lead]), checked(call.operands[-1])
    axis = call.options[0]
    axis = axis.__index__() if isinstance(axis, Symbol) else checked_integer("axis", axis)
    ndim = x.ndim if isinstance(x, Symbol) else 0
    if not isinstance(weight, Symbol) or weight.ndim != 1 or not -ndim <= axis < ndim:
        return weight
    if not (trailing := ndim - 1 - axis % ndim):
        return weight
    if weight._node.op is not Op.ARGUMENT:
        raise refusal("a computed vector as prelu's weight", "give it an axis for each of x's")
    position, graph = int(weight._node.detail), weight._graph
    # From here on the argument has other axes, so nothing else may have used it, or use it later.
    is_used = position not in graph.lacking and any(weight._number in n.inputs for n in graph.nodes)
    lacking = (1 << trailing) - 1
    if is_used or graph.lacking.setdefault(position, lacking) != lacking:
        raise refusal(TWO_USES, "pass it twice")
    return argument(position, weight._fmt, 1 + trailing)
