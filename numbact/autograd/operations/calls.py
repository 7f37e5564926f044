"""What the rules of numbact's own operations share."""

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

import numpy as np

from numbact.autograd.constants import follow_call
from numbact.autograd.graph import Kernel
from numbact.autograd.labels import labels_of
from numbact.autograd.rules import frozen
from numbact.autograd.trace import Traced, apply, current, implements
from numbact.autograd.types import Like, Operand, Value
from numbact.core import operation as operations
from numbact.core.call import Call
from numbact.core.operands import USUAL_TYPES, as_array
from numbact.core.operation import Operation, Options, Role
from numbact.core.parameters import are_plain
from numbact.dispatch import execute, operand, run
from numbact.dispatch.hooks import hook_of

Kind = TypeVar("Kind", bound=Operation)
Results = Value | tuple[Value, ...]
# It gets the operands as arrays, plain numbers or None, and at least one of them is watched.
CallRule = Callable[[Kind, Sequence[Operand | None], Options], Results]


def _with_subclasses(kind: type) -> list[type]:
    children: list[type] = kind.__subclasses__()
    return [kind, *(each for own in children for each in _with_subclasses(own))]


def rule_for(kind: type[Kind]) -> Callable[[CallRule[Kind]], CallRule[Kind]]:
    def register(rule: CallRule[Kind]) -> CallRule[Kind]:
        @implements(*_with_subclasses(kind))
        def record(call: Call) -> Like:
            operation: Like
            operation, given, options, outs = call
            operands: list[Like] = [*given]
            constants = []
            for position, value in enumerate(operands):
                if isinstance(value, Traced):
                    if value._labels is not None:
                        return follow_call(record, call)
                    if value._view is None and value._trace.is_live:
                        continue
                    operands[position] = value = current(value)
                    if isinstance(value, Traced):
                        continue
                elif type(value) not in USUAL_TYPES:
                    if labels_of(value) is not None:
                        return follow_call(record, call)
                    operands[position] = _released(value)
                constants.append(position)
            is_watched = len(constants) < len(operands)
            if not is_watched or (outs and call.has_out):
                outs = tuple(map(_released, outs))
                if is_watched or any(isinstance(each, Traced) for each in outs):
                    raise TypeError(f"the tape cannot differentiate {operation.name} with out=")
                return execute(Call(operation, (*operands,), options, outs))
            # As arrays, lists are read now, and the tape can tell whether anything else changes.
            for position in constants:
                operands[position] = _as_operand(operation.operands[position], operands[position])
            return rule(operation, operands, options)

        return rule

    return register


def _released(value: object) -> object:
    """Without the wrapper of a finished tape or of a container."""
    if isinstance(value, Traced):
        return current(value)
    return as_array("an operand beside a watched value", value) if hook_of(value) else value


def _as_operand(own: operations.Operand, value: Like) -> Like:
    if type(value) is np.ndarray and own.role is Role.FREE:
        return frozen(value) if value.dtype == bool else value  # a mask is read when it is used
    if (
        own.is_left_out(value)
        or own.keeps(value)
        or (own.parameter and value is not None and are_plain([value]))
    ):
        return value
    array: Value = operand(own.name, value)
    return frozen(array) if own.role is Role.MASK else array


class OperationCall(Kernel, Generic[Kind]):
    __slots__ = ("operation", "options")

    def __init__(self, operation: Kind, options: Options) -> None:
        self.operation, self.options = operation, options

    def forward(self, *operands: object) -> Like:
        return run(self.operation, *operands, *self.options, *self.operation.no_outs)

    def recorded(self, operands: Sequence[Operand | None]) -> Results:
        return apply(self.forward, self, *operands)
