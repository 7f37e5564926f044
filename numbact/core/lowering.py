"""Check a call, find places for its results, and give a target the work. Every call comes here."""

from collections.abc import Sequence
from functools import singledispatch
from itertools import combinations

from numbact.core.call import Call
from numbact.core.dtypes import Format, format_for
from numbact.core.layout import memory_order
from numbact.core.maps import Aligned, Map
from numbact.core.operands import Shaped, check_broadcast, check_mask, check_out, format_of
from numbact.core.operation import Change, Operand, Operation, Options, Role
from numbact.core.parameters import as_constant, check_rules
from numbact.core.target import Target
from numbact.core.views import Input, Results, View


def check_operands(
    operation: Operation, operands: Sequence[Shaped | None], options: Options
) -> Change:
    """All that can be told from shapes and dtypes."""
    x, lead = operands[operation.lead], operation.operands[operation.lead].name
    assert x is not None
    change = operation.change(x.shape, options)
    for (name, role, *_), value in zip(operation.operands, operands, strict=True):
        if value is None:
            continue
        if role is Role.DATA and format_of(value) is not format_of(x):
            raise TypeError(f"{name} must have {lead}'s dtype, {x.dtype}; got {value.dtype}")
        if role is Role.DATA and value.shape != x.shape:
            raise ValueError(f"{name} must have {lead}'s shape, {x.shape}; got shape {value.shape}")
        if role is Role.MASK:
            check_mask(value, x.shape)
        elif role is Role.GRAD and not isinstance(operation, Map | Aligned):
            check_broadcast(name, value, change.of(x.shape), "the result")
        else:
            check_broadcast(name, value, x.shape, lead)
    return change


def lower(call: Call, target: Target) -> Results:
    """The results of a call whose arrays have been replaced by Views."""
    # Called directly, the dispatcher would put a frame of functools into every error's traceback.
    return lowering.dispatch(type(call.operation))(call.operation, call, target)


@singledispatch
def lowering(operation: Operation, call: Call, target: Target) -> Results:
    """For an operation whose results follow from x. Another kind registers its own."""
    given = _views(call.operands)
    operands = operation.arranged(given, call.options)
    change, x = check_operands(operation, operands, call.options), operands[operation.lead]
    assert x is not None
    fmt, shape = format_for(x.dtype), x.shape if operation.is_backward else change.of(x.shape)
    parameters = [operands[position] for position in operation.positions(Role.PARAMETER)]
    check_rules(operation.parameters, [each and each.host_array for each in parameters], fmt)

    outs = dict(zip(operation.out_names, _views(call.outs), strict=True))
    for name, out in outs.items():
        if out is not None:
            check_out(out, shape, fmt.dtype, name)
    written = [out for out in outs.values() if out is not None]
    if any(first.overlaps(second) for first, second in combinations(written, 2)):
        raise ValueError("out must be two arrays that do not overlap; got two that do")

    order = memory_order(x.shape, x.strides) if len(shape) == x.ndim else None
    results = [out or target.empty(shape, fmt.dtype, order) for out in outs.values()]
    summed = [given[position] for position in operation.summed]
    results += [target.empty(each.shape if each else (), fmt.dtype) for each in summed]
    inputs = [
        _as_input(target, operand, view, fmt, written)
        for operand, view in zip(operation.operands, operands, strict=True)
    ]
    operation.launch(target, fmt, inputs, results, call.options)
    return tuple(results) if results[1:] else results[0]


def _views(arguments: Sequence[object]) -> list[View | None]:
    return [each if isinstance(each, View) else None for each in arguments]


def _as_input(
    target: Target, operand: Operand, view: View | None, fmt: Format, outs: Sequence[View]
) -> Input | None:
    """A number that the plan can hold, or an array that writing the results cannot change."""
    if view is None:
        return as_constant(operand.parameter.if_none, fmt) if operand.parameter else None
    if view.is_constant:
        return as_constant(view.host_array, fmt)
    if not any(map(view.is_disturbed_by, outs)):
        return view
    shape, order = view.shape, memory_order(view.shape, view.strides)
    if operand.role is Role.MASK:
        return target.copied_mask(view, shape, order)
    return target.copied(view, operand.read_as(fmt, view.dtype), shape, order)
