"""A Map whose inputs broadcast against each other."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from numbact.codegen.symbolic import Value
from numbact.core.dtypes import FLOAT32, FLOAT64, Format, Shape
from numbact.core.layout import with_ones
from numbact.core.maps import Map
from numbact.core.operands import Shaped, check_broadcast, format_of
from numbact.core.operation import Operand, Options, Role
from numbact.core.target import COPY, Target
from numbact.core.views import Input, View


def promoted(formats: Sequence[Format], ranks: Sequence[int]) -> Format:
    """The narrowest format that holds them all. A number beside an array has no say."""
    found = {fmt for fmt, rank in zip(formats, ranks, strict=True) if rank or not any(ranks)}
    return FLOAT64 if FLOAT64 in found else FLOAT32 if len(found) > 1 else found.pop()


def _is_summed(out: View, domain: View) -> bool:
    return with_ones(out.shape, (), domain.ndim) != domain.shape


@dataclass(frozen=True, eq=False)
class BroadcastMap(Map):
    """The results of a backward are the inputs' gradients, each summed to its input's shape."""

    @property
    def owners(self) -> dict[int, int]:
        return dict(enumerate(self.positions(Role.DATA))) if self.is_backward else {}

    def _inputs(self, operands: Sequence[Shaped | None]) -> list[Shaped]:
        return [each for each in operands[self.lead :] if each is not None]

    def domain_shape(self, operands: Sequence[Shaped | None]) -> Shape:
        shapes = [each.shape for each in self._inputs(operands)]
        try:
            return np.broadcast_shapes(*shapes)
        except ValueError:
            raise ValueError(
                "a and b must broadcast against each other; got shapes {} and {}".format(*shapes)
            ) from None

    def domain(self, operands: Sequence[View | None]) -> View:
        shape = self.domain_shape(operands)
        views = [each for each in operands[self.lead :] if each]
        return max(views, key=lambda each: each.size).broadcast_to(shape)

    def format_of(self, operands: Sequence[Shaped | None]) -> Format:
        inputs = self._inputs(operands)
        return promoted([*map(format_of, inputs)], [len(each.shape) for each in inputs])

    def check_shape(self, operand: Operand, value: Shaped, shape: Shape, options: Options) -> None:
        check_broadcast(operand.name, value, shape, "the result")

    def out_shapes(
        self, shape: Shape, given: Sequence[View | None], options: Options
    ) -> list[Shape]:
        return [each.shape for each in self._inputs(given)] if self.is_backward else [shape]

    def launch(
        self,
        target: Target,
        fmt: Format,
        inputs: Sequence[Input | None],
        results: Sequence[View],
        options: Options,
    ) -> None:
        given = [each for each in inputs if each is not None]
        arrays = [each for each in given[self.lead :] if isinstance(each, View)]
        domain = self.domain([None] * self.lead + arrays) if arrays else results[0]
        if not domain.size:
            for out in results:
                target.map(COPY, fmt, [0.0], [out])
            return
        summed = tuple(n for n, out in enumerate(results) if _is_summed(out, domain))
        outs = [out.reshape(domain.shape) for n, out in enumerate(results) if n not in summed]
        totals = [target.empty(results[n].shape, fmt.dtype) for n in summed]
        narrow = tuple(getattr(each, "dtype", None) == fmt.dtype for each in given)
        target.map(_variant(self, fmt, narrow, summed), fmt, given, outs, totals, domain)
        for number, total in zip(summed, totals, strict=True):
            target.map(COPY, fmt, [total], [results[number]])


@cache
def _variant(whole: Map, fmt: Format, narrow: tuple[bool, ...], summed: tuple[int, ...]) -> Map:
    """With the results that are `summed` last. Inputs that are not `narrow` keep their digits."""
    order = sorted(range(whole.outs), key=summed.__contains__)

    def compute(*values: Value) -> list[Value]:
        results = whole.compute(*values)
        return [results[number] for number in order]

    operands = tuple(
        each._replace(role=Role.FREE, fmt=fmt if is_narrow else fmt.computing)
        for each, is_narrow in zip(whole.operands, narrow, strict=True)
    )
    terms = (fmt.computing,) * len(summed)
    return Map(
        whole.name,
        whole.label,
        operands,
        compute,
        outs=whole.outs - len(summed),
        cost=whole.cost,
        terms=terms,
        allows_low_precision=whole.allows_low_precision,
        has_tails=whole.has_tails,
    ).for_format(fmt)
