"""`fuse`, and the function that it returns."""

import inspect
import sys
from collections.abc import Callable
from functools import lru_cache, update_wrapper
from typing import ParamSpec, TypeVar, cast

from numbact.cpu import plans
from numbact.dispatch import resumed
from numbact.fusion import calls  # noqa: F401  (it registers numbact's functions with Symbol)
from numbact.fusion.expression import UsersFunction

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")

# How a function is called: the number of positional arguments, and then the keywords, if any.
Form = int | tuple[object, ...]


class FusedFunction:
    def __init__(self, function: Callable[..., object]) -> None:
        update_wrapper(self, function, updated=())
        self._function, self._signature = function, _signature_of(function)
        self.__name__ = getattr(function, "__name__", "the fused function")
        # For each form: its operation, the defaults that follow the given values, and their order.
        self._forms: dict[Form, tuple[UsersFunction, tuple[object, ...], list[int] | None]] = {}
        self._operations: dict[tuple[tuple[str, ...], int], UsersFunction] = {}
        self._pickled: bytes | None = None

    def __call__(self, /, *arguments: object, **keywords: object) -> object:
        form: Form = len(arguments)
        if keywords:
            form, arguments = (form, *keywords), (*arguments, *keywords.values())
        operation, defaults, order = self._forms.get(form) or self._bind(form)
        if defaults:
            arguments += defaults
        if order:
            arguments = tuple([arguments[place] for place in order])
        result = plans.replay(operation, operation.argument_kinds, arguments)
        return resumed(operation, arguments) if result is None else result

    def _bind(self, form: Form) -> tuple[UsersFunction, tuple[object, ...], list[int] | None]:
        """All forms that reach the same parameters share an operation, and so its graphs."""
        count, *keywords = cast(tuple[int, ...], form) if isinstance(form, tuple) else (form,)
        places = {str(name): place for place, name in enumerate(keywords, count)}
        try:
            bound = self._signature.bind(*range(count), **places)
        except TypeError as error:
            raise TypeError(f"{self.__name__}: {error}") from None
        defaults: list[object] = []
        for name, parameter in self._signature.parameters.items():
            # A default that is a number or an array is a run-time value, as a given one is.
            is_open = name not in bound.arguments and parameter.kind != parameter.POSITIONAL_ONLY
            if is_open and _is_operand(parameter.default):
                bound.arguments[name] = count + len(keywords) + len(defaults)
                defaults.append(parameter.default)
        names = [
            f"{name}[{n}]" if parameter.kind is parameter.VAR_POSITIONAL else name
            for name, parameter in self._signature.parameters.items()
            for n in range(len(bound.args) if parameter.kind is parameter.VAR_POSITIONAL else 1)
        ][: len(bound.args)]
        order = [*bound.args, *bound.kwargs.values()]
        operation = self._operation((*names, *bound.kwargs), len(names))
        self._forms[form] = operation, tuple(defaults), None if order == sorted(order) else order
        return self._forms[form]

    def _operation(self, names: tuple[str, ...], positional: int) -> UsersFunction:
        origin = FusedFunction._operation, (self, names, positional)
        own = UsersFunction(self._function, names, positional, origin)
        return self._operations.setdefault((names, positional), own)

    def __reduce__(self) -> str | tuple[object, ...]:
        """By name where another process can import it, and otherwise by value."""
        name: str = getattr(self, "__qualname__", "")
        found: object = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        if found is self and self.__module__ != "__main__":
            return name
        import cloudpickle

        self._pickled = self._pickled or cloudpickle.dumps(self._function)
        return _restored, (self._pickled,)

    def __repr__(self) -> str:
        return f"<fused {self.__name__}{self._signature}>"


def _signature_of(function: Callable[..., object]) -> inspect.Signature:
    try:
        return inspect.signature(function)
    except ValueError:  # compiled functions may have none, such as the ufuncs of an older NumPy
        return inspect.signature(lambda *arguments, **keywords: None)


def _is_operand(default: object) -> bool:
    is_array = hasattr(default, "shape") and not isinstance(default, type)
    return is_array or type(default) in (float, int)


@lru_cache(256)  # a worker gets the same function with each task, and should trace it once
def _restored(pickled: bytes) -> FusedFunction:
    import cloudpickle

    function = FusedFunction(cloudpickle.loads(pickled))
    function._pickled = pickled
    return function


def fuse(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """`function` as one kernel, with no array between its steps, and its gradient as another.

    It may use elementwise functions of numbact and NumPy, and may end in sums or means.

    >>> @fuse
    ... def gated(x, beta, bias):
    ...     return x * sigmoid(beta * x) + bias
    >>> gated(np.array([-1.0, 0.0, 2.0]), 2.0, 1.0)
    array([0.88079708, 1.        , 2.96402758])
    """
    if not callable(function):
        raise TypeError(f"fuse takes a function; got {type(function).__name__}")
    return cast(Callable[Arguments, Returned], FusedFunction(function))
