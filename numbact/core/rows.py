"""Operations on whole rows: their axes and operands, and the choice of a program."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from numbact.codegen.symbolic import Value, select
from numbact.core.composite import CompositeOp
from numbact.core.dtypes import Format, Shape, own_format
from numbact.core.layout import with_ones
from numbact.core.operands import Shaped, checked_axis
from numbact.core.operation import Change, Operand, Options, Role
from numbact.core.row_program import Binding, Extent, Formula, Pass, Port, RowProgram, Scope, max_of
from numbact.core.target import COPY, Target
from numbact.core.views import Input, View

if TYPE_CHECKING:
    from numbact.core.definition import RowFunction


class Variant(NamedTuple):
    """What a function's programs may differ by."""

    is_backward: bool
    given: frozenset[str]  # the operands, but for those that are None or neutral
    is_16_bit: bool  # float32 then has digits to spare
    has_saved: bool = False  # a backward is given the statistics that its forward saves


@dataclass(frozen=True, eq=False)
class RowOp(CompositeOp):
    definition: RowFunction

    def axes(self, ndim: int, options: Options) -> Shape:
        axis, dim, *_ = options
        if dim is not None:  # a container would have translated it
            raise TypeError(f"dim is for xarray's named dimensions; got {dim!r}: use axis")
        if axis is None:
            return tuple(range(ndim))
        if not isinstance(axis, tuple | int | np.integer) or isinstance(axis, bool):
            raise TypeError(f"axis must be an integer, a tuple of integers or None; got {axis!r}")
        if ndim == 0 and axis in (0, -1):  # a number is a row of one, as for NumPy's sum
            return ()
        axes = [checked_axis(each, ndim) for each in (axis if isinstance(axis, tuple) else [axis])]
        if len(set(axes)) < len(axes):
            raise ValueError(f"axis must name each axis at most once; got {axis}")
        return tuple(sorted(axes))

    def change(self, shape: Shape, options: Options) -> Change:
        axes, keepdims = self.axes(len(shape), options), self.named(options).get("keepdims", False)
        if not isinstance(keepdims, int | np.bool_):
            raise TypeError(f"keepdims must be True or False; got {keepdims!r}")
        return Change(axes, () if keepdims else axes) if self.definition.reduces else Change()

    def lacking(self, operand: Operand, ndim: int, shape: Shape, options: Options) -> Shape:
        if operand.role is not Role.COLUMN:
            return super().lacking(operand, ndim, shape, options)
        axes = self.axes(len(shape), options)
        return tuple(axis for axis in range(len(shape)) if axis not in axes)

    def check_shape(self, operand: Operand, value: Shaped, shape: Shape, options: Options) -> None:
        axes, name = self.axes(len(shape), options), operand.name
        if operand.role is Role.COLUMN:
            if value.shape not in ((), row := tuple(shape[axis] for axis in axes)):
                raise ValueError(
                    f"{name} must be a number, or have x's shape along axis {options[0]}, {row}; "
                    f"got shape {value.shape}"
                )
            return
        super().check_shape(operand, value, shape, options)
        lengths = with_ones(value.shape, (), len(shape))
        if operand.role is Role.PARAMETER and any(lengths[axis] != 1 for axis in axes):
            raise ValueError(
                f"{name} must be one number for each row, with length 1 along axis {options[0]}; "
                f"got shape {value.shape}"
            )

    def bound(
        self, fmt: Format, inputs: Sequence[Input | None], options: Options
    ) -> dict[str, Binding]:
        """The operands that are neither None nor neutral, by name."""
        x, bindings = inputs[self.lead], {}
        assert isinstance(x, View)
        for operand, value in zip(self.operands, inputs, strict=True):
            if value is None or (operand.parameter and value == operand.parameter.neutral):
                continue
            is_per_row = operand.role is Role.PARAMETER
            is_per_row |= operand.role is Role.GRAD and self.definition.reduces
            extent = Extent.ROW if is_per_row else Extent.ENTRY
            extent, own = Extent.COLUMN if operand.role is Role.COLUMN else extent, None
            if isinstance(value, View) and operand.role is not Role.SAVED:
                value = value.with_axes(self.lacking(operand, value.ndim, x.shape, options), x.ndim)
                own = operand.read_as(fmt, value.dtype)
            bindings[operand.name] = Binding(Port(operand.name, extent, own), value)
        return bindings

    def launch(
        self,
        target: Target,
        fmt: Format,
        inputs: Sequence[Input | None],
        results: Sequence[View],
        options: Options,
    ) -> Sequence[View]:
        operands = self.checked(target, fmt, inputs, options)
        x = operands["x"].view
        axes, is_per_row = (
            self.axes(x.ndim, options),
            self.definition.reduces and not self.is_backward,
        )
        if is_per_row:
            out = results[0].with_axes(self.change(x.shape, options).dropped, x.ndim)
            outputs = [result("y", Extent.ROW, out)]
        else:
            outputs = [result("dx" if self.is_backward else "y", Extent.ENTRY, results[0])]
        for position, total in zip(self.summed, results[1:], strict=True):
            if not total.is_none:
                own = self.operands[position]
                total = total.with_axes(self.lacking(own, total.ndim, x.shape, options), x.ndim)
                outputs.append(
                    Binding(Port(f"d{own.name}", Extent.COLUMN, fmt.computing, True), total)
                )
        return self.run_program(target, fmt, axes, operands, outputs)

    def checked(
        self, target: Target, fmt: Format, inputs: Sequence[Input | None], options: Options
    ) -> dict[str, Binding]:
        """`bound`, once the target has been told to check the parameters."""
        operands = self.bound(fmt, inputs, options)
        for each in self.operands:
            if each.parameter and each.name in operands:
                target.check([each], fmt, [operands[each.name].value])
        return operands

    def run_program(
        self,
        target: Target,
        fmt: Format,
        axes: Shape,
        operands: Mapping[str, Binding],
        outputs: Sequence[Binding],
    ) -> Sequence[View]:
        """Gives what a forward saves for the tape."""
        x, real, saved = operands["x"].view, fmt.computing, operands.get("saved")
        bindings = [each for each in operands.values() if each is not saved]
        given = frozenset(operands) - {"saved"}
        variant = Variant(self.is_backward, given, fmt.is_16_bit, saved is not None)
        to_check = tuple(
            each
            for each in self.operands
            if each.parameter and each.name in operands and operands[each.name].port.fmt
        )
        program, names = _program(self, variant, to_check)
        kept: list[View] = []
        if saved:
            statistics = zip(names, saved.view.unstacked(), strict=True)
            bindings += [Binding(Port(name, Extent.ROW, real), own) for name, own in statistics]
        elif self.is_for_tape:
            kept = [target.empty((len(names), *Change(axes).of(x.shape)), real.dtype)]
            statistics = zip(names, kept[0].unstacked(), strict=True)
            bindings += [result(name, Extent.ROW, own) for name, own in statistics]
        if x.size:
            target.rows(program, real, x, axes, [*bindings, *outputs])
        for each in outputs if not x.size else ():
            target.map(COPY, own_format(each.view.dtype), [self.empty_result], [each.view])
        return kept


