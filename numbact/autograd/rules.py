"""What the modules of rules share."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numbact.autograd.trace import Pullback, Traced, apply, current, implements
from numbact.dispatch.targets import hook_of
from numbact.dtypes import FLOAT32, Shape, is_float
from numbact.operands import as_array as plain_array
from numbact.operands import namespace


def each(*rules: Callable[..., Any]) -> Pullback:
    """A pullback from one `rule(grad, result, *operands)` for each operand."""

    def pullback(grad: Any, result: Any, operands: Sequence[Any], positions: Sequence[int]) -> Any:
        if is_16_bit(result):
            result, operands = widened(result), [*map(widened, operands)]
        return [rules[position](grad, result, *operands) for position in positions]

    return pullback


def as_operand(value: Any) -> Any:
    """Lists become arrays. Python numbers stay, so that they widen no dtype."""
    return value if isinstance(value, Traced | np.ndarray | float | int) else as_array(value)


def as_array(value: Any) -> Any:
    """A number becomes a NumPy scalar, which CuPy takes, and not an array without axes."""
    if isinstance(value, Traced) or namespace(value) is not np:
        return value
    array = np.asarray(value)
    return array if array.ndim else array[()]


def refuse(operation: str, **options: Any) -> None:
    for name, value in options.items():
        if value is not None:
            raise TypeError(f"the tape cannot differentiate {operation} with {name}=")


def request_rule(kind: Any) -> Callable[[Callable[[Any], Any]], Callable[[Any], Any]]:
    """Register the rule for a kind of request. It sees those with an operand still watched."""

    def released(value: Any) -> Any:
        if type(value) in (tuple, list):
            return type(value)(map(released, value))
        is_container = hook_of(value) and not isinstance(value, Traced)
        return (
            plain_array("an operand beside a watched value", value)
            if is_container
            else current(value)
        )

    def register(rule: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def run(request: Any) -> Any:
            request = kind(*map(released, request))
            items = [each for v in request for each in (v if type(v) in (tuple, list) else [v])]
            if not any(isinstance(each, Traced) for each in items):
                return request.run()
            if request.out is not None:
                raise TypeError(f"the tape cannot differentiate {request[0].name} with out=")
            return rule(request)

        return implements(kind)(run)

    return register


def is_16_bit(value: Any) -> bool:
    dtype = getattr(value, "dtype", None)
    return dtype is not None and dtype.itemsize == 2 and is_float(dtype)


@implements("astype", np.astype)
def cast(value: Any, dtype: Any, *, copy: bool = True) -> Any:
    def astype(array: Any) -> Any:
        return array.astype(dtype)

    return value if value.dtype == dtype else apply(astype, pass_through, value)


def pass_through(grad: Any, *_: Any) -> Any:
    return [grad]  # the sweep gives every gradient its shape and dtype


def widened(value: Any) -> Any:
    return cast(value, FLOAT32.dtype) if is_16_bit(value) else value


def sum_to(value: Any, shape: Shape) -> Any:
    """Undo broadcasting from `shape`."""
    if value.shape == shape:
        return value
    added = value.ndim - len(shape)
    axes = (*range(added), *(added + axis for axis, length in enumerate(shape) if length == 1))
    total = widened(value).sum(axes)
    return total if total.shape == shape else total.reshape(shape)
