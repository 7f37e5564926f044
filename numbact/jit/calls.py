"""A call of a Map inside users' compiled code, written for the types of its arguments."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import cast

import numba
import numpy as np
from numba import types
from numba.core.errors import TypingError

from numbact.codegen.bridge import as_intrinsic, jitable
from numbact.core.broadcasting import BroadcastMap, promoted
from numbact.core.dtypes import FLOAT32, FLOAT64, Format
from numbact.core.maps import Halved
from numbact.core.operation import Operation, Role
from numbact.jit.kernels import Kernels, copy
from numbact.jit.overlap import overlap

_NUMBERS = types.Integer | types.Boolean


def argument_names(operation: Operation) -> list[str]:
    return [*(each.name for each in operation.operands), *operation.options, "out"]


def compiled_call(operation: Operation, kinds: Mapping[str, types.Type]) -> Callable[..., object]:
    """A function of `argument_names`, for Numba's code."""
    return _compiled_call(operation, *(kinds[name] for name in argument_names(operation)))


@cache
def _compiled_call(operation: Operation, *argument_types: types.Type) -> Callable[..., object]:
    *given, out = argument_types
    fmt = _checked(operation, given, out)
    real, x = numba.from_dtype(fmt.compute), _widest(operation, given)
    if operation.owners and not operation.summed and isinstance(x, types.Array):
        operation = _summing_all(operation, out)
    # What the kernels take: the operands that are not None, and any axis.
    passed = {n: kind for n, kind in enumerate(given) if kind != types.none}
    kinds = [
        kind
        if isinstance(kind, types.Array)
        else real
        if n < len(operation.operands)
        else types.intp
        for n, kind in passed.items()
    ]
    kernels, arguments = Kernels(operation, fmt, [*passed]), "".join(f"a{n}, " for n in passed)
    scope = {"__name__": __name__, "np": np, "real": fmt.compute.type, "overlap": overlap}

    if isinstance(x, types.Array):
        lines = _on_arrays(operation, given, arguments, out != types.none)
        array, shape = types.Array(real, x.ndim, "A"), types.UniTuple(types.intp, x.ndim)
        outs = [array] * operation.outs
        scope |= {
            "check": as_intrinsic(kernels.check, shape, *kinds),
            "check_outs": as_intrinsic(kernels.check_outs, types.boolean, *kinds, *outs),
            "fill": as_intrinsic(
                kernels.fill, types.none, *kinds, *outs, *[array, array] * len(operation.summed)
            ),
            "copy": as_intrinsic(copy, types.none, array, array),
        }
    else:
        count = operation.outs + len(operation.summed)
        scope["compute"] = as_intrinsic(kernels.on_numbers, types.UniTuple(real, count), *kinds)
        lines = [f"return compute(({arguments})){'[0]' * (count == 1)}"]
    head = f"def call({''.join(f'a{n}, ' for n in range(len(given)))}out):"
    exec("\n    ".join([head, *lines]), scope)
    return jitable(f"{operation.label}_call", cast(Callable[..., object], scope["call"]))


def _widest(operation: Operation, given: Sequence[types.Type]) -> types.Type:
    """The type of x, or of the input with the most axes if the inputs broadcast."""
    inputs = [given[n] for n in operation.positions(Role.DATA)]
    inputs = inputs if isinstance(operation, BroadcastMap) else inputs[:1]
    return max(inputs, key=lambda kind: getattr(kind, "ndim", -1))


def _summing_all(operation: Operation, out: types.Type) -> Operation:
    """Whether a result is a sum is known only at run time, so all are treated as sums."""
    assert isinstance(operation, BroadcastMap)
    if out != types.none:
        raise TypingError(f"{operation.label} takes no out in compiled code")
    summed = tuple(operation.owners.values())
    return replace(operation, outs=0, summed=summed, terms=(None,) * len(summed))


