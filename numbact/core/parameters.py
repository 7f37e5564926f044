"""The numeric parameters of activations, and the rules that their values must meet."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import zip_longest
from typing import Any

import numpy as np

from numbact.core.dtypes import Array, Format, Shape, is_float
from numbact.core.operands import check_broadcast, real_array
from numbact.maths.primitives import HALF, INFINITY, ZERO, scalar

_BLOCK = 1 << 14
_PLAIN = {float, int, bool, type(None), *(np.dtype(c).type for c in "efdbBhHiIlLqQ")}


@dataclass(frozen=True)
class Rule:
    allowed: str
    holds: Callable[[Any], Any]  # of an array in Python, and of a scalar in a kernel


@scalar
def _is_anything(value: Any) -> Any:
    return (value == value) | (value != value)


@scalar
def _is_not_nan(value: Any) -> Any:
    return value == value


@scalar
def _is_finite(value: Any) -> Any:
    return abs(value) < INFINITY


@scalar
def _is_nonzero(value: Any) -> Any:
    return _is_finite(value) & (value != ZERO)


@scalar
def _is_nonnegative(value: Any) -> Any:
    return _is_finite(value) & (value >= ZERO)


@scalar
def _is_up_to_half(value: Any) -> Any:
    return (value >= ZERO) & (value <= HALF)


ANY = Rule("any number", _is_anything)
NOT_NAN = Rule("a number other than NaN", _is_not_nan)
FINITE = Rule("finite", _is_finite)
NONZERO = Rule("finite and not 0", _is_nonzero)
NONNEGATIVE = Rule("finite and at least 0", _is_nonnegative)
UP_TO_HALF = Rule("from 0 to 0.5", _is_up_to_half)


@dataclass(frozen=True, eq=False)
class Parameter:
    name: str
    rule: Rule
    if_none: float | None = None  # what None stands for, if it is allowed; it may break the rule
    not_below_previous: bool = False
    # For tests and benchmarks, where the default is missing or does nothing.
    example: float | None = None
    # For the tape, as array code of (grad, x, *parameters): grad times the derivative of the value
    # with respect to this parameter, and the same for the slope, where that is not always 0.
    gradient: Callable[..., Array] | None = None
    slope_gradient: Callable[..., Array] | None = None


def are_plain(values: Sequence[object]) -> bool:
    """Whether all are scalars that cannot change, and can therefore be keys of cached work."""
    for each in values:  # a generator would take twice as long
        if type(each) not in _PLAIN and not (isinstance(each, np.generic) and is_float(each.dtype)):
            return False
    return True


def checked(
    parameters: tuple[Parameter, ...], values: Sequence[object], fmt: Format, shape: Shape
) -> Sequence[Array]:
    """The values as arrays that fit `shape`, and meet their rules once rounded to the compute type.

    Small ones come back rounded. Large ones are left for the target to round as it reads them.
    """
    if are_plain(values):
        return _checked_plain(parameters, fmt, *values)
    return _checked(parameters, values, fmt, shape)


def is_ready(parameter: Parameter, value: Any, fmt: Format) -> bool:
    """Whether this is a small array of the compute type that meets its rule."""
    if type(value) is not np.ndarray or value.dtype != fmt.compute or value.size > _BLOCK:
        return False
    return bool(np.count_nonzero(parameter.rule.holds(value)) == value.size)


def checked_alone(parameter: Parameter, value: object, fmt: Format) -> Array:
    """One number, rounded and held to its own rule, where the others are out of reach."""
    return _checked((replace(parameter, not_below_previous=False),), (value,), fmt, ())[0]


def as_given(parameters: tuple[Parameter, ...], values: Sequence[Array]) -> list[float | None]:
    """Checked values of one element each, as plain ones that would pass the checks again."""
    pairs = zip(parameters, (value.item() for value in values), strict=True)
    return [None if value == parameter.if_none else value for parameter, value in pairs]


@lru_cache(128, typed=True)
def _checked_plain(
    parameters: tuple[Parameter, ...], fmt: Format, *values: object
) -> Sequence[Array]:
    return _checked(parameters, values, fmt, ())


def _checked(
    parameters: tuple[Parameter, ...], values: Sequence[object], fmt: Format, shape: Shape
) -> Sequence[Array]:
    results: list[Array] = []
    # Rounding may overflow, and a signalling NaN raises a flag wherever it goes.
    with np.errstate(all="ignore"):
        for position, (parameter, value) in enumerate(zip(parameters, values, strict=True)):
            given = real_array(parameter.name, parameter.if_none if value is None else value)
            check_broadcast(parameter.name, given, shape)
            if value is not None:
                _check_rule(parameter, given, fmt)
            results.append(given.astype(fmt.compute) if given.size <= _BLOCK else given)
            if parameter.not_below_previous:
                _check_order(parameters[position - 1].name, parameter.name, fmt, *results[-2:])
    return results


def _check_rule(parameter: Parameter, given: Array, fmt: Format) -> None:
    if failure := _first_failure(parameter.rule.holds, fmt, given):
        index, (rounded,) = failure
        got = f"{given[index]}{_place(index)}"
        if parameter.rule.holds(np.asarray(given[index], np.float64)):
            got += f", which is {rounded} in {fmt.compute}"
        raise ValueError(f"{parameter.name} must be {parameter.rule.allowed}; got {got}")


def _check_order(low_name: str, high_name: str, fmt: Format, lows: Array, highs: Array) -> None:
    if failure := _first_failure(np.less_equal, fmt, lows, highs):
        index, (low, high) = failure
        raise ValueError(
            f"{low_name} must be at most {high_name}; "
            f"got {low_name}={low} and {high_name}={high}{_place(index)}"
        )


def _first_failure(
    holds: Callable[..., Array], fmt: Format, *arrays: Array
) -> tuple[Shape, list[float]] | None:
    """The index and the rounded values where `holds` first fails. No array is copied whole."""
    blocks = np.nditer(
        arrays,
        ["buffered", "external_loop", "zerosize_ok"],
        op_dtypes=[fmt.compute] * len(arrays),
        order="C",
        casting="unsafe",
        buffersize=_BLOCK,
    )
    for _ in blocks:
        parts = [blocks[number] for number in range(len(arrays))]
        if not (valid := holds(*parts)).all():
            offset = int(valid.argmin())
            lengths = zip_longest(*(array.shape[::-1] for array in arrays), fillvalue=1)
            index = np.unravel_index(blocks.iterindex + offset, [*map(max, lengths)][::-1])
            return tuple(map(int, index)), [part[offset] for part in parts]
    return None


def _place(index: Shape) -> str:
    return f" at index {list(index)}" if index else ""
