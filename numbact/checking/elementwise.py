"""Check one input of an elementwise function, at the user's points and at added probes."""

from contextlib import suppress

import numpy as np

from numbact.checking import pointwise
from numbact.checking.context import Context
from numbact.checking.points import Points, around_errors, inputs_at
from numbact.checking.precision import epsilon, largest, rounded, roundings, smallest
from numbact.checking.probes import find_kinks, probes
from numbact.checking.report import Finding
from numbact.checking.summary import Summary
from numbact.dtypes import format_for

_CHUNK, _ENOUGH_FAILURES = 1 << 14, 2000


def is_elementwise(context: Context, number: int) -> bool:
    """Whether each result depends on its own element of this input alone, wherever that is."""
    subject, y, dtype = context.subject, context.y, context.calling
    if subject.inputs[number].shape != y.shape or not y.size:
        return False
    rows = context.rng.integers(y.size, size=67)
    try:
        expected = subject.values(subject.inputs, dtype).flat[rows[::2]]
        inputs = inputs_at(subject, y.shape, rows)
        # Strangers in between show what the user's own values, all alike perhaps, would not.
        inputs[number] = inputs[number].astype(np.float64)
        inputs[number][..., 1::2] *= context.rng.uniform(0.3, 0.9, 33)
        inputs[number][..., 1::2] += 0.1 * (inputs[number][..., 1::2] == 0)
        got = subject.values(inputs, dtype).reshape(67)[::2]
    except Exception:
        return False
    return bool(np.allclose(got, expected, 8 * epsilon(context.precision), 0, equal_nan=True))


def check(context: Context, number: int) -> None:
    subject, gradient = context.subject, context.gradients[number]
    assert gradient is not None
    own = subject.inputs[number].astype(np.float64).ravel()
    first = Points(context, number, own, np.zeros(1, int)).values_in(context.calling)
    kinks = find_kinks(lambda at: first(np.zeros(at.size, int), at))
    if number == 0:
        kinks += [*context.kinks, *context.expected]
    added = probes(subject.dtype, kinks, context.rng)
    beside = np.zeros(added.size, int)  # the other inputs' first elements, as for the kinks
    if len(subject.inputs) > 1:
        added = np.tile(added, 2)
        beside = np.append(beside, context.rng.integers(own.size, size=beside.size))
    rows = np.concatenate([np.arange(own.size), beside])
    points = Points(context, number, np.concatenate([own, added]), rows)

    # The backward is not asked about probes outside the domain.
    extra = np.arange(own.size, points.x.size)
    extra = extra[np.isfinite(points.values_in(subject.dtype)(extra, added))]
    claimed = np.full(points.x.size, np.nan)
    claimed[: own.size], outside = (gradient / context.grad).ravel(), added.size - extra.size
    claimed[extra], is_answered = around_errors(
        lambda part: points.claimed(extra[part]), extra.size
    )
    if refused := int(np.sum(~is_answered)):
        context.note(Finding("probes", f"the backward raised on {refused} of the added probes"))

    judged, numbers, wrong = [], np.concatenate([np.arange(own.size), extra[is_answered]]), 0
    for chunk in np.array_split(numbers, -(-numbers.size // _CHUNK)):
        judged.append(points.judge(chunk, claimed[chunk]))
        if (wrong := wrong + np.sum(judged[-1].verdict == pointwise.WRONG)) > _ENOUGH_FAILURES:
            break
    Summary(context, number, judged).write(outside)
    if number == 0:
        _check_conventions(context)
    if not context.prefix:
        with suppress(Exception):  # a function may refuse what is not finite
            _check_non_finite(context, number)


def _check_conventions(context: Context) -> None:
    dtype, position = context.subject.dtype, context.subject.positions[0]
    for x, slope in context.expected.items():
        at = rounded([x], dtype)
        if at != rounded([x], format_for(dtype).compute):
            context.note(
                Finding("convention", f"{dtype} has no {x}, so no slope is required there")
            )
            continue
        # Enough copies to reach both the vector body of a loop and its tail.
        got = Points(context, 0, at.repeat(131), np.zeros(131, int)).claimed(np.arange(131))
        worst = float(got[np.argmax(np.abs(got - slope))])
        if not abs(worst - slope) <= roundings(dtype) * (
            epsilon(dtype) * abs(slope) + smallest(dtype)
        ):
            message = "the slope breaks the convention"
            context.fail(Finding("convention", message, position, None, x, worst, slope))


def _check_non_finite(context: Context, number: int) -> None:
    dtype, position = context.subject.dtype, context.subject.positions[number]
    x, all_five = np.array([np.nan, -np.inf, np.inf, -largest(dtype), largest(dtype)]), np.arange(5)
    points = Points(context, number, x, np.zeros(5, int))
    y, slope = points.values_in(dtype)(all_five, x), points.claimed(all_five)
    # In a·b the slope in b is a, and has no use for b.
    is_linear = len(context.subject.inputs) > 1 and np.allclose(slope, slope[0], 0.05, 0)
    for name, results in (("forward", y), ("backward", slope)):
        if not np.isnan(results[0]) and not (is_linear and results is slope):
            message = f"the {name} swallows NaN"
            context.doubt(
                Finding("swallowed-nan", message, position, None, np.nan, float(results[0]))
            )
        # Where the largest float gives NaN as well, that end is outside the domain.
        for end in np.flatnonzero(np.isnan(results[1:3]) & ~np.isnan(y[3:]))[:1]:
            message = f"the {name} is NaN"
            context.doubt(Finding("nan-at-infinity", message, position, None, float(x[1 + end])))
