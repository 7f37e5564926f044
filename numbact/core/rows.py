"""Operations on whole rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from numbact.codegen.symbolic import Value
from numbact.core.dtypes import Format, Shape
from numbact.core.operands import checked_axis
from numbact.core.operation import Change, Operation, Options
from numbact.core.views import Input, View

if TYPE_CHECKING:
    from numbact.core.definition import RowFunction
    from numbact.core.target import Target

Accumulators = tuple[Value, ...]


@dataclass(frozen=True, eq=False)
class RowPass:
    """A row function's forward or backward, as scalar functions that a kernel runs in this order.

    The kernel first finds the row's maximum, which is NaN if any entry is.
    """

    name: str
    exp_term: Callable[[Value, Value], Value]  # (x, row max)
    terms: Callable[[Value, Value], Accumulators]  # (exp term, grad); each is summed over the row
    summarise: Callable[
        [Value, Accumulators], Accumulators
    ]  # (row max, sums); at most four numbers
    finish: Callable[[Value, Value, Accumulators], Value]  # (exp term or x, grad, summary)
    sums: int  # the number of terms, at most four
    finishes_exp: bool = True
    takes_grad: bool = False
    reduces: bool = False  # a row has one result, which `finish` takes from the summary alone
    masked: float = 0.0  # the result at an entry that is left out
    # A cheaper pass, which float32's spare digits allow for 16-bit data.
    low_precision: RowPass | None = None

    def for_data(self, fmt: Format) -> RowPass:
        return self.low_precision if self.low_precision and fmt.is_16_bit else self


@dataclass(frozen=True, eq=False)
class RowOp(Operation):
    """Its operands are ([grad,] x, where), and its options (axis, keepdims, dim)."""

    row_pass: RowPass
    function: RowFunction

    def axes(self, ndim: int, options: Options) -> Shape:
        """The axes of a row, counted from the front and in order."""
        axis, _, dim = options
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
        axes, keepdims = self.axes(len(shape), options), options[1]
        if not isinstance(keepdims, int | np.bool_):
            raise TypeError(f"keepdims must be True or False; got {keepdims!r}")
        if not self.function.forward_pass.reduces:
            return Change()
        return Change(axes, () if keepdims else axes)

    def launch(
        self,
        target: Target,
        fmt: Format,
        inputs: Sequence[Input | None],
        results: Sequence[View],
        options: Options,
    ) -> None:
        (*grads, x, mask), (out,) = inputs, results
        assert isinstance(x, View)
        assert not isinstance(mask, float)
        grad, dropped = grads[0] if grads else None, self.change(x.shape, options).dropped
        if isinstance(grad, View):
            grad = grad.with_axes(dropped, x.ndim)
        elif grad is None:
            out = out.with_axes(dropped, x.ndim)
        row_pass, axes = self.row_pass.for_data(fmt), self.axes(x.ndim, options)
        target.rows(row_pass, self.function.sign, fmt, axes, x, grad, mask, out)
