"""Calls with an axis, along which a parameter runs, or the input is halved."""

from functools import cache
from typing import Any

import numpy as np
from numba import types
from numba.cpython.unsafe.tuple import tuple_setitem

from numbact.core.definition import Activation
from numbact.core.dtypes import FLOAT64, Format
from numbact.elements import COMPUTED, named_scalar, partial_element
from numbact.jit.arrays import Function, at, by_types, fresh, is_given, spread
from numbact.jit.numbers import as_reals
from numbact.maths.primitives import compensated, scalar, two_sum


@scalar
def _along(weight: Any, x: Any, axis: int) -> Any:
    shape = x.shape
    for each in range(x.ndim):
        shape = tuple_setitem(shape, each, 1)
    if weight.size != 1:
        if not -x.ndim <= axis < x.ndim or weight.size != x.shape[axis]:
            raise ValueError("weight must have 1 element, or x's length along axis")
        shape = tuple_setitem(shape, axis % x.ndim, weight.size)
    return weight.copy().reshape(shape)


@by_types
def _aligned(weight: Any, x: Any, axis: Any) -> Any:
    if getattr(weight, "ndim", None) == 1:
        return lambda weight, x, axis: _along(weight, x, axis)
    return lambda weight, x, axis: weight


@cache
def along_axis(run: Function, activation: Activation, real: Format, is_backward: bool) -> Function:
    """`call(inputs, (weight,), out, axis)`, whose backward gives the weight's gradient too."""
    assert activation.partial is not None
    term = partial_element(activation.partial, COMPUTED, COMPUTED, FLOAT64)
    number, name = real.dtype.type, run.__name__
    nothing = number(-0.0)

    def sums(inputs: Any, weight: Any) -> Any:
        shape, totals = inputs[-1].shape, np.zeros((2, weight.size))
        places = np.broadcast_to(np.arange(weight.size).reshape(weight.shape), shape)
        operands = spread(inputs, shape)
        for index in np.ndindex(shape):
            place, addend = places[index], term(*as_reals(at(operands, index), nothing))
            totals[0, place], lost = two_sum(totals[0, place], addend)
            totals[1, place] += lost
        return np.array(
            [number(compensated(totals[0, i], totals[1, i])) for i in range(weight.size)]
        )

    sums = named_scalar(f"{name}_sums", sums)

    def of_numbers(inputs: Any, weight: Any, aligned: Any) -> Any:
        return number(term(*as_reals(inputs, nothing)))

    def of_a_number(inputs: Any, weight: Any, aligned: Any) -> Any:
        return sums(inputs, np.empty(1))[0]

    def of_an_array(inputs: Any, weight: Any, aligned: Any) -> Any:
        spread((aligned,), inputs[-1].shape)
        return sums(inputs, aligned).reshape(weight.shape)

    @by_types
    def gradient(inputs: Any, weight: Any, aligned: Any) -> Any:
        has_arrays = isinstance(inputs[-1], types.Array)
        body = (
            of_an_array
            if isinstance(weight, types.Array)
            else of_a_number
            if has_arrays
            else of_numbers
        )
        body.__qualname__ = f"{name}_{body.__name__}"
        return body

    def forward(inputs: Any, values: Any, out: Any, axis: int) -> Any:
        return run(inputs, (_aligned(values[0], inputs[-1], axis),), out)

    def backward(inputs: Any, values: Any, out: Any, axis: int) -> Any:
        aligned = _aligned(values[0], inputs[-1], axis)
        total = gradient(inputs, values[0], aligned)  # first, because out may be x or grad
        return run(inputs, (aligned,), out), total

    return named_scalar(f"{name}_along_axis", backward if is_backward else forward)


@scalar
def _second_and_first(x: Any, axis: int) -> Any:
    if not -x.ndim <= axis < x.ndim:
        raise ValueError("axis must be an axis of x")
    if x.shape[axis] % 2:
        raise ValueError("x must have an even length along axis")
    first, second = np.split(x, 2, axis)
    return second, first


@cache
def on_halves(run: Function, real: Format, is_backward: bool) -> Function:
    """`call(inputs, out, axis)`."""
    zero = real.dtype.type(0)

    def forward(inputs: Any, out: Any, axis: int) -> Any:
        return run(_second_and_first(inputs[0], axis), (), out)

    def backward_into(inputs: Any, out: Any, axis: int) -> Any:
        grad, x = inputs
        a, b = _second_and_first(x, axis)
        if out.shape != x.shape:
            raise ValueError("out must have the result's shape")
        run((grad, a, b), (), _second_and_first(out, axis))
        return out

    backward_into = named_scalar(f"{run.__name__}_into_halves", backward_into)

    def backward_given(inputs: Any, out: Any, axis: int) -> Any:
        return backward_into(inputs, out, axis)

    def backward_fresh(inputs: Any, out: Any, axis: int) -> Any:
        return backward_into(inputs, fresh(inputs[1], zero), axis)

    @by_types
    def call(inputs: Any, out: Any, axis: Any) -> Any:
        body = forward if not is_backward else backward_given if is_given(out) else backward_fresh
        body.__qualname__ = f"{run.__name__}_halves_{body.__name__}"
        return body

    return call
