"""A call on numbers, on the CPU or on a device."""

from collections.abc import Callable
from functools import cache
from typing import Any

from numba import types
from numba.core import cgutils

from numbact.core.dtypes import Format
from numbact.elements import named_scalar
from numbact.maths.primitives import primitive


@primitive
def as_reals(_: Any, values: Any, zero: Any) -> Any:
    """A tuple of numbers in the type of `zero`, with `zero` added to each."""
    result = types.Tuple([zero] * len(values))

    def generate(context: Any, builder: Any, _: Any, given: Any) -> Any:
        pairs = zip(cgutils.unpack_tuple(builder, given[0]), values, strict=True)
        reals = [context.cast(builder, value, kind, zero) for value, kind in pairs]
        return context.make_tuple(builder, result, [builder.fadd(each, given[1]) for each in reals])

    return result(values, zero), generate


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
