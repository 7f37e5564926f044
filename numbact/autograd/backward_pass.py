"""The backward pass: from the gradient of a result to the gradients of its inputs."""

from collections.abc import Iterable, Sequence
from heapq import heappop, heappush
from operator import attrgetter

import numpy as np

from numbact.autograd.accumulation import Accumulator, Overwrite, Owned, Positions, Sparse
from numbact.autograd.checksums import changed, checksummer
from numbact.autograd.graph import Kernel, Node, gradient_formats
from numbact.autograd.kernels import surveyor
from numbact.autograd.rules import cast
from numbact.autograd.summation import sum_to
from numbact.autograd.trace import Traced, current, plain, snapshot
from numbact.autograd.types import Like, Value
from numbact.core.operands import namespace

_ARRAY, _NODE, _SHAPE = np.ndarray, attrgetter("_node"), attrgetter("shape")


# Without warnings, because the branch of a `where` that was not taken may overflow.
@np.errstate(all="ignore")
def backward_pass(
    seeds: Sequence[tuple[Node, Value]], sources: Sequence[Traced], release: bool
) -> list[Value]:
    """The gradient at each source. It is zeros where no seeded node depends on the source.

    With `release`, each step's saved values are freed once they are used. The rules are ordinary
    array code, so an earlier tape that is still live records them, which gives higher orders.
    """
    found: dict[Node, Like] = dict.fromkeys(map(_NODE, sources))
    # Each node that is due, with its one gradient or the sum of those that it has had so far.
    heap: list[tuple[int, Node, Like]] = []
    sums: dict[Node, Accumulator] = {}
    given: dict[int, Value] = {}  # the gradients of a kernel's results
    flat = Positions()
    edges: Iterable[tuple[Node, Like]] = seeds
    while True:
        for node, part in edges:
            kind = type(part)
            if kind is not _ARRAY or part.shape != node.shape or part.dtype is not node.fmt.compute:
                if part is None:
                    continue
                part = _fitted(part, node)
            if node.uses > 1 or kind is Sparse:
                if (total := sums.get(node)) is None:
                    total = sums[node] = Accumulator(node.shape, node.fmt.compute)
                    heappush(heap, (node.order, node, total))
                total.add(part)
            elif node.step is None and kind is not Owned:
                found[node] = part
            else:
                heappush(heap, (node.order, node, part))
        if not heap:
            break
        _, node, gradient = heappop(heap)
        is_owned, edges = False, ()
        if type(gradient) is not _ARRAY:
            if type(gradient) is Accumulator:
                del sums[node]
                if node not in found and (edges := gradient.passed_on(node, flat)):
                    continue
                gradient = gradient.total()
            if is_owned := type(gradient) is Owned:
                gradient = gradient.value
        if node in found:
            found[node], is_owned = gradient, False
        if (step := node.step) is None:
            continue
        rule, positions, (y, operands, read, checksums), *parents = step
        if release:
            node.step = None
        if isinstance(rule, Kernel):
            given[node.number] = gradient
            if heap and heap[0][1].step is step:  # another of its results is next
                continue
        if read and checksummer()(*read) != checksums:
            raise changed(read, checksums)
        if isinstance(rule, Kernel):
            parts, given = rule.pullback(given, operands, positions, gradient_formats(parents)), {}
        else:
            if gradient.dtype is not node.fmt.compute:
                gradient = cast(gradient, node.fmt.compute)
            if type(rule.pullback) is Overwrite and not is_owned:
                gradient = gradient.copy()
            if rule.for_large and surveyor()(gradient, y, *operands):
                parts = rule.for_large(gradient, y, operands, positions, (*map(_SHAPE, parents),))
            else:
                parts = rule.pullback(gradient, y, operands, positions)
        edges = zip(parents, parts)  # noqa: B905  (strict would take as long as a small operation)
    return _as_outputs(found, sources, seeds)


def _fitted(part: Like, node: Node) -> Like:
    """A gradient in the node's shape and in its compute type."""
    fmt = node.fmt
    if type(part) is Sparse:
        is_ready = part.values.dtype is fmt.compute
        return part if is_ready else Sparse(part.where, cast(part.values, fmt.compute))
    if type(part) is Owned:
        return part
    if part.shape != node.shape:
        part = sum_to(part, node.shape)
    # Gradients of 16-bit values are added in float32, so they are rounded only once. An only one
    # that has the value's type may stay so, as a kernel can read it as it is.
    if part.dtype is not fmt.compute and (node.uses > 1 or part.dtype != fmt.dtype):
        return cast(part, fmt.compute)
    return part


def _as_outputs(
    found: dict[Node, Like], sources: Sequence[Traced], seeds: Sequence[tuple[Node, Value]]
) -> list[Value]:
    """Each gradient in its source's dtype, and in memory that nothing else refers to."""
    outputs, used = [], set()
    for _, seed in seeds:
        used.add(id(seed if type(seed) is _ARRAY else plain(seed)))
    for source in sources:
        node = source._node
        array = gradient = found[node]
        if type(gradient) is not _ARRAY or gradient.dtype is not node.fmt.dtype:
            if gradient is None:
                gradient = namespace(plain(source)).zeros(node.shape, node.fmt.dtype)
            gradient = snapshot(cast(current(gradient), node.fmt.dtype))
            array = plain(gradient)
        if not node.shape:
            gradient = gradient[()]
        elif array.base is not None or id(array) in used:
            gradient = gradient.copy()
        else:
            used.add(id(array))
        outputs.append(gradient)
    return outputs
