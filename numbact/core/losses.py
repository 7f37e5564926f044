"""Operations of losses: a loss for each element or each row, and their sum or mean."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from numbact.codegen.symbolic import Value, select
from numbact.core.composite import CompositeOp, Rows
from numbact.core.dtypes import FLOAT64, Array, Format, Shape
from numbact.core.maps import Cost, Map, Point
from numbact.core.operation import Change, Operand, Options, Role
from numbact.core.target import Target
from numbact.core.views import Input, View
from numbact.maths.primitives import mul

if TYPE_CHECKING:
    from numbact.core.definition import ElementLoss

Reduction = Literal["mean", "sum", "none"]
# A plan's key takes integers as options, and no strings.
NONE, SUM, MEAN = range(3)
_CODES = {"mean": MEAN, "sum": SUM, "none": NONE}


def reduction_code(reduction: str) -> int:
    try:
        return _CODES[reduction]
    except (KeyError, TypeError):
        allowed = ", ".join(map(repr, _CODES))
        raise ValueError(f"reduction must be one of {allowed}; got {reduction!r}") from None


def wide_operand(name: str) -> Operand:
    return Operand(name, Role.FREE, fmt=FLOAT64)


def _over(value: Value, count: Value) -> Value:
    return select(count == 0, 0, value / count)


_DIVIDED = Map(
    "mean",
    "mean",
    (*map(wide_operand, ("total", "count", "scale")),),
    lambda total, count, scale: [_over(total, mul(count, scale))],
)
_SHARE = Map(
    "mean",
    "share_of_grad",
    (*map(wide_operand, ("grad", "factor", "count")),),
    lambda grad, factor, count: [select(factor == 0, 0, _over(mul(grad, factor), count))],
)


@cache
def _scaled_sum(terms: Map, real: Format) -> Map:
    """Takes a power of two, and then the operands of `terms`."""

    def compute(scale: Value, *values: Value) -> list[Value]:
        (term,) = terms.apply_or_nan(values, [True] * len(terms.parameters))
        return [mul(term, scale)]

    operands = Operand("scale", Role.FREE), *terms.operands
    return Map(
        terms.name, f"{terms.label}_sum", operands, compute, outs=0, cost=terms.cost, terms=(real,)
    )


@dataclass(frozen=True, eq=False)
class LossOp(CompositeOp):
    """Its last option is the reduction."""

    def change(self, shape: Shape, options: Options) -> Change:
        axes = self.axes(len(shape), options)
        axes = axes if options[-1] == NONE else tuple(range(len(shape)))
        return Change(axes, axes)

    def result_format(self, fmt: Format, number: int, options: Options) -> Format:
        is_total = options[-1] != NONE and not self.is_backward
        return fmt.computing if is_total else super().result_format(fmt, number, options)

    def term_weights(self, operands: Mapping[str, Any], options: Options) -> Any:
        """What each loss adds to the divisor of the mean, as array code. It may be one number."""
        return 1.0

    def array_code(self, rows: Rows, operands: Mapping[str, Any], options: Options) -> Array:
        losses = self.losses(rows, operands, options)
        if options[-1] == NONE:
            return losses
        total: Array = losses.sum()
        if options[-1] == SUM:
            return total
        weights = self.term_weights(operands, options)
        if isinstance(weights, float):
            return total / max(losses.size, 1)
        count = weights.sum().astype(total.dtype)
        mean: Array = total / np.where(count == 0, np.inf, count)
        return mean

    def losses(self, rows: Rows, operands: Mapping[str, Any], options: Options) -> Array:
        return self.definition.array_code(rows, **operands)


def reduce_losses(
    target: Target,
    terms: Map,
    fmt: Format,
    inputs: Sequence[Input],
    domain: View,
    count: Input,
    out: View,
) -> None:
    """`out` gets the sum of a Map's result over `count`, and 0 if that is 0."""
    # The total is a float64, so float64 terms are scaled, or it could overflow before their mean.
    is_mean = fmt is FLOAT64 and count != 1.0
    scale = 2.0 ** -domain.size.bit_length() if is_mean else 1.0
    total = target.empty((), FLOAT64.dtype)
    target.map(_scaled_sum(terms, fmt.computing), fmt, [scale, *inputs], [], [total], domain)
    target.map(_DIVIDED, FLOAT64, [total, count, scale], [out])


def share_of_grad(target: Target, real: Format, grad: Input, factor: Input, count: Input) -> View:
    """grad·factor/count, and 0 where the factor or the count is 0."""
    shape = np.broadcast_shapes(*(getattr(each, "shape", ()) for each in (grad, factor)))
    share = target.empty(shape, real.dtype)
    target.map(_SHARE, FLOAT64, [grad, factor, count], [share])
    return share


@dataclass(frozen=True, eq=False)
class ElementLossOp(LossOp):
    definition: ElementLoss

    @cached_property
    def map(self) -> Map:
        """The losses themselves, or their backward."""
        operands = tuple(each for each in self.operands if each.role is not Role.SAVED)
        scalar = self.definition.backward_value if self.is_backward else self.definition.value
        own = Map(
            self.name,
            self.label,
            operands,
            lambda *values: [scalar(*values)],
            cost=Cost.HEAVY,
            allows_low_precision=not self.is_backward,  # the backward's two terms may cancel
            pullbacks=() if self.is_backward else (self._pullback,),
        )
        return own.sparing if self.is_for_tape and self.is_backward else own

    def _pullback(self, at: Point, g: Array, positions: Sequence[int]) -> list[Array]:
        """For `fuse`."""
        parts = self.definition.gradients(g, *(at[n] for n in range(len(self.operands))))
        return [parts[n] for n in positions]

    def launch(
        self,
        target: Target,
        fmt: Format,
        inputs: Sequence[Input | None],
        results: Sequence[View],
        options: Options,
    ) -> None:
        given, x = [each for each in inputs if each is not None], inputs[self.lead]
        assert isinstance(x, View)
        count = float(x.size) if options[-1] == MEAN else 1.0
        if self.is_backward and options[-1] == MEAN:
            given[0] = share_of_grad(target, fmt.computing, given[0], 1.0, count)
        if self.is_backward or options[-1] == NONE:
            self.map.launch(target, fmt, given, results, ())
            return
        first = len(given) - len(self.parameters)
        target.check(self.operands[first:], fmt, given[first:])
        reduce_losses(target, self.map, fmt, given, x, count, results[0])
