"""What a function is, and the registries that feed every kernel, test, benchmark and table."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Literal, ParamSpec, TypeVar

import numpy as np

from numbact.codegen.symbolic import Value
from numbact.core import elementwise
from numbact.core.composite import CompositeOp
from numbact.core.dtypes import Array
from numbact.core.losses import ElementLossOp
from numbact.core.maps import Aligned, Cost, Halved, Map
from numbact.core.operation import GRAD, Operand, Operation, Role, X
from numbact.core.parameters import Parameter
from numbact.core.row_program import RowProgram
from numbact.core.rows import RowOp, Variant
from numbact.maths.near_zero import NearZero

Approximation = Literal["none", "tanh", "sigmoid"]


@dataclass(frozen=True, eq=False)
class Definition:
    """What stands behind a public function and its backward."""

    name: str
    formula: str
    _: KW_ONLY
    parameters: tuple[Parameter, ...] = ()
    # The arguments that pick this definition, where several share a public function.
    options: Mapping[str, str] = field(default_factory=dict)
    domain: tuple[float, float] = (-math.inf, math.inf)  # where the value is not NaN
    slope_at_kinks: str = ""
    unlike_torch: str = ""

    @property
    def label(self) -> str:
        """Unique, and fit to be part of a symbol."""
        return "_".join((self.name, *self.options.values()))

    def __reduce__(self) -> tuple[object, ...]:
        """Kernels are found by identity, so a copy in another process must be that one's own."""
        return _labelled, (self.label,)

    @property
    def inputs(self) -> int:
        """How many arrays the forward takes."""
        return len(self.forward.positions(Role.DATA))

    @cached_property
    def forward(self) -> Operation:
        return self._operation(False, (self, "forward"))

    @cached_property
    def backward(self) -> Operation:
        return self._operation(True, (self, "backward"))

    def _operation(self, is_backward: bool, origin: tuple[object, str]) -> Operation:
        raise NotImplementedError

    def example_arguments(self, x: Array | None = None) -> dict[str, object]:
        """The keywords for a call of the public function, for tests and benchmarks."""
        examples = {each.name: each.example for each in self.parameters if each.example is not None}
        return {**examples, **self.options}

    def within_domain(self, x: Array) -> Array:
        """Numbers drawn from all the reals, moved into the domain."""
        low, high = self.domain
        if low == -math.inf:
            return x
        moved: Array = low + (abs(x) if high == math.inf else (high - low) / (1 + np.exp(-x)))
        return moved


@dataclass(frozen=True, eq=False)
class Partial:
    """An activation's derivative with respect to a parameter that it is linear in."""

    slope: Callable[[Value], Value]
    flat: Callable[[Value], Value]


@dataclass(frozen=True, eq=False)
class Activation(Definition):
    """One elementwise function. Its scalar functions take x, then the parameters."""

    value: Callable[..., Value]  # must keep a NaN in x
    slope: Callable[..., Value]  # is not consulted where x is NaN or the function is flat
    # True on a piece where the function is constant: the backward is 0 there, whatever grad is.
    flat: Callable[..., Value] | None = None
    # second(grad, x, *parameters) is grad times the second derivative, where that is not always 0.
    # It is array code of operations that the tape has, which gives every higher order too.
    second: Callable[..., Array] | None = None
    cost: Cost = Cost.SLIGHT
    # Given the parameters: the slope at each kink or jump, by its x. NaN declares none.
    kinks: Callable[..., dict[float, float]] | None = None
    # For a learned weight, its only parameter: that runs along an axis, and the public backward
    # returns its gradient too.
    partial: Partial | None = None
    # What the value and the slope do near 0, for those that would take a subnormal step there.
    near_zero: tuple[NearZero | None, NearZero | None] = None, None

    @cached_property
    def forward_map(self) -> Map:
        return elementwise.activation_forward(self)

    @cached_property
    def backward_map(self) -> Map:
        return elementwise.activation_backward(self)

    def _operation(self, is_backward: bool, origin: tuple[object, str]) -> Operation:
        inner = self.backward_map if is_backward else self.forward_map
        return Aligned.around(inner, origin) if self.partial else inner


@dataclass(frozen=True, eq=False)
class Gate(Definition):
    """activation(a)·b, for an activation without parameters."""

    activation: Activation
    is_split: bool = False  # the public function takes b and a as the halves of one array

    @cached_property
    def forward_map(self) -> Map:
        return elementwise.gate_forward(self)

    @cached_property
    def backward_map(self) -> Map:
        return elementwise.gate_backward(self)

    def _operation(self, is_backward: bool, origin: tuple[object, str]) -> Operation:
        inner = self.backward_map if is_backward else self.forward_map
        return Halved.around(inner, origin) if self.is_split else inner


