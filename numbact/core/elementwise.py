"""The Maps of the elementwise definitions: their arithmetic, and their derivatives for the tape."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypedDict

from numbact.codegen.processor import vector_bytes
from numbact.codegen.symbolic import Condition, Value, is_device_code, select
from numbact.core.broadcasting import BroadcastMap
from numbact.core.dtypes import Array
from numbact.core.maps import Cost, Map, Point, Pullback, wide
from numbact.core.operation import GRAD, Operand, Role, X
from numbact.maths.near_zero import NearZero, standing_in
from numbact.maths.primitives import ONE, ZERO, mul
from numbact.maths.subnormals import tail_product

if TYPE_CHECKING:
    from numbact.core.definition import Activation, Binary, Gate

# (point, the gradient of a result) -> the gradient of one operand.
Rule = Callable[[Point, Array], Array]

_PAIR = Operand("a", Role.DATA), Operand("b", Role.DATA)


def _chain(grad: Value, slope: Value, is_flat: Condition, x: Value) -> Value:
    """The chain rule. What happens on a flat piece and at NaN is decided here alone."""
    # The sum is a second use of grad. With only one, AVX-512 loads it under the mask of `is_flat`,
    # which halves the speed of a loop over memory.
    nan = x + grad if not is_device_code() and vector_bytes() == 64 else x
    product = grad if slope is ONE else tail_product(grad, slope)
    return select(x != x, nan, select(is_flat, ZERO, product))


def _through(
    activation: Activation, grad: Value, x: Value, *parameters: Value, rule: NearZero | None = None
) -> Value:
    x, finish = standing_in(rule, x, parameters)
    is_flat = activation.flat(x, *parameters) if activation.flat else False
    return _chain(grad, finish(activation.slope(x, *parameters)), is_flat, x)


class _Traits(TypedDict):
    cost: Cost
    allows_low_precision: bool
    has_tails: bool


def _traits(cost: Cost, *, multiplies: bool) -> _Traits:
    """The costly functions are the smooth ones, which have polynomials and tails."""
    is_smooth = cost > Cost.SLIGHT
    return _Traits(cost=cost, allows_low_precision=is_smooth, has_tails=is_smooth and multiplies)


def _each(*rules: Rule | None) -> Pullback:
    """From a rule for each operand."""
    return lambda at, g, positions: [(rule := rules[n]) and rule(at, g) for n in positions]


def _operands(activation: Activation) -> tuple[Operand, ...]:
    return X, *(Operand(each.name, Role.PARAMETER, each) for each in activation.parameters)


def activation_forward(activation: Activation) -> Map:
    operands = _operands(activation)

    def by_parameter(rule: Callable[..., Array] | None) -> Rule | None:
        return rule and (lambda at, g: rule(g, *(at[n] for n in range(len(operands)))))

    by_rules = _each(None, *(by_parameter(each.gradient) for each in activation.parameters))

    def pullback(at: Point, g: Array, positions: Sequence[int]) -> Sequence[Array | None]:
        if activation.partial and 1 in positions:
            both = at.run(activation.backward_map, g, at[0])
            return [both[position] for position in positions]
        dx = () if positions[0] else at.run(activation.backward_map.unsummed, g, at[0])
        return (*dx, *by_rules(at, g, positions[len(dx) :])) if positions[-1] else dx

    def compute(x: Value, *parameters: Value) -> Sequence[Value]:
        x, finish = standing_in(activation.near_zero[0], x, parameters)
        return [finish(activation.value(x, *parameters))]

    return Map(
        activation.name,
        activation.label,
        operands,
        compute,
        origin=(activation, "forward_map"),
        **_traits(activation.cost, multiplies=False),
        near_zero=activation.near_zero[0],
        pullbacks=(pullback,),
        by_kernel=(0, 1) if activation.partial else (0,),
    )


def activation_backward(activation: Activation) -> Map:
    operands, name = (GRAD, *_operands(activation)), activation.name

    def rest(at: Point) -> list[Array]:
        return [at[n] for n in range(1, len(operands))]

    def times_grad(rule: Callable[..., Array] | None) -> Rule | None:
        return rule and (lambda at, g: rule(g * at[0], *rest(at)))

    pullbacks = [
        _each(
            lambda at, g: at.run(activation.backward_map.unsummed, g, at[1])[0],
            times_grad(activation.second),
            *(times_grad(each.slope_gradient) for each in activation.parameters),
        )
    ]
    partial = activation.partial

    def compute(grad: Value, x: Value, *parameters: Value) -> Sequence[Value]:
        dx = _through(activation, grad, x, *parameters, rule=activation.near_zero[1])
        if not partial:
            return [dx]
        return dx, _chain(wide(grad), partial.slope(wide(x)), partial.flat(x), wide(x))

    if partial:
        (parameter,) = activation.parameters
        gradient = parameter.gradient
        assert gradient is not None
        by_x = times_grad(parameter.slope_gradient)
        pullbacks.append(_each(lambda at, g: gradient(g, *rest(at)), by_x, None))
    return Map(
        name,
        f"{activation.label}_backward",
        operands,
        compute,
        origin=(activation, "backward_map"),
        **_traits(activation.cost, multiplies=True),
        near_zero=activation.near_zero[1],
        summed=(2,) if partial else (),
        terms=(None,) if partial else (),
        pullbacks=tuple(pullbacks),
    )


def gate_forward(gate: Gate) -> Map:
    def pullback(at: Point, g: Array, positions: Sequence[int]) -> Sequence[Array]:
        both = at.run(gate.backward_map, g, at[0], at[1])
        return [both[position] for position in positions]

    return Map(
        gate.name,
        gate.label,
        _PAIR,
        lambda a, b: [tail_product(b, gate.activation.value(a))],
        origin=(gate, "forward_map"),
        **_traits(gate.activation.cost, multiplies=True),
        pullbacks=(pullback,),
        by_kernel=(0, 1),
    )


def gate_backward(gate: Gate) -> Map:
    activation, second = gate.activation, gate.activation.second

    def times_slope(at: Point, g: Array) -> Array:
        return at.run(activation.backward_map, g, at[1])[0]

    of_da = _each(
        lambda at, g: times_slope(at, g) * at[2],
        second and (lambda at, g: second(g * (at[0] * at[2]), at[1])),
        lambda at, g: times_slope(at, g) * at[0],
    )
    of_db = _each(
        lambda at, g: g * at.run(activation.forward_map, at[1])[0],
        lambda at, g: times_slope(at, g * at[0]),
        None,
    )
    return Map(
        gate.name,
        f"{gate.label}_backward",
        (GRAD, *_PAIR),
        lambda grad, a, b: [
            _through(activation, mul(grad, b), a),
            tail_product(grad, activation.value(a)),
        ],
        origin=(gate, "backward_map"),
        outs=2,
        **_traits(activation.cost, multiplies=True),
        pullbacks=(of_da, of_db),
    )


def binary_forward(binary: Binary) -> Map:
    def pullback(at: Point, g: Array, positions: Sequence[int]) -> Sequence[Array]:
        both = at.run(binary.backward_map, g, at[0], at[1])
        return [both[position] for position in positions]

    return BroadcastMap(
        binary.name,
        binary.label,
        _PAIR,
        lambda a, b: [binary.value(a, b)],
        origin=(binary, "forward_map"),
        **_traits(binary.cost, multiplies=False),
        pullbacks=(pullback,),
        by_kernel=(0, 1),
    )


def binary_backward(binary: Binary) -> Map:
    def of_result(number: int) -> Pullback:
        return _each(
            lambda at, g: binary.first(g, at[1], at[2])[number],
            lambda at, g: binary.second(g * at[0], at[1], at[2])[number],
            lambda at, g: binary.second(g * at[0], at[1], at[2])[number + 1],
        )

    return BroadcastMap(
        binary.name,
        f"{binary.label}_backward",
        (GRAD, *_PAIR),
        lambda grad, a, b: [tail_product(grad, slope) for slope in binary.slopes(a, b)],
        origin=(binary, "backward_map"),
        outs=2,
        **_traits(binary.cost, multiplies=True),
        pullbacks=(of_result(0), of_result(1)),
    )
