"""The calls that race in one cell of the benchmark. Each allocates and returns its results."""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import numpy as np
import torch

import numbact
from bench.peers import PEERS, Peers
from numbact.definition import Activation

Contestant = Callable[[], Any]


class Inputs:
    """Seeded x and grad, once in each library's own kind of array."""

    def __init__(self, dtype: str, size: int) -> None:
        rng = np.random.default_rng(0)
        self.numpy = [(scale * rng.standard_normal(size)).astype(dtype) for scale in (2, 1)]
        self.torch = [
            torch.from_numpy(array.astype(np.float64)).to(getattr(torch, dtype), copy=True)
            for array in self.numpy
        ]
        self.jax = [jax.numpy.array(array) for array in self.numpy]


def contestants(activation: Activation, inputs: Inputs, both: bool) -> dict[str, Contestant]:
    """For the forward, or for `both` passes. An activation without peers is timed alone."""
    x, grad = inputs.numpy
    field = {"numbact": _numbact(activation, x, grad, both)}
    if peers := PEERS.get(activation.label):
        field["torch"] = _pair(peers.torch_forward, peers.torch_backward, *inputs.torch, both)
        field["jax"] = _jax(activation, peers, *inputs.jax, both)
        field["numpy"] = _pair(peers.numpy_forward, peers.numpy_backward, x, grad, both)
    field["copy"] = (lambda: (x.copy(), grad.copy())) if both else x.copy
    return field


def _numbact(activation: Activation, x: Any, grad: Any, both: bool) -> Contestant:
    forward = getattr(numbact, activation.name)
    backward = getattr(numbact, f"{activation.name}_backward")
    examples = [each.example for each in activation.parameters if each.example is not None]
    given = (*examples, *activation.options.values())
    forward_arguments, backward_arguments = (x, *given), (grad, x, *given)
    if both:
        return lambda: (forward(*forward_arguments), backward(*backward_arguments))
    return lambda: forward(*forward_arguments)


def _pair(forward: Any, backward: Any, x: Any, grad: Any, both: bool) -> Contestant:
    if both:
        return lambda: (y := forward(x), backward(grad, x, y))
    return lambda: forward(x)


@cache
def _jitted(forward: Any, both: bool) -> Any:
    def with_gradient(grad: Any, *operands: Any) -> Any:
        y, pullback = jax.vjp(forward, *operands)
        return y, *pullback(grad)

    return jax.jit(with_gradient if both else forward)


def _jax(activation: Activation, peers: Peers, x: Any, grad: Any, both: bool) -> Contestant:
    function = _jitted(peers.jax_forward, both)
    operands = (x, jax.numpy.array(0.25, x.dtype)) if activation.name == "prelu" else (x,)
    if not both:
        return lambda: function(*operands).block_until_ready()

    def call() -> Any:
        results = function(grad, *operands)
        results[-1].block_until_ready()
        return results

    return call
