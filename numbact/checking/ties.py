"""Check how a gradient is shared between entries that are tied, as for a maximum.

Alone, each of them is at a kink, where any share is right. Moved together they stay tied, the
function is smooth, and their shares must add up to its slope.
"""

from itertools import chain, islice

import numpy as np

from numbact.checking import differences
from numbact.checking.context import Context
from numbact.checking.differences import Lines
from numbact.checking.directions import Projection
from numbact.checking.precision import epsilon, rounded, roundings
from numbact.checking.tolerance import Backward
from numbact.dtypes import Array

# Entries are first moved by these shares of themselves, off any kink that is not between them.
_SHIFTS = (-0.02, -0.035)
_SUDDEN = 0.1  # a gradient that the least shake changes by this share is at a kink
_ALLOWED = 0.05  # a share that is counted twice, or not at all, is far more than this


def check(context: Context) -> None:
    numbers = [
        number for number, each in enumerate(context.gradients) if each is not None and each.size
    ]
    if not numbers or not context.y.size:
        return
    backwards = [Backward(context, number) for number in numbers]
    tied = [_entries_at_kinks(backward) for backward in backwards]
    if sum(entries.size for entries in tied) < 2:
        return
    if all(_is_off(backwards, tied, shift) for shift in _SHIFTS):
        number, entries = next((n, e) for n, e in zip(numbers, tied, strict=True) if e.size)
        message = "the shares of tied entries do not add up to the gradient"
        gradient = np.asarray(context.gradients[number]).ravel()
        context.fail(context.finding(number, "slope", message, entries, gradient[entries[0]]))


def _sizes(x: Array) -> Array:
    """Steps that keep equal entries equal, and opposite ones opposite. Zeros move upwards."""
    return np.where(x == 0, -1e-2, x)


def _entries_at_kinks(backward: Backward) -> Array:
    context, dtype = backward.context, backward.calling
    grad, usual = context.grad, backward(backward.arguments, dtype)
    is_sudden, seed = np.zeros(usual.size, bool), context.rng.integers(1 << 32)
    for way in (-1, 1):  # the same shake both ways, so that each of two tied entries wins once
        rng, share = np.random.default_rng(seed), way * max(1e-9, 4 * epsilon(backward.precision))

        def shake(x: Array, rng: np.random.Generator = rng, share: float = share) -> Array:
            return x + share * _sizes(x) * rng.uniform(-1, 1, x.shape)

        inputs = islice(backward.changed(backward.arguments, shake), 1, None)
        other = backward(chain([grad], inputs), dtype)
        is_sudden |= np.abs(other - usual) > _SUDDEN * np.abs(usual)
    return np.flatnonzero(is_sudden & np.isfinite(context.subject.inputs[backward.number]).ravel())


def _is_off(backwards: list[Backward], tied: list[Array], shift: float) -> bool:
    """Whether the claimed slope differs from the true one as the tied entries move together."""
    context, dtype = backwards[0].context, backwards[0].calling
    inputs = context.subject.inputs
    values = [inputs[b.number].flat[e].astype(float) for b, e in zip(backwards, tied, strict=True)]
    starts = [rounded(x + shift * _sizes(x), dtype) for x in values]

    def scaled(factor: float) -> list[Array]:
        moved = list(inputs)
        for backward, entries, start in zip(backwards, tied, starts, strict=True):
            moved[backward.number] = inputs[backward.number].astype(np.float64)
            moved[backward.number].flat[entries] = factor * start
        return moved

    terms = np.concatenate(
        [
            backward([context.grad, *scaled(1)], dtype)[entries] * start
            for backward, entries, start in zip(backwards, tied, starts, strict=True)
        ]
    )
    try:
        projection = Projection(context, scaled(1))
    except Exception:  # outside the domain
        return False
    noise = 2 * roundings(dtype) * epsilon(backwards[0].precision) * projection.magnitude
    claimed, slack = np.array([terms.sum()]), np.array([_ALLOWED * np.linalg.norm(terms) + noise])

    def along(_: Array, factors: Array) -> Array:
        return np.array([projection(scaled(factor)) for factor in factors])

    lines = Lines(np.ones(1), along, context.precision, projection.magnitude)
    slopes = differences.confirmed(lines, claimed, slack, 0, False)[0]
    return bool(slopes.distance(claimed)[0] > slack[0] and not slopes.is_kink[0])
