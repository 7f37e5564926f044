"""The backward pass: from the gradient of a result to the gradients of its inputs."""

from collections.abc import Sequence
from heapq import heappop, heappush
from typing import cast as typed

import numpy as np

from numbact.autograd.accumulation import Accumulator, Overwrite, Owned, Sparse
from numbact.autograd.checksums import changed, checksum
from numbact.autograd.rules import cast
from numbact.autograd.summation import sum_to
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
from numbact.autograd.types import Gradients, Like, Value


def backward_pass(
    seeds: Sequence[tuple[Node, Value]], sources: Sequence[Node], *, release: bool
) -> list[Value | None]:
    """The gradient at each source, or None where no seeded node depends on it.

    With `release`, each step's saved values are freed once they are used. The rules are ordinary
    array code, so an earlier tape that is still live records them, which gives higher orders.
    """
    found: dict[Node, Value | None] = dict.fromkeys(sources)
    # A node's one gradient so far, or their sum, or for a joint step that of each of its results.
    pending: dict[Node, Like] = {}
    heap: list[tuple[int, Node]] = []

    def pass_on(node: Node, part: Like) -> None:
        fmt, kind = node.fmt, type(part)
        if kind is Sparse:
            part = Sparse(part.where, cast(part.values, fmt.compute))
        elif kind is not Owned:
            part = part if part.shape == node.shape else sum_to(part, node.shape)
            # Gradients of 16-bit values are added in float32, so they are rounded only once. An
            # only one that has the value's type may stay so, as a kernel can read it as it is.
            if part.dtype is not fmt.compute and (node.uses > 1 or part.dtype != fmt.dtype):
                part = cast(part, fmt.compute)
            if node.is_leaf and node.uses == 1:  # this is all that it gets
                found[node] = part
                return
        if (earlier := pending.get(node)) is None:
            heappush(heap, (-node.sequence_number, node))
            if kind is not Sparse:
                pending[node] = part
                return
        if type(earlier) is not Accumulator:
            pending[node] = Accumulator(node.shape, fmt.compute)
            if earlier is not None:
                pending[node].add(earlier)
        pending[node].add(part)

    # Suppress warnings, because the branch of a `where` that was not taken may overflow.
    with np.errstate(all="ignore"):
        for node, seed in seeds:
            pass_on(node, seed)
        while heap:
            _, node = heappop(heap)
            gradient = pending.pop(node)
            gradient = gradient.total() if type(gradient) is Accumulator else gradient
            if is_owned := type(gradient) is Owned:
                gradient = gradient.value
            if node in found:
                found[node], is_owned = gradient, False
            if type(node) is Member:
                if (joint := node.parents[0]) not in pending:
                    heappush(heap, (-joint.sequence_number, joint))
                pending.setdefault(joint, {})[node.number] = gradient
            elif node.step is not None:
                parents = node.parents
                parts = _pull_back(node, gradient, is_owned)
                if release:
                    node.step, node.parents = None, ()
                for parent, part in zip(parents, parts, strict=True):
                    if part is not None:
                        pass_on(parent, part)
        used_ids = {id(plain(seed)) for _, seed in seeds}
        return [_as_output(found[source], source, used_ids) for source in sources]


def _pull_back(node: Node, gradient: Like, is_owned: bool) -> Gradients:
    assert node.step is not None
    pullback, result, operands, positions, checksums = node.step
    for array, expected in checksums:
        if checksum(array) != expected:
            raise changed(array)
    if type(node) is Joint:
        formats = dict(zip(positions, map(gradient_format, node.parents), strict=True))
        return typed(JointPullback, pullback)(gradient, operands, formats)
    if gradient.dtype is not node.fmt.compute:
        gradient = cast(gradient, node.fmt.compute)
    if not is_owned and type(pullback) is Overwrite:
        gradient = gradient.copy()
    return pullback(gradient, result, operands, positions)


def _as_output(gradient: Value | None, source: Node, used_ids: set[int]) -> Value | None:
    """`gradient` in the source's dtype, and in memory that nothing else refers to."""
    if gradient is None:
        return None
    result = gradient if type(gradient) is np.ndarray else current(gradient)
    result = result if result.dtype is source.fmt.dtype else cast(result, source.fmt.dtype)
    if not source.shape:
        return result[()]
    array = result if type(result) is np.ndarray else plain(result)
    if array.base is not None or id(array) in used_ids:
        return result.copy()
    used_ids.add(id(array))
    return result if result is array else snapshot(result)
