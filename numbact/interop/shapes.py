"""How a request's operands and results lie along x's axes."""

from typing import Any, NamedTuple

from numbact.core.dtypes import Shape
from numbact.dispatch.gated import GatedRequest, SplitRequest, half_of
from numbact.dispatch.rows import RowRequest


def input_names(request: Any) -> tuple[str, ...]:
    """The operands whose labels the results take. A parameter may be called a or b too."""
    return ("a", "b") if isinstance(request, GatedRequest) else ("x",)


def is_where(request: Any, name: str) -> bool:
    """Whether this operand is a row function's mask, and not a parameter of that name."""
    return name == "where" and isinstance(request, RowRequest)


class Change(NamedTuple):
    """From x to the forward's result, whose shape is also grad's."""

    summed: Shape = ()  # axes that are left with one element
    dropped: Shape = ()  # those of them that are gone
    halved: Shape = ()  # axes of which the first half is left


def change_of(request: Any, x: Any) -> Change:
    if isinstance(request, SplitRequest):
        return Change(halved=half_of(x, request.axis)[:1])
    if isinstance(request, RowRequest) and request.function.forward.reduces:
        return Change(axes := request.axes(x.ndim), request.dropped(axes))
    return Change()


def places_of(wanted: Any, own: Any) -> Any:
    """Where each label of one pandas index is in another, or None unless each is there once."""
    if not own.is_unique:
        return None
    places = own.get_indexer(wanted)
    return None if places.min(initial=0) < 0 else places


def has_partial(request: Any) -> bool:
    """Whether the second result is a parameter's gradient."""
    return getattr(request, "partial_shape", None) is not None


def each_result(request: Any, results: Any, wrap: Any) -> Any:
    """`wrap` on those of the results that lie along x's axes."""
    if not isinstance(results, tuple):
        return wrap(results)
    return wrap(results[0]), results[1] if has_partial(request) else wrap(results[1])
