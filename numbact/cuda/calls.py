"""A call with device arrays that no plan has taken: convert its arguments, or make its plan."""

from functools import lru_cache

from numbact.core.broadcasting import BroadcastMap
from numbact.core.call import Call
from numbact.core.lowering import lower
from numbact.core.operands import is_on_device, plain_option
from numbact.core.operation import SELECTORS, Operand, Operation, Role
from numbact.core.views import View
from numbact.cuda import plans
from numbact.cuda.libraries import DeviceArray, device_array
from numbact.cuda.target import DeviceTarget


def execute(call: Call) -> object:
    operation, given = call.operation, call.arguments
    arguments = [*call.operands, *map(plain_option, call.options), *call.outs]
    for slot, name, operand in _slots(operation):
        if type(value := given[slot]) not in plans.PLAIN:
            arguments[slot] = (
                _operand(operation, operand, value) if operand else _array(name, value)
            )
    # An option that no key can hold is refused while the plan is made.
    key, addresses = plans.key_of(operation, arguments) or (None, [])
    plan = plans.PLANS.get(key or ()) or _plan(operation, arguments)
    if key is None:
        raise TypeError(f"the options of {operation.name} must be integers; got {call.options}")
    return plans.keep(key, plan).run(arguments, addresses, given)


@lru_cache(1024)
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


def _array(name: str, value: object) -> DeviceArray:
    if not is_on_device(value):
        raise _mixed(name, value)
    return device_array(name, value)


def _operand(operation: Operation, operand: Operand, value: object) -> object:
    """A DeviceArray, a number's View, None or a selector. x and a mask cannot be on the host."""
    if operand.keeps(value) and isinstance(value, SELECTORS):
        return value
    # A bare True is NumPy's way to ask for no mask.
    if operand.is_left_out(value) or (operand.role is Role.MASK and value is True):
        return None
    gives_shape = operand.role is Role.DATA and not isinstance(operation, BroadcastMap)
    if gives_shape or operand.role is Role.MASK or is_on_device(value):
        return _array(operand.name, value)
    number = operand.on_host(value)
    if number is None or number.ndim:
        raise _mixed(operand.name, value)
    view = View(0, (), (), number.dtype, host_array=number.copy(), is_constant=True)
    return (
        view._replace(number=value)
        if operand.keeps(value) and isinstance(value, float | int)
        else view
    )


def _plan(operation: Operation, arguments: list[object]) -> plans.Plan:
    views, arrays = [*arguments], {}
    for slot, name, operand in _slots(operation):
        if type(value := views[slot]) in plans.PLAIN and operand:
            value = _operand(operation, operand, value)
        elif type(value) in plans.PLAIN and value is not None:
            raise _mixed(name, value)
        if type(value) is DeviceArray:
            arrays[slot], value = (name, value), value.view
        views[slot] = value._replace(slot=slot) if type(value) is View else value
    target = DeviceTarget(views)
    return plans.Plan(target, lower(Call.of(operation, views), target), arrays)
