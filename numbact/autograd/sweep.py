"""The backward sweep: from a result's gradient to those of the values that it came from."""

from collections.abc import Sequence
from heapq import heappop, heappush
from typing import Any

import numpy as np

from numbact.autograd.checksums import verify
from numbact.autograd.rules import cast
from numbact.autograd.summation import RunningSum, sum_to
from numbact.autograd.trace import Node, current, plain, snapshot


def sweep(end: Node | None, seed: Any, sources: Sequence[Node], *, release: bool) -> list[Any]:
    """The gradient at each source, or None. With `release`, a step's values are freed once used.

    The rules are ordinary array code, so any earlier tape that is still live records them.
    """
    found: dict[Node, Any] = dict.fromkeys(sources)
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


def _pull_back(node: Node, gradient: Any, release: bool) -> list[tuple[Node, Any]]:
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


def _own(gradient: Any, source: Node, taken: set[int]) -> Any:
    """`gradient` in the source's dtype, and in memory that nothing else refers to."""
    if gradient is None:
        return None
    gradient = cast(current(gradient), source.fmt.dtype)
    if not source.shape:
        return gradient[()]
    if (array := plain(gradient)).base is not None or id(array) in taken:
        gradient = gradient.copy()
    taken.add(id(plain(gradient)))
    return snapshot(gradient)
