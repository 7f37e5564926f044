"""A call with device arrays: find or make its plan, and queue the work."""

from functools import lru_cache
from types import NoneType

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
_PLAIN = {NoneType, bool, int, float, str}
_plans: dict[tuple[object, ...], tuple[DeviceTarget, Results]] = {}


def execute(call: Call) -> object:
    operation, arguments = call.operation, call.arguments
    arrays: dict[str, DeviceArray] = {}
    views, addresses = [*arguments], [0] * len(arguments)
    for slot, name, operand in _slots(operation):
        # Python's own values are in the key as they are, so only a new plan converts them.
        if type(value := arguments[slot]) not in _PLAIN:
            view = (
                _operand(operation, operand, value, arrays)
                if operand
                else _array(name, value, arrays)
            )
            if type(view) is View:
                views[slot], addresses[slot] = view, view.address
    if (found := _plans.get(key := _key(call, views))) is None:
        found = _plan(call, views)
        if len(_plans) >= _MAX_PLANS:
            _plans.clear()
        _plans[key] = found
    target, results = found
    with Queue(arrays) as queue:
        fresh = target.run(queue, addresses)
    for out in call.outs:
        if out is not None:
            mark_written(out)
    held = *arguments, *fresh
    return held[results.slot] if isinstance(results, View) else tuple(held[v.slot] for v in results)


@lru_cache(_MAX_PLANS)
def _slots(operation: Operation) -> list[tuple[int, str, Operand | None]]:
    """Of the operands, and then of the outs. x is first: results take its kind and stream."""
    operands = [(slot, each.name, each) for slot, each in enumerate(operation.operands)]
    operands.insert(0, operands.pop(operation.lead))
    first = len(operands) + len(operation.options)
    return [*operands, *((n, name, None) for n, name in enumerate(operation.out_names, first))]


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
    key: list[object] = [call.operation]
    for slot, view in enumerate(views):
        if type(view) is not View:
            key.append(repr(view))  # which tells 1 from 1.0 and True, and 0.0 from -0.0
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
    for slot, name, operand in _slots(call.operation):
        if type(value := views[slot]) in _PLAIN and operand:
            views[slot] = _operand(call.operation, operand, value, {})
        elif type(value) in _PLAIN and value is not None:
            raise _mixed(name, value)
    views = [v._replace(slot=slot) if type(v) is View else v for slot, v in enumerate(views)]
    target = DeviceTarget(views)
    return target, lower(Call.of(call.operation, views), target)
