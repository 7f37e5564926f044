"""An activation as a function of one stored element. Every kernel is a loop over one of these."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from numbact.core.definition import Activation, Partial
from numbact.core.dtypes import Format
from numbact.maths.conversions import unchanged
from numbact.maths.primitives import ZERO, is_device_code, mul, scalar, select


class Codec(NamedTuple):
    """How a target converts a stored element to the compute type, and back."""

    name: str
    widen: Callable[[Any], float]
    narrow: Callable[[float], Any]


COMPUTED = Codec("computed", unchanged, unchanged)


def named_scalar(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Make a closure callable from compiled code, under a name that no other closure has.

    Numba derives symbols from names. Namesakes cached by two processes would collide in a third.
    """
    function.__name__ = function.__qualname__ = name
    return scalar(function)


@scalar
def _never(x: float, *parameters: float) -> bool:
    return False


@cache
def forward_element(activation: Activation, codec: Codec) -> Callable[..., Any]:
    """`element(x, parameters)`."""
    value, widen, narrow = activation.value, codec.widen, codec.narrow

    def element(x: Any, parameters: tuple[float, ...]) -> Any:
        return narrow(value(widen(x), *parameters))

    return named_scalar(f"{activation.label}_{codec.name}", element)


@scalar
def _chain(grad: float, slope: float, is_flat: bool, x: float) -> float:
    """The chain rule. What happens on a flat piece and at NaN is decided here alone."""
    # The sum is a second use of grad. With only one, AVX-512 loads it under the mask of `is_flat`,
    # which halves the speed of a loop over memory.
    nan = x if is_device_code() else x + grad
    return select(x != x, nan, select(is_flat, ZERO, mul(grad, slope)))


@cache
def backward_element(activation: Activation, codec: Codec, grad_codec: Codec) -> Callable[..., Any]:
    """`element(grad, x, parameters)`."""
    slope, flat = activation.slope, activation.flat or _never
    widen, narrow, widen_grad = codec.widen, codec.narrow, grad_codec.widen

    def element(grad: Any, stored: Any, parameters: tuple[float, ...]) -> Any:
        x = widen(stored)
        return narrow(_chain(widen_grad(grad), slope(x, *parameters), flat(x, *parameters), x))

    return named_scalar(f"{activation.label}_backward_{grad_codec.name}_{codec.name}", element)


@cache
def gated_element(
    activation: Activation, codec: Codec, grad_codec: Codec | None
) -> Callable[..., Any]:
    """`element(a, b, ())`, or given grad's codec, `element(grad, a, b, ())`, which is (da, db)."""
    value, slope, flat = activation.value, activation.slope, activation.flat or _never
    widen, narrow, widen_grad = codec.widen, codec.narrow, (grad_codec or codec).widen

    def forward(a: Any, b: Any, parameters: tuple[()]) -> Any:
        return narrow(mul(value(widen(a)), widen(b)))

    def backward(stored_grad: Any, stored_a: Any, b: Any, parameters: tuple[()]) -> Any:
        grad, a = widen_grad(stored_grad), widen(stored_a)
        da = _chain(mul(grad, widen(b)), slope(a), flat(a), a)
        return narrow(da), narrow(mul(grad, value(a)))

    if grad_codec is None:
        return named_scalar(f"gated_{activation.label}_{codec.name}", forward)
    name = f"gated_{activation.label}_backward_{grad_codec.name}_{codec.name}"
    return named_scalar(name, backward)


@cache
def partial_element(
    partial: Partial, codec: Codec, grad_codec: Codec, total: Format
) -> Callable[..., Any]:
    """`element(grad, x)`: one term of a parameter's gradient, in the type of `total`."""
    real = total.dtype.type
    slope, flat, widen, widen_grad = partial.slope, partial.flat, codec.widen, grad_codec.widen

    def element(grad: Any, stored: Any) -> Any:
        x = widen(stored)
        return _chain(real(widen_grad(grad)), slope(x), flat(x), x)

    return named_scalar(f"{partial.name}_{grad_codec.name}_{codec.name}_{total.name}", element)
