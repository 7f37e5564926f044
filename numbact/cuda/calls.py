"""A call with device arrays: find or make its plan, and queue the work."""

from numbact.core.broadcasting import BroadcastMap
from numbact.core.call import Call
from numbact.core.lowering import lower
from numbact.core.operands import is_on_device
from numbact.core.operation import SELECTORS, Operand, Operation, Role
from numbact.core.views import Results, View
from numbact.cuda.access import VECTOR_BYTES
from numbact.cuda.libraries import DeviceArray, device_array, mark_written
from numbact.cuda.queue import Queue
from numbact.cuda.target import DeviceTarget

_MAX_PLANS = 1024
_plans: dict[tuple[object, ...], tuple[DeviceTarget, Results]] = {}


def execute(call: Call) -> object:
    operation, arguments = call.operation, call.arguments
    # x comes first: results are arrays of its kind, and go on its stream.
    arrays: dict[str, DeviceArray] = {}
    views: list[object] = [None] * len(arguments)
    for slot in (operation.lead, *range(len(call.operands))):
        if views[slot] is None:
            views[slot] = _operand(operation, operation.operands[slot], arguments[slot], arrays)
    if call.has_out:
        first = len(arguments) - operation.outs
        for slot, (name, out) in enumerate(zip(operation.out_names, call.outs, strict=True), first):
            views[slot] = None if out is None else _array(name, out, arrays)

    if (found := _plans.get(key := _key(call, views))) is None:
        found = _plan(call, views)
        if len(_plans) >= _MAX_PLANS:
            _plans.clear()
        _plans[key] = found
    target, results = found
    with Queue(arrays) as queue:
        fresh = target.run(queue, [view.address if type(view) is View else 0 for view in views])
    for out in call.outs:
        if out is not None:
            mark_written(out)
    held = *arguments, *fresh
    return held[results.slot] if isinstance(results, View) else tuple(held[v.slot] for v in results)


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


def _operand(
    operation: Operation, operand: Operand, value: object, arrays: dict[str, DeviceArray]
) -> object:
    """A View, None or a selector. x and a mask cannot be numbers on the host."""
    if operand.keeps(value) and isinstance(value, SELECTORS):
        return value
    # A bare True is NumPy's way to ask for no mask.
    if operand.is_left_out(value) or (operand.role is Role.MASK and value is True):
        return None
    gives_shape = operand.role is Role.DATA and not isinstance(operation, BroadcastMap)
    if gives_shape or operand.role is Role.MASK or is_on_device(value):
        return _array(operand.name, value, arrays)
    number = operand.on_host(value)
    if number is None or number.ndim:
        raise _mixed(operand.name, value)
    view = View(0, (), (), number.dtype, host_array=number.copy(), is_constant=True)
    return (
        view._replace(number=value)
        if operand.keeps(value) and isinstance(value, float | int)
        else view
    )


def _key(call: Call, views: list[object]) -> tuple[object, ...]:
    """All that the checks and the plan depend on."""
    key: list[object] = [call.operation, repr(call.options)]  # which tells 1 from 1.0 and True
    for slot, view in enumerate(views):
        if type(view) is not View:
            key.append(view)
        elif view.host_array is not None:
            key.append((view.dtype, view.host_array.tobytes(), type(view.number)))
        else:
            alignment = view.address % VECTOR_BYTES
            key.append((view.shape, view.strides, view.dtype, alignment, view.is_writable))
            for number, other in enumerate(views[:slot] if slot >= len(call.operands) else ()):
                if type(other) is View and view.may_overlap(other):
                    key.append((number, other.address - view.address))
    return tuple(key)


def _plan(call: Call, views: list[object]) -> tuple[DeviceTarget, Results]:
    views = [v._replace(slot=slot) if type(v) is View else v for slot, v in enumerate(views)]
    target = DeviceTarget(views)
    described = Call.of(call.operation, views)._replace(options=call.options)
    return target, lower(described, target)
