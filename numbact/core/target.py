"""What a call is lowered to: arrays to allocate, and kernels to launch."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from numbact.core.dtypes import FLOAT16, DType, Format, Shape
from numbact.core.layout import dense_strides
from numbact.core.maps import Map
from numbact.core.operation import GRAD, Operand
from numbact.core.rows import RowPass
from numbact.core.views import Input, View

# Its operand is read as a grad is, which takes any dtype.
COPY = Map("copy", "copy", (GRAD,), lambda value: [value])


class Target(ABC):
    """Records the work of one call as a plan, which serves all later calls that are laid out alike.

    Nothing runs meanwhile. A plan knows an array by its slot: the position of an argument, or the
    next number for an array that the plan allocates.
    """

    def __init__(self, arguments: Sequence[object]) -> None:
        """The arrays among them are Views."""
        self._addresses = [each.address if isinstance(each, View) else 0 for each in arguments]
        self.fresh: list[tuple[View, Shape | None]] = []  # each with its order of axes

    def empty(self, shape: Shape, dtype: DType, order: Shape | None = None) -> View:
        """`order` lists the axes, outermost first, and is C's by default."""
        strides = dense_strides(shape, dtype.itemsize, order)
        self.fresh.append((view := View(0, shape, strides, dtype, len(self._addresses)), order))
        self._addresses.append(0)
        return view

    def locate(self, view: View) -> tuple[int, int]:
        """(its slot, the bytes from the first element of that slot's array to its own)."""
        return view.slot, view.address - self._addresses[view.slot]

    def copied(self, view: View, fmt: Format, shape: Shape, order: Shape | None) -> View:
        """A contiguous copy in `fmt`, broadcast to `shape`."""
        copy = self.empty(shape, fmt.dtype, order)
        self.map(COPY, fmt, [view], [copy])
        return copy

    def copied_mask(self, mask: View, shape: Shape, order: Shape | None) -> View:
        # Maps write floats, and the high byte of a float16 0 or 1 serves as a boolean.
        copy = self.copied(mask, FLOAT16, shape, order)
        return copy._replace(address=copy.address + 1, dtype=mask.dtype)

    @abstractmethod
    def check(self, parameters: Sequence[Operand], fmt: Format, inputs: Sequence[Input]) -> None:
        """If the target can, it stops a run here when an array breaks its parameter's rule."""

    @abstractmethod
    def map(
        self,
        operation: Map,
        fmt: Format,
        inputs: Sequence[Input],
        outs: Sequence[View],
        sums: Sequence[View] = (),
        domain: View | None = None,
    ) -> None:
        """The inputs broadcast to the outs. One that overlaps an out is the very same elements.

        Sums need a `domain`, which has the shape of the terms, and strides that give their order.
        Each of `sums` is fresh and in C order, and is added up along the axes where it broadcasts.
        """

    @abstractmethod
    def rows(
        self,
        row_pass: RowPass,
        sign: float,
        fmt: Format,
        axes: Shape,
        x: View,
        grad: Input | None,
        mask: View | None,
        out: View,
    ) -> None:
        """`out` has as many axes as x, and grad and the mask broadcast to x."""
