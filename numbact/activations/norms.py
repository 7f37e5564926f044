"""Layer norm and RMS norm."""

import math
from functools import partial

import numpy as np

from numbact.activations import signatures as typed
from numbact.activations.norm_programs import norm
from numbact.activations.signatures import Operand, Out, Result
from numbact.activations.softmax import Axes, Dims
from numbact.core import operation
from numbact.core.composite import Rows
from numbact.core.definition import RowFunction, register
from numbact.core.dtypes import Array
from numbact.core.operation import WHERE, Role
from numbact.core.parameters import NONNEGATIVE, Parameter
from numbact.dispatch import run

_WEIGHT, _BIAS = (operation.Operand(name, Role.COLUMN) for name in ("weight", "bias"))
_EPS = operation.Operand("eps", Role.PARAMETER, Parameter("eps", NONNEGATIVE))


def _norm(
    rows: Rows,
    x: Array,
    where: Array | None,
    weight: Array | None,
    eps: Array,
    bias: Array | None = None,
    *,
    is_centred: bool,
) -> Array:
    """Halves cannot overflow when they are subtracted, nor squares once they are at most 1."""
    count: Array | int = math.prod(x.shape[axis] for axis in rows.axes)
    if where is not None:
        present = np.broadcast_to(where, x.shape).sum(rows.axes, keepdims=True)
        count = np.maximum(present, 1).astype(x.dtype)

    def kept(values: Array) -> Array:
        return values if where is None else np.where(where, values, 0)

    half = kept(x) / 2
    if is_centred:
        half = kept(half - rows.constant(rows.sum(half / count)))
        half = kept(half - rows.sum(half / count))
    peak = abs(rows.constant(half)).max(rows.axes, keepdims=True)
    size = np.maximum(peak, np.sqrt(rows.constant(eps)) / 2)
    size = np.where(size == 0, 1, size)
    scaled = half / size
    y = scaled / np.sqrt(rows.sum(scaled * scaled) / count + eps / size / size / 4)
    y = y if weight is None else y * weight
    return kept(y if bias is None else y + bias)


# Only masked arrays give `where`.
_LAYER_NORM = register(
    RowFunction(
        "layer_norm",
        "(x − mean) / √(variance + eps) · weight + bias",
        operands=(WHERE, _WEIGHT, _BIAS, _EPS),
        learned=("weight", "bias"),
        program=partial(norm, is_centred=True),
        array_code=partial(_norm, is_centred=True),
        unlike_torch="Takes `axis`, not a shape. Right at any size of the mean or the squares.",
    )
)
_RMS_NORM = register(
    RowFunction(
        "rms_norm",
        "x / √(mean(x²) + eps) · weight",
        operands=(WHERE, _WEIGHT, _EPS),
        learned=("weight",),
        program=partial(norm, is_centred=False),
        array_code=partial(_norm, is_centred=False),
        unlike_torch="Takes `axis`, not a shape. `eps` does not depend on the dtype.",
    )
)


@typed.forward
def layer_norm(
    x: Operand,
    weight: Operand | None = None,
    bias: Operand | None = None,
    eps: Operand = 1e-5,
    axis: Axes = -1,
    *,
    dim: Dims = None,
    out: Out = None,
) -> Result:
    """(x − mean) / √(variance + eps) · weight + bias, along `axis`.

    `weight` and `bias` have x's shape along `axis`.

    >>> layer_norm([1.0, 2.0, 3.0], eps=0)
    array([-1.22474487,  0.        ,  1.22474487])
    """
    return run(_LAYER_NORM.forward, x, None, weight, bias, eps, axis, dim, out)


def layer_norm_backward(
    grad: Operand,
    x: Operand,
    weight: Operand | None = None,
    bias: Operand | None = None,
    eps: Operand = 1e-5,
    axis: Axes = -1,
    *,
    dim: Dims = None,
    out: Out = None,
) -> tuple[Result, Result, Result]:
    """(dx, dweight, dbias), in one pass, with None for an operand that is None. `out` receives dx.

    >>> layer_norm_backward([1.0, 0.0], [1.0, 3.0], [2.0, 2.0], eps=0)
    (array([0., 0.]), array([-1.,  0.]), None)
    """
    results: tuple[Result, Result, Result] = run(
        _LAYER_NORM.backward, grad, x, None, weight, bias, eps, axis, dim, out
    )
    return results


@typed.forward
def rms_norm(
    x: Operand,
    weight: Operand | None = None,
    eps: Operand = 1e-6,
    axis: Axes = -1,
    *,
    dim: Dims = None,
    out: Out = None,
) -> Result:
    """x / √(mean(x²) + eps) · weight, along `axis`. `weight` has x's shape along `axis`.

    >>> rms_norm([1.0, 7.0], eps=0)
    array([0.2, 1.4])
    """
    return run(_RMS_NORM.forward, x, None, weight, eps, axis, dim, out)


@typed.weight_backward
def rms_norm_backward(
    grad: Operand,
    x: Operand,
    weight: Operand | None = None,
    eps: Operand = 1e-6,
    axis: Axes = -1,
    *,
    dim: Dims = None,
    out: Out = None,
) -> Result:
    """(dx, dweight), in one pass, with None if there is no weight. `out` receives dx.

    >>> rms_norm_backward([1.0, 0.0], [1.0, 7.0], [1.0, 1.0], eps=0)
    (array([ 0.196, -0.028]), array([0.2, 0. ]))
    """
    return run(_RMS_NORM.backward, grad, x, None, weight, eps, axis, dim, out)
