"""What the operations of row functions and of losses share: their variants for the tape."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol, Self

from numbact.core.dtypes import Array, Format, Shape
from numbact.core.operation import Operand, Operation, Options, Role

if TYPE_CHECKING:
    from numbact.core.definition import Composite


class Rows(Protocol):
    """What array code may do besides calling NumPy and numbact. Its values may be watched."""

    @property
    def axes(self) -> Shape:
        """Those of a row. Every operand has been shaped so that it broadcasts to x."""

    def sum(self, terms: Array) -> Array:
        """Over each row, whose axes keep a length of 1."""

    def constant(self, value: Any) -> Array:
        """The same numbers, through which no gradient flows."""


@dataclass(frozen=True, eq=False)
class CompositeOp(Operation):
    definition: Composite
    _: KW_ONLY
    # A forward for the tape gives what it saves as a last result, if anything. A backward takes
    # that first, gives 0 where grad is 0 throughout a row, and does not round its sums to 16 bits.
    is_for_tape: bool = False
    is_wide: bool = False  # nor does it round dx

    @cached_property
    def for_tape(self) -> Self:
        saved = (Operand("saved", Role.SAVED),) * self.is_backward
        return replace(
            self,
            operands=saved + self.operands,
            summed=tuple(position + 1 for position in self.summed),
            is_for_tape=True,
            origin=(self, "for_tape"),
        )

    @cached_property
    def by_kernel(self) -> list[int]:
        """The positions of the operands whose gradients the backward gives."""
        names = "x", *self.definition.learned
        return [position for position, each in enumerate(self.operands) if each.name in names]

    @cached_property
    def wide(self) -> Self:
        return replace(self, is_wide=True, origin=(self, "wide"))

    def result_format(self, fmt: Format, number: int, options: Options) -> Format:
        return fmt.computing if self.is_wide or (number and self.is_for_tape) else fmt

    def named(self, options: Options) -> dict[str, object]:
        return dict(zip(self.options, options, strict=True))

    def axes(self, ndim: int, options: Options) -> Shape:
        """The axes of a row, counted from the front and in order."""
        return ()

    def array_code(self, rows: Rows, operands: Mapping[str, Any], options: Options) -> Array:
        """The forward's result, though a reduced row keeps its axes."""
        return self.definition.array_code(rows, **operands)
