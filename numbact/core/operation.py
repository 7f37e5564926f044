"""What every kind of operation says of its operands and results.

The checks, the containers, the tape and `@njit` go by this description, and test no names.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from enum import Enum, auto
from functools import cached_property
from operator import itemgetter
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from numbact.core.dtypes import BOOLEAN, Array, DType, Format, Shape
from numbact.core.operands import Shaped, as_array, check_broadcast, format_of, real_array
from numbact.core.parameters import Parameter
from numbact.core.views import Input, View

if TYPE_CHECKING:
    from numbact.core.target import Target

Options = tuple[object, ...]  # as the caller gave them, so not yet checked


class Role(Enum):
    DATA = auto()  # all have one shape and dtype; the first is called x here, whatever its name
    GRAD = auto()  # broadcasts to the forward's result
    PARAMETER = auto()  # broadcasts to x, and meets a rule
    COLUMN = auto()  # has the shape of a row, or is a number or None
    TARGET = auto()  # of a loss
    SAVED = auto()  # what the forward has kept for the tape, or None
    MASK = auto()  # booleans that broadcast to x, or None
    # Of a fused function: arrays that broadcast against each other, numbers, or selectors.
    FREE = auto()
    UNIFORM = auto()  # has no axes, so a kernel reads it once, before its loop


_OPTIONAL = Role.MASK, Role.COLUMN, Role.SAVED
# Arguments of these types select a version of a fused function.
SELECTORS = str, bool, type(None)


class Operand(NamedTuple):
    name: str
    role: Role
    parameter: Parameter | None = None
    fmt: Format | None = None  # in which a kernel takes it, where that does not follow from x's

    def is_left_out(self, value: object) -> bool:
        """Whether `value` is None, and that is allowed here."""
        return value is None and (
            self.role in _OPTIONAL
            or (self.parameter is not None and self.parameter.if_none is not None)
        )

    def keeps(self, value: object) -> bool:
        """Whether `value` is taken as it is. Python's numbers widen no dtype, as arrays would."""
        return self.role is Role.FREE and type(value) in (float, int, *SELECTORS)

    def on_host(self, value: object) -> Array | None:
        """`value` as a plain array, or None if it is left out."""
        if self.is_left_out(value):
            return None
        is_other = isinstance(value, np.matrix | np.dtype | str) or callable(value)
        if self.role is Role.FREE and is_other:
            raise TypeError(
                f"{self.name} must be an array, a number, a plain string, a boolean or None; "
                f"got {type(value).__name__}"
            )
        return (as_array if self.role is Role.MASK else real_array)(self.name, value)

    def read_as(self, fmt: Format, dtype: DType) -> Format:
        """The format in which a kernel takes an array of `dtype`, beside an x of `fmt`."""
        is_like_x = dtype == fmt.dtype and self.role in (Role.GRAD, Role.COLUMN, Role.TARGET)
        is_kept = self.role is Role.DATA or is_like_x
        return self.fmt or (fmt if is_kept else fmt.computing)


X, GRAD = Operand("x", Role.DATA), Operand("grad", Role.GRAD)
WHERE = Operand("where", Role.MASK, fmt=BOOLEAN)


class Change(NamedTuple):
    """From x's axes to those of the forward's result."""

    reduced: Shape = ()  # axes that are left with one element
    dropped: Shape = ()  # those of them that are gone
    halved: Shape = ()  # axes of which the first half is left

    def of(self, shape: Shape) -> Shape:
        return tuple(
            1 if axis in self.reduced else length // 2 if axis in self.halved else length
            for axis, length in enumerate(shape)
            if axis not in self.dropped
        )


