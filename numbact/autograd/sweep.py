"""The backward sweep: from a result's gradient to those of the values that it came from."""

from collections.abc import Sequence
from heapq import heappop, heappush

import numpy as np

from numbact.autograd.checksums import verify
from numbact.autograd.rules import cast
from numbact.autograd.summation import RunningSum, sum_to
from numbact.autograd.trace import Node, current, plain, snapshot
from numbact.autograd.types import Value


def sweep(
    end: Node | None, seed: Value, sources: Sequence[Node], *, release: bool
) -> list[Value | None]:
    """The gradient at each source, or None. With `release`, a step's values are freed once used.

    The rules are ordinary array code, so any earlier tape that is still live records them.
    """
    found: dict[Node, Value | None] = dict.fromkeys(sources)
    # The branch not taken of a `where` may overflow.
    with np.errstate(all="ignore"):
        gradients = {} if end is None else {end: RunningSum(cast(seed, end.fmt.compute))}
        youngest_first = [(-node.birth, node) for node in gradients]
        while youngest_first:
            _, node = heappop(youngest_first)
            gradient = gradients.pop(node).total()
            if node in found:
                found[node] = gradient
            for parent, part in _pull_back(node, gradient, release):
                if parent in gradients:
                    gradients[parent].add(part)
                else:
                    gradients[parent] = RunningSum(part)
                    heappush(youngest_first, (-parent.birth, parent))
        taken = {id(plain(seed))}
        return [_own(found[source], source, taken) for source in sources]


def _pull_back(node: Node, gradient: Value, release: bool) -> list[tuple[Node, Value]]:
    if node.step is None:
        return []
    (pullback, result, operands, positions, checksums), parents = node.step, node.parents
    for array, expected in checksums:
        verify(array, expected)
    if release:
        node.step, node.parents = None, ()
    parts = pullback(gradient, result, operands, positions)
    # Gradients of 16-bit values stay in float32 until the sweep is over, and so round once.
    return [
        (parent, cast(sum_to(part, parent.shape), parent.fmt.compute))
        for parent, part in zip(parents, parts, strict=True)
        if part is not None
    ]


def _own(gradient: Value | None, source: Node, taken: set[int]) -> Value | None:
    """`gradient` in the source's dtype, and in memory that nothing else refers to."""
    if gradient is None:
        return None
    result: Value = cast(current(gradient), source.fmt.dtype)
    if not source.shape:
        return result[()]
    if (array := plain(result)).base is not None or id(array) in taken:
        result = result.copy()
    taken.add(id(plain(result)))
    return snapshot(result)
