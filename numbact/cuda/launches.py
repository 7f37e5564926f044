"""A kernel's launch, as a plan holds it."""

from collections.abc import Sequence
from typing import NamedTuple

from numbact.core.dtypes import Shape
from numbact.core.views import Input, View
from numbact.cuda.compiler import KernelSpec


class Launch(NamedTuple):
    """The kernel's arguments are the words, the address of each array, and then the numbers."""

    spec: KernelSpec
    threads: int
    words: Shape
    operands: Sequence[Input]

    @property
    def views(self) -> list[View]:
        return arrays_among(self.operands)

    @property
    def numbers(self) -> list[float]:
        return [each for each in self.operands if not isinstance(each, View)]


def arrays_among(inputs: Sequence[Input]) -> list[View]:
    return [each for each in inputs if isinstance(each, View)]
