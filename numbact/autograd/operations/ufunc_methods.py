"""`outer`, `reduce` and `accumulate` of ufuncs."""

from functools import partial

import numpy as np

from numbact.activations.softmax import logsumexp
from numbact.autograd.operations.composition import composed
from numbact.autograd.operations.derivatives import DERIVATIVES
from numbact.autograd.operations.statistics import scan
from numbact.autograd.rules import as_array, as_operand
from numbact.autograd.trace import implements
from numbact.autograd.types import Like

_REDUCTIONS = {
    np.add: np.sum,
    np.multiply: np.prod,
    np.maximum: np.max,
    np.minimum: np.min,
    np.logaddexp: logsumexp,
}


def _outer(ufunc: np.ufunc, a: Like, b: Like) -> Like:
    return ufunc(as_array(a)[..., *[None] * np.ndim(b)], as_operand(b))


def _reduce(function: Like, a: Like, axis: Like = 0, dtype: Like = None, **options: Like) -> Like:
    return function(a, axis, **options)


def _accumulate(ufunc: np.ufunc, a: Like, axis: int = 0, dtype: Like = None) -> Like:
    return np.cumsum(a, axis) if ufunc is np.add else scan(ufunc, a, axis)


for _ufunc in (each for each in DERIVATIVES if each.nin == 2):
    implements(_ufunc.outer)(partial(_outer, _ufunc))
for _ufunc, _function in _REDUCTIONS.items():
    composed(_ufunc.reduce)(partial(_reduce, _function))
    composed(_ufunc.accumulate)(partial(_accumulate, _ufunc))
