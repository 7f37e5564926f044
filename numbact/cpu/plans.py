"""The CPU's plans: how one is written down, where they are kept, and how they are run."""

from collections.abc import Callable, Sequence
from functools import cache

from numbact.codegen import internals
from numbact.core.dtypes import Array
from numbact.core.operation import Operation
from numbact.core.views import Results, View
from numbact.cpu import allocator, scheduler
from numbact.cpu.loop import PERMANENT, Arena, Loop
from numbact.cpu.plan_keys import known_words
from numbact.cpu.python_api import built_in_function
from numbact.cpu.replay import Allocation, Context, Launch, Program
from numbact.cpu.replay import replay as traced_replay

Plan = tuple[int, Arena]  # the address of its `Program`, and the owner of that memory

MAX_PLANS = 1024
PLANS: dict[bytes, Plan] = {}

# A long loop lets Python see Ctrl-C after so many elements.
_LONGEST_RUN, _FEWEST_STEPS = 1 << 26, 64


def launch_of(
    arena: Arena, loop: Loop, places: Sequence[tuple[int, int]], steps: int, grain: int, unit: int
) -> Launch[int]:
    """`places` has the slot and the offset of each operand."""
    operands = arena.words(word for place in places for word in place)
    longest = max(_LONGEST_RUN // unit, _FEWEST_STEPS)
    return Launch(*loop, steps, grain, unit, longest, len(places), operands)


def plan_of(
    arena: Arena, fresh: Sequence[View], launches: Sequence[Launch[int]], results: Results
) -> Plan:
    slots = [view.slot for view in ([results] if isinstance(results, View) else results)]
    arena += [view.dtype for view in fresh]
    allocations = [
        Allocation(
            id(view.dtype),
            view.ndim,
            arena.words(view.shape),
            arena.words(view.strides),
            view.dtype.itemsize,
        )
        for view in fresh
    ]
    program = Program(
        len(allocations),
        arena.words(word for record in allocations for word in record),
        len(launches),
        arena.words(word for record in launches for word in record),
        len(slots),
        arena.words(slots),
        int(isinstance(results, View)),
    )
    return arena.words(program), arena


def _no_plan(operation: Operation, kinds: bytes, arguments: tuple[object, ...]) -> object:
    return None


# Once there is a plan, this is `replay.replay`. Until then nothing needs to be compiled.
replay: Callable[[Operation, bytes, tuple[object, ...]], object] = _no_plan


@cache
def _compiled_replay() -> Callable[..., object]:
    global replay
    numpy, memory = internals.numpy_api(), PERMANENT
    memory += PLANS, scheduler.recruit
    addresses = memory.words(known_words()), scheduler.QUEUE.buffer_info()[0], id(scheduler.recruit)
    handlers = allocator.handler(), numpy.default_memory_handler, numpy.set_memory_handler
    context = Context(id(PLANS), *addresses, numpy.new_from_descr, numpy.array_return, *handlers)
    replay = function = built_in_function("replay", traced_replay, memory.words(context))
    return function


def run_new(operation: Operation, arguments: tuple[object, ...], plan: Plan) -> object:
    """Keep a plan for all calls like this one, and run it."""
    if len(PLANS) >= MAX_PLANS:
        PLANS.clear()
    # A key has the addresses of these, which must not pass to other objects while it is in use.
    plan[1].extend([operation, *(each for each in arguments if type(each) is str)])
    return _compiled_replay()(operation, operation.argument_kinds, arguments, plan)


def run_loop(loop: Loop, steps: int, *arrays: Array, grain: int | None = None) -> None:
    """Run a loop once, on contiguous arrays. Without a grain it stays on this thread."""
    arena, places = Arena(), [(slot, 0) for slot in range(len(arrays))]
    plan = plan_of(arena, [], [launch_of(arena, loop, places, steps, grain or steps, 1)], ())
    _compiled_replay()(None, b"a" * len(arrays), arrays, plan)
