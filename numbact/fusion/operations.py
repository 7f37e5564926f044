"""NumPy's functions on traced values. A result has the dtype that NumPy gives to samples."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import TypeVar

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from numbact.core.definition import CATALOGUE
from numbact.core.dtypes import BOOLEAN, FLOAT64, Format, dtype_like
from numbact.core.operation import Operand, Role
from numbact.core.parameters import Parameter, Rule
from numbact.cpu.plan_keys import LARGEST_INTEGER
from numbact.dispatch import run
from numbact.fusion import rare
from numbact.fusion.builder import (
    INTEGER,
    Given,
    cast,
    checked,
    constant,
    format_of,
    node,
    refuse_summed,
    require_broadcast,
    sample,
)
from numbact.fusion.graph import Axes, Check, Op
from numbact.fusion.refusals import refusal
from numbact.fusion.scalars import BITWISE, COMPARISONS, PREDICATES, UFUNCS
from numbact.fusion.symbols import Symbol
from numbact.maths.power import LARGEST_BY_PRODUCTS

Function = TypeVar("Function", bound=Callable[..., Given])
Axis = int | Sequence[int] | None

_LOGICAL: dict[np.ufunc, np.ufunc] = {
    np.logical_and: np.bitwise_and,
    np.logical_or: np.bitwise_or,
    np.logical_xor: np.bitwise_xor,
    np.logical_not: np.invert,
}
_AFFINE = np.add, np.subtract, np.multiply, np.divide, np.negative, np.positive


def implements(*keys: object) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        Symbol._operations.update(dict.fromkeys(keys, function))
        return function

    return register


def _refuse_options(name: str, **options: object) -> None:
    for key, value in options.items():
        if value is not None:
            raise refusal(f"{name} with {key}=")


def _promoted(value: object, fmt: Format) -> Symbol:
    """`cast`. Where NumPy would refuse a Python integer that does not fit, so does this."""
    if isinstance(value, Symbol) and value._weak is int and not fmt.is_float:
        limits = np.iinfo(fmt.dtype)
        low, high = max(limits.min, -LARGEST_INTEGER), min(limits.max, LARGEST_INTEGER)
        if value._node.op is Op.ARGUMENT:
            rule = Rule(f"from {low} to {high}", lambda n: (n >= low) & (n <= high))
            name = f"an integer that meets an array of {fmt.name}"
            operand = Operand(name, Role.PARAMETER, Parameter(name, rule))
            value._graph.checks.append(Check((operand,), (int(value._node.detail),), FLOAT64))
        elif fmt.name != "int64":
            raise refusal(f"a computed integer beside an array of {fmt.name}", "compute it outside")
    return cast(value, fmt)


def _is_weak(value: object) -> bool:
    return value._weak in (int, float) if isinstance(value, Symbol) else type(value) in (int, float)


def _compared(a: Given, b: Given) -> list[Symbol]:
    """Both in one format. NumPy first rounds one of Python's floats to a 16-bit array's type."""
    samples, typed = [sample(a), sample(b)], [format_of(v) for v in (a, b) if not _is_weak(v)]
    if not typed or (float in map(type, samples) and not typed[0].is_float):
        fmt = FLOAT64
    elif any(each.is_float for each in typed) or len(typed) == 2:
        fmt = format_of(np.add(*samples))
        if fmt.is_float and not any(each.is_float for each in typed):
            raise refusal("a comparison of uint64 with signed integers", "convert one of them")
    else:  # one of Python's integers need not fit the array's type
        numbers = [each for each in (a, b) if type(each) is int]
        fmt = typed[0] if typed[0].name == "uint64" else INTEGER
        limits = np.iinfo(fmt.dtype)
        if not all(limits.min <= each <= limits.max for each in numbers):
            fmt = FLOAT64
        elif fmt is not INTEGER:
            return [_promoted(each, fmt) for each in (a, b)]
    return [cast(each, fmt, rounds=_is_weak(each)) for each in (a, b)]


def _power(base: object, exponent: Given, fmt: Format) -> Symbol:
    x = _promoted(base, fmt)
    n = None if isinstance(exponent, Symbol) else float(exponent)
    is_small = n is not None and n.is_integer() and abs(n) <= LARGEST_BY_PRODUCTS
    if n == 0:
        return _filled(x, 1, fmt)
    if n is not None and is_small:
        if fmt.is_float:
            return node(Op.WHOLE_POWER, [x], fmt, int(n))
        return reduce(lambda a, b: node(np.multiply, [a, b], fmt), [x] * int(n), constant(1, fmt))
    if not fmt.is_float:
        raise refusal("this power of integers", "convert the base to floats")
    # NumPy takes a square root here too.
    return node(np.sqrt, [x], fmt) if n == 0.5 else node(np.power, [x, cast(exponent, fmt)], fmt)


@implements(np.ufunc)
def _ufunc(ufunc: np.ufunc, spelling: Callable[..., object], *operands: object) -> Symbol:
    """`spelling` is what the user wrote. An operator on Python's numbers gives such a number."""
    name = ufunc.__name__
    if ufunc not in UFUNCS and ufunc not in _LOGICAL:
        raise refusal("a matrix product" if ufunc is np.matmul else name)
    _check_sums(ufunc, [*map(checked, operands)])
    if ufunc in _LOGICAL:
        return node(_LOGICAL[ufunc], [cast(each, BOOLEAN) for each in operands], BOOLEAN)
    if ufunc in PREDICATES:
        fmt = format_of(operands[0])
        return node(ufunc, [cast(operands[0], fmt if fmt.is_float else FLOAT64)], BOOLEAN)
    samples = [*map(sample, operands)]
    kinds = {*map(type, samples)}
    is_weak = kinds <= {bool, int, float} and spelling is not ufunc
    if ufunc in COMPARISONS:
        result = node(ufunc, _compared(*operands), BOOLEAN)
        result._weak = bool if is_weak else None
        return result
    weak: type[float] | None = None
    if not is_weak:
        fmt = format_of(spelling(*samples))
    elif ufunc in BITWISE:
        if kinds != {bool}:
            raise refusal(f"{name} of Python's numbers")
        fmt, weak = BOOLEAN, bool
    else:
        is_whole = ufunc is not np.divide and float not in kinds
        is_whole &= ufunc is not np.power or (type(n := operands[1]) is int and n >= 0)
        fmt, weak = FLOAT64, int if is_whole else float
    if ufunc in rare.FUNCTIONS and (not fmt.is_float or (ufunc is np.nextafter and fmt.is_16_bit)):
        raise refusal(f"{name} of {fmt.name}", "convert its operands to float32 or float64")
    if ufunc is np.power:
        result = _power(operands[0], operands[1], fmt)
    else:
        result = node(ufunc, [_promoted(each, fmt) for each in operands], fmt)
    result._weak = weak
    return result


