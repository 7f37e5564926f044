"""Functions of a whole row."""

import math
from collections.abc import Hashable, Sequence
from functools import partial

import numpy as np

from numbact.activations import signatures as typed
from numbact.activations import softmax_programs as programs
from numbact.activations.signatures import Operand, Out, Result
from numbact.core import operation
from numbact.core.composite import Rows
from numbact.core.definition import RowFunction, register
from numbact.core.dtypes import Array
from numbact.core.parameters import POSITIVE, Parameter
from numbact.dispatch import run

Axes = int | tuple[int, ...] | None
Dims = Hashable | Sequence[Hashable]  # xarray's names, in place of an axis

_OPERANDS = (
    operation.WHERE,
    operation.Operand(
        "temperature", operation.Role.PARAMETER, Parameter("temperature", POSITIVE, neutral=1.0)
    ),
)


def _shifted(
    rows: Rows, x: Array, where: Array | None, temperature: Array | None = None
) -> tuple[Array, Array, Array]:
    """(what is subtracted from the row, the rest over the temperature, the sum of its exp).

    A single maximum is subtracted as a variable, so that its own term is a constant. Its
    derivatives are then sums over the other entries, which keep their tails.
    """
    x = x if where is None else np.where(where, x, -np.inf)
    values = rows.constant(x)
    top = values.max(rows.axes, keepdims=True)
    is_max, is_empty = values == top, top == -np.inf
    is_max &= (is_max.sum(rows.axes, keepdims=True) == 1) & np.isfinite(top)
    fixed = np.where(is_max.any(rows.axes, keepdims=True) | is_empty, 0, top)
    shift = rows.sum(np.where(is_max, x, 0)) + fixed
    z = np.where(is_max, 0, x - shift)
    z = z if temperature is None else z / temperature
    return shift, z, rows.sum(np.exp(z)) + is_empty


def _softmax(rows: Rows, x: Array, where: Array | None, temperature: Array | None) -> Array:
    _, z, total = _shifted(rows, x, where, temperature)
    y: Array = np.exp(z) / total
    return y if where is None else np.where(where, y, 0)


def _log_softmax(rows: Rows, x: Array, where: Array | None, temperature: Array | None) -> Array:
    _, z, total = _shifted(rows, x, where, temperature)
    y: Array = z - np.log(total)
    return y if where is None else np.where(where, y, 0)


def _logsumexp(rows: Rows, x: Array, where: Array | None) -> Array:
    shift, _, total = _shifted(rows, x, where)
    y: Array = shift + np.log(total)
    return y


_SOFTMAX = register(
    RowFunction(
        "softmax",
        "exp(x/temperature) / Σ exp(x/temperature)",
        operands=_OPERANDS,
        program=programs.softmax,
        array_code=_softmax,
        unlike_torch="The backward takes the input, not the output.",
    )
)
_SOFTMIN = register(
    RowFunction(
        "softmin",
        "softmax(−x)",
        operands=_OPERANDS,
        program=partial(programs.softmax, sign=-1),
        array_code=lambda rows, x, **rest: _softmax(rows, -x, **rest),
    )
)
_LOG_SOFTMAX = register(
    RowFunction(
        "log_softmax",
        "x/temperature − logsumexp(x/temperature)",
        operands=_OPERANDS,
        program=programs.log_softmax,
        array_code=_log_softmax,
        unlike_torch="The largest entry's result keeps its digits, and so does its gradient.",
    )
)
_LOGSUMEXP = register(
    RowFunction(
        "logsumexp",
        "log Σ exp(x)",
        operands=(operation.WHERE,),
        takes=("axis", "dim", "keepdims"),
        program=programs.logsumexp,
        array_code=_logsumexp,
        reduces=True,
        of_empty_row=-math.inf,
        unlike_torch="Small terms survive. A row of −inf has gradient 0.",
    )
)


@typed.forward
def softmax(
    x: Operand,
    axis: Axes = -1,
    *,
    dim: Dims = None,
    where: Operand | None = None,
    temperature: Operand = 1.0,
    out: Out = None,
) -> Result:
    """exp(x) / Σ exp(x) along `axis`. Entries where `where` is false take no part, and give 0.

    x is first divided by `temperature`.

    >>> softmax([0.0, 1.0])
    array([0.26894142, 0.73105858])
    """
    return run(_SOFTMAX.forward, x, where, temperature, axis, dim, out)


