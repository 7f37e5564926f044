"""A function's arguments as a flat list of the arrays that the checker varies."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from numbact.autograd.types import Like, Tree
from numbact.checking import trees
from numbact.checking.built_ins import built_in
from numbact.checking.domains import Domain
from numbact.checking.libraries.base import Function
from numbact.checking.options import Options
from numbact.core.dtypes import Array, Shape, format_for
from numbact.core.operands import real_array

# The gradient of an array for which the backward has returned nothing, not even None.
LEFT_OUT = np.empty((0,) * 32)


class Place(NamedTuple):
    """Of a leaf of the inputs."""

    position: int | None  # None for what a module holds
    steps: trees.Path

    @property
    def path(self) -> str:
        return self.steps[0][2:-2] if self.position is None else "".join(self.steps)

    def __str__(self) -> str:
        return self.path if self.position is None else f"input {self.position}{self.path}"


def _is_any_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or hasattr(value, "__dlpack__")


def as_arguments(inputs: object) -> Sequence[Tree]:
    if isinstance(inputs, list) and any(map(_is_any_array, inputs)):
        return inputs
    if isinstance(inputs, tuple) and not inputs:
        raise ValueError("inputs must hold func's arguments; got an empty tuple")
    return inputs if isinstance(inputs, tuple) else (inputs,)


class Arguments:
    """The differentiated leaves come first among those that are varied.

    The others are constant arrays of floats. They follow the dtype of each call, and an elementwise
    function gets their matching elements.
    """

    def __init__(self, func: Function, inputs: Sequence[Tree], options: Options) -> None:
        self.options, self.library, self.count = options, options.library, len(inputs)
        self.function, state = self.library.with_state(func, inputs)
        self.trees: dict[int | None, Tree] = {**dict(enumerate(inputs)), None: state}
        self._splitters = {n: self.library.splitter(tree) for n, tree in self.trees.items()}
        self.leaves = {
            Place(position, steps): leaf
            for position, tree in self.trees.items()
            for steps, leaf in trees.leaves(tree, self._splitters[position])
        }
        self.floats = [place for place, v in self.leaves.items() if self.library.holds_floats(v)]
        self.choose(self._differentiated(func, inputs))

    def _differentiated(self, func: Function, inputs: Sequence[Tree]) -> list[Place]:
        library, argnums = self.library, self.options.argnums
        are_usual = library.usually_differentiated([self.leaves[each] for each in self.floats])
        chosen = [place for place, is_usual in zip(self.floats, are_usual, strict=True) if is_usual]
        if argnums is not None:
            named = [place for place in self.floats if place.position in argnums]
            chosen = named + [place for place in chosen if place.position is None]
            if not chosen or {*argnums} - {place.position for place in named}:
                raise TypeError(f"argnums must name inputs that hold floats; got {argnums}")
        elif self.options.derivative is None and (found := built_in(func, inputs)):
            fixed = {each.name for each in found[0].parameters if not each.is_learned}
            others = [p for p in chosen if p.position and [*found[1]][p.position] not in fixed]
            chosen = [Place(0, ()), *others]
        elif self.options.derivative is None and any(not each.steps for each in chosen):
            # Beside the arrays, a tree of plain numbers holds settings.
            with_arrays = {p.position for p in chosen if not isinstance(self.leaves[p], float)}
            chosen = [p for p in chosen if not p.steps or p.position in with_arrays]
        if not chosen and Place(0, ()) not in self.leaves:
            raise TypeError("inputs must hold a float or an array of floats; got none")
        return chosen or [Place(0, ())]

    def choose(self, differentiated: list[Place]) -> None:
        self.differentiated, chosen = differentiated, set(differentiated)
        self.varied = differentiated + [
            place
            for place in self.floats
            if place not in chosen and not place.steps and self._is_array(self.leaves[place])
        ]
        given = [
            real_array(f"inputs[{p.position}]{p.path}", self.library.to_numpy(self.leaves[p]))
            for p in self.varied
        ]
        leading = next((array for array in given[: len(chosen)] if array.ndim), given[0])
        self.dtype = self.options.dtype or format_for(leading.dtype).dtype
        self.arrays: list[Array] = [array.astype(self.dtype, copy=False) for array in given]
        self.domains = [
            self._domain(place).around(str(place), own, rounded)
            for place, own, rounded in zip(self.varied, given, self.arrays, strict=True)
        ]

    def _domain(self, place: Place) -> Domain:
        return Domain() if place.position is None else self.options.domains[place.position]

    def _is_array(self, value: Tree) -> bool:
        return (type(value) is np.ndarray or self.library.is_array(value)) and value.ndim > 0

    def assembled(self, variables: Sequence[Like]) -> list[Tree]:
        """The arguments of `function`, with the library's arrays in the varied places."""
        library, changes = self.library, dict[int | None, dict[trees.Path, Tree]]()
        values = dict(zip(self.varied, variables, strict=True))
        dtype = library.dtype_of(variables[0])
        for place, leaf in self.leaves.items():
            value = values[place] if place in values else library.constant(leaf, dtype)
            # A float is passed as a float, because the function may not accept an array there.
            is_number = isinstance(leaf, float) and (self.count > 1 or bool(place.steps))
            if is_number and isinstance(value, np.ndarray) and not value.ndim:
                value = float(value)
            if value is not leaf:
                changes.setdefault(place.position, {})[place.steps] = value
        *inputs, state = (
            trees.replaced(tree, self._splitters[position], changes.get(position, {}))
            for position, tree in self.trees.items()
        )
        return [state, *inputs]

    def by_place(self, result: Tree, outer: Shape = ()) -> dict[Place, Tree]:
        """The gradients in what a user's derivative has returned.

        That covers all inputs, or the differentiated ones. A single one needs no tuple around it.
        `outer` is the result's shape for a Jacobian.
        """
        positions = _positions(self.differentiated)
        arrays = _positions(place for place in self.differentiated if not place.steps)
        is_several = isinstance(result, tuple) or (isinstance(result, list) and self.count > 1)
        is_several &= not self._is_one_array(result, outer)
        if not is_several or (len(positions) == 1 and self._mirrors(positions[0], result)):
            parts = [result]
            is_tree = self.library.split(result) is not None
            arrays = [each for each in positions if each not in arrays] if is_tree else arrays
            owners: Iterable[int] = arrays or positions
        else:
            parts, choices = list(result), (arrays, positions)
            owners = next(
                (c for c in choices if len(c) == len(parts) < self.count), range(self.count)
            )
        return {
            Place(position, steps): leaf
            for position, part in zip(owners, parts, strict=False)
            for steps, leaf in trees.matched(
                self.trees[position], part, self._splitters[position], LEFT_OUT
            ).items()
        }

    def _is_one_array(self, result: Tree, outer: Shape) -> bool:
        """Whether a list spells out the first input's gradient, as SciPy allows."""
        shape = outer + self.arrays[0].shape
        if self.differentiated[0].steps or not isinstance(result, list | tuple):
            return False
        while isinstance(result, list | tuple) and shape[:1] == (len(result),):
            result, shape = result[0] if result else None, shape[1:]
        is_array = isinstance(result, float | int | np.generic | np.ndarray)
        return is_array and np.shape(result) == shape

    def _mirrors(self, position: int, result: Sequence[Tree]) -> bool:
        """Whether a sequence is the gradient of this one input, and not one for each input."""
        tree, split = self.trees[position], self._splitters[position]
        if (branch := split(tree)) is None or len(branch.children) != len(result):
            return False
        found = trees.matched(tree, result, split, LEFT_OUT)
        return all(
            _has_shape(found[steps], self.leaves[Place(position, steps)])
            for own, steps in self.differentiated
            if own == position
        )

    def gradients(self, found: Mapping[Place, Tree], *, may_leave_out: bool) -> list[Tree]:
        """One for each varied array. That of a number can be left out, unless argnums names it."""
        own, named = [], self.options.argnums or ()
        for place, array in zip(self.differentiated, self.arrays, strict=False):
            part = found.get(place, None if may_leave_out or not array.ndim else LEFT_OUT)
            is_due = place.position in named and not (place.steps and place in found)
            own.append(LEFT_OUT if part is None and is_due else part)
        return own + [None] * (len(self.varied) - len(own))


def _positions(places: Iterable[Place]) -> list[int]:
    return [*dict.fromkeys(each.position for each in places if each.position is not None)]


def _has_shape(gradient: Tree, leaf: Tree) -> bool:
    is_array = not isinstance(gradient, list | tuple | dict)
    return gradient is None or (is_array and tuple(np.shape(gradient)) == tuple(np.shape(leaf)))
