"""The nearest point of the simplex: max(x − τ, 0), for the τ that makes it sum to 1.

τ is found by Michelot's iteration. It starts below the true one, and each run sets it as if the
entries above it were the whole support. That raises it, until the support stops shrinking.
"""

import math

import numpy as np

from numbact.activations import signatures as typed
from numbact.activations.signatures import Operand, Out, Result
from numbact.activations.softmax import Axes, Dims
from numbact.core.composite import Rows
from numbact.core.definition import RowFunction, register
from numbact.core.dtypes import Array
from numbact.core.operation import WHERE
from numbact.core.row_program import Formula, Pass, RowProgram, Scope, Statistics, max_of, sum_of
from numbact.core.rows import Variant
from numbact.dispatch import run
from numbact.maths.primitives import NAN, ONE, ZERO, Value, at_least, constant, select, two_sum

_START = {"tau": -1, "tau_lo": 0, "base": -1, "last_count": math.inf}
# A number that is added to this and taken away again is left a multiple of ⅛.
_ROUNDER = (2.0**20, 2.0**49)


def _start(at: Scope) -> Statistics:
    return {name: constant(at.max_x, value) for name, value in _START.items()}


def _raised(at: Scope) -> Statistics:
    """τ is tau + tau_lo, because many entries may lie above it by less than one ULP of it.

    The total is measured from `base`, which is within ⅛/count of τ and has few digits. So where
    the entries have few digits too, nothing is rounded, and one that equals τ gives exactly 0.
    """
    has_shrunk, is_open = at.count < at.last_count, at.last_count >= ZERO
    tau, tau_lo = two_sum(at.base, (at.total - ONE) / at.count)
    rounder = constant(tau, _ROUNDER) / at.count
    return {
        "base": (tau + rounder) - rounder,
        "tau": select(is_open, tau, at.tau),
        "tau_lo": select(is_open, tau_lo, at.tau_lo),
        "last_count": select(has_shrunk, at.count, -ONE),  # −1 marks a row that is finished
        "again": select(has_shrunk, ONE, ZERO),
    }


def _in_support(at: Scope, value: Value) -> Value:
    """A NaN counts, so that it reaches τ."""
    return select(at.excess <= ZERO, ZERO, value)


def _mean_grad(at: Scope) -> Statistics:
    return {"mean_g": select(at.tau == at.tau, at.sum_g / at.count, NAN)}


_COUNT = sum_of(lambda at: _in_support(at, constant(at.excess, 1)))
_FIND_TAU = (
    Pass(
        {"max_x": max_of(lambda at: at.x)},
        _start,
        saves=("max_x",),
    ),
    Pass(
        {"total": sum_of(lambda at: _in_support(at, at.shifted - at.base)), "count": _COUNT},
        _raised,
        saves=("tau", "tau_lo"),
        repeats=True,
    ),
)
_FORMULAS: dict[str, Formula] = {
    "shifted": lambda at: at.x - at.max_x,
    "excess": lambda at: (at.shifted - at.tau) - at.tau_lo,
    "y": lambda at: at_least(at.excess, ZERO),
    "dx": lambda at: _in_support(at, at.grad - at.mean_g),
}


def _program(variant: Variant) -> RowProgram:
    if not variant.is_backward:
        return RowProgram("sparsemax", _FIND_TAU, _FORMULAS)
    sums = {"sum_g": sum_of(lambda at: _in_support(at, at.grad)), "count": _COUNT}
    return RowProgram("sparsemax_backward", (*_FIND_TAU, Pass(sums, _mean_grad)), _FORMULAS)


def _sparsemax(rows: Rows, x: Array, where: Array | None) -> Array:
    """With the support fixed, it is linear."""
    y = sparsemax(rows.constant(x), rows.axes, where=where)
    in_support = y != 0
    count = np.maximum(in_support.sum(rows.axes, keepdims=True), 1).astype(x.dtype)
    linear = np.where(in_support, x - (rows.sum(np.where(in_support, x, 0)) - 1) / count, 0)
    return linear * np.where(np.isnan(y), y, 1)


_SPARSEMAX = register(
    RowFunction(
        "sparsemax",
        "the nearest point of the simplex",
        operands=(WHERE,),
        program=_program,
        array_code=_sparsemax,
        slope_at_kinks="an entry that is just 0 gets 0",
        unlike_torch="PyTorch has none.",
    )
)


@typed.forward
def sparsemax(
    x: Operand,
    axis: Axes = -1,
    *,
    dim: Dims = None,
    where: Operand | None = None,
    out: Out = None,
) -> Result:
    """The probabilities that are nearest to x along `axis`. Many are exactly 0.

    Entries where `where` is false take no part, and give 0.

    >>> sparsemax([1.0, 0.5, -1.0])
    array([0.75, 0.25, 0.  ])
    """
    return run(_SPARSEMAX.forward, x, where, axis, dim, out)


@typed.backward
def sparsemax_backward(
    grad: Operand,
    x: Operand,
    axis: Axes = -1,
    *,
    dim: Dims = None,
    where: Operand | None = None,
    out: Out = None,
) -> Result:
    """grad less its mean over the entries whose result is above 0. The others get 0.

    >>> sparsemax_backward([1.0, 0.0, 5.0], [1.0, 0.5, -1.0])
    array([ 0.5, -0.5,  0. ])
    """
    return run(_SPARSEMAX.backward, grad, x, where, axis, dim, out)
