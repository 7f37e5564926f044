"""Evaluate an elementwise function and its backward at chosen values of one input."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from numbact.checking import pointwise
from numbact.checking.context import Context, signed_grad
from numbact.checking.differences import Lines
from numbact.checking.pointwise import Trial, Verdicts
from numbact.checking.precision import DType, epsilon, rounding_budget, smallest_normal
from numbact.checking.refusals import Refusals
from numbact.checking.subject import Subject
from numbact.core.dtypes import Array, format_for

_KNOWN_POINTS = 256  # so many of the user's points show where the function does not raise
# A chain rule that squares a reciprocal, as for 1/(1 + exp(−x)), underflows for slopes below
# about the root of the smallest normal float. This factor allows for the rule's other terms.
_UNDERFLOW_MARGIN = 4
_DIFFERENCE_STEP_POWER = 1 / 3  # eps to this power is the usual step for a central difference


def inputs_at(subject: Subject, shape: tuple[int, ...], rows: Array) -> list[Array]:
    """The inputs at some elements of the result, each with as many axes as before."""
    return [
        np.broadcast_to(each, shape).flat[rows].reshape((1,) * (each.ndim - 1) + (-1,))
        if each.size > 1 or each.shape == shape
        else each
        for each in subject.inputs
    ]


@dataclass
class Points:
    """Values `x` of one input. `rows` gives the flat index of the other inputs' values for each."""

    context: Context
    input_index: int
    x: Array
    rows: Array

    def _inputs(self, indices: Array, at: Array) -> list[Array]:
        subject = self.context.subject
        if at.size < (size := subject.arguments.library.batch_size(at.size)):
            indices, at = np.resize(indices, size), np.resize(at, size)
        shape = (1,) * (subject.inputs[self.input_index].ndim - 1) + (-1,)
        if len(subject.inputs) == 1:
            return [at.reshape(shape)]
        inputs = inputs_at(subject, self.context.y.shape, self.rows[indices])
        inputs[self.input_index] = at.reshape(shape)
        return inputs

    def values_in(
        self, dtype: DType, factors: Mapping[int, float] | None = None
    ) -> Callable[[Array, Array], Array]:
        """The forward. Where it raises, as some do outside their domain, the value is NaN.

        `factors` scales some of the other inputs.
        """

        subject = self.context.subject
        domain, refusals = subject.domains[self.input_index], self._refusals(dtype)

        def values(indices: Array, at: Array) -> Array:
            def run(part: Array) -> Array:
                inputs = self._inputs(indices[part], at[part])
                for n, factor in (factors or {}).items():
                    wide = inputs[n].astype(np.float64)
                    inputs[n] = subject.domains[n].held(np.asarray(wide * factor), wide)
                return subject.values(inputs, dtype).reshape(-1)[: part.size]

            is_inside = np.ones(at.size, bool)
            if domain.is_bounded:
                is_inside = domain.holds(at.astype(dtype)) & np.isfinite(at)
            return refusals.map(run, at, is_inside)[0]

        return values

    def _refusals(self, dtype: DType) -> Refusals:
        known, key = self.context.refusals, (self.input_index, dtype)
        if key not in known:
            x = self.context.subject.inputs[self.input_index]
            known[key] = Refusals(x.flat[:: -(-x.size // _KNOWN_POINTS)].astype(np.float64))
        return known[key]

    def analytic(self, chosen: Array) -> Array:
        subject, inputs = self.context.subject, self._inputs(chosen, self.x[chosen])
        grad = signed_grad(inputs[self.input_index].shape, subject.dtype, self.context.rng)
        gradient = subject.gradients([grad, *inputs], subject.dtype)[self.input_index]
        return np.asarray(gradient / grad).reshape(-1)[: chosen.size]

    def judge(self, analytic: Array, *, is_user_data: bool = False) -> Verdicts:
        """Judge the analytic slopes. `is_user_data` is false for added probes."""
        context, dtype = self.context, self.context.subject.dtype
        lines = Lines(self.x, self.values_in(context.call_dtype), context.precision)
        root = np.sqrt(smallest_normal(format_for(dtype).compute))
        underflow_limit = _UNDERFLOW_MARGIN * root * context.subject.pair.is_automatic
        narrow = self.values_in(dtype)
        trial = Trial(
            lines,
            narrow,
            analytic,
            dtype,
            is_user_data,
            self._others_effect,
            underflow_limit,
            context.options.rtol,
        )
        return pointwise.judge(trial)

    def _others_effect(self, indices: Array, steps: Array) -> Array:
        """How much rounding the other inputs can change each slope, as in σ(x) − label.

        This is measured on the forward, because a faulty backward would excuse its own errors.
        """
        context, x, effect = self.context, self.x[indices], np.zeros(indices.size)
        others = sorted(set(range(len(context.subject.inputs))) - {self.input_index})
        if not others or not indices.size:
            return effect

        def secant(factors: Mapping[int, float]) -> Array:
            values = self.values_in(context.call_dtype, factors)
            rise = values(indices, x + steps) - values(indices, x - steps)
            return np.asarray(rise / (2 * steps))

        rounding = rounding_budget(context.subject.dtype) * epsilon(context.subject.dtype)
        # A perturbation that is too small to measure is enlarged, and its effect is scaled back.
        shift = max(rounding, epsilon(context.precision) ** _DIFFERENCE_STEP_POWER)
        usual = secant({})
        for other in others:
            effect += np.nan_to_num(np.abs(secant({other: 1 - shift}) - usual), posinf=0)
        return effect * (rounding / shift)
