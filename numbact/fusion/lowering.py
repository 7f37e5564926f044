"""Check a call of an Expression, find places for its results, and give a target its Maps."""

import math
from collections.abc import Mapping

import numpy as np

from numbact.core.call import Call
from numbact.core.dtypes import FLOAT64, Shape
from numbact.core.layout import dense_strides, memory_order
from numbact.core.lowering import lowering
from numbact.core.parameters import as_constant, check_rules
from numbact.core.target import Target
from numbact.core.views import Input, Results, View
from numbact.cpu.plan_keys import LARGEST_INTEGER
from numbact.fusion.expression import Expression
from numbact.fusion.graph import Check, Op, axes_of, shape_of
from numbact.fusion.stages import stages_of


def broadcast_shape(shapes: Mapping[str, Shape], owner: str) -> Shape:
    try:
        return np.broadcast_shapes(*shapes.values())
    except ValueError:
        got = ", ".join(f"{name} {own}" for name, own in shapes.items() if own)
        raise ValueError(
            f"the arguments of {owner} must broadcast against each other; got {got}"
        ) from None


@lowering.register
def _lower(operation: Expression, call: Call, target: Target) -> Results:
    graph = operation.graph_for(call.operands)
    given = {n: each for n, each in enumerate(call.operands) if isinstance(each, View)}
    for n, view in given.items():
        if isinstance(view.number, int) and abs(view.number) > LARGEST_INTEGER:
            raise ValueError(
                f"{operation.operands[n].name} must be at most 2**53 in size, as a Python integer; "
                f"got {view.number}: pass np.int64 or float of it"
            )
    views = {n: view.reshape(graph.lined_up(n, view.shape)) for n, view in given.items()}
    full = broadcast_shape(
        {operation.operands[n].name: v.shape for n, v in views.items()}, graph.name
    )
    pattern = tuple(axes_of(views[n].shape) if n in views else 0 for n in range(len(call.operands)))
    axes = graph.axes(pattern)
    for name, inner, outer in graph.bounded:
        if axes[inner] & ~axes[outer]:
            got, wanted = (shape_of(axes[each], full, len(full)) for each in (inner, outer))
            raise ValueError(f"{name} must broadcast to x's shape {wanted}; got shape {got}")
    for check in graph.checks:
        _check(check, views, target)

    results: dict[int, View] = {}
    sums: dict[int, View] = {}

    def as_input(number: int) -> Input:
        op, inputs, _, detail = graph.nodes[number]
        if op is Op.SIZE:
            return float(math.prod(shape_of(axes[inputs[0]] & int(detail), full, len(full))))
        view = sums[number] if op is Op.SUM else views[int(detail)]
        return as_constant(view.host_array, FLOAT64) if view.is_constant else view

    for stage in stages_of(graph, pattern):
        shape = shape_of(stage.axes, full, len(full))
        # The first argument that has all these axes gives their order in memory.
        model = next((views[n] for n in views if pattern[n] == stage.axes), None)
        places = []
        for number, index in stage.outputs:
            node, kept = graph.nodes[number], shape_of(axes[number], full, len(full))
            if index is None:
                place = sums[number] = target.empty(kept, node.fmt.compute)
            else:
                own = shape_of(axes[number], full, *graph.results[index][1:])
                order = None if node.op is Op.SUM else _order(model, own)
                place = results[index] = target.empty(own, node.fmt.dtype, order)
            places.append(place.reshape(kept))
        domain = View(0, shape, dense_strides(shape, 1, _order(model, shape)), np.dtype(bool))
        inputs, outs = [*map(as_input, stage.inputs)], stage.map.outs
        target.map(stage.map, FLOAT64, inputs, places[:outs], places[outs:], domain)
    return results[0] if graph.is_single else tuple(results[n] for n in range(len(results)))


def _order(model: View | None, shape: Shape) -> Shape | None:
    return model and memory_order(shape, model.reshape(shape).strides)


def _check(check: Check, views: Mapping[int, View], target: Target) -> None:
    operands, values, fmt = check
    given = [views[each] if isinstance(each, int) else each for each in values]
    arrays = [each.host_array if isinstance(each, View) else np.array(each) for each in given]
    check_rules([each.parameter for each in operands if each.parameter], arrays, fmt)
    target.check(operands, fmt, given)
