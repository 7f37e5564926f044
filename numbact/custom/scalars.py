"""A user's scalar functions: checked, frozen and made safe to call from a kernel."""

import dis
import inspect
import linecache
import re
from collections.abc import Callable
from pathlib import Path
from types import CellType, CodeType, FunctionType

import numba
import numpy as np
from numba.core.errors import NumbaError, UnsupportedBytecodeError
from numba.extending import overload

from numbact.codegen.bridge import JIT_OPTIONS, call_user_code, jitable
from numbact.codegen.compilation import compiling
from numbact.maths.primitives import NAN, Value, select

Scalar = Callable[..., float]
_RESERVED = ("x", "grad", "out", "axis", "approximate")


def frozen(role: str, function: object) -> FunctionType:
    """A copy that keeps the present values of its globals, however late a dtype is compiled."""
    function = getattr(function, "py_func", function)  # from under @njit
    if not isinstance(function, FunctionType):
        raise TypeError(f"{role} must be a Python function; got {type(function).__name__}")
    if (function.__module__ or "").startswith("numbact."):
        return FunctionType(*_calling(function))
    used = {*_names_in(function.__code__), "__name__", "__builtins__"}
    scope = {name: _copied(value) for name, value in function.__globals__.items() if name in used}
    try:
        cells = tuple(CellType(_copied(cell.cell_contents)) for cell in function.__closure__ or ())
    except ValueError:
        names = ", ".join(function.__code__.co_freevars)
        raise TypeError(f"{role} uses a variable that has no value yet, among: {names}") from None
    return FunctionType(function.__code__, scope, None, function.__defaults__, cells)


def _calling(function: FunctionType) -> tuple[CodeType, dict[str, object]]:
    """A function of x for one of numbact's, whose own Python is not what compiled code runs."""
    code = compile("lambda x: function(x)", f"<{function.__name__}>", "eval").co_consts[0]
    return code, {"function": function, "__name__": "__main__"}


def _copied(value: object) -> object:
    return value.copy() if isinstance(value, np.ndarray) else value


def _names_in(code: CodeType) -> list[str]:
    inner = [each for each in code.co_consts if isinstance(each, CodeType)]
    return [*code.co_names, *(name for each in inner for name in _names_in(each))]


def parameters_of(role: str, function: FunctionType) -> list[inspect.Parameter]:
    signature = inspect.signature(function)
    arguments = list(signature.parameters.values())
    if not arguments or any(each.kind > each.POSITIONAL_OR_KEYWORD for each in arguments):
        raise TypeError(f"{role} must take x and then named parameters, without *; got {signature}")
    for each in arguments[1:]:
        if each.name in _RESERVED:
            raise TypeError(f"{role} must not call a parameter {each.name!r}, which is reserved")
        if each.default is not each.empty and not isinstance(each.default, int | float | np.number):
            raise TypeError(f"{role}'s {each.name} must default to a number; got {each.default!r}")
    return [each.replace(kind=each.POSITIONAL_OR_KEYWORD) for each in arguments[1:]]


def compiled(
    role: str, token: str, function: FunctionType, is_checked: bool
) -> Callable[..., Value]:
    """The user's function for traced code: in x's type, and NaN where x is or where it raises."""
    own = jitable(f"user_{token}_{role}", frozen(role, function))
    if not is_checked:
        _check_compiles(role, own)

    def plainly(arguments: tuple[float, ...]) -> object:
        return own(*arguments)

    def guardedly(arguments: tuple[float, ...]) -> object:
        # A kernel cannot pass an exception on, and would leave the rest of its result unwritten.
        try:
            return own(*arguments)
        except Exception:
            return NAN

    def either(arguments: tuple[float, ...]) -> object:
        raise NotImplementedError("this is for compiled code")

    def register(target: str, body: Callable[..., object]) -> None:
        body.__qualname__ = f"{own.__name__}_{target}"
        overload(either, JIT_OPTIONS, strict=False, target=target)(lambda arguments: body)

    register("generic", plainly)
    register("cpu", guardedly)
    return lambda x, *parameters: select(x != x, x, call_user_code(either, x, *parameters))


def _check_compiles(role: str, function: Callable[..., object]) -> None:
    code = function.__code__
    place = f'File "{code.co_filename}", line {code.co_firstlineno}'
    try:
        with compiling():
            compiled = numba.njit(error_model="numpy")(function)
            compiled.compile((numba.float64,) * code.co_argcount)
    except (NumbaError, UnsupportedBytecodeError) as error:
        text = re.sub(r"\x1b\[[0-9;]*m", "", str(error))
        lines = [each for each in text.splitlines() if each.strip() and "mode pipeline" not in each]
        reason = re.sub(
            r"Function\(<\S+ function (\w+)>\)|Function\(<function (\w+) at \w+>\)",
            r"\1\2",
            lines[0],
        )
        found = re.findall(rf"{re.escape(Path(code.co_filename).name)}(?:\", line | \()(\d+)", text)
        missing = re.search(r"name '(\w+)' is not defined", text)
        steps = dis.get_instructions(code) if missing else ()
        uses = [
            s.positions.lineno for s in steps if missing and s.argval == missing[1] and s.positions
        ]
        line = (uses and uses[0]) or (int(found[-1]) if found else code.co_firstlineno)
        source = linecache.getline(code.co_filename, line).strip()
        place = f'File "{code.co_filename}", line {line}' + f"\n    {source}" * bool(source)
        raise TypeError(f"{role} does not compile: {reason.rstrip(':')[:200]}\n  {place}") from None
    result = compiled.nopython_signatures[0].return_type
    if not isinstance(result, numba.types.Float | numba.types.Integer | numba.types.Boolean):
        raise TypeError(f"{role} must return a real number on every path; got {result}\n  {place}")
