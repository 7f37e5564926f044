"""Lists, tuples, dicts and dataclasses of arrays, nested to any depth. None is an empty tree."""

import copy
import dataclasses
import operator
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from numbact.autograd.types import Tree


def _holds_leaves(kind: type) -> bool:
    return issubclass(kind, dict | list | tuple | None) or dataclasses.is_dataclass(kind)


is_branch: Callable[[type], bool] = lru_cache(256)(_holds_leaves)


def children(tree: Tree) -> dict[object, Tree]:
    if isinstance(tree, list | tuple | None):
        return dict(enumerate(tree or ()))
    if isinstance(tree, dict):
        return tree
    return {field.name: getattr(tree, field.name) for field in dataclasses.fields(tree)}


def map_leaves(function: Callable[[Tree], object], tree: Tree) -> Tree:
    if (kind := type(tree)) is tuple:
        return tuple([map_leaves(function, t) if is_branch(type(t)) else function(t) for t in tree])
    if not is_branch(kind):
        return function(tree)
    return with_children(tree, {k: map_leaves(function, v) for k, v in children(tree).items()})


def with_children(tree: Tree, items: dict[object, Tree]) -> Tree:
    if tree is None or isinstance(tree, dict):
        return None if tree is None else items
    if isinstance(tree, list | tuple):
        return getattr(tree, "_make", list if isinstance(tree, list) else tuple)(items.values())
    # Not `replace`: that would run the class's own checks and conversions on watched values.
    result = copy.copy(tree)
    for name, item in items.items():
        object.__setattr__(result, str(name), item)
    return result


def leaves(tree: Tree) -> list[Tree]:
    if not is_branch(kind := type(tree)):
        return [tree]
    found: list[Tree] = []
    for item in tree if kind is tuple else children(tree).values():
        found += leaves(item) if is_branch(type(item)) else (item,)
    return found


def with_leaves(tree: Tree, values: Iterable[object]) -> Tree:
    remaining = iter(values)
    return map_leaves(lambda _: next(remaining), tree)


class Outline(NamedTuple):
    """A tree without its leaves. Later changes to the tree's lists and dicts do not affect it."""

    tree: Tree
    fill: Callable[[Sequence[Tree]], Tree]  # gives such a tree with these leaves

    def leaves_of(self, tree: Tree, name: str, owner: str) -> Sequence[Tree]:
        """The parts of `tree` that stand where the leaves did. They may be lists, or None."""
        if self is LEAF:
            return (tree,)
        if self.fill is tuple and type(tree) is tuple and len(tree) == len(self.tree):
            return tree
        return _leaves_like(self.tree, tree, name, owner)


LEAF = Outline(..., operator.itemgetter(0))


@lru_cache(64)
def _flat(length: int) -> Outline:
    return Outline((...,) * length, tuple)


def flattened(tree: Tree) -> tuple[Sequence[Tree], Outline]:
    if (kind := type(tree)) is tuple and not any(map(is_branch, map(type, tree))):
        return tree, _flat(len(tree))
    if not is_branch(kind):
        return (tree,), LEAF
    outline = map_leaves(lambda _: ..., tree)
    return leaves(tree), Outline(outline, partial(with_leaves, outline))


def _leaves_like(outline: Tree, tree: Tree, name: str, owner: str) -> list[Tree]:
    if outline is ...:
        return [tree]
    own = children(outline)
    if not is_branch(type(tree)) or own.keys() != (given := children(tree)).keys():
        raise ValueError(
            f"{name} must have the structure of {owner}, a {type(outline).__name__} of {len(own)}"
        )
    return [leaf for key in own for leaf in _leaves_like(own[key], given[key], name, owner)]
