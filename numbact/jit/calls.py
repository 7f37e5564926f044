"""Choose the compiled form of a call, by its definition and the types of its arguments."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.core.errors import TypingError

from numbact.core.definition import Activation, Gate
from numbact.core.dtypes import FLOAT32, FLOAT64, Format
from numbact.elements import COMPUTED, backward_element, forward_element, gated_element
from numbact.jit import arrays, numbers, special
from numbact.requirements import requirement

_NUMBERS = types.Integer | types.Boolean


def _format_of(name: str, kind: Any) -> Format:
    kind = kind.dtype if isinstance(kind, types.Array) else kind
    if kind not in (types.float32, types.float64) and not isinstance(kind, _NUMBERS):
        raise TypingError(
            f"{name} must be a number or an array, of float32, float64 or integers; got {kind}"
        )
    return FLOAT32 if kind == types.float32 else FLOAT64


def _tuple(parts: list[str]) -> str:
    return f"({''.join(f'{part}, ' for part in parts)})"


def call_for(
    definition: Activation | Gate, is_backward: bool, kinds: dict[str, Any]
) -> tuple[Callable[..., Any], str]:
    """(a compiled function, the source of its arguments)."""
    leading = ["a", "b"] if definition.inputs == 2 else ["x"]
    inputs = ["grad"] * is_backward + leading
    real = _format_of(leading[0], kinds[leading[0]])
    unset = tuple(
        kinds[p.name] == types.none and p.if_none is not None for p in definition.parameters
    )
    values = [
        f"{each.if_none}".replace("inf", "1e999") if is_unset else each.name
        for each, is_unset in zip(definition.parameters, unset, strict=True)
    ]
    operands = [name for name in (*inputs, *values) if name in kinds]
    ranks = {name: getattr(kinds[name], "ndim", None) for name in operands}
    rank = ranks[leading[0]]
    for name in operands:
        if _format_of(name, kinds[name]) is not real and name == "b" and definition.inputs == 2:
            raise TypingError(f"b must have a's dtype; got {kinds['a']} and {kinds['b']}")
        if ranks[name] is not None and (rank is None or ranks[name] > rank):
            raise TypingError(f"{name} must broadcast to {leading[0]}'s shape; got {kinds[name]}")
    if definition.inputs == 2 and ranks["b"] != rank:
        raise TypingError(f"b must have a's shape; got {kinds['a']} and {kinds['b']}")
    results = 2 if is_backward and isinstance(definition, Gate) else 1
    _check_out(kinds["out"], results if definition.inputs == 2 else 1, rank, real)

    if isinstance(definition, Gate):
        element = gated_element(definition.activation, COMPUTED, COMPUTED if is_backward else None)
    elif is_backward:
        element = backward_element(definition, COMPUTED, COMPUTED)
    else:
        element = forward_element(definition, COMPUTED)
    require = requirement(definition.label, definition.parameters, unset)
    run = (numbers if rank is None else arrays).call(
        element, require, real, results, definition.inputs
    )
    arguments = f"{_tuple(inputs)}, {_tuple(values)}, out"
    if "axis" not in kinds:
        return run, arguments
    if not isinstance(kinds["axis"], types.Integer):
        raise TypingError(f"axis must be an integer; got {kinds['axis']}")
    if isinstance(definition, Activation):
        return special.along_axis(run, definition, real, is_backward), f"{arguments}, axis"
    if not rank:
        raise TypingError(f"x must be an array with an axis to halve; got {kinds['x']}")
    run = arrays.call(element, require, real, results, 2)
    return special.on_halves(run, real, is_backward), f"{_tuple(inputs)}, out, axis"


def _check_out(out: Any, count: int, rank: int | None, real: Format) -> None:
    def fits(kind: Any) -> bool:
        is_array = isinstance(kind, types.Array) and kind.mutable
        return is_array and kind.ndim == rank and np.dtype(str(kind.dtype)) == real.dtype

    each = list(out) if count == 2 and isinstance(out, types.BaseTuple) else [out]
    if out != types.none and not (len(each) == count and all(map(fits, each))):
        what = "a pair of writable arrays" if count == 2 else "a writable array"
        raise TypingError(
            f"out must be {what} with the result's shape and dtype, {real.name}; got {out}"
        )
