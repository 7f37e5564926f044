"""What a function is, and the registries that feed every kernel, test, benchmark and table."""

import math
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Literal, ParamSpec, TypeVar

import numpy as np

from numbact.codegen.symbolic import Value
from numbact.core import elementwise
from numbact.core.dtypes import Array
from numbact.core.maps import Aligned, Cost, Halved, Map
from numbact.core.operation import GRAD, Operand, Operation, Role, X
from numbact.core.parameters import Parameter
from numbact.core.rows import RowOp, RowPass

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
class RowFunction(Definition):
    forward_pass: RowPass
    backward_pass: RowPass
    # For the tape: the backward as array code of (grad, y, total), where y is the softmax of
    # sign·x, and `total` sums each row.
    pullback: Callable[..., Array]
    sign: float = 1.0  # x and grad are multiplied by it first

    def _operation(self, is_backward: bool, origin: tuple[object, str]) -> Operation:
        return RowOp(
            self.name,
            self.label + "_backward" * is_backward,
            (*[GRAD] * is_backward, X, Operand("where", Role.MASK)),
            self.backward_pass if is_backward else self.forward_pass,
            self,
            origin=origin,
            options=("axis", "keepdims", "dim"),
            empty_result=-math.inf,
        )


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