def result(name: str, extent: Extent, view: View) -> Binding:
    return Binding(Port(name, extent, own_format(view.dtype), True), view)


@cache
def _program(
    operation: RowOp, variant: Variant, to_check: tuple[Operand, ...]
) -> tuple[RowProgram, list[str]]:
    """(the program, the statistics that the tape saves)."""
    program = operation.definition.program(variant)
    names, passes = [name for each in program.passes for name in each.saves], program.passes
    if variant.has_saved:
        program = replace(program, passes=tuple(each for each in passes if not each.saves))
        if "grad" in variant.given:  # a loss has it in its factor
            program = sparing(program, operation.definition.reduces)
    return _with_nan_for_broken_rules(program, to_check), names


def sparing(program: RowProgram, is_grad_per_row: bool, grad: str = "grad") -> RowProgram:
    """A backward that gives 0 for a row whose grad is all 0, even if the row has a NaN."""

    def is_used(at: Scope) -> Value:
        return getattr(at, grad) != 0 if is_grad_per_row else at.used > 0

    def spared(name: str) -> Formula:
        return lambda at: select(is_used(at), program.formulas[name](at), 0)

    passes = program.passes
    if not is_grad_per_row:
        used = max_of(lambda at: select(getattr(at, grad) != 0, 1.0, 0.0))
        passes = (
            *passes[:-1],
            replace(passes[-1], reductions={**passes[-1].reductions, "used": used}),
        )
    results = {name: spared(name) for name in program.formulas if name in ("dx", "dweight")}
    return replace(program, passes=passes, formulas={**program.formulas, **results})


def _with_nan_for_broken_rules(program: RowProgram, operands: Sequence[Operand]) -> RowProgram:
    """A device cannot raise for a parameter that is an array."""

    def valid(at: Scope, operand: Operand) -> Value:
        assert operand.parameter is not None
        value = getattr(at, operand.name)
        return select(operand.parameter.rule.holds(value), value, math.nan)

    per_row = [each for each in operands if each.role is Role.PARAMETER]
    first = Pass(derive=lambda at: {each.name: valid(at, each) for each in per_row})
    return replace(program, passes=(first, *program.passes)) if per_row else program
