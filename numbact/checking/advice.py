"""Suggest the option, or the change to the call, that would explain a failure."""

import math
from collections.abc import Sequence

import numpy as np

from numbact.checking import domains
from numbact.checking.context import Context
from numbact.checking.directions import Directions, Projection, single_entry
from numbact.checking.domains import Domain
from numbact.checking.mistakes import WANTS_OUTPUT
from numbact.checking.precision import epsilon
from numbact.core.dtypes import Array

# An approximate function's errors vary, and only some were seen. A larger one is rather a fault.
_RTOL_MARGIN, _LARGEST_RTOL = 10, 1e-2
# Another way to call the backward must come so near to a difference, and the usual way miss it so.
_FITS, _MISSES = 1e-3, 1e-2
_DIFFERENCE_STEP_POWER = 1 / 3


def for_wrong_slopes(
    context: Context, input_index: int, got: Array, expected: Array, x: Array | None = None
) -> str | None:
    """`x` has the points, if all of them are probes."""
    error = np.max(np.abs(got - expected) / np.abs(expected))
    if 0 < _RTOL_MARGIN * error <= _LARGEST_RTOL:
        rtol = 10.0 ** math.ceil(math.log10(_RTOL_MARGIN * error))
        return f"if func is approximate, as a solver is, rtol={rtol:.0e} allows this"
    if x is not None:
        return for_probes(context, input_index, x)
    return _for_the_call(context, input_index) if context.is_users_backward else None


def for_probes(context: Context, input_index: int, x: Array) -> str | None:
    """A domain with round ends, which holds the user's data and none of these probes."""
    (low, high), position = (
        context.extent(input_index),
        context.subject.places[input_index].position,
    )
    if ((x >= low) & (x <= high)).any() or math.isnan(low) or position is None:
        return None
    own = context.subject.domains[input_index]
    ends = max(_end(low, x[x < low]), own.low), min(-_end(-high, -x[x > high]), own.high)
    if not ends[0] < ends[1]:
        return None
    keyword = _spelled(context, input_index, Domain(*ends))
    return f"if func is not meant for such points, {keyword} leaves them out"


def _spelled(context: Context, input_index: int, domain: Domain) -> str:
    """The keyword with this domain for one input, and those that the others have."""

    def one(own: Domain) -> str:
        ends = (f"{e + 0:.15g}" if math.isfinite(e) else "None" for e in (own.low, own.high))
        plain = "'symmetric'" if own.is_symmetric else "None"
        return "({}, {})".format(*ends) if own.is_bounded else plain

    every = [*context.options.domains]
    every[context.subject.places[input_index].position or 0] = domain
    while every[-1] == Domain():
        every.pop()
    is_pair = len(every) == 1 and domain.is_bounded
    return f"domain={one(domain)}" if is_pair else f"domain=[{', '.join(map(one, every))}]"


def _end(lowest: float, below: Array) -> float:
    """The roundest number from which on `lowest` is inside, and none of the others is probed."""
    if not below.size:
        return -math.inf
    floor = float(below.max()) - domains.MARGIN / 2
    if floor < 0 <= lowest:
        return 0.0
    if (whole := math.floor(floor) + 1) <= lowest and whole - floor < domains.MARGIN:
        return whole  # the failures begin right at it
    floor = (floor + lowest) / 2  # other probes may fail somewhat nearer
    first = math.floor(math.log10(max(abs(floor), abs(lowest))))
    for power in range(first, first - 15, -1):
        if (end := (math.floor(floor / 10.0**power) + 1) * 10.0**power) <= lowest:
            return end
    return lowest


def for_symmetry(directions: Directions, entry: int) -> str | None:
    """Whether a wrong entry of a symmetric matrix is right when its mirror image moves with it."""
    x = directions.context.subject.inputs[directions.input_index]
    if not domains.is_symmetric(x):
        return None
    if (image := int(np.arange(x.size).reshape(x.shape).mT.flat[entry])) == entry:
        return None
    found = directions.compare([single_entry(entry), single_entry(image)])
    if abs((found.slopes.middle - found.analytic).sum()) > _FITS * abs(found.analytic).sum():
        return None
    keyword = _spelled(directions.context, directions.input_index, Domain(is_symmetric=True))
    return f"if the matrix must stay symmetric, use {keyword}"


def _for_the_call(context: Context, input_index: int) -> str | None:
    """Try the backward with other arguments, against one central difference."""
    subject, grad, y = context.subject, context.grad, context.y.astype(np.float64)
    x = subject.inputs[0].astype(np.float64)
    if input_index or x.shape != y.shape:
        return None
    move = epsilon(context.precision) ** _DIFFERENCE_STEP_POWER * x * context.rng.random(x.shape)
    projection, others = Projection(context, subject.inputs), subject.inputs[1:]
    change = (projection([x + move, *others]) - projection([x - move, *others])) / 2

    def miss(arguments: Sequence[Array]) -> float:
        try:
            terms = move * subject.gradients([*arguments, *others], context.call_dtype)[0]
        except Exception:
            return math.nan
        return float(abs(terms.sum() - change) / np.linalg.norm(terms))

    remedies = {
        f"the backward wants the output: {WANTS_OUTPUT.format('')}": (grad, y),
        "the backward wants grad last: wrap it, to take grad first": (x, grad),
    }
    if miss([grad, x]) < _MISSES:
        return None
    return next((remedy for remedy, own in remedies.items() if miss(own) < _FITS), None)
