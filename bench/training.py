"""Time an MLP's training step beside HIPS autograd and PyTorch: `python -m bench.training`."""

import sys
from itertools import pairwise
from pathlib import Path

import autograd
import autograd.numpy
import numpy as np
import torch

import numbact
from bench.timing import race
from devtools.results import records, summary

SHAPES = [(32, (64, 64, 10)), (128, (64, 128, 128, 10)), (256, (784, 256, 256, 10))]
RATE = 1e-3


def loss_with(activation):
    def loss(parameters, x, target):
        for weights, bias in zip(parameters[:-2:2], parameters[1:-2:2], strict=True):
            x = activation(x @ weights + bias)
        return ((x @ parameters[-2] + parameters[-1] - target) ** 2).mean()

    return loss


def step_with(gradient, parameters, *data):
    return lambda: [
        p - RATE * g for p, g in zip(parameters, gradient(parameters, *data), strict=True)
    ]


def torch_gradient(parameters, *data):
    leaves = [parameter.detach().requires_grad_() for parameter in parameters]
    return torch.autograd.grad(loss_with(torch.tanh)(leaves, *data), leaves)


def measure(batch, sizes):
    rng = np.random.default_rng(0)
    shapes = [shape for n, m in pairwise(sizes) for shape in ((n, m), (m,))]
    parameters = [0.1 * rng.standard_normal(shape, np.float32) for shape in shapes]
    data = [rng.standard_normal((batch, size), np.float32) for size in (sizes[0], sizes[-1])]
    field = {
        "numbact": step_with(numbact.grad(loss_with(numbact.tanh)), parameters, *data),
        "autograd": step_with(autograd.grad(loss_with(autograd.numpy.tanh)), parameters, *data),
        "torch": step_with(
            torch_gradient, [*map(torch.from_numpy, parameters)], *map(torch.from_numpy, data)
        ),
    }
    # NumPy's BLAS threads spin for longer than the usual pause.
    seconds = race(field, rounds=15, pause=0.3)
    layers = " → ".join(map(str, sizes))
    return {"layers": layers, "batch": str(batch), **records.microseconds(seconds, field)}


if __name__ == "__main__":
    path = Path(sys.argv[1] if sys.argv[1:] else "training.csv")
    records.write(path, (measure(*shape) for shape in SHAPES), ["autograd", "torch"])
    print(summary.training(path))
