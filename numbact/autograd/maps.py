"""The rule of every Map, read from its pullbacks."""

from collections.abc import Iterable, Sequence
from typing import cast as typed

from numbact.autograd.calls import Results, rule_for, run_plain, with_backward
from numbact.autograd.rules import as_array, cast
from numbact.autograd.trace import Rule, Traced, apply
from numbact.autograd.types import Gradients, Operand, Value
from numbact.core.call import Call
from numbact.core.definition import CATALOGUE
from numbact.core.dtypes import Array, format_for
from numbact.core.maps import Halved, Map, Pullback
from numbact.dispatch import run, submit_halves


class _Point:
    """See `core.maps.Point`. Its values may be watched, which array code does not notice."""

    def __init__(self, operation: Map, operands: Sequence[Value]) -> None:
        self._operation, self._operands = operation, operands

    def __getitem__(self, position: int) -> Array:
        value, parameter = self._operands[position], self._operation.operands[position].parameter
        given = as_array(parameter.if_none if parameter and value is None else value)
        compute = format_for(self._operands[self._operation.lead].dtype).compute
        return typed(Array, cast(given, compute))

    def run(self, operation: Map, *arrays: Array) -> tuple[Array, ...]:
        parameters = self._operands[len(self._operands) - len(operation.parameters) :]
        results = run(operation, *arrays, *parameters, *[None] * operation.outs)
        return results if isinstance(results, tuple) else (results,)


def refuse_constant_parameters(operation: Map, watched: Iterable[int]) -> None:
    for name, _, parameter, _ in (operation.operands[position] for position in watched):
        if parameter and parameter.gradient is None:
            raise TypeError(
                f"the tape cannot differentiate {operation.name} with respect to "
                f"{name}: pass a value that is not watched"
            )


@rule_for(Map)
def _map(operation: Map, operands: Sequence[Operand | None], call: Call) -> Results:
    if operation.parameters:
        watched = (n for n, each in enumerate(operands) if isinstance(each, Traced))
        refuse_constant_parameters(operation, watched)

    def recorded(result: Value, rule: Pullback) -> Value:
        def pullback(
            g: Value, _: Value, at: Sequence[Value], positions: Sequence[int]
        ) -> Gradients:
            return rule(_Point(operation, at), typed(Array, g), positions)

        return apply(lambda *_: result, Rule(pullback), *operands)

    results = tuple(map(recorded, run_plain(call), operation.pullbacks))
    return results if len(results) > 1 else results[0]


@rule_for(Halved)
def _halves(operation: Halved, operands: Sequence[Operand | None], call: Call) -> Results:
    if operation.is_backward:
        result: Value = submit_halves(operation, call)
        return result
    # One kernel writes both halves of the gradient, where slices would each pad theirs with zeros.
    return with_backward(CATALOGUE[operation.label].backward, as_array(operands[0]), call)
