"""Loop fission: where to cut a long loop's body into stages, and what passes between them.

A smooth function is a long chain of dependent steps, and a processor looks only so far ahead for
independent ones. Interleaving many vectors gives it those, but with 16 registers that spills. A
short loop needs neither: the processor overlaps its iterations, and its constants fit the
registers. Each element still meets the same operations, so the results have the same bits.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from numbact.codegen.recording import CASTS, Recording, Step
from numbact.codegen.symbolic import BOOL

# The steps of a stage, at best and at most. The first was measured on a Zen 3.
_BEST_LENGTH, _LONGEST = 9, 32
# A stage's own loop takes as long as storing so many values.
_STAGE_COST = 3
_WIDENING = CASTS | {"shl", "lshr"}
# The most steps that are repeated for one value.
_MOST_REPEATED = 8


class Fission(NamedTuple):
    """A step that is in no stage is emitted wherever it is read."""

    stages: list[Sequence[Step]]
    buffers: dict[Step, int]  # for each value that a later stage reads, the number of its buffer

    @property
    def buffer_count(self) -> int:
        return max(self.buffers.values(), default=-1) + 1


def fission_of(recording: Recording) -> Fission:
    """The last stage gives the results."""
    sources = _sources(recording)
    order = [step for step in recording.steps if step in sources[step]]
    last_use: dict[Step, int] = {}
    for position, read in enumerate([*(step.operands for step in order), recording.results]):
        last_use.update((source, position) for each in read for source in sources[each])

    fission, held = Fission([], {}), list[Step]()  # the value that each buffer has
    for start, stop in pairwise(_cuts(order, last_use)):
        fission.stages.append(order[start:stop])
        free = [number for number, step in enumerate(held) if last_use[step] < start]
        for step in order[start:stop]:
            if last_use[step] >= stop and stop < len(order):
                number = fission.buffers[step] = free.pop() if free else len(held)
                held[number : number + 1] = [step]
    return fission


def _sources(recording: Recording) -> dict[Step, set[Step]]:
    """For each step, those that a later stage must load to have its value. Usually that is itself.

    Some are cheaper to repeat than to store: a condition, a view, and the widening of an argument.
    """
    sources = {step: set[Step]() for step in (*recording.arguments, *recording.invariants)}
    repeated = dict.fromkeys(sources, 0)
    for step in recording.steps:
        own = {source for operand in step.operands for source in sources[operand]}
        is_condition = step.type == BOOL or all(each.type == BOOL for each in step.operands)
        is_cheap = (
            is_condition or step.method == "bitcast" or (step.method in _WIDENING and not own)
        )
        count = 1 + sum(repeated[operand] for operand in step.operands)
        is_repeated = is_cheap and count <= _MOST_REPEATED
        sources[step], repeated[step] = (own, count) if is_repeated else ({step}, 0)
    return sources


def _cuts(order: Sequence[Step], last_use: Mapping[Step, int]) -> list[int]:
    """Both ends, and the cuts between, that store fewest values for stages near the best length."""
    # For each count of steps: the least cost of those, and where their last stage then starts.
    best = [(0.0, 0)]
    for stop in range(1, len(order) + 1):
        options, stored = [], 0
        for start in reversed(range(max(stop - _LONGEST, 0), stop)):
            stored += last_use[order[start]] >= stop
            cost = stored + _STAGE_COST * (1 + ((stop - start) / _BEST_LENGTH) ** 2)
            options.append((best[start][0] + cost, start))
        best.append(min(options))
    cuts = [len(order)]
    while cuts[-1]:
        cuts.append(best[cuts[-1]][1])
    return cuts[::-1]
