"""A row function of one vector, inside users' compiled code."""

from collections.abc import Callable, Mapping, Set
from functools import cache, partial
from typing import cast

import numba
import numpy as np
from numba import types
from numba.core.errors import TypingError

from numbact.codegen.bridge import TracedArray, as_intrinsic, jitable, require
from numbact.codegen.control import when
from numbact.codegen.symbolic import Value, as_value, type_of
from numbact.core.composite import CompositeOp
from numbact.core.dtypes import BOOLEAN, Format
from numbact.core.operation import Role
from numbact.core.parameters import requirements
from numbact.core.row_program import Extent, Port
from numbact.core.rows import RowOp, Variant
from numbact.cpu.float_mode import forget_subnormals
from numbact.cpu.rows.sweeps import Sweeper
from numbact.cpu.rows.tiles import Form, Place, Tile, native_lanes
from numbact.jit.calls import argument_names, format_of
from numbact.jit.overlap import overlap

_ROLES = {Role.DATA, Role.GRAD, Role.MASK, Role.PARAMETER}
_LONG_ROW = 4096


def compiled_call(
    operation: CompositeOp, kinds: Mapping[str, types.Type], omitted: Set[str]
) -> Callable[..., object]:
    """A function of `argument_names`, for Numba's code."""
    if not isinstance(operation, RowOp) or any(e.role not in _ROLES for e in operation.operands):
        raise TypingError(f"compiled code cannot call {operation.name}: call it from Python")
    if kinds["dim"] != types.none or "keepdims" in kinds.keys() - omitted:
        raise TypingError(f"{operation.name} takes neither dim nor keepdims in compiled code")
    if kinds["axis"] != types.none and not isinstance(kinds["axis"], types.Integer):
        raise TypingError(f"axis must be an integer or None; got {kinds['axis']}")
    names = [each.name for each in operation.operands if each.name not in omitted]
    given = tuple((name, kinds[name]) for name in names if (name, kinds[name]) != _NO_MASK)
    return _compiled_call(operation, given, kinds["out"])


_NO_MASK = "where", types.none


def _is_vector(kind: types.Type) -> bool:
    return isinstance(kind, types.Array) and kind.ndim == 1


def _check(operation: RowOp, kinds: Mapping[str, types.Type], out: types.Type) -> Format:
    """The result's format, if the types are right."""
    reduces = operation.definition.reduces
    for name, kind in kinds.items():
        format_of(name, kind)
        is_vector = name in ("x", "where") or (name == "grad" and not reduces)
        if not (_is_vector(kind) if is_vector else isinstance(kind, types.Number)):
            what = "an array with one axis" if is_vector else "a number"
            raise TypingError(f"{name} must be {what} in compiled code; got {kind}")
        if name == "where" and kind.dtype != types.boolean:
            raise TypingError(f"where must hold booleans; got {kind}")
    fmt = format_of("x", kinds["x"])
    if out != types.none and reduces and not operation.is_backward:
        raise TypingError(f"{operation.name} gives a number in compiled code, and takes no out")
    fits = _is_vector(out) and out.mutable and out.dtype == numba.from_dtype(fmt.dtype)
    if out != types.none and not fits:
        raise TypingError(f"out must be a writable array of {fmt.name} with one axis; got {out}")
    return fmt


@cache
def _compiled_call(
    operation: RowOp, given: tuple[tuple[str, types.Type], ...], out: types.Type
) -> Callable[..., object]:
    fmt = _check(operation, kinds := dict(given), out)
    real, vectors = numba.from_dtype(fmt.dtype), [n for n in kinds if _is_vector(kinds[n])]
    gives_number = operation.definition.reduces and not operation.is_backward

    def refusal(condition: str, message: str) -> str:
        return f"if {condition}: raise ValueError({message!r})"

    lines = [refusal("axis is not None and axis != 0 and axis != -1", "axis must be 0 or -1")]
    for name in [*vectors, *["out"] * (out != types.none)]:
        lines.append(refusal(f"len({name}) != len(x)", f"{name} must have x's shape"))
    for name in vectors:  # the sweeps read contiguous lines
        is_kept = kinds[name].dtype == real or name == "where"
        lines.append(f"{name}_ = np.ascontiguousarray({name}{'' if is_kept else '.astype(real)'})")
    call = f"run(({''.join(name + '_' * (name in vectors) + ', ' for name in kinds)}"
    if gives_number:
        lines.append(f"return {call}))")
    elif out == types.none:
        lines += "y = np.empty(len(x), real)", f"{call}y))", "return y"
    else:
        shared = "".join(f" or overlap({name}_, out)" for name in vectors if name != "where")
        lines += (
            refusal("len(x) > 1 and not out.strides[0]", "out must have a place for each element"),
            f"is_staged = out.strides[0] != out.itemsize{shared}",
            "y = np.empty(len(x), real) if is_staged else out",
            f"{call}y))",
            "if is_staged:",
            "    for i in range(len(x)): out[i] = y[i]",
            "return out",
        )
    passed = [kind if name in vectors else real for name, kind in kinds.items()]
    passed += [types.Array(real, 1, "A")] * (not gives_number)
    body = partial(_run, operation, fmt, tuple(kinds))
    scope = {"__name__": __name__, "np": np, "real": fmt.dtype.type, "overlap": overlap}
    scope["run"] = as_intrinsic(body, real if gives_number else types.none, *passed)
    exec("\n    ".join([f"def call({', '.join(argument_names(operation))}):", *lines]), scope)
    return jitable(f"{operation.label}_call", cast(Callable[..., object], scope["call"]))


def _run(
    operation: RowOp, fmt: Format, names: tuple[str, ...], *arguments: Value | TracedArray
) -> Value | None:
    """The operands of these names are followed by any result, which overlaps none of them."""
    result = "dx" if operation.is_backward else "y"
    given = dict(zip((*names, result), arguments, strict=False))
    numbers = {name: each for name, each in given.items() if isinstance(each, Value)}
    arrays = {name: each for name, each in given.items() if isinstance(each, TracedArray)}
    parameters = [each for each in operation.parameters if each.name in numbers]
    values = [numbers[each.name] for each in parameters]
    for is_met, message in requirements(parameters, values, [True] * len(values)):
        require(is_met, message)

    program = operation.definition.program(Variant(operation.is_backward, frozenset(names), False))
    places = {n: Place(BOOLEAN if n == "where" else fmt, a.address) for n, a in arrays.items()}
    ports = [Port(name, Extent.ENTRY, own.fmt, name == result) for name, own in places.items()]
    if result in places:  # until it is written, it holds a formula that would be computed twice
        places |= dict.fromkeys(program.stored[:1], places[result])
    length, one = arrays["x"].shape[0], as_value(1)
    numbers["length"] = length.to(type_of(fmt.dtype), is_signed=True)
    sweeper = Sweeper(program, ports, fmt, Form(False, native_lanes(fmt), True), numbers)
    tile = Tile(one, length, as_value(0), places)
    # A short row would be over before the second version took over again.
    with when(length >= _LONG_ROW):
        forget_subnormals(program.has_tails)
    for each in program.passes:
        sweeper.run_pass(each, one, partial(sweeper.sweep, each, tile))
    sweeper.write(tile)
    return None if result in places else sweeper.statistics.at_row(as_value(0)).y
