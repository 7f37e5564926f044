"""Run a checked call: resolve overlap, choose a route for the layout, and share out the work."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numbact.cpu import pool, ufuncs
from numbact.cpu.blocks import Blocks
from numbact.cpu.float_mode import ieee_mode
from numbact.cpu.launcher import Plan
from numbact.cpu.plans import plan_for
from numbact.definition import Activation
from numbact.dtypes import Array, Format, converted
from numbact.parameters import as_given

# Scratch blocks of this many elements stay in the L2 cache.
_BLOCK = 1 << 16
# Up to this size a ufunc is done before a block is staged.
_SMALL = 256


def can_write_directly(out: Any, x: Array, grad: Array) -> bool:
    """Whether a loop over these C-contiguous inputs can take `out` without further thought."""
    return (
        type(out) is np.ndarray
        and out.flags.carray
        and out.dtype == x.dtype
        and out.shape == x.shape
        and (out is x or not np.may_share_memory(out, x))
        and (grad is x or out is grad or not np.may_share_memory(out, grad))
    )


def run(
    activation: Activation,
    form: Format,
    grad: Array | None,
    x: Array,
    parameters: Sequence[Array],
    out: Array,
) -> None:
    if out.size == 0:
        return
    inputs = [_clear_of(out, operand) for operand in (grad, x) if operand is not None]
    if any(parameter.size > 1 for parameter in parameters):
        parameters = [_clear_of(out, parameter) for parameter in parameters]
        _run_ufunc(activation, form, inputs, parameters, out)
        return

    # grad is read as it is if it has x's type, and otherwise in the compute type.
    grad_dtype = None if grad is None else form.dtype if grad.dtype == form.dtype else form.compute
    dtypes = [dtype for dtype in (grad_dtype, form.dtype) if dtype is not None]
    out, *inputs = _in_memory_order(out, inputs)
    is_dense = all(operand.flags.c_contiguous for operand in (out, *inputs))
    if not is_dense and out.size <= _SMALL:
        scalars = [parameter.reshape(()) for parameter in parameters]
        _run_ufunc(activation, form, inputs, scalars, out)
        return
    plan = plan_for(
        activation, grad_dtype, form.dtype, *as_given(activation.parameters, parameters)
    )
    if is_dense and [operand.dtype for operand in inputs] == dtypes:
        plan.run(out.size, out, inputs[0], inputs[-1])
    else:
        _run_staged(plan, inputs, dtypes, out)


def _clear_of(out: Array, operand: Array) -> Array:
    """`operand`, copied if writing one element of `out` could change another's input."""
    if operand is out or not np.may_share_memory(operand, out):
        return operand
    layouts = [
        (each.ctypes.data, each.itemsize, each.shape, each.strides) for each in (operand, out)
    ]
    return operand if layouts[0] == layouts[1] else operand.copy(order="K")


def _in_memory_order(out: Array, operands: Sequence[Array]) -> list[Array]:
    """Views of one shape, with at least one axis, and with axes in the order of out's strides."""
    views = [out, *(o if o.shape == out.shape else np.broadcast_to(o, out.shape) for o in operands)]
    if out.ndim == 0:
        return [view.reshape(1) for view in views]
    if out.flags.c_contiguous:
        return views
    order = sorted(range(out.ndim), key=lambda axis: -abs(out.strides[axis]))
    return [view.transpose(order) for view in views]


def _run_staged(
    plan: Plan, inputs: Sequence[Array], dtypes: Sequence[np.dtype[Any]], out: Array
) -> None:
    """Gather each block into contiguous scratch, where the loop can take it."""

    def fill(result: Array, *blocks: Array) -> None:
        staged = list(map(converted, blocks, dtypes))
        plan.run_alone(result.size, result, staged[0], staged[-1])

    _fill_blocks(fill, out, *inputs)


def _run_ufunc(
    activation: Activation,
    form: Format,
    inputs: Sequence[Array],
    parameters: Sequence[Array],
    out: Array,
) -> None:
    def fill(result: Array, *blocks: Array) -> None:
        # A ufunc's loop is vectorised only where every operand has unit stride.
        dense = [np.ascontiguousarray(block) for block in blocks]
        ufuncs.apply(activation, form, dense[: len(inputs)], dense[len(inputs) :], result)

    if out.size <= _SMALL and out.flags.c_contiguous:
        with ieee_mode():
            ufuncs.apply(activation, form, inputs, parameters, out)
    else:
        _fill_blocks(fill, *_in_memory_order(out, [*inputs, *parameters]))


def _fill_blocks(fill: Callable[..., None], out: Array, *operands: Array) -> None:
    """Call `fill` with a C-contiguous result and the operands' blocks, on several threads."""
    blocks = Blocks(out.shape, _BLOCK)

    def fill_numbered(number: int) -> None:
        index = blocks[number]
        target = out[index]
        result = target if target.flags.c_contiguous else np.empty(target.shape, target.dtype)
        with ieee_mode():
            fill(result, *(operand[index] for operand in operands))
        if result is not target:
            target[...] = result

    pool.share(fill_numbered, len(blocks))
