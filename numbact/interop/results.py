"""What the adapters share."""

from collections.abc import Callable, Container
from typing import Any

from numbact.core.call import Call
from numbact.core.dtypes import Array
from numbact.core.operation import Role
from numbact.dispatch import operand, submit
from numbact.fusion.expression import Expression
from numbact.fusion.graph import Graph, Op

# An array of whichever library a container holds, or the container. None of them has static types.
Foreign = Any


def model_of(call: Call, kinds: tuple[type, ...]) -> Foreign | None:
    """The operand whose labels the results take, if there is one."""
    return next((each for each in call.named(Role.DATA).values() if isinstance(each, kinds)), None)


def graph_of(call: Call) -> Graph:
    """That of a fused function's call, whose operands have a shape and a dtype, or are numbers."""
    operation = call.operation
    assert isinstance(operation, Expression)
    if (graph := operation.graph_for(call.operands)).uses(Op.SUM):
        raise TypeError(
            f"{operation.name} ends in a sum or a mean, which fuse computes on plain arrays alone: "
            "pass their values, or return the terms and add those up outside"
        )
    return graph


def as_operands(call: Call) -> Call:
    """With lists and the like as arrays, as `graph_of` needs them."""
    pairs = zip(call.operation.operands, call.operands, strict=True)
    return call._replace(operands=tuple(v if e.keeps(v) else operand(e.name, v) for e, v in pairs))


def refuse_unlabelled(call: Call, labelled: Container[str]) -> None:
    """For labelled operands that differ in their axes, or in the order of their labels."""
    for name, value in as_operands(call).named().items():
        if name not in labelled and getattr(value, "shape", ()) != ():
            raise TypeError(
                f"{name} needs labels, because the other operands of {call.operation.name} differ "
                "in their dimensions or in their order, and it could be matched to any of them"
            )


def each_result(call: Call, wrap: Callable[[Foreign, list[str]], object]) -> object:
    """Run a fused function. `wrap` gets each result, and the names of the operands behind it."""
    graph, names = graph_of(call := as_operands(call)), [*call.named()]
    sources = ([names[position] for position in graph.sources(each)] for each in graph.results)
    results = submit(call)
    return wrap(results, next(sources)) if graph.is_single else tuple(map(wrap, results, sources))


def places_of(wanted: Foreign, own: Foreign) -> Array | None:
    """Where each label of one pandas index is in another, or None unless each is there once."""
    if not own.is_unique:
        return None
    places: Array = own.get_indexer(wanted)
    return None if places.min(initial=0) < 0 else places


def wrapped(
    call: Call,
    results: Foreign,
    wrap: Callable[[Foreign], object],
    wrap_summed: Callable[[Foreign, object], object] = lambda total, _: total,
) -> object:
    """Each result as the caller's own out, or else wrapped. A summed one comes with its operand."""
    parts, operation = results if isinstance(results, tuple) else (results,), call.operation
    own = [wrap(part) if out is None else out for part, out in zip(parts, call.outs, strict=False)]
    summed = (call.operands[position] for position in operation.summed)
    own += map(wrap_summed, parts[operation.outs :], summed)
    return tuple(own) if isinstance(results, tuple) else own[0]
