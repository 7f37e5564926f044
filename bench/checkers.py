"""Several gradient checkers' verdicts on the tests' zoo of pairs: `python -m bench.checkers`."""

import sys
import warnings
from functools import partial
from itertools import product
from pathlib import Path

import jax
import numpy as np
import torch
from autograd.extend import defvjp, primitive
from autograd.test_util import check_vjp as autograd_check_vjp
from jax.test_util import check_vjp as jax_check_vjp
from scipy.optimize import check_grad

import numbact
from devtools import zoo
from devtools.results import records, summary

jax.config.update("jax_enable_x64", True)
DTYPES = ("float64", "float32", "bfloat16")
SCIPY_TOLERANCE = 1e-4  # of the gradient's norm: check_grad leaves the verdict to its caller


def gradients(backward, grad, inputs):
    parts = backward(np.asarray(grad, inputs[0].dtype), *inputs)
    parts = parts if isinstance(parts, tuple) else (parts,)
    return tuple(np.asarray(part, inputs[0].dtype) for part in parts)


def by_numbact(forward, backward, inputs):
    numbact.gradcheck(forward, inputs, backward=backward)


def by_torch(forward, backward, inputs):
    dtype = inputs[0].dtype

    def tensor(array):
        return torch.tensor(np.asarray(array, np.float64)).to(getattr(torch, dtype.name))

    def array(tensor):
        return tensor.detach().double().numpy().astype(dtype)

    class Pair(torch.autograd.Function):
        @staticmethod
        def forward(context, *tensors):
            context.inputs = [*map(array, tensors)]
            return tensor(forward(*context.inputs))

        @staticmethod
        def backward(context, grad):
            return tuple(map(tensor, gradients(backward, array(grad), context.inputs)))

    tensors = [tensor(each).requires_grad_() for each in inputs]
    torch.autograd.gradcheck(Pair.apply, tensors, check_undefined_grad=False)


def by_jax(forward, backward, inputs):
    def value(*arrays):
        cast = (np.asarray(each, inputs[0].dtype) for each in arrays)
        return np.asarray(forward(*cast), inputs[0].dtype)

    jax_check_vjp(value, lambda *a: (value(*a), lambda g: gradients(backward, g, a)), inputs)


def by_autograd(forward, backward, inputs):
    def rule(number, y, *arrays):
        return lambda grad: gradients(backward, grad, arrays)[number]

    pair = primitive(lambda *arrays: np.asarray(forward(*arrays), inputs[0].dtype))
    defvjp(pair, *(partial(rule, number) for number in range(len(inputs))))
    autograd_check_vjp(lambda arrays: pair(*arrays), inputs)


def by_scipy(forward, backward, inputs):
    weights = np.random.default_rng(0).standard_normal(np.shape(forward(*inputs)))

    def split(flat):
        parts = np.split(flat, np.cumsum([each.size for each in inputs])[:-1])
        return [p.reshape(x.shape).astype(x.dtype) for p, x in zip(parts, inputs, strict=True)]

    def joined(arrays):
        return np.concatenate([each.ravel() for each in arrays]).astype(np.float64)

    def gradient(flat):
        return joined(gradients(backward, weights, split(flat)))

    start = joined(inputs)
    error = check_grad(lambda flat: np.sum(weights * forward(*split(flat))), gradient, start)
    assert error <= SCIPY_TOLERANCE * max(1, np.linalg.norm(gradient(start)))


CHECKERS = {
    "numbact": by_numbact,
    "PyTorch": by_torch,
    "JAX": by_jax,
    "HIPS autograd": by_autograd,
    "SciPy": by_scipy,
}


def accepts(checker, pair, dtype):
    forward, backward, shapes = pair
    inputs = zoo.inputs_for(shapes, 0)
    inputs[0].flat[:4] = 0, 3, -3, -20  # the usual kinks, and a tail
    if not np.isfinite(forward(*inputs)).all():
        inputs = tuple(np.random.default_rng(0).uniform(0.1, 0.9, shape) for shape in shapes)
    np.random.seed(0)  # noqa: NPY002  HIPS autograd draws from the global generator
    try:
        checker(forward, backward, tuple(each.astype(dtype) for each in inputs))
    except Exception:
        return False
    return True


def results():
    for name, dtype in product(CHECKERS, DTYPES):
        row = {"checker": name, "dtype": dtype}
        for kind, pairs in ("right", zoo.RIGHT), ("wrong", zoo.WRONG):
            accepted = sum(accepts(CHECKERS[name], pair, dtype) for pair in pairs.values())
            row |= {kind: str(len(pairs)), f"{kind}_accepted": str(accepted)}
        yield row


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    path = Path(sys.argv[1] if sys.argv[1:] else "checkers.csv")
    records.write(path, results(), ["torch", "jax", "autograd", "scipy"])
    print(summary.checkers(path))