@dataclass(frozen=True, eq=False)
class Operation:
    """A public function's forward or backward. Its arguments are (*operands, *options, *outs)."""

    name: str  # of the public forward, for messages
    label: str  # unique, and fit to be part of a symbol
    operands: tuple[Operand, ...]
    _: KW_ONLY
    # An object and its attribute that give this operation. Plans and kernels are found by identity,
    # so another process must unpickle its own.
    origin: tuple[object, str] | None = None
    options: tuple[str, ...] = ()
    # The results that `out` can receive. A backward's have x's shape.
    outs: int = 1
    # Further results: the gradients of the operands at these positions, summed to their shapes.
    summed: tuple[int, ...] = ()
    empty_result: float = 0.0  # of a sum over no elements

    def __reduce__(self) -> tuple[object, ...]:
        return getattr, self.origin

    def positions(self, *roles: Role) -> list[int]:
        return [position for position, each in enumerate(self.operands) if each.role in roles]

    @cached_property
    def inputs(self) -> list[int]:
        """The positions of x and its like."""
        return self.positions(Role.DATA)

    @cached_property
    def lead(self) -> int:
        """The position of x."""
        return self.inputs[0]

    @cached_property
    def split(self) -> Callable[[tuple[object, ...]], tuple[tuple[object, ...], ...]]:
        """From the arguments to (the operands, the options, the outs)."""
        first, last = len(self.operands), len(self.operands) + len(self.options)
        return itemgetter(slice(first), slice(first, last), slice(last, None))

    @cached_property
    def no_outs(self) -> tuple[None, ...]:
        return (None,) * self.outs

    @cached_property
    def is_backward(self) -> bool:
        return bool(self.positions(Role.GRAD))

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        """They are the last operands."""
        return tuple(each.parameter for each in self.operands if each.parameter)

    @property
    def owners(self) -> dict[int, int]:
        """For each result that is summed to an operand's shape, the position of that operand."""
        return dict(enumerate(self.summed, self.outs))

    @property
    def is_elementwise(self) -> bool:
        """Whether arrays of one shape give results of that shape, element by element."""
        return False

    @cached_property
    def argument_kinds(self) -> bytes:
        """A letter for each argument, for compiled code to read; then E if it is elementwise."""
        operands = ["p" if each.parameter else "a" for each in self.operands]
        letters = *operands, "k" * len(self.options), "o" * self.outs, "E" * self.is_elementwise
        return "".join(letters).encode()

    @property
    def out_names(self) -> list[str]:
        return ["out"] if self.outs == 1 else [f"out[{number}]" for number in range(self.outs)]

    def change(self, shape: Shape, options: Options) -> Change:
        """Given x's shape. This checks the options."""
        return Change()

    def domain_shape(self, operands: Sequence[Shaped | None]) -> Shape:
        """x's shape."""
        x = operands[self.lead]
        assert x is not None
        return x.shape

    def domain(self, operands: Sequence[View | None]) -> View:
        """x, whose order in memory the results take."""
        x = operands[self.lead]
        assert x is not None
        return x

    def format_of(self, operands: Sequence[Shaped | None]) -> Format:
        """That of x. This checks that the other inputs have its shape and dtype."""
        x, lead = operands[self.lead], self.operands[self.lead].name
        assert x is not None
        for (name, role, *_), value in zip(self.operands, operands, strict=True):
            if role is not Role.DATA or value is None:
                continue
            if format_of(value) is not format_of(x):
                raise TypeError(f"{name} must have {lead}'s dtype, {x.dtype}; got {value.dtype}")
            if value.shape != x.shape:
                raise ValueError(
                    f"{name} must have {lead}'s shape, {x.shape}; got shape {value.shape}"
                )
        return format_of(x)

    def lacking(self, operand: Operand, ndim: int, shape: Shape, options: Options) -> Shape:
        """The axes of x, of that shape, that an operand of `ndim` axes skips as it broadcasts."""
        return self.change(shape, options).dropped if operand.role is Role.GRAD else ()

    def check_shape(self, operand: Operand, value: Shaped, shape: Shape, options: Options) -> None:
        """For an operand beside an x of that shape."""
        if operand.role is Role.GRAD:
            check_broadcast(
                operand.name, value, self.change(shape, options).of(shape), "the result"
            )
        else:
            check_broadcast(operand.name, value, shape, self.operands[self.lead].name)

    def out_shapes(
        self, shape: Shape, given: Sequence[View | None], options: Options
    ) -> list[Shape]:
        """Given x's shape, and the operands before they are arranged."""
        return [shape if self.is_backward else self.change(shape, options).of(shape)] * self.outs

    def result_format(self, fmt: Format, number: int, options: Options) -> Format:
        return fmt

    def arranged(self, operands: list[View | None], options: Options) -> list[View | None]:
        """The operands, shaped so that broadcasting puts each where it belongs."""
        return operands

    def launch(
        self,
        target: Target,
        fmt: Format,
        inputs: Sequence[Input | None],
        results: Sequence[View],
        options: Options,
    ) -> Sequence[View] | None:
        """Give the target the work of a call that has been checked. It may add further results."""
        raise NotImplementedError
