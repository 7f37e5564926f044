"""Evaluate an elementwise function and its backward at chosen values of one input."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from numbact.checking import pointwise
from numbact.checking.context import Context, signed_grad
from numbact.checking.differences import Lines
from numbact.checking.pointwise import Trial, Verdicts
from numbact.checking.precision import DType, epsilon, rounding_budget, smallest_normal
from numbact.checking.subject import Subject
from numbact.core.dtypes import Array, format_for

_MAX_RETRIES = 4096  # bounds the time spent on a function that raises at most points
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

        def values(indices: Array, at: Array) -> Array:
            def run(part: slice) -> Array:
                inputs = self._inputs(indices[part], at[part])
                for input_index, factor in (factors or {}).items():
                    inputs[input_index] = np.asarray(
                        inputs[input_index].astype(np.float64) * factor
                    )
                return self.context.subject.values(inputs, dtype)

            return map_skipping_errors(run, at.size)[0]

        return values

    def analytic(self, chosen: Array) -> Array:
        subject, inputs = self.context.subject, self._inputs(chosen, self.x[chosen])
        grad = signed_grad(inputs[self.input_index].shape, subject.dtype, self.context.rng)
        gradient = subject.gradients([grad, *inputs], subject.dtype)[self.input_index]
        return np.asarray(gradient / grad).reshape(chosen.size)

    def judge(self, analytic: Array, *, is_user_data: bool = False) -> Verdicts:
        """Judge the analytic slopes. `is_user_data` is false for added probes."""
        context, dtype = self.context, self.context.subject.dtype
        lines = Lines(self.x, self.values_in(context.call_dtype), context.precision)
        root = np.sqrt(smallest_normal(format_for(dtype).compute))
        underflow_limit = _UNDERFLOW_MARGIN * root * context.subject.is_taped
        narrow = self.values_in(dtype)
        trial = Trial(
            lines, narrow, analytic, dtype, is_user_data, self._others_effect, underflow_limit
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


def map_skipping_errors(run: Callable[[slice], Array], count: int) -> tuple[Array, Array]:
    """Call `run` on `count` points, and bisect any slice on which it raises.

    Returns the results, with NaN where it raised, and a mask of the points that have a result.
    """
    results, is_done, parts = np.full(count, np.nan), np.zeros(count, bool), [slice(0, count)]
    for _ in range(_MAX_RETRIES):
        if not parts:
            break
        part = parts.pop(0)
        try:
            results[part], is_done[part] = run(part).ravel(), True
        except Exception:
            if (middle := (part.start + part.stop) // 2) > part.start:
                parts += [slice(part.start, middle), slice(middle, part.stop)]
    return results, is_done
