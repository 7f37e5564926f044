"""The user's function and its derivative, as a forward and a pullback of flat lists of arrays."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from numbact.autograd.types import Like, Tree
from numbact.checking import trees
from numbact.checking.arguments import LEFT_OUT, Arguments, Place
from numbact.checking.built_ins import built_in, compiled_backward, first_only
from numbact.checking.calls import Calls
from numbact.checking.chain_rule import times_gradient, times_jacobian
from numbact.checking.libraries.base import Function, Library
from numbact.checking.mistakes import (
    WANTS_OUT,
    check_signatures,
    naming_the_library,
    refuse_foreign_backward,
)
from numbact.core.dtypes import Array, Shape

# (grad, *inputs) -> a gradient or None for each input
Pullback = Callable[..., Sequence[Like]]


@dataclass(frozen=True)
class Pair:
    """Both take and give the library's arrays."""

    forward: Function
    pullback: Pullback
    is_automatic: bool  # the library's autograd gives the gradient
    has_fixed_shapes: bool = False  # it cannot be given arrays of probes
    # The leaves, differentiated or not, for which the user's derivative has given a gradient.
    given_gradients: set[Place] = field(default_factory=set)


def automatic(library: Library, forward: Function, count: int) -> Pullback:
    """By the library's autograd, for the first `count` inputs."""

    def pullback(grad: Like, *inputs: Like) -> Sequence[Like]:
        variables, constants = inputs[:count], inputs[count:]
        parts = library.gradients(lambda *own: forward(*own, *constants), variables, grad)
        return [*parts, *[None] * len(constants)]

    return pullback


def as_variables(arguments: Arguments, arrays: Sequence[Array]) -> list[Like]:
    library, count = arguments.library, len(arguments.differentiated)
    constants = (library.constant(each, each.dtype) for each in arrays[count:])
    return [*map(library.variable, arrays[:count]), *constants]


class _Results:
    """The leaves of the function's result that hold floats. Several are checked as one vector."""

    def __init__(self, library: Library, result: Tree, split: trees.Splitter) -> None:
        self._library, self._split = library, split
        found = dict(trees.leaves(result, split))
        is_leaf = () in found
        self.shapes: dict[trees.Path, Shape] = {
            path: tuple(np.shape(leaf))
            for path, leaf in found.items()
            if is_leaf or library.is_float_result(leaf)
        }
        if not self.shapes:
            raise TypeError("the function's result must hold floats; got a tree without any")
        self._outline = trees.replaced(result, split, dict.fromkeys(found))

    def flat(self, result: Tree) -> Like:
        if () in self.shapes:
            return result
        found = dict(trees.leaves(result, self._split))
        parts = [found[path] for path in self.shapes]
        return self._library.joined(parts) if parts[1:] else parts[0]

    def structured(self, grad: Like) -> Tree:
        """In the result's structure, with None where that holds no floats."""
        parts, start = dict.fromkeys(self.shapes, grad), 0
        for path, shape in self.shapes.items() if len(parts) > 1 else ():
            parts[path] = grad[start : (start := start + math.prod(shape))].reshape(shape)
        return trees.replaced(self._outline, self._split, parts)


class _Forward:
    """The user's function on the varied arrays. Making one calls it once."""

    def __init__(
        self, arguments: Arguments, calls: Calls, keyword: str, has_gradient: bool
    ) -> None:
        """With `has_gradient`, the function returns its gradient too."""
        self._arguments, self._calls, self._has_gradient = arguments, calls, has_gradient
        if (first := self.parts(self.start())[0]) is None:
            raise TypeError(f"func must return its result; got None: {WANTS_OUT}")
        # On a tape, a list of arrays of one shape is still a tree.
        library, is_taped_tree = arguments.library, not keyword and isinstance(first, list | tuple)
        split = trees.split if is_taped_tree else library.splitter(first)
        self.results = _Results(library, first, split)
        self.shape = tuple(np.shape(self.results.flat(first)))

    def start(self) -> list[Like]:
        return as_variables(self._arguments, [each.copy("K") for each in self._arguments.arrays])

    def parts(self, variables: Sequence[Like]) -> Sequence[Tree]:
        """(the result, and any gradient)."""
        self._calls.add()
        result = self._arguments.function(*self._arguments.assembled(variables))
        if self._has_gradient and not (isinstance(result, tuple | list) and len(result) == 2):
            raise TypeError("with gradient=True, func must return its value and its gradient")
        return result if self._has_gradient else [result]

    def __call__(self, *variables: Like) -> Like:
        return self.results.flat(self.parts(variables)[0])


