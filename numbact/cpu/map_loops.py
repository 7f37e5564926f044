"""The SIMD loops of a Map, for contiguous operands."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import cache, partial

from numbact.codegen import vectors
from numbact.codegen.control import Local, Simd, each, rare_cases_deferred, when
from numbact.codegen.memory import CACHE_LINE, Pointer
from numbact.codegen.processor import has_four_wide_units, vector_bytes
from numbact.codegen.symbolic import I16, I32, Integer, Value, select, type_of
from numbact.core.dtypes import BFLOAT16, FLOAT16, FLOAT64, Format, Shape
from numbact.core.maps import Cost, Map
from numbact.core.operation import Operand, Role
from numbact.cpu.casts import narrow, widen
from numbact.cpu.float_mode import blocks
from numbact.cpu.loop import BAD_PARAMETER, OK, compile_loop
from numbact.cpu.staged_loops import emit_in_stages
from numbact.maths.near_zero import NearZero, is_tiny

# For each input, the format of its array, or None for a number among the loop's constants.
Reads = tuple[Format | None, ...]
# From the stored elements of the input arrays to those of the results.
Element = Callable[..., Sequence[Value]]

_SAMPLE = 16  # the elements that `_looks_tiny` reads


def full_width(itemsize: int) -> int:
    """On Intel's processors LLVM would keep to half of the 512 bits."""
    return 64 // max(4, itemsize) if vector_bytes() == 64 else 0


def _parts(count: Value, simd: Simd) -> list[tuple[Integer, Value, Simd]]:
    """(start, stop, hint) of each loop.

    Steps of many vectors leave a long remainder, which LLVM would take in half vectors at best.
    A second loop for it takes longer to compile, and has been timed only on a Zen 5.
    """
    if not (simd.width and simd.interleave > 2 and has_four_wide_units()):
        return [(0, count, simd)]
    whole = count & -(simd.width * simd.interleave)
    return [(0, whole, simd), (whole, count, Simd(simd.width))]


def emit_map(
    count: Value,
    outs: Sequence[Pointer],
    inputs: Sequence[Pointer],
    element: Element,
    simd: Simd,
    in_stages: bool = False,
) -> None:
    """An out must not overlap an input. It may be one, if the element has no rare cases."""

    def step(i: Value, element: Element) -> Sequence[Value]:
        results = element(*(array[i] for array in inputs))
        for number, out in enumerate(outs):
            out[i] = results[number]
        return results[len(outs) :]

    def with_conditions(*stored: Value) -> list[Value]:
        with rare_cases_deferred() as conditions:
            return [*element(*stored), *conditions]

    done = emit_in_stages(count, outs, inputs, with_conditions) if in_stages else None
    if done is None:
        is_wrong = Local(False)
        for start, stop, own in _parts(count, simd):
            for i in each(start, stop, simd=own):
                for condition in (conditions := step(i, with_conditions)):
                    is_wrong.set(is_wrong.get() | condition)
        if not conditions:
            return
        done = select(is_wrong.get(), 0, count)
    for i in each(done, count):
        step(i, element)


def emit_pairs(
    count: Value,
    outs: Sequence[Pointer],
    inputs: Sequence[Pointer],
    element: Element,
    simd: Simd,
    in_stages: bool = False,
) -> None:
    """The same for 16-bit arrays, read as 32-bit words: bfloat16 then widens without shuffles."""

    def pair(*words: Value) -> list[Value]:
        lows, highs = (element(*((w >> shift).to(I16) for w in words)) for shift in (0, 16))
        return [low.to(I32) | high.to(I32) << 16 for low, high in zip(lows, highs, strict=True)]

    as_words = ([array.view(I32) for array in arrays] for arrays in (outs, inputs))
    emit_map(count >> 1, next(as_words), next(as_words), pair, simd, in_stages)
    with when(count & 1 == 1):
        results = element(*(array[count - 1] for array in inputs))
        for out, result in zip(outs, results, strict=True):
            out[count - 1] = result


def arrays_at(pointers: Pointer, start: Value, formats: Sequence[Format]) -> list[Pointer]:
    return [Pointer(pointers[n], type_of(fmt.storage)) + start for n, fmt in enumerate(formats)]


