"""What the modules of rules share."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import DTypeLike

from numbact.autograd.graph import RESULT, Rule, Selection
from numbact.autograd.trace import Traced, apply
from numbact.autograd.trees import leaves
from numbact.autograd.types import Gradients, Like, Operand, Value
from numbact.autograd.unused import spared
from numbact.core.dtypes import FLOAT32, Array, is_float
from numbact.core.operands import namespace

_PLACES = {"x": 0, "a": 0, "b": 1, "y": RESULT}
_READY = Traced, float, int

# Reading a signature is slow. The cache is bounded because some rules make a function per call.
signature = lru_cache(maxsize=256)(inspect.signature)


def each(*rules: Callable[..., Value | None], is_elementwise: bool = True) -> Rule:
    """A rule from one function for each operand.

    A function takes the gradient, then only what it reads, which it names x or a, b, and y for the
    result. They come in the gradient's dtype, which is the result's compute type. An elementwise
    rule passes on 0 where the gradient is 0, whatever its slope.
    """
    names = [rule.__code__.co_varnames[1 : rule.__code__.co_argcount] for rule in rules]
    places = [[_PLACES[name] for name in own] for own in names]
    together = {place for own in places for place in own}
    if not together and not is_elementwise:
        return Rule(lambda g, y, operands, positions: [rules[n](g) for n in positions], None)

    def pullback(
        g: Value, y: Value, operands: Sequence[Value], positions: Sequence[int]
    ) -> Gradients:
        dtype, values, parts = g.dtype, (*operands, y), []
        for position in positions:
            arguments = [g]
            for place in places[position]:
                value = values[place]
                arguments.append(
                    value if getattr(value, "dtype", dtype) is dtype else cast(value, dtype)
                )
            part = rules[position](*arguments)
            parts.append(spared(g, part) if is_elementwise else part)
        return parts

    return Rule(pullback, lambda positions: together if positions[1:] else places[positions[0]])


def linear(transpose: Callable[[Value, int], Like], selection: Selection | None = None) -> Rule:
    """A rule that needs only the gradient and the operand's position."""
    return Rule(lambda g, y, _, wanted: [transpose(g, n) for n in wanted], None, None, selection)


PASS_THROUGH = linear(lambda g, _: g)  # the backward pass gives every gradient its shape and dtype


def as_operand(value: Like) -> Operand:
    """Lists become arrays. Python numbers stay, so that they widen no dtype."""
    is_ready = isinstance(value, _READY) or type(value) is np.ndarray
    operand: Operand = value if is_ready else as_array(value)
    return operand


def as_operands(values: Sequence[Like]) -> Sequence[Operand]:
    for value in values:
        if not isinstance(value, _READY) and type(value) is not np.ndarray:
            return [*map(as_operand, values)]
    return values


def as_array(value: object) -> Like:
    """A number becomes a NumPy scalar, which CuPy takes, and not an array without axes."""
    if isinstance(value, Traced) or namespace(value) is not np:
        return value
    if isinstance(value, list | tuple) and any(isinstance(v, Traced) for v in leaves(value)):
        return np.stack([*map(as_array, value)])
    array = np.asarray(value)
    return array if array.ndim else array[()]


def frozen(value: object) -> Array:
    """A condition or an index as it is now: its owner may change it before the backward pass."""
    copy: Array = namespace(value).array(value)
    return copy if copy.ndim or namespace(value) is not np else copy[()]


def refuse(operation: str, **options: object) -> None:
    for name, value in options.items():
        if value is not None:
            raise TypeError(f"the tape cannot differentiate {operation} with {name}=")


def is_16_bit(value: object) -> bool:
    dtype = getattr(value, "dtype", None)
    return dtype is not None and dtype.itemsize == 2 and is_float(dtype)


def cast(value: Value, dtype: DTypeLike) -> Value:
    if value.dtype == dtype:
        return value

    def astype(array: Array) -> Array:
        return array.astype(dtype)

    return apply(astype, PASS_THROUGH, value)


def widened(value: Value) -> Value:
    return cast(value, FLOAT32.dtype) if is_16_bit(value) else value


def with_value(formula: Value, exact: Value) -> Value:
    """A kernel's result, with the derivatives of a formula that is equal to it but for rounding."""
    return apply(lambda _: exact, PASS_THROUGH, formula)
