"""An Expression on the tape: one step, whose gradient is another Expression."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import repeat
from weakref import WeakKeyDictionary

import numpy as np

from numbact.autograd.graph import gradient_formats
from numbact.autograd.operations.calls import OperationCall, Results, rule_for
from numbact.autograd.trace import Traced, apply
from numbact.autograd.types import Like, Operand, Value
from numbact.core.dtypes import DType, Format, Shape, own_format
from numbact.core.layout import with_ones
from numbact.core.operation import Options
from numbact.dispatch import run
from numbact.fusion.expression import Expression
from numbact.fusion.gradients import Request, gradient_graph
from numbact.fusion.graph import Graph, Op, Pattern, axes_of

# The last two gradients that each scalar loss has received. If they are equal, the next call
# assumes the same again, and computes the operands' gradients together with the value.
_seeds: WeakKeyDictionary[Graph, tuple[float, float]] = WeakKeyDictionary()
_ON_HOST = np.generic, np.ndarray
_SHAPE, _NO_AXES = repeat("shape"), repeat(())


@lru_cache(1024)
def _for_pattern(graph: Graph, pattern: Pattern, request: Request) -> Expression:
    names = [f"operand {number}" for number in range(len(pattern) + len(request.seeds))]
    name = f"the gradient of {graph.name}"
    return Expression(name, names, gradient_graph(graph, pattern, request))


@lru_cache(1024)
def _gradient(
    graph: Graph,
    shapes: tuple[Shape, ...],
    seeds: tuple[tuple[int, DType], ...],
    positions: tuple[int, ...],
    formats: tuple[Format, ...],
    with_results: bool = False,
) -> Expression:
    pattern = tuple(axes_of(graph.lined_up(n, shape)) for n, shape in enumerate(shapes))
    given = tuple((index, own_format(dtype)) for index, dtype in seeds)
    wanted = tuple((n, fmt, len(shapes[n])) for n, fmt in zip(positions, formats, strict=True))
    return _for_pattern(graph, pattern, Request(given, wanted, with_results))


def _with_dropped_axes(g: Value, ndim: int, dropped: int) -> Value:
    axes = tuple(axis for axis in range(ndim) if dropped >> ndim - 1 - axis & 1)
    return g.reshape(with_ones(g.shape, axes, ndim))


class _ExpressionCall(OperationCall[Expression]):
    __slots__ = ("_graph", "_precomputed", "_shapes", "_watched")
    _precomputed: dict[object, Sequence[Value]]

    def recorded(self, operands: Sequence[Operand | None]) -> Results:
        self._watched = operands
        return apply(self.forward, self, *operands)

    def forward(self, *arrays: object) -> Like:
        graph = self._graph = self.operation.graph_for(arrays)
        self._shapes: tuple[Shape, ...] = tuple(map(getattr, arrays, _SHAPE, _NO_AXES))
        due = _due_gradients(graph, self._watched) if _is_loss(graph) else None
        self._watched, self._precomputed = (), {}
        if due is None:
            return run(self.operation, *arrays)
        seed, positions, formats = due
        dtype = graph.nodes[graph.results[0].node].fmt.compute
        both = _gradient(graph, self._shapes, ((0, dtype),), positions, formats, True)
        y, *self._precomputed[due] = run(both, *arrays, dtype.type(seed))
        return y

    def pullback(
        self,
        given: Mapping[int, Value],
        at: Sequence[Value],
        positions: tuple[int, ...],
        formats: tuple[Format, ...],
    ) -> Like:
        graph = self._graph
        if _is_loss(graph) and isinstance(given[0], _ON_HOST):
            seed = float(given[0])
            if (last := _seeds.get(graph)) != (seed, seed):
                _seeds[graph] = seed, last[0] if last else seed
            if parts := self._precomputed.pop((seed, positions, formats), None):
                return parts
        seeds, arranged = [], []
        for index, g in given.items():
            _, ndim, dropped = graph.results[index]
            seeds.append((index, g.dtype))
            arranged.append(_with_dropped_axes(g, ndim, dropped) if dropped and g.ndim else g)
        backward = _gradient(graph, self._shapes, tuple(seeds), positions, formats)
        return run(backward, *at, *arranged)


@rule_for(Expression)
def _expression(operation: Expression, operands: Sequence[Operand | None], _: Options) -> Results:
    return _ExpressionCall(operation, ()).recorded(operands)


@lru_cache(1024)
def _is_loss(graph: Graph) -> bool:
    if not graph.is_single:
        return False
    number, ndim, dropped = graph.results[0]
    return ndim == dropped.bit_count() and graph.nodes[number].fmt.is_float and graph.uses(Op.SUM)


def _due_gradients(
    graph: Graph, operands: Sequence[Operand | None]
) -> tuple[float, tuple[int, ...], tuple[Format, ...]] | None:
    """(The seed, the watched positions, their formats), if a loss should give its gradients now."""
    seed, earlier = _seeds.get(graph, (1.0, 1.0))
    trace, positions, nodes = None, [], []
    for position, each in enumerate(operands):
        if isinstance(each, Traced):
            if (
                each._trace is not (trace := trace or each._trace)
                or type(each._inner) is not np.ndarray
            ):
                return None
            positions.append(position)
            nodes.append(each._node)
    if seed != earlier or trace is None or not trace.may_look_ahead:
        return None
    trace.may_look_ahead = False  # more would hold a gradient for each step of a long loop
    return seed, tuple(positions), gradient_formats(nodes)
