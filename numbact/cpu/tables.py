"""Costly functions of 16-bit input, looked up in a table of all 65,536 results.

The computing loops fill the tables, so the bits are theirs. Slopes are kept in float32, so that
the product with grad is still rounded only once.
"""

from functools import cache
from typing import Any

import numpy as np

from numbact.core.definition import Activation, Cost
from numbact.core.dtypes import FLOAT32, Array, Format, converted
from numbact.cpu.host import codec_for, loop_codec, vector_bytes
from numbact.cpu.launcher import Plan
from numbact.cpu.loops import computing_loop, loop_over, mapping_for
from numbact.cpu.simd import map_pairs_unvectorised
from numbact.elements import named_scalar
from numbact.maths.primitives import mul, scalar

_SIZE = 1 << 16


def is_worth_a_table(activation: Activation) -> bool:
    """With 512-bit vectors, one exponential is computed faster than it is looked up."""
    return activation.cost >= (Cost.HEAVY if vector_bytes() >= 64 else Cost.EXPONENTIAL)


def value_table(activation: Activation, fmt: Format, parameters: Array) -> Array:
    table = np.arange(_SIZE, dtype=np.uint16)
    Plan(computing_loop(activation, None, fmt), parameters, _SIZE).run(_SIZE, table, table, table)
    return table


def slope_table(activation: Activation, fmt: Format, parameters: Array) -> Array | None:
    """None where these parameters make a piece flat: no slope gives 0 for an infinite grad."""
    plan = Plan(computing_loop(activation, FLOAT32, FLOAT32), parameters, _SIZE)

    def backward(grad: float) -> Array:
        dx = np.full(_SIZE, grad, np.float32)
        plan.run(_SIZE, dx, dx, _every_value(fmt))
        return dx

    if activation.flat is not None and not np.isnan(backward(np.nan)).all():
        return None
    return backward(1.0)


@cache
def _every_value(fmt: Format) -> Array:
    return converted(np.arange(_SIZE, dtype=np.uint16).view(fmt.dtype), FLOAT32.dtype)


@scalar
def look_up_value(x: Any, table: Any) -> Any:
    return table[x]


@cache
def lookup_loop(grad_fmt: Format | None, fmt: Format) -> int:
    """The loop whose constants are a table."""
    if grad_fmt is None:
        return loop_over(map_pairs_unvectorised, look_up_value, None, fmt, fmt.storage, None)
    widen_grad, narrow = codec_for(grad_fmt).widen, loop_codec(grad_fmt, fmt).narrow

    def element(grad: Any, x: Any, table: Any) -> Any:
        return narrow(mul(widen_grad(grad), table[x]))

    named = named_scalar(f"look_up_slope_{grad_fmt.name}_{fmt.name}", element)
    return loop_over(mapping_for(grad_fmt, fmt), named, grad_fmt, fmt, FLOAT32.storage, None)
