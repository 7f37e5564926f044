"""An elementwise loop in stages, which take turns on a block of elements in the L1 cache."""

from collections.abc import Callable, Mapping, Sequence

from llvmlite import ir

from numbact.codegen import vectors
from numbact.codegen.control import Local, each
from numbact.codegen.fission import Fission, fission_of
from numbact.codegen.memory import Pointer, call_apart, on_stack, prefetch
from numbact.codegen.processor import vector_bytes
from numbact.codegen.recording import Recording, Step, record
from numbact.codegen.symbolic import I8, Value, as_value, bits_in, minimum, select

# More buffers would not fit the cache, and might not fit a thread's stack.
_BUFFER_BYTES, _MOST_BUFFERS = 1024, 64
# A shorter loop is as fast with interleaving.
_FEWEST_STAGES = 3


def emit_in_stages(
    count: Value,
    outs: Sequence[Pointer],
    inputs: Sequence[Pointer],
    element: Callable[..., Sequence[Value]],
) -> Value | None:
    """Gives how many elements are done, or None if the element does not divide into stages.

    That leaves out less than a vector. The element may give conditions after its results, and if
    one of them is ever true, none counts as done. An out may be an input.
    """
    if (recording := record(element, [array.kind for array in inputs])) is None:
        return None
    fission = fission_of(recording)
    if len(fission.stages) < _FEWEST_STAGES or fission.buffer_count > _MOST_BUFFERS:
        return None
    widest = max(32, *(bits_in(step.type) for step in recording.steps)) // 8
    lanes, length = vector_bytes() // widest, _BUFFER_BYTES // widest
    arrays, invariants = [*inputs, *outs], recording.invariants
    variables = {s: own for s, own in invariants.items() if not isinstance(own.ir, ir.Constant)}

    def block(size: Value, *given: Value) -> Value:
        own = [*map(Pointer, given, (array.kind for array in arrays))]
        numbers = invariants | dict(zip(variables, given[len(arrays) :], strict=True))
        splats = {step: number.splat(lanes) for step, number in numbers.items()}
        return _emit_block(recording, fission, own, splats, size, lanes, length)

    whole, is_wrong = count & -lanes, Local(False)
    for start in each(0, whole, length):
        given = *((array + start).address for array in arrays), *variables.values()
        # Inlined in this loop, the stages would have all their constants loaded before it, and
        # would then spill them.
        is_wrong.set(is_wrong.get() | call_apart(block, minimum(whole - start, length), *given))
    return select(is_wrong.get(), 0, whole)


def _emit_block(
    recording: Recording,
    fission: Fission,
    arrays: Sequence[Pointer],
    invariants: Mapping[Step, Value],
    size: Value,
    lanes: int,
    length: int,
) -> Value:
    """`arrays` are the inputs and the outs. Gives whether any condition was true."""
    room, stages = on_stack(fission.buffer_count * _BUFFER_BYTES, I8), fission.stages
    places = {s: (room + n * _BUFFER_BYTES).view(s.type) for s, n in fission.buffers.items()}
    places |= zip(recording.arguments, arrays, strict=False)
    outs, is_wrong = arrays[len(recording.arguments) :], Local(as_value(False).splat(lanes))

    def emit_stage(stage: Sequence[Step], i: Value) -> None:
        values: dict[Step, Value] = {}

        def value_of(step: Step) -> Value:
            if step in invariants:
                return invariants[step]
            if step not in values:
                is_stored = step in places and step not in stage
                values[step] = (
                    vectors.load(places[step] + i, lanes)
                    if is_stored
                    else step.emit(value_of, lanes)
                )
            return values[step]

        for step, value in zip(stage, [*map(value_of, stage)], strict=True):
            if step in places:
                vectors.store(places[step] + i, value, lanes)
        if stage is stages[-1]:
            results = [*map(value_of, recording.results)]  # all reads come before the first write
            for out, result in zip(outs, results, strict=False):
                vectors.store(out + i, result, lanes)
            for condition in results[len(outs) :]:
                is_wrong.set(is_wrong.get() | condition)

    for number, stage in enumerate(stages):
        for i in each(0, size, lanes):
            # Memory would be idle in most stages, so each fetches its share of the next block.
            for array in arrays[::-1][number :: len(stages)]:
                prefetch((array + (i + length)).address, 1)
            emit_stage(stage, i)
    return vectors.folded(is_wrong.get(), Value.__or__)
