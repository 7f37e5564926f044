"""A CUDA device as a target: it chooses the kernels for each piece of work."""

from collections.abc import Iterable, Sequence

from numbact.core.dtypes import Format, Shape, own_format
from numbact.core.layout import dense_strides
from numbact.core.maps import Map
from numbact.core.row_program import Binding, Extent, Port, RowProgram
from numbact.core.target import COPY, Target
from numbact.core.views import Input, View
from numbact.cuda import maps, rows
from numbact.cuda import sums as summed
from numbact.cuda.launches import Launch


class DeviceTarget(Target):
    def __init__(self, arguments: Sequence[object]) -> None:
        super().__init__(arguments)
        self.launches: list[tuple[Launch, list[tuple[int, int]], list[float]]] = []

    def _add(self, launches: Iterable[Launch]) -> None:
        for launch in launches:  # one by one, because finding the next may add a copy before it
            self.launches.append((launch, [*map(self.locate, launch.views)], launch.numbers))

    def require(self, test: Map, fmt: Format, inputs: Sequence[Input]) -> None:
        """The host cannot look without waiting, so the kernels give NaN instead."""

    def map(
        self,
        operation: Map,
        fmt: Format,
        inputs: Sequence[Input],
        outs: Sequence[View],
        sums: Sequence[View] = (),
        domain: View | None = None,
    ) -> None:
        if any(total.size for total in sums):
            assert domain is not None
            self._add(summed.launches(self, operation, fmt, inputs, outs, sums, domain))
        elif outs and outs[0].size:
            self._add(maps.launches(operation, fmt, inputs, outs))

    def rows(
        self, program: RowProgram, real: Format, x: View, axes: Shape, bindings: Sequence[Binding]
    ) -> None:
        if (found := rows.arrangement(program, x, axes, bindings, real)) is None:
            self._rows_of_copies(program, real, x, axes, bindings)
            return
        partials = self.with_partial_sums(bindings, real, x, axes, found.parts)
        self._add(rows.launches(self, program, real, found, partials))
        self.add_up(partials, bindings, real)

    def _rows_of_copies(
        self, program: RowProgram, real: Format, x: View, axes: Shape, bindings: Sequence[Binding]
    ) -> None:
        """For too many axes. Contiguous copies, with a row's axes innermost, leave two in all."""
        others = tuple(axis for axis in range(x.ndim) if axis not in axes)
        order, lacking = others + axes, {Extent.ENTRY: (), Extent.ROW: axes, Extent.COLUMN: others}

        def contiguous(port: Port, value: Input) -> Input:
            if port.fmt is None or not isinstance(value, View) or port.sums_columns:
                return value
            shape = tuple(1 if a in lacking[port.extent] else n for a, n in enumerate(x.shape))
            if port.is_result:
                return self.empty(shape, value.dtype, order)
            return self.copied(value, port.fmt, shape, order)

        copies = [Binding(port, contiguous(port, value)) for port, value in bindings]
        model = x._replace(strides=dense_strides(x.shape, 1, order))
        self.rows(program, real, model, axes, copies)
        for copy, own in zip(copies, bindings, strict=True):
            if own.port.is_result and copy.value is not own.value:
                self.map(COPY, own_format(own.view.dtype), [copy.view], [own.view])
