"""Loops, branches and variables in traced code.

The Python body of a loop or a branch runs once, to emit its code. So what must outlive a step or a
branch belongs in a `Local`, and Python's `break`, `continue` and `return` must not leave one.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import cgutils

from numbact.codegen.symbolic import (
    I32,
    I64,
    VOID,
    Condition,
    Integer,
    Real,
    Value,
    as_value,
    builder,
    call_symbol,
    tracer,
)


class Local:
    """A variable, of the type of its first value."""

    def __init__(self, initial: Real) -> None:
        value = as_value(initial)
        self._place, self._first = cgutils.alloca_once(builder(), value.ir.type), value
        self.set(value)

    def get(self) -> Value:
        return Value(builder().load(self._place))

    def set(self, value: Real) -> None:
        builder().store(as_value(value, self._first.type).splat(self._first.lanes).ir, self._place)

    def add(self, amount: Real) -> None:
        self.set(self.get() + amount)


@contextmanager
def when(condition: Condition) -> Iterator[None]:
    with builder().if_then(as_value(condition).ir):
        yield


@contextmanager
def block() -> Iterator[Callable[[Condition], None]]:
    """Gives `leave_if(condition)`, which jumps to the end of the with block."""
    end = builder().append_basic_block()

    def leave_if(condition: Condition) -> None:
        rest = builder().append_basic_block()
        builder().cbranch(as_value(condition).ir, end, rest)
        builder().position_at_end(rest)

    yield leave_if
    builder().branch(end)
    builder().position_at_end(end)


def rarely(
    condition: Value, compute: Callable[[], Sequence[Value]], usual: Sequence[Value]
) -> Sequence[Value]:
    """`compute()` where the condition holds, and otherwise `usual`, which stays fast."""
    if (deferred := tracer().rare_cases) is not None:
        deferred.append(condition)
        return usual
    results = [*map(Local, usual)]
    with when(condition):
        for result, value in zip(results, compute(), strict=True):
            result.set(value)
    return [result.get() for result in results]


@contextmanager
def rare_cases_deferred() -> Iterator[list[Value]]:
    """A branch would stop vectorisation. In here `rarely` only lists its conditions.

    Where one of them holds the results are wrong, and the caller must compute them again.
    """
    conditions = tracer().rare_cases = list[Value]()
    try:
        yield conditions
    finally:
        tracer().rare_cases = None


class Simd(NamedTuple):
    """Declares a loop's steps independent, and says how to vectorise it.

    Without the declaration LLVM checks for overlap at run time, and runs scalar code when a result
    is written in place. A running sum by `add_in_any_order`, or a running maximum, is allowed.
    """

    width: int = 0  # 0 leaves the choice to LLVM, and 1 keeps the loop scalar
    # So many vectors are in flight at once, which fills the pipeline during a long polynomial.
    interleave: int = 1
    unrolls: bool = False  # whether LLVM may unroll it further, which takes long to compile


def as_long_as(condition: Callable[[], Condition], simd: Simd | None = None) -> Iterator[None]:
    """A while loop, written `for _ in as_long_as(lambda: ...)`."""
    with block() as leave_if:
        head = builder().append_basic_block()
        builder().branch(head)
        builder().position_at_end(head)
        leave_if(~as_value(condition()))
        first = len(builder().function.blocks) - 1
        yield
        back_edge = builder().branch(head)
        _annotate(builder().function.blocks[first:], back_edge, simd)
        builder().position_at_end(builder().append_basic_block())


def do_while(body: Callable[[], Condition]) -> None:
    """Run `body` once, and then again as long as it returns true."""
    with block() as leave_if:
        for _ in as_long_as(lambda: True):
            leave_if(~as_value(body()))


def each(
    start: Integer, stop: Integer, step: Integer = 1, *, simd: Simd | None = None
) -> Iterator[Value]:
    """`range`, for a positive step."""
    index = Local(as_value(start, I64))
    for _ in as_long_as(lambda: index.get() < stop, simd):
        yield (current := index.get())
        following = builder().add(current.ir, as_value(step, I64).ir, flags=["nsw"])
        index.set(Value(following))


def pause() -> None:
    """For each step of a loop that polls. It leaves the core to a thread that shares it."""
    if (triple := builder().module.triple).startswith("x86_64"):
        call_symbol("llvm.x86.sse2.pause", VOID)
    elif triple.startswith(("aarch64", "arm64")):  # its `yield` takes no time on most cores
        call_symbol("llvm.aarch64.isb", VOID, as_value(15, I32))


class _DistinctNode(ir.values.MDValue):  # type: ignore[misc]
    """Metadata with an identity, which llvmlite has no spelling for."""

    def __init__(self, module: Any) -> None:
        super().__init__(module, (), name=str(len(module.metadata)))

    def descr(self, buffer: list[str]) -> None:
        buffer.append("distinct ")
        super().descr(buffer)

    __eq__, __hash__ = object.__eq__, object.__hash__


def _annotate(blocks: list[Any], back_edge: Any, simd: Simd | None) -> None:
    module = builder().module
    # Unrolling and vectorising loops that gain nothing would take half of LLVM's time.
    hints: list[list[object]] = [["vectorize.width", I32(1)], ["interleave.count", I32(1)]]
    hints.append(["unroll.disable"])
    if simd is not None:
        accesses = _DistinctNode(module)
        for instruction in (each for own in blocks for each in own.instructions):
            if instruction.opname in ("load", "store", "call"):
                instruction.set_metadata("llvm.access.group", accesses)
        hints = [["parallel_accesses", accesses], ["interleave.count", I32(simd.interleave)]]
        hints += [] if simd.unrolls else [["unroll.disable"]]
        # LLVM prints a warning if it cannot give a width, as where a user's code calls a library.
        if simd.width and not (tracer().calls_user_code or tracer().calls_library):
            hints.append(["vectorize.width", I32(simd.width)])
    loop = _DistinctNode(module)
    loop.operands = (loop, *(module.add_metadata([f"llvm.loop.{k}", *v]) for k, *v in hints))
    back_edge.set_metadata("llvm.loop", loop)
