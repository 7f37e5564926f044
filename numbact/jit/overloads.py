"""From a public function's arguments, as Numba types, to the code that serves them."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType

from numba import types
from numba.core.errors import TypingError
from numba.extending import overload

from numbact.codegen.bridge import JIT_OPTIONS
from numbact.core.composite import CompositeOp
from numbact.core.definition import CATALOGUE, Definition


def register_built_ins(functions: Mapping[str, Callable[..., object]]) -> None:
    families: dict[str, list[Definition]] = {}
    for definition in CATALOGUE.values():
        families.setdefault(definition.name, []).append(definition)
    for name, variants in families.items():
        register_overload(functions[name], variants, False)
        register_overload(functions[f"{name}_backward"], variants, True)


def register_overload(
    function: Callable[..., object], variants: Sequence[Definition], is_backward: bool
) -> None:
    """Let compiled code call `function`, behind which are the definitions in `variants`."""

    def typed(*positional: types.Type, **keywords: types.Type) -> object:
        signature = inspect.signature(function)
        try:
            bound = signature.bind(*positional, **keywords)
        except TypeError as error:
            raise TypingError(f"{variants[0].name}: {error}") from None
        bound.apply_defaults()
        return _implementation(signature, variants, is_backward, bound.arguments)

    overload(function, jit_options=JIT_OPTIONS, strict=False, prefer_literal=True)(typed)


def _implementation(
    signature: inspect.Signature,
    variants: Sequence[Definition],
    is_backward: bool,
    given: dict[str, object],
) -> object:
    from numbact.jit import calls, rows  # only where it is used, to keep importing numbact quick

    kinds = {name: _kind_of(value) for name, value in given.items()}
    scope: dict[str, object] = {"__name__": __name__}
    lines, chosen = [], _chosen(variants, given.get("approximate"))
    for number, definition in enumerate(chosen):
        operation = definition.backward if is_backward else definition.forward
        if isinstance(operation, CompositeOp):
            omitted = {name for name, value in given.items() if _is_omitted(value)}
            scope[f"_call{number}"] = rows.compiled_call(operation, kinds, omitted)
        else:
            scope[f"_call{number}"] = calls.compiled_call(operation, kinds)
        arguments = ", ".join(calls.argument_names(operation))
        option = definition.options.get("approximate", "none")
        condition = f"if approximate == {option!r}: " if len(chosen) > 1 else ""
        lines.append(f"{condition}return _call{number}({arguments})")
    if len(chosen) > 1:
        lines.append(f"raise ValueError({_allowed(variants)!r})")

    # Numba binds arguments by the implementation's signature, where none may be keyword-only.
    declared = signature.parameters.values()
    name = "_".join([*(each.label for each in chosen), "backward" if is_backward else "forward"])
    exec(f"def {name}({', '.join(signature.parameters)}):\n    " + "\n    ".join(lines), scope)
    function = scope[name]
    assert isinstance(function, FunctionType)
    function.__defaults__ = tuple(e.default for e in declared if e.default is not e.empty)
    return function


def _is_omitted(value: object) -> bool:
    return isinstance(value, types.Omitted) or not isinstance(value, types.Type)


def _kind_of(value: object) -> types.Type:
    """The type of an argument, or of a default."""
    value = value.value if isinstance(value, types.Omitted) else value
    if isinstance(value, types.Type):
        return types.unliteral(value)
    return types.none if value is None else types.int64 if type(value) is int else types.float64


def _chosen(variants: Sequence[Definition], option: object) -> Sequence[Definition]:
    """One, unless the option is known only at run time."""
    option = getattr(option, "literal_value", getattr(option, "value", option))
    if len(variants) == 1 or isinstance(option, types.UnicodeType):
        return variants
    if found := [each for each in variants if each.options.get("approximate", "none") == option]:
        return found
    if isinstance(option, str):
        return variants  # which raises as the function does outside
    raise TypingError(f"{_allowed(variants)}; got {option}")


def _allowed(variants: Sequence[Definition]) -> str:
    options = (repr(each.options.get("approximate", "none")) for each in variants)
    return f"approximate must be one of {', '.join(options)}"
