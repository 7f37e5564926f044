"""What a call is lowered to: arrays to allocate, and kernels to launch."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache

from numbact.codegen.symbolic import Value
from numbact.core.dtypes import DType, Format, Shape, own_format
from numbact.core.layout import by_stride, dense_strides
from numbact.core.maps import Map
from numbact.core.operation import GRAD, Operand, Role
from numbact.core.parameters import requirements
from numbact.core.row_program import Binding, Extent, Pass, Port, RowProgram, sum_of
from numbact.core.views import Input, View

# Its operand is read as a grad is, which takes any dtype.
COPY = Map("copy", "copy", (GRAD,), lambda value: [value])
_SUM = RowProgram("sum", (Pass({"y": sum_of(lambda at: at.x)}),), {})


@cache
def _rules(operands: tuple[Operand, ...], to_check: tuple[bool, ...]) -> Map:
    def are_met(*values: Value) -> list[Value]:
        parameters = [each.parameter for each in operands if each.parameter]
        return [is_met for is_met, _ in requirements(parameters, values, to_check)]

    return Map("check", "check_parameters", operands, are_met)


@cache
def summing(fmt: Format) -> Map:
    """Its one result is the sum of its operand, which it reads in `fmt`."""
    terms = Operand("terms", Role.FREE, fmt=fmt)
    return Map("sum", "sum", (terms,), lambda value: [value], outs=0, terms=(fmt,))


class Target(ABC):
    """Records the work of one call as a plan, which serves all later calls that are laid out alike.

    Nothing runs meanwhile. A plan knows an array by its slot: the position of an argument, or the
    next number for an array that the plan allocates.
    """

    def __init__(self, arguments: Sequence[object]) -> None:
        """The arrays among them are Views."""
        self._addresses = [each.address if isinstance(each, View) else 0 for each in arguments]
        self.argument_count = len(arguments)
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

    @abstractmethod
    def require(self, test: Map, fmt: Format, inputs: Sequence[Input]) -> None:
        """If the target can, it stops a run here unless all the test's results are true."""

    def check(self, parameters: Sequence[Operand], fmt: Format, inputs: Sequence[Input]) -> None:
        """The same for the rules of the parameters that are arrays."""
        to_check = tuple(isinstance(each, View) for each in inputs)
        if any(to_check):
            self.require(_rules(tuple(parameters), to_check), fmt, inputs)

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
        self, program: RowProgram, real: Format, x: View, axes: Shape, bindings: Sequence[Binding]
    ) -> None:
        """Run a program in the compute type `real`, on rows along `axes`.

        x stands for the entries, by its shape and strides. The operands broadcast to it.
        """

    def with_partial_sums(
        self, bindings: Sequence[Binding], real: Format, x: View, axes: Shape, parts: int
    ) -> list[Binding]:
        """Each result for the columns is replaced by an array with a row for each of its parts."""
        shape = parts, *(length if axis in axes else 1 for axis, length in enumerate(x.shape))
        order = 0, *(axis + 1 for axis in by_stride(range(x.ndim), x.strides_in(x.ndim)))
        return [
            Binding(port, self.empty(shape, real.dtype, order) if port.sums_columns else value)
            for port, value in bindings
        ]

    def add_up(
        self, partials: Sequence[Binding], bindings: Sequence[Binding], real: Format
    ) -> None:
        """From the arrays of `with_partial_sums` to the results that they stand for."""
        for parts, total in zip(partials, bindings, strict=True):
            if total.port.sums_columns:
                terms, out = parts.view, total.view.with_axes((), parts.view.ndim)
                axes = tuple(axis for axis, length in enumerate(out.shape) if length == 1)
                ports = (
                    Port("x", Extent.ENTRY, real),
                    Port("y", Extent.ROW, own_format(out.dtype), True),
                )
                self.rows(_SUM, real, terms, axes, [*map(Binding, ports, (terms, out))])
