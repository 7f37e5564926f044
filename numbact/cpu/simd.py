"""The one SIMD loop, built in LLVM's own terms because it needs two hints that Python cannot give.

Its iterations are declared independent. Otherwise LLVM checks for overlap at run time, and
drops to scalar code when the result is written in place. And it works on several vectors at
once, to fill the pipeline during a polynomial's chain of dependent operations.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from numbact.maths.primitives import primitive

_VECTORS_AT_ONCE = 4


class _DistinctNode(ir.values.MDValue):  # type: ignore[misc]
    """Metadata with an identity, which llvmlite has no spelling for."""

    def __init__(self, module: Any) -> None:
        super().__init__(module, (), name=str(len(module.metadata)))

    def descr(self, buffer: list[str]) -> None:
        buffer.append("distinct ")
        super().descr(buffer)

    __eq__, __hash__ = object.__eq__, object.__hash__


def _add_hints(module: Any, blocks: list[Any], back_edge: Any) -> None:
    accesses, loop = _DistinctNode(module), _DistinctNode(module)
    for block in blocks:
        for instruction in block.instructions:
            if instruction.opname in ("load", "store", "call"):
                instruction.set_metadata("llvm.access.group", accesses)
    loop.operands = (
        loop,
        module.add_metadata(["llvm.loop.parallel_accesses", accesses]),
        module.add_metadata(["llvm.loop.interleave.count", ir.IntType(32)(_VECTORS_AT_ONCE)]),
    )
    back_edge.set_metadata("llvm.loop", loop)


@primitive
def map_elements(
    typing: Any, element: Any, start: Any, stop: Any, out: Any, inputs: Any, constants: Any
) -> Any:
    """out[i] = element(*(input[i] for input in inputs), constants) for i in range(start, stop).

    `out` may be one of the inputs, but must not overlap one otherwise. Nothing need be aligned.
    """
    call = typing.resolve_function_type(element, (*(kind.dtype for kind in inputs), constants), {})
    if call.return_type != out.dtype:
        raise TypeError(f"{element} gives {call.return_type} where {out.dtype} is due")

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        _, first, end, target, sources, extra = values
        sources = cgutils.unpack_tuple(builder, sources)
        with cgutils.for_range(builder, end, start=first) as loop:
            body, known = builder.block, len(builder.function.blocks)
            loaded = [builder.load(builder.gep(each, [loop.index]), align=1) for each in sources]
            result = context.get_function(element, call)(builder, [*loaded, extra])
            builder.store(result, builder.gep(target, [loop.index]), align=1)
            latch = builder.block
        _add_hints(builder.module, [body, *builder.function.blocks[known:]], latch.terminator)
        return context.get_dummy_value()

    return types.none(element, start, stop, out, inputs, constants), generate
