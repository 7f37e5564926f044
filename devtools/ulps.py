"""Errors in units in the last place, and the inputs to measure them on."""

import ml_dtypes
import numpy as np

from devtools.reference import REFERENCES, exactly, mp, mpf

BOUND_16_BIT = 0.51


def compute_type(dtype):
    return np.float64 if np.dtype(dtype) == np.float64 else np.float32


def widened(array):
    with np.errstate(all="ignore"):
        return np.asarray(array).astype(np.float64)


def finite(x):
    return x[np.isfinite(widened(x))]


def every_value(dtype):
    return np.arange(1 << 16, dtype=np.uint16).view(dtype)


def sample(dtype, per_binade, dense, seed=0):
    """Finite values: some in every binade, and many where the functions bend or fade out."""
    rng, info = np.random.default_rng(seed), np.finfo(dtype)
    exponents = np.repeat(np.arange(info.minexp - info.nmant, info.maxexp), per_binade)
    sizes = np.ldexp(rng.uniform(1, 1.999, exponents.size), exponents)
    reaches = (1, 4, 16, 40, 115 if dtype == np.float32 else 760)
    spread = [rng.uniform(0, reach, dense // len(reaches)) for reach in reaches]
    for centre in (0.5, 1):  # where logit is 0, and where it ends
        spread.append(centre + rng.choice([-1, 1], 200) * 2 ** rng.uniform(-info.nmant, -1, 200))
    joins = np.array([0, 0.5, 1, 1.5, 2, 3, 6, info.tiny, info.max], dtype)
    with np.errstate(all="ignore"):
        edges = [joins, np.nextafter(joins, dtype(0)), np.nextafter(joins, info.max)]
        sizes = np.concatenate([sizes, *spread, *edges]).astype(dtype)
    return np.concatenate([sizes, -sizes])


def exact_results(label, is_slope, x, parameters):
    reference = REFERENCES[label]
    function = reference.slope if is_slope else reference.value
    rounded = exactly(parameters, compute_type(x.dtype))
    return results_of(lambda point: function(point, *rounded), x)


def results_of(function, x):
    """The true results, as (head + tail)·2^exponent in three arrays, with |head| in [0.5, 1]."""
    parts = []
    for point in widened(x).tolist():
        result = mpf(function(mpf(point)))
        if not mp.isfinite(result):
            parts.append((float(result), 0, 0))
            continue
        fraction, exponent = mp.frexp(result)
        head = float(fraction)
        parts.append((head, float(fraction - head), exponent))
    head, tail, exponent = np.array(parts).T
    return head, tail, np.clip(exponent, -9999, 9999).astype(int)


def is_near_a_zero(label, is_slope, x):
    """Whether the unit is that of at least ¼, as the result crosses zero at no float."""
    if is_slope:
        return REFERENCES[label].slope_crosses_zero & (x >= -3) & (x <= 0)
    return REFERENCES[label].value_crosses_zero & (x > 0) & (x <= 2)


def errors(label, is_slope, x, got, exact):
    """|got − exact| in ULP of got's dtype at the exact result. A wrong NaN is inf."""
    info, (head, tail, exponent) = ml_dtypes.finfo(got.dtype), exact
    binade = np.where(head == 0, info.minexp, np.maximum(exponent - 1, info.minexp))
    binade = np.where(is_near_a_zero(label, is_slope, widened(x)), np.maximum(binade, -2), binade)
    unit = np.minimum(binade, info.maxexp - 1) - info.nmant
    with np.errstate(all="ignore"):
        got = widened(got)
        head, tail = np.ldexp(head, exponent - unit), np.ldexp(tail, exponent - unit)
        # Infinity counts as the float after the largest, and stands for all that lies beyond.
        ceiling = np.ldexp(1.0, info.maxexp - unit)
        steps = np.where(np.isinf(got), np.sign(got) * ceiling, np.ldexp(got, -unit))
        error = np.abs(steps - head - tail)
        error[np.isinf(got) & (np.sign(got) * head >= ceiling)] = 0
    error[np.isnan(got) & np.isnan(head)] = 0
    return np.where(np.isnan(error), np.inf, error)


def bound(label, is_slope, dtype):
    if (size := np.dtype(dtype).itemsize) == 2:
        return BOUND_16_BIT
    # float64 is searched and not swept, so its slopes keep a margin.
    return REFERENCES[label].bounds[is_slope] + (is_slope and size == 8)