@typed.backward
def softmax_backward(
    grad: Operand,
    x: Operand,
    axis: Axes = -1,
    *,
    dim: Dims = None,
    where: Operand | None = None,
    temperature: Operand = 1.0,
    out: Out = None,
) -> Result:
    """y·(grad − Σ grad·y), where y = softmax(x). Entries left out get 0.

    >>> softmax_backward([1.0, 0.0], [0.0, 1.0])
    array([ 0.19661193, -0.19661193])
    """
    return run(_SOFTMAX.backward, grad, x, where, temperature, axis, dim, out)


@typed.forward
def softmin(
    x: Operand,
    axis: Axes = -1,
    *,
    dim: Dims = None,
    where: Operand | None = None,
    temperature: Operand = 1.0,
    out: Out = None,
) -> Result:
    """softmax(−x) along `axis`. Entries where `where` is false take no part, and give 0.

    >>> softmin([0.0, 1.0])
    array([0.73105858, 0.26894142])
    """
    return run(_SOFTMIN.forward, x, where, temperature, axis, dim, out)


@typed.backward
def softmin_backward(
    grad: Operand,
    x: Operand,
    axis: Axes = -1,
    *,
    dim: Dims = None,
    where: Operand | None = None,
    temperature: Operand = 1.0,
    out: Out = None,
) -> Result:
    """y·(Σ grad·y − grad), where y = softmin(x). Entries left out get 0.

    >>> softmin_backward([1.0, 0.0], [0.0, 1.0])
    array([-0.19661193,  0.19661193])
    """
    return run(_SOFTMIN.backward, grad, x, where, temperature, axis, dim, out)


@typed.forward
def log_softmax(
    x: Operand,
    axis: Axes = -1,
    *,
    dim: Dims = None,
    where: Operand | None = None,
    temperature: Operand = 1.0,
    out: Out = None,
) -> Result:
    """x − logsumexp(x) along `axis`. Entries where `where` is false take no part, and give −inf.

    >>> log_softmax([40.0, 0.0])
    array([-4.24835426e-18, -4.00000000e+01])
    """
    return run(_LOG_SOFTMAX.forward, x, where, temperature, axis, dim, out)


@typed.backward
def log_softmax_backward(
    grad: Operand,
    x: Operand,
    axis: Axes = -1,
    *,
    dim: Dims = None,
    where: Operand | None = None,
    temperature: Operand = 1.0,
    out: Out = None,
) -> Result:
    """grad − softmax(x)·Σ grad. Entries left out get 0.

    >>> log_softmax_backward([1.0, 0.0], [40.0, 0.0])
    array([ 4.24835426e-18, -4.24835426e-18])
    """
    return run(_LOG_SOFTMAX.backward, grad, x, where, temperature, axis, dim, out)


def logsumexp(
    x: Operand,
    axis: Axes = -1,
    *,
    dim: Dims = None,
    where: Operand | None = None,
    keepdims: bool = False,
    out: Out = None,
) -> Result:
    """log Σ exp(x) along `axis`, over the entries where `where` is true. Of none it is −inf.

    >>> logsumexp([[0.0, -40.0], [1.0, 1.0]])
    array([4.24835426e-18, 1.69314718e+00])
    """
    return run(_LOGSUMEXP.forward, x, where, axis, dim, keepdims, out)


@typed.backward
def logsumexp_backward(
    grad: Operand,
    x: Operand,
    axis: Axes = -1,
    *,
    dim: Dims = None,
    where: Operand | None = None,
    keepdims: bool = False,
    out: Out = None,
) -> Result:
    """grad·softmax(x), where grad broadcasts to the forward's result. A row of −inf gets 0.

    >>> logsumexp_backward(1.0, [[0.0, -40.0], [1.0, 1.0]])
    array([[1.00000000e+00, 4.24835426e-18],
           [5.00000000e-01, 5.00000000e-01]])
    """
    return run(_LOGSUMEXP.backward, grad, x, where, axis, dim, keepdims, out)
