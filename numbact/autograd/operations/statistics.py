"""Products, running totals, moments and order statistics, as formulas in simpler operations."""

import math
from collections.abc import Callable

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from numbact.autograd.operations.composition import composed
from numbact.autograd.rules import as_array, cast, linear, refuse, widened
from numbact.autograd.trace import apply, implements, plain
from numbact.autograd.types import Like

Formula = Callable[..., Like]


def root(x: Like) -> Like:
    """The square root, with slope 0 at 0, as a norm or a standard deviation has."""
    return np.sqrt(np.where(x == 0, 0, x))


def _as_rows(a: Like, axis: Like) -> Like:
    """With these axes joined into one, the last."""
    axes = range(a.ndim) if axis is None else normalize_axis_tuple(axis, a.ndim)
    kept = [n for n in range(a.ndim) if n not in axes]
    length = math.prod(a.shape[n] for n in axes)
    return a.transpose([*kept, *axes]).reshape(*(a.shape[n] for n in kept), length)


def _without_nan(a: Like, filler: float) -> Like:
    return np.where(np.isnan(a), filler, a)


@composed(np.prod)
def _prod(a: Like, axis: Like = None, dtype: Like = None, **options: Like) -> Like:
    """Pairs are multiplied in turn, so a 0 among the factors needs no special case.

    Sorted by size, small factors meet large ones, and no partial product overflows needlessly.
    """
    rows = _as_rows(np.where(options.get("where", True), a, 1), axis)
    rows = np.take_along_axis(rows, np.argsort(abs(plain(rows))), -1)
    while (length := rows.shape[-1]) != 1:
        rest = rows[..., length // 2 * 2 :] if length else np.ones((*rows.shape[:-1], 1), a.dtype)
        pairs = rows[..., : length // 2] * rows[..., length // 2 : length // 2 * 2]
        rows = np.concatenate([pairs, rest], -1) if rest.size or not length else pairs
    return rows * options.get("initial", 1)


@implements(np.cumsum)
def cumsum(a: Like, axis: int | None = None, dtype: Like = None, out: object = None) -> Like:
    refuse("cumsum", out=out)
    a = a.ravel() if axis is None else a
    a, along = a if dtype is None else cast(a, dtype), normalize_axis_index(axis or 0, a.ndim)
    reverse = *[slice(None)] * along, slice(None, None, -1)
    # In float32 the error of a running total would grow with the length.
    rule = linear(lambda g, _: np.cumsum(g[reverse], along, np.float64)[reverse])
    return cast(apply(lambda x: np.cumsum(x, along), rule, widened(a)), a.dtype)


def scan(combine: Formula, a: Like, axis: int | None) -> Like:
    """A running result of an associative function, in log₂(n) steps over the whole array."""
    rows, shift = a.ravel() if axis is None else np.moveaxis(a, axis, 0), 1
    while shift < len(rows):
        rows = np.concatenate([rows[:shift], combine(rows[:-shift], rows[shift:])])
        shift *= 2
    return rows if axis is None else np.moveaxis(rows, 0, axis)


composed(np.cumprod)(lambda a, axis=None, dtype=None: scan(np.multiply, a, axis))


def _variance(
    a: Like,
    axis: Like = None,
    dtype: Like = None,
    ddof: float = 0,
    keepdims: bool = False,
    **options: Like,
) -> Like:
    is_used = np.broadcast_to(options.get("where", True), a.shape)
    count = is_used.sum(axis, keepdims=True).astype(a.dtype)

    def total(terms: Like) -> Like:
        return np.sum(terms, axis, keepdims=True)

    def used(terms: Like) -> Like:
        return np.where(is_used, terms, 0) if "where" in options else terms

    mean = options["mean"] if "mean" in options else total(used(a)) / count
    return total(used(a - mean) ** 2) / np.maximum(count - options.get("correction", ddof), 0)


def _skipping_nan(formula: Formula) -> Formula:
    def skipping(a: Like, *arguments: Like, where: Like = True, **options: Like) -> Like:
        return formula(a, *arguments, where=where & ~np.isnan(a), **options)

    return skipping


def _filling_nan(function: Formula, filler: float) -> Formula:
    return lambda a, *arguments, **options: function(_without_nan(a, filler), *arguments, **options)


def _deviation(*arguments: Like, **options: Like) -> Like:
    return root(_variance(*arguments, **options))


composed(np.var)(_variance)
composed(np.std)(_deviation)
composed(np.nanvar)(_skipping_nan(_variance))
composed(np.nanstd)(_skipping_nan(_deviation))
composed(np.nanmean)(_skipping_nan(np.mean))
composed(np.nansum)(_filling_nan(np.sum, 0))
composed(np.nanprod)(_filling_nan(np.prod, 1))
composed(np.nancumsum)(_filling_nan(np.cumsum, 0))
composed(np.nancumprod)(_filling_nan(np.cumprod, 1))
composed(np.nanmax)(_filling_nan(np.max, -np.inf))
composed(np.nanmin)(_filling_nan(np.min, np.inf))
composed(np.ptp)(lambda a, axis=None, keepdims=False: np.max(a, axis) - np.min(a, axis))


def _quantiles(scale: float, skips_nan: bool) -> Formula:
    def formula(
        a: Like, q: Like, axis: Like = None, method: str = "linear", **options: Like
    ) -> Like:
        refuse(
            "quantile",
            method=None if method == "linear" else method,
            weights=options.get("weights"),
        )
        rows = np.sort(_as_rows(as_array(a), axis))  # with any NaN last
        rows = rows if rows.shape[-1] else rows.sum(-1, keepdims=True)  # NumPy gives NaN
        missing = np.isnan(rows).sum(-1, keepdims=True)
        last = np.maximum(rows.shape[-1] - 1 - missing * skips_nan, 0)
        place = last * (np.ravel(q) / scale)
        below = np.floor(place).astype(int)
        low, high = (np.take_along_axis(rows, n, -1) for n in (below, np.minimum(below + 1, last)))
        result = low + (high - low) * (place - below)
        if skips_nan:
            return np.moveaxis(np.where(missing == rows.shape[-1], 0, result), -1, 0)
        return np.moveaxis(result * np.where(missing > 0, np.nan, 1), -1, 0)

    return formula


for _skips_nan, (_median, _quantile, _percentile) in enumerate(
    [(np.median, np.quantile, np.percentile), (np.nanmedian, np.nanquantile, np.nanpercentile)]
):
    _formula = composed(_quantile)(_quantiles(1, bool(_skips_nan)))
    composed(_percentile)(_quantiles(100, bool(_skips_nan)))
    composed(_median)(lambda a, axis=None, *, of=_formula, **options: of(a, 0.5, axis))


@composed(np.average)
def _average(
    a: Like, axis: Like = None, weights: Like = None, returned: bool = False, **_: Like
) -> Like:
    a = as_array(a)
    weights = np.ones(a.shape, a.dtype) if weights is None else as_array(weights)
    weights = cast(weights, np.result_type(a.dtype, weights.dtype))
    if weights.shape != a.shape:  # they run along the axes, in that order
        axes = normalize_axis_tuple(axis, a.ndim)
        lengths = [length if n in axes else 1 for n, length in enumerate(a.shape)]
        weights = np.broadcast_to(weights.transpose(np.argsort(axes)).reshape(lengths), a.shape)
    total = weights.sum(axis)
    mean = (a * weights).sum(axis) / total
    return (mean, total) if returned else mean


@composed(np.cov)
def _cov(
    m: Like,
    y: Like = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Like = None,
    fweights: Like = None,
    aweights: Like = None,
    dtype: Like = None,
) -> Like:
    def variables(x: Like, is_first: bool) -> Like:
        x = as_array(x)
        is_turned = not rowvar and x.ndim == 2 and (is_first or len(x) != 1)
        return x.T if is_turned else np.atleast_2d(x)

    rows = variables(m, True)
    rows = rows if y is None else np.concatenate([rows, variables(y, False)])
    ones = np.ones(rows.shape[1])
    often, trust = (ones if each is None else ones * each for each in (fweights, aweights))
    weights = often * trust
    total, ddof = weights.sum(), (not bias) if ddof is None else ddof
    centred = rows - (rows @ weights / total)[:, None]
    return (centred * weights) @ centred.T / (total - ddof * (weights * trust).sum() / total)


@composed(np.corrcoef)
def _corrcoef(x: Like, y: Like = None, rowvar: bool = True, dtype: Like = None) -> Like:
    covariance = _cov(x, y, rowvar)
    deviations = np.sqrt(np.diagonal(covariance))
    return covariance / deviations[:, None] / deviations
