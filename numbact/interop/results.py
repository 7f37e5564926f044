"""What the adapters share."""

from collections.abc import Callable, Container, Iterable
from itertools import zip_longest
from typing import Any, cast

import numpy as np

from numbact.core.call import Call
from numbact.core.dtypes import Array, Shape
from numbact.core.operation import Role
from numbact.dispatch import operand, submit
from numbact.fusion.expression import Expression
from numbact.fusion.graph import Graph, Op

# An array of whichever library a container holds, or the container. None of them has static types.
Foreign = Any


def model_of(call: Call, kinds: tuple[type, ...]) -> Foreign | None:
    """The operand whose labels the results take, if there is one."""
    labelled = [each for each in call.named(Role.DATA).values() if isinstance(each, kinds)]
    return max(labelled, key=lambda each: getattr(each, "ndim", np.inf), default=None)


def lacking(call: Call, name: str, shape: Shape) -> Shape:
    """The axes of an x of that shape which the operand of this name skips."""
    operation, position = call.operation, [*call.named()].index(name)
    ndim = np.ndim(cast(Foreign, call.operands[position]))
    return operation.lacking(operation.operands[position], ndim, shape, call.options)


def check_fit(result: Array, lengths: Iterable[int]) -> None:
    if np.shape(result) != tuple(lengths):
        raise ValueError(f"a result of shape {result.shape} does not fit its operands' labels")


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
    wrap_summed: Callable[[Foreign, str], object],
) -> object:
    """Each result as the caller's own out, or else wrapped. A summed one comes with the name of
    its operand.
    """
    parts, operation = results if isinstance(results, tuple) else (results,), call.operation
    own = []
    for number, (part, out) in enumerate(zip_longest(parts, call.outs)):
        if part is None or out is not None:
            own.append(out)
        elif number in operation.owners:
            own.append(wrap_summed(part, operation.operands[operation.owners[number]].name))
        else:
            own.append(wrap(part))
    return tuple(own) if isinstance(results, tuple) else own[0]
