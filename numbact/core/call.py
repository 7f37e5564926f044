"""An operation with its arguments, as the caller gave them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from numbact.core.dtypes import Shape
from numbact.core.operation import Change, Operation, Options, Role


class Call(NamedTuple):
    operation: Operation
    operands: tuple[object, ...]
    options: Options
    outs: tuple[object, ...]  # for each result that can have one: an array, or None

    @classmethod
    def of(cls, operation: Operation, arguments: Sequence[object]) -> "Call":
        # The class's own `__new__` would take as long again.
        return tuple.__new__(cls, (operation, *operation.split((*arguments,))))

    @property
    def arguments(self) -> tuple[object, ...]:
        return self.operands + self.options + self.outs

    @property
    def has_out(self) -> bool:
        for out in self.outs:  # noqa: SIM110  (a generator would take several times as long)
            if out is not None:
                return True
        return False

    def named(self, *roles: Role) -> dict[str, object]:
        """The operands that have one of these roles, or by default all."""
        pairs = zip(self.operation.operands, self.operands, strict=True)
        return {each.name: value for each, value in pairs if not roles or each.role in roles}

    def with_operands(self, changes: Mapping[str, object]) -> "Call":
        return self._replace(operands=tuple({**self.named(), **changes}.values()))

    def named_options(self) -> dict[str, object]:
        return dict(zip(self.operation.options, self.options, strict=True))

    def with_options(self, **changes: object) -> "Call":
        return self._replace(options=tuple((self.named_options() | changes).values()))

    def change(self, shape: Shape) -> Change:
        return self.operation.change(shape, self.options)


def split_out(out: object) -> Sequence[object]:
    """The `out` of a function that has two results."""
    if out is None:
        return None, None
    if not isinstance(out, tuple | list) or len(out) != 2:
        got = type(out).__name__ + (f" of {len(out)}" if isinstance(out, tuple | list) else "")
        raise TypeError(f"out must be a pair of arrays, for da and db, or None; got {got}")
    return out
