"""Users' own operations."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

from numbact.autograd.recording import as_real
from numbact.autograd.rules import cast
from numbact.autograd.trace import Traced, apply, current
from numbact.autograd.trees import leaves
from numbact.operands import broadcasts_to, namespace


def primitive(forward: Callable[..., Any], backward: Callable[..., Any]) -> Callable[..., Any]:
    """`forward` as a function that the tape can differentiate.

    `backward(grad, *inputs)` returns the input's gradient, or a tuple if there are several inputs,
    with None for those that have none. Keyword arguments go to both.

    >>> arctan = primitive(np.arctan, lambda grad, x: grad / (1 + x * x))
    >>> print(grad(arctan)(2.0))
    0.2
    """
    for argument, function in (("forward", forward), ("backward", backward)):
        if not callable(function):
            raise TypeError(f"{argument} must be a function; got {type(function).__name__}")
    name = getattr(forward, "__name__", "the primitive")

    @wraps(forward, updated=())
    def differentiable(*inputs: Any, **keywords: Any) -> Any:
        nested = [keywords, *(each for each in inputs if isinstance(each, list | tuple | dict))]
        if any(map(_is_watched, leaves(nested))):
            raise TypeError(
                f"{name} takes watched values only as positional arguments of their own"
            )
        if not any(map(_is_watched, inputs)):
            return forward(*map(current, inputs), **keywords)

        def run(*arrays: Any) -> Any:
            result = forward(*arrays, **keywords)
            if isinstance(result, tuple):
                raise TypeError(f"{name} must return one array; got a tuple")
            if _is_watched(result):
                raise TypeError(f"{name} used a watched value that is not one of its inputs")
            return as_real(f"the result of {name}", result)

        def pullback(g: Any, y: Any, operands: Sequence[Any], positions: Sequence[int]) -> Any:
            given = backward(_dense(cast(g, y.dtype)), *map(current, operands), **keywords)
            parts = _one_for_each(name, given, len(operands))
            return [_fitting(name, parts[each], operands[each], y) for each in positions]

        return apply(run, pullback, *inputs)

    return differentiable


def _is_watched(value: Any) -> bool:
    return isinstance(current(value), Traced)


def _dense(grad: Any) -> Any:
    """The sweep shares gradients and passes broadcast views. A user's code gets one of its own."""
    return grad if _is_watched(grad) else namespace(grad).array(grad, order="C")


def _one_for_each(name: str, given: Any, count: int) -> Sequence[Any]:
    parts = given if isinstance(given, tuple) else (given,)
    if len(parts) != count:
        raise ValueError(
            f"the backward of {name} must return a tuple of {count}, one for each input; "
            f"got {len(parts)}"
        )
    if given is None:
        raise TypeError(f"the backward of {name} must return a gradient; got None")
    return parts


def _fitting(name: str, part: Any, operand: Any, y: Any) -> Any:
    if part is None:
        return None
    part = as_real(f"a gradient from the backward of {name}", part)
    is_broadcast = part.shape == y.shape and broadcasts_to(operand.shape, y.shape)
    if part.shape != operand.shape and not is_broadcast:
        raise ValueError(
            f"the backward of {name} must return a gradient of its input's shape, "
            f"{operand.shape}; got {part.shape}"
        )
    # As a view, so that the sweep copies it before handing it out: it may be one of the inputs.
    return part[...]
