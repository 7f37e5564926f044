"""Calls of gated functions."""

from collections.abc import Mapping
from typing import Any, NamedTuple, cast

import numpy as np

from numbact.core.definition import Gate
from numbact.core.dtypes import Array, Format
from numbact.core.operands import checked_axis, format_of
from numbact.cpu.gated import plan_for, split_plan
from numbact.dispatch.targets import call_for, operand, submit

_ndarray, _empty = np.ndarray, np.empty


def _are_dense_twins(a: Any, b: Any) -> bool:
    return (
        type(a) is _ndarray is type(b)
        and a.flags.c_contiguous
        and b.flags.c_contiguous
        and a.shape == b.shape != ()
    )


def forward(gate: Gate, a: Any, b: Any, out: Any) -> Array:
    is_common = out is None and _are_dense_twins(a, b) and a.dtype == b.dtype
    if is_common and (plan := plan_for(gate.activation, None, a.dtype)):
        result: Array = _empty(a.shape, a.dtype)
        plan.run(a.size, result, a, b, a, a)
    else:
        result = GatedRequest(gate, None, a, b, out).submit()
    return result


def backward(gate: Gate, grad: Any, a: Any, b: Any, out: Any) -> tuple[Array, Array]:
    is_common = out is None and _are_dense_twins(a, b) and _are_dense_twins(a, grad)
    if (
        is_common
        and a.dtype == b.dtype
        and (plan := plan_for(gate.activation, grad.dtype, a.dtype))
    ):
        da, db = _empty(a.shape, a.dtype), _empty(a.shape, a.dtype)
        plan.run(a.size, da, db, grad, a, b)
    else:
        da, db = GatedRequest(gate, operand("grad", grad), a, b, out).submit()
    return da, db


def split(gate: Gate, grad: Any, x: Any, axis: Any, out: Any) -> Array:
    """Without `grad` it is the forward."""
    is_common = out is None and type(axis) is int and type(x) is _ndarray and x.flags.c_contiguous
    if is_common and (
        found := split_plan(gate.activation, grad is not None, x.shape, x.dtype, axis)
    ):
        plan, shape, second = found
        if grad is None:
            result = _empty(shape, x.dtype)
            plan.run(result.size, result, x.ravel()[second:], x, x, x)
            return result
        if (
            type(grad) is _ndarray
            and grad.flags.c_contiguous
            and (grad.shape, grad.dtype) == (shape, x.dtype)
        ):
            result = _empty(x.shape, x.dtype)
            plan.run(grad.size, result.ravel()[second:], result, grad, x.ravel()[second:], x)
            return result
    return cast(Array, SplitRequest(gate, grad, x, axis, out).submit())


def format_of_pair(a: Any, b: Any) -> Format:
    if format_of(a) is not format_of(b):
        raise TypeError(f"b must have a's dtype, {a.dtype}; got {b.dtype}")
    if a.shape != b.shape:
        raise ValueError(f"b must have a's shape, {a.shape}; got shape {b.shape}")
    return format_of(a)


class GatedRequest(NamedTuple):
    """Without `grad` it is the forward."""

    gate: Gate
    grad: Any
    a: Any
    b: Any
    out: Any

    def submit(self) -> Any:
        return submit(self, self.a, self.b, self.grad, *self._outs().values())

    def operands(self) -> dict[str, Any]:
        return {"a": self.a, "b": self.b, "grad": self.grad}

    def with_operands(self, operands: Mapping[str, Any]) -> "GatedRequest":
        return self._replace(**operands)

    def _outs(self) -> dict[str, Any]:
        if self.grad is None:
            return {"out": self.out}
        pair = (None, None) if self.out is None else self.out
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            got = type(pair).__name__ + (
                f" of {len(pair)}" if isinstance(pair, tuple | list) else ""
            )
            raise TypeError(f"out must be a pair of arrays, for da and db, or None; got {got}")
        return {"out[0]": pair[0], "out[1]": pair[1]}

    def run(self) -> Any:
        outs = self._outs()
        call = call_for(self.a, self.b, self.grad, *outs.values())
        a, b = call.array("a", self.a), call.array("b", self.b)
        fmt = format_of_pair(a, b)
        grad = None if self.grad is None else call.grad(self.grad, a.shape, fmt.compute)
        given = {n: call.out(o, a.shape, fmt.dtype, n) for n, o in outs.items() if o is not None}
        if len(given) == 2 and call.overlap(*given.values()):
            raise ValueError("out must be two arrays that do not overlap; got two that do")
        with call:
            results = [given[n] if n in given else call.empty(a, fmt.dtype) for n in outs]
            call.gated(self.gate.activation, fmt, grad, a, b, *results)
        returned = tuple(map(call.returned, results, outs.values()))
        return returned[0] if grad is None else returned


def half_of(x: Any, axis: Any) -> tuple[int, int]:
    """(the axis counted from the front, half of x's length along it)."""
    position = checked_axis(axis, x.ndim)
    if x.shape[position] % 2:
        raise ValueError(f"x must have an even length along axis {axis}; got shape {x.shape}")
    return position, x.shape[position] // 2


class SplitRequest(NamedTuple):
    """A gated call whose b and a are the first and the second half of x."""

    gate: Gate
    grad: Any
    x: Any
    axis: Any
    out: Any

    def submit(self) -> Any:
        return submit(self, self.x, self.grad, self.out)

    def operands(self) -> dict[str, Any]:
        return {"x": self.x, "grad": self.grad}

    def with_operands(self, operands: Mapping[str, Any]) -> "SplitRequest":
        return self._replace(**operands)

    def run(self) -> Any:
        call = call_for(self.x, self.grad, self.out)
        x = call.array("x", self.x)
        fmt, (axis, half) = format_of(x), half_of(x, self.axis)

        def second_and_first(array: Any) -> list[Any]:
            return [call.part(array, axis, start, half) for start in (half, 0)]

        a, b = second_and_first(x)
        grad = None if self.grad is None else call.grad(self.grad, a.shape, fmt.compute)
        shape = a.shape if grad is None else x.shape
        result = None if self.out is None else call.out(self.out, shape, fmt.dtype)
        with call:
            result = call.empty(x, fmt.dtype, shape) if result is None else result
            outs = [result] if grad is None else second_and_first(result)
            call.gated(self.gate.activation, fmt, grad, a, b, *outs)
        return call.returned(result, self.out)
