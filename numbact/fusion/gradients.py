"""The gradient of an Expression, whose graph comes from a backward pass over that of the function.

The rules are the tape's, run on traced values. Unlike the tape, this pass sums a gradient only when
it reaches an argument. Until then it has the axes of the result that it came from, so that one loop
along those computes it all.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache, reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from numbact.autograd.operations.derivatives import DERIVATIVES, LINEAR, where_gradient
from numbact.autograd.operations.maps import refuse_constant_parameters
from numbact.autograd.rules import each
from numbact.autograd.summation import PairwiseSum
from numbact.codegen.compilation import compiling
from numbact.core.call import Call
from numbact.core.dtypes import Format, own_format
from numbact.core.maps import Map
from numbact.fusion.builder import Given, argument, building, cast, constant_of, node
from numbact.fusion.calls import applied
from numbact.fusion.expression import Expression
from numbact.fusion.graph import Axes, Graph, Op, Pattern, Result, axes_of
from numbact.fusion.scalars import STEPWISE
from numbact.fusion.symbols import Symbol

# The rules are typed for arrays, and a Symbol acts as one.
Array = Any

_RULES = {
    ufunc: each(*rules, is_elementwise=False).pullback for ufunc, rules in DERIVATIVES.items()
}


class Gradient(Expression):
    """It takes the operands of `forward`, and then the gradients of its results at `seeded`.

    It gives the gradients of the operands at `positions`, in these formats. Its graph is chosen
    only when a plan is made, so a call that has one reads no shape or dtype in Python.
    """

    def __init__(
        self,
        forward: Expression,
        seeded: tuple[int, ...],
        positions: tuple[int, ...],
        formats: tuple[Format, ...],
        with_results: bool = False,
    ) -> None:
        names = [f"operand {number}" for number in range(len(forward.operands) + len(seeded))]
        super().__init__(f"the gradient of {forward.name}", names)
        self._forward, self._seeded, self._with_results = forward, seeded, with_results
        self._wanted = [*zip(positions, formats, strict=True)]

    def graph_for(self, operands: Sequence[Given]) -> Graph:
        count = len(self._forward.operands)
        forward = self._forward.graph_for(operands[:count])
        shapes = [getattr(each, "shape", ()) for each in operands[:count]]
        pattern = tuple(axes_of(forward.lined_up(n, shape)) for n, shape in enumerate(shapes))
        formats = (own_format(seed.dtype) for seed in operands[count:])
        seeds = tuple(zip(self._seeded, formats, strict=True))
        wanted = tuple((n, fmt, len(shapes[n])) for n, fmt in self._wanted)
        graph = _gradient_graph(forward, pattern, _Request(seeds, wanted, self._with_results))
        with compiling():
            self._learn(graph)
        return graph


class _Request(NamedTuple):
    seeds: tuple[tuple[int, Format], ...]  # the results that have a gradient, each with its format
    wanted: tuple[tuple[int, Format, int], ...]  # an argument's position, a format, and its ndim
    with_results: bool  # whether the function's own results come first


class _Point:
    """See `core.maps.Point`."""

    def __init__(self, operands: Sequence[Symbol]) -> None:
        self._operands = operands

    def __getitem__(self, position: int) -> Array:
        return cast(own := self._operands[position], own._fmt.computing)

    def run(self, operation: Map, *arrays: Array) -> tuple[Array, ...]:
        count = len(self._operands)
        parameters = [self[n] for n in range(count - len(operation.parameters), count)]
        return applied(Call(operation, (*arrays, *parameters), (), ()), is_gradient=True)


@lru_cache(1024)
def _gradient_graph(forward: Graph, pattern: Pattern, request: _Request) -> Graph:
    graph, axes = forward.extended(), forward.axes(pattern)
    graph.checks = forward.checks if request.with_results else []
    wanted, is_active = {position for position, _, _ in request.wanted}, list[bool]()
    for op, inputs, fmt, detail in forward.nodes:
        reached = detail in wanted if op is Op.ARGUMENT else any(is_active[n] for n in inputs)
        is_active.append(reached and fmt.is_float and op is not Op.SIZE and op not in STEPWISE)

    # For each node, its gradient along each set of axes that is still to be summed over.
    pending: dict[int, dict[Axes, PairwiseSum]] = {}

    def pass_on(number: int, along: Axes, part: object) -> None:
        own: Array = cast(part, graph.nodes[number].fmt.computing)
        if along in (sums := pending.setdefault(number, {})):
            sums[along].add(own)
        else:
            sums[along] = PairwiseSum(own)

    def totals(number: int) -> dict[Axes, Array]:
        return {along: own.total() for along, own in pending.pop(number, {}).items()}

    with building(graph):
        for position, (index, fmt) in enumerate(request.seeds, len(pattern)):
            number, ndim, dropped = forward.results[index]
            has_axes = ndim > dropped.bit_count()
            if dropped and has_axes:
                graph.lacking[position] = dropped
            pass_on(number, axes[number], argument(position, fmt, ndim if has_axes else 0))
        found: dict[int, dict[Axes, Array]] = {}
        for number in filter(is_active.__getitem__, reversed(range(len(forward.nodes)))):
            op, inputs, fmt, detail = graph.nodes[number]
            if op is Op.ARGUMENT:
                found[int(detail)] = totals(number)
            elif op is Op.SUM and number in pending:
                g = _summed_to(totals(number), axes[number], fmt.computing)
                pass_on(inputs[0], axes[inputs[0]], g)
            for along, g in totals(number).items():
                positions = [n for n, own in enumerate(inputs) if is_active[own]]
                parts = _pull_back(graph, number, g, positions)
                for position, part in zip(positions, parts, strict=True):
                    if part is not None:
                        pass_on(inputs[position], along, part)
        graph.results = [*forward.results] if request.with_results else []
        for position, fmt, ndim in request.wanted:
            gradient = _summed_to(found.get(position, {}), pattern[position], fmt)
            lacking = forward.lacking.get(position, 0)
            graph.results.append(Result(gradient._number, ndim + lacking.bit_count(), lacking))
    return graph


def _summed_to(parts: Mapping[Axes, Symbol], axes: Axes, fmt: Format) -> Symbol:
    """The sum of the parts, with these axes."""
    own, totals = fmt.computing if len(parts) > 1 else fmt, []
    for along, part in (parts or {axes: cast(0, fmt)}).items():
        total = node(Op.BROADCAST, [cast(part, own)], own, along | axes)
        total = node(Op.SUM, [total], own, along & ~axes) if along & ~axes else total
        total._is_summed = False  # that limit is for the user's code
        totals.append(total)
    return cast(reduce(add, totals), fmt)


def _pull_back(graph: Graph, number: int, g: Array, positions: Sequence[int]) -> list[Array]:
    op, inputs, _, detail = graph.nodes[number]
    operands: list[Array] = [Symbol(graph, each, 0) for each in inputs]
    y: Array = Symbol(graph, number, 0)
    if op in (Op.CAST, Op.BROADCAST):
        return [g]
    if op is Op.WHERE:
        return [where_gradient(operands[0], g, position - 1) for position in positions]
    if op is Op.UNLESS_ZERO:
        # Its value differs from its second input only where that is NaN.
        is_spared = (operands[0] == 0) & np.isnan(operands[1])
        return [np.where(is_spared, 0, g) if position else None for position in positions]
    if isinstance(op, Map):
        refuse_constant_parameters(op, positions)
        parts: list[Array] = [*op.pullbacks[int(detail)](_Point(operands), g, positions)]
    else:
        if op is Op.WHOLE_POWER:
            op, operands = np.power, [*operands, int(detail)]
        elif op is np.power and (exponent := constant_of(operands[1])) is not None:
            operands[1] = exponent
        assert isinstance(op, np.ufunc)
        parts = [*_RULES[op](g, y, operands, positions)]
    if op in LINEAR or (op is np.multiply and any(map(_is_finite_constant, operands))):
        return parts
    # What does not reach the result gets no gradient, even where its slope is inf or NaN.
    return [p if p is None else node(Op.UNLESS_ZERO, [g, cast(p, g._fmt)], g._fmt) for p in parts]


def _is_finite_constant(symbol: Symbol) -> bool:
    return (value := constant_of(symbol)) is not None and bool(np.isfinite(value))
