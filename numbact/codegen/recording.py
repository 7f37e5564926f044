"""Straight-line scalar code as a list of steps, to be emitted later in parts and on vectors."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from llvmlite import ir

from numbact.codegen.symbolic import (
    VOID,
    Type,
    Value,
    as_value,
    builder,
    llvm_function,
    tracer,
    tracing_with,
    vector_of,
)

CASTS = {"bitcast", "trunc", "zext", "sext", "fptrunc", "fpext", "fptosi", "sitofp", "uitofp"}
# The methods of llvmlite's builder whose result depends on their arguments alone.
_PURE = CASTS | {
    *("add", "sub", "mul", "fadd", "fsub", "fmul", "fdiv"),
    *("and_", "or_", "xor", "not_", "shl", "lshr"),
    *("icmp_signed", "fcmp_ordered", "fcmp_unordered", "select", "call"),
}


@dataclass(eq=False)
class Step:
    """A call of one of those methods. Without one it is an argument or an invariant."""

    type: Type
    method: str = ""
    arguments: tuple[Any, ...] = ()

    @property
    def operands(self) -> list["Step"]:
        return [each for each in self.arguments if isinstance(each, Step)]

    def emit(self, value_of: Callable[["Step"], Value], lanes: int) -> Value:
        def widened(argument: Any) -> Any:
            if isinstance(argument, Step):
                return value_of(argument).ir
            return vector_of(argument, lanes) if isinstance(argument, ir.Type) else argument

        if self.method == "call":
            return llvm_function(
                self.arguments[0].name.split(".")[1], *map(value_of, self.operands)
            )
        return Value(getattr(builder(), self.method)(*map(widened, self.arguments)))


class Recording(NamedTuple):
    arguments: list[Step]
    invariants: dict[Step, Value]  # constants, and values that the surrounding code has
    steps: list[Step]  # the others, in order, with no two alike and each needed for a result
    results: list[Step]


class _NotStraightError(Exception):
    """The code has a branch, uses memory, or calls a function that LLVM does not know."""


class _Recorder:
    """It stands in for the builder. What does not depend on the arguments is emitted at once."""

    def __init__(self, kinds: Sequence[Type]) -> None:
        self.module, self._outer = builder().module, builder()
        function = ir.Function(ir.Module(), ir.FunctionType(VOID, kinds), "recording")
        self._scratch, self.arguments = ir.IRBuilder(function.append_basic_block()), function.args
        self.varying = {each: Step(each.type) for each in function.args}
        self.invariants: dict[ir.Value, Step] = {}
        self._known: dict[Hashable, ir.Value] = {}

    def step_of(self, value: ir.Value) -> Step:
        return self.varying.get(value) or self.invariants.setdefault(value, Step(value.type))

    def __getattr__(self, method: str) -> Callable[..., ir.Value]:
        def emit(*given: Any) -> ir.Value:
            if method == "call" and not given[0].name.startswith("llvm."):
                raise _NotStraightError
            flat = (given[0], *given[1]) if method == "call" else given
            if (result := self._known.get((method, flat))) is None:
                varies = any(each in self.varying for each in flat)
                result = getattr(self._scratch if varies else self._outer, method)(*given)
                self._known[method, flat] = result
                if varies and result not in self.varying:  # a cast to the same type makes nothing
                    arguments = (
                        each
                        if isinstance(each, str | ir.Type | ir.Function)
                        else self.step_of(each)
                        for each in flat
                    )
                    self.varying[result] = Step(result.type, method, tuple(arguments))
            return result

        if method not in _PURE:
            raise _NotStraightError
        return emit


def record(function: Callable[..., Sequence[Value]], kinds: Sequence[Type]) -> Recording | None:
    """Of a function whose arguments have these types. None unless it is straight-line code."""
    recorder = _Recorder(kinds)
    try:
        with tracing_with(replace(tracer(), builder=recorder, context=None)):
            values = function(*map(Value, recorder.arguments))
    except _NotStraightError:
        return None
    results = [recorder.step_of(as_value(each).ir) for each in values]
    steps, needed = [*recorder.varying.values()], set(results)
    for step in reversed(steps):
        needed.update(step.operands if step in needed else ())
    invariants = {step: Value(value) for value, step in recorder.invariants.items()}
    computed = [step for step in steps if step.method and step in needed]
    return Recording(steps[: len(kinds)], invariants, computed, results)
