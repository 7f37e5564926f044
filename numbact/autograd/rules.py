"""What the modules of rules share."""

from collections.abc import Callable, Sequence
from inspect import signature
from typing import Any

import numpy as np

from numbact.autograd.trace import RESULT, Rule, Traced, apply, current, implements, plain
from numbact.core.dtypes import FLOAT32, is_float
from numbact.core.operands import as_array as plain_array
from numbact.core.operands import namespace
from numbact.dispatch.targets import hook_of

_PLACES = {"x": 0, "a": 0, "b": 1, "y": RESULT}


def each(*rules: Callable[..., Any]) -> Rule:
    """A rule from one function for each operand.

    A function takes the gradient, then only what it reads, which it names x or a, b, and y for the
    result. They come in the gradient's dtype, which is the result's compute type.
    """
    places = [[_PLACES[name] for name in [*signature(rule).parameters][1:]] for rule in rules]
    together = {place for own in places for place in own}

    def pullback(g: Any, y: Any, operands: Sequence[Any], positions: Sequence[int]) -> Any:
        dtype = g.dtype
        values = [
            v if getattr(v, "dtype", dtype) is dtype else cast(v, dtype) for v in (*operands, y)
        ]
        return [rules[each](g, *[values[place] for place in places[each]]) for each in positions]

    return Rule(pullback, lambda positions: together if positions[1:] else places[positions[0]])


def reads_nothing(positions: Sequence[int]) -> Sequence[int]:
    return ()


def linear(transpose: Callable[[Any, int], Any]) -> Rule:
    """A rule that needs only the gradient and the operand's position."""
    return Rule(
        lambda g, y, operands, positions: [transpose(g, n) for n in positions], reads_nothing
    )


PASS_THROUGH = linear(lambda g, _: g)  # the sweep gives every gradient its shape and dtype


def as_operand(value: Any) -> Any:
    """Lists become arrays. Python numbers stay, so that they widen no dtype."""
    is_ready = isinstance(value, Traced | float | int) or type(value) is np.ndarray
    return value if is_ready else as_array(value)


def as_array(value: Any) -> Any:
    """A number becomes a NumPy scalar, which CuPy takes, and not an array without axes."""
    if isinstance(value, Traced) or namespace(value) is not np:
        return value
    array = np.asarray(value)
    return array if array.ndim else array[()]


def frozen(value: Any) -> Any:
    """A condition or an index as it is now: its owner may change it before the sweep."""
    return value.copy() if namespace(value) is not np else as_array(np.array(value))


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


def cast(value: Any, dtype: Any) -> Any:
    def astype(array: Any) -> Any:
        return array.astype(dtype)

    return value if value.dtype == dtype else apply(astype, PASS_THROUGH, value)


def widened(value: Any) -> Any:
    return cast(value, FLOAT32.dtype) if is_16_bit(value) else value


def with_value(formula: Any, exact: Any) -> Any:
    """A kernel's result, with the derivatives of a formula that is equal to it but for rounding."""
    return apply(lambda _: exact, PASS_THROUGH, formula)


def run_plain(request: Any) -> Any:
    """The kernel's result for a request, as no tape sees it."""
    operands = request.operands()
    return request.with_operands({name: plain(operands[name]) for name in operands}).run()
