"""The gated functions, row functions and losses as PyTorch and NumPy users would compute them.

A forward gives what autograd would keep, and its backward takes (grad, *inputs, that).
"""

from functools import cache, partial
from typing import Any

import numpy as np
import torch
from scipy import special
from torch.nn import functional

from bench.peers import PEERS, Peers, aten, native
from numbact.core.definition import Composite, Definition, Gate


def _product(forward: Any, backward: Any) -> tuple[Any, Any]:
    return (
        lambda a, b: (gate := forward(a), gate * b),
        lambda g, a, b, kept: (backward(g * b, a, kept[0]), g * kept[0]),
    )


def gated_peers(gate: Gate) -> Peers:
    own = PEERS[gate.activation.label]
    in_numpy = _product(own.numpy_forward, own.numpy_backward)
    if not gate.is_split:
        in_torch = _product(own.torch_forward, own.torch_backward)
        return Peers(*in_torch, *in_numpy)
    return Peers(
        native.glu,
        lambda g, x, y: aten.glu_backward(g, x, -1),
        lambda x: in_numpy[0](*np.split(x, 2, -1)[::-1]),
        lambda g, x, y: np.concatenate(in_numpy[1](g, *np.split(x, 2, -1)[::-1], y)[::-1], -1),
    )


def _sparsemax(x: Any, axis: int) -> Any:
    totals = x.sort(axis, descending=True).values.cumsum(axis)
    thresholds = totals.sub_(1).div_(torch.ones_like(x).cumsum_(axis))
    return (x - thresholds.amax(axis, keepdim=True)).relu()


def _sparsemax_backward(axis: int, g: Any, x: Any, y: Any) -> Any:
    support = y.sign()
    mean = (g * support).sum(axis, keepdim=True) / support.sum(axis, keepdim=True)
    return (g - mean).mul_(support)


def _cross_entropy(x: Any, classes: Any) -> Any:
    return (logs := torch.log_softmax(x, 1)), *aten.nll_loss_forward(logs, classes, None, 1, -100)


def _cross_entropy_backward(g: Any, x: Any, classes: Any, kept: Any) -> Any:
    dlogs = aten.nll_loss_backward(g, kept[0], classes, None, 1, -100, kept[2])
    return aten._log_softmax_backward_data(dlogs, kept[0], 1, x.dtype)


def _rms_norm(x: Any, weight: Any) -> Any:
    """Its backward is no kernel of its own on every device, so autograd runs it."""
    leaves = [each.detach().requires_grad_() for each in (x, weight)]
    return functional.rms_norm(leaves[0], x.shape[1:], leaves[1], 1e-6), leaves


def _rms_norm_backward(g: Any, x: Any, weight: Any, kept: Any) -> Any:
    return torch.autograd.grad(*kept, g, retain_graph=True)


def row_peers(name: str, axis: int) -> Peers:
    def total(terms: Any) -> Any:
        return terms.sum(axis, keepdims=True)

    return {
        "softmax": Peers(
            lambda x: torch.softmax(x, axis),
            lambda g, x, y: aten._softmax_backward_data(g, y, axis, x.dtype),
            partial(special.softmax, axis=axis),
            lambda g, x, y: y * (g - total(g * y)),
        ),
        "softmin": Peers(
            lambda x: torch.softmax(-x, axis),
            lambda g, x, y: aten._softmax_backward_data(g, y, axis, x.dtype).neg_(),
            lambda x: special.softmax(-x, axis),
            lambda g, x, y: y * (total(g * y) - g),
        ),
        "log_softmax": Peers(
            lambda x: torch.log_softmax(x, axis),
            lambda g, x, y: aten._log_softmax_backward_data(g, y, axis, x.dtype),
            partial(special.log_softmax, axis=axis),
            lambda g, x, y: g - np.exp(y) * total(g),
        ),
        "logsumexp": Peers(
            lambda x: torch.logsumexp(x, axis),
            lambda g, x, y: (x - y.unsqueeze(axis)).exp_().mul_(g.unsqueeze(axis)),
            lambda x: (
                np.log(np.exp(x - (top := x.max(axis, keepdims=True))).sum(axis))
                + top.squeeze(axis)
            ),
            lambda g, x, y: np.expand_dims(g, axis) * np.exp(x - np.expand_dims(y, axis)),
        ),
        "sparsemax": Peers(partial(_sparsemax, axis=axis), partial(_sparsemax_backward, axis)),
        # These take the last axis of a matrix.
        "cross_entropy": Peers(_cross_entropy, _cross_entropy_backward),
        "layer_norm": Peers(
            lambda x, w, b: torch.native_layer_norm(x, x.shape[1:], w, b, 1e-5),
            lambda g, x, w, b, y: aten.native_layer_norm_backward(
                g, x, x.shape[1:], *y[1:], w, b, [True] * 3
            ),
        ),
        "rms_norm": Peers(_rms_norm, _rms_norm_backward),
        "binary_cross_entropy_with_logits": Peers(
            functional.binary_cross_entropy_with_logits,
            lambda g, x, target, y: x.sigmoid().sub_(target).mul_(g / x.numel()),
        ),
    }[name]


@cache
def peers_of(definition: Definition, axis: int = -1) -> Peers | None:
    if isinstance(definition, Composite):
        return row_peers(definition.name, axis)
    return gated_peers(definition) if isinstance(definition, Gate) else PEERS.get(definition.label)
