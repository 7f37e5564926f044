"""Gated linear units: an activation of one array, times another."""

from numpy.typing import ArrayLike

from numbact.activations.gelu import GELUS
from numbact.activations.rectifiers import RELU
from numbact.activations.self_gated import SILU
from numbact.activations.sigmoids import SIGMOID
from numbact.core.definition import Gate, register, variant
from numbact.core.dtypes import Array
from numbact.dispatch import operand
from numbact.dispatch.gated import backward, forward, split

Pair = tuple[Array, Array]

_SWIGLU = register(Gate("swiglu", "silu(a)·b", SILU))
_REGLU = register(Gate("reglu", "relu(a)·b", RELU, slope_at_kinks="0 at a = 0"))
_GEGLUS = {
    key: register(Gate("geglu", "gelu(a, approximate)·b", gelu, options=gelu.options))
    for key, gelu in GELUS.items()
}
_GLU = register(Gate("glu", "first half · σ(second half)", SIGMOID, is_split=True))


def swiglu(a: ArrayLike, b: ArrayLike, *, out: Array | None = None) -> Array:
    """silu(a)·b, in one pass. a and b have one shape and dtype.

    >>> swiglu([-1.0, 0.0, 2.0], [3.0, 3.0, 3.0])
    array([-0.80682426,  0.        ,  5.28478247])
    """
    return forward(_SWIGLU, a, b, out)


def swiglu_backward(
    grad: ArrayLike, a: ArrayLike, b: ArrayLike, *, out: Pair | None = None
) -> Pair:
    """(da, db) = (silu_backward(grad·b, a), grad·silu(a)), in one pass.

    >>> swiglu_backward(1.0, [0.0, 2.0], [3.0, 3.0])
    (array([1.5       , 3.27235275]), array([0.        , 1.76159416]))
    """
    return backward(_SWIGLU, grad, a, b, out)


def geglu(
    a: ArrayLike, b: ArrayLike, approximate: str = "none", *, out: Array | None = None
) -> Array:
    """gelu(a, approximate)·b, in one pass. a and b have one shape and dtype.

    >>> geglu([-1.0, 0.0, 2.0], [3.0, 3.0, 3.0])
    array([-0.47596576,  0.        ,  5.86349921])
    """
    return forward(variant(_GEGLUS, approximate), a, b, out)


def geglu_backward(
    grad: ArrayLike,
    a: ArrayLike,
    b: ArrayLike,
    approximate: str = "none",
    *,
    out: Pair | None = None,
) -> Pair:
    """(da, db) = (gelu_backward(grad·b, a), grad·gelu(a)), in one pass.

    >>> geglu_backward(1.0, [0.0, 2.0], [3.0, 3.0])
    (array([1.5      , 3.2556954]), array([0.        , 1.95449974]))
    """
    return backward(variant(_GEGLUS, approximate), grad, a, b, out)


def reglu(a: ArrayLike, b: ArrayLike, *, out: Array | None = None) -> Array:
    """relu(a)·b, in one pass. a and b have one shape and dtype.

    >>> reglu([-1.0, 0.0, 2.0], [3.0, 3.0, 3.0])
    array([0., 0., 6.])
    """
    return forward(_REGLU, a, b, out)


def reglu_backward(grad: ArrayLike, a: ArrayLike, b: ArrayLike, *, out: Pair | None = None) -> Pair:
    """(da, db) = (relu_backward(grad·b, a), grad·relu(a)), in one pass. da is 0 at a = 0.

    >>> reglu_backward(1.0, [0.0, 2.0], [3.0, 3.0])
    (array([0., 3.]), array([0., 2.]))
    """
    return backward(_REGLU, grad, a, b, out)


def glu(x: ArrayLike, axis: int = -1, *, out: Array | None = None) -> Array:
    """The first half of x along `axis`, times the sigmoid of the second half.

    >>> glu([1.0, 3.0, 0.0, 0.0])
    array([0.5, 1.5])
    """
    return split(_GLU, None, x, axis, out)


def glu_backward(
    grad: ArrayLike, x: ArrayLike, axis: int = -1, *, out: Array | None = None
) -> Array:
    """The gradient of both halves, in x's shape. grad broadcasts to the shape of one.

    >>> glu_backward(1.0, [1.0, 3.0, 0.0, 0.0])
    array([0.5 , 0.5 , 0.25, 0.75])
    """
    return split(_GLU, operand("grad", grad), x, axis, out)