class _Reader:
    """The inputs of a loop. Making one emits the loads of those that have one value throughout."""

    def __init__(
        self,
        operands: Sequence[Operand],
        reads: Reads,
        fmt: Format,
        pointers: Pointer,
        start: Value,
        constants: Pointer,
        uniform: Shape = (),
    ) -> None:
        self.arrays, self.formats = list[Pointer](), list[Format]()
        self._uniform: list[Value | None] = []
        places, numbers = itertools.count(), itertools.count()
        for position, (operand, own) in enumerate(zip(operands, reads, strict=True)):
            if own is None:
                self._uniform.append(constants.view(type_of(fmt.compute))[next(numbers)])
                continue
            array = Pointer(pointers[next(places)], type_of(own.storage))
            if operand.role is Role.UNIFORM or position in uniform:
                value = widen(array[0], own)
                # bfloat16 loops need a NaN without a payload.
                value = select(value != value, math.nan, value) if own.is_float else value
                self._uniform.append(value)
            else:
                self._uniform.append(None)
                self.arrays.append(array + start)
                self.formats.append(own)

    def values(self, *stored: Value) -> list[Value]:
        """Of all inputs, given an element of each of `arrays`."""
        elements = map(widen, stored, self.formats)
        return [next(elements) if each is None else each for each in self._uniform]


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
    # A long body fills the pipeline by itself, and each copy of it costs registers and compiling.
    is_long = cost is Cost.COMPOUND
    # AVX-512 has twice the registers, and on a Zen 5 stages are faster for only some formulas.
    in_stages = vector_bytes() == 32 and cost is not Cost.SLIGHT
    is_all_bfloat16 = set(formats) == {BFLOAT16}

    def element(*stored: Value) -> list[Value]:
        return [*map(partial(narrow, needs_guard=not is_all_bfloat16), compute(*stored), formats)]

    if is_all_bfloat16:
        # Rounding adds dependent steps, so a Zen 5 needs more vectors at once to stay busy.
        depth = 2 if has_four_wide_units() and cost is not Cost.SLIGHT else 1
        simd = Simd(width, (1 if is_long else 2) * depth, unrolls=not is_long)
        emit_pairs(count, arrays[:outs], arrays[outs:], element, simd, in_stages)
        return

    # Where memory is the limit, a cache line to a step streams a tenth faster.
    streams = cost is Cost.SLIGHT and not formats[0].is_16_bit
    interleave = CACHE_LINE // vector_bytes() if streams else 2 if is_long else 4
    # A smooth function is one long chain of steps, and needs as many elements at once with AVX2.
    simd = Simd(width, interleave * (2 if in_stages else 1), not is_long)
    emit_map(count, arrays[:outs], arrays[outs:], element, simd, in_stages)


def _looks_tiny(rule: NearZero, inputs: _Reader, lead: int, count: Value, start: Value) -> Value:
    """Whether the input at `lead` has a tiny element among a few from `start` on."""
    found = Local(False)
    with when(count - start >= _SAMPLE):
        sample = inputs.values(*(vectors.load(array + start, _SAMPLE) for array in inputs.arrays))
        found.set(vectors.folded(is_tiny(rule, sample[lead].splat(_SAMPLE)), Value.__or__))
    return found.get()


def term_formats(operation: Map) -> list[Format]:
    return [each or FLOAT64 for each in operation.terms]


@cache
def computing_loop(
    operation: Map,
    reads: Reads,
    fmt: Format,
    writes: tuple[Format, ...] | None = None,
    uniform: Shape = (),
) -> int:
    """For outs of `writes`, by default `fmt`. After those it writes the terms of any sums.

    Its constants are the inputs that are numbers, in the compute type of `fmt`. Of the arrays at
    the positions in `uniform` it reads the first element alone.
    """
    formats = [*([fmt] * operation.outs if writes is None else writes), *term_formats(operation)]

    def loop(start: Value, stop: Value, pointers: Pointer, constants: Pointer) -> int:
        outs = len(formats)
        inputs = _Reader(operation.operands, reads, fmt, pointers + outs, start, constants, uniform)

        def compute(*stored: Value) -> list[Value]:
            return operation.apply(inputs.values(*stored))

        arrays = arrays_at(pointers, start, formats) + inputs.arrays
        every = formats + inputs.formats
        # A loop with tails goes by the flags. No float16 is tiny in float32.
        rule = None if operation.has_tails or fmt is FLOAT16 else operation.near_zero
        foresees = rule and partial(_looks_tiny, rule, inputs, operation.lead, stop - start)
        for first, count in blocks(stop - start, operation.has_tails or bool(rule), foresees):
            own = [array + first for array in arrays]
            emit_elements(count, own, every, outs, compute, operation.cost)
        return OK

    return compile_loop(f"{operation.label}_{formats[0].name}", loop)


@cache
def checking_loop(test: Map, reads: Reads, fmt: Format) -> int:
    """Its status says whether all of the test's results are true."""

    def loop(start: Value, stop: Value, pointers: Pointer, constants: Pointer) -> Value:
        inputs, is_valid = (
            _Reader(test.operands, reads, fmt, pointers, start, constants),
            Local(True),
        )
        for i in each(0, stop - start, simd=Simd()):
            for condition in test.compute(*inputs.values(*(array[i] for array in inputs.arrays))):
                is_valid.set(is_valid.get() & condition)
        return select(is_valid.get(), OK, BAD_PARAMETER)

    return compile_loop(test.label, loop)
