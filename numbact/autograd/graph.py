"""What a tape records: a node for each value, and a step with its rule for each operation."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import count
from operator import attrgetter
from typing import Final, Literal

from numbact.autograd.types import Gradients, Like, Value
from numbact.core.dtypes import FLOAT32, FLOAT64, Array, DType, Format, Shape, format_for, is_float

# (the gradient of the result, the result, the operands, positions) -> a gradient for each position.
# A gradient may still have the result's shape, and None stands for zero.
Pullback = Callable[[Value, Value, Sequence[Value], Sequence[int]], Gradients]

# The same as one kernel, for large arrays on the host. It also takes the shapes of the watched
# operands, and sums to those as it goes.
LargePullback = Callable[[Value, Value, Sequence[Value], Sequence[int], Sequence[Shape]], Gradients]

# Of an operation that only selects among one operand's elements: those, in the result's order.
Selection = Callable[[Array], Array]

# From the positions of the watched operands to those of the values that a pullback reads.
Reads = Callable[[Sequence[int]], Iterable[int]]
RESULT = -1

# What a rule reads: (the result, the operands, the same without wrappers, their checksums).
Saved = tuple[Like, Sequence[Like], Sequence[object], bytes]

# A recorded operation: (its rule, the positions of the watched operands, what it saved, *their
# nodes). Python's garbage collector goes through each list and closure of a long tape again and
# again, but skips tuples of arrays and numbers.
Step = tuple["Rule | Kernel", tuple[int, ...], Saved, *tuple["Node", ...]]

_countdown = count(0, -1)
_FORMAT, _WIDE = attrgetter("fmt"), {FLOAT32, FLOAT64}


class Rule:
    """How to differentiate an operation. Values that it does not read are passed as None."""

    __slots__ = ("for_large", "pullback", "reads", "selection")

    def __init__(
        self,
        pullback: Pullback,
        reads: Reads | Literal["operands"] | None = "operands",
        for_large: LargePullback | None = None,
        selection: Selection | None = None,
    ) -> None:
        self.pullback, self.reads, self.for_large = pullback, reads, for_large
        self.selection = selection


class Kernel:
    """The rule of one call of a kernel, which converts as it reads and writes.

    The call may give a tuple. Its results are fresh, and the pullback does not read them.
    """

    __slots__ = ()
    reads: Final = "operands"

    def pullback(
        self,
        given: Mapping[int, Value],
        at: Sequence[Value],
        positions: tuple[int, ...],
        formats: tuple[Format, ...],
    ) -> Gradients:
        """From the gradient of each result that has one, in any format, to one for each position.

        `formats` are those in which they are wanted.
        """
        raise NotImplementedError


class NotRealError(TypeError):
    """A node's value must have one of the four floating-point types."""


@lru_cache(64)
def _format_of(dtype: DType) -> Format:
    if not is_float(dtype):
        raise NotRealError
    return format_for(dtype)


class Node:
    """A node of the graph: a result of a step, or a leaf, which has none."""

    __slots__ = ("fmt", "number", "order", "shape", "step", "uses")

    def __init__(self, value: Value, step: Step | None = None) -> None:
        self.fmt = _format_of(value.dtype)
        self.shape = value.shape
        self.step = step
        # The backward pass takes the lowest order first, so a node comes before its parents.
        self.order = next(_countdown)
        self.number = 0  # among the results of its step
        self.uses = 0  # as an operand, or as a result of the whole function


def gradient_formats(nodes: Sequence[Node]) -> tuple[Format, ...]:
    """A gradient that nothing is added to, and that goes no further, can be rounded at once."""
    if _WIDE.issuperset(formats := (*map(_FORMAT, nodes),)):
        return formats
    return tuple([n.fmt if n.step is None and n.uses == 1 else n.fmt.computing for n in nodes])
