"""The gated and row functions as PyTorch and NumPy users would compute them.

A forward gives what autograd would keep, and its backward takes (grad, *inputs, that).
"""

from functools import cache, partial
from typing import Any

import numpy as np
import torch
from scipy import special

from bench.peers import PEERS, Peers, aten, native
from numbact.core.definition import Definition, Gate, RowFunction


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
    }[name]


@cache
def peers_of(definition: Definition, axis: int) -> Peers | None:
    if isinstance(definition, RowFunction):
        return row_peers(definition.name, axis)
    return gated_peers(definition) if isinstance(definition, Gate) else PEERS.get(definition.label)
