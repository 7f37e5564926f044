"""The SIMD loops of a Map, for contiguous operands."""

from collections.abc import Callable, Sequence
from functools import cache

from numbact.codegen.control import Local, Simd, each, when
from numbact.codegen.memory import CACHE_LINE, Pointer
from numbact.codegen.processor import vector_bytes
from numbact.codegen.symbolic import I16, I32, Value, select, type_of
from numbact.core.dtypes import BFLOAT16, Format
from numbact.core.maps import Cost, Map
from numbact.core.parameters import Parameter, requirements
from numbact.cpu.casts import narrow, widen
from numbact.cpu.loop import BAD_PARAMETER, OK, compile_loop
from numbact.maths.conversions import narrow_bfloat16_unguarded

# For each input, the format of its array, or None for a number among the loop's constants.
Reads = tuple[Format | None, ...]
# From the stored elements of the input arrays to those of the results.
Element = Callable[..., Sequence[Value]]


def full_width(itemsize: int) -> int:
    """On Intel's processors LLVM would keep to half of the 512 bits."""
    return 64 // max(4, itemsize) if vector_bytes() == 64 else 0


def emit_map(
    count: Value, outs: Sequence[Pointer], inputs: Sequence[Pointer], element: Element, simd: Simd
) -> None:
    """An out may be one of the inputs, but must not overlap one otherwise."""
    for i in each(0, count, simd=simd._replace(unrolls=True)):
        for out, result in zip(outs, element(*(array[i] for array in inputs)), strict=True):
            out[i] = result


def emit_pairs(
    count: Value, outs: Sequence[Pointer], inputs: Sequence[Pointer], element: Element, simd: Simd
) -> None:
    """The same for 16-bit arrays, read as 32-bit words: bfloat16 then widens without shuffles."""

    def pair(*words: Value) -> list[Value]:
        lows, highs = (element(*((w >> shift).to(I16) for w in words)) for shift in (0, 16))
        return [low.to(I32) | high.to(I32) << 16 for low, high in zip(lows, highs, strict=True)]

    as_words = ([array.view(I32) for array in arrays] for arrays in (outs, inputs))
    emit_map(count >> 1, next(as_words), next(as_words), pair, simd)
    with when(count & 1 == 1):
        results = element(*(array[count - 1] for array in inputs))
        for out, result in zip(outs, results, strict=True):
            out[count - 1] = result


def arrays_at(pointers: Pointer, start: Value, formats: Sequence[Format]) -> list[Pointer]:
    return [Pointer(pointers[n], type_of(fmt.storage)) + start for n, fmt in enumerate(formats)]


def _reader(reads: Reads, constants: Pointer, fmt: Format) -> Callable[..., list[Value]]:
    """From the stored elements of the arrays, to the values of all inputs."""
    real = type_of(fmt.compute)
    numbers = [constants.view(real)[place] for place in range(reads.count(None))]

    def read(*elements: Value) -> list[Value]:
        stored, fixed = iter(elements), iter(numbers)
        return [widen(next(stored), own).to(real) if own else next(fixed) for own in reads]

    return read


def emit_elements(
    count: Value,
    arrays: Sequence[Pointer],
    formats: Sequence[Format],
    outs: int,
    compute: Element,
    cost: Cost,
) -> None:
    """`compute` goes from stored elements to values. The first of `arrays` are the results."""
    width = full_width(max(each.storage.itemsize for each in formats))
    if set(formats) == {BFLOAT16}:
        # A processor passes a NaN's payload on, or makes an empty one. So where every NaN comes
        # from bfloat16 data, narrowing needs no guard, which is a fifth of a piecewise loop.
        def unguarded(*stored: Value) -> list[Value]:
            return [*map(narrow_bfloat16_unguarded, compute(*stored))]

        emit_pairs(count, arrays[:outs], arrays[outs:], unguarded, Simd(width, 2))
        return

    def element(*stored: Value) -> list[Value]:
        return [narrow(value, formats[0]) for value in compute(*stored)]

    # Where memory is the limit, a cache line to a step streams a tenth faster.
    streams = cost is Cost.SLIGHT and not formats[0].is_16_bit
    simd = Simd(width, CACHE_LINE // vector_bytes() if streams else 4)
    emit_map(count, arrays[:outs], arrays[outs:], element, simd)


@cache
def computing_loop(operation: Map, reads: Reads, fmt: Format) -> int:
    """For results of `fmt`. Its constants are the inputs that are numbers, in the compute type."""
    formats = [fmt] * operation.outs + [each for each in reads if each]

    def loop(start: Value, stop: Value, pointers: Pointer, constants: Pointer) -> int:
        read, arrays = _reader(reads, constants, fmt), arrays_at(pointers, start, formats)

        def compute(*stored: Value) -> list[Value]:
            return operation.apply(read(*stored))

        emit_elements(stop - start, arrays, formats, operation.outs, compute, operation.cost)
        return OK

    return compile_loop(f"{operation.label}_{fmt.name}", loop)


@cache
def checking_loop(parameters: tuple[Parameter, ...], reads: Reads, fmt: Format) -> int:
    """Its inputs are the parameters, and its status says whether the arrays meet their rules."""
    formats = [each for each in reads if each]

    def loop(start: Value, stop: Value, pointers: Pointer, constants: Pointer) -> Value:
        read, arrays = _reader(reads, constants, fmt), arrays_at(pointers, start, formats)
        is_valid = Local(True)
        for i in each(0, stop - start, simd=Simd()):
            values = read(*(array[i] for array in arrays))
            for condition, _ in requirements(parameters, values, [*map(bool, reads)]):
                is_valid.set(is_valid.get() & condition)
        return select(is_valid.get(), OK, BAD_PARAMETER)

    return compile_loop("check_parameters", loop)
