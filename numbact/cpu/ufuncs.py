"""The general route: serial `@vectorize` ufuncs, which take any strides and array parameters."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numba
import numpy as np

from numbact.codegen.compiler import Kernel, vectorized
from numbact.core.definition import Activation
from numbact.core.dtypes import Array, Format
from numbact.cpu.host import codec_for
from numbact.cpu.loops import element_for
from numbact.maths.primitives import ZERO


@cache
def _ufunc(activation: Activation, is_backward: bool, fmt: Format) -> tuple[Kernel, Any]:
    """The ufunc, and the dtypes of its inputs and its output."""
    grad_fmt = fmt.computing if is_backward else None
    element = element_for(activation, grad_fmt, codec_for(fmt))
    # A ufunc's arity must be spelled out, so its one line of source is written here.
    operands = "grad, x" if is_backward else "x"
    parameters = "".join(f"p{position}, " for position in range(len(activation.parameters)))
    # Adding 0 turns -0.0 into 0.0, as a plan does.
    values = parameters.replace(",", " + ZERO,")
    source = f"lambda {operands}, {parameters}: element({operands}, ({values}))"
    function = eval(source, {"__name__": __name__, "element": element, "ZERO": ZERO})

    inputs = [fmt.compute, fmt.storage] if is_backward else [fmt.storage]
    inputs += [fmt.compute] * len(activation.parameters)
    signature = numba.from_dtype(fmt.storage)(*map(numba.from_dtype, inputs))
    return vectorized(f"{element.__name__}_ufunc", function, signature), (*inputs, fmt.storage)


def apply(
    activation: Activation,
    fmt: Format,
    inputs: Sequence[Array],
    parameters: Sequence[Array],
    out: Array,
) -> None:
    """`inputs` is (x,) for the forward and (grad, x) for the backward.

    `out` must be C-contiguous: where all inputs have unit stride, Numba's loop takes it for
    granted that the output has too, and writes to the wrong places.
    """
    *grad, x = inputs
    ufunc, dtypes = _ufunc(activation, bool(grad), fmt)
    if fmt.is_16_bit:
        x, out = x.view(fmt.storage.newbyteorder(x.dtype.byteorder)), out.view(fmt.storage)
    # Both sides of a select are computed, and the side not taken may raise any flag.
    with np.errstate(all="ignore"):
        ufunc(*grad, x, *parameters, out=out, signature=dtypes, casting="unsafe", order="C")
