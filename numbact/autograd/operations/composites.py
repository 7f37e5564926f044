"""The rule of row functions and losses: their two kernels, and their array code for all else."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import NamedTuple
from typing import cast as typed

import numpy as np

from numbact.autograd.operations.calls import OperationCall, Results, rule_for
from numbact.autograd.rules import as_array, cast, with_value
from numbact.autograd.summation import sum_over
from numbact.autograd.trace import Traced, plain
from numbact.autograd.types import Gradients, Like, Operand, Value
from numbact.core.composite import CompositeOp
from numbact.core.dtypes import Format, Shape
from numbact.core.layout import with_ones
from numbact.core.operands import format_of
from numbact.core.operation import Options, Role
from numbact.dispatch import run


class _Rows(NamedTuple):
    """See `core.composite.Rows`."""

    axes: Shape

    def sum(self, terms: Like) -> Like:
        return sum_over(terms, self.axes)

    def constant(self, value: Like) -> Like:
        return plain(value)


class _CompositeCall(OperationCall[CompositeOp]):
    __slots__ = ("_statistics",)

    def forward(self, *operands: object) -> Like:
        results = run(self.operation.for_tape, *operands, *self.options, None)
        y, self._statistics = results if type(results) is tuple else (results, None)
        return y

    def pullback(
        self,
        given: Mapping[int, Value],
        at: Sequence[Value],
        positions: tuple[int, ...],
        formats: tuple[Format, ...],
    ) -> Gradients:
        backward: Like = self.operation.definition.backward
        is_wide = not positions[0] and not formats[0].is_16_bit
        backward = backward.for_tape.wide if is_wide else backward.for_tape
        parts = run(backward, self._statistics, given[0], *at, *self.options, None)
        places = self.operation.by_kernel  # in the order in which the backward gives them
        return [parts[places.index(n)] for n in positions] if len(places) > 1 else [parts]


@rule_for(CompositeOp)
def _composite(
    operation: CompositeOp, operands: Sequence[Operand | None], options: Options
) -> Results:
    if operation.is_backward:
        return _backward(operation, operands, options)
    for position, each in enumerate(operands):
        if position not in operation.by_kernel and isinstance(each, Traced):
            exact = _exact(operation, operands, options)
            return _with_value(_array_code(operation, operands, options, exact.shape), exact)
    return _CompositeCall(operation, options).recorded(operands)


def _exact(operation: CompositeOp, operands: Sequence[Operand | None], options: Options) -> Like:
    """The kernel's results, as no tape sees them. This comes first, as it checks the arguments."""
    return OperationCall(operation, options).forward(*map(plain, operands))


def _backward(
    operation: CompositeOp, operands: Sequence[Operand | None], options: Options
) -> Results:
    exact = _exact(operation, operands, options)
    exact = exact if type(exact) is tuple else (exact,)
    forward, grad = typed(CompositeOp, operation.definition.forward), operands[operation.lead - 1]
    given = [*operands[operation.lead :]]
    x = as_array(given[0])
    fmt, shape = format_of(x), operation.change(x.shape, options).of(x.shape)
    places = [position for position in forward.by_kernel if given[position] is not None]

    def function(*watched: Value) -> Value:
        own = dict(enumerate(given)) | dict(zip(places, watched, strict=True))
        return _array_code(forward, [*own.values()], options, shape)

    # The transforms are built on the rules, so they cannot be imported before them.
    vjp = import_module("numbact.autograd.transforms").vjp
    _, pullback = vjp(function, *(cast(as_array(given[n]), fmt.compute) for n in places))
    parts = iter(pullback(cast(as_array(grad), fmt.compute)))
    results: list[Like] = [
        each if each is None else _with_value(next(parts), each) for each in exact
    ]
    joined: Results = tuple(results) if results[1:] else results[0]
    return joined


def _with_value(formula: Value, exact: Value) -> Value:
    return with_value(cast(formula, exact.dtype), exact)


def _array_code(
    operation: CompositeOp, operands: Sequence[Operand | None], options: Options, shape: Shape
) -> Value:
    """The forward, in the compute type. `shape` is that of its result."""
    x, named = as_array(operands[0]), dict[str, Like]()
    for own, value in zip(operation.operands, operands, strict=True):
        named[own.name] = value = value if value is None else as_array(value)
        if value is None:
            continue
        lacking = operation.lacking(own, value.ndim, x.shape, options)
        if lacking and value.ndim:
            value = value.reshape(with_ones(value.shape, lacking, x.ndim))
        is_whole = own.role is Role.MASK or (own.role is Role.TARGET and lacking)
        named[own.name] = value if is_whole else cast(value, format_of(x).compute)
    if not x.size:
        return np.broadcast_to(named["x"].sum(), shape)
    with np.errstate(all="ignore"):
        return operation.array_code(_Rows(operation.axes(x.ndim, options)), named, options).reshape(
            shape
        )
