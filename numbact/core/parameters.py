"""The numeric parameters of activations, and the rules that their values must meet."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

import numpy as np

from numbact.codegen.symbolic import Value
from numbact.core.dtypes import Array, Format, Shape, converted, is_float
from numbact.maths.primitives import HALF, INFINITY, ONE, ZERO

_BLOCK = 1 << 14
_PLAIN = {float, int, bool, type(None), *(np.dtype(c).type for c in "efdbBhHiIlLqQ")}


@dataclass(frozen=True)
class Rule:
    allowed: str
    holds: Callable[[Any], Any]  # of an array in Python, and of a traced value


ANY = Rule("any number", lambda value: (value == value) | (value != value))
NOT_NAN = Rule("a number other than NaN", lambda value: value == value)
FINITE = Rule("finite", lambda value: abs(value) < INFINITY)
NONZERO = Rule("finite and not 0", lambda value: FINITE.holds(value) & (value != ZERO))
NONNEGATIVE = Rule("finite and at least 0", lambda value: FINITE.holds(value) & (value >= ZERO))
POSITIVE = Rule("finite and above 0", lambda value: FINITE.holds(value) & (value > ZERO))
UP_TO_ONE = Rule("from 0 to 1", lambda value: (value >= ZERO) & (value <= ONE))
UP_TO_HALF = Rule("from 0 to 0.5", lambda value: (value >= ZERO) & (value <= HALF))


@dataclass(frozen=True, eq=False)
class Parameter:
    name: str
    rule: Rule
    if_none: float | None = None  # what None stands for, if it is allowed; it may break the rule
    not_below_previous: bool = False
    neutral: float | None = None  # the value for which a row function has a simpler program
    # For tests and benchmarks, where the default is missing or does nothing.
    example: float | None = None
    # For the tape, as array code of (grad, x, *parameters): grad times the derivative of the value
    # with respect to this parameter, and the same for the slope, where that is not always 0.
    gradient: Callable[..., Array] | None = None
    slope_gradient: Callable[..., Array] | None = None
    # Whether gradcheck takes it for an input. Others have jumps, or narrow ranges.
    is_learned: bool = False

    def with_none_as_number(self) -> "Parameter":
        """With a rule that also allows the number that None stands for."""
        if (number := self.if_none) is None:
            return self
        rule = replace(self.rule, holds=lambda value: self.rule.holds(value) | (value == number))
        return replace(self, rule=rule)


def no_gradient(grad: Array, x: Array, *parameters: Array) -> Array:
    """For a parameter that only says where a jump is: 0, but NaN where x is."""
    return np.where(np.isnan(x), x, 0)


def are_plain(values: Sequence[object]) -> bool:
    """Whether all are scalars, which cannot change."""
    for each in values:  # a generator would take twice as long
        if type(each) not in _PLAIN and not (isinstance(each, np.generic) and is_float(each.dtype)):
            return False
    return True


def as_constant(value: Array | float | None, fmt: Format) -> float:
    """One number, rounded to the compute type."""
    number = float(converted(np.asarray(value), fmt.compute).item())
    return number if number == number else np.nan  # bfloat16 loops need a NaN without a payload


def requirements(
    parameters: Sequence[Parameter], values: Sequence[Value], to_check: Sequence[bool]
) -> list[tuple[Value, str]]:
    """The rules of the marked parameters for a kernel: conditions, and what their failure means."""
    found = []
    for position, (parameter, value) in enumerate(zip(parameters, values, strict=True)):
        if to_check[position]:
            rule = parameter.rule
            found.append((rule.holds(value), f"{parameter.name} must be {rule.allowed}"))
        if parameter.not_below_previous and (to_check[position - 1] or to_check[position]):
            message = f"{parameters[position - 1].name} must be at most {parameter.name}"
            found.append((values[position - 1] <= value, message))
    return found


def check_rules(
    parameters: Sequence[Parameter], arrays: Sequence[Array | None], fmt: Format
) -> None:
    """The same on the host, where the error can say which element is wrong. None is not checked.

    The rules hold for the values as they are once rounded to the compute type.
    """
    for position, (parameter, given) in enumerate(zip(parameters, arrays, strict=True)):
        if given is None:
            continue
        # Rounding may overflow, and a signalling NaN raises a flag wherever it goes.
        with np.errstate(all="ignore"):
            _check_rule(parameter, given, fmt)
            if parameter.not_below_previous and (lows := arrays[position - 1]) is not None:
                _check_order(parameters[position - 1].name, parameter.name, fmt, lows, given)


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
