"""Where an input may be moved to: an interval, or the symmetric matrices."""

import math
from dataclasses import dataclass
from numbers import Real

import numpy as np

from numbact.checking.precision import epsilon, rounding_budget
from numbact.core.dtypes import Array, format_for

# Probes keep this far from an end, because code often clips its input just inside of one.
MARGIN = 1e-6


class OutsideDomainError(ValueError):
    """Raised in place of calling the user's function."""


@dataclass(frozen=True)
class Domain:
    low: float = -math.inf
    high: float = math.inf
    is_symmetric: bool = False

    @property
    def is_bounded(self) -> bool:
        return self.low > -math.inf or self.high < math.inf

    def holds(self, x: Array) -> Array:
        """NaN is not outside."""
        wide = np.asarray(x, np.float64)
        return np.asarray(~((wide < self.low) | (wide > self.high)))

    def held(self, moved: Array, start: Array) -> Array:
        """Entries that have left the domain go back to where they started."""
        return np.where(self.holds(moved), moved, start) if self.is_bounded else moved

    def inner(self) -> "Domain":
        """The part that is probed."""
        margin = MARGIN * min(self.high - self.low, 1)
        return Domain(self.low + margin, self.high - margin)

    def mapped(self, x: Array) -> Array:
        """Numbers that were drawn from all the reals, moved into the domain."""
        if self.is_symmetric:  # and positive definite, which most such functions need
            is_square = x.ndim > 1 and x.shape[-1] == x.shape[-2]
            return np.asarray(x @ x.mT / x.shape[-1] + np.eye(x.shape[-1])) if is_square else x
        if self.low > -math.inf and self.high < math.inf:
            return np.asarray(self.low + (self.high - self.low) / (1 + np.exp(-x)))
        if self.is_bounded:
            return np.asarray(self.low + abs(x) if self.high == math.inf else self.high - abs(x))
        return x

    def around(self, name: str, given: Array, rounded: Array) -> "Domain":
        """Checks the user's data, and makes room for what rounding it has moved outside."""
        if not (is_inside := self.holds(given)).all():
            got = given.flat[is_inside.argmin()]
            raise ValueError(f"{name} must lie in its domain, {self.low, self.high}; got {got}")
        if self.is_symmetric and not is_symmetric(given):
            raise ValueError(f"{name} must be a symmetric matrix, as its domain says")
        if self.holds(rounded).all():
            return self
        wide = rounded.astype(np.float64)
        return Domain(np.nanmin(wide, initial=self.low), np.nanmax(wide, initial=self.high))


def is_symmetric(x: Array) -> bool:
    """But for rounding."""
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        return False
    dtype, wide = format_for(x.dtype).dtype, x.astype(np.float64)
    limit = rounding_budget(dtype) * epsilon(dtype) * abs(wide).max(initial=0)
    return bool(np.allclose(wide, wide.mT, 0, limit, equal_nan=True))


def mirrored(x: Array) -> Array:
    """The symmetric matrix that has this lower triangle."""
    return np.where(np.tri(x.shape[-1], dtype=bool), x, x.mT)


def folded(gradient: Array) -> Array:
    """From the gradient of a `mirrored` matrix to that of its lower triangle."""
    return np.asarray(np.tril(gradient) + np.triu(gradient, 1).mT)


def parsed(domain: object, count: int) -> list[Domain]:
    """One for each of so many inputs, from the argument of `gradcheck`."""
    is_for_each = isinstance(domain, list) and not any(isinstance(each, Real) for each in domain)
    given = domain if is_for_each and isinstance(domain, list) else [domain]
    if len(given) > count:
        raise ValueError(f"domain must have at most one item for each of the {count} inputs")
    return [*map(_one, given), *[Domain()] * (count - len(given))]


def _one(domain: object) -> Domain:
    if domain is None or (isinstance(domain, str) and domain == "symmetric"):
        return Domain(is_symmetric=domain is not None)
    is_pair = isinstance(domain, list | tuple) and len(domain) == 2
    ends = domain if is_pair and isinstance(domain, list | tuple) else ["no pair"]
    if not all(each is None or isinstance(each, Real) for each in ends):
        raise TypeError(
            f"domain must be (low, high), 'symmetric' or None, or a list of those; got {domain!r}"
        )
    low = -math.inf if ends[0] is None else float(ends[0])
    if not low < (high := math.inf if ends[1] is None else float(ends[1])):
        raise ValueError(f"domain must have its low end below its high end; got {domain!r}")
    return Domain(low, high)
