"""Lists, tuples and dicts of arrays, nested to any depth."""

from collections.abc import Callable, Iterable

from numbact.autograd.types import Tree

_BRANCHES = dict, list, tuple


def map_leaves(function: Callable[[Tree], object], tree: Tree) -> Tree:
    if not isinstance(tree, _BRANCHES):
        return function(tree)
    if isinstance(tree, dict):
        return {key: map_leaves(function, item) for key, item in tree.items()}
    items = [map_leaves(function, t) if isinstance(t, _BRANCHES) else function(t) for t in tree]
    if type(tree) is tuple:
        return tuple(items)
    return items if isinstance(tree, list) else getattr(tree, "_make", tuple)(items)


def leaves(tree: Tree) -> list[Tree]:
    if not isinstance(tree, _BRANCHES):
        return [tree]
    found: list[Tree] = []
    for item in tree.values() if isinstance(tree, dict) else tree:
        found += leaves(item) if isinstance(item, _BRANCHES) else (item,)
    return found


def with_leaves(tree: Tree, values: Iterable[object]) -> Tree:
    remaining = iter(values)
    return map_leaves(lambda _: next(remaining), tree)


def leaves_like(outline: Tree, tree: Tree) -> list[Tree]:
    """The parts of a gradient that stand where y has its leaves. Those may be lists themselves."""
    if not isinstance(outline, _BRANCHES):
        return [tree]
    is_dict = isinstance(outline, dict)
    if not isinstance(tree, dict if is_dict else list | tuple) or (
        tree.keys() != outline.keys() if is_dict else len(tree) != len(outline)  # type: ignore[union-attr]
    ):
        raise ValueError(
            f"grad must have the structure of y, a {type(outline).__name__} of {len(outline)}"
        )
    keys = outline if is_dict else range(len(outline))
    return [leaf for key in keys for leaf in leaves_like(outline[key], tree[key])]
