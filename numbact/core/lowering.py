"""Check a call, find places for its results, and give a target the work. Every call comes here."""

from collections.abc import Sequence
from functools import singledispatch
from itertools import combinations

from numbact.core.call import Call
from numbact.core.dtypes import FLOAT64, DType, Format, is_float, own_format
from numbact.core.layout import memory_order
from numbact.core.operands import Shaped, check_mask, check_out
from numbact.core.operation import Operand, Operation, Options, Role
from numbact.core.parameters import as_constant, check_rules
from numbact.core.target import Target
from numbact.core.views import Input, Results, View


def check_operands(
    operation: Operation, operands: Sequence[Shaped | None], options: Options
) -> Format:
    """All that can be told from shapes and dtypes. Gives the format in which the call computes."""
    operation.change(shape := operation.domain_shape(operands), options)
    fmt = operation.format_of(operands)
    for operand, value in zip(operation.operands, operands, strict=True):
        if value is not None and operand.role is Role.MASK:
            check_mask(value, shape)
        elif value is not None and operand.role is not Role.SAVED:
            operation.check_shape(operand, value, shape, options)
    return fmt


def lower(call: Call, target: Target) -> Results:
    """The results of a call whose arrays have been replaced by Views."""
    # Called directly, the dispatcher would put a frame of functools into every error's traceback.
    return lowering.dispatch(type(call.operation))(call.operation, call, target)


@singledispatch
def lowering(operation: Operation, call: Call, target: Target) -> Results:
    """For an operation whose results follow from x. Another kind registers its own."""
    given = _views(call.operands)
    operands = operation.arranged(given, call.options)
    fmt, x = check_operands(operation, operands, call.options), operation.domain(operands)
    parameters = given[len(given) - len(operation.parameters) :]
    check_rules(operation.parameters, [each and each.host_array for each in parameters], fmt)

    def dtype_of(number: int) -> DType:
        return operation.result_format(fmt, number, call.options).dtype

    outs, shapes = _views(call.outs), operation.out_shapes(x.shape, given, call.options)
    for number, (name, out) in enumerate(zip(operation.out_names, outs, strict=True)):
        if out is not None:
            check_out(out, shapes[number], dtype_of(number), name)
    written = [out for out in outs if out is not None]
    if any(first.overlaps(second) for first, second in combinations(written, 2)):
        raise ValueError("out must be two arrays that do not overlap; got two that do")

    order = memory_order(x.shape, x.strides)
    results = [
        out or target.empty(shape, dtype_of(number), order if len(shape) == x.ndim else None)
        for number, (out, shape) in enumerate(zip(outs, shapes, strict=True))
    ]
    for number, position in enumerate(operation.summed, operation.outs):
        own = given[position]
        results.append(target.empty(own.shape, dtype_of(number)) if own else View.of_none(position))
    inputs = [
        _as_input(target, operand, view, fmt, written)
        for operand, view in zip(operation.operands, operands, strict=True)
    ]
    results += operation.launch(target, fmt, inputs, results, call.options) or ()
    return tuple(results) if results[1:] else results[0]


def _views(arguments: Sequence[object]) -> list[View | None]:
    return [each if isinstance(each, View) else None for each in arguments]


def _as_input(
    target: Target, operand: Operand, view: View | None, fmt: Format, outs: Sequence[View]
) -> Input | None:
    """A number that the plan can hold, or an array that writing the results cannot change."""
    if view is None:
        return as_constant(operand.parameter.if_none, fmt) if operand.parameter else None
    is_whole = operand.role is Role.TARGET and not is_float(view.dtype)  # classes must stay exact
    if view.is_constant:
        return as_constant(view.host_array, FLOAT64 if is_whole else fmt)
    if not any(map(view.is_disturbed_by, outs)):
        return view
    shape, order = view.shape, memory_order(view.shape, view.strides)
    own = own_format(view.dtype) if is_whole else operand.read_as(fmt, view.dtype)
    return target.copied(view, own, shape, order)
