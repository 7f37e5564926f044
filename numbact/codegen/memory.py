"""Host memory in traced code. Addresses are integers, and a word is an int64."""

from collections.abc import Callable, Iterable
from inspect import signature
from typing import TypeVar

from llvmlite import ir
from numba.core import cgutils

from numbact.codegen.control import Local, each, when
from numbact.codegen.symbolic import (
    BOOL,
    I8,
    I32,
    I64,
    POINTER,
    VOID,
    Integer,
    Real,
    Type,
    Value,
    as_value,
    builder,
    call_symbol,
    tracing,
)

CACHE_LINE = 64  # in bytes

Record = TypeVar("Record", bound=tuple[object, ...])


class Pointer:
    """Indexed like an array of `kind`. It need not be aligned, except for atomic operations."""

    def __init__(self, place: Value, kind: Type = I64) -> None:
        """`place` is an address, or a pointer of LLVM's."""
        convert = builder().inttoptr if place.type == I64 else builder().bitcast
        self.ir, self.kind = convert(place.ir, kind.as_pointer()), kind

    @property
    def address(self) -> Value:
        return Value(builder().ptrtoint(self.ir, I64))

    def view(self, kind: Type) -> "Pointer":
        return Pointer(Value(self.ir), kind)

    def __add__(self, count: Integer) -> "Pointer":
        return Pointer(Value(builder().gep(self.ir, [as_value(count).ir])), self.kind)

    def __getitem__(self, index: Integer) -> Value:
        return Value(builder().load((self + index).ir, align=1))

    def __setitem__(self, index: Integer, value: Real) -> None:
        builder().store(as_value(value, self.kind).ir, (self + index).ir, align=1)

    def read(self, record: Callable[..., Record]) -> Record:
        """A named tuple, from as many elements as it has fields."""
        return record(*(self[index] for index in range(size_of(record))))

    def write(self, values: Iterable[Real]) -> None:
        for index, value in enumerate(values):
            self[index] = value

    def atomic_load(self, index: Integer) -> Value:
        return Value(builder().load_atomic((self + index).ir, "seq_cst", align=8))

    def atomic_add(self, index: Integer, amount: Integer) -> Value:
        """Returns what the word held before, as the next two do."""
        return self._atomic("add", index, amount)

    def atomic_or(self, index: Integer, bits: Integer) -> Value:
        return self._atomic("or", index, bits)

    def atomic_swap(self, index: Integer, value: Integer) -> Value:
        return self._atomic("xchg", index, value)

    def _atomic(self, operation: str, index: Integer, operand: Integer) -> Value:
        place, value = (self + index).ir, as_value(operand, I64).ir
        return Value(builder().atomic_rmw(operation, place, value, "seq_cst"))


def size_of(record: Callable[..., object]) -> int:
    """The number of a named tuple's fields."""
    return len(signature(record).parameters)


def on_stack(count: Integer, kind: Type = I64) -> Pointer:
    """Room that starts at a cache line, and lasts until the kernel returns.

    If `count` is traced, each execution takes new room, so that does not belong in a loop.
    """
    if isinstance(count, Value):
        room = builder().alloca(kind, count.ir)
    else:
        room = cgutils.alloca_once(builder(), kind, count)
    room.align = CACHE_LINE
    return Pointer(Value(room), kind)


def align_spills() -> None:
    """Keep the vectors that do not fit the registers from straddling two cache lines.

    LLVM aligns them only if the stack is aligned for something else, which it must not optimise
    away. An empty piece of assembly takes that thing's address.
    """
    room = on_stack(1).ir
    builder().asm(ir.FunctionType(VOID, [room.type]), "", "r", [room], side_effect=True)


def call_address(address: Value, *arguments: Integer | Pointer) -> Value:
    """Call a C function that takes words, and gives a word or nothing."""
    words = [as_value(a.address if isinstance(a, Pointer) else a).ir for a in arguments]
    kind = ir.FunctionType(I64, [word.type for word in words])
    return Value(builder().call(builder().inttoptr(address.ir, kind.as_pointer()), words))


def call_apart(body: Callable[..., Value], *arguments: Value) -> Value:
    """Trace a function that gives a condition, and call it. LLVM does not inline it."""
    module, kind = builder().module, ir.FunctionType(BOOL, [each.ir.type for each in arguments])
    function = ir.Function(module, kind, module.get_unique_name("part"))
    function.linkage = "internal"
    function.attributes.add("noinline")
    with tracing(ir.IRBuilder(function.append_basic_block())):
        align_spills()
        builder().ret(body(*map(Value, function.args)).ir)
    return Value(builder().call(function, [each.ir for each in arguments]))


def prefetch(address: Value, size: int) -> None:
    """Ask for memory to be brought into the L2 cache. Any address is harmless."""
    options = [as_value(option, I32) for option in (0, 2, 1)]  # a read, locality, data
    for offset in range(0, size, CACHE_LINE):
        call_symbol("llvm.prefetch.p0", VOID, Value(Pointer(address + offset, I8).ir), *options)


def allocate(size: Value) -> Value:
    """C's malloc. Its result is 0 if there is no memory."""
    return Pointer(call_symbol("malloc", POINTER, size)).address


def free(address: Value) -> None:
    call_symbol("free", VOID, Value(Pointer(address, I8).ir))


def offset_of(axes: Pointer, rank: Value, index: Value) -> Value:
    """Of an element, in bytes. `axes` holds pairs of a length and a stride, innermost first.

    The outermost axis takes all of the index that is left, whatever its length.
    """
    offset, rest = Local(0), Local(index)
    for axis in each(0, rank - 1):
        length = axes[2 * axis]
        offset.add(rest.get() % length * axes[2 * axis + 1])
        rest.set(rest.get() // length)
    with when(rank > 0):
        offset.add(rest.get() * axes[2 * rank - 1])
    return offset.get()
