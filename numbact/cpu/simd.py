"""SIMD loops, built in LLVM's own terms because they need hints that Python cannot give.

Their iterations are declared independent. Otherwise LLVM checks for overlap at run time, and
drops to scalar code when the result is written in place. And they work on several vectors at
once, to fill the pipeline during a polynomial's chain of dependent operations.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from numbact.core.definition import CUSTOM
from numbact.cpu.host import vector_bytes
from numbact.cpu.native import LINE_BYTES
from numbact.maths.primitives import primitive

_I16, _I32, _I64 = map(ir.IntType, (16, 32, 64))

Hints = dict[str, int]


class Emitter(NamedTuple):
    results: int  # so many of the arrays are written, and the rest read
    emit: Callable[..., list[Any]]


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


def _emit_loop(builder: Any, count: Any, emit_step: Callable[[Any], None], hints: Hints) -> None:
    with cgutils.for_range(builder, count) as loop:
        body, known = builder.block, len(builder.function.blocks)
        emit_step(loop.index)
        latch = builder.block
    blocks = [body, *builder.function.blocks[known:]]
    _add_hints(builder.module, blocks, latch.terminator, hints)


def _emit_element(builder: Any, index: Any, pointers: list[Any], compute: Emitter) -> None:
    places = [builder.gep(each, [index]) for each in pointers]
    loaded = [builder.load(each, align=1) for each in places[compute.results :]]
    for place, result in zip(places, compute.emit(*loaded), strict=False):
        builder.store(result, place, align=1)


def _emit_singly(
    builder: Any, count: Any, pointers: list[Any], compute: Emitter, hints: Hints
) -> None:
    _emit_loop(builder, count, lambda i: _emit_element(builder, i, pointers, compute), hints)


def _emit_paired(
    builder: Any, count: Any, pointers: list[Any], compute: Emitter, hints: Hints
) -> None:
    def emit_pair(*words: Any) -> list[Any]:
        lows = compute.emit(*(builder.trunc(word, _I16) for word in words))
        highs = compute.emit(*(builder.trunc(builder.lshr(w, _I32(16)), _I16) for w in words))
        return [
            builder.or_(builder.zext(low, _I32), builder.shl(builder.zext(high, _I32), _I32(16)))
            for low, high in zip(lows, highs, strict=True)
        ]

    one = count.type(1)
    words = [builder.bitcast(pointer, _I32.as_pointer()) for pointer in pointers]
    _emit_singly(builder, builder.lshr(count, one), words, compute._replace(emit=emit_pair), hints)
    with builder.if_then(builder.trunc(count, ir.IntType(1))):
        _emit_element(builder, builder.sub(count, one), pointers, compute)


def _mapping(emit: Callable[..., None], hints: Hints, typing: Any, *kinds: Any) -> Any:
    element, _, _, outs, inputs, constants = kinds
    call = typing.resolve_function_type(element, (*(kind.dtype for kind in inputs), constants), {})
    returned = list(call.return_type) if len(outs) > 1 else [call.return_type]
    if returned != [out.dtype for out in outs]:
        raise TypeError(f"{element} gives {call.return_type} for {outs}")
    # On Intel's processors LLVM would keep to half the width. But it complains aloud of a width
    # that it cannot give, as where a user's code calls a library.
    if vector_bytes() == 64 and CUSTOM not in element.typing_key.__name__:
        widest = max(32, *(kind.dtype.bitwidth for kind in (*outs, *inputs)))
        hints = {"vectorize.width": 512 // widest} | hints

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        _, start, stop, *groups, extra = values
        arrays = [each for group in groups for each in cgutils.unpack_tuple(builder, group)]
        function = context.get_function(element, call)

        def emit_call(*loaded: Any) -> list[Any]:
            result = function(builder, [*loaded, extra])
            return cgutils.unpack_tuple(builder, result) if len(outs) > 1 else [result]

        pointers = [builder.gep(each, [start]) for each in arrays]
        emit(builder, builder.sub(stop, start), pointers, Emitter(len(outs), emit_call), hints)
        return context.get_dummy_value()

    return types.none(*kinds), generate


@primitive
def map_elements(
    typing: Any, element: Any, start: Any, stop: Any, outs: Any, inputs: Any, extra: Any
) -> Any:
    """out[i] = element(a[i], b[i], extra) for i in range(start, stop), with inputs = (a, b).

    For several `outs` the element gives a tuple. An out may be one of the inputs, but must not
    overlap one otherwise. Nothing need be aligned.
    """
    return _mapping(
        _emit_singly, {"interleave.count": 4}, typing, element, start, stop, outs, inputs, extra
    )


@primitive
def map_lines(
    typing: Any, element: Any, start: Any, stop: Any, outs: Any, inputs: Any, extra: Any
) -> Any:
    """The same, a cache line to a step: where memory is the limit, that streams a tenth faster."""
    hints = {"interleave.count": LINE_BYTES // vector_bytes()}
    return _mapping(_emit_singly, hints, typing, element, start, stop, outs, inputs, extra)


@primitive
def map_pairs(
    typing: Any, element: Any, start: Any, stop: Any, outs: Any, inputs: Any, extra: Any
) -> Any:
    """The same for 16-bit arrays, read as 32-bit words: bfloat16 then widens without shuffles."""
    return _mapping(
        _emit_paired, {"interleave.count": 2}, typing, element, start, stop, outs, inputs, extra
    )


@primitive
def map_pairs_unvectorised(
    typing: Any, element: Any, start: Any, stop: Any, outs: Any, inputs: Any, extra: Any
) -> Any:
    """For a bare table lookup, where single loads beat a vector's gather."""
    hints = {"interleave.count": 4, "vectorize.width": 1}
    return _mapping(_emit_paired, hints, typing, element, start, stop, outs, inputs, extra)


@cache
def folder(width: int, interleave: int, *, tapers: bool = False) -> Callable[..., Any]:
    """`fold(step, count, state, extra)`: state = step(i, state, extra) for i in range(count).

    A step may touch no memory that another writes. The state may hold running maxima by `larger`
    and sums by `add_in_any_order`. A width of 0 leaves the choice to LLVM. What does not fill
    `interleave` vectors runs in scalar code, or if the loop `tapers`, a vector at a time.
    """
    hints = {"vectorize.width": width, "interleave.count": interleave}

    def definition(typing: Any, step: Any, count: Any, state: Any, extra: Any) -> Any:
        state = types.unliteral(state)
        call = typing.resolve_function_type(step, (types.int64, state, extra), {})

        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            function = context.get_function(step, call)
            held = cgutils.alloca_once_value(builder, values[2])

            def emit_step(index: Any) -> None:
                result = function(builder, [index, builder.load(held), values[3]])
                builder.store(context.cast(builder, result, call.return_type, state), held)

            bulk = builder.and_(values[1], _I64(-width * interleave)) if tapers else values[1]
            _emit_loop(builder, bulk, emit_step, hints)
            if tapers:
                rest, singly = builder.sub(values[1], bulk), hints | {"interleave.count": 1}
                _emit_loop(builder, rest, lambda i: emit_step(builder.add(bulk, i)), singly)
            return builder.load(held)

        return state(step, types.int64, state, extra), generate

    return primitive(definition)


@primitive
def add_in_any_order(_: Any, a: Any, b: Any) -> Any:
    """A sum that LLVM may spread over vector lanes."""
    return a(a, a), lambda _, builder, __, values: builder.fadd(*values, flags=["reassoc"])
