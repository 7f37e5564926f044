"""An Expression on the tape: one step, whose gradient is another Expression."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from weakref import WeakKeyDictionary

import numpy as np

from numbact.autograd.graph import gradient_formats
from numbact.autograd.operations.calls import OperationCall, Results, rule_for
from numbact.autograd.trace import Traced, apply
from numbact.autograd.types import Like, Operand, Value
from numbact.core.dtypes import Format
from numbact.core.operation import Options
from numbact.dispatch import run
from numbact.fusion.expression import Expression
from numbact.fusion.gradients import Gradient
from numbact.fusion.graph import Graph, Op

# The last two gradients that each scalar loss has received. If they are equal, the next call
# assumes the same again, and computes the operands' gradients together with the value.
_seeds: WeakKeyDictionary[Graph, tuple[float, float]] = WeakKeyDictionary()
_ON_HOST = np.generic, np.ndarray

# Plans are found by their operation, so equal requests must give the same one.
_gradient = lru_cache(1024)(Gradient)


class _ExpressionCall(OperationCall[Expression]):
    __slots__ = ()

    def pullback(
        self,
        given: Mapping[int, Value],
        at: Sequence[Value],
        positions: tuple[int, ...],
        formats: tuple[Format, ...],
    ) -> Like:
        return run(_gradient(self.operation, (*given,), positions, formats), *at, *given.values())


class _LookingAhead(_ExpressionCall):
    """For a tape whose gradient is sure to be taken. A scalar loss then gives both in one pass."""

    __slots__ = ("_loss", "_precomputed", "_watched")
    _precomputed: dict[object, Sequence[Value]]

    def recorded(self, operands: Sequence[Operand | None]) -> Results:
        self._watched = operands
        return apply(self.forward, self, *operands)

    def forward(self, *arrays: object) -> Like:
        self._loss = graph if _is_loss(graph := self.operation.graph_for(arrays)) else None
        due = _due_gradients(graph, self._watched) if self._loss else None
        self._watched, self._precomputed = (), {}
        if due is None:
            return run(self.operation, *arrays)
        seed, positions, formats = due
        dtype = graph.nodes[graph.results[0].node].fmt.compute
        both = _gradient(self.operation, (0,), positions, formats, True)
        y, *self._precomputed[due] = run(both, *arrays, dtype.type(seed))
        return y

    def pullback(
        self,
        given: Mapping[int, Value],
        at: Sequence[Value],
        positions: tuple[int, ...],
        formats: tuple[Format, ...],
    ) -> Like:
        if self._loss and isinstance(given[0], _ON_HOST):
            seed = float(given[0])
            if (last := _seeds.get(self._loss)) != (seed, seed):
                _seeds[self._loss] = seed, last[0] if last else seed
            if parts := self._precomputed.pop((seed, positions, formats), None):
                return parts
        return super().pullback(given, at, positions, formats)


@rule_for(Expression)
def _expression(operation: Expression, operands: Sequence[Operand | None], _: Options) -> Results:
    for each in operands:
        if isinstance(each, Traced):
            kind = _LookingAhead if each._trace.may_look_ahead else _ExpressionCall
            break
    return kind(operation, ()).recorded(operands)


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
    if seed != earlier or trace is None:
        return None
    trace.may_look_ahead = False  # more would hold a gradient for each step of a long loop
    return seed, tuple(positions), gradient_formats(nodes)
