"""Row functions and losses, each as numbact, PyTorch and JAX users would call it."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from torch.nn import functional

import numbact
from bench.composite_peers import row_peers
from devtools.results.cells import ROW_SHAPES, size_label

CLASSES = [(8192, 10), (1024, 1000), (128, 50257)]
FEATURES = [(64, 768), (2048, 768), (16, 4096), (1024, 4096)]


class Case(NamedTuple):
    name: str
    size: str
    arrays: list[np.ndarray]  # in float64, or classes
    watched: int  # so many of the first get a gradient
    options: dict[str, Any]  # numbact's
    torch: Callable[..., Any]
    jax: Callable[..., Any]

    def torch_by_hand(self) -> Callable[..., Any]:
        """(grad, *tensors) -> both passes, by PyTorch's kernels."""
        forward, backward, *_ = row_peers(self.name, self.options.get("axis", -1))
        return lambda grad, *tensors: ((y := forward(*tensors)), backward(grad, *tensors, y))


def normal(shape: tuple[int, ...], seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(shape)


def _jax_sparsemax(x: Any, axis: int) -> Any:
    totals = jnp.sort(x, axis, descending=True).cumsum(axis)
    return jax.nn.relu(x - ((totals - 1) / jnp.ones_like(x).cumsum(axis)).max(axis, keepdims=True))


def _along(name: str, shape: tuple[int, ...], axis: int) -> Case:
    others = {"softmin": lambda x, axis: jax.nn.softmax(-x, axis), "sparsemax": _jax_sparsemax}
    in_jax = partial(others.get(name) or getattr(jax.nn, name), axis=axis)
    in_torch, size = row_peers(name, axis).torch_forward, size_label(shape, axis)
    return Case(name, size, [2 * normal(shape)], 1, {"axis": axis}, in_torch, in_jax)


def _cross_entropy(shape: tuple[int, int]) -> Case:
    def in_jax(x: Any, classes: Any) -> Any:
        own = jnp.take_along_axis(x, classes[:, None], 1)[:, 0]
        return (jax.nn.logsumexp(x, 1) - own).mean()

    arrays = [2 * normal(shape), np.random.default_rng(1).integers(shape[1], size=shape[0])]
    size = size_label(shape, 1)
    return Case("cross_entropy", size, arrays, 1, {}, functional.cross_entropy, in_jax)


def _binary_cross_entropy(shape: tuple[int, int]) -> Case:
    return Case(
        "binary_cross_entropy_with_logits",
        "×".join(map(str, shape)),
        [2 * normal(shape), 1.0 * (normal(shape, 1) > 0)],
        1,
        {},
        functional.binary_cross_entropy_with_logits,
        lambda x, target: (jax.nn.softplus(x) - target * x).mean(),
    )


def _layer_norm(shape: tuple[int, int]) -> Case:
    return Case(
        "layer_norm",
        size_label(shape, 1),
        [2 * normal(shape), normal(shape[1:], 1), normal(shape[1:], 2)],
        3,
        {},
        lambda x, weight, bias: functional.layer_norm(x, shape[1:], weight, bias),
        lambda x, weight, bias: jax.nn.standardize(x) * weight + bias,
    )


def _rms_norm(shape: tuple[int, int]) -> Case:
    return Case(
        "rms_norm",
        size_label(shape, 1),
        [2 * normal(shape), normal(shape[1:], 1)],
        2,
        {},
        lambda x, weight: functional.rms_norm(x, shape[1:], weight, 1e-6),
        lambda x, weight: x * jax.lax.rsqrt((x * x).mean(1, keepdims=True) + 1e-6) * weight,
    )


def cases() -> Iterator[Callable[[], Case]]:
    """Each draws its arrays when it is called."""
    for name in ("softmax", "log_softmax"):
        yield from (partial(_along, name, *each) for each in ROW_SHAPES)
    yield from (partial(_cross_entropy, shape) for shape in CLASSES)
    yield from (partial(make, shape) for make in (_layer_norm, _rms_norm) for shape in FEATURES)
    yield from (partial(_along, name, (1024, 1024), 1) for name in ("softmin", "logsumexp"))
    yield partial(_along, "sparsemax", (1024, 128), 1)
    yield partial(_binary_cross_entropy, (1024, 1000))


def in_numbact(case: Case, suffix: str = "") -> Callable[..., Any]:
    return partial(getattr(numbact, case.name + suffix), **case.options)
