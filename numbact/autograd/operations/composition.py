"""Functions that the tape differentiates through a formula in its other operations."""

from collections.abc import Callable
from functools import cache, partial
from inspect import Parameter, Signature

import numpy as np

from numbact.autograd.rules import cast, is_16_bit, refuse, signature, widened, with_value
from numbact.autograd.trace import current, implements, plain
from numbact.autograd.trees import leaves, map_leaves, with_leaves
from numbact.autograd.types import Like
from numbact.core.dtypes import DType

Function = Callable[..., Like]


@cache
def _signature(function: Function) -> Signature | None:
    """None for a ufunc, its methods, and NumPy's functions in C that have none."""
    try:
        return (
            None
            if isinstance(getattr(function, "__self__", function), np.ufunc)
            else signature(function)
        )
    except ValueError:
        return None


def _by_name(function: Function, arguments: Like, keywords: Like) -> tuple[Like, Like]:
    """With the optional arguments as keywords, so that a formula cannot take one for another."""
    if (own := _signature(function)) is None:
        return arguments, keywords
    given = own.bind(*arguments, **keywords).arguments
    required = [
        name
        for name in given
        if own.parameters[name].default is Parameter.empty
        and own.parameters[name].kind is not Parameter.VAR_KEYWORD
    ]
    extra = [
        given.pop(name) for name in [*given] if own.parameters[name].kind is Parameter.VAR_KEYWORD
    ]
    return tuple(given.pop(name) for name in required), given | (extra[0] if extra else {})


def _dtypes(function: Function, arguments: Like, keywords: Like, narrow: DType) -> list[DType]:
    """Those of NumPy's results for 16-bit arguments, which `np.linalg` refuses."""
    try:
        result = function(*map_leaves(plain, arguments), **map_leaves(plain, keywords))
    except TypeError:
        return [narrow] * 2
    return [each.dtype for each in leaves(result)]


def by_formula(function: Function, formula: Function, *arguments: Like, **keywords: Like) -> Like:
    """NumPy checks the arguments and gives the value. 16-bit values are computed in float32."""
    name = function.__name__
    given: tuple[Like, Like] = _by_name(function, arguments, keywords)
    refuse(name, out=given[1].pop("out", None))
    parts = [each for each in leaves(given) if not isinstance(each, type)]
    narrow = next((each.dtype for each in parts if is_16_bit(each)), None)
    arguments, keywords = map_leaves(
        lambda v: v if isinstance(v, type) else widened(current(v)), given
    )
    exact = function(*map_leaves(plain, arguments), **map_leaves(plain, keywords))
    for own, wide in zip(leaves(given), leaves((arguments, keywords)), strict=True):
        if plain(wide) is exact and exact.shape:  # NumPy has returned its argument
            return own
    try:
        signature(formula).bind(*arguments, **keywords)
    except TypeError as error:
        raise TypeError(
            f"the tape cannot differentiate {name} with these arguments: {error}"
        ) from None
    with np.errstate(all="ignore"):
        formulas = formula(*arguments, **keywords)
        dtypes = _dtypes(function, *given, narrow) if narrow else [y.dtype for y in leaves(exact)]
    results = [
        cast(with_value(own if np.shape(own) == y.shape else own.reshape(y.shape), y), dtype)
        for own, y, dtype in zip(leaves(formulas), leaves(exact), dtypes, strict=False)
    ]
    return with_leaves(exact, results)


def composed(*functions: Function) -> Callable[[Function], Function]:
    """Register a formula that takes NumPy's arguments, and equals its result but for rounding."""

    def register(formula: Function) -> Function:
        for function in functions:
            implements(function)(partial(by_formula, function, formula))
        return formula

    return register
