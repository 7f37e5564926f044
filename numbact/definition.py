"""What an activation is, and the registry that feeds every kernel, test, benchmark and table."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from numbact.parameters import Parameter


@dataclass(frozen=True, eq=False)
class Activation:
    """One elementwise function. Its scalar functions take x, then the parameters."""

    name: str
    formula: str
    value: Callable[..., float]  # must keep a NaN in x
    slope: Callable[..., float]  # is not consulted where x is NaN or the function is flat
    # True on a piece where the function is constant: the backward is 0 there, whatever grad is.
    flat: Callable[..., bool] | None = None
    # second(grad, x, *parameters) is grad times the second derivative, where that is not always 0.
    # It is array code of operations that the tape has, which gives every higher order too.
    second: Callable[..., Any] | None = None
    parameters: tuple[Parameter, ...] = ()
    # The arguments that pick this definition, where several share a public function.
    options: Mapping[str, str] = field(default_factory=dict)
    # Costly enough that a table beats it on 16-bit input, and that threads pay early.
    smooth: bool = False
    # Where the value is not NaN, for those that draw inputs.
    domain: tuple[float, float] = (-math.inf, math.inf)
    # Given the parameters: the slope at each kink or jump, by its x.
    kinks: Callable[..., dict[float, float]] | None = None
    slope_at_kinks: str = ""
    unlike_torch: str = ""

    @property
    def label(self) -> str:
        return "_".join((self.name, *self.options.values()))


@dataclass(frozen=True, eq=False)
class Partial:
    """An activation's derivative with respect to a parameter that it is linear in."""

    name: str
    slope: Callable[[float], float]
    flat: Callable[[float], bool]


REGISTRY: dict[str, Activation] = {}


def define(name: str, formula: str, **fields: Any) -> Activation:
    activation = Activation(name, formula, **fields)
    if activation.label in REGISTRY:
        raise ValueError(f"{activation.label} is defined twice")
    REGISTRY[activation.label] = activation
    return activation
