"""An elementwise function as a function of one input, at points of our choosing."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from numbact.checking import pointwise
from numbact.checking.context import Context, signed_grad
from numbact.checking.differences import Lines
from numbact.checking.pointwise import Verdicts
from numbact.checking.precision import DType, epsilon, roundings, smallest_normal
from numbact.checking.subject import Subject
from numbact.dtypes import Array, format_for

_MOST_RETRIES = 4096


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
    """Values of one input, each beside the other inputs' elements at a row of the user's data."""

    context: Context
    number: int
    x: Array
    rows: Array

    def _inputs(self, numbers: Array, at: Array) -> list[Array]:
        subject = self.context.subject
        shape = (1,) * (subject.inputs[self.number].ndim - 1) + (-1,)
        if len(subject.inputs) == 1:
            return [at.reshape(shape)]
        inputs = inputs_at(subject, self.context.y.shape, self.rows[numbers])
        inputs[self.number] = at.reshape(shape)
        return inputs

    def values_in(self, dtype: DType) -> Callable[[Array, Array], Array]:
        """The forward. Where it raises, as some do outside their domain, the value is NaN."""

        def values(numbers: Array, at: Array) -> Array:
            def run(part: slice) -> Array:
                return self.context.subject.values(self._inputs(numbers[part], at[part]), dtype)

            return around_errors(run, at.size)[0]

        return values

    def claimed(self, chosen: Array, others_times: float = 1.0) -> Array:
        subject, inputs = self.context.subject, self._inputs(chosen, self.x[chosen])
        for number in set(range(len(inputs))) - {self.number}:
            inputs[number] = inputs[number].astype(np.float64) * others_times
        grad = signed_grad(inputs[self.number].shape, subject.dtype, self.context.rng)
        gradient = subject.gradients(grad, inputs, subject.dtype)[self.number]
        return np.asarray(gradient / grad).reshape(chosen.size)

    def judge(self, chosen: Array, claimed: Array) -> Verdicts:
        context, dtype = self.context, self.context.subject.dtype
        lines = Lines(self.x, self.values_in(context.calling), context.precision).only(chosen)
        narrow = self.values_in(dtype)
        found = pointwise.judge(lines, lambda own, at: narrow(chosen[own], at), claimed, dtype)
        off = np.flatnonzero(found.verdict == pointwise.WRONG)
        if off.size and len(context.subject.inputs) > 1:
            # No better can be asked than the other inputs' roundings allow, as in σ(x) − label.
            factor, wrong = 1 - roundings(dtype) * epsilon(dtype), chosen[off]
            moved = around_errors(lambda part: self.claimed(wrong[part], factor), off.size)[0]
            reach = found.allowed[off] + np.abs(moved - claimed[off])
            found.verdict[off[found.slopes.distance(claimed)[off] <= reach]] = pointwise.IMPRECISE
        if len(context.subject.inputs) > 1:
            # Another input may magnify the steps between subnormals, which no noise estimate sees.
            is_faint = np.fmax(np.abs(found.slopes.middle), np.abs(claimed)) < smallest_normal(
                dtype
            )
            found.verdict[(found.verdict == pointwise.IMPRECISE) & is_faint] = pointwise.UNRESOLVED
        if context.subject.is_taped:
            # The chain rule passes through the square of a reciprocal, as in 1/(1 + exp(−x)).
            least = 4 * np.sqrt(smallest_normal(format_for(dtype).compute))
            is_faint = np.fmax(np.abs(found.slopes.middle), np.abs(claimed)) < least
            found.verdict[(found.verdict == pointwise.WRONG) & is_faint] = pointwise.OVERFLOWED
        return found


def around_errors(run: Callable[[slice], Array], count: int) -> tuple[Array, Array]:
    """`run` on all of so many points, halving what raises: (results or NaN, which have one)."""
    results, is_done, parts = np.full(count, np.nan), np.zeros(count, bool), [slice(0, count)]
    for _ in range(_MOST_RETRIES):
        if not parts:
            break
        part = parts.pop(0)
        try:
            results[part], is_done[part] = run(part).ravel(), True
        except Exception:
            if (middle := (part.start + part.stop) // 2) > part.start:
                parts += [slice(part.start, middle), slice(middle, part.stop)]
    return results, is_done
