"""A tolerance for each entry of the gradient of a function that is not elementwise.

An entry may be a small difference of large terms. Perturbing the backward's arguments shows how
large those terms are for each entry, so no entry is judged on the scale of another.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, islice

import numpy as np

from numbact.checking.context import Context, signed_grad
from numbact.checking.domains import Domain
from numbact.checking.precision import DType, epsilon, reduction_budget, rounded, smallest_normal
from numbact.core.dtypes import FLOAT64, FORMATS, Array, format_for

_PERTURBATIONS = 3  # the largest effect of several is taken, because one can be small by chance
_PERTURBATION_SIZE = 2  # in eps: a smaller perturbation would often be rounded away
_HALVINGS = 6  # at 1/64 of the inputs, the usual activations are no longer saturated
PERTURBATION_MARGIN = 8  # one perturbation can show much less than the worst rounding error
# A perturbation of this fraction, or of so many eps if that is more, survives rounding.
_TIE_BREAK, _TIE_BREAK_EPS = 1e-9, 4
_BELOW_ROUNDING = 1 / 4  # in eps: so small a perturbation fills only bits that the dtype lacks
# A zero gradient has no relative error, so it is compared with the largest of these: a fraction of
# the typical entry, a fraction of the forward's scale, and a floor for when both are 0.
_ZERO_VS_TYPICAL, _ZERO_VS_FORWARD, _ZERO_FLOOR = 0.1, 1e-3, 1e-7
_SMALL_ENTRY = 1e-3  # of the typical one
_STEP_AT_ZERO = -1e-2  # a relative step would leave a 0 where it is


@dataclass
class Backward:
    """Computes one input's flattened gradient for any arguments (grad, *inputs)."""

    context: Context
    input_index: int

    @property
    def arguments(self) -> list[Array]:
        return [self.context.grad, *self.context.subject.inputs]

    def __call__(self, arguments: Iterable[Array], dtype: DType) -> Array:
        """The gradient, or all NaN if the backward raises for these arguments."""
        subject = self.context.subject
        try:
            gradient = subject.gradients(arguments, dtype)[self.input_index]
        except Exception:
            gradient = None
        if gradient is None:
            return np.full(subject.inputs[self.input_index].size, np.nan)
        return gradient.ravel()

    def map_arguments(
        self, arguments: Sequence[Array], change: Callable[[Array], Array]
    ) -> Iterator[Array]:
        """Apply `change` lazily, to save memory. Constants are skipped: they may be labels."""
        is_varied = [True, *(each is not None for each in self.context.gradients)]
        domains = [Domain(), *self.context.subject.domains]
        for each, varies, domain in zip(arguments, is_varied, domains, strict=True):
            yield domain.held(np.asarray(change(each.astype(np.float64))), each) if varies else each

    def perturbed(self, arguments: Sequence[Array], fraction: float) -> Iterator[Array]:
        """The arguments, with each entry changed at random by up to this fraction of itself."""

        def perturb(values: Array) -> Array:
            factors = np.asarray(self.context.rng.uniform(-fraction, fraction, values.shape))
            factors *= values
            return np.asarray(np.add(values, factors, out=values, where=np.isfinite(values)))

        return self.map_arguments(arguments, perturb)

    def perturbed_gradients(self, fraction: float) -> Iterator[Array]:
        """An endless series of gradients at inputs that are perturbed by up to this fraction.

        Zeros move too, and each perturbation is also applied with the opposite sign, so every tie
        is broken both ways.
        """
        while True:
            seed = self.context.rng.integers(1 << 32)
            for signed in (fraction, -fraction):
                perturb = partial(_shifted, rng=np.random.default_rng(seed), fraction=signed)
                inputs = islice(self.map_arguments(self.arguments, perturb), 1, None)
                yield self(chain([self.context.grad], inputs), self.call_dtype)

    @property
    def tie_break_size(self) -> float:
        """The smallest relative perturbation that still breaks ties."""
        return max(_TIE_BREAK, _TIE_BREAK_EPS * epsilon(self.precision))

    @cached_property
    def precision(self) -> DType:
        """The finest dtype that the backward computes in, and at least the one under test."""
        tested = self.context.subject.dtype
        if tested == FLOAT64.dtype or self.context.precision != FLOAT64.dtype:
            return tested
        # If the backward casts its arguments down, its results fit the narrower dtype exactly.
        perturbed = self.perturbed(self.arguments, _BELOW_ROUNDING * epsilon(tested))
        gradient = self(perturbed, FLOAT64.dtype)
        if not np.isfinite(gradient).any():
            return tested
        for dtype in sorted((each.dtype for each in FORMATS.values()), key=lambda d: d.itemsize):
            if gradient.any() and np.array_equal(gradient, rounded(gradient, dtype), True):
                return dtype if dtype.itemsize > tested.itemsize else tested
        return FLOAT64.dtype

    @property
    def call_dtype(self) -> DType:
        """The dtype of the arguments for which the backward has that precision."""
        tested = self.context.subject.dtype
        return tested if self.precision == tested else FLOAT64.dtype

    def sensitivity(self, arguments: Sequence[Array], gradient: Array, fraction: float) -> Array:
        """How much one random perturbation of the arguments changes `gradient`."""
        other = self(self.perturbed(arguments, fraction), self.call_dtype)
        other -= gradient
        return np.nan_to_num(np.abs(other, out=other), copy=False, posinf=0)

    def unsaturated(self) -> Array:
        """Each entry's largest size when the inputs are scaled towards 0, times the scale.

        A factor such as 1 − tanh² is a difference of terms of that size. Once it has saturated to
        0, no small perturbation reveals those terms.
        """
        context = self.context
        sizes = np.zeros(context.subject.inputs[self.input_index].size)
        for halvings in range(1, _HALVINGS + 1):
            fraction = 2.0**-halvings
            inputs = islice(
                self.map_arguments(self.arguments, partial(np.multiply, fraction)), 1, None
            )
            grad = signed_grad(context.y.shape, context.subject.dtype, context.rng)
            np.fmax(
                sizes, fraction * _sizes(self(chain([grad], inputs), self.call_dtype)), out=sizes
            )
        return sizes