@dataclass(frozen=True, eq=False)
class Binary(Definition):
    """A function of a and b, which broadcast against each other."""

    value: Callable[[Value, Value], Value]
    slopes: Callable[[Value, Value], tuple[Value, Value]]
    # Array code of (grad, a, b), for the higher orders: grad times each slope, and grad times the
    # derivatives by a and a, by a and b, and by b and b.
    first: Callable[[Array, Array, Array], tuple[Array, Array]]
    second: Callable[[Array, Array, Array], tuple[Array, Array, Array]]
    cost: Cost = Cost.SLIGHT

    @cached_property
    def forward_map(self) -> Map:
        return elementwise.binary_forward(self)

    @cached_property
    def backward_map(self) -> Map:
        return elementwise.binary_backward(self)

    def _operation(self, is_backward: bool, origin: tuple[object, str]) -> Operation:
        return self.backward_map if is_backward else self.forward_map


@dataclass(frozen=True, eq=False, kw_only=True)
class Composite(Definition):
    """A row function or a loss. The tape has its two kernels, and array code for all else."""

    kind: type[CompositeOp]
    operands: tuple[Operand, ...]  # those after x, of which the parameters come last
    takes: tuple[str, ...]  # the names of its options
    # `array_code(rows, x, *operands)` is the forward in operations that the tape has. It gives the
    # higher orders, and the gradients that the backward does not. See `composite.Rows`.
    array_code: Callable[..., Array]
    learned: tuple[str, ...] = ()  # the operands whose gradient the backward gives after x's
    of_empty_row: float = 0.0
    # From an x to a target for it, for tests and benchmarks.
    example_target: Callable[[Array], Array] | None = None

    def __post_init__(self) -> None:
        own = tuple(each.parameter for each in self.operands if each.parameter)
        object.__setattr__(self, "parameters", own)

    def example_arguments(self, x: Array | None = None) -> dict[str, object]:
        target = {} if x is None or not self.example_target else {"target": self.example_target(x)}
        return super().example_arguments() | target

    def _operation(self, is_backward: bool, origin: tuple[object, str]) -> Operation:
        operands = *[GRAD] * is_backward, X, *self.operands
        summed = tuple(n for n, each in enumerate(operands) if each.name in self.learned)
        names = self.name, self.label + "_backward" * is_backward
        return self.kind(
            *names,
            operands,
            self,
            origin=origin,
            options=self.takes,
            summed=summed * is_backward,
            empty_result=0.0 if is_backward else self.of_empty_row,
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class RowFunction(Composite):
    """Its programs give y, or dx and a d before the name of each learned operand."""

    program: Callable[[Variant], RowProgram]
    kind: type[CompositeOp] = RowOp
    takes: tuple[str, ...] = ("axis", "dim")
    reduces: bool = False  # a row has one result


@dataclass(frozen=True, eq=False, kw_only=True)
class ElementLoss(Composite):
    """Its scalar functions take x and the other operands."""

    value: Callable[..., Value]
    backward_value: Callable[..., Value]  # takes grad first
    # For `fuse`, as array code of the same: grad times the derivative by each operand.
    gradients: Callable[..., Sequence[Array]]
    kind: type[CompositeOp] = ElementLossOp
    takes: tuple[str, ...] = ("reduction",)


Fields = ParamSpec("Fields")
Kind = TypeVar("Kind", bound=Definition)

# By label: every definition, and the elementwise ones among them.
CATALOGUE: dict[str, Definition] = {}
REGISTRY: dict[str, Activation] = {}


def register(definition: Kind) -> Kind:
    if definition.label in CATALOGUE:
        raise ValueError(f"{definition.label} is defined twice")
    CATALOGUE[definition.label] = definition
    if isinstance(definition, Activation):
        REGISTRY[definition.label] = definition
    return definition


def _labelled(label: str) -> Definition:
    return CATALOGUE[label]


def _registering(kind: Callable[Fields, Kind]) -> Callable[Fields, Kind]:
    return lambda *fields, **named: register(kind(*fields, **named))


define = _registering(Activation)


def of_kind(kind: type[Kind]) -> dict[str, Kind]:
    return {label: each for label, each in CATALOGUE.items() if isinstance(each, kind)}


def variant(variants: Mapping[str, Kind], approximate: str) -> Kind:
    try:
        return variants[approximate]
    except (KeyError, TypeError):
        allowed = ", ".join(map(repr, variants))
        raise ValueError(f"approximate must be one of {allowed}; got {approximate!r}") from None