def _on_arrays(
    operation: Operation, given: Sequence[types.Type], arguments: str, has_out: bool
) -> list[str]:
    """The source of the part that allocates, which traced code cannot."""
    keeps_shape = operation.is_backward or not isinstance(operation, Halved | BroadcastMap)
    fresh = f"np.empty_like(a{operation.lead}, real)" if keeps_shape else "np.empty(shape, real)"
    results = [f"r{number}" for number in range(operation.outs)]
    lines, returned = [f"shape = check(({arguments}))"], operation.out_names if has_out else results
    if has_out:
        lines.append(f"is_staged = check_outs(({arguments}{', '.join(returned)}))")
        if operation.outs > 1:
            lines.append(
                "if overlap(*out): raise ValueError('out must be two arrays that do not overlap')"
            )
    for result, out in zip(results, returned, strict=True):
        lines.append(f"{result} = {fresh}" + f" if is_staged else {out}" * has_out)
    places, totals = [*results], []
    for n in operation.summed:
        is_array = isinstance(given[n], types.Array)
        lines.append(f"total{n} = np.empty({f'a{n}.shape' if is_array else ()}, real)")
        places += f"total{n}", f"np.zeros(2 * total{n}.size)"
        totals.append(f"total{n}" if is_array else f"total{n}[()]")
    lines.append(f"fill(({arguments}{', '.join(places)}))")
    for result, out in zip(results, returned, strict=True) if has_out else ():
        lines.append(f"if is_staged: copy(({result}, {out}))")
    return [*lines, f"return {', '.join([*returned, *totals])}"]


def format_of(name: str, kind: types.Type) -> Format:
    kind = kind.dtype if isinstance(kind, types.Array) else kind
    if kind not in (types.float32, types.float64) and not isinstance(kind, _NUMBERS):
        raise TypingError(
            f"{name} must be a number or an array, of float32, float64 or integers; got {kind}"
        )
    return FLOAT32 if kind == types.float32 else FLOAT64


def _checked(operation: Operation, given: Sequence[types.Type], out: types.Type) -> Format:
    """The result's format, if the types are right."""
    lead, x = operation.operands[operation.lead].name, _widest(operation, given)
    fmt, rank = format_of(lead, x), getattr(x, "ndim", None)
    if is_broadcast := isinstance(operation, BroadcastMap):
        inputs = given[operation.lead :]
        fmt = promoted(
            [format_of(lead, e) for e in inputs], [getattr(e, "ndim", 0) for e in inputs]
        )
    for operand, kind in zip(operation.operands, given, strict=False):
        if kind == types.none and operand.is_left_out(None):
            continue
        name, own_rank, is_data = (
            operand.name,
            getattr(kind, "ndim", None),
            operand.role is Role.DATA and not is_broadcast,
        )
        if format_of(name, kind) is not fmt and is_data:
            raise TypingError(f"{name} must have {lead}'s dtype; got {x} and {kind}")
        if own_rank is not None and (rank is None or own_rank > rank):
            raise TypingError(f"{name} must broadcast to {lead}'s shape; got {kind}")
        if own_rank != rank and is_data:
            raise TypingError(f"{name} must have {lead}'s shape; got {x} and {kind}")
    if operation.options and not isinstance(given[-1], types.Integer):
        raise TypingError(f"axis must be an integer; got {given[-1]}")
    if isinstance(operation, Halved) and not rank:
        raise TypingError(f"x must be an array with an axis to halve; got {x}")

    def fits(kind: types.Type) -> bool:
        is_array = isinstance(kind, types.Array) and kind.mutable
        return is_array and kind.ndim == rank and np.dtype(str(kind.dtype)) == fmt.dtype

    outs = list(out) if operation.outs > 1 and isinstance(out, types.BaseTuple) else [out]
    if out != types.none and not (len(outs) == operation.outs and all(map(fits, outs))):
        what = "a pair of writable arrays" if operation.outs > 1 else "a writable array"
        raise TypingError(
            f"out must be {what} with the result's shape and dtype, {fmt.name}; got {out}"
        )
    return fmt
