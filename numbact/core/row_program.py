"""What a row function computes, in a form that every target can run.

A program is a list of passes. Each goes over a row's entries, reduces terms into named statistics
of the row, and derives further ones from those. A result is then the formula or the statistic of
its name. All of it is scalar code to be traced, such as `lambda at: at.x - at.max_x`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from operator import add
from typing import NamedTuple

from numbact.codegen.symbolic import Value, select
from numbact.core.dtypes import Format
from numbact.core.views import Input, View
from numbact.maths.primitives import add_if, fma, larger, larger_number, two_sum

# A sum takes so many terms plainly, before `carried` moves them into its total.
RUN = 16
# So many rows add their terms of a column's sum plainly.
MOST_ROWS_IN_A_PART = 32


class Extent(Enum):
    """What an operand or a result has a value for."""

    ENTRY = auto()
    ROW = auto()
    COLUMN = auto()  # a result is then the sum over all rows


class Scope:
    """What a formula reads. Besides operands and statistics there are `length`, the number of a
    row's entries, and `column`, an entry's int32 position among them.
    """

    def __init__(self, formulas: Mapping[str, Formula], read: Callable[[str], Value | None]):
        """`read` emits the load of a name. It gives None for one that `formulas` must compute."""
        self._formulas, self._read = formulas, read

    def __getattr__(self, name: str) -> Value:
        value = self._read(name)
        setattr(self, name, value := self._formulas[name](self) if value is None else value)
        return value

    def with_values(self, **values: Value) -> Scope:
        """A scope in which these names have those values, and all formulas are computed anew."""
        return Scope(self._formulas, lambda n: values[n] if n in values else self._read(n))


Formula = Callable[[Scope], Value]
Statistics = Mapping[str, Value]


@dataclass(frozen=True)
class PerRow:
    """A formula of the statistics alone, for a costly one to read. A target may compute it once."""

    formula: Formula

    def __call__(self, at: Scope) -> Value:
        return self.formula(at)


@dataclass(frozen=True)
class InHalves:
    """A costly formula, which reads these others. A target may compute those in an earlier loop."""

    formula: Formula
    first_half: tuple[str, ...]

    def __call__(self, at: Scope) -> Value:
        return self.formula(at)


class Reduction(NamedTuple):
    term: Formula
    join: Callable[[Value, Value], Value]
    identity: float
    # For an online pass: a segment's part, as if the row's maximum had been known. It reads the
    # segment's parts by their names, and the formulas of an entry whose logit is its maximum.
    rebased: Formula | None = None
    factor: Formula | None = None  # of a sum's term. The product is added without being rounded.
    only: Formula | None = None  # the condition on which a sum takes an entry's term

    @property
    def is_sum(self) -> bool:
        return self.join is add

    def step(self, so_far: Value, at: Scope, takes_part: Value | None) -> Value:
        term = self.term(at)
        if self.only:
            takes_part = self.only(at) if takes_part is None else self.only(at) & takes_part
            if not self.factor:
                return add_if(takes_part, so_far, term)
        joined = fma(self.factor(at), term, so_far) if self.factor else self.join(so_far, term)
        return joined if takes_part is None else select(takes_part, joined, so_far)


def sum_of(
    term: Formula, rebased: Formula | None = None, *, only: Formula | None = None
) -> Reduction:
    return Reduction(term, add, 0.0, rebased, only=only)


def sum_of_products(factor: Formula, term: Formula) -> Reduction:
    return Reduction(term, add, 0.0, factor=factor)


def max_of(term: Formula, *, keeps_nan: bool = False) -> Reduction:
    """Skipping NaN takes one instruction, and keeping it several."""
    return Reduction(term, larger if keeps_nan else larger_number, -math.inf)


def carried(total: Value, run: Value) -> tuple[Value, Value]:
    """(the total with a run of terms added, what its rounding lost, which starts the next run)."""
    total, lost = two_sum(total, run)
    return total, select(lost == lost, lost, 0)


@dataclass(frozen=True, eq=False)
class Pass:
    reductions: Mapping[str, Reduction] = field(default_factory=dict)
    # From what is known of a row to more statistics, or new values of old ones.
    derive: Callable[[Scope], Statistics] = lambda at: {}
    # The formulas that a later pass or a result reads again. A target may store their values.
    stores: tuple[str, ...] = ()
    # Others, too cheap to be worth storing. A target may keep them in registers.
    keeps: tuple[str, ...] = ()
    # All that later passes need of it. The tape keeps these, and then its backward skips the pass.
    saves: tuple[str, ...] = ()
    # Whether it runs until it derives an `again` of 0. More runs must not change that row.
    repeats: bool = False
    has_tails: bool = False  # whether its terms have a `tail_product`
    costly: tuple[str, ...] = ()  # the formulas that its terms read, and that take many steps

    @property
    def is_online(self) -> bool:
        """Whether a segment of a row can run it with its own `max_x`, the largest `logit`."""
        return any(each.rebased for each in self.reductions.values())


@dataclass(frozen=True, eq=False)
class RowProgram:
    """An operand named `where` has booleans. The entries that it leaves out take no part."""

    name: str
    passes: tuple[Pass, ...]
    formulas: Mapping[str, Formula]
    masked: float = 0.0  # the result at an entry that is left out
    has_tails: bool = False  # whether its results have a `tail_product`
    costly: tuple[str, ...] = ()  # the formulas that its results read, and that take many steps

    @property
    def stored(self) -> list[str]:
        return [name for own in self.passes for name in own.stores]


class Port(NamedTuple):
    """An operand or a result, as a kernel sees it."""

    name: str
    extent: Extent
    fmt: Format | None  # of an array's elements. None is for a number, in the compute type.
    is_result: bool = False

    @property
    def sums_columns(self) -> bool:
        return self.is_result and self.extent is Extent.COLUMN


class Binding(NamedTuple):
    """A port with its array, which broadcasts to x, or its number."""

    port: Port
    value: Input

    @property
    def view(self) -> View:
        assert isinstance(self.value, View)
        return self.value
