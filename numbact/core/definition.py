"""What a function is, and the registries that feed every kernel, test, benchmark and table."""

import math
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from enum import IntEnum
from typing import Any, TypeVar

import numpy as np

from numbact.core.dtypes import Array, Format
from numbact.core.parameters import Parameter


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

    def __reduce__(self) -> Any:
        """Kernels are found by identity, so a copy in another process must be that one's own."""
        return _labelled, (self.label,)

    @property
    def inputs(self) -> int:
        """How many arrays the forward takes."""
        return 1

    def within_domain(self, x: Array) -> Array:
        """Numbers drawn from all the reals, moved into the domain."""
        low, high = self.domain
        if low == -math.inf:
            return x
        moved: Array = low + (abs(x) if high == math.inf else (high - low) / (1 + np.exp(-x)))
        return moved


class Cost(IntEnum):
    """The work in one element, which decides when threads and 16-bit tables pay."""

    SLIGHT = 0  # memory is the limit
    EXPONENTIAL = 1  # one of those and a division, or the like
    HEAVY = 2


@dataclass(frozen=True, eq=False)
class Activation(Definition):
    """One elementwise function. Its scalar functions take x, then the parameters."""

    value: Callable[..., float]  # must keep a NaN in x
    slope: Callable[..., float]  # is not consulted where x is NaN or the function is flat
    # True on a piece where the function is constant: the backward is 0 there, whatever grad is.
    flat: Callable[..., bool] | None = None
    # second(grad, x, *parameters) is grad times the second derivative, where that is not always 0.
    # It is array code of operations that the tape has, which gives every higher order too.
    second: Callable[..., Any] | None = None
    cost: Cost = Cost.SLIGHT
    # Given the parameters: the slope at each kink or jump, by its x. NaN declares none.
    kinks: Callable[..., dict[float, float]] | None = None
    # The derivative by its only parameter, where the public backward returns that gradient too.
    partial: "Partial | None" = None


@dataclass(frozen=True, eq=False)
class Gate(Definition):
    """activation(a)·b, for an activation without parameters."""

    activation: Activation
    is_split: bool = False  # the public function takes b and a as the halves of one array

    @property
    def inputs(self) -> int:
        return 1 if self.is_split else 2


Accumulators = tuple[float, float, float, float]


@dataclass(frozen=True, eq=False)
class RowPass:
    """A row function's forward or backward, as scalar functions that a kernel runs in this order.

    The kernel first finds the row's maximum, which is NaN if any entry is.
    """

    name: str
    exp_term: Callable[[float, float], float]  # (x, row max)
    terms: Callable[[float, float], Accumulators]  # (exp term, grad); each is summed
    summarise: Callable[[float, Accumulators], Accumulators]  # (row max, sums)
    finish: Callable[[float, float, Accumulators], float]  # (exp term or x, grad, summary)
    sums: int  # how many of the terms count
    finishes_exp: bool = True
    takes_grad: bool = False
    reduces: bool = False  # a row has one result, which `finish` takes from the summary alone
    masked: float = 0.0  # the result at an entry that is left out
    # A cheaper pass, which float32's spare digits allow for 16-bit data.
    low_precision: "RowPass | None" = None

    def for_data(self, fmt: Format) -> "RowPass":
        return self.low_precision if self.low_precision and fmt.is_16_bit else self


@dataclass(frozen=True, eq=False)
class RowFunction(Definition):
    forward: RowPass
    backward: RowPass
    # For the tape: the backward as array code of (grad, y, total), where y is the softmax of
    # sign·x, and `total` sums each row.
    pullback: Callable[..., Any]
    sign: float = 1.0  # x and grad are multiplied by it first


@dataclass(frozen=True, eq=False)
class Partial:
    """An activation's derivative with respect to a parameter that it is linear in."""

    name: str
    slope: Callable[[float], float]
    flat: Callable[[float], bool]


# Starts the label of a user's definition, whose code may change while its name stays.
CUSTOM = "custom0x"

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


def define(name: str, formula: str, **fields: Any) -> Activation:
    return register(Activation(name, formula, **fields))


def of_kind(kind: type[Kind]) -> dict[str, Kind]:
    return {label: each for label, each in CATALOGUE.items() if isinstance(each, kind)}


def variant(variants: Mapping[str, Kind], approximate: str) -> Kind:
    try:
        return variants[approximate]
    except (KeyError, TypeError):
        allowed = ", ".join(map(repr, variants))
        raise ValueError(f"approximate must be one of {allowed}; got {approximate!r}") from None
