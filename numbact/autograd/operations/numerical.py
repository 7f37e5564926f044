"""Differences, integrals, interpolation and piecewise functions, as formulas."""

import numpy as np

from numbact.activations.clamps import clamp
from numbact.autograd.operations.composition import composed
from numbact.autograd.operations.creation import filled
from numbact.autograd.rules import as_array, cast, refuse
from numbact.autograd.trace import implements, plain
from numbact.autograd.types import Like


@composed(np.clip)
def _clip(a: Like, a_min: Like = None, a_max: Like = None, **options: Like) -> Like:
    """It has the slopes of `clamp`."""
    bounds = options.get("min", a_min), options.get("max", a_max)
    given = [plain(each) for each in (a, *bounds) if each is not None]
    dtype = np.result_type(*(v if np.isscalar(v) else as_array(v) for v in given), 0.0)
    shape = np.broadcast_shapes(*map(np.shape, given))
    return clamp(np.broadcast_to(cast(as_array(a), dtype), shape), *bounds)


@implements(np.nan_to_num)
def nan_to_num(x: Like, copy: bool = True, *arguments: Like, **options: Like) -> Like:
    refuse("nan_to_num", copy=None if copy else copy)
    return np.where(np.isfinite(x), x, np.nan_to_num(plain(x), True, *arguments, **options))[()]


@implements(np.full_like)
def full_like(a: Like, fill_value: Like, *arguments: Like, **options: Like) -> Like:
    result = np.full_like(plain(a), plain(fill_value), *arguments, **options)
    return result if result.dtype.kind in "iub" else filled(result, fill_value)


@composed(np.sinc)
def _sinc(x: Like) -> Like:
    """Near 0 the quotient's derivatives cancel, so there it is a series."""
    is_near, angle = abs(x) < 0.25, np.pi * x
    near, far, series = np.where(is_near, angle, 0) ** 2, np.where(is_near, 1, angle), 1.0
    for n in range(20, 0, -2):
        series = 1 - near / (n * (n + 1)) * series
    return np.where(is_near, series, np.sin(far) / far)


@composed(np.polyval)
def _polyval(p: Like, x: Like) -> Like:
    total = np.zeros(np.shape(x), np.float32)
    for coefficient in as_array(p):
        total = total * as_array(x) + coefficient
    return total


@composed(np.interp)
def _interp(
    x: Like, xp: Like, fp: Like, left: Like = None, right: Like = None, period: Like = None
) -> Like:
    """At a knot it has the slope of the piece to the right, if there is one."""
    x, xp, fp = (cast(as_array(each), np.float64) for each in (x, xp, fp))
    if period is not None:
        x, xp = x % abs(period), xp % abs(period)
        xp, fp = xp[order := np.argsort(xp)], fp[order]
        xp = np.concatenate([xp[-1:] - abs(period), xp, xp[:1] + abs(period)])
        fp = np.concatenate([fp[-1:], fp, fp[:1]])
    high = np.minimum(np.maximum(np.searchsorted(xp, x, "right"), 1), len(xp) - 1)
    low = np.maximum(high - 1, 0)
    width = xp[high] - xp[low]
    share = np.where(width == 0, 1, (x - xp[low]) / width)
    inside = fp[low] + (fp[high] - fp[low]) * share
    inside = np.where(x > xp[-1], fp[-1] if right is None else right, inside)
    return np.where(x < xp[0], fp[0] if left is None else left, inside)


@composed(np.diff)
def _diff(a: Like, n: int = 1, axis: int = -1, prepend: Like = None, append: Like = None) -> Like:
    a = as_array(a)
    edge = [*a.shape]
    edge[axis] = 1
    parts = [as_array(each) for each in (prepend, a, append) if each is not None]
    whole = np.concatenate([p if p.ndim else np.broadcast_to(p, edge) for p in parts], axis)
    rows = np.moveaxis(whole if n else a, axis, 0)
    for _ in range(n):
        rows = rows[1:] - rows[:-1]
    return np.moveaxis(rows, 0, axis)


@composed(np.trapezoid)
def _trapezoid(y: Like, x: Like = None, dx: Like = 1.0, axis: int = -1) -> Like:
    rows = np.moveaxis(as_array(y), axis, -1)
    if x is not None:
        dx = np.diff(x if np.ndim(x) == 1 else np.moveaxis(as_array(x), axis, -1))
    elif np.ndim(dx):
        dx = np.moveaxis(as_array(dx)[*[None] * (rows.ndim - np.ndim(dx))], axis, -1)
    return (dx * (rows[..., 1:] + rows[..., :-1])).sum(-1) / 2


@composed(np.trace)
def _trace(a: Like, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Like = None) -> Like:
    return np.diagonal(a, offset, axis1, axis2).sum(-1)


composed(np.linalg.trace)(lambda x, offset=0, dtype=None: _trace(x, offset, -2, -1))


@composed(np.linspace)
def _linspace(
    start: Like, stop: Like, num: int = 50, endpoint: bool = True, axis: int = 0, dtype: Like = None
) -> Like:
    start, span = as_array(start), as_array(stop) - as_array(start)
    return np.moveaxis(start + np.multiply.outer(np.linspace(0, 1, num, endpoint), span), 0, axis)
