"""Check one input of an elementwise function, at the user's points and at added probes."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

import numpy as np

from numbact.checking import pointwise
from numbact.checking.chunks import chunks
from numbact.checking.context import Context
from numbact.checking.points import Points, inputs_at
from numbact.checking.pointwise import Verdicts
from numbact.checking.precision import (
    epsilon,
    largest,
    rounded,
    rounding_budget,
    smallest,
    smallest_normal,
)
from numbact.checking.probes import beside, find_kinks, probes
from numbact.checking.refusals import Refusals
from numbact.checking.report import Finding
from numbact.checking.summary import Summary
from numbact.core.dtypes import format_for

_ENOUGH_FAILURES = 2000  # more wrong points than this would add time and no information
# The test for an elementwise function uses a prime number of points, which fits no usual shape.
_SAMPLE_SIZE = 67
_SHARES_OF_SCALAR_PROBES = 16
# Every other point is scaled by such a factor, which keeps its sign and so stays in most domains.
_DECOY_FACTORS = 0.3, 0.9
_DECOY_FOR_ZERO = 0.1  # no factor changes a 0
_SAME_RESULT = 8  # in eps: a loop's vector body and its scalar tail may round differently
_CONVENTION_COPIES = 131  # enough to reach both the vector body of a loop and its tail
_ORDINARY_POINT = 0.75  # inside most domains, as a contrast to the extreme points
# Slopes this close, relatively or in subnormals, count as one constant even in 16 bits.
_CONSTANT_RTOL, _CONSTANT_SUBNORMALS = 0.05, 4


def is_elementwise(context: Context, input_index: int) -> bool:
    """Whether each result depends only on the matching element of this input."""
    subject, y, dtype = context.subject, context.y, context.call_dtype
    if subject.inputs[input_index].shape != y.shape or subject.pair.has_fixed_shapes or not y.size:
        return False
    rows = context.rng.integers(y.size, size=_SAMPLE_SIZE)
    try:
        expected = subject.values(subject.inputs, dtype).flat[rows[::2]]
        inputs = inputs_at(subject, y.shape, rows)
        # Put decoy values between the user's. If the user's values are all alike, a dependence on
        # neighbours would not show without them.
        x = inputs[input_index].astype(np.float64)
        x[..., 1::2] *= context.rng.uniform(*_DECOY_FACTORS, _SAMPLE_SIZE // 2)
        x[..., 1::2] += _DECOY_FOR_ZERO * (x[..., 1::2] == 0)
        inputs[input_index] = subject.domains[input_index].held(x, inputs[input_index])
        got = subject.values(inputs, dtype).reshape(_SAMPLE_SIZE)[::2]
    except Exception:
        return False
    rtol = _SAME_RESULT * epsilon(context.precision)
    return bool(np.allclose(got, expected, rtol, 0, equal_nan=True))


def check(context: Context, input_index: int) -> None:
    summary = Summary(context, input_index)
    enough = 0 if context.subject.is_scalar_code else _ENOUGH_FAILURES
    try:
        for verdicts, first in chain(
            _user_verdicts(context, input_index), _probe_verdicts(summary)
        ):
            summary.add(verdicts, first)
            if summary.counts[pointwise.WRONG] > enough:
                break
    finally:  # what was found stands if the budget of calls runs out
        summary.write()
    if input_index == 0:
        _check_conventions(context)
    is_bounded = context.subject.domains[input_index].is_bounded
    if not context.prefix and context.options.probes and not is_bounded:
        with suppress(Exception):  # a function may refuse what is not finite
            _check_non_finite(context, input_index)


def _user_verdicts(context: Context, input_index: int) -> Iterator[tuple[Verdicts, int | None]]:
    """The verdicts at the user's points in chunks, each with the flat index of its first point."""
    x, gradient = context.subject.inputs[input_index], context.gradients[input_index]
    assert gradient is not None
    for part in chunks(x.size):
        context.calls.detail = f"{part.start / x.size:.0%}"
        rows = np.arange(part.start, part.stop)
        points = Points(context, input_index, x.flat[part].astype(np.float64), rows)
        yield (
            points.judge(gradient.flat[part] / context.grad.flat[part], is_user_data=True),
            part.start,
        )


