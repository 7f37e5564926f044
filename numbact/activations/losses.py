"""Cross-entropy from logits, over classes and for yes or no."""

import numpy as np

from numbact.activations import cross_entropy_programs as programs
from numbact.activations import signatures as typed
from numbact.activations.sigmoids import logsigmoid, sigmoid
from numbact.activations.signatures import Operand, Out, Result
from numbact.activations.softmax import Dims, log_softmax
from numbact.core import operation
from numbact.core.class_losses import ClassLossOp
from numbact.core.composite import Rows
from numbact.core.definition import ElementLoss, RowFunction, register
from numbact.core.dtypes import Array
from numbact.core.losses import Reduction, reduction_code
from numbact.core.operands import namespace
from numbact.core.operation import Role
from numbact.core.parameters import FINITE, UP_TO_ONE, Parameter
from numbact.dispatch import run
from numbact.maths.exponential import scaled_decay
from numbact.maths.logarithm import scaled_log1p
from numbact.maths.primitives import (
    ONE,
    ZERO,
    Value,
    at_least,
    fma,
    mul,
    select,
    unless_zero,
)
from numbact.maths.subnormals import unscale, unscale_tail

_TARGET = operation.Operand("target", Role.TARGET)


def _weight(name: str, role: Role) -> operation.Operand:
    return operation.Operand(name, role, Parameter(name, FINITE, 1.0, neutral=1.0, is_learned=True))


def _times(factor: Array, value: Array) -> Array:
    """`unless_zero` as array code. Beside a finite value, the factor keeps its derivative."""
    product: Array = factor * np.where((factor == 0) & ~np.isfinite(value), 0, value)
    return product


def _cross_entropy(
    rows: Rows, x: Array, target: Array, weight: Array | None, label_smoothing: Array
) -> Array:
    (axis,), count = rows.axes, x.shape[rows.axes[0]]
    if target.dtype.kind in "iu":  # an ignored row's class is −1
        columns = namespace(target).arange(count).reshape(count, *[1] * (x.ndim - 1 - axis))
        is_used, target = target >= 0, (target == columns).astype(x.dtype)
    else:
        is_used = namespace(target).array(True)
    q = np.where(is_used, (1 - label_smoothing) * target + label_smoothing / count, 0)
    return -rows.sum(_times(q if weight is None else q * weight, log_softmax(x, axis)))


_CROSS_ENTROPY = register(
    RowFunction(
        "cross_entropy",
        "−Σ weight·target·log_softmax(x), where a class is a target of 1",
        kind=ClassLossOp,
        operands=(
            _TARGET,
            _weight("weight", Role.COLUMN),
            operation.Operand(
                "label_smoothing",
                Role.PARAMETER,
                Parameter("label_smoothing", UP_TO_ONE, neutral=0.0),
            ),
        ),
        takes=("axis", "dim", "ignore_index", "reduction"),
        program=programs.cross_entropy,
        array_code=_cross_entropy,
        reduces=True,
        example_target=lambda x: np.arange(x[..., 0].size).reshape(x.shape[:-1]) % x.shape[-1],
        unlike_torch="The classes lie along the last axis by default. With every row ignored the "
        "mean is 0.",
    )
)


def cross_entropy(
    x: Operand,
    target: Operand,
    axis: int = -1,
    *,
    dim: Dims = None,
    weight: Operand | None = None,
    ignore_index: int = -100,
    label_smoothing: Operand = 0.0,
    reduction: Reduction = "mean",
    out: Out = None,
) -> Result:
    """The cross-entropy of the logits x, whose classes lie along `axis`.

    `target` holds a class number for each row, or probabilities of x's shape. `weight` has a value
    for each class. Rows whose class is `ignore_index` take no part.

    >>> cross_entropy([[40.0, 0.0], [0.0, 0.0]], [0, 1], reduction="none")
    array([4.24835426e-18, 6.93147181e-01])
    """
    options = axis, dim, ignore_index, reduction_code(reduction)
    return run(_CROSS_ENTROPY.forward, x, target, weight, label_smoothing, *options, out)


@typed.backward
def cross_entropy_backward(
    grad: Operand,
    x: Operand,
    target: Operand,
    axis: int = -1,
    *,
    dim: Dims = None,
    weight: Operand | None = None,
    ignore_index: int = -100,
    label_smoothing: Operand = 0.0,
    reduction: Reduction = "mean",
    out: Out = None,
) -> Result:
    """The gradient of the logits. With `out=x` it takes their place, and needs no other memory.

    >>> cross_entropy_backward(1.0, [[0.0, 0.0], [0.0, 0.0]], [0, -100])
    array([[-0.5,  0.5],
           [ 0. ,  0. ]])
    """
    options = axis, dim, ignore_index, reduction_code(reduction)
    return run(_CROSS_ENTROPY.backward, grad, x, target, weight, label_smoothing, *options, out)


