"""A call on arrays, on the caller's thread. Any operand but the leading ones may be a number."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import overload

from numbact.core.dtypes import Format
from numbact.cpu.simd import map_elements
from numbact.elements import named_scalar
from numbact.jit.numbers import as_reals
from numbact.jit.overlap import extent, overlap, repeats_elements
from numbact.maths.primitives import primitive, scalar

Function = Callable[..., Any]


def by_types(choose: Function) -> Function:
    """A compiled function whose body `choose` picks from the types of its arguments."""

    def function(*arguments: Any) -> Any:
        raise NotImplementedError("this is for compiled code")

    function.__name__ = choose.__name__
    overload(function, strict=False, jit_options={"fastmath": False})(choose)
    return function


@scalar
def _broadcast(array: Any, shape: Any) -> Any:
    for axis in range(1, array.ndim + 1):
        if array.shape[-axis] != 1 and array.shape[-axis] != shape[-axis]:
            raise ValueError("grad and the parameters must broadcast to the result's shape")
    return np.broadcast_to(array, shape)


@by_types
def spread(operands: Any, shape: Any) -> Any:
    """The arrays among them broadcast, and the numbers as they are."""
    if not len(operands):
        return lambda operands, shape: ()
    if getattr(operands[0], "ndim", None) == 0:
        return lambda operands, shape: (operands[0][()],) + spread(operands[1:], shape)
    if isinstance(operands[0], types.Array):
        return lambda operands, shape: (
            (_broadcast(operands[0], shape),) + spread(operands[1:], shape)
        )
    return lambda operands, shape: operands[:1] + spread(operands[1:], shape)


@by_types
def at(operands: Any, index: Any) -> Any:
    if not len(operands):
        return lambda operands, index: ()
    if isinstance(operands[0], types.Array):
        return lambda operands, index: (operands[0][index],) + at(operands[1:], index)
    return lambda operands, index: operands[:1] + at(operands[1:], index)


@scalar
def _is_disturbed(array: Any, out: Any) -> bool:
    (start, end), (out_start, out_end) = extent(array), extent(out)
    is_same = (start, array.itemsize) == (out_start, out.itemsize) and array.strides == out.strides
    return start < out_end and out_start < end and not is_same


@by_types
def _any_disturbed(operands: Any, out: Any) -> Any:
    """Whether writing one element of `out` may change what another is computed from."""
    if not len(operands):
        return lambda operands, out: False
    if isinstance(operands[0], types.Array):
        return lambda operands, out: (
            _is_disturbed(operands[0], out) or _any_disturbed(operands[1:], out)
        )
    return lambda operands, out: _any_disturbed(operands[1:], out)


@by_types
def fresh(like: Any, zero: Any) -> Any:
    dtype = np.dtype(str(zero)).type
    return lambda like, zero: np.empty_like(like, dtype)


@primitive
def _pointers(_: Any, arrays: Any) -> Any:
    result = types.Tuple([types.CPointer(each.dtype) for each in arrays])

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        pairs = zip(arrays, cgutils.unpack_tuple(builder, values[0]), strict=True)
        data = [context.make_array(kind)(context, builder, value).data for kind, value in pairs]
        return context.make_tuple(builder, result, data)

    return result(arrays), generate


@cache
def call(
    element: Function, require: Callable[..., bool], real: Format, results: int, leading: int
) -> Function:
    """`run(inputs, values, out)`. The last `leading` inputs have the result's shape."""
    zero, nothing = map(real.dtype.type, (0.0, -0.0))
    name, first = f"{element.__name__}_{require.__name__}_{real.name}_{leading}", -leading

    def named(function: Function, part: str) -> Function:
        function.__name__ = function.__qualname__ = f"{name}_{part}"
        return function

    def by_index(outs: Any, inputs: Any, values: Any) -> None:
        for index in np.ndindex(outs[0].shape):
            parameters = as_reals(at(values, index), zero)
            result = element(*(as_reals(at(inputs, index), nothing) + (parameters,)))
            if results == 1:
                outs[0][index] = result
            else:
                outs[0][index], outs[-1][index] = result

    by_index = named_scalar(f"{name}_by_index", by_index)

    def densely(outs: Any, inputs: Any, values: Any) -> None:
        if inputs[0].shape != outs[0].shape:
            return by_index(outs, spread(inputs, outs[0].shape), values)
        parameters = as_reals(values, zero)
        map_elements(element, 0, outs[0].size, _pointers(outs), _pointers(inputs), parameters)
        return None

    def loosely(outs: Any, inputs: Any, values: Any) -> None:
        by_index(outs, spread(inputs, outs[0].shape), spread(values, outs[0].shape))

    @by_types
    def fill(outs: Any, inputs: Any, values: Any) -> Any:
        layouts = {
            (each.dtype, each.ndim, each.layout) if isinstance(each, types.Array) else None
            for each in (*outs, *inputs)
        }
        is_dense = len(layouts) == 1 and outs[0].layout != "A" and not _has_array(values)
        return named(densely, "densely") if is_dense else named(loosely, "loosely")

    def check_each(inputs: Any, values: Any) -> None:
        shape = inputs[first].shape
        spread_values = spread(values, shape)
        for index in np.ndindex(shape):
            require(as_reals(at(spread_values, index), zero))

    def check_once(inputs: Any, values: Any) -> None:
        require(as_reals(values, zero))

    @by_types
    def check_values(inputs: Any, values: Any) -> Any:
        return named(check_each, "each") if _has_array(values) else named(check_once, "once")

    def check(inputs: Any, values: Any) -> None:
        if inputs[-1].shape != inputs[first].shape:
            raise ValueError("b must have a's shape")
        check_values(inputs, values)

    def allocating(inputs: Any, values: Any) -> Any:
        check(inputs, values)
        like = inputs[first]
        outs = (fresh(like, zero),) if results == 1 else (fresh(like, zero), fresh(like, zero))
        fill(outs, inputs, values)
        return outs

    def writing(inputs: Any, values: Any, outs: Any) -> None:
        check(inputs, values)
        shape = inputs[first].shape
        if outs[0].shape != shape or outs[-1].shape != shape:
            raise ValueError("out must have the result's shape")
        if repeats_elements(outs[0]) or repeats_elements(outs[-1]):
            raise ValueError("out must have a place of its own for each element")
        operands = spread(inputs + values, shape)
        if _any_disturbed(operands, outs[0]) or _any_disturbed(operands, outs[-1]):
            staged = allocating(inputs, values)
            for index in np.ndindex(shape):
                outs[0][index], outs[-1][index] = staged[0][index], staged[-1][index]
        else:
            fill(outs, inputs, values)

    check, allocating, writing = (
        named_scalar(f"{name}_{each.__name__}", each) for each in (check, allocating, writing)
    )

    def one_fresh(inputs: Any, values: Any, out: None) -> Any:
        return allocating(inputs, values)[0]

    def two_fresh(inputs: Any, values: Any, out: None) -> Any:
        return allocating(inputs, values)

    def one_given(inputs: Any, values: Any, out: Any) -> Any:
        writing(inputs, values, (out,))
        return out

    def two_given(inputs: Any, values: Any, out: Any) -> Any:
        if overlap(out[0], out[1]):
            raise ValueError("out must be two arrays that do not overlap")
        writing(inputs, values, out)
        return out

    def run(inputs: Any, values: Any, out: Any) -> Any:
        bodies = (one_given, two_given) if is_given(out) else (one_fresh, two_fresh)
        return named(bodies[results - 1], "given" if is_given(out) else "fresh")

    return by_types(named(run, "run"))


def is_given(out: Any) -> bool:
    return not isinstance(out, types.NoneType | types.Omitted)


def _has_array(values: Any) -> bool:
    return any(isinstance(each, types.Array) for each in values)
