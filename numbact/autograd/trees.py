"""Lists, tuples and dicts of arrays, nested to any depth."""

from collections.abc import Callable, Iterable

from numbact.autograd.types import Tree


def map_leaves(function: Callable[[Tree], object], tree: Tree) -> Tree:
    if isinstance(tree, dict):
        return {key: map_leaves(function, item) for key, item in tree.items()}
    if not isinstance(tree, list | tuple):
        return function(tree)
    items = [map_leaves(function, item) for item in tree]
    return items if isinstance(tree, list) else getattr(tree, "_make", tuple)(items)


def leaves(tree: Tree) -> list[Tree]:
    found: list[Tree] = []
    map_leaves(found.append, tree)
    return found


def with_leaves(tree: Tree, values: Iterable[object]) -> Tree:
    remaining = iter(values)
    return map_leaves(lambda _: next(remaining), tree)
