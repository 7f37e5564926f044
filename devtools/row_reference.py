"""The row functions from the textbook formulas, in a wider type. It shares no code with numbact."""

from unittest import SkipTest

import ml_dtypes
import numpy as np

# On Windows and on Apple's processors a long double is only a float64.
HAS_LONG_DOUBLE = np.finfo(np.longdouble).nmant > np.finfo(np.float64).nmant
NAMES = ["softmax", "softmin", "log_softmax", "logsumexp"]


def wider_than(dtype):
    """A type for a reference. A test that needs one is skipped where there is none."""
    if np.dtype(dtype).itemsize < 8:
        return np.float64
    if not HAS_LONG_DOUBLE:
        raise SkipTest("needs a long double that is wider than float64")
    return np.longdouble


def _total(terms, axis):
    """NumPy adds pairwise only along a contiguous last axis."""
    axes = tuple(range(terms.ndim)) if axis is None else tuple(np.atleast_1d(axis))
    moved = np.moveaxis(terms, axes, range(-len(axes), 0))
    rows = np.ascontiguousarray(moved).reshape(*moved.shape[: moved.ndim - len(axes)], -1)
    return np.expand_dims(rows.sum(-1), axes)


@np.errstate(all="ignore")
def exact(name, x, grad, axis, where):
    """(the result with x's axes, the size of its terms, in units of its own rounding)."""
    wide = wider_than(x.dtype)
    sign = -1 if name == "softmin" else 1
    x = np.where(where, sign * x.astype(np.float64).astype(wide), -np.inf)
    top = x.max(axis, keepdims=True)
    shifted = np.where(x == -np.inf, -np.inf, x - top)
    rest = _total(np.where(shifted == 0, 0, np.exp(shifted)), axis) + (
        _total(shifted == 0, axis) - 1
    )
    y, log = np.exp(shifted) / (1 + rest), np.log1p(rest)
    if grad is None:
        if name == "logsumexp":
            return top + log, abs(top) + log
        if name == "log_softmax":
            return np.where(where, shifted - log, -np.inf), log - shifted
        return np.where(where, y, 0), y
    where = np.broadcast_to(where, x.shape)
    grad = np.where(where, sign * np.asarray(grad).astype(np.float64).astype(wide), 0)
    if name == "logsumexp":
        result, size = grad * y, abs(grad) * y
    elif name == "log_softmax":
        result, size = grad - y * _total(grad, axis), abs(grad) + y * _total(abs(grad), axis)
    else:
        result = y * (grad - _total(grad * y, axis))
        size = y * (abs(grad) + _total(abs(grad) * y, axis))
    return np.where(where, result, 0), np.where(where, size, 0)


@np.errstate(all="ignore")
def unit(size, dtype):
    info = ml_dtypes.finfo(dtype)
    return np.ldexp(1.0, np.frexp(np.fmax(size, float(info.smallest_normal)))[1] - 1 - info.nmant)


@np.errstate(all="ignore")
def row_errors(name, got, x, grad=None, axis=-1, where=True):
    """In ULP of the compute type at the terms' size, beyond what the contract adds to 8.

    That is the last rounding of a 16-bit result, and |x − max| for softmax.
    """
    if grad is not None and name == "logsumexp" and np.ndim(grad) not in (0, x.ndim):
        grad = np.expand_dims(grad, axis)
    expected, size = exact(name, x, grad, axis, where)
    dtype, got = got.dtype, np.asarray(got).astype(np.float64).reshape(expected.shape)
    distance = abs(got - expected)
    if dtype.itemsize == 2:
        distance -= unit(np.fmax(abs(got), abs(expected)), dtype) / 2
    errors = distance / unit(size, np.float64 if dtype.itemsize == 8 else np.float32)
    if grad is None and name in ("softmax", "softmin"):
        errors -= np.where(size > 0, np.log(size.max(axis, keepdims=True)) - np.log(size), 0)
    return np.where(got == expected, 0, np.nan_to_num(errors, nan=np.inf))


def assert_row_accuracy(name, got, x, grad=None, axis=-1, where=True):
    assert row_errors(name, got, x, grad, axis, where).max(initial=0) <= 8