def _check_sums(ufunc: np.ufunc, operands: Sequence[object]) -> None:
    """A sum may be scaled or shifted by scalars."""
    symbols = [each for each in operands if isinstance(each, Symbol)]
    others = [each for each in symbols if not each._is_summed]
    is_affine = ufunc in _AFFINE and len(symbols) - len(others) == 1
    if not is_affine or any(each.ndim for each in others):
        refuse_summed(ufunc.__name__, operands)
    if ufunc is np.divide:
        refuse_summed("the reciprocal", operands[1:])


@implements("update")
def _update(target: Symbol, result: Symbol) -> Symbol:
    """`x += y`, which every name for x sees."""
    if not target.ndim:
        return result
    if target._node.op is Op.ARGUMENT:
        raise refusal("an update in place of an argument", "write x = x + y in place of x += y")
    if not np.can_cast(result.dtype, target.dtype, "same_kind"):
        raise refusal(f"an update of {target.dtype} by {result.dtype}", "NumPy refuses it too")
    require_broadcast("y of `x += y`", result, target)
    vars(target).update(vars(cast(result, target._fmt)))
    return target


@implements(np.copy)
def _copy(a: Symbol) -> Symbol:
    return node(Op.BROADCAST, [a], a._fmt)


@implements(np.astype)
def _astype(x: Symbol, dtype: DTypeLike, *, copy: bool = True) -> Symbol:
    fmt = format_of(np.empty(0, dtype_like(dtype)))
    if x._fmt.is_float and fmt.dtype.kind in "iu":
        raise refusal(f"astype from {x.dtype} to {fmt.name}")
    if not fmt.is_float:
        refuse_summed("astype", [x])
    return _copy(x) if x._fmt is fmt and copy else cast(x, fmt, rounds=True)


@implements(np.where)
def _where(condition: object, *choices: object) -> Symbol:
    if len(choices) != 2:
        raise refusal("np.where without its two choices")
    refuse_summed("np.where", [condition, *choices])
    fmt = format_of(np.where(True, *map(sample, choices)))
    return node(Op.WHERE, [cast(condition, BOOLEAN), *(_promoted(c, fmt) for c in choices)], fmt)


