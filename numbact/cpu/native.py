"""What compiled code needs to work with threads and raw addresses. All words are int64."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from numbact.maths.primitives import primitive, scalar

LINE_BYTES = 64  # of the cache

_WORD = types.int64
_POINTER = ir.IntType(8).as_pointer()


@primitive
def atomic_load(_: Any, words: Any, index: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.load_atomic(builder.gep(values[0], [values[1]]), "seq_cst", align=8)

    return _WORD(words, types.intp), generate


def _update(operation: str, words: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        place = builder.gep(values[0], [values[1]])
        return builder.atomic_rmw(operation, place, values[2], "seq_cst")

    return _WORD(words, types.intp, _WORD), generate


@primitive
def atomic_add(_: Any, words: Any, index: Any, amount: Any) -> Any:
    """Add to a word, and return what it held before."""
    return _update("add", words)


@primitive
def atomic_swap(_: Any, words: Any, index: Any, value: Any) -> Any:
    """Set a word, and return what it held before."""
    return _update("xchg", words)


@primitive
def address_of(_: Any, pointer: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.ptrtoint(values[0], ir.IntType(64))

    return _WORD(pointer), generate


@primitive
def words_at(_: Any, address: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], ir.IntType(64).as_pointer())

    return types.CPointer(_WORD)(_WORD), generate


@primitive
def pointer_at(_: Any, address: Any, like: Any) -> Any:
    """`address` as a pointer of the type of `like`."""

    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], values[1].type)

    return like(_WORD, like), generate


@primitive
def on_stack(_: Any, words: Any) -> Any:
    """The address of a copy of a tuple, which lasts until the caller returns."""

    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.ptrtoint(cgutils.alloca_once_value(builder, values[0]), ir.IntType(64))

    return _WORD(words), generate


@primitive
def advanced(_: Any, pointer: Any, count: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.gep(values[0], [values[1]])

    return pointer(pointer, _WORD), generate


@primitive
def _prefetch(_: Any, address: Any) -> Any:
    """Ask for the memory at any address to be brought into the L2 cache."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        options = [ir.IntType(32)(each) for each in (0, 2, 1)]  # a read, locality, data
        kind = ir.FunctionType(ir.VoidType(), [_POINTER, *(each.type for each in options)])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [builder.inttoptr(values[0], _POINTER), *options])
        return context.get_dummy_value()

    return types.none(_WORD), generate


@scalar
def prefetch_range(address: int, size: int) -> None:
    end = address + size
    while address < end:
        _prefetch(address)
        address += LINE_BYTES


@scalar
def offset_of(axes: Any, rank: int, index: int) -> int:
    """In bytes. `axes` holds pairs of a length and a stride, innermost first."""
    offset: int = 0
    for axis in range(rank - 1):
        offset += index % axes[2 * axis] * axes[2 * axis + 1]
        index //= axes[2 * axis]
    if rank:
        offset += index * axes[2 * rank - 1]
    return offset


@primitive
def stack_space(_: Any, size: Any) -> Any:
    """The address of so many bytes at a cache line's start, which last until the caller returns."""

    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        space = builder.alloca(ir.IntType(8), values[0])
        space.align = LINE_BYTES
        return builder.ptrtoint(space, ir.IntType(64))

    return _WORD(_WORD), generate


@primitive
def call_at(_: Any, address: Any, arguments: Any) -> Any:
    """Call the C function at `address`. The tuple's types must be those that it takes."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        given = cgutils.unpack_tuple(builder, values[1])
        kind = ir.FunctionType(ir.VoidType(), [each.type for each in given])
        builder.call(builder.inttoptr(values[0], kind.as_pointer()), given)
        return context.get_dummy_value()

    return types.none(_WORD, arguments), generate


@scalar
def call_loop(
    loop: int, start: int, stop: int, out: int, grad: int, x: int, constants: int
) -> None:
    call_at(loop, (start, stop, words_at(out), words_at(grad), words_at(x), words_at(constants)))


@primitive
def first_values(_: Any, pointer: Any, like: Any) -> Any:
    """As many values from `pointer` as the tuple `like` has, as a tuple."""
    result = types.Tuple([pointer.dtype] * len(like))

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        loaded = [
            builder.load(builder.gep(values[0], [ir.IntType(32)(i)])) for i in range(len(like))
        ]
        return context.make_tuple(builder, result, loaded)

    return result(pointer, like), generate
