"""An elementwise call with device arrays: check the arguments, then queue the work."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from numbact.core.definition import Activation, Partial
from numbact.core.dtypes import Format, Shape
from numbact.core.operands import format_of
from numbact.core.parameters import Parameter, are_plain, checked, checked_alone
from numbact.cuda import routes, sums
from numbact.cuda.call import DeviceCall
from numbact.cuda.routes import Operand
from numbact.cuda.views import View


def run(
    activation: Activation,
    grad: Any,
    x: Any,
    values: Sequence[Any],
    out: Any,
    partial: Partial | None,
    partial_shape: Shape,
) -> Any:
    call = DeviceCall()
    x = call.array("x", x)
    fmt = format_of(x)
    grad = None if grad is None else call.grad(grad, x.shape, fmt.compute, "x")
    if are_plain(values):
        parameters = _numbers(activation.parameters, fmt, *values)
    else:
        parameters = _parameters(call, activation.parameters, values, fmt, x.shape)
    result = None if out is None else call.out(out, x.shape, fmt.dtype)
    with call:
        result = call.empty(x, fmt.dtype) if result is None else result
        if partial is not None:  # first, because the result may overwrite x or grad
            total = call.queue.empty(partial_shape, fmt.dtype)
            shape = getattr(parameters[0], "shape", ())
            sums.parameter_gradient(call.queue, partial, fmt, grad, x, shape, total)
        routes.run(call.queue, activation, fmt, grad, x, parameters, result, out is None)
    returned = call.returned(result, out)
    return returned if partial is None else (returned, total.array)


@lru_cache(128, typed=True)
def _numbers(parameters: tuple[Parameter, ...], fmt: Format, *values: Any) -> Sequence[Operand]:
    # Adding 0 turns -0.0 into 0.0, whose entry here it shares.
    return [each.item() + 0.0 for each in checked(parameters, values, fmt, ())]


def _parameters(
    call: DeviceCall,
    parameters: tuple[Parameter, ...],
    values: Sequence[Any],
    fmt: Format,
    shape: Shape,
) -> Sequence[Operand]:
    operands = [
        None if value is None else call.operand(parameter.name, value, shape, "x")
        for parameter, value in zip(parameters, values, strict=True)
    ]
    if not any(isinstance(each, View) for each in operands):
        return _numbers(parameters, fmt, *(None if o is None else o[()] for o in operands))
    return [
        each if isinstance(each, View) else checked_alone(parameter, each, fmt).item() + 0.0
        for parameter, each in zip(parameters, operands, strict=True)
    ]
