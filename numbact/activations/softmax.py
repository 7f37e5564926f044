"""Functions of a whole row."""

from collections.abc import Callable, Hashable, Sequence

from numbact.activations import row_passes
from numbact.activations import signatures as typed
from numbact.activations.signatures import Operand, Out, Result
from numbact.core.definition import RowFunction, register
from numbact.core.dtypes import Array
from numbact.dispatch import run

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


@typed.forward
def softmax(
    x: Operand,
    axis: Axes = -1,
    *,
    dim: Dims = None,
    where: Operand | None = None,
    out: Out = None,
) -> Result:
    """exp(x) / Σ exp(x) along `axis`. Entries where `where` is false take no part, and give 0.

    >>> softmax([0.0, 1.0])
    array([0.26894142, 0.73105858])
    """
    return run(_SOFTMAX.forward, x, where, axis, False, dim, out)


@typed.backward
def softmax_backward(
    grad: Operand,
    x: Operand,
    axis: Axes = -1,
    *,
    dim: Dims = None,
    where: Operand | None = None,
    out: Out = None,
) -> Result:
    """y·(grad − Σ grad·y), where y = softmax(x). Entries left out get 0.

    >>> softmax_backward([1.0, 0.0], [0.0, 1.0])
    array([ 0.19661193, -0.19661193])
    """
    return run(_SOFTMAX.backward, grad, x, where, axis, False, dim, out)


@typed.forward
def softmin(
    x: Operand,
    axis: Axes = -1,
    *,
    dim: Dims = None,
    where: Operand | None = None,
    out: Out = None,
) -> Result:
    """softmax(−x) along `axis`. Entries where `where` is false take no part, and give 0.

    >>> softmin([0.0, 1.0])
    array([0.73105858, 0.26894142])
    """
    return run(_SOFTMIN.forward, x, where, axis, False, dim, out)


@typed.backward
def softmin_backward(
    grad: Operand,
    x: Operand,
    axis: Axes = -1,
    *,
    dim: Dims = None,
    where: Operand | None = None,
    out: Out = None,
) -> Result:
    """y·(Σ grad·y − grad), where y = softmin(x). Entries left out get 0.

    >>> softmin_backward([1.0, 0.0], [0.0, 1.0])
    array([-0.19661193,  0.19661193])
    """
    return run(_SOFTMIN.backward, grad, x, where, axis, False, dim, out)


@typed.forward
def log_softmax(
    x: Operand,
    axis: Axes = -1,
    *,
    dim: Dims = None,
    where: Operand | None = None,
    out: Out = None,
) -> Result:
    """x − logsumexp(x) along `axis`. Entries where `where` is false take no part, and give −inf.

    >>> log_softmax([40.0, 0.0])
    array([-4.24835426e-18, -4.00000000e+01])
    """
    return run(_LOG_SOFTMAX.forward, x, where, axis, False, dim, out)


@typed.backward
def log_softmax_backward(
    grad: Operand,
    x: Operand,
    axis: Axes = -1,
    *,
    dim: Dims = None,
    where: Operand | None = None,
    out: Out = None,
) -> Result:
    """grad − softmax(x)·Σ grad. Entries left out get 0.

    >>> log_softmax_backward([1.0, 0.0], [40.0, 0.0])
    array([ 4.24835426e-18, -4.24835426e-18])
    """
    return run(_LOG_SOFTMAX.backward, grad, x, where, axis, False, dim, out)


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
    return run(_LOGSUMEXP.forward, x, where, axis, keepdims, dim, out)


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
    return run(_LOGSUMEXP.backward, grad, x, where, axis, keepdims, dim, out)
