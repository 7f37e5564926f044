"""Add a note for each input that is not checked, so that a pass is not taken to cover it."""

from collections.abc import Mapping, Sequence
from dataclasses import is_dataclass
from types import SimpleNamespace

from numbact.checking.context import Context
from numbact.checking.report import Finding
from numbact.checking.subject import is_differentiable


def check(context: Context, inputs: Sequence[object]) -> None:
    subject = context.subject
    for position, gradient in zip(subject.positions, context.gradients, strict=True):
        if gradient is None:
            context.note(Finding("unchecked", f"input {position} is taken as a constant", position))
    for position, value in enumerate(inputs):
        has_gradient = position in subject.given_gradients
        has_floats = any(map(_holds_floats, _members(value)))
        if position not in subject.positions and (has_gradient or has_floats):
            message = f"input {position} is not an array of floats, so its gradient is not checked"
            context.note(Finding("unchecked", message, position))
            context.report._is_blind |= has_gradient and has_floats


def _holds_floats(value: object) -> bool:
    return is_differentiable(value) or any(map(_holds_floats, _members(value)))


def _members(value: object) -> Sequence[object]:
    """The items in a container of parameters, or none if it is not a container."""
    if isinstance(value, Mapping):
        return list(value.values())
    if isinstance(value, SimpleNamespace):
        return list(vars(value).values())
    if is_dataclass(value):
        return [getattr(value, name, None) for name in value.__dataclass_fields__]
    return value if isinstance(value, list | tuple) else []
