"""The numeric parameters of activations, and the rules that their values must meet."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from numbact.dtypes import FORMATS, Array, Format, Shape
from numbact.operands import check_broadcast, real_array

_PLAIN = {float, int, bool, type(None), *FORMATS, *(np.dtype(c).type for c in "bBhHiIlLqQ")}


@dataclass(frozen=True)
class Rule:
    allowed: str
    holds: Callable[[Array], Array]


ANY = Rule("any number", lambda value: np.ones_like(value, bool))
NOT_NAN = Rule("other than NaN", lambda value: ~np.isnan(value))
FINITE = Rule("finite", np.isfinite)
NONZERO = Rule("finite and not 0", lambda value: np.isfinite(value) & (value != 0))
NONNEGATIVE = Rule("finite and at least 0", lambda value: np.isfinite(value) & (value >= 0))


@dataclass(frozen=True, eq=False)
class Parameter:
    name: str
    rule: Rule
    if_none: float | None = None  # what None stands for, where None is allowed
    not_below_previous: bool = False
    # For tests and benchmarks, where the default is missing or does nothing.
    example: float | None = None


def are_plain(values: Sequence[object]) -> bool:
    """Whether all are scalars that cannot change, and can therefore be keys of cached work."""
    return _PLAIN.issuperset(map(type, values))


def checked(
    parameters: tuple[Parameter, ...], values: Sequence[object], form: Format, shape: Shape
) -> Sequence[Array]:
    """Copies of the values, rounded to the compute type, that meet their rules and fit `shape`."""
    if are_plain(values):
        return _checked_plain(parameters, form, *values)
    return _checked(parameters, values, form, shape)


@lru_cache(128, typed=True)
def _checked_plain(
    parameters: tuple[Parameter, ...], form: Format, *values: object
) -> Sequence[Array]:
    return _checked(parameters, values, form, ())


def _checked(
    parameters: tuple[Parameter, ...], values: Sequence[object], form: Format, shape: Shape
) -> Sequence[Array]:
    results: list[Array] = []
    # Rounding may overflow, and a signalling NaN raises a flag wherever it goes.
    with np.errstate(all="ignore"):
        for position, (parameter, value) in enumerate(zip(parameters, values, strict=True)):
            results.append(_rounded(parameter, value, form, shape))
            if parameter.not_below_previous:
                _check_order(parameters[position - 1].name, parameter.name, *results[-2:])
    return results


def _rounded(parameter: Parameter, value: object, form: Format, shape: Shape) -> Array:
    given = real_array(parameter.name, parameter.if_none if value is None else value)
    check_broadcast(parameter.name, given, shape)
    rounded = given.astype(form.compute)
    rounded += 0  # -0.0 equals 0.0 as a key of cached work, so it must give the same results
    valid = parameter.rule.holds(rounded)
    if valid.all():
        return rounded
    first = np.unravel_index(np.argmin(valid), given.shape)
    got = f"{given[first]}{_place(first)}"
    if parameter.rule.holds(np.asarray(given[first], np.float64)):
        got += f", which is {rounded[first]} in {form.compute}"
    raise ValueError(f"{parameter.name} must be {parameter.rule.allowed}; got {got}")


def _check_order(low_name: str, high_name: str, low: Array, high: Array) -> None:
    reversed_ = low > high
    if reversed_.any():
        first = np.unravel_index(np.argmax(reversed_), reversed_.shape)
        low, high = np.broadcast_arrays(low, high)
        raise ValueError(
            f"{low_name} must be at most {high_name}; "
            f"got {low_name}={low[first]} and {high_name}={high[first]}{_place(first)}"
        )


def _place(index: tuple[np.intp, ...]) -> str:
    return f" at index {[int(position) for position in index]}" if index else ""
