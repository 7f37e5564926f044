"""An elementwise function as a function of one input, at points of our choosing."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from numbact.checking import pointwise
from numbact.checking.context import Context, signed_grad
from numbact.checking.differences import Lines
from numbact.checking.pointwise import Verdicts
from numbact.checking.precision import DType
from numbact.checking.subject import Subject
from numbact.dtypes import Array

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
            result, parts = np.full(at.size, np.nan), [slice(0, at.size)]
            for _ in range(_MOST_RETRIES):
                if not parts:
                    break
                part = parts.pop(0)
                try:
                    inputs = self._inputs(numbers[part], at[part])
                    result[part] = self.context.subject.values(inputs, dtype).ravel()
                except Exception:
                    if (middle := (part.start + part.stop) // 2) > part.start:
                        parts += [slice(part.start, middle), slice(middle, part.stop)]
            return result

        return values

    def claimed(self, chosen: Array) -> Array:
        subject, inputs = self.context.subject, self._inputs(chosen, self.x[chosen])
        grad = signed_grad(inputs[self.number].shape, subject.dtype, self.context.rng)
        gradient = subject.gradients(grad, inputs, subject.dtype)[self.number]
        return np.asarray(gradient / grad).reshape(chosen.size)

    def judge(self, chosen: Array, claimed: Array) -> Verdicts:
        context, dtype = self.context, self.context.subject.dtype
        lines = Lines(self.x, self.values_in(context.calling), context.precision).only(chosen)
        narrow = self.values_in(dtype)
        return pointwise.judge(lines, lambda own, at: narrow(chosen[own], at), claimed, dtype)