class Tolerance:
    """The errors allowed in `gradient`, which is the backward's result at its finest precision."""

    def __init__(self, backward: Backward, gradient: Array) -> None:
        context, eps = backward.context, epsilon(backward.precision)
        self.backward, self.gradient = backward, gradient
        x = context.subject.inputs[backward.input_index]
        scale = max(float(np.mean(_sizes(x.astype(np.float64)))), 1)
        self.typical = float(np.linalg.norm(_sizes(gradient)) / np.sqrt(gradient.size))
        # The slope at which a step of the input's usual size changes the result by its own size.
        self._forward_scale = float(_sizes(context.grad * context.y).max()) / scale
        # A gradient that is 0 is confirmed by differences whose error is below this.
        self.negligible = max(
            _ZERO_VS_TYPICAL * self.typical,
            _ZERO_VS_FORWARD * min(self._forward_scale, 1),
            _ZERO_FLOOR,
        )

        terms, size = np.zeros(gradient.size), _PERTURBATION_SIZE * eps
        for _ in range(_PERTURBATIONS):
            np.fmax(terms, backward.sensitivity(backward.arguments, gradient, size), out=terms)
        # Cap the estimate, because a perturbation that crosses a kink does not measure rounding.
        terms = np.minimum(PERTURBATION_MARGIN / eps * terms, self.max_cancellation(FLOAT64.dtype))
        compute = format_for(context.subject.dtype).compute  # to save memory
        self._terms = terms = terms.astype(compute, copy=False)
        self._unsaturated = backward.unsaturated().astype(compute, copy=False)

    def max_cancellation(self, dtype: DType) -> float:
        """The largest error, in eps, that is attributed to cancellation."""
        return reduction_budget(dtype) * (self.typical + self._forward_scale)

    def slack(self, dtype: DType, entries: slice = slice(None)) -> Array:
        """The error that a right formula may have in `dtype`."""
        terms = np.minimum(self._terms[entries], self.max_cancellation(dtype), dtype=np.float64)
        slack = rounding_slack(self.gradient[entries], dtype) + epsilon(dtype) * terms
        return np.asarray(slack + self.approximation(self.gradient[entries]))

    def approximation(self, gradient: Array) -> Array | float:
        """The error that `rtol` allows. A solver leaves some in an entry that should be 0, too."""
        rtol = self.backward.context.options.rtol
        return rtol and rtol * (_sizes(gradient) + _SMALL_ENTRY * self.typical)

    def allowance(self, entries: slice = slice(None), noise: Array | float = 0.0) -> Array:
        """A further error that is only noted, because the forward has lost as much."""
        dtype = self.backward.context.subject.dtype
        fraction = reduction_budget(dtype) * epsilon(dtype)
        lost = fraction * self._unsaturated[entries].astype(np.float64)
        return np.minimum(lost + noise, fraction * self._forward_scale)


def step_sizes(x: Array) -> Array:
    """Steps that keep equal entries equal, and opposite ones opposite. Zeros have one too."""
    return np.where(x == 0, _STEP_AT_ZERO, x)


def _shifted(x: Array, rng: np.random.Generator, fraction: float) -> Array:
    shift = np.asarray(rng.uniform(-1, 1, x.shape))
    shift *= step_sizes(x)
    shift *= fraction
    return np.asarray(np.add(x, shift, out=x, where=np.isfinite(x)))


def rounding_slack(gradient: Array, dtype: DType) -> Array:
    """The error allowed where nothing cancels. A subnormal needs no correct digit."""
    return reduction_budget(dtype) * epsilon(dtype) * _sizes(gradient) + smallest_normal(dtype)


def _sizes(values: Array) -> Array:
    return np.asarray(np.nan_to_num(np.asarray(np.abs(values)), copy=False, posinf=0))
