"""What a traced function computes, for any sizes.

All arguments broadcast against each other, so each axis of a value has either the full length or
length 1. A set of axes is a bit mask, whose lowest bit is the last axis. A sum keeps its axes here,
and only a result drops them.
"""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import reduce
from operator import or_
from typing import NamedTuple

from numbact.core.dtypes import Format, Shape
from numbact.core.layout import with_ones
from numbact.core.operation import Operand

Axes = int
# The axes along which each argument, in order, is not broadcast.
Pattern = tuple[Axes, ...]


class Op(Enum):
    """Besides these, a node's operation may be a ufunc or a Map. The comments give its detail."""

    ARGUMENT = auto()  # its position
    CONSTANT = auto()  # its value as text, which tells 0.0 from -0.0
    SIZE = auto()  # the axes whose lengths are multiplied
    CAST = auto()  # whether it rounds to 16 bits, as only `astype` does
    WHERE = auto()
    WHOLE_POWER = auto()  # the exponent
    BROADCAST = auto()  # the axes that it adds
    SUM = auto()  # the axes; those of a second input, if there is one, are kept
    UNLESS_ZERO = auto()  # 0 where the first input is, and elsewhere the second


class Node(NamedTuple):
    op: Hashable
    inputs: tuple[int, ...]  # earlier nodes
    fmt: Format
    detail: int | str = 0  # for a Map, which of its results this is


class Result(NamedTuple):
    node: int
    ndim: int
    dropped: Axes = 0


class Check(NamedTuple):
    """The parameters of one call that are known before a kernel runs."""

    operands: tuple[Operand, ...]
    values: tuple[int | float, ...]  # the position of an argument, or a constant
    fmt: Format


@dataclass(eq=False)
class Graph:
    name: str
    nodes: list[Node] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)
    is_single: bool = False  # its result is not in a tuple
    checks: list[Check] = field(default_factory=list)
    # (a name, a node, another node): the first must broadcast to the shape of the second.
    bounded: list[tuple[str, int, int]] = field(default_factory=list)
    scalars: set[int] = field(default_factory=set)  # the arguments without axes
    # The axes of length 1 that line an argument up: those after prelu's `axis` for its weight, and
    # those that a sum has dropped for its gradient.
    lacking: dict[int, Axes] = field(default_factory=dict)
    fixed: set[int] = field(default_factory=set)  # the integer arguments whose value it depends on
    numbers: dict[Node, int] = field(default_factory=dict)

    def add(self, node: Node) -> int:
        """Returns the node's number. If an equal node exists, that one is used."""
        if (number := self.numbers.setdefault(node, len(self.nodes))) == len(self.nodes):
            self.nodes.append(node)
        return number

    def extended(self) -> "Graph":
        """A copy to add nodes to, with no results yet."""
        own = replace(self, nodes=[*self.nodes], results=[], is_single=False)
        own.scalars, own.lacking, own.numbers = {*self.scalars}, {**self.lacking}, {**self.numbers}
        return own

    def needed(self, roots: Iterable[int], *, stop_at: Iterable[Op] = ()) -> list[int]:
        """These nodes and all that they are computed from, in order."""
        found, ends = set(roots), set(stop_at)
        for number in range(max(found, default=0), 0, -1):
            if number in found and self.nodes[number].op not in ends:
                found.update(self.nodes[number].inputs)
        return sorted(found)

    def uses(self, *ops: Op) -> bool:
        live = self.needed(result.node for result in self.results)
        return any(self.nodes[number].op in ops for number in live)

    def sources(self, result: Result) -> list[int]:
        """The positions of the arguments whose values it is computed from."""
        nodes = (self.nodes[number] for number in self.needed([result.node], stop_at=[Op.SIZE]))
        return sorted(int(node.detail) for node in nodes if node.op is Op.ARGUMENT)

    def lined_up(self, position: int, shape: Shape) -> Shape:
        """An argument's shape, as it broadcasts."""
        lacking = self.lacking.get(position, 0)
        ndim = len(shape) + lacking.bit_count()
        return with_ones(shape, tuple(n for n in range(ndim) if lacking >> ndim - 1 - n & 1), ndim)

    def axes(self, pattern: Pattern | Mapping[int, Axes]) -> list[Axes]:
        """For each node, the axes along which it is not broadcast."""
        found: list[Axes] = []
        for op, inputs, _, detail in self.nodes:
            own = reduce(or_, (found[each] for each in inputs), 0)
            if op is Op.ARGUMENT:
                own = pattern[int(detail)]
            elif op is Op.BROADCAST:
                own |= int(detail)
            elif op is Op.SUM:
                own = found[inputs[0]] & (~int(detail) | (found[inputs[1]] if inputs[1:] else 0))
            found.append(0 if op is Op.SIZE else own)
        return found


def axes_of(shape: Shape) -> Axes:
    return sum(1 << bit for bit, length in enumerate(reversed(shape)) if length != 1)


def shape_of(axes: Axes, full: Shape, ndim: int, dropped: Axes = 0) -> Shape:
    bits = (bit for bit in reversed(range(ndim)) if not dropped >> bit & 1)
    return tuple(full[-1 - bit] if axes >> bit & 1 else 1 for bit in bits)
