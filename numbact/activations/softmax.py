"""Functions of a whole row."""

from collections.abc import Callable, Hashable, Sequence

from numpy.typing import ArrayLike

from numbact.activations import row_passes
from numbact.core.definition import RowFunction, register
from numbact.core.dtypes import Array
from numbact.dispatch import operand, rows

Axes = int | tuple[int, ...] | None
Dims = Hashable | Sequence[Hashable]  # xarray's names, in place of an axis
Total = Callable[[Array], Array]


def _softmax_pullback(grad: Array, y: Array, total: Total) -> Array:
    dx: Array = y * (grad - total(grad * y))
    return dx


_SOFTMAX_PARTS = row_passes.SOFTMAX, row_passes.SOFTMAX_BACKWARD, _softmax_pullback
_SOFTMAX = register(
    RowFunction(
        "softmax",
        "exp(x) / Σ exp(x)",
        *_SOFTMAX_PARTS,
        unlike_torch="The backward takes the input, not the output.",
    )
)
_SOFTMIN = register(RowFunction("softmin", "softmax(−x)", *_SOFTMAX_PARTS, sign=-1.0))
_LOG_SOFTMAX = register(
    RowFunction(
        "log_softmax",
        "x − logsumexp(x)",
        row_passes.LOG_SOFTMAX,
        row_passes.LOG_SOFTMAX_BACKWARD,
        lambda grad, y, total: grad - y * total(grad),
        unlike_torch="The largest entry's result keeps its digits, and so does its gradient.",
    )
)
_LOGSUMEXP = register(
    RowFunction(
        "logsumexp",
        "log Σ exp(x)",
        row_passes.LOGSUMEXP,
        row_passes.LOGSUMEXP_BACKWARD,
        lambda grad, y, total: grad * y,
        unlike_torch="Small terms survive. A row of −inf has gradient 0.",
    )
)


def softmax(
    x: ArrayLike,
    axis: Axes = -1,
    *,
    dim: Dims = None,
    where: ArrayLike | None = None,
    out: Array | None = None,
) -> Array:
    """exp(x) / Σ exp(x) along `axis`. Entries where `where` is false take no part, and give 0.

    >>> softmax([0.0, 1.0])
    array([0.26894142, 0.73105858])
    """
    return rows.call(_SOFTMAX, None, x, axis, where, False, out, dim)


def softmax_backward(
    grad: ArrayLike,
    x: ArrayLike,
    axis: Axes = -1,
    *,
    dim: Dims = None,
    where: ArrayLike | None = None,
    out: Array | None = None,
) -> Array:
    """y·(grad − Σ grad·y), where y = softmax(x). Entries left out get 0.

    >>> softmax_backward([1.0, 0.0], [0.0, 1.0])
    array([ 0.19661193, -0.19661193])
    """
    return rows.call(_SOFTMAX, operand("grad", grad), x, axis, where, False, out, dim)


def softmin(
    x: ArrayLike,
    axis: Axes = -1,
    *,
    dim: Dims = None,
    where: ArrayLike | None = None,
    out: Array | None = None,
) -> Array:
    """softmax(−x) along `axis`. Entries where `where` is false take no part, and give 0.

    >>> softmin([0.0, 1.0])
    array([0.73105858, 0.26894142])
    """
    return rows.call(_SOFTMIN, None, x, axis, where, False, out, dim)


def softmin_backward(
    grad: ArrayLike,
    x: ArrayLike,
    axis: Axes = -1,
    *,
    dim: Dims = None,
    where: ArrayLike | None = None,
    out: Array | None = None,
) -> Array:
    """y·(Σ grad·y − grad), where y = softmin(x). Entries left out get 0.

    >>> softmin_backward([1.0, 0.0], [0.0, 1.0])
    array([-0.19661193,  0.19661193])
    """
    return rows.call(_SOFTMIN, operand("grad", grad), x, axis, where, False, out, dim)


def log_softmax(
    x: ArrayLike,
    axis: Axes = -1,
    *,
    dim: Dims = None,
    where: ArrayLike | None = None,
    out: Array | None = None,
) -> Array:
    """x − logsumexp(x) along `axis`. Entries where `where` is false take no part, and give −inf.

    >>> log_softmax([40.0, 0.0])
    array([-4.24835426e-18, -4.00000000e+01])
    """
    return rows.call(_LOG_SOFTMAX, None, x, axis, where, False, out, dim)


def log_softmax_backward(
    grad: ArrayLike,
    x: ArrayLike,
    axis: Axes = -1,
    *,
    dim: Dims = None,
    where: ArrayLike | None = None,
    out: Array | None = None,
) -> Array:
    """grad − softmax(x)·Σ grad. Entries left out get 0.

    >>> log_softmax_backward([1.0, 0.0], [40.0, 0.0])
    array([ 4.24835426e-18, -4.24835426e-18])
    """
    return rows.call(_LOG_SOFTMAX, operand("grad", grad), x, axis, where, False, out, dim)


def logsumexp(
    x: ArrayLike,
    axis: Axes = -1,
    *,
    dim: Dims = None,
    where: ArrayLike | None = None,
    keepdims: bool = False,
    out: Array | None = None,
) -> Array:
    """log Σ exp(x) along `axis`, over the entries where `where` is true. Of none it is −inf.

    >>> logsumexp([[0.0, -40.0], [1.0, 1.0]])
    array([4.24835426e-18, 1.69314718e+00])
    """
    return rows.call(_LOGSUMEXP, None, x, axis, where, keepdims, out, dim)


def logsumexp_backward(
    grad: ArrayLike,
    x: ArrayLike,
    axis: Axes = -1,
    *,
    dim: Dims = None,
    where: ArrayLike | None = None,
    keepdims: bool = False,
    out: Array | None = None,
) -> Array:
    """grad·softmax(x), where grad broadcasts to the forward's result. A row of −inf gets 0.

    >>> logsumexp_backward(1.0, [[0.0, -40.0], [1.0, 1.0]])
    array([[1.00000000e+00, 4.24835426e-18],
           [5.00000000e-01, 5.00000000e-01]])
    """
    return rows.call(_LOGSUMEXP, operand("grad", grad), x, axis, where, keepdims, out, dim)
