"""Keep subnormals whatever mode other code has left a thread in.

PyTorch on request, and any library built with -ffast-math, make a thread flush them to zero. New
threads inherit that, so results would differ between workers, and a table would keep the damage.
This is done on x86 alone.

The same register says whether a subnormal has been met. Where that is slow, a loop with a
`tail_product`, or with a stand-in for x near 0, has a second version. That gives the same bits
without a subnormal step, and then takes over.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from numbact.codegen.control import Local, as_long_as, block, when
from numbact.codegen.memory import on_stack
from numbact.codegen.processor import is_slow_over_subnormals
from numbact.codegen.symbolic import (
    I8,
    I32,
    VOID,
    Integer,
    Value,
    as_value,
    builder,
    call_symbol,
    minimum,
    tracer,
)

# MXCSR as a process starts: round to nearest, no traps, no flushing.
IEEE_MODE = 0x1F80
# Its flags for a subnormal operand, and for a result that underflowed.
SUBNORMAL_FLAGS = 0x12
_FLUSHING = 0x8040  # its modes that take subnormal results, and operands, as 0
_ARM_FLAGS = 0x1F
# Blocks start short, so that data with many tails meets few subnormals.
_FIRST_BLOCK, _LONGEST_BLOCK = 128, 4096


def _through_memory(operation: str, mode: Integer = 0) -> Value:
    place = on_stack(1, I32)
    place[0] = mode
    call_symbol(f"llvm.x86.sse.{operation}", VOID, Value(place.view(I8).ir))
    return place[0]


def swap_mode(mode: Integer) -> Value:
    """Set this thread's floating-point mode and flags, and return those that it had."""
    if not builder().module.triple.startswith("x86_64"):
        return as_value(mode, I32)
    before = _through_memory("stmxcsr")
    _through_memory("ldmxcsr", mode)
    return before


def has_met_subnormal() -> Value:
    """It is false in a thread that flushes them, where the two versions would differ."""
    state = _through_memory("stmxcsr") & (SUBNORMAL_FLAGS | _FLUSHING)
    return (state > 0) & (state <= SUBNORMAL_FLAGS)


@contextmanager
def second_version() -> Iterator[None]:
    """For the code that is traced in the with block."""
    tracer().avoids_subnormals = True
    yield
    tracer().avoids_subnormals = False


def in_both_versions(
    condition: Callable[[], Value], has_tails: bool, is_due: Callable[[], Value] = has_met_subnormal
) -> Iterator[None]:
    """`as_long_as`. Any second version takes over from the first step at which it is due.

    They are two loops, because in one the second version's constants would take the registers.
    """
    if not needs_second_version(has_tails):
        yield from as_long_as(condition)
        return
    with block() as leave_if:
        for _ in as_long_as(condition):
            leave_if(is_due())
            yield
    with second_version():
        yield from as_long_as(condition)


def blocks(
    count: Value, has_tails: bool, foresees: Callable[[Value], Value] | None = None
) -> Iterator[tuple[Value, Value]]:
    """(start, length) of the parts of a range, which `in_both_versions` goes through.

    Reading the flags takes some 30 ns. A loop that can tell from its data does without:
    `foresees(start)` says whether the second version is due.
    """
    if not needs_second_version(has_tails):
        yield as_value(0), count
        return
    done = Local(0)
    is_due = (lambda: foresees(done.get())) if foresees else has_met_subnormal
    for _ in in_both_versions(lambda: done.get() < count, True, is_due):
        length = count - (start := done.get())
        if not tracer().avoids_subnormals:
            length = minimum(length, _LONGEST_BLOCK)
            length = length if foresees else minimum(length, 3 * start + _FIRST_BLOCK)
        yield start, length
        done.add(length)


def needs_second_version(has_tails: bool) -> bool:
    return has_tails and is_slow_over_subnormals()


@contextmanager
def ieee_mode() -> Iterator[None]:
    """For the code that is traced in the with block."""
    before = swap_mode(IEEE_MODE)
    yield
    swap_mode(before)


def forget_subnormals(has_tails: bool) -> None:
    """For a user's thread, where a subnormal met long before must not choose the version."""
    if needs_second_version(has_tails):
        with when(has_met_subnormal()):
            _through_memory("ldmxcsr", _through_memory("stmxcsr") & ~SUBNORMAL_FLAGS)


def clear_flags() -> None:
    """Where `ieee_mode` does not put them back. The side of a select not taken may raise any."""
    if builder().module.triple.startswith(("aarch64", "arm64")):
        call_symbol("feclearexcept", I32, as_value(_ARM_FLAGS, I32))
