"""All that a call with scalar parameters needs, worked out once and found again by one lookup."""

from functools import lru_cache
from typing import Any

import numpy as np

from numbact.cpu import tables
from numbact.cpu.compiler import Kernel
from numbact.cpu.loops import computing_loop
from numbact.definition import Activation
from numbact.dtypes import FORMATS, Format
from numbact.parameters import checked

# A plan may own a table of 256 KiB, so this holds the tables to 32 MiB.
MAX_PLANS = 128

# Below these many bytes of result, waking a second thread costs more than it saves.
_SMOOTH_GRAIN_BYTES = 1 << 20
_PIECEWISE_GRAIN_BYTES = 1 << 21

# (loop, its constants, the number of elements from which threads pay)
Plan = tuple[Kernel, Any, int]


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
    # Anything else could change after it became a key.
    if not all(value is None or isinstance(value, int | float | np.number) for value in values):
        raise TypeError("a plan is for plain scalars")
    grad_form = None if grad_dtype is None else FORMATS[grad_dtype.type]
    parameters = tuple(map(float, checked(activation.parameters, values, form, ())))
    grain_bytes = _SMOOTH_GRAIN_BYTES if activation.smooth else _PIECEWISE_GRAIN_BYTES
    return *_loop_and_constants(activation, grad_form, form, parameters), (
        grain_bytes // dtype.itemsize
    )


def _loop_and_constants(
    activation: Activation, grad_form: Format | None, form: Format, parameters: tuple[float, ...]
) -> tuple[Kernel, Any]:
    if activation.smooth and form.is_16_bit:
        build = tables.value_table if grad_form is None else tables.slope_table
        if (table := build(activation, form, parameters)) is not None:
            return tables.lookup_loop(grad_form, form), table
    return computing_loop(activation, grad_form, form), parameters
