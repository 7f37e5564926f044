"""Add nodes to the graph that is being traced."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from numbact.core.dtypes import FLOAT64, Format, converted, is_float, own_format
from numbact.core.operands import ALLOWED_VALUES
from numbact.fusion.graph import Graph, Node, Op
from numbact.fusion.refusals import refusal
from numbact.fusion.symbols import Symbol

# What the user's code hands to an operation: a Symbol, a number, or something to refuse.
Given = Any

INTEGER = own_format(np.dtype(np.int64))
TWO_USES = "a vector both as prelu's weight along an inner axis and in another way"

# The graph, and the most nodes that it may have.
_current: ContextVar[tuple[Graph, float] | None] = ContextVar("graph", default=None)


@contextmanager
def building(graph: Graph, limit: float = np.inf) -> Iterator[None]:
    token = _current.set((graph, limit))
    try:
        with np.errstate(all="ignore"):  # dtypes are found by running NumPy on samples
            yield
    finally:
        _current.reset(token)


def node(op: Hashable, inputs: Sequence[Symbol], fmt: Format, detail: int | str = 0) -> Symbol:
    current = _current.get()
    if current is None or any(each._graph is not current[0] for each in inputs):
        raise refusal("a traced value of another call", "pass it as an argument")
    graph, limit = current
    for each in inputs if graph.lacking else ():
        if each._node.op is Op.ARGUMENT and each.ndim == 1 and each._node.detail in graph.lacking:
            raise refusal(TWO_USES, "pass it twice")
    number = graph.add(Node(op, tuple(each._number for each in inputs), fmt, detail))
    if number > limit:
        raise refusal(f"more than {limit:,} operations", "split the function in two")
    symbol = Symbol(graph, number, max((each._rank for each in inputs), default=0))
    for each in inputs:
        if each._is_summed:
            symbol._is_summed, symbol._dropped = True, each._dropped
    return symbol


def argument(position: int, fmt: Format, rank: int) -> Symbol:
    symbol = node(Op.ARGUMENT, [], fmt, position)
    symbol._rank = rank
    symbol._graph.scalars.update([] if rank else [position])
    return symbol


def constant(value: float, fmt: Format) -> Symbol:
    """A node for a number, which is rounded to the compute type."""
    value = bool(value) if fmt.dtype == bool else value
    number = converted(np.array(value, np.float64), fmt.compute) if fmt.is_float else value
    return node(Op.CONSTANT, [], fmt, repr(float(number) if fmt.is_float else int(number)))


def constant_of(symbol: Symbol) -> float | None:
    op, _, fmt, text = symbol._node
    return None if op is not Op.CONSTANT else float(text) if fmt.is_float else int(text)


def checked(value: Given) -> Given:
    """A Symbol or a real number."""
    if isinstance(value, Symbol | int | float):
        return value
    if isinstance(value, np.generic) and (is_float(value.dtype) or value.dtype.kind in "iub"):
        return value
    if isinstance(value, list | tuple) or np.ndim(value) or isinstance(value, np.ndarray):
        raise refusal("an array from outside its arguments", "pass it as an argument")
    raise refusal(f"a {type(value).__name__} as an operand", f"it takes {ALLOWED_VALUES}")


def sample(value: Given) -> Given:
    """Something that NumPy promotes as it would this operand."""
    if not isinstance(value := checked(value), Symbol):
        return value
    return value._weak(1) if value._weak else np.ones(1, value.dtype)


def format_of(value: object) -> Format:
    """The format of an operand or a sample. Python's integers are held in float64."""
    if isinstance(value, Symbol):
        return value._fmt
    if type(value) in (int, float):
        return FLOAT64
    dtype = np.asarray(value).dtype
    if not (is_float(dtype) or dtype.kind in "iub"):
        raise refusal(f"dtype {dtype}", f"it takes {ALLOWED_VALUES}")
    return own_format(dtype)


def cast(value: Given, fmt: Format, *, rounds: bool = False) -> Symbol:
    """An operand in another format. A 16-bit one keeps float32's digits, unless it `rounds`."""
    rounds &= fmt.is_16_bit and format_of(checked(value)) is not fmt
    if not isinstance(value := checked(value), Symbol):
        return constant(np.array(value).astype(fmt.dtype).item() if rounds else value, fmt)
    return value if value._fmt is fmt else node(Op.CAST, [value], fmt, rounds)


def uncast(symbol: Symbol) -> Node:
    """Its node, or the one that it is a plain cast of."""
    op, inputs, _, rounds = symbol._node
    return symbol._graph.nodes[inputs[0]] if op is Op.CAST and not rounds else symbol._node


def require_broadcast(name: str, value: Symbol, x: Symbol) -> None:
    """That `value` broadcasts to x's shape. Its lengths are checked at each call."""
    if value.ndim > x.ndim:
        raise ValueError(f"{name} must broadcast to x's {x.ndim} axes; got {value.ndim}")
    x._graph.bounded.append((name, value._number, x._number))


def refuse_summed(name: str, operands: Sequence[object]) -> None:
    if any(isinstance(each, Symbol) and each._is_summed for each in operands):
        raise refusal(
            f"{name} of a sum or a mean",
            "only scalars can scale or shift one, so return it and go on outside",
        )
