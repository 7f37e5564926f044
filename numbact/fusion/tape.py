"""An Expression on the tape: one step, whose gradient is another Expression."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import cast
from weakref import WeakKeyDictionary

import numpy as np

from numbact.autograd.operations.calls import Results, rule_for
from numbact.autograd.trace import Traced, apply_jointly, gradient_format, plain
from numbact.autograd.types import Gradients, Operand, Value
from numbact.core.call import Call
from numbact.core.dtypes import Format, Shape, own_format
from numbact.core.layout import with_ones
from numbact.dispatch import run
from numbact.fusion.expression import Expression
from numbact.fusion.gradients import Request, gradient_graph
from numbact.fusion.graph import Graph, Op, Pattern, axes_of

# The last two gradients that each scalar loss has received. If they are equal, the next call
# assumes the same again, and computes the operands' gradients together with the value.
_seeds: WeakKeyDictionary[Graph, tuple[float, float]] = WeakKeyDictionary()


@lru_cache(1024)
def _for_pattern(graph: Graph, pattern: Pattern, request: Request) -> Expression:
    names = [f"operand {number}" for number in range(len(pattern) + len(request.seeds))]
    name = f"the gradient of {graph.name}"
    return Expression(name, names, gradient_graph(graph, pattern, request))


@lru_cache(1024)
def _gradient(
    graph: Graph,
    shapes: tuple[Shape, ...],
    seeds: tuple[tuple[int, Format], ...],
    formats: tuple[tuple[int, Format], ...],
    with_results: bool = False,
) -> Expression:
    pattern = tuple(axes_of(graph.lined_up(n, shape)) for n, shape in enumerate(shapes))
    wanted = tuple((position, fmt, len(shapes[position])) for position, fmt in formats)
    return _for_pattern(graph, pattern, Request(seeds, wanted, with_results))


def _with_dropped_axes(g: Value, ndim: int, dropped: int) -> Value:
    if not dropped or not g.ndim:
        return g
    axes = tuple(axis for axis in range(ndim) if dropped >> ndim - 1 - axis & 1)
    return g.reshape(with_ones(g.shape, axes, ndim))


@rule_for(Expression)
def _expression(operation: Expression, operands: Sequence[Operand | None], call: Call) -> Results:
    arrays = [*map(plain, operands)]
    graph = operation.graph_for(arrays)
    shapes = tuple([getattr(each, "shape", ()) for each in arrays])
    precomputed: dict[object, Sequence[Value]] = {}

    if (formats := _formats_if_due(graph, operands)) is None:
        results = run(operation, *arrays)
    else:
        own = graph.nodes[graph.results[0].node].fmt.computing
        seed, _ = _seeds.get(graph, (1.0, 1.0))
        both = _gradient(graph, shapes, ((0, own),), formats, with_results=True)
        results, *precomputed[seed, formats] = run(both, *arrays, own.dtype.type(seed))

    def pullback(
        given: Mapping[int, Value], at: Sequence[Value], wanted: Mapping[int, Format]
    ) -> Gradients:
        if _is_loss(graph) and isinstance(given[0], np.generic | np.ndarray):
            seed = float(given[0])
            _seeds[graph] = seed, _seeds.get(graph, (seed,))[0]
            if parts := precomputed.pop((seed, tuple(wanted.items())), None):
                return parts
        indices = sorted(given)
        seeds = tuple([(index, own_format(given[index].dtype)) for index in indices])
        backward = _gradient(graph, shapes, seeds, tuple(wanted.items()))
        arranged = [_with_dropped_axes(given[n], *graph.results[n][1:]) for n in indices]
        return cast("Gradients", run(backward, *at, *arranged))

    parts = apply_jointly((results,) if graph.is_single else results, pullback, operands)
    return parts[0] if graph.is_single else parts


@lru_cache(1024)
def _is_loss(graph: Graph) -> bool:
    if not graph.is_single:
        return False
    number, ndim, dropped = graph.results[0]
    return ndim == dropped.bit_count() and graph.nodes[number].fmt.is_float and graph.uses(Op.SUM)


def _formats_if_due(
    graph: Graph, operands: Sequence[Operand | None]
) -> tuple[tuple[int, Format], ...] | None:
    """Each watched position and its gradient's format, if this call should compute those now."""
    if not _is_loss(graph) or len({*_seeds.get(graph, (1.0,))}) > 1:
        return None
    watched = {n: each for n, each in enumerate(operands) if isinstance(each, Traced)}
    (trace, *others), inner = (
        {v._trace for v in watched.values()},
        (v._inner for v in watched.values()),
    )
    if others or not trace.may_look_ahead or not all(type(each) is np.ndarray for each in inner):
        return None
    trace.may_look_ahead = False  # more would hold a gradient for each step of a long loop
    return tuple([(n, gradient_format(each._node, uses=1)) for n, each in watched.items()])
