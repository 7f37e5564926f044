"""The calls that race in one cell of the benchmark. Each allocates and returns its results."""

from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import jax
import numpy as np
import torch

import numbact
from bench.composite_peers import peers_of
from bench.jax_peers import jax_forward
from bench.onnx_peers import onnx_forward
from numbact.core.definition import Definition

Contestant = Callable[[], Any]
Shape = tuple[int, ...]


@lru_cache(4)
def _drawn(shape: Shape, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(shape)


@lru_cache(4)
def _operand(dtype: str, shape: Shape, seed: int, bounded: Definition | None) -> dict[str, Any]:
    """Seeded numbers in each library's own kind of array. Seed 0 is grad's."""
    numbers = (2 if seed else 1) * _drawn(shape, seed)
    array = np.asarray(bounded.within_domain(numbers) if bounded else numbers).astype(dtype)
    tensor = torch.from_numpy(array.astype(np.float64)).to(getattr(torch, dtype), copy=True)
    return {"numpy": array, "torch": tensor, "jax": jax.numpy.array(array)}


def contestants(
    definition: Definition, dtype: str, shape: Shape, both: bool
) -> dict[str, Contestant]:
    """For the forward, or for `both` passes. A function without peers is timed alone."""
    bounded = definition if np.isfinite(definition.domain).any() else None
    inputs = [_operand(dtype, shape, 1 + number, bounded) for number in range(definition.inputs)]
    forward, backward = (getattr(numbact, definition.name + end) for end in ("", "_backward"))
    given = (*(each["numpy"] for each in inputs), *definition.example_arguments().values())
    grad = _operand(dtype, forward(*given).shape, 0, None)
    with_grad = grad["numpy"], *given

    def operands(library: str) -> list[Any]:
        return [each[library] for each in (grad, *inputs)]

    field: dict[str, Contestant] = {"numbact": lambda: forward(*given)}
    if both:
        field["numbact"] = lambda: (forward(*given), backward(*with_grad))
    if peers := peers_of(definition):
        field["torch"] = _pair(peers.torch_forward, peers.torch_backward, both, *operands("torch"))
        field["jax"] = _jax(definition, both, *operands("jax"))
        field["numpy"] = _pair(peers.numpy_forward, peers.numpy_backward, both, *operands("numpy"))
    if not both and (in_onnx := onnx_forward(definition.label, given[0])):
        field["onnxruntime"] = in_onnx
    return field


def _pair(forward: Any, backward: Any, both: bool, grad: Any, *inputs: Any) -> Contestant:
    if both:
        return lambda: (y := forward(*inputs), backward(grad, *inputs, y))
    return lambda: forward(*inputs)


@cache
def _jitted(forward: Any, both: bool) -> Any:
    def with_gradient(grad: Any, *operands: Any) -> Any:
        y, pullback = jax.vjp(forward, *operands)
        return y, *pullback(grad)

    return jax.jit(with_gradient if both else forward)


def _jax(definition: Definition, both: bool, grad: Any, *inputs: Any) -> Contestant:
    function = _jitted(jax_forward(definition), both)
    if definition.name == "prelu":
        inputs += (jax.numpy.array(0.25, grad.dtype),)
    if not both:
        return lambda: function(*inputs).block_until_ready()

    def call() -> Any:
        results = function(grad, *inputs)
        results[-1].block_until_ready()
        return results

    return call
