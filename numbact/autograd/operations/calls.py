"""What the rules of numbact's own operations share."""

from collections.abc import Callable, Sequence
from typing import TypeVar, cast

import numpy as np

from numbact.autograd.rules import frozen
from numbact.autograd.trace import Traced, current, implements, plain
from numbact.autograd.types import Operand, Value
from numbact.core import operation as operations
from numbact.core.call import Call
from numbact.core.operands import as_array
from numbact.core.operation import Operation, Role
from numbact.core.parameters import are_plain
from numbact.dispatch import execute, operand, run
from numbact.dispatch.hooks import hook_of

Kind = TypeVar("Kind", bound=Operation)
Results = Value | tuple[Value, ...]
# It gets the operands as arrays, plain numbers or None, and at least one of them is watched.
CallRule = Callable[[Kind, Sequence[Operand | None], Call], Results]


def _with_subclasses(kind: type) -> list[type]:
    children: list[type] = kind.__subclasses__()
    return [kind, *(each for own in children for each in _with_subclasses(own))]


def rule_for(kind: type[Kind]) -> Callable[[CallRule[Kind]], CallRule[Kind]]:
    def register(rule: CallRule[Kind]) -> CallRule[Kind]:
        @implements(*_with_subclasses(kind))
        def record(call: Call) -> Results:
            operation = call.operation
            assert isinstance(operation, kind)
            operands, outs = tuple(map(_released, call.operands)), tuple(map(_released, call.outs))
            for each in operands + outs:  # a generator would take several times as long
                if isinstance(each, Traced):
                    break
            else:
                results: Results = execute(Call(operation, operands, call.options, outs))
                return results
            if outs and call.has_out:
                raise TypeError(f"the tape cannot differentiate {operation.name} with out=")
            # As arrays, lists are read now, and the tape can tell whether anything else changes.
            arrays = tuple(map(_as_operand, operation.operands, operands))
            return rule(operation, arrays, Call(operation, arrays, call.options, outs))

        return rule

    return register


def _released(value: object) -> object:
    """Without the wrapper of a finished tape or of a container."""
    if isinstance(value, Traced):
        return value if value._view is None and value._trace.is_live else current(value)
    return as_array("an operand beside a watched value", value) if hook_of(value) else value


def _as_operand(own: operations.Operand, value: object) -> Operand | None:
    if isinstance(value, Traced):
        return cast("Value", value)
    if type(value) is np.ndarray and own.role is Role.FREE:
        return frozen(value) if value.dtype == bool else value  # a mask is read when it is used
    if (
        own.keeps(value)
        or own.is_left_out(value)
        or (own.parameter and value is not None and are_plain([value]))
    ):
        return cast("float | None", value)
    array: Value = operand(own.name, value)
    return frozen(array) if own.role is Role.MASK else array


def run_plain(call: Call) -> tuple[Value, ...]:
    """The kernel's results, as no tape sees them."""
    results = run(call.operation, *map(plain, call.operands), *call.options, *call.outs)
    return results if isinstance(results, tuple) else (results,)
