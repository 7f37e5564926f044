"""Add a note for each input that is not checked, so that a pass is not taken to cover it."""

from collections.abc import Mapping, Sequence
from dataclasses import is_dataclass
from types import SimpleNamespace

from numbact.checking.context import Context
from numbact.checking.libraries.base import holds_floats
from numbact.checking.report import Finding


def check(context: Context) -> None:
    subject, arguments = context.subject, context.subject.arguments
    pairs = zip(subject.places, context.gradients, strict=True)
    checked, floats = (
        {place for place, gradient in pairs if gradient is not None},
        {*arguments.floats},
    )
    for place, value in arguments.leaves.items():
        if place in checked:
            continue
        message = f"{place} is not an array of floats, so its gradient is not checked"
        message = f"{place} is taken as a constant" if place in floats else message
        context.note(Finding("unchecked", message, place.position, path=place.path))
        # Floats inside an object that is no tree cannot be reached.
        is_claimed = place in subject.pair.given_gradients and place not in floats
        is_wanted = (argnums := arguments.options.argnums) is None or place.position in argnums
        context.report._is_blind |= is_claimed and is_wanted and _hides_floats(value)


def _hides_floats(value: object) -> bool:
    return any(holds_floats(each) or _hides_floats(each) for each in _members(value))


def _members(value: object) -> Sequence[object]:
    """The items in a container of parameters, or none if it is not a container."""
    if isinstance(value, Mapping):
        return list(value.values())
    if isinstance(value, SimpleNamespace):
        return list(vars(value).values())
    if is_dataclass(value):
        return [getattr(value, name, None) for name in value.__dataclass_fields__]
    return value if isinstance(value, list | tuple) else []
