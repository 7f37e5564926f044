"""A call on numbers, on the CPU or on a device."""

from collections.abc import Callable
from functools import cache
from typing import Any

from numba import types
from numba.core import cgutils

from numbact.dtypes import Format
from numbact.elements import named_scalar
from numbact.maths.primitives import is_device_code, primitive, scalar
from numbact.parameters import Parameter


@primitive
def as_reals(_: Any, values: Any, zero: Any) -> Any:
    """A tuple of numbers in the type of `zero`, with `zero` added to each."""
    result = types.Tuple([zero] * len(values))

    def generate(context: Any, builder: Any, _: Any, given: Any) -> Any:
        pairs = zip(cgutils.unpack_tuple(builder, given[0]), values, strict=True)
        reals = [context.cast(builder, value, kind, zero) for value, kind in pairs]
        return context.make_tuple(builder, result, [builder.fadd(each, given[1]) for each in reals])

    return result(values, zero), generate


@scalar
def _no_rules(values: Any) -> bool:
    return True


@cache
def requirement(
    label: str, parameters: tuple[Parameter, ...], unset: tuple[bool, ...]
) -> Callable[..., bool]:
    """`require(values)`, which raises ValueError. A device cannot, and there it returns False."""
    if not parameters:
        return _no_rules
    earlier, last = requirement(label, parameters[:-1], unset[:-1]), len(parameters) - 1
    parameter, is_unset = parameters[last], unset[last]
    holds, is_ordered = parameter.rule.holds, parameter.not_below_previous
    broken = f"{parameter.name} must be {parameter.rule.allowed}"
    misordered = f"{parameters[last - 1].name} must be at most {parameter.name}"

    def require(values: Any) -> bool:
        if not earlier(values):
            return False
        is_broken = not (is_unset or holds(values[last]))
        if not (is_broken or (is_ordered and values[last - 1] > values[last])):
            return True
        if is_device_code():
            return False
        if is_broken:
            raise ValueError(broken)
        raise ValueError(misordered)

    return named_scalar(f"{label}_require_{''.join(str(int(each)) for each in unset)}", require)


@cache
def call(
    element: Callable[..., Any], require: Callable[..., bool], real: Format, *_: int
) -> Callable[..., Any]:
    """`run(inputs, values, out)`."""
    # Adding 0.0 turns a parameter's -0.0 into 0.0, as a plan does. Adding -0.0 changes nothing.
    zero, nothing, nan = map(real.dtype.type, (0.0, -0.0, "nan"))

    def run(inputs: Any, values: Any, out: None) -> Any:
        parameters = as_reals(values, zero)
        addend = nothing if require(parameters) else nan
        return element(*(as_reals(inputs, addend) + (parameters,)))

    return named_scalar(f"{element.__name__}_{require.__name__}_{real.name}_numbers", run)
