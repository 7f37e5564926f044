"""A graph's nodes as scalar code. A boolean is a byte that holds 0 or 1."""

import operator
from collections.abc import Callable, Hashable, Mapping, Sequence

import numpy as np

from numbact.codegen.symbolic import F32, I32, Value, as_value, select, type_of
from numbact.core.dtypes import FLOAT16, Format
from numbact.core.maps import Cost, Map
from numbact.fusion import rare
from numbact.fusion.graph import Graph, Node, Op
from numbact.maths import conversions, elementary, trigonometry
from numbact.maths.power import power, whole_power
from numbact.maths.primitives import INFINITY, mul, sqrt

COMPARISONS: dict[Hashable, Callable[[Value, Value], Value]] = {
    np.less: operator.lt,
    np.less_equal: operator.le,
    np.greater: operator.gt,
    np.greater_equal: operator.ge,
    np.equal: operator.eq,
    np.not_equal: operator.ne,
}
PREDICATES: dict[Hashable, Callable[[Value], Value]] = {
    np.isnan: lambda x: x != x,
    np.isinf: lambda x: abs(x) == INFINITY,
    np.isfinite: lambda x: abs(x) < INFINITY,
}
BITWISE: dict[Hashable, Callable[..., Value]] = {
    np.bitwise_and: operator.and_,
    np.bitwise_or: operator.or_,
    np.bitwise_xor: operator.xor,
    np.invert: operator.invert,
}
_TRANSCENDENTAL: dict[Hashable, Callable[..., Value]] = {
    np.exp: elementary.exp,
    np.expm1: elementary.expm1,
    np.log: elementary.log,
    np.log1p: elementary.log1p,
    np.tanh: elementary.tanh,
    np.sin: trigonometry.sin,
    np.cos: trigonometry.cos,
    np.power: power,
}


def _product(a: Value, b: Value) -> Value:
    return mul(a, b) if a.is_float else a * b


_FUNCTIONS: dict[Hashable, Callable[..., Value]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: _product,
    np.divide: operator.truediv,
    np.positive: lambda x: x,
    np.negative: operator.neg,
    np.square: lambda x: _product(x, x),
    np.sqrt: sqrt,
    Op.WHERE: lambda condition, a, b: select(condition != 0, a, b),
    Op.BROADCAST: lambda x: x,
    Op.UNLESS_ZERO: lambda g, part: select(g == 0, 0, part),
    **PREDICATES,
    **BITWISE,
    **_TRANSCENDENTAL,
    **rare.FUNCTIONS,
}
# These compare, so each gets a function that puts unsigned integers in the order of signed ones.
_ORDERING: dict[Hashable, Callable[..., Value]] = {
    np.maximum: lambda key, a, b: select((key(a) > key(b)) | (a != a), a, b),
    np.minimum: lambda key, a, b: select((key(a) < key(b)) | (a != a), a, b),
    np.absolute: lambda key, x: abs(x) if key(x) is x else x,
    np.sign: lambda key, x: select(x == 0, 0, select(x != x, x, _sign_of(x, key(x) is x))),
}
STEPWISE = np.sign, np.rint, np.floor, np.ceil, np.trunc  # they have no gradient
UFUNCS = {each for each in (*_FUNCTIONS, *_ORDERING, *COMPARISONS) if isinstance(each, np.ufunc)}


def _sign_of(x: Value, is_signed: bool) -> Value:
    return select((x < 0) & is_signed, -1, as_value(1, x.type))


def _rounded(value: Value, fmt: Format) -> Value:
    """To the nearest number of a 16-bit type, as NumPy and ml_dtypes round."""
    single = value.to(F32)
    if fmt is not FLOAT16:
        return conversions.widen_bfloat16(conversions.narrow_bfloat16(single))
    # An inexact float32 is made odd, so that rounding it again gives what one rounding would.
    bits = single.view(I32) - (abs(single) > abs(value)).to(I32)
    odd = bits | ((single < value) | (single > value)).to(I32)
    return conversions.widen_float16(conversions.narrow_float16(odd.view(F32)))


def _cast(value: Value, source: Format, node: Node) -> Value:
    if node.fmt.dtype.kind == "b":
        return value != 0
    if node.detail and source.is_float:
        return _rounded(value, node.fmt)
    value = value.to(type_of(node.fmt.compute), is_signed=source.dtype.kind == "i")
    return _rounded(value, node.fmt) if node.detail else value


def _computed(graph: Graph, node: Node, inputs: Sequence[Value]) -> Value:
    op, _, fmt, detail = node
    if op is Op.CONSTANT:
        return as_value(float(detail) if fmt.is_float else int(detail), type_of(fmt.compute))
    source = graph.nodes[node.inputs[0]].fmt

    def key(value: Value) -> Value:
        return value ^ -(1 << value.bits - 1) if source.dtype.kind == "u" else value

    if op is Op.CAST:
        return _cast(inputs[0], source, node)
    if op is Op.WHOLE_POWER:
        return whole_power(inputs[0], int(detail))
    if op is np.invert and fmt.dtype.kind == "b":
        return inputs[0] == 0
    if op in COMPARISONS:
        return COMPARISONS[op](*map(key, inputs))
    return _ORDERING[op](key, *inputs) if op in _ORDERING else _FUNCTIONS[op](*inputs)


def evaluate(graph: Graph, needed: Sequence[int], given: Mapping[int, Value]) -> dict[int, Value]:
    """Emit these nodes. LLVM then does once whatever a value and its slope have in common."""
    values: dict[int, Value] = {}
    calls: dict[tuple[Map, tuple[int, ...]], list[Value]] = {}
    for number in needed:
        op, inputs, fmt, detail = node = graph.nodes[number]
        if number in given:
            value = given[number]
        elif isinstance(op, Map):
            if (op, inputs) not in calls:
                parameters = inputs[len(inputs) - len(op.parameters) :]
                to_check = [graph.nodes[each].op is not Op.CONSTANT for each in parameters]
                calls[op, inputs] = op.apply_or_nan([values[each] for each in inputs], to_check)
            value = calls[op, inputs][int(detail)]
        else:
            value = _computed(graph, node, [values[each] for each in inputs])
        value = value != 0 if fmt.dtype.kind == "b" else value
        values[number] = value.to(type_of(fmt.compute))
    return values


def cost_of(nodes: Sequence[Node]) -> Cost:
    """From a rough count of instructions."""
    weights = {Cost.SLIGHT: 3, Cost.EXPONENTIAL: 20, Cost.HEAVY: 35}
    total = sum(
        weights[op.cost] if isinstance(op, Map) else 35 if op in _TRANSCENDENTAL else 1
        for op, inputs, _, _ in nodes
        if inputs and op is not Op.CAST
    )
    return Cost.SLIGHT if total < 12 else Cost.HEAVY if total < 130 else Cost.COMPOUND
