"""A call with device arrays: find or make its plan, and queue the work."""

from numbact.core.call import Call
from numbact.core.lowering import lower
from numbact.core.operands import is_on_device
from numbact.core.operation import Operand, Role
from numbact.core.views import View
from numbact.cuda.access import VECTOR_BYTES
from numbact.cuda.libraries import DeviceArray, device_array, mark_written
from numbact.cuda.queue import Queue
from numbact.cuda.target import DeviceTarget

_MAX_PLANS = 1024
# Each with the slots of its results.
_plans: dict[tuple[object, ...], tuple[DeviceTarget, list[int]]] = {}


def execute(call: Call) -> object:
    operation, arguments = call.operation, call.arguments
    # x comes first: results are arrays of its kind, and go on its stream.
    arrays: dict[str, DeviceArray] = {}
    views: list[object] = [None] * len(arguments)
    for slot in (operation.lead, *range(len(call.operands))):
        if views[slot] is None:
            views[slot] = _operand(operation.operands[slot], arguments[slot], arrays)
    if call.has_out:
        first = len(arguments) - operation.outs
        for slot, (name, out) in enumerate(zip(operation.out_names, call.outs, strict=True), first):
            views[slot] = None if out is None else _array(name, out, arrays)

    if (found := _plans.get(key := _key(call, views))) is None:
        found = _plan(call, views)
        if len(_plans) >= _MAX_PLANS:
            _plans.clear()
        _plans[key] = found
    target, slots = found
    with Queue(arrays) as queue:
        fresh = target.run(queue, [view.address if type(view) is View else 0 for view in views])
    for out in call.outs:
        if out is not None:
            mark_written(out)
    results = [(*arguments, *fresh)[slot] for slot in slots]
    return results[0] if len(results) == 1 else tuple(results)


def _mixed(name: str, value: object) -> TypeError:
    return TypeError(
        f"{name} must be a CUDA array, as another operand is; got {type(value).__name__}, "
        "on the host: nothing is copied between the two unasked"
    )


def _array(name: str, value: object, arrays: dict[str, DeviceArray]) -> View:
    if not is_on_device(value):
        raise _mixed(name, value)
    array = arrays[name] = device_array(name, value)
    return array.view


def _operand(operand: Operand, value: object, arrays: dict[str, DeviceArray]) -> View | None:
    """Only grad and the parameters may be numbers on the host."""
    # A bare True is NumPy's way to ask for no mask.
    if operand.is_left_out(value) or (operand.role is Role.MASK and value is True):
        return None
    if operand.role in (Role.DATA, Role.MASK) or is_on_device(value):
        return _array(operand.name, value, arrays)
    number = operand.on_host(value)
    if number is None or number.ndim:
        raise _mixed(operand.name, value)
    return View(0, (), (), number.dtype, host_array=number.copy(), is_constant=True)


def _key(call: Call, views: list[object]) -> tuple[object, ...]:
    """All that the checks and the plan depend on."""
    key: list[object] = [call.operation, repr(call.options)]  # which tells 1 from 1.0 and True
    for slot, view in enumerate(views):
        if type(view) is not View:
            key.append(None)
        elif view.host_array is not None:
            key.append((view.dtype, view.host_array.tobytes()))
        else:
            alignment = view.address % VECTOR_BYTES
            key.append((view.shape, view.strides, view.dtype, alignment, view.is_writable))
            for number, other in enumerate(views[:slot] if slot >= len(call.operands) else ()):
                if type(other) is View and view.may_overlap(other):
                    key.append((number, other.address - view.address))
    return tuple(key)


def _plan(call: Call, views: list[object]) -> tuple[DeviceTarget, list[int]]:
    views = [v._replace(slot=slot) if type(v) is View else v for slot, v in enumerate(views)]
    target = DeviceTarget(views)
    results = lower(Call.of(call.operation, views)._replace(options=call.options), target)
    return target, [view.slot for view in results]
