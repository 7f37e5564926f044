"""Trees of inputs, results and gradients, whose leaves are named by their paths."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass
from typing import NamedTuple

from numbact.autograd.trees import children, is_branch, with_children
from numbact.autograd.types import Tree

Path = tuple[str, ...]  # each step as Python spells it: "['w']", "[0]" or ".bias"


class Branch(NamedTuple):
    children: dict[str, Tree]  # by step
    rebuilt: Callable[[Sequence[Tree]], Tree]  # from new children, in the same order


# Gives None for a leaf.
Splitter = Callable[[Tree], Branch | None]


def split(node: Tree) -> Branch | None:
    """The tape's kinds of tree."""
    if node is None or not is_branch(type(node)):
        return None
    own = children(node)
    names = [each.name for each in fields(node)] if is_dataclass(node) else None
    names = getattr(node, "_fields", names)
    steps = [f"[{key!r}]" for key in own] if names is None else [f".{name}" for name in names]
    return Branch(
        dict(zip(steps, own.values(), strict=True)),
        lambda values: with_children(node, dict(zip(own, values, strict=True))),
    )


def leaves(
    tree: Tree, splitter: Splitter, path: Path = (), above: tuple[int, ...] = ()
) -> Iterator[tuple[Path, Tree]]:
    """A branch that is inside itself counts as a leaf there."""
    if id(tree) in above or (branch := splitter(tree)) is None:
        yield path, tree
    else:
        for step, child in branch.children.items():
            yield from leaves(child, splitter, (*path, step), (*above, id(tree)))


def replaced(tree: Tree, splitter: Splitter, changes: Mapping[Path, Tree]) -> Tree:
    """A part without a change stays the same object."""
    if not changes or () in changes:
        return changes.get((), tree)
    branch, by_step = splitter(tree), dict[str, dict[Path, Tree]]()
    assert branch is not None
    for (step, *rest), value in changes.items():
        by_step.setdefault(step, {})[*rest] = value
    own = branch.children.items()
    return branch.rebuilt([replaced(child, splitter, by_step.get(step, {})) for step, child in own])


def matched(tree: Tree, other: Tree, splitter: Splitter, missing: Tree) -> dict[Path, Tree]:
    """The parts of `other` that stand where `tree` has leaves. A None stands for a whole branch.

    Children are matched by name, and in a sequence by position, so a dict can mirror a dataclass.
    """
    if (branch := splitter(tree)) is None or other is None or other is missing:
        return {path: other for path, _ in leaves(tree, splitter)}
    is_stacked = isinstance(tree, list | tuple) and getattr(other, "ndim", 0) > 0
    if is_stacked or isinstance(other, list | tuple):
        parts = dict(zip(branch.children, other, strict=False))
    else:
        theirs = getattr(splitter(other), "children", {})
        names = {step.strip("[]'."): child for step, child in theirs.items()}
        parts = {s: names[name] for s in branch.children if (name := s.strip("[]'.")) in names}
    return {
        (step, *path): part
        for step, child in branch.children.items()
        for path, part in matched(child, parts.get(step, missing), splitter, missing).items()
    }
