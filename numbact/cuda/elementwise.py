"""An elementwise call with device arrays: check the arguments, then queue the work."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from numbact.cuda import routes, sums
from numbact.cuda.call import mixed, on_device
from numbact.cuda.libraries import mark_written, view_of
from numbact.cuda.queue import Queue
from numbact.cuda.routes import Operand
from numbact.cuda.views import View, memory_order
from numbact.definition import Activation, Partial
from numbact.dtypes import Format, Shape, converted
from numbact.operands import check_broadcast, check_out, format_of, is_on_device, real_array
from numbact.parameters import Parameter, are_plain, checked, checked_alone


def run(
    activation: Activation,
    grad: Any,
    x: Any,
    values: Sequence[Any],
    out: Any,
    partial: Partial | None,
    partial_shape: Shape,
) -> Any:
    x = on_device("x", x)
    form, views = format_of(x), {"x": x}
    if grad is not None:
        grad = _operand("grad", grad, views)
        grad = grad if type(grad) is View else converted(grad, form.compute).item()
    if are_plain(values):
        parameters = _numbers(activation.parameters, form, *values)
    else:
        parameters = _parameters(activation.parameters, values, form, views)
    if out is not None:
        result = views["out"] = on_device("out", out)
        check_out(result, result.is_writable, x.shape, form.dtype, "out")

    with Queue(views) as queue:
        if out is None:
            result = queue.empty(x.shape, form.dtype, memory_order(x.shape, x.strides))
        if partial is not None:  # first, because the result may overwrite x or grad
            total, shape = (
                queue.empty(partial_shape, form.dtype),
                getattr(parameters[0], "shape", ()),
            )
            sums.parameter_gradient(queue, partial, form, grad, x, shape, total)
        routes.run(queue, activation, form, grad, x, parameters, result, out is None)
    if out is not None:
        mark_written(out)
    return result.array if partial is None else (result.array, total.array)


def _operand(name: str, value: Any, views: dict[str, View]) -> Any:
    """A view that fits x, which joins `views`, or a host array of one number."""
    if is_on_device(value):
        views[name] = view_of(name, value)
        check_broadcast(name, views[name], views["x"].shape)
        return views[name]
    if (array := real_array(name, value)).ndim:
        raise mixed(name, value)
    return array


@lru_cache(128, typed=True)
def _numbers(parameters: tuple[Parameter, ...], form: Format, *values: Any) -> Sequence[Operand]:
    # Adding 0 turns -0.0 into 0.0, whose entry here it shares.
    return [each.item() + 0.0 for each in checked(parameters, values, form, ())]


def _parameters(
    parameters: tuple[Parameter, ...], values: Sequence[Any], form: Format, views: dict[str, View]
) -> Sequence[Operand]:
    operands = [
        None if value is None else _operand(parameter.name, value, views)
        for parameter, value in zip(parameters, values, strict=True)
    ]
    if not any(isinstance(each, View) for each in operands):
        return _numbers(parameters, form, *(None if o is None else o[()] for o in operands))
    return [
        each if isinstance(each, View) else checked_alone(parameter, each, form).item() + 0.0
        for parameter, each in zip(parameters, operands, strict=True)
    ]
