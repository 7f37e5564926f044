"""Check a backward's derivative by grad, which a framework's code can cut with a `detach`.

A backward is linear in grad. So its derivative along any direction is its own result for that.
"""

import math

import numpy as np

from numbact.autograd.types import Like
from numbact.checking.context import Context, signed_grad
from numbact.checking.pairs import as_variables
from numbact.checking.precision import epsilon
from numbact.checking.report import Finding

_TRIALS = 2  # a random direction may miss an error by chance


def check(context: Context) -> None:
    subject, dtype = context.subject, context.call_dtype
    library, inputs = subject.arguments.library, [each.astype(dtype) for each in subject.inputs]

    def joined(grad: Like) -> Like:
        with library.differentiable_gradients():
            parts = subject.pair.pullback(grad, *as_variables(subject.arguments, inputs))
        return library.joined([each for each in parts if each is not None])

    for _ in range(_TRIALS):
        direction = signed_grad(context.y.shape, dtype, context.rng)
        with library.session(dtype):
            along = library.to_numpy(joined(library.variable(direction.astype(dtype))))
            weights = signed_grad(along.shape, dtype, context.rng)
            grad = library.variable(context.grad.astype(dtype))
            (part,) = library.gradients(joined, [grad], library.cast(weights, dtype))
        got, expected = library.to_numpy(part) * direction, along * weights
        allowed = math.sqrt(epsilon(context.precision)) + context.options.rtol
        if abs(got.sum() - expected.sum()) > allowed * np.linalg.norm(expected):
            message = "second order: the backward's derivative with respect to grad is wrong"
            context.fail(Finding("slope", message, cause="grad is detached in the backward"))
            return
