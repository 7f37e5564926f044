"""Calls of elementwise functions."""

from collections.abc import Mapping
from typing import Any, NamedTuple, cast

import numpy as np

from numbact.cpu import routes, sums
from numbact.cpu.call import fresh_like
from numbact.cpu.plans import plan_for, strided_plan
from numbact.definition import Activation
from numbact.dispatch.targets import cuda, operand, submit
from numbact.dtypes import Array, Shape, converted
from numbact.operands import (
    check_broadcast,
    format_of,
    is_on_device,
    real_array,
    writable_out,
)
from numbact.parameters import checked

_ndarray, _empty = np.ndarray, np.empty


def forward(activation: Activation, x: Any, parameters: tuple[Any, ...], out: Any) -> Array:
    # The common call is spelled out here and in `backward`: on small arrays, frames are the cost.
    if type(x) is _ndarray and x.flags.c_contiguous and (shape := x.shape):
        dtype = x.dtype
        try:
            plan = plan_for(activation, None, dtype, *parameters)
        except (TypeError, ValueError):  # the full checks will convert it, or say why not
            pass
        else:
            if out is None or routes.can_write_directly(out, x, x):
                result: Array = _empty(shape, dtype) if out is None else out
                size = x.size
                (plan.run_alone if size < plan.shared_from else plan.run)(size, result, x, x)
                return result
    elif (
        type(x) is _ndarray
        and out is None
        and (strided := _on_view(activation, None, x, parameters)) is not None
    ):
        return strided
    return cast(Array, Request(activation, None, x, parameters, out).submit())


def backward(
    activation: Activation, grad: Any, x: Any, parameters: tuple[Any, ...], out: Any
) -> Array:
    if (
        type(x) is _ndarray is type(grad)
        and x.flags.c_contiguous
        and grad.flags.c_contiguous
        and (shape := x.shape)
        and grad.shape == shape
    ):
        dtype = x.dtype
        try:
            plan = plan_for(activation, grad.dtype, dtype, *parameters)
        except (TypeError, ValueError):
            pass
        else:
            if out is None or routes.can_write_directly(out, x, grad):
                result: Array = _empty(shape, dtype) if out is None else out
                size = x.size
                (plan.run_alone if size < plan.shared_from else plan.run)(size, result, grad, x)
                return result
    elif (
        type(x) is _ndarray is type(grad)
        and out is None
        and grad.shape == x.shape
        and (strided := _on_view(activation, grad, x, parameters)) is not None
    ):
        return strided
    return cast(Array, Request(activation, operand("grad", grad), x, parameters, out).submit())


def _on_view(
    activation: Activation, grad: Array | None, x: Array, parameters: tuple[Any, ...]
) -> Array | None:
    """The next most common call: arrays of one shape with any strides. None if it is not that."""
    shape, steps, dtype = x.shape, x.strides, x.dtype
    if not shape or 0 in steps or 0 in shape:
        return None
    result, other = np.empty_like(x), x if grad is None else grad
    grad_dtype, strides = (
        None if grad is None else grad.dtype,
        (result.strides, other.strides, steps),
    )
    try:
        plan = strided_plan(activation, grad_dtype, dtype, shape, strides, *parameters)
    except (TypeError, ValueError):
        return None
    plan.run(result.size, result, other, x, x, x)
    return result


class Request(NamedTuple):
    """Without `grad` it is the forward."""

    activation: Activation
    grad: Any
    x: Any
    parameters: tuple[Any, ...]
    out: Any
    # Asks for (dx, the gradient of the only parameter), and gives the shape of the latter.
    partial_shape: Shape | None = None

    def submit(self) -> Any:
        return submit(self, self.x, self.grad, *self.parameters, self.out)

    def operands(self) -> dict[str, Any]:
        names = (each.name for each in self.activation.parameters)
        return {"x": self.x, "grad": self.grad, **dict(zip(names, self.parameters, strict=True))}

    def with_operands(self, operands: Mapping[str, Any]) -> "Request":
        x, grad, *parameters = (self.operands() | dict(operands)).values()
        return self._replace(x=x, grad=grad, parameters=tuple(parameters))

    def run(self) -> Any:
        activation, grad, x, values, out, partial_shape = self
        partial = None if partial_shape is None else activation.partial
        if is_on_device(x) or any(map(is_on_device, (grad, *values, out))):
            return cuda("elementwise").run(*self[:-1], partial, partial_shape)
        x = real_array("x", x)
        form = format_of(x)
        if grad is not None:
            check_broadcast("grad", grad := real_array("grad", grad), x.shape)
        parameters = checked(activation.parameters, values, form, x.shape)
        result = (
            fresh_like(x, form.dtype) if out is None else writable_out(out, x.shape, form.dtype)
        )
        if partial is not None:  # first, because the result may overwrite x or grad
            total = sums.parameter_gradient(partial, form, grad, x, parameters[0].shape)
        routes.run(activation, form, grad, x, parameters, result)
        returned = out if out is not None else result if result.ndim else result[()]
        if partial_shape is None:
            return returned
        return returned, converted(total, form.dtype).reshape(partial_shape)[()]
