"""Directional derivatives of grad·f with respect to one input."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from numbact.checking import differences
from numbact.checking.context import Context, random_signs
from numbact.checking.differences import Lines, Slopes
from numbact.core.dtypes import Array

# Each entry moves by at least this fraction of the mean size, so that those near 0 are tested too.
_MIN_MOVE = 1 / 8
# A half with this relative error certainly holds a wrong entry, so the other is not tried.
_CLEARLY_WRONG = 1e-3


class Projection:
    """grad·(f(inputs) − f(start)), over the results that are finite at the start."""

    def __init__(self, context: Context, start: Sequence[Array]) -> None:
        self.context, self.y = context, context.subject.values(start, context.call_dtype)
        self.is_finite = np.isfinite(context.y) & np.isfinite(self.y)
        self.magnitude = float(np.linalg.norm((context.grad * self.y)[self.is_finite]))

    def __call__(self, inputs: Sequence[Array]) -> float:
        try:
            change = self.context.subject.values(inputs, self.context.call_dtype)
            change -= self.y
        except Exception:  # outside the domain
            return np.nan
        change *= self.context.grad
        return float(np.sum(change, where=self.is_finite))


@dataclass
class Comparison:
    """For each group of entries, the numerical and the analytic slope along its direction."""

    slopes: Slopes
    analytic: Array
    slack: Array

    @property
    def excess(self) -> Array:
        return self.slopes.distance(self.analytic) - self.slack


class Directions:
    """A random direction for each group of entries, where a group is a slice of the flat input.

    A group of a single entry moves along its own axis.
    """

    def __init__(
        self, context: Context, input_index: int, analytic: Array, slack: Array, usable: Array
    ) -> None:
        self.context, self.input_index, self.analytic, self.slack = (
            context,
            input_index,
            analytic,
            slack,
        )
        self.x, self.usable = context.subject.inputs[input_index].ravel(), usable
        self.projection = Projection(context, context.subject.inputs)
        components = np.where(usable, np.abs(self.x.astype(np.float64, copy=False)), 0)
        np.maximum(components, _MIN_MOVE * components.mean() or 1, out=components, where=usable)
        components *= random_signs(components.shape, context.rng) * (
            1 - context.rng.random(components.size, "f") / 2
        )
        if (domain := context.subject.domains[input_index]).is_bounded:
            # Each entry heads away from the nearer end, so that one side of the group has room.
            room = domain.high - self.x.astype(np.float64), self.x.astype(np.float64) - domain.low
            is_close = np.minimum(*room) < abs(components)
            inward = np.minimum(abs(components), np.maximum(*room)) * np.sign(room[0] - room[1])
            components = np.where(is_close & (inward != 0), inward, components)
        self.components = components

    def direction(self, group: slice) -> Array:
        """How far each entry moves in a unit step. Entries that cannot be checked do not move."""
        return self.components[group] if size(group) > 1 else self.usable[group].astype(np.float64)

    def _value(self, group: slice, at: float) -> float:
        """The projection with a single entry set to `at`, or a group moved by `at` − 1 steps."""
        moved, inputs = self.x.astype(np.float64), list(self.context.subject.inputs)
        if size(group) > 1:
            moved[group] += (at - 1) * self.components[group]
        elif self.usable[group.start]:
            moved[group] = at
        inputs[self.input_index] = moved.reshape(inputs[self.input_index].shape)
        return self.projection(inputs)

    def lines(self, groups: Sequence[slice]) -> Lines:
        def values(indices: Array, at: Array) -> Array:
            return np.array([self._value(groups[n], t) for n, t in zip(indices, at, strict=True)])

        starts = np.array(
            [float(self.x[group.start]) if size(group) == 1 else 1 for group in groups]
        )
        return Lines(
            starts.astype(float), values, self.context.precision, self.projection.magnitude
        )

    def compare(self, groups: Sequence[slice], *, measure_noise: bool = False) -> Comparison:
        def terms(of: Array, group: slice) -> Array:
            return np.where(self.usable[group], of[group], 0) * self.direction(group)

        analytic = np.array([terms(self.analytic, group).sum() for group in groups])
        # The signs of the direction are random, so the entries' errors add in quadrature.
        slack = np.array([np.linalg.norm(terms(self.slack, group)) for group in groups])
        if measure_noise:
            slopes = differences.estimate_with_noise(self.lines(groups), analytic, slack, 0, False)[
                0
            ]
        else:
            slopes = differences.estimate(self.lines(groups), analytic, slack, stop_early=True)
        return Comparison(slopes, analytic, slack)

    def bisect(self, group: slice) -> int | None:
        """Bisect a group whose slope is wrong, to find one wrong entry."""
        while size(group) > 1:
            halves, excesses = split(group, 2), []
            for half in halves:
                found = self.compare([half])
                # A single entry moves by 1 and not by its component of the direction, so rescale
                # its excess to compare it with a group's.
                scale = abs(self.components[half.start]) if size(half) == 1 else 1
                excesses.append(np.nan_to_num(found.excess[0] * scale))
                if found.excess[0] > _CLEARLY_WRONG * abs(found.analytic[0]):
                    break
            if not max(excesses) > 0:
                return None
            group = halves[np.argmax(excesses)]
        return int(group.start)


def size(group: slice) -> int:
    return int(group.stop - group.start)


def single_entry(entry: int) -> slice:
    return slice(entry, entry + 1)


def split(group: slice, count: int) -> list[slice]:
    ends = [group.start + size(group) * part // count for part in range(count + 1)]
    return [slice(start, stop) for start, stop in pairwise(ends)]
