"""Keep subnormals whatever mode other code has left a thread in.

PyTorch on request, and any library built with -ffast-math, make a thread flush them to zero. New
threads inherit that, so results would differ between workers, and a table would keep the damage.
This is done on x86 alone.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from numbact.codegen.memory import on_stack
from numbact.codegen.symbolic import I8, I32, VOID, Integer, Value, as_value, builder, call_symbol

# MXCSR as a process starts: round to nearest, no traps, no flushing.
IEEE_MODE = 0x1F80
_ARM_FLAGS = 0x1F


def swap_mode(mode: Integer) -> Value:
    """Set this thread's floating-point mode and flags, and return those that it had."""
    if not builder().module.triple.startswith("x86_64"):
        return as_value(mode, I32)
    before, after = on_stack(1, I32), on_stack(1, I32)
    after[0] = mode
    for operation, place in (("stmxcsr", before), ("ldmxcsr", after)):
        call_symbol(f"llvm.x86.sse.{operation}", VOID, Value(place.view(I8).ir))
    return before[0]


@contextmanager
def ieee_mode() -> Iterator[None]:
    """For the code that is traced in the with block."""
    before = swap_mode(IEEE_MODE)
    yield
    swap_mode(before)


def clear_flags() -> None:
    """Where `ieee_mode` does not put them back. The side of a select not taken may raise any."""
    if builder().module.triple.startswith(("aarch64", "arm64")):
        call_symbol("feclearexcept", I32, as_value(_ARM_FLAGS, I32))
