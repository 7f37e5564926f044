"""Recognise the usual mistakes in calling gradcheck, and name their remedies."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from traceback import walk_tb
from types import ModuleType

import numpy as np

from numbact.checking import trees
from numbact.checking.libraries import NAMES
from numbact.checking.libraries.base import Function, Library

NO_GRAD = "if it is the derivative itself, pass it as gradient= (--gradient) and not as backward="
WANTS_OUTPUT = "wrap it, as in backward=lambda grad, x: yours(grad, {}func(x))"
WANTS_OUT = (
    "if it writes its result into an argument, wrap it in a function that allocates that with "
    "np.empty_like, passes it as out, and returns it"
)
_WITH_BACKWARD = {"Function": "torch", "custom_vjp": "jax", "custom_jvp": "jax"}
_NAMES_OF_OUT = ("out", "dst", "dest", "dx", "res", "grad_in", "buf")


def _missing(function: object, count: int) -> list[str] | None:
    """The parameters that a call with so many arguments lacks, or None if those are too many."""
    try:
        signature = inspect.signature(function)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return []
    if inspect.isfunction(function):  # a decorator's wrapper may take other arguments
        signature = inspect.signature(function, follow_wrapped=False)
    try:
        bound = signature.bind_partial(*[None] * count).arguments
    except TypeError:
        return None
    return [
        name
        for name, each in signature.parameters.items()
        if name not in bound
        and each.default is each.empty
        and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]


def _is_out(name: str) -> bool:
    return name.lower().startswith(_NAMES_OF_OUT) and name.lower() != "output"


def takes_no_grad(backward: object, count: int) -> bool:
    """A ufunc takes one argument more than its inputs, and writes into that."""
    ufunc = getattr(backward, "func", backward)
    return isinstance(ufunc, np.ufunc) and ufunc.nin == count


def check_signatures(func: Function | None, keyword: str, derivative: object, count: int) -> None:
    """For a function of so many inputs."""
    if func and (missing := _missing(func, count)) and _is_out(missing[-1]):
        raise TypeError(f"func needs an argument {missing[-1]!r} beyond its inputs: {WANTS_OUT}")
    if not callable(derivative):
        return
    missing = _missing(derivative, count + (keyword == "backward"))
    if keyword != "backward" and missing and "grad" in str(inspect.signature(derivative)):
        raise TypeError(f"{keyword} gets the inputs alone: if it takes grad, pass it as backward=")
    if keyword != "backward":
        return
    if missing is None and _missing(derivative, count) == []:
        raise TypeError(f"backward must take grad before the inputs: {NO_GRAD}")
    if missing and len(missing) == 1:
        remedy = WANTS_OUT
        if not _is_out(missing[0]):
            remedy = f"if that is the forward's output, {WANTS_OUTPUT.format('x, ')}"
        raise TypeError(f"backward needs {missing[0]!r} beyond grad and the inputs: {remedy}")


def _package(value: object) -> set[str]:
    """The top-level packages that an object, its class or its bases come from."""
    kind = value if isinstance(value, type) else type(value)
    names = [getattr(each, "__module__", None) for each in (value, *kind.__mro__)]
    names.append(value.__name__ if isinstance(value, ModuleType) else None)
    return {name.partition(".")[0].removesuffix("lib") for name in names if isinstance(name, str)}


def _used_by(func: Function) -> list[object]:
    """The function, the object that it is a method of, and the outer values that it names."""
    function = getattr(func, "func", func)
    used = [function, getattr(function, "__self__", None)]
    if inspect.isfunction(function):
        with suppress(ValueError):  # a closure's variable may not be set yet
            outer = inspect.getclosurevars(function)
            used += *outer.nonlocals.values(), *outer.globals.values()
    return used


def refuse_foreign_backward(func: Function) -> None:
    """The tape could follow such a function's forward, and its own backward would never run."""
    for value in _used_by(func):
        for kind in (value if isinstance(value, type) else type(value)).__mro__:
            if (name := _WITH_BACKWARD.get(kind.__name__)) in _package(kind):
                raise TypeError(_hint(str(name)))


@contextmanager
def naming_the_library(
    func: Function, inputs: Sequence[object], library: Library
) -> Iterator[None]:
    """Turn an error of a function that is plainly PyTorch's or JAX's into a hint."""
    try:
        yield
    except Exception as error:
        given = (leaf for _, leaf in trees.leaves([*inputs], trees.split))
        packages = set().union(*map(_package, (*_used_by(func), *given)))
        frames = (frame for frame, _ in walk_tb(error.__traceback__))
        packages |= {frame.f_globals.get("__name__", "").partition(".")[0] for frame in frames}
        for name in packages & NAMES.keys() if library.is_numpy else ():
            cause = f"{type(error).__name__}: {next(iter(str(error).splitlines()), ''):.200}"
            raise TypeError(f"{_hint(name)}. On NumPy's arrays it raised {cause}") from error
        raise


def _hint(name: str) -> str:
    return f'func seems to be written for {NAMES[name]}: pass autograd="{name}" (--autograd {name})'
