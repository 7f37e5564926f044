"""The one SIMD loop, built in LLVM's own terms because it needs two hints that Python cannot give.

Its iterations are declared independent. Otherwise LLVM checks for overlap at run time, and
drops to scalar code when the result is written in place. And it works on several vectors at
once, to fill the pipeline during a polynomial's chain of dependent operations.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from numbact.maths.primitives import primitive

_I16, _I32 = ir.IntType(16), ir.IntType(32)

Emitter = Callable[..., Any]
Hints = dict[str, int]


class _DistinctNode(ir.values.MDValue):  # type: ignore[misc]
    """Metadata with an identity, which llvmlite has no spelling for."""

    def __init__(self, module: Any) -> None:
        super().__init__(module, (), name=str(len(module.metadata)))

    def descr(self, buffer: list[str]) -> None:
        buffer.append("distinct ")
        super().descr(buffer)

    __eq__, __hash__ = object.__eq__, object.__hash__


def _add_hints(module: Any, blocks: list[Any], back_edge: Any, hints: Hints) -> None:
    accesses, loop = _DistinctNode(module), _DistinctNode(module)
    for block in blocks:
        for instruction in block.instructions:
            if instruction.opname in ("load", "store", "call"):
                instruction.set_metadata("llvm.access.group", accesses)
    loop.operands = (
        loop,
        module.add_metadata(["llvm.loop.parallel_accesses", accesses]),
        *(module.add_metadata([f"llvm.loop.{key}", _I32(hints[key])]) for key in hints),
    )
    back_edge.set_metadata("llvm.loop", loop)


def _emit_loop(
    builder: Any, count: Any, out: Any, inputs: list[Any], compute: Emitter, hints: Hints
) -> None:
    with cgutils.for_range(builder, count) as loop:
        body, known = builder.block, len(builder.function.blocks)
        loaded = [builder.load(builder.gep(each, [loop.index]), align=1) for each in inputs]
        builder.store(compute(*loaded), builder.gep(out, [loop.index]), align=1)
        latch = builder.block
    blocks = [body, *builder.function.blocks[known:]]
    _add_hints(builder.module, blocks, latch.terminator, hints)


def _emit_singly(
    builder: Any, count: Any, pointers: list[Any], compute: Emitter, hints: Hints
) -> None:
    _emit_loop(builder, count, pointers[0], pointers[1:], compute, hints)


def _emit_paired(
    builder: Any, count: Any, pointers: list[Any], compute: Emitter, hints: Hints
) -> None:
    def compute_pair(*words: Any) -> Any:
        low = compute(*(builder.trunc(word, _I16) for word in words))
        high = compute(*(builder.trunc(builder.lshr(word, _I32(16)), _I16) for word in words))
        return builder.or_(builder.zext(low, _I32), builder.shl(builder.zext(high, _I32), _I32(16)))

    one = count.type(1)
    out, *inputs = (builder.bitcast(pointer, _I32.as_pointer()) for pointer in pointers)
    _emit_loop(builder, builder.lshr(count, one), out, inputs, compute_pair, hints)
    with builder.if_then(builder.trunc(count, ir.IntType(1))):
        out, *inputs = (builder.gep(pointer, [builder.sub(count, one)]) for pointer in pointers)
        builder.store(compute(*(builder.load(each, align=1) for each in inputs)), out, align=1)


def _mapping(emit: Emitter, hints: Hints, typing: Any, *kinds: Any) -> Any:
    element, _, _, (out, *inputs), constants = kinds
    call = typing.resolve_function_type(element, (*(kind.dtype for kind in inputs), constants), {})
    if call.return_type != out.dtype:
        raise TypeError(f"{element} gives {call.return_type} where {out.dtype} is due")

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        _, start, stop, arrays, extra = values
        pointers = [builder.gep(each, [start]) for each in cgutils.unpack_tuple(builder, arrays)]
        function = context.get_function(element, call)
        count = builder.sub(stop, start)
        emit(builder, count, pointers, lambda *loaded: function(builder, [*loaded, extra]), hints)
        return context.get_dummy_value()

    return types.none(*kinds), generate


@primitive
def map_elements(typing: Any, element: Any, start: Any, stop: Any, arrays: Any, extra: Any) -> Any:
    """With arrays = (out, a, b): out[i] = element(a[i], b[i], extra) for i in range(start, stop).

    `out` may be one of the inputs, but must not overlap one otherwise. Nothing need be aligned.
    """
    return _mapping(
        _emit_singly, {"interleave.count": 4}, typing, element, start, stop, arrays, extra
    )


@primitive
def map_pairs(typing: Any, element: Any, start: Any, stop: Any, arrays: Any, extra: Any) -> Any:
    """The same for 16-bit arrays, read as 32-bit words: bfloat16 then widens without shuffles."""
    return _mapping(
        _emit_paired, {"interleave.count": 2}, typing, element, start, stop, arrays, extra
    )


@primitive
def map_pairs_unvectorised(
    typing: Any, element: Any, start: Any, stop: Any, arrays: Any, extra: Any
) -> Any:
    """For a bare table lookup, where single loads beat a vector's gather."""
    hints = {"interleave.count": 4, "vectorize.width": 1}
    return _mapping(_emit_paired, hints, typing, element, start, stop, arrays, extra)
