"""Calls of elementwise functions."""

from collections.abc import Mapping
from typing import Any, NamedTuple, cast

import numpy as np

from numbact.core.definition import Activation
from numbact.core.dtypes import Array, Shape, converted
from numbact.core.operands import (
    check_broadcast,
    format_of,
    is_on_device,
    real_array,
    writable_out,
)
from numbact.core.parameters import checked
from numbact.cpu import routes, sums
from numbact.cpu.call import fresh_like
from numbact.cpu.plans import has_plan, plan_for
from numbact.cpu.shortcuts import on_view, varying
from numbact.dispatch.targets import cuda, operand, submit

_ndarray = np.ndarray
# A view of up to so many elements is copied sooner than its walk is found.
_SMALL_VIEW = 512


def forward(activation: Activation, x: Any, parameters: tuple[Any, ...], out: Any) -> Array:
    # The common call is spelled out here and in `backward`: on small arrays, frames are the cost.
    if type(x) is _ndarray:
        try:
            plan = plan_for(activation, None, x.dtype, *parameters)
        except (TypeError, ValueError):
            if out is None and (varied := varying(activation, None, x, parameters)) is not None:
                return varied
            # Operands without a plan go on to the full checks. Any other error is the caller's to
            # see: it may have come from a signal handler.
            if has_plan(None, x.dtype, parameters):
                raise
        else:
            result: Array | None = plan.begin(out, x, x)
            if result is not None:
                if x.size >= plan.shared_from:
                    plan.run(x.size, result, x, x)
                return result
            if out is None and x.ndim and 0 < x.size <= _SMALL_VIEW and 0 not in x.strides:
                copy = x.copy("K")
                if plan.begin(copy, copy, copy) is copy:
                    return cast(Array, copy)
            if out is None and (result := on_view(activation, None, x, parameters)) is not None:
                return result
    return cast(Array, Request(activation, None, x, parameters, out).submit())


def backward(
    activation: Activation, grad: Any, x: Any, parameters: tuple[Any, ...], out: Any
) -> Array:
    if type(x) is _ndarray is type(grad):
        try:
            plan = plan_for(activation, grad.dtype, x.dtype, *parameters)
        except (TypeError, ValueError):
            if out is None and (varied := varying(activation, grad, x, parameters)) is not None:
                return varied
            if has_plan(grad.dtype, x.dtype, parameters):
                raise
        else:
            result: Array | None = plan.begin(out, grad, x)
            if result is not None:
                if x.size >= plan.shared_from:
                    plan.run(x.size, result, grad, x)
                return result
            if out is None and (result := on_view(activation, grad, x, parameters)) is not None:
                return result
    return cast(Array, Request(activation, operand("grad", grad), x, parameters, out).submit())


def backward_with_partial(
    activation: Activation, grad: Any, x: Any, parameter: Any, shape: Shape, out: Any
) -> tuple[Array, Array]:
    """(dx, the gradient of the only parameter, with this shape)."""
    assert activation.partial is not None
    if (
        out is None
        and type(parameter) is float
        and type(x) is _ndarray is type(grad)
        and (total := sums.dense_total(activation.partial, grad, x)) is not None
    ):
        return backward(activation, grad, x, (parameter,), None), total.reshape(shape)[()]
    request = Request(activation, operand("grad", grad), x, (parameter,), out, shape)
    return cast(tuple[Array, Array], request.submit())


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
        fmt = format_of(x)
        if grad is not None:
            check_broadcast("grad", grad := real_array("grad", grad), x.shape)
        parameters = checked(activation.parameters, values, fmt, x.shape)
        result = fresh_like(x, fmt.dtype) if out is None else writable_out(out, x.shape, fmt.dtype)
        if partial is not None:  # first, because the result may overwrite x or grad
            total = sums.parameter_gradient(partial, fmt, grad, x, parameters[0].shape)
        routes.run(activation, fmt, grad, x, parameters, result)
        returned = out if out is not None else result if result.ndim else result[()]
        if partial_shape is None:
            return returned
        return returned, converted(total, fmt.dtype).reshape(partial_shape)[()]
