"""The backward pass: from the gradient of a result to the gradients of its inputs."""

from collections.abc import Sequence
from heapq import heappop, heappush
from typing import cast as typed

import numpy as np

from numbact.autograd.checksums import verify
from numbact.autograd.rules import cast
from numbact.autograd.summation import PairwiseSum, sum_to
from numbact.autograd.trace import (
    Joint,
    JointPullback,
    Member,
    Node,
    current,
    gradient_format,
    plain,
    snapshot,
)
from numbact.autograd.types import Gradients, Value


def backward_pass(
    seeds: Sequence[tuple[Node, Value]], sources: Sequence[Node], *, release: bool
) -> list[Value | None]:
    """The gradient at each source, or None where no seeded node depends on it.

    With `release`, each step's saved values are freed once they are used. The rules are ordinary
    array code, so an earlier tape that is still live records them, which gives higher orders.
    """
    found: dict[Node, Value | None] = dict.fromkeys(sources)
    gradients: dict[Node, PairwiseSum] = {}
    results: dict[Node, dict[int, Value]] = {}  # of each joint step
    heap: list[tuple[int, Node]] = []

    def pass_on(node: Node, part: Value) -> None:
        # Gradients of 16-bit values are added in float32, so they are rounded only once. One that
        # already has the value's type may stay so, as a kernel can read it as it is.
        if part.dtype != (node.fmt.dtype if node.uses == 1 else node.fmt.compute):
            part = cast(part, node.fmt.compute)
        if node.is_leaf and node.uses == 1:  # this is all that it gets
            found[node] = part
        elif node in gradients:
            gradients[node].add(part)
        else:
            gradients[node] = PairwiseSum(part)
            heappush(heap, (-node.sequence_number, node))

    # Suppress warnings, because the branch of a `where` that was not taken may overflow.
    with np.errstate(all="ignore"):
        for node, seed in seeds:
            pass_on(node, seed)
        while heap:
            _, node = heappop(heap)
            gradient = results.pop(node) if type(node) is Joint else gradients.pop(node).total()
            if node in found:
                found[node] = typed(Value, gradient)
            if type(node) is Member:
                if (joint := node.parents[0]) not in results:
                    heappush(heap, (-joint.sequence_number, joint))
                results.setdefault(joint, {})[node.number] = typed(Value, gradient)
            elif node.step is not None:
                parents = node.parents
                for parent, part in zip(parents, _pull_back(node, gradient, release), strict=True):
                    if part is not None:
                        pass_on(
                            parent,
                            part if part.shape == parent.shape else sum_to(part, parent.shape),
                        )
        used_ids = {id(plain(seed)) for _, seed in seeds}
        return [_as_output(found[source], source, used_ids) for source in sources]


def _pull_back(node: Node, gradient: Value | dict[int, Value], release: bool) -> Gradients:
    assert node.step is not None
    (pullback, result, operands, positions, checksums), parents = node.step, node.parents
    for array, expected in checksums:
        verify(array, expected)
    if release:
        node.step, node.parents = None, ()
    if isinstance(gradient, dict):
        formats = dict(zip(positions, map(gradient_format, parents), strict=True))
        return typed(JointPullback, pullback)(gradient, operands, formats)
    return pullback(cast(gradient, node.fmt.compute), result, operands, positions)


def _as_output(gradient: Value | None, source: Node, used_ids: set[int]) -> Value | None:
    """`gradient` in the source's dtype, and in memory that nothing else refers to."""
    if gradient is None:
        return None
    result: Value = cast(current(gradient), source.fmt.dtype)
    if not source.shape:
        return result[()]
    if (array := plain(result)).base is not None or id(array) in used_ids:
        return result.copy()
    used_ids.add(id(array))
    return result if result is array else snapshot(result)
