"""Gated linear units: an activation of one array, times another."""

from numbact.activations import signatures as typed
from numbact.activations.gelu import GELUS
from numbact.activations.rectifiers import RELU
from numbact.activations.self_gated import SILU
from numbact.activations.sigmoids import SIGMOID
from numbact.activations.signatures import Operand, Out, Result
from numbact.core.call import split_out
from numbact.core.definition import Approximation, Gate, register, variant
from numbact.dispatch import run

_SWIGLU = register(Gate("swiglu", "silu(a)·b", SILU))
_REGLU = register(Gate("reglu", "relu(a)·b", RELU, slope_at_kinks="0 at a = 0"))
_GEGLUS = {
    key: register(Gate("geglu", "gelu(a, approximate)·b", gelu, options=gelu.options))
    for key, gelu in GELUS.items()
}
_GLU = register(Gate("glu", "first half · σ(second half)", SIGMOID, is_split=True))


@typed.gate_forward
def swiglu(a: Operand, b: Operand, *, out: Out = None) -> Result:
    """silu(a)·b, in one pass. a and b have one shape and dtype.

    >>> swiglu([-1.0, 0.0, 2.0], [3.0, 3.0, 3.0])
    array([-0.80682426,  0.        ,  5.28478247])
    """
    return run(_SWIGLU.forward, a, b, out)


@typed.gate_backward
def swiglu_backward(
    grad: Operand, a: Operand, b: Operand, *, out: tuple[Out, Out] | None = None
) -> Result:
    """(da, db) = (silu_backward(grad·b, a), grad·silu(a)), in one pass.

    >>> swiglu_backward(1.0, [0.0, 2.0], [3.0, 3.0])
    (array([1.5       , 3.27235275]), array([0.        , 1.76159416]))
    """
    return run(_SWIGLU.backward, grad, a, b, *split_out(out))


@typed.gate_forward
def geglu(
    a: Operand, b: Operand, approximate: Approximation = "none", *, out: Out = None
) -> Result:
    """gelu(a, approximate)·b, in one pass. a and b have one shape and dtype.

    >>> geglu([-1.0, 0.0, 2.0], [3.0, 3.0, 3.0])
    array([-0.47596576,  0.        ,  5.86349921])
    """
    return run(variant(_GEGLUS, approximate).forward, a, b, out)


@typed.gate_backward
def geglu_backward(
    grad: Operand,
    a: Operand,
    b: Operand,
    approximate: Approximation = "none",
    *,
    out: tuple[Out, Out] | None = None,
) -> Result:
    """(da, db) = (gelu_backward(grad·b, a), grad·gelu(a)), in one pass.

    >>> geglu_backward(1.0, [0.0, 2.0], [3.0, 3.0])
    (array([1.5      , 3.2556954]), array([0.        , 1.95449974]))
    """
    return run(variant(_GEGLUS, approximate).backward, grad, a, b, *split_out(out))


@typed.gate_forward
def reglu(a: Operand, b: Operand, *, out: Out = None) -> Result:
    """relu(a)·b, in one pass. a and b have one shape and dtype.

    >>> reglu([-1.0, 0.0, 2.0], [3.0, 3.0, 3.0])
    array([0., 0., 6.])
    """
    return run(_REGLU.forward, a, b, out)


@typed.gate_backward
def reglu_backward(
    grad: Operand, a: Operand, b: Operand, *, out: tuple[Out, Out] | None = None
) -> Result:
    """(da, db) = (relu_backward(grad·b, a), grad·relu(a)), in one pass. da is 0 at a = 0.

    >>> reglu_backward(1.0, [0.0, 2.0], [3.0, 3.0])
    (array([0., 3.]), array([0., 2.]))
    """
    return run(_REGLU.backward, grad, a, b, *split_out(out))


@typed.forward
def glu(x: Operand, axis: int = -1, *, out: Out = None) -> Result:
    """The first half of x along `axis`, times the sigmoid of the second half.

    >>> glu([1.0, 3.0, 0.0, 0.0])
    array([0.5, 1.5])
    """
    return run(_GLU.forward, x, axis, out)


@typed.backward
def glu_backward(grad: Operand, x: Operand, axis: int = -1, *, out: Out = None) -> Result:
    """The gradient of both halves, in x's shape. grad broadcasts to the shape of one.

    >>> glu_backward(1.0, [1.0, 3.0, 0.0, 0.0])
    array([0.5 , 0.5 , 0.25, 0.75])
    """
    return run(_GLU.backward, grad, x, axis, out)
