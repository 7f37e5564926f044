"""Find the function that a name on the command line stands for."""

import importlib
import importlib.util
import sys
from collections.abc import Callable
from functools import cache, reduce
from pathlib import Path
from types import ModuleType

import numbact
from numbact.autograd.types import Tree
from numbact.cli import UsageError
from numbact.core.definition import CATALOGUE
from numbact.core.dtypes import Array


def load(target: str, x: Array | None = None) -> tuple[Callable[..., Tree], dict[str, object]]:
    """The function, and for a built-in, values for the arguments that it needs beside x."""
    if activation := CATALOGUE.get(target):
        return getattr(numbact, activation.name), activation.example_arguments(x)
    source, _, name = target.rpartition(":")
    if not source or not name:
        raise UsageError(
            f"{target!r} is no built-in (see numbact list), and not file.py:name or module:name"
        )
    module = _from_file(Path(source).resolve()) if source.endswith(".py") else _imported(source)
    try:
        function: object = reduce(getattr, name.split("."), module)
    except AttributeError:
        raise UsageError(f"{source} has no {name!r}") from None
    if not callable(function):
        raise UsageError(f"{target} must be a function; got {type(function).__name__}")
    return function, {}


@cache
def _from_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise UsageError(f"{path}: no such file")
    # Under its own name where that is free, so that Numba's cache can find the module again.
    name = path.stem if path.stem not in sys.modules else f"{path.stem}_{len(sys.modules)}"
    specification = importlib.util.spec_from_file_location(name, path)
    assert specification is not None
    assert specification.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(specification)
    sys.path.insert(0, str(path.parent))  # as if it were run as a script
    specification.loader.exec_module(module)
    return module


def _imported(name: str) -> ModuleType:
    sys.path.insert(0, str(Path.cwd()))
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # the module is there, and one of its own imports is not
        raise UsageError(f"no module named {name!r}") from None