def pair_of(func: Function, arguments: Arguments, calls: Calls) -> Pair:
    """This calls the function, and may find that some leaves of a tree are constants."""
    with arguments.library.session(arguments.dtype):
        return _pair_of(func, arguments, calls)


def _pair_of(func: Function, arguments: Arguments, calls: Calls) -> Pair:
    library, inputs = arguments.library, [arguments.trees[n] for n in range(arguments.count)]
    keyword, derivative = arguments.options.derivative or ("", None)
    check_signatures(func if library.is_numpy else None, keyword, derivative, len(inputs))
    is_of_x = arguments.differentiated == [Place(0, ())]
    if not keyword and is_of_x and library.is_numpy and built_in(func, inputs):
        # The compiled backward itself, not the tape's use of it.
        keyword, derivative = "backward", first_only(compiled_backward(func), len(inputs))
    if not keyword and library.is_numpy:
        refuse_foreign_backward(func)
    with naming_the_library(func, inputs, library):
        forward = _Forward(arguments, calls, keyword, derivative is True)
        if not keyword and library.is_numpy:
            _settle_on_tape(arguments, forward)
    if keyword:
        return _with_derivative(arguments, forward, keyword, derivative)
    pullback = automatic(library, forward, len(arguments.differentiated))
    return Pair(forward, pullback, True, len(forward.results.shapes) > 1)


def _settle_on_tape(arguments: Arguments, forward: _Forward) -> None:
    """A tree beside the arrays may hold settings, which the function uses in ways that the tape
    cannot follow. It is then taken as a constant.
    """
    every = arguments.differentiated
    arrays = [place for place in every if not place.steps]
    try:
        automatic(arguments.library, forward, len(every))(np.ones(forward.shape), *forward.start())
    except TypeError:
        if arguments.options.argnums is not None or len(arrays) in (0, len(every)):
            raise
        arguments.choose(arrays)


def _with_derivative(
    arguments: Arguments, forward: _Forward, keyword: str, derivative: object
) -> Pair:
    library, given_gradients = arguments.library, set[Place]()

    def by_place(grad: Like, variables: Sequence[Like]) -> dict[Place, Tree]:
        if callable(derivative):
            first = [forward.results.structured(grad)] if keyword == "backward" else []
            returned = derivative(*first, *arguments.assembled(variables)[1:])
        else:
            returned = forward.parts(variables)[1]
        found = arguments.by_place(returned, forward.shape * (keyword == "jacobian"))
        given_gradients.update(p for p, v in found.items() if v is not None and v is not LEFT_OUT)
        return found

    def pullback(grad: Like, *variables: Like) -> Sequence[Like]:
        parts = arguments.gradients(by_place(grad, variables), may_leave_out=keyword != "backward")
        if keyword == "backward":
            return parts
        times = times_jacobian if keyword == "jacobian" else times_gradient
        return [
            part
            if part is None or part is LEFT_OUT
            else times(library, grad, part, tuple(np.shape(x)))
            for part, x in zip(parts, variables, strict=True)
        ]

    if any(place.steps for place in arguments.differentiated):
        ones = library.constant(np.ones(forward.shape, arguments.dtype), arguments.dtype)
        _drop_constants(arguments, by_place(ones, forward.start()))
    has_fixed_shapes = len(forward.results.shapes) > 1 or keyword == "jacobian"
    return Pair(forward, pullback, False, has_fixed_shapes, given_gradients)


def _drop_constants(arguments: Arguments, found: dict[Place, Tree]) -> None:
    """A leaf of a tree stays as the user gave it if it gets no gradient and needs none."""
    parts = zip(
        arguments.differentiated, arguments.gradients(found, may_leave_out=True), strict=False
    )
    if kept := [place for place, part in parts if not place.steps or part is not None]:
        arguments.choose(kept)
