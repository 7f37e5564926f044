"""A call on the host that the fast path has declined: convert its arguments, or make its plan."""

import sys

import numpy as np

from numbact.core.call import Call
from numbact.core.dtypes import Array, converted, own_format
from numbact.core.lowering import lower
from numbact.core.operands import plain_option, refuse_masked
from numbact.core.operation import Operand, Role
from numbact.core.views import Results, View
from numbact.cpu import plans
from numbact.cpu.plan_keys import LARGEST_INTEGER
from numbact.cpu.target import HostTarget

_EXACT = Role.MASK, Role.TARGET  # their dtype matters


def execute(call: Call) -> object:
    operation = call.operation
    operands = tuple(map(_operand, operation.operands, call.operands))
    outs = tuple(map(_out, operation.out_names, call.outs))
    plain = Call(operation, operands, tuple(map(plain_option, call.options)), outs)
    result = plans.replay(operation, operation.argument_kinds, plain.arguments)
    result = _plan_and_run(plain) if result is None else result
    if not call.has_out:
        return result
    # An out may be of a subclass, and the caller gets that object back.
    results = [*result] if isinstance(result, tuple) else [result]
    for number, out in enumerate(call.outs):
        results[number] = results[number] if out is None else out
    return tuple(results) if isinstance(result, tuple) else results[0]


def _operand(operand: Operand, value: object) -> object:
    if operand.keeps(value):
        return sys.intern(value) if isinstance(value, str) else value
    array = operand.on_host(value)
    if operand.role is Role.FREE and array is not None and not array.ndim:
        return converted(array, own_format(array.dtype).dtype)  # a loop reads it without a cast
    if type(value) is int and abs(value) <= LARGEST_INTEGER and operand.role not in _EXACT:
        return np.asarray(value, np.float64)  # as the fast path reads it
    # A plan is kept under the value that it was made for, which another thread must not change.
    return array.copy() if operand.parameter and array is not None and array.size == 1 else array


def _out(name: str, out: object) -> Array | None:
    if out is None:
        return None
    if not isinstance(out, np.ndarray):
        raise TypeError(f"{name} must be a NumPy array or None; got {type(out).__name__}")
    refuse_masked(name, out)
    return np.asarray(out)


def _plan_and_run(call: Call) -> object:
    operation, views = call.operation, list(call.arguments)
    for slot, (kind, array) in enumerate(zip(operation.argument_kinds, views, strict=False)):
        if isinstance(array, np.ndarray) and kind != ord("k"):
            views[slot] = View.of(array, slot, is_constant=kind == ord("p") and array.size == 1)
        elif kind in b"fv" and isinstance(array, float | int) and not isinstance(array, bool):
            views[slot] = View.of(np.array(array, np.float64), slot)._replace(number=array)
    target = HostTarget(views)
    results = lower(Call.of(operation, views), target)
    if any(not getattr(views[position], "size", 1) for position in operation.positions(Role.DATA)):
        return _without_elements(results, operation.empty_result)
    if (result := plans.run_new(operation, call.arguments, target.plan(results))) is None:
        raise ValueError(f"an argument of {operation.name} changed while it was being checked")
    return result


def _without_elements(results: Results, value: float) -> object:
    """x is empty, so only a sum can have elements. This compiles nothing."""
    returned: list[object] = []
    for view in [results] if isinstance(results, View) else results:
        if view.is_none:
            returned.append(None)
            continue
        array = np.empty(view.shape, view.dtype) if view.host_array is None else view.host_array
        array[...] = value
        returned.append(array[()] if view.host_array is None and not view.ndim else array)
    return returned[0] if isinstance(results, View) else tuple(returned)
