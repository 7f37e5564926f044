"""The function under test and its backward, behind one interface."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from numbact.autograd.types import Like
from numbact.checking.arguments import Arguments, Place
from numbact.checking.domains import Domain, OutsideDomainError, folded, mirrored
from numbact.checking.libraries.base import Function
from numbact.checking.pairs import Pair, Pullback, as_variables, automatic
from numbact.checking.precision import DType, rounded
from numbact.core.dtypes import FLOAT32, FLOAT64, FORMATS, Array
from numbact.core.operands import real_array

# Inputs are moved by up to this fraction, which fills their low bits and stays in most domains.
_PERTURBATION = 2.0**-9
_MIN_RESPONSE = 2.0**-30  # a result that changes by less is flat there, and shows no precision
_MIN_RESPONDING = 4  # fewer results than this can fit a narrow dtype by chance


@dataclass(frozen=True)
class Subject:
    """A forward and its pullback on NumPy's arrays. Both take only the inputs that are varied."""

    forward: Function
    pullback: Pullback
    arguments: Arguments
    pair: Pair  # the same on the library's arrays
    is_scalar_code: bool = False  # each point takes a call of its own

    @property
    def inputs(self) -> list[Array]:
        """In the dtype under test."""
        return self.arguments.arrays

    @property
    def places(self) -> list[Place]:
        return self.arguments.varied

    @property
    def domains(self) -> list[Domain]:
        return self.arguments.domains

    @property
    def dtype(self) -> DType:
        return self.inputs[0].dtype

    def values(self, inputs: Iterable[Array], dtype: DType) -> Array:
        """The forward on copies of `inputs` in `dtype`, as float64."""
        result = self.forward(*(each.astype(dtype) for each in inputs))
        return real_array("the function's result", result).astype(np.float64)

    def gradients(self, arguments: Iterable[Array], dtype: DType) -> list[Array | None]:
        """The backward on copies of (grad, *inputs) in `dtype`, as float64."""
        parts = self.pullback(*(each.astype(dtype) for each in arguments))
        return [None if part is None else np.asarray(part).astype(np.float64) for part in parts]


def subject_of(arguments: Arguments, pair: Pair) -> Subject:
    library, domains = arguments.library, arguments.domains

    def variables(arrays: Sequence[Array]) -> list[Like]:
        pairs = [*zip(arrays, domains, strict=True)]
        if not all(domain.holds(x).all() for x, domain in pairs if domain.is_bounded):
            raise OutsideDomainError
        return as_variables(arguments, [mirrored(x) if d.is_symmetric else x for x, d in pairs])

    def forward(*arrays: Array) -> object:
        with library.session(arrays[0].dtype):
            return library.to_numpy(pair.forward(*variables(arrays)))

    def pullback(grad: Array, *arrays: Array) -> Sequence[Like]:
        with library.session(arrays[0].dtype):
            parts = pair.pullback(seed := library.constant(grad, grad.dtype), *variables(arrays))
        if seed is not grad:  # so that a change in place shows, as it does with NumPy
            grad[...] = library.to_numpy(seed)
        return [
            folded(np.asarray(part)) if domain.is_symmetric and np.shape(part) == x.shape else part
            for part, x, domain in zip(map(library.to_numpy, parts), arrays, domains, strict=True)
        ]

    if any(domain.is_symmetric for domain in domains):
        pair = replace(pair, has_fixed_shapes=True)
    may_be_scalar = library.is_numpy and not pair.is_automatic and not pair.has_fixed_shapes
    if may_be_scalar and _takes_only_numbers(forward, pullback, arguments.arrays):
        return Subject(_vectorized(forward), _vectorized_pullback(pullback), arguments, pair, True)
    return Subject(forward, pullback, arguments, pair)


def _takes_only_numbers(forward: Function, pullback: Pullback, inputs: list[Array]) -> bool:
    """Whether this is scalar code, with `if` or `math`, which must be probed point by point."""
    if any(each.ndim for each in inputs) or np.ndim(forward(*(each.copy() for each in inputs))):
        return False
    try:
        pairs = [each.repeat(2) for each in inputs]
        forward(*pairs)
        pullback(np.ones_like(pairs[0]), *pairs)
    except Exception:
        return True
    return False


def _vectorized(forward: Function) -> Function:
    def at(*numbers: object) -> object:
        try:
            return forward(*numbers)
        except (ArithmeticError, ValueError):
            return np.nan

    def over(*arrays: Array) -> object:
        if not any(each.ndim for each in arrays):
            return forward(*arrays)
        return np.array([at(*numbers) for numbers in np.broadcast(*arrays)])

    return over


def _vectorized_pullback(pullback: Pullback) -> Pullback:
    def over(*arrays: Array) -> Sequence[Like]:
        if not any(each.ndim for each in arrays):
            return pullback(*arrays)
        parts = zip(*(pullback(*numbers) for numbers in np.broadcast(*arrays)), strict=True)
        return [None if part[0] is None else np.array(part) for part in parts]

    return over


def second_order(subject: Subject, grad: Array | None) -> Subject:
    """The gradient itself as the function under test. `grad=None` stands for a grad of ones."""
    library, count = subject.arguments.library, len(subject.arguments.differentiated)

    def forward(*inputs: Like) -> Like:
        seed = np.ones(inputs[0].shape) if grad is None else grad
        with library.differentiable_gradients():
            parts = subject.pair.pullback(library.cast(seed, library.dtype_of(inputs[0])), *inputs)
        return parts[0] if grad is None else library.joined([p for p in parts if p is not None])

    pair = Pair(forward, automatic(library, forward, count), True, subject.pair.has_fixed_shapes)
    return subject_of(subject.arguments, pair)


def finest_precision(subject: Subject, rng: np.random.Generator) -> tuple[DType, DType]:
    """The dtype to call the forward in for differences, and the one that it then computes in."""
    inputs = subject.inputs
    factors = [_PERTURBATION * rng.random(each.shape) for each in inputs]
    # Constants stay, as they may be labels. If moving up is refused, moving down is tried.
    for dtype, sign in product((FLOAT64.dtype, FLOAT32.dtype), (1, -1)):
        perturbed = [each.astype(np.float64) for each in inputs]
        for n in range(len(subject.arguments.differentiated)):
            moved = np.asarray(perturbed[n] * (1 + sign * factors[n]))
            perturbed[n] = subject.domains[n].held(moved, perturbed[n])
        try:
            y = subject.values(perturbed, dtype)
        except Exception:
            continue
        moves = np.abs(y - subject.values(inputs, dtype)) > _MIN_RESPONSE * np.abs(y)
        for narrow in (*(f.dtype for f in FORMATS.values() if f.is_16_bit), FLOAT32.dtype):
            if narrow.itemsize >= dtype.itemsize:
                continue
            returned = np.asarray(
                subject.forward(*(each.astype(dtype) for each in perturbed))
            ).dtype
            # A forward that casts its result gives values that fit the narrow dtype. One that casts
            # its inputs ignores their low bits.
            is_same = np.zeros(y.shape, bool)
            with suppress(Exception):  # rounding may leave the domain
                is_same = subject.values((each.astype(narrow) for each in perturbed), dtype) == y
            is_cast = (rounded(y, narrow) == y)[moves].all() or is_same[moves].all()
            if returned == narrow or (moves.sum() >= _MIN_RESPONDING and is_cast):
                return dtype, narrow
        return dtype, dtype
    return subject.dtype, subject.dtype
