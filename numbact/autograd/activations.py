"""The rules of every activation and its backward, read from its definition."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from numbact.autograd.rules import as_array, cast, request_rule, run_plain, widened, with_value
from numbact.autograd.summation import sum_to
from numbact.autograd.trace import Rule, Traced, apply
from numbact.core.definition import Activation
from numbact.core.operands import format_of
from numbact.core.parameters import are_plain
from numbact.dispatch import Request, backward, forward, operand


@request_rule(Request)
def run(request: Request) -> Any:
    activation, grad, x, values, _, partial_shape = request
    for parameter, value in zip(activation.parameters, values, strict=True):
        if isinstance(value, Traced) and parameter.gradient is None:
            raise TypeError(
                f"the tape cannot differentiate {activation.name} with respect to "
                f"{parameter.name}: pass a value that is not watched"
            )
    x = operand("x", x)
    # As arrays, lists are read now, and the tape can tell whether anything else changes.
    pairs = zip(activation.parameters, values, strict=True)
    values = tuple(v if are_plain([v]) else operand(each.name, v) for each, v in pairs)
    if grad is None:
        return _forward(activation, x, values)
    grad = operand("grad", grad)
    dx = _backward(activation, grad, x, values)
    if partial_shape is None:
        return dx
    terms = _parameter_gradient(activation, 0, grad, x, values)
    total = cast(sum_to(terms, np.shape(values[0])), dx.dtype).reshape(partial_shape)
    return dx, with_value(total, run_plain(request)[1])


def _as_computed(activation: Activation, x: Any, values: Sequence[Any]) -> Iterator[Any]:
    """x and the parameters as a kernel sees them, so that the rules agree with it at a kink."""
    compute = format_of(x).compute
    yield cast(x, compute)
    for parameter, value in zip(activation.parameters, values, strict=True):
        yield cast(as_array(parameter.if_none if value is None else value), compute)


def _parameter_gradient(
    activation: Activation, number: int, grad: Any, x: Any, values: Sequence[Any]
) -> Any:
    rule = activation.parameters[number].gradient
    assert rule is not None
    return rule(grad, *_as_computed(activation, x, values))


def _forward(activation: Activation, x: Any, values: Sequence[Any]) -> Any:
    def pullback(g: Any, y: Any, operands: Sequence[Any], positions: Sequence[int]) -> Any:
        x, *values = operands
        for position in positions:
            if position == 0:
                yield backward(activation, g, widened(x), tuple(values), None)
            else:
                yield _parameter_gradient(activation, position - 1, g, x, values)

    return apply(
        lambda x, *values: forward(activation, x, values, None), Rule(pullback), x, *values
    )


def _backward(activation: Activation, grad: Any, x: Any, values: Sequence[Any]) -> Any:
    rules = [activation.second, *(parameter.slope_gradient for parameter in activation.parameters)]

    def pullback(g: Any, y: Any, operands: Sequence[Any], positions: Sequence[int]) -> Any:
        grad, x, *values = operands
        for position in positions:
            if position == 0:  # a backward is linear in grad
                yield backward(activation, g, widened(x), tuple(values), None)
            elif rule := rules[position - 1]:
                yield rule(g * cast(grad, g.dtype), *_as_computed(activation, x, values))
            else:
                yield None

    def run_kernel(grad: Any, x: Any, *values: Any) -> Any:
        return backward(activation, grad, x, values, None)

    return apply(run_kernel, Rule(pullback), grad, x, *values)
