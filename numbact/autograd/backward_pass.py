"""The backward pass: from the gradient of a result to the gradients of its inputs."""

from collections.abc import Sequence
from heapq import heappop, heappush

import numpy as np

from numbact.autograd.checksums import verify
from numbact.autograd.rules import cast
from numbact.autograd.summation import PairwiseSum, sum_to
from numbact.autograd.trace import Node, current, plain, snapshot
from numbact.autograd.types import Value


def backward_pass(
    output: Node | None, seed: Value, sources: Sequence[Node], *, release: bool
) -> list[Value | None]:
    """The gradient at each source, or None where `output` does not depend on it.

    With `release`, each step's saved values are freed once they are used. The rules are ordinary
    array code, so an earlier tape that is still live records them, which gives higher orders.
    """
    found: dict[Node, Value | None] = dict.fromkeys(sources)
    # Suppress warnings, because the branch of a `where` that was not taken may overflow.
    with np.errstate(all="ignore"):
        gradients = {} if output is None else {output: PairwiseSum(cast(seed, output.fmt.compute))}
        heap = [(-node.sequence_number, node) for node in gradients]
        while heap:
            _, node = heappop(heap)
            gradient = gradients.pop(node).total()
            if node in found:
                found[node] = gradient
            for parent, part in _pull_back(node, gradient, release):
                if parent in gradients:
                    gradients[parent].add(part)
                else:
                    gradients[parent] = PairwiseSum(part)
                    heappush(heap, (-parent.sequence_number, parent))
        used_ids = {id(plain(seed))}
        return [_as_output(found[source], source, used_ids) for source in sources]


def _pull_back(node: Node, gradient: Value, release: bool) -> list[tuple[Node, Value]]:
    if node.step is None:
        return []
    (pullback, result, operands, positions, checksums), parents = node.step, node.parents
    for array, expected in checksums:
        verify(array, expected)
    if release:
        node.step, node.parents = None, ()
    parts = pullback(gradient, result, operands, positions)
    # Gradients of 16-bit values stay in float32 until the end, so they are rounded only once.
    return [
        (parent, cast(sum_to(part, parent.shape), parent.fmt.compute))
        for parent, part in zip(parents, parts, strict=True)
        if part is not None
    ]


def _as_output(gradient: Value | None, source: Node, used_ids: set[int]) -> Value | None:
    """`gradient` in the source's dtype, and in memory that nothing else refers to."""
    if gradient is None:
        return None
    result: Value = cast(current(gradient), source.fmt.dtype)
    if not source.shape:
        return result[()]
    if (array := plain(result)).base is not None or id(array) in used_ids:
        result = result.copy()
    used_ids.add(id(plain(result)))
    return snapshot(result)
