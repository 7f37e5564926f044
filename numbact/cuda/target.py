"""A CUDA device as a target: it chooses the kernels for each piece of work, and runs the plan."""

from collections.abc import Iterable, Sequence

from numbact.core.dtypes import Format, Shape
from numbact.core.maps import Map
from numbact.core.operation import GRAD, Operand
from numbact.core.rows import RowPass
from numbact.core.target import COPY, Target
from numbact.core.views import Input, View
from numbact.cuda import maps, rows
from numbact.cuda.launches import Launch
from numbact.cuda.queue import Queue
from numbact.cuda.sums import sum_launches


class DeviceTarget(Target):
    def __init__(self, arguments: Sequence[object]) -> None:
        super().__init__(arguments)
        self._launches: list[tuple[Launch, list[tuple[int, int]], list[float]]] = []

    def _add(self, launches: Iterable[Launch]) -> None:
        for launch in launches:  # one by one, because finding the next may add a copy before it
            self._launches.append((launch, [*map(self.locate, launch.views)], launch.numbers))

    def run(self, queue: Queue, addresses: list[int]) -> list[object]:
        """Given the address of each argument, this gives the arrays that it has allocated."""
        fresh = [queue.empty(view.shape, view.dtype, order) for view, order in self.fresh]
        addresses = addresses + [address for _, address in fresh]
        for (spec, threads, words, _), places, numbers in self._launches:
            pointers = [addresses[slot] + offset for slot, offset in places]
            queue.launch(spec, threads, (*words, *pointers, *numbers))
        return [array for array, _ in fresh]

    def check(self, parameters: Sequence[Operand], fmt: Format, inputs: Sequence[Input]) -> None:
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
        # Each sum has a kernel of its own. They come first, as an out may overwrite an operand.
        for number, total in enumerate(sums, len(outs)):
            assert domain is not None
            if total.size:
                out = total.with_axes((), domain.ndim)
                self._add(sum_launches(self, operation, number, fmt, inputs, domain, out))
        if outs and outs[0].size:
            self._add(maps.launches(operation, fmt, inputs, outs))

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
        if not out.size:
            return
        if launch := rows.launch(row_pass, sign, axes, x, grad, mask, out):
            self._add([launch])
            return
        # Contiguous copies, with a row's axes innermost, leave two axes in all.
        shape, order = x.shape, (*(axis for axis in range(x.ndim) if axis not in axes), *axes)
        if isinstance(grad, View):
            grad = self.copied(grad, GRAD.read_as(fmt, grad.dtype), shape, order)
        mask = mask and self.copied_mask(mask, shape, order)
        x, result = self.copied(x, fmt, shape, order), self.empty(out.shape, out.dtype, order)
        self.rows(row_pass, sign, fmt, axes, x, grad, mask, result)
        self.map(COPY, fmt, [result], [out])