def _probe_verdicts(summary: Summary) -> Iterator[tuple[Verdicts, int | None]]:
    context, input_index = summary.context, summary.input_index
    subject = context.subject
    first = Points(context, input_index, np.zeros(1), np.zeros(1, int)).values_in(
        context.call_dtype
    )
    declared = [*context.kinks, *context.expected] if input_index == 0 else []
    domain, dtype = subject.domains[input_index], subject.dtype
    x = beside(dtype, declared)
    x = x[domain.holds(x)]
    if context.options.probes:
        kinks = find_kinks(lambda at: first(np.zeros(at.size, int), at))
        x = np.union1d(x, probes(dtype, kinks, domain.inner(), context.rng))
    if subject.arguments.library.flushes_subnormals:
        x = x[(x == 0) | (abs(x) >= smallest_normal(format_for(dtype).compute))]
    context.calls.detail = "probes"
    rows = np.zeros(x.size, int)  # the other inputs' first elements, as for the kinks
    if len(subject.inputs) > 1:
        x, rows = np.tile(x, 2), np.append(rows, context.rng.integers(context.y.size, size=x.size))
    points = Points(context, input_index, x, rows)

    # The backward is not asked about probes outside the domain.
    inside = np.flatnonzero(np.isfinite(points.values_in(subject.dtype)(np.arange(x.size), x)))
    summary.counts[pointwise.OUTSIDE] += x.size - inside.size
    analytic, is_answered = Refusals(np.empty(0)).map(
        lambda part: points.analytic(inside[part]), x[inside], np.ones(inside.size, bool)
    )
    if refused := int(np.sum(~is_answered)):
        context.note(Finding("probes", f"the backward raised on {refused} of the added probes"))
    inside, analytic = inside[is_answered], analytic[is_answered]
    # A wrong point takes hundreds of calls of scalar code, so a sample of all sizes goes first.
    shares = _SHARES_OF_SCALAR_PROBES
    samples = [slice(n, None, shares) for n in range(min(shares, inside.size))]
    for part in samples if subject.is_scalar_code else chunks(inside.size):
        points = Points(context, input_index, x[inside[part]], rows[inside[part]])
        yield points.judge(analytic[part]), None


def _check_conventions(context: Context) -> None:
    """Check the slopes that `expect_slope` or a built-in's definition requires."""
    dtype = context.subject.dtype
    for x, slope in context.expected.items():
        at = rounded([x], dtype)
        if at != rounded([x], format_for(dtype).compute):
            context.note(
                Finding("convention", f"{dtype} has no {x}, so no slope is required there")
            )
            continue
        copies = Points(
            context, 0, at.repeat(_CONVENTION_COPIES), np.zeros(_CONVENTION_COPIES, int)
        )
        got = copies.analytic(np.arange(_CONVENTION_COPIES))
        worst = float(got[np.argmax(np.abs(got - slope))])
        slack = rounding_budget(dtype) * (epsilon(dtype) * abs(slope) + smallest(dtype))
        if not abs(worst - slope) <= slack + context.options.rtol * abs(slope):
            message = "the slope breaks the convention"
            context.fail(context.about(0, "convention", message, x, worst, slope))


def _check_non_finite(context: Context, input_index: int) -> None:
    """Note where the forward or the backward swallows a NaN, or gives NaN at an infinity."""
    dtype = context.subject.dtype
    x = np.array([np.nan, -np.inf, np.inf, -largest(dtype), largest(dtype), _ORDINARY_POINT])
    points, every = Points(context, input_index, x, np.zeros(x.size, int)), np.arange(x.size)
    y, slope = points.values_in(dtype)(every, x), points.analytic(every)
    has_others = len(context.subject.inputs) > 1
    # In a·b the slope with respect to b is a, so it need not pass on a NaN in b. Also, 0·inf is
    # correctly NaN.
    atol = _CONSTANT_SUBNORMALS * smallest(dtype)
    is_linear = has_others and np.allclose(slope, slope[0], _CONSTANT_RTOL, atol)
    is_times_zero = has_others and not y[3:].any()
    for name, results in (("forward", y), ("backward", slope)):
        if not np.isnan(results[0]) and not (is_linear and results is slope):
            message = f"the {name} swallows NaN"
            got = float(results[0])
            context.warn(context.about(input_index, "swallowed-nan", message, np.nan, got))
        # Where the largest float gives NaN as well, that end is outside the domain.
        for end in np.flatnonzero(np.isnan(results[1:3]) & ~np.isnan(y[3:5]) & (not is_times_zero))[
            :1
        ]:
            message = f"the {name} is NaN"
            context.warn(context.about(input_index, "nan-at-infinity", message, float(x[1 + end])))
