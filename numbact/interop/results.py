"""What the adapters share."""

from collections.abc import Callable
from typing import Any

from numbact.core.call import Call
from numbact.core.dtypes import Array
from numbact.core.operation import Role

# An array of whichever library a container holds, or the container. None of them has static types.
Foreign = Any


def model_of(call: Call, kinds: tuple[type, ...]) -> Foreign | None:
    """The operand whose labels the results take, if there is one."""
    return next((each for each in call.named(Role.DATA).values() if isinstance(each, kinds)), None)


def places_of(wanted: Foreign, own: Foreign) -> Array | None:
    """Where each label of one pandas index is in another, or None unless each is there once."""
    if not own.is_unique:
        return None
    places: Array = own.get_indexer(wanted)
    return None if places.min(initial=0) < 0 else places


def wrapped(
    call: Call,
    results: Foreign,
    wrap: Callable[[Foreign], object],
    wrap_summed: Callable[[Foreign, object], object] = lambda total, _: total,
) -> object:
    """Each result as the caller's own out, or else wrapped. A summed one comes with its operand."""
    parts, operation = results if isinstance(results, tuple) else (results,), call.operation
    own = [wrap(part) if out is None else out for part, out in zip(parts, call.outs, strict=False)]
    summed = (call.operands[position] for position in operation.summed)
    own += map(wrap_summed, parts[operation.outs :], summed)
    return tuple(own) if isinstance(results, tuple) else own[0]
