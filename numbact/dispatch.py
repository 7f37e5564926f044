"""The way from a public function to a kernel: check the arguments, then run."""

from typing import Any

import numpy as np

from numbact.cpu import routes, sums
from numbact.cpu.plans import plan_for
from numbact.definition import Activation, Partial
from numbact.dtypes import Array, converted
from numbact.operands import check_broadcast, format_of, real_array, writable_out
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
    return Call(activation, None, x, parameters, out).run()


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
    return Call(activation, real_array("grad", grad), x, parameters, out).run()


class Call:
    """A call of any kind, whose arguments have passed every check. Nothing is written yet."""

    def __init__(
        self,
        activation: Activation,
        grad: Array | None,
        x: object,
        parameters: tuple[object, ...],
        out: Array | None,
    ) -> None:
        self.activation, self.grad, self.out = activation, grad, out
        self.x = real_array("x", x)
        self.form = format_of(self.x)
        shape = self.x.shape
        if grad is not None:
            check_broadcast("grad", grad, shape)
        self.parameters = checked(activation.parameters, parameters, self.form, shape)
        if out is None:
            # An axis that x only repeats would count as its innermost.
            repeats = 0 in self.x.strides and not self.x.flags.forc
            self.result = np.empty_like(self.x, self.form.dtype, "C" if repeats else "K")
        else:
            self.result = writable_out(out, shape, self.form.dtype)

    def parameter_gradient(self, partial: Partial, shape: tuple[int, ...]) -> Array:
        """The gradient of a parameter of this shape. Ask before `run`, which may overwrite x."""
        assert self.grad is not None
        total = sums.parameter_gradient(partial, self.form, self.grad, self.x, shape)
        return converted(total, self.form.dtype)

    def run(self) -> Array:
        routes.run(self.activation, self.form, self.grad, self.x, self.parameters, self.result)
        if self.out is not None:
            return self.out
        return self.result if self.result.ndim else self.result[()]
