"""Choose who runs a call: a plan that the CPU already has, an operand's hook, a device or the CPU.

A result is an array of whichever library the operands came from, so it has no static type here.
"""

from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

from numbact.core.call import Call
from numbact.core.maps import Aligned, Halved
from numbact.core.operands import checked_integer, is_on_device, namespace, real_array
from numbact.core.operation import Operation
from numbact.cpu import calls as host
from numbact.cpu import plans
from numbact.dispatch.hooks import align_by_position, hook_of

# Nothing of CUDA is imported before the first device array.
_device_plans: ModuleType | None = None


def run(operation: Operation, *arguments: object) -> Any:
    """What every public function calls, with (*operands, *options, *outs)."""
    result = plans.replay(operation, operation.argument_kinds, arguments)
    return resumed(operation, arguments) if result is None else result


def resumed(operation: Operation, arguments: tuple[object, ...]) -> Any:
    """For a call that the CPU has no plan for."""
    if _device_plans and (result := _device_plans.replay(operation, arguments)) is not None:
        return result
    return submit(Call.of(operation, arguments))


def submit(call: Call) -> Any:
    """Hand the call to an operand that has a hook, or else execute it."""
    operation, operands, _, outs = call
    chosen = owner = None
    for value in (operands[operation.lead], *operands, *outs) if operands else outs:
        if (hook := hook_of(value)) and (chosen is None or hook.rank < chosen.rank):
            chosen, owner = hook, value
            if not hook.rank:
                break
    if chosen is None:
        return execute(call)
    if isinstance(operation, Aligned) and chosen.align_weight:
        return _submit_aligned(operation, call)
    return chosen.handle(owner, call)


def execute(call: Call) -> Any:
    """On a device if any array is there."""
    global _device_plans
    if not any(map(is_on_device, call.operands + call.outs)):
        return host.execute(call)
    _device_plans = _cuda("plans")
    return _cuda("calls").execute(call)


def _submit_aligned(operation: Aligned, call: Call) -> Any:
    """As a call of the Map alone, so that no hook has to know of the axis."""
    x_name, name = operation.operands[operation.lead].name, operation.operands[-1].name
    x, weight = operand(x_name, call.operands[operation.lead]), operand(name, call.operands[-1])
    align = ((hook := hook_of(x)) and hook.align_weight) or align_by_position
    aligned = align(weight, x, checked_integer("axis", call.options[0]))
    results = submit(Call(operation.map, (*call.operands[:-1], aligned), (), call.outs))
    if operation.summed and aligned is not weight:
        return results[0], results[1].reshape(weight.shape)
    return results


def submit_halves(operation: Halved, call: Call) -> Any:
    """As a call of the Map alone, for arrays that slice and join without a copy, or lazily."""
    *grad, x = call.operands
    array = operand("x", x)
    (axis,) = call.change(array.shape).halved
    half, before = array.shape[axis] // 2, (slice(None),) * axis
    a, b = array[*before, half:], array[*before, :half]
    results = run(operation.map, *grad, a, b, *[None] * operation.map.outs)
    return np.concatenate(results[::-1], axis) if grad else results


def operand(name: str, value: object) -> Any:
    """`value` as something that has a shape, as NumPy's arrays do, wherever its elements are."""
    if hook_of(value):
        return value
    if not is_on_device(value):
        return real_array(name, value)
    return _cuda("libraries").device_array(name, value) if namespace(value) is np else value


@cache
def _cuda(module: str) -> ModuleType:
    return import_module(f"numbact.cuda.{module}")
