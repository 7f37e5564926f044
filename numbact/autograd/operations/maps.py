"""The rule of every Map, read from its pullbacks."""

from collections.abc import Iterable, Mapping, Sequence
from typing import cast as typed

import numpy as np

from numbact.autograd.operations.calls import OperationCall, Results, rule_for
from numbact.autograd.rules import as_array, cast, widened
from numbact.autograd.summation import sum_to
from numbact.autograd.trace import Traced
from numbact.autograd.types import Gradients, Like, Operand, Value
from numbact.autograd.unused import spared
from numbact.core.call import Call
from numbact.core.definition import CATALOGUE
from numbact.core.dtypes import Array, DType, Format, format_for
from numbact.core.maps import Halved, Map
from numbact.core.operation import Options
from numbact.dispatch import run, submit_halves


class _Point:
    """See `core.maps.Point`. Its values may be watched, which array code does not notice."""

    __slots__ = ("_dtype", "_operands", "_operation")

    def __init__(self, operation: Map, operands: Sequence[Value], dtype: DType) -> None:
        self._operation, self._operands, self._dtype = operation, operands, dtype

    def __getitem__(self, position: int) -> Array:
        if type(value := self._operands[position]) is np.ndarray and value.dtype is self._dtype:
            return value
        parameter = self._operation.operands[position].parameter
        given = as_array(parameter.if_none if parameter and value is None else value)
        return typed(Array, cast(given, self._dtype))

    def run(self, operation: Map, *arrays: Like) -> tuple[Array, ...]:
        if count := len(operation.parameters):
            arrays = (*arrays, *self._operands[-count:])
        operation = operation.sparing if operation.is_backward else operation
        results = run(operation, *arrays, *operation.no_outs)
        return results if isinstance(results, tuple) else (results,)


def refuse_constant_parameters(operation: Map, watched: Iterable[int]) -> None:
    for name, _, parameter, _ in (operation.operands[position] for position in watched):
        if parameter and parameter.gradient is None and not parameter.is_learned:
            raise TypeError(
                f"the tape cannot differentiate {operation.name} with respect to "
                f"{name}: pass a value that is not watched"
            )


class _MapCall(OperationCall[Map]):
    __slots__ = ("_fmt",)

    def forward(self, *operands: object) -> Like:
        results = run(self.operation, *operands, *self.operation.no_outs)
        self._fmt = format_for((results[0] if type(results) is tuple else results).dtype)
        return results

    def pullback(
        self,
        given: Mapping[int, Like],
        at: Sequence[Value],
        positions: tuple[int, ...],
        formats: tuple[Format, ...],
    ) -> Gradients:
        operation, fmt = self.operation, self._fmt
        if all(map(operation.by_kernel.__contains__, positions)):
            is_final = fmt.is_16_bit and formats.count(fmt) == len(formats)
            for position in operation.inputs:  # a number among them must keep its digits
                is_final = is_final and at[position].dtype == fmt.dtype
            point = _Point(operation, at, fmt.dtype if is_final else fmt.compute)
            return operation.pullbacks[0](point, given[0], positions)
        point, totals = _Point(operation, at, fmt.compute), dict[int, Like]()
        for number in given:
            g: Like = cast(given[number], fmt.compute)
            part: Like
            for n, part in zip(
                positions, operation.pullbacks[number](point, g, positions), strict=True
            ):
                if part is not None:
                    part = spared(at[0], part) if operation.spares_zeros and n else part
                    part = sum_to(spared(g, part), np.shape(at[n]))
                    totals[n] = totals[n] + part if n in totals else part
        return map(totals.get, positions)


@rule_for(Map)
def _map(operation: Map, operands: Sequence[Operand | None], options: Options) -> Results:
    if operation.parameters:
        watched = [n for n, each in enumerate(operands) if isinstance(each, Traced)]
        refuse_constant_parameters(operation, watched)
    return _MapCall(operation, options).recorded(operands)


class _HalvedCall(OperationCall[Halved]):
    """One kernel writes both halves of the gradient, where slices would each pad theirs with 0."""

    __slots__ = ()

    def pullback(
        self, given: Mapping[int, Value], at: Sequence[Value], _: object, formats: Sequence[Format]
    ) -> Gradients:
        backward = typed(Halved, CATALOGUE[self.operation.label].backward)
        x = at[0] if formats[0].is_16_bit else widened(at[0])
        return [run(backward.sparing, given[0], x, *self.options, None)]


@rule_for(Halved)
def _halves(operation: Halved, operands: Sequence[Operand | None], options: Options) -> Results:
    if operation.is_backward:
        result: Value = submit_halves(operation, Call(operation, (*operands,), options, (None,)))
        return result
    return _HalvedCall(operation, options).recorded(operands)
