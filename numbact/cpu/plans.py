"""All that a call with scalar parameters needs, worked out once and found again by one lookup."""

from functools import lru_cache
from typing import Any

import numpy as np

from numbact.cpu import tables
from numbact.cpu.launcher import Plan
from numbact.cpu.loops import computing_loop
from numbact.definition import Activation
from numbact.dtypes import FORMATS, Format
from numbact.parameters import are_plain, checked

# A plan may own a table of 256 KiB, so this holds the tables to 32 MiB.
MAX_PLANS = 128

# The least bytes of result worth a thread of their own: a few microseconds of work.
_SMOOTH_GRAIN_BYTES = 1 << 15
_PIECEWISE_GRAIN_BYTES = 1 << 16


def grain_of(activation: Activation, form: Format) -> int:
    size = _SMOOTH_GRAIN_BYTES if activation.smooth else _PIECEWISE_GRAIN_BYTES
    return size // form.dtype.itemsize


@lru_cache(MAX_PLANS, typed=True)
def plan_for(
    activation: Activation, grad_dtype: np.dtype[Any] | None, dtype: np.dtype[Any], *values: object
) -> Plan:
    """The plan of the forward, or, given grad's dtype, that of the backward.

    Raises TypeError where the loops cannot take such operands as they are.
    """
    form = FORMATS.get(dtype.type)
    if form is None or dtype != form.dtype:
        raise TypeError(f"no loop reads {dtype}")
    if grad_dtype is not None and grad_dtype not in (form.dtype, form.compute):
        raise TypeError(f"no loop reads a grad of {grad_dtype} beside {dtype}")
    if not are_plain(values):
        raise TypeError("a plan is for plain scalars")
    grad_form = None if grad_dtype is None else FORMATS[grad_dtype.type]
    parameters = np.array(checked(activation.parameters, values, form, ()), form.compute)
    parameters[parameters == 0] = 0  # -0.0 finds the plan of 0.0, so both must give the same
    parameters[np.isnan(parameters)] = np.nan  # without a payload, as `loop_codec` needs
    grain = grain_of(activation, form)
    if activation.smooth and form.is_16_bit:
        build = tables.value_table if grad_form is None else tables.slope_table
        if (table := build(activation, form, parameters)) is not None:
            return Plan(tables.lookup_loop(grad_form, form), table, grain)
    return Plan(computing_loop(activation, grad_form, form), parameters, grain)
