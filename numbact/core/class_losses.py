"""The operation of a loss for each row, whose target is a class or a probability for each entry."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from numbact.codegen.symbolic import I32, Value, as_value, select
from numbact.core.composite import Rows
from numbact.core.dtypes import FLOAT64, INT32, Array, Format, Shape
from numbact.core.losses import MEAN, NONE, LossOp, reduce_losses, share_of_grad, wide_operand
from numbact.core.maps import Map
from numbact.core.operands import Shaped, checked_axis, checked_integer
from numbact.core.operation import Change, Operand, Options, Role
from numbact.core.row_program import Binding, Extent, Pass, Port, RowProgram, Scope, sum_of
from numbact.core.rows import RowOp, result
from numbact.core.target import COPY, Target, summing
from numbact.core.views import Input, View

# Kernels number the classes with int32, and compare a target as a float64.
_MOST_CLASSES, _LARGEST_INDEX = 2**31 - 1, 2**53
_CLASS_OPERANDS = (*map(wide_operand, ("target", "classes", "ignore_index")),)


def _is_class(target: Any, classes: Any) -> Any:
    return (target >= 0) & (target < classes)


def _class_and_factor(target: Value, classes: Value, ignore_index: Value) -> list[Value]:
    """An ignored row has a factor of 0. A device cannot raise, so a bad class makes that NaN."""
    is_class = _is_class(target, classes)
    factor = select(target == ignore_index, 0, select(is_class, as_value(1, target.type), math.nan))
    return [select(is_class, target, 0).to(I32), factor]


_IS_VALID = Map(
    "classes",
    "check_classes",
    _CLASS_OPERANDS,
    lambda t, n, ignored: [_is_class(t, n) | (t == ignored)],
)
_CLASSES = Map("classes", "classes", _CLASS_OPERANDS, _class_and_factor, outs=2)


def _weighted(at: Scope) -> Value:
    return select(at.factor == 1, at.picked, at.factor)


_PICK_WEIGHT = RowProgram(
    "class_weight",
    (Pass({"picked": sum_of(lambda at: select(at.column == at.classes, at.weight, 0))}),),
    {"weighted": _weighted},
)


def _check_classes(classes: Array | None, count: int, ignore_index: object) -> None:
    """On the host, where the error can say which one is wrong."""
    if (
        classes is not None
        and (is_bad := ~_is_class(classes, count) & (classes != ignore_index)).any()
    ):
        index = [*map(int, np.unravel_index(is_bad.argmax(), classes.shape))]
        raise ValueError(
            f"target must hold classes from 0 to {count - 1}, or ignore_index, {ignore_index}; "
            f"got {classes[*index]}{f' at index {index}' * bool(index)}"
        )


def _per_row(name: str, value: Input, fmt: Format) -> Binding:
    return Binding(Port(name, Extent.ROW, fmt if isinstance(value, View) else None), value)


@dataclass(frozen=True, eq=False)
class ClassLossOp(LossOp, RowOp):
    """Its options are (axis, dim, ignore_index, reduction).

    A program gets a `factor` for each row, by which it multiplies the row's results. It gets either
    `target` or `classes`. Without label smoothing, the factor includes the weight of the class.
    """

    def axes(self, ndim: int, options: Options) -> Shape:
        axis = (
            options[0][0] if isinstance(options[0], tuple) and len(options[0]) == 1 else options[0]
        )
        return RowOp.axes(self, ndim, (checked_axis(axis, ndim), *options[1:]))

    def change(self, shape: Shape, options: Options) -> Change:
        if abs(ignore_index := checked_integer("ignore_index", options[2])) >= _LARGEST_INDEX:
            raise ValueError(f"ignore_index must be below 2**53 in size; got {ignore_index}")
        return LossOp.change(self, shape, options)

    def lacking(self, operand: Operand, ndim: int, shape: Shape, options: Options) -> Shape:
        if operand.role is Role.TARGET and ndim < len(shape):
            return self.axes(len(shape), options)
        return super().lacking(operand, ndim, shape, options)

    def check_shape(self, operand: Operand, value: Shaped, shape: Shape, options: Options) -> None:
        if operand.role is not Role.TARGET:
            super().check_shape(operand, value, shape, options)
        if operand.role is not Role.TARGET or value.shape == shape:
            return
        (axis,) = axes = self.axes(len(shape), options)
        if value.shape != (rows := Change(axes, axes).of(shape)):
            raise ValueError(
                f"target must have shape {rows} for classes along axis {options[0]}, or x's shape "
                f"{shape} for probabilities; got shape {value.shape}"
            )
        if value.dtype.kind not in "iu" and 0 not in rows:
            raise TypeError(f"target must hold integers, as classes; got dtype {value.dtype}")
        if shape[axis] > _MOST_CLASSES:
            raise ValueError(f"x must have fewer than 2**31 classes; got {shape[axis]}")

    def launch(
        self,
        target: Target,
        fmt: Format,
        inputs: Sequence[Input | None],
        results: Sequence[View],
        options: Options,
    ) -> Sequence[View]:
        operands, real = self.checked(target, fmt, inputs, options), fmt.computing
        x, given, reduction = operands["x"].view, inputs[self.lead + 1], options[-1]
        axes = self.axes(x.ndim, options)
        rows = Change(axes).of(x.shape)
        factor: Input = 1.0
        count: Input = float(math.prod(rows))
        if getattr(given, "ndim", 0) < x.ndim:
            known = given.host_array if isinstance(given, View) else np.array(given, np.int64)
            _check_classes(known, x.shape[axes[0]], options[2])
            factor, weights = self._with_classes(target, real, operands, options)
            if reduction == MEAN:
                count = target.empty((), FLOAT64.dtype)
                target.map(summing(real), real, [weights], [], [count], weights)
        count = count if reduction == MEAN else 1.0

        if self.is_backward:
            factor = share_of_grad(target, real, operands.pop("grad").value, factor, count)
            out = result("dx", Extent.ENTRY, results[0])
        elif reduction == NONE:
            out = result("y", Extent.ROW, results[0].with_axes(axes, x.ndim))
        else:
            out = result("y", Extent.ROW, target.empty(rows, real.dtype))
        operands["factor"] = _per_row("factor", factor, real)
        saved = self.run_program(target, fmt, axes, operands, [out])
        if not self.is_backward and reduction != NONE:
            reduce_losses(target, COPY, real, [out.view], out.view, count, results[0])
        return saved

    def _with_classes(
        self, target: Target, real: Format, operands: dict[str, Binding], options: Options
    ) -> tuple[View, View]:
        """Puts `classes` in the place of `target`. Gives (the rows' factors, their weights)."""
        x = operands["x"].view
        (axis,) = axes = self.axes(x.ndim, options)
        ignored = checked_integer("ignore_index", options[2])
        inputs = operands.pop("target").value, float(x.shape[axis]), float(ignored)
        classes, factor = (target.empty(Change(axes).of(x.shape), f.dtype) for f in (INT32, real))
        target.require(_IS_VALID, FLOAT64, inputs)
        target.map(_CLASSES, FLOAT64, inputs, [classes, factor])
        operands["classes"] = _per_row("classes", classes, INT32)
        if "weight" not in operands or not x.size:
            return factor, factor
        weights = target.empty(factor.shape, real.dtype)
        bindings = operands["classes"], operands["weight"], _per_row("factor", factor, real)
        target.rows(
            _PICK_WEIGHT, real, x, axes, [*bindings, result("weighted", Extent.ROW, weights)]
        )
        if "label_smoothing" in operands:
            return factor, weights
        del operands["weight"]
        return weights, weights

    def losses(self, rows: Rows, operands: Mapping[str, Any], options: Options) -> Array:
        if (classes := operands["target"]).dtype.kind in "iu":
            operands = {
                **operands,
                "target": np.where(classes == options[2], -1, classes.astype(np.int64)),
            }
        return super().losses(rows, operands, options)

    def term_weights(self, operands: Mapping[str, Any], options: Options) -> Any:
        classes, weight = operands["target"], operands["weight"]
        if classes.dtype.kind not in "iu":
            return 1.0
        is_used = classes != options[2]
        if weight is None or not np.size(weight) > 1:
            return is_used * (1.0 if weight is None else np.reshape(weight, ()))
        is_class = is_used & _is_class(classes, np.size(weight))  # the loss reports any other
        return np.where(is_class, weight.reshape(-1)[np.where(is_class, classes, 0)], 0)
