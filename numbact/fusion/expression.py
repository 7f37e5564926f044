"""Operations that are defined by a graph, and the tracing of a user's function to one."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from numbact.codegen.compilation import compiling
from numbact.core.dtypes import FLOAT64, Format, own_format
from numbact.core.operands import Shaped
from numbact.core.operation import SELECTORS, Operand, Operation, Role
from numbact.core.views import View
from numbact.fusion.builder import (
    INTEGER,
    Given,
    argument,
    building,
    cast,
    checked,
    format_of,
    node,
)
from numbact.fusion.graph import Graph, Op, Result
from numbact.fusion.symbols import Symbol

# Compiling takes a time that grows with both. A GPU's launch has room for twice as many arrays,
# which the gradient needs.
MAX_OPERATIONS, MAX_OPERANDS = 2000, 48


class Expression(Operation):
    """Its operands broadcast against each other, and a graph gives its results."""

    def __init__(self, name: str, names: Sequence[str]) -> None:
        super().__init__(name, "fused", tuple(Operand(n, Role.FREE) for n in names), outs=0)
        self._fixed, self._is_flat = frozenset[int](), True

    @cached_property
    def lead(self) -> int:
        return 0

    @property
    def is_elementwise(self) -> bool:
        return self._is_flat

    @cached_property
    def argument_kinds(self) -> bytes:
        letters = ("v" if n in self._fixed else "f" for n in range(len(self.operands)))
        return "".join([*letters, "E" * self.is_elementwise]).encode()

    def _learn(self, graph: Graph) -> None:
        """A plan's key must hold all that any of its graphs depends on."""
        self._fixed |= graph.fixed
        self._is_flat &= not graph.uses(Op.SUM, Op.SIZE)
        vars(self).pop("argument_kinds", None)

    def graph_for(self, operands: Sequence[object]) -> Graph:
        """An operand is a selector, one of Python's numbers, or has a shape and a dtype."""
        raise NotImplementedError


class UsersFunction(Expression):
    """A user's function, called with so many positional arguments and then these keywords."""

    def __init__(
        self,
        function: Callable[..., object],
        names: Sequence[str],
        positional: int,
        origin: tuple[object, ...],
    ) -> None:
        """`origin` is how pickle finds it again."""
        super().__init__(getattr(function, "__name__", "the fused function"), names)
        self._function, self._positional, self._origin = function, positional, origin
        self._graphs: dict[tuple[object, ...], Graph] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return self._origin

    def call_plainly(self, values: Sequence[object]) -> object:
        names = (each.name for each in self.operands[self._positional :])
        keywords = dict(zip(names, values[self._positional :], strict=True))
        return self._function(*values[: self._positional], **keywords)

    def graph_for(self, operands: Sequence[object]) -> Graph:
        if (graph := self._graphs.get(self._signature(operands))) is None:
            graph = self._trace([*map(_as_given, operands)])
            with compiling():  # threads that trace at once must all get the same graph
                self._learn(graph)
                graph = self._graphs.setdefault(self._signature(operands), graph)
        return graph

    def _signature(self, operands: Sequence[Given]) -> tuple[object, ...]:
        return tuple(
            [
                (value.dtype, value.ndim)
                if type(value) is np.ndarray
                else self._version(position, _as_given(value))
                for position, value in enumerate(operands)
            ]
        )

    def _version(self, position: int, value: Given) -> object:
        """What a graph depends on."""
        if type(value) in SELECTORS or (type(value) is int and position in self._fixed):
            return type(value), value
        return type(value) if type(value) in (float, int) else (value.dtype, len(value.shape))

    def _trace(self, values: Sequence[object]) -> Graph:
        graph = Graph(self.name)
        with building(graph, MAX_OPERATIONS):
            symbols = [*map(_symbol, range(len(values)), values)]
            self._check_operands(arrays := sum(isinstance(each, Symbol) for each in symbols))
            returned = self.call_plainly(symbols)
            graph.is_single = type(returned) is not tuple
            results = returned if type(returned) is tuple else (returned,)
            self._check_operands(arrays + len(results))
            graph.results = [*map(self._result, results)]
        return graph

    def _check_operands(self, count: int) -> None:
        if count > MAX_OPERANDS:
            raise TypeError(
                f"fuse takes at most {MAX_OPERANDS} arguments and results together; {self.name} "
                f"has {count} or more: split it in two"
            )

    def _result(self, value: object) -> Result:
        own = self.fresh(value)
        return Result(own._number, own._rank, own._dropped)

    def fresh(self, value: object) -> Symbol:
        """What the function has returned, as the new array that its caller gets."""
        if not isinstance(value, Symbol | float | int) and not hasattr(value, "dtype"):
            raise TypeError(
                f"{self.name} must return an array or a plain tuple of arrays, to be fused; "
                f"got {type(value).__name__}"
            )
        is_whole = value._weak is int if isinstance(value, Symbol) else type(value) is int
        symbol = cast(value, INTEGER if is_whole else format_of(checked(value)))
        # A node of its own makes a copy, as an argument needs, and refuses another call's value.
        return symbol if symbol._node.op is Op.SUM else node(Op.BROADCAST, [symbol], symbol._fmt)


def _as_given(operand: object) -> object:
    return operand.number if type(operand) is View and operand.number is not None else operand


def _kind_of(array: Shaped) -> tuple[Format, int]:
    return own_format(array.dtype), len(array.shape)


def _symbol(position: int, value: Given) -> object:
    if type(value) in SELECTORS:
        return value
    if type(value) not in (float, int):
        return argument(position, *_kind_of(value))
    symbol = argument(position, FLOAT64, 0)
    symbol._weak, symbol._value = type(value), value
    return symbol
