"""What is known of a function under test that is one of numbact's, or made by `activation`."""

import inspect
import sys
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from numbact.autograd.types import Tree
from numbact.core.definition import CATALOGUE, Activation, Definition
from numbact.custom import CustomFunction

Function = Callable[..., Tree]


def built_in(func: Function, inputs: Sequence[Tree]) -> tuple[Definition, dict[str, Tree]] | None:
    """The definition behind an activation, or a `partial` of one, and its arguments by name."""
    function, keywords = (func.func, func.keywords) if isinstance(func, partial) else (func, {})
    name = getattr(function, "__name__", "")
    candidates = [each for each in CATALOGUE.values() if each.name == name]
    if isinstance(function, CustomFunction):
        candidates = [] if function._is_backward else [function._definition]
    elif not candidates or function is not getattr(sys.modules["numbact"], name):
        return None
    if getattr(func, "args", ()):
        return None
    try:
        bound = inspect.signature(function).bind(*inputs, **keywords)
    except TypeError as error:
        raise TypeError(f"{name}: {error}") from None
    bound.apply_defaults()
    # The definition without options is the default, and comes last.
    for definition in sorted(candidates, key=lambda each: not each.options):
        if all(bound.arguments[key] == value for key, value in definition.options.items()):
            return definition, bound.arguments
    return None


def compiled_backward(func: Function) -> Function:
    """The backward of a built-in, or of a `partial` of one."""
    function = getattr(func, "func", func)
    if isinstance(function, CustomFunction):
        kernel: Function = function._backward
    else:
        kernel = getattr(sys.modules["numbact"], f"{function.__name__}_backward")
    return partial(kernel, **getattr(func, "keywords", {}))


def conventions(activation: Definition, arguments: dict[str, Tree]) -> dict[float, float]:
    """An elementwise built-in's slope at each of its kinks."""
    if not isinstance(activation, Activation):
        return {}
    values = [arguments[each.name] for each in activation.parameters]
    values = [
        each.if_none if value is None else value
        for each, value in zip(activation.parameters, values, strict=True)
    ]
    if activation.kinks is None or any(np.size(value) != 1 for value in values):
        return {}
    kinks = activation.kinks(*(float(np.ravel(value)[0]) for value in values))
    return {x: slope for x, slope in kinks.items() if np.isfinite(x)}


def first_only(backward: Function, count: int) -> Function:
    """Wrap a backward so that it gives the first input's gradient, and None for the others."""

    def padded(*arguments: object) -> tuple[object, ...]:
        result = backward(*arguments)
        return (result[0] if isinstance(result, tuple) else result, *[None] * (count - 1))

    return padded
