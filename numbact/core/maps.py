"""Elementwise operations, and the two ways in which one can take an axis."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

from numbact.codegen.symbolic import F64, Value, as_value, is_device_code, select
from numbact.core.dtypes import Array, Format, Shape
from numbact.core.operands import Shaped, along_axis, check_broadcast, checked_axis, checked_integer
from numbact.core.operation import GRAD, Change, Operand, Operation, Options, X
from numbact.core.parameters import requirements
from numbact.core.views import Input, View
from numbact.maths.conversions import is_zero
from numbact.maths.low_precision import low_precision
from numbact.maths.near_zero import NearZero

if TYPE_CHECKING:
    from numbact.core.target import Target


class Cost(IntEnum):
    """The work in one element, which decides when threads and 16-bit tables pay."""

    SLIGHT = 0  # memory is the limit
    EXPONENTIAL = 1  # one of those and a division, or the like
    HEAVY = 2
    COMPOUND = 3  # several such functions


def wide(value: Value) -> Value:
    """See `Map.terms`."""
    return value if is_device_code() else value.to(F64)


class Point(Protocol):
    """The operands at which the tape differentiates a Map."""

    def __getitem__(self, position: int) -> Array:
        """An operand in the compute type, as a kernel sees it, so that rules agree at a kink."""

    def run(self, operation: Map, *arrays: Array) -> tuple[Array, ...]:
        """The results of a Map that takes these arrays, and then the same parameters."""


# (point, the gradient of one result, positions) -> the gradient of the operand at each position.
# It is array code that the tape can follow, which gives the higher orders. None stands for 0.
Pullback = Callable[[Point, Array, Sequence[int]], Sequence[Array | None]]


@dataclass(frozen=True, eq=False)
class Map(Operation):
    """N operands to M results, element by element."""

    # Scalar code to be traced: from a number for each operand, to one for each of `outs`, and then
    # a term for each result that is a sum.
    compute: Callable[..., Sequence[Value]]
    _: KW_ONLY
    cost: Cost = Cost.SLIGHT
    # The format of each sum's terms. None is for `wide` ones: float64 on the host, and the compute
    # type on a device, where float64 may be very slow.
    terms: tuple[Format | None, ...] = ()
    pullbacks: tuple[Pullback, ...] = ()  # for each result
    by_kernel: tuple[int, ...] = ()  # the operands whose gradient is a backward kernel's result
    spares_zeros: bool = False  # see `sparing`
    allows_low_precision: bool = False  # see `for_format`
    has_tails: bool = False  # whether it has a `tail_product`
    near_zero: NearZero | None = None  # the rule by which it has a stand-in for a tiny x

    @property
    def is_elementwise(self) -> bool:
        return not self.owners

    def check_shape(self, operand: Operand, value: Shaped, shape: Shape, options: Options) -> None:
        check_broadcast(operand.name, value, shape, self.operands[self.lead].name)

    @cached_property
    def unsummed(self) -> Map:
        """The same without the summed results."""
        return replace(self, summed=(), terms=(), origin=(self, "unsummed"))

    @cached_property
    def sparing(self) -> Map:
        """A backward for the tape: it gives 0 where grad is 0, even if the slope is inf or NaN."""

        def compute(grad: Value, *values: Value) -> Sequence[Value]:
            return [select(is_zero(grad), 0, each) for each in self.compute(grad, *values)]

        if self.spares_zeros:
            return self
        return replace(self, compute=compute, spares_zeros=True, origin=(self, "sparing"))

    @cached_property
    def _in_low_precision(self) -> Map:
        def compute(*values: Value) -> Sequence[Value]:
            with low_precision():
                return self.compute(*values)

        return replace(self, compute=compute, origin=(self, "_in_low_precision"))

    def for_format(self, fmt: Format) -> Map:
        """What runs for results of that format.

        Sums keep all the digits of their terms. So do fused functions, whose later steps may
        magnify an error.
        """
        is_cheaper = fmt.is_16_bit and self.allows_low_precision and not self.terms
        return self._in_low_precision if is_cheaper else self

    def apply(self, values: Sequence[Value]) -> list[Value]:
        """`compute`, as every kernel runs it."""
        # Adding 0 turns a parameter's -0.0 into 0.0, so that equal parameters give equal bits.
        pairs = zip(self.operands, values, strict=True)
        results = self.compute(*(value + 0 if each.parameter else value for each, value in pairs))
        return [
            result if isinstance(result, Value) else as_value(result, values[0].type)
            for result in results[: self.outs + len(self.terms)]
        ]

    def apply_or_nan(self, values: Sequence[Value], to_check: Sequence[bool]) -> list[Value]:
        """For code that cannot raise: NaN where one of the marked parameters breaks its rule."""
        lenient = [parameter.with_none_as_number() for parameter in self.parameters]
        results = self.apply(values)
        for is_met, _ in requirements(lenient, values[len(values) - len(lenient) :], to_check):
            results = [select(is_met, result, math.nan) for result in results]
        return results

    def launch(
        self,
        target: Target,
        fmt: Format,
        inputs: Sequence[Input | None],
        results: Sequence[View],
        options: Options,
    ) -> None:
        given, outs = [each for each in inputs if each is not None], results[: self.outs]
        sums = [
            out.reshape(getattr(given[position], "shape", ()))
            for position, out in zip(self.summed, results[self.outs :], strict=True)
        ]
        first, x = len(given) - len(self.parameters), given[self.lead]
        assert isinstance(x, View)
        target.check(self.operands[first:], fmt, given[first:])
        target.map(self.for_format(fmt), fmt, given, outs, sums, x)


@dataclass(frozen=True, eq=False)
class Aligned(Operation):
    """A Map whose last operand, if it is a vector, runs along an axis of x."""

    map: Map

    @classmethod
    def around(cls, inner: Map, origin: tuple[object, str]) -> Aligned:
        names, summed = (inner.name, inner.label), inner.summed
        return cls(*names, inner.operands, inner, origin=origin, options=("axis",), summed=summed)

    @property
    def is_elementwise(self) -> bool:
        return self.map.is_elementwise

    def check_shape(self, operand: Operand, value: Shaped, shape: Shape, options: Options) -> None:
        self.map.check_shape(operand, value, shape, options)

    def arranged(self, operands: list[View | None], options: Options) -> list[View | None]:
        x, weight, axis = operands[self.lead], operands[-1], checked_integer("axis", options[0])
        assert x is not None
        assert weight is not None
        return [*operands[:-1], along_axis(weight, x, axis)]

    def launch(
        self,
        target: Target,
        fmt: Format,
        inputs: Sequence[Input | None],
        results: Sequence[View],
        options: Options,
    ) -> None:
        self.map.launch(target, fmt, inputs, results, ())


@dataclass(frozen=True, eq=False)
class Halved(Operation):
    """A Map of (a, b), where b is the first half of x along an axis, and a the second.

    The backward's two results are the halves of one array in the same way.
    """

    map: Map

    @classmethod
    def around(cls, inner: Map, origin: tuple[object, str]) -> Halved:
        operands = (GRAD, X) if inner.is_backward else (X,)
        return cls(inner.name, inner.label, operands, inner, origin=origin, options=("axis",))

    @cached_property
    def sparing(self) -> Halved:
        return replace(self, map=self.map.sparing, origin=(self, "sparing"))

    def change(self, shape: Shape, options: Options) -> Change:
        (axis,), position = options, checked_axis(options[0], len(shape))
        if shape[position] % 2:
            raise ValueError(f"x must have an even length along axis {axis}; got shape {shape}")
        return Change(halved=(position,))

    def launch(
        self,
        target: Target,
        fmt: Format,
        inputs: Sequence[Input | None],
        results: Sequence[View],
        options: Options,
    ) -> None:
        *grad, x = inputs
        assert isinstance(x, View)
        (axis,) = self.change(x.shape, options).halved
        outs = results[0].halves(axis)[::-1] if grad else results
        self.map.launch(target, fmt, [*grad, *x.halves(axis)[::-1]], outs, ())