def _binary(x: Value, target: Value, weight: Value, pos_weight: Value) -> Value:
    """Each outcome's share times its softplus. Both terms have one sign, so neither cancels."""
    log = unscale_tail(scaled_log1p(scaled_decay(abs(x))))
    of_yes = unless_zero(mul(pos_weight, target), at_least(-x, ZERO) + log)
    return unless_zero(weight, of_yes + unless_zero(ONE - target, at_least(x, ZERO) + log))


def _binary_backward(
    grad: Value, x: Value, target: Value, weight: Value, pos_weight: Value
) -> Value:
    decay = unscale(scaled_decay(abs(x)))
    yes, no = select(x < ZERO, decay, ONE), select(x < ZERO, ONE, decay)
    slope = fma(ONE - target, yes, -mul(mul(pos_weight, target), no)) / (ONE + decay)
    return unless_zero(weight, mul(grad, slope))


def _binary_array_code(
    rows: Rows, x: Array, target: Array, weight: Array | None, pos_weight: Array | None
) -> Array:
    """In terms of |x|, so that neither the slope nor the derivative by the target cancels."""
    yes = target if pos_weight is None else pos_weight * target
    size = np.where(x < 0, -x, x)
    share = np.where(x < 0, yes, 1 - target)
    loss = _times(share * np.where(np.isnan(x), x, 1), size)  # a share of 0 must not hide a NaN
    loss = loss - logsigmoid(size) * (1 if pos_weight is None else (1 - target) + yes)
    return loss if weight is None else _times(weight, loss)


def _binary_gradients(
    grad: Array, x: Array, target: Array, weight: Array, pos_weight: Array
) -> list[Array]:
    yes, no = -logsigmoid(x), -logsigmoid(-x)
    loss = _times(pos_weight * target, yes) + _times(1 - target, no)
    linear = np.where(x < 0, _times(pos_weight, -x), -x)
    by_target = _times(weight, linear - (pos_weight - 1) * logsigmoid(np.where(x < 0, -x, x)))
    by_x = _times(weight, (1 - target) * sigmoid(x) - pos_weight * target * sigmoid(-x))
    return [grad * each for each in (by_x, by_target, loss, _times(weight * target, yes))]


_BINARY = register(
    ElementLoss(
        "binary_cross_entropy_with_logits",
        "−weight·(pos_weight·target·log σ(x) + (1 − target)·log σ(−x))",
        operands=(
            _TARGET,
            _weight("weight", Role.PARAMETER),
            _weight("pos_weight", Role.PARAMETER),
        ),
        value=_binary,
        backward_value=_binary_backward,
        array_code=_binary_array_code,
        gradients=_binary_gradients,
        example_target=lambda x: (np.arange(x.size).reshape(x.shape) % 3 / 2).astype(x.dtype),
        unlike_torch="An infinite logit gives the limit. `target` may broadcast.",
    )
)


def binary_cross_entropy_with_logits(
    x: Operand,
    target: Operand,
    *,
    weight: Operand | None = None,
    pos_weight: Operand | None = None,
    reduction: Reduction = "mean",
    out: Out = None,
) -> Result:
    """The cross-entropy of σ(x) for a `target` from 0 to 1. `pos_weight` weighs the term of 1.

    >>> binary_cross_entropy_with_logits([40.0, 0.0], [1.0, 0.0], reduction="none")
    array([4.24835426e-18, 6.93147181e-01])
    """
    return run(_BINARY.forward, x, target, weight, pos_weight, reduction_code(reduction), out)


@typed.backward
def binary_cross_entropy_with_logits_backward(
    grad: Operand,
    x: Operand,
    target: Operand,
    *,
    weight: Operand | None = None,
    pos_weight: Operand | None = None,
    reduction: Reduction = "mean",
    out: Out = None,
) -> Result:
    """The gradient of the logits: without weights, grad·(σ(x) − target), over the count for a mean.

    >>> binary_cross_entropy_with_logits_backward(1.0, [0.0, 0.0], [1.0, 0.0])
    array([-0.25,  0.25])
    """
    return run(
        _BINARY.backward, grad, x, target, weight, pos_weight, reduction_code(reduction), out
    )