@implements(np.clip)
def _clip(a: object, a_min: object = None, a_max: object = None, **options: object) -> object:
    """Its slopes are those of `clamp`."""
    bounds = options.pop("min", a_min), options.pop("max", a_max)
    _refuse_options("np.clip", **options)
    refuse_summed("np.clip", [a, *bounds])
    fmt = format_of(np.clip(sample(a), *(b if b is None else sample(b) for b in bounds)))
    if fmt.dtype.kind in "iu":  # NumPy ignores a bound that no element can pass
        limits, (low, high) = np.iinfo(fmt.dtype), bounds
        low = None if type(low) is int and low <= limits.min else low
        bounds = low, None if type(high) is int and high >= limits.max else high
    x, low, high = (each if each is None else _promoted(each, fmt) for each in (a, *bounds))
    if fmt.is_float:
        for bound in (low, high):  # unlike clamp's, these may enlarge x
            x = _filled(bound, x, fmt) if bound is not None and bound.ndim else x
        return run(CATALOGUE["clamp"].forward, x, low, high, None)
    for ufunc, bound in ((np.maximum, low), (np.minimum, high)):
        x = x if x is None or bound is None else node(ufunc, [x, bound], fmt)
    return x if x is None else _copy(x)


def _filled(like: Symbol, value: object, fmt: Format) -> Symbol:
    """`np.where(like, value, value)`, which has the right shape, and which LLVM folds away."""
    refuse_summed("an array in the shape", [like])
    return node(Op.WHERE, [cast(like, BOOLEAN), *[cast(value, fmt, rounds=True)] * 2], fmt)


@implements(np.full_like)
def _full_like(a: Symbol, fill_value: object, dtype: DTypeLike | None = None) -> Symbol:
    fmt = format_of(np.ones_like(sample(a), dtype and dtype_like(dtype)))
    return _filled(
        a, _astype(fill_value, fmt.dtype) if isinstance(fill_value, Symbol) else fill_value, fmt
    )


implements(np.zeros_like)(lambda a, dtype=None: _full_like(a, 0, dtype))
implements(np.ones_like)(lambda a, dtype=None: _full_like(a, 1, dtype))
implements(np.shape)(lambda a: a.shape)
implements(np.ndim)(lambda a: a.ndim)


def _axes(a: Symbol, axis: Axis) -> Axes:
    if axis is None:
        return (1 << a.ndim) - 1
    listed: Sequence[Given] = axis if isinstance(axis, tuple | list) else [axis]
    numbers = [each.__index__() for each in listed]
    return sum(1 << a.ndim - 1 - each for each in normalize_axis_tuple(numbers, a.ndim))


@implements(np.size)
def _size(a: Symbol, axis: Axis = None) -> Symbol:
    """A number that is known when the kernel runs."""
    refuse_summed("the shape", [a])
    size = node(Op.SIZE, [a], FLOAT64, _axes(a, axis))
    size._rank, size._weak = 0, int
    return size


def summed(terms: Symbol, axes: Axes, keepdims: bool, *like: Symbol) -> Symbol:
    total = node(Op.SUM, [terms, *like], terms._fmt, axes)
    total._is_summed, total._dropped = True, 0 if keepdims else axes
    return total


def _reduction(function: Callable[..., object]) -> None:
    @implements(function)
    def reduce_along(
        a: Symbol,
        axis: Axis = None,
        dtype: DTypeLike | None = None,
        out: object = None,
        keepdims: bool = False,
        **rest: object,
    ) -> Symbol:
        _refuse_options(function.__name__, out=out, **rest)
        refuse_summed(f"the {function.__name__}", [a])
        a = a if dtype is None else _astype(a, dtype)
        fmt = format_of(function(sample(a), dtype=dtype and dtype_like(dtype)))
        if dtype is not None and not fmt.is_float and fmt.dtype.itemsize < 8:
            raise refusal(f"{function.__name__} with dtype={fmt.name}")
        total = summed(cast(a, fmt), _axes(a, axis), keepdims)
        if function is np.sum:
            return total
        if not fmt.is_float:
            raise refusal(f"mean with dtype={fmt.name}")
        return node(np.divide, [total, cast(_size(a, axis), fmt)], fmt)


_reduction(np.sum)
_reduction(np.mean)
