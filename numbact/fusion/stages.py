"""Divide a graph into Maps. Usually that is one, and a small one after it that scales a sum.

Results of different shapes need a Map each, so that none is computed more often than it has to be.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from numbact.codegen.symbolic import Value
from numbact.core.maps import Cost, Map
from numbact.core.operation import Operand, Role
from numbact.fusion.graph import Axes, Graph, Op, Pattern
from numbact.fusion.scalars import cost_of, evaluate

# The nodes that a Map takes as its operands.
_INPUTS = Op.ARGUMENT, Op.SIZE, Op.SUM


class Stage(NamedTuple):
    map: Map
    axes: Axes  # along which it runs
    inputs: list[int]  # nodes
    # For each of its results: a node, and which result of the graph that is, or None for a sum
    # that a later stage reads.
    outputs: list[tuple[int, int | None]]


@lru_cache(1024)
def stages_of(graph: Graph, pattern: Pattern) -> list[Stage]:
    nodes, axes, depths = graph.nodes, graph.axes(pattern), list[int]()
    for op, inputs, _, _ in nodes:
        depth = max((depths[each] for each in inputs), default=0)
        depths.append(0 if op is Op.SIZE else depth + (op is Op.SUM))

    def term(number: int) -> int:
        return nodes[number].inputs[0] if nodes[number].op is Op.SUM else number

    outputs: list[tuple[int, int | None]] = [(r.node, n) for n, r in enumerate(graph.results)]
    read = graph.needed((term(number) for number, _ in outputs), stop_at=[Op.SIZE])
    outputs += [(number, None) for number in read if nodes[number].op is Op.SUM]
    groups: dict[tuple[int, Axes], list[tuple[int, int | None]]] = {}
    for output in sorted(outputs, key=lambda output: nodes[output[0]].op is Op.SUM):
        groups.setdefault((depths[term(output[0])], axes[term(output[0])]), []).append(output)
    stages = []
    for (_, own), members in sorted(groups.items()):
        outs = sum(nodes[number].op is not Op.SUM for number, _ in members)
        inner, operands = _map_of(graph, tuple(term(number) for number, _ in members), outs)
        stages.append(Stage(inner, own, operands, members))
    return stages


@lru_cache(1024)
def _map_of(graph: Graph, roots: tuple[int, ...], outs: int) -> tuple[Map, list[int]]:
    """It gives these nodes, of which all but the first `outs` are terms of sums."""
    needed = graph.needed(roots, stop_at=_INPUTS)
    inputs = [number for number in needed if graph.nodes[number].op in _INPUTS]

    def operand(number: int) -> Operand:
        op, _, fmt, position = graph.nodes[number]
        is_uniform = op is Op.ARGUMENT and position in graph.scalars
        role = Role.UNIFORM if is_uniform else Role.FREE
        return Operand(f"node {number}", role, fmt=fmt.computing if op is Op.SUM else fmt)

    def compute(*given: Value) -> Sequence[Value]:
        values = evaluate(graph, needed, dict(zip(inputs, given, strict=True)))
        return [values[root] for root in roots]

    cost = cost_of([graph.nodes[number] for number in needed])
    terms = tuple(graph.nodes[root].fmt.computing for root in roots[outs:])
    operands = tuple(map(operand, inputs))
    # A second version of the loop makes compiling three times as long, so a long one has none.
    has_tails = cost is not Cost.COMPOUND and any(
        isinstance(op := graph.nodes[n].op, Map) and op.has_tails for n in needed
    )
    own = Map(
        graph.name,
        "fused",
        operands,
        compute,
        outs=outs,
        cost=cost,
        terms=terms,
        has_tails=has_tails,
    )
    return own, inputs
