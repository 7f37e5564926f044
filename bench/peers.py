"""Each activation as PyTorch and NumPy users would compute it, at the benchmark's parameters.

A backward takes (grad, x, y): a peer that can reuse its output does so.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.special import expit, log_expit, log_ndtr, logit, ndtr
from torch.nn import functional

Function = Callable[..., Any]


class Peers(NamedTuple):
    torch_forward: Function
    torch_backward: Function
    numpy_forward: Function | None = None
    numpy_backward: Function | None = None


class _Aten:
    """ATen's operators, without the Python frames of `torch.ops`."""

    def __getattr__(self, name: str) -> Function:
        setattr(self, name, getattr(torch.ops.aten, name).default._op)
        return getattr(self, name)


aten, native = _Aten(), torch._C._nn
SELU_SCALE, SELU_ALPHA = 1.0507009873554805, 1.6732632423543772
ROOT_2_OVER_PI = 0.7978845608028654
WEIGHT = {
    dtype: torch.tensor([0.25], dtype=dtype)
    for dtype in (torch.float32, torch.float64, torch.bfloat16, torch.float16)
}


def _torch_prelu_backward(g: Any, x: Any, _: Any) -> Any:
    dx, terms = aten._prelu_kernel_backward(g, x, WEIGHT[x.dtype])
    return dx, terms.sum()


def _torch_gelu_sigmoid_backward(g: Any, x: Any, _: Any) -> Any:
    return aten.silu_backward(g, 1.702 * x)


def _torch_log_ndtr(x: Any) -> Any:
    """It has no 16-bit version."""
    return torch.special.log_ndtr(x.to(torch.promote_types(x.dtype, torch.float32))).to(x.dtype)


def _numpy_gelu_tanh_gate(x: Any) -> Any:
    return np.tanh(ROOT_2_OVER_PI * (x + 0.044715 * x * x * x))


def _numpy_gelu_tanh_backward(g: Any, x: Any, _: Any) -> Any:
    t = _numpy_gelu_tanh_gate(x)
    return g * 0.5 * (1 + t + x * (1 - t * t) * ROOT_2_OVER_PI * (1 + 0.134145 * x * x))


def _numpy_silu_backward(g: Any, x: Any, _: Any) -> Any:
    s = expit(x)
    return g * s * (1 + x * (1 - s))


def _numpy_mish_backward(g: Any, x: Any, _: Any) -> Any:
    t = np.tanh(np.logaddexp(0, x))
    return g * (t + x * expit(x) * (1 - t * t))


PEERS = {
    "relu": Peers(
        torch.relu,
        lambda g, x, y: aten.threshold_backward(g, y, 0),
        lambda x: np.maximum(x, 0),
        lambda g, x, y: g * (x > 0),
    ),
    "relu6": Peers(
        native.relu6,
        lambda g, x, y: aten.hardtanh_backward(g, x, 0, 6),
        lambda x: np.clip(x, 0, 6),
        lambda g, x, y: g * ((x > 0) & (x < 6)),
    ),
    "leaky_relu": Peers(
        native.leaky_relu,
        lambda g, x, y: aten.leaky_relu_backward(g, x, 0.01, False),
        lambda x: np.maximum(x, 0.01 * x),
        lambda g, x, y: np.where(x > 0, g, 0.01 * g),
    ),
    "prelu": Peers(
        lambda x: torch.prelu(x, WEIGHT[x.dtype]),
        _torch_prelu_backward,
        lambda x: np.maximum(x, 0.25 * x),
        lambda g, x, y: (np.where(x > 0, g, 0.25 * g), (g * np.minimum(x, 0)).sum()),
    ),
    "threshold": Peers(
        lambda x: torch.threshold(x, 0.5, -2.0),
        lambda g, x, y: aten.threshold_backward(g, x, 0.5),
        lambda x: np.where(x <= 0.5, -2.0, x),
        lambda g, x, y: g * (x > 0.5),
    ),
    "hardtanh": Peers(
        native.hardtanh,
        lambda g, x, y: aten.hardtanh_backward(g, x, -1, 1),
        lambda x: np.clip(x, -1, 1),
        lambda g, x, y: g * (abs(x) < 1),
    ),
    "clamp": Peers(
        lambda x: torch.clamp(x, -0.5, 1.5),
        lambda g, x, y: torch.where((x >= -0.5).logical_and_(x <= 1.5), g, 0.0),
        lambda x: np.clip(x, -0.5, 1.5),
        lambda g, x, y: g * ((x >= -0.5) & (x <= 1.5)),
    ),
    "hardsigmoid": Peers(
        native.hardsigmoid,
        lambda g, x, y: aten.hardsigmoid_backward(g, x),
        lambda x: np.clip(x + 3, 0, 6) / 6,
        lambda g, x, y: g * (abs(x) < 3) / 6,
    ),
    "hardswish": Peers(
        native.hardswish,
        lambda g, x, y: aten.hardswish_backward(g, x),
        lambda x: x * np.clip(x + 3, 0, 6) / 6,
        lambda g, x, y: g * np.where(abs(x) < 3, x / 3 + 0.5, x > 0),
    ),
    "hardshrink": Peers(
        torch.hardshrink,
        lambda g, x, y: aten.hardshrink_backward(g, x, 0.5),
        lambda x: x * (abs(x) > 0.5),
        lambda g, x, y: g * (abs(x) > 0.5),
    ),
    "softshrink": Peers(
        native.softshrink,
        lambda g, x, y: aten.softshrink_backward(g, x, 0.5),
        lambda x: x - np.clip(x, -0.5, 0.5),
        lambda g, x, y: g * (abs(x) > 0.5),
    ),
    "elu": Peers(
        native.elu,
        lambda g, x, y: aten.elu_backward(g, 1, 1, 1, False, x),
        lambda x: np.where(x > 0, x, np.expm1(x)),
        lambda g, x, y: g * np.minimum(y + 1, 1),
    ),
    "celu": Peers(
        torch.celu,
        lambda g, x, y: aten.elu_backward(g, 1, 1, 1, False, x),
        lambda x: np.where(x > 0, x, np.expm1(x)),
        lambda g, x, y: g * np.minimum(y + 1, 1),
    ),
    "selu": Peers(
        torch.selu,
        lambda g, x, y: aten.elu_backward(g, SELU_ALPHA, SELU_SCALE, 1, False, x),
        lambda x: SELU_SCALE * np.where(x > 0, x, SELU_ALPHA * np.expm1(x)),
        lambda g, x, y: g * np.where(x > 0, SELU_SCALE, y + SELU_SCALE * SELU_ALPHA),
    ),
    "sigmoid": Peers(
        torch.sigmoid,
        lambda g, x, y: aten.sigmoid_backward(g, y),
        expit,
        lambda g, x, y: g * y * (1 - y),
    ),
    "logsigmoid": Peers(
        aten.log_sigmoid_forward,
        lambda g, x, y: aten.log_sigmoid_backward(g, x, y[1]),
        log_expit,
        lambda g, x, y: g * expit(-x),
    ),
    "tanh": Peers(
        torch.tanh,
        lambda g, x, y: aten.tanh_backward(g, y),
        np.tanh,
        lambda g, x, y: g * (1 - y * y),
    ),
    "tanhshrink": Peers(
        functional.tanhshrink,
        lambda g, x, y: g - aten.tanh_backward(g, x - y),
        lambda x: x - np.tanh(x),
        lambda g, x, y: g * (x - y) ** 2,
    ),
    "softsign": Peers(
        functional.softsign,
        lambda g, x, y: g / x.abs().add_(1).square_(),
        lambda x: x / (1 + abs(x)),
        lambda g, x, y: g / (1 + abs(x)) ** 2,
    ),
    "softplus": Peers(
        native.softplus,
        lambda g, x, y: aten.softplus_backward(g, x, 1, 20),
        lambda x: np.logaddexp(0, x),
        lambda g, x, y: g * expit(x),
    ),
    "squareplus": Peers(
        lambda x: (x * x).add_(4).sqrt_().add_(x).mul_(0.5),
        lambda g, x, y: (g * y).div_(2 * y - x),
        lambda x: (x + np.sqrt(x * x + 4)) / 2,
        lambda g, x, y: g * y / (2 * y - x),
    ),
    "gelu": Peers(
        native.gelu,
        lambda g, x, y: aten.gelu_backward(g, x),
        lambda x: x * ndtr(x),
        lambda g, x, y: g * (ndtr(x) + x * np.exp(-0.5 * x * x) * (ROOT_2_OVER_PI / 2)),
    ),
    "gelu_tanh": Peers(
        lambda x: native.gelu(x, approximate="tanh"),
        lambda g, x, y: aten.gelu_backward(g, x, approximate="tanh"),
        lambda x: 0.5 * x * (1 + _numpy_gelu_tanh_gate(x)),
        _numpy_gelu_tanh_backward,
    ),
    "gelu_sigmoid": Peers(
        lambda x: (1.702 * x).sigmoid_().mul_(x),
        _torch_gelu_sigmoid_backward,
        lambda x: x * expit(1.702 * x),
        lambda g, x, y: _numpy_silu_backward(g, 1.702 * x, y),
    ),
    "silu": Peers(
        native.silu,
        lambda g, x, y: aten.silu_backward(g, x),
        lambda x: x * expit(x),
        _numpy_silu_backward,
    ),
    "mish": Peers(
        native.mish,
        lambda g, x, y: aten.mish_backward(g, x),
        lambda x: x * np.tanh(np.logaddexp(0, x)),
        _numpy_mish_backward,
    ),
    "squared_relu": Peers(
        lambda x: torch.relu(x).square_(),
        lambda g, x, y: torch.relu(x).mul_(g).mul_(2),
        lambda x: np.maximum(x, 0) ** 2,
        lambda g, x, y: 2 * g * np.maximum(x, 0),
    ),
    "softcap": Peers(
        lambda x: (inner := (x / 50).tanh_(), inner * 50),
        lambda g, x, y: aten.tanh_backward(g, y[0]),
        lambda x: 50 * np.tanh(x / 50),
        lambda g, x, y: g * (1 - (y / 50) ** 2),
    ),
    "log_ndtr": Peers(
        _torch_log_ndtr,
        lambda g, x, y: torch.addcmul(-y, x, x, value=-0.5).exp_().mul_(g).mul_(ROOT_2_OVER_PI / 2),
        log_ndtr,
        lambda g, x, y: g * (ROOT_2_OVER_PI / 2) * np.exp(-y - x * x / 2),
    ),
    "logaddexp": Peers(
        torch.logaddexp,
        lambda g, a, b, y: ((a - y).exp_().mul_(g), (b - y).exp_().mul_(g)),
        np.logaddexp,
        lambda g, a, b, y: (g * np.exp(a - y), g * np.exp(b - y)),
    ),
    "sparse_plus": Peers(
        lambda x: torch.where(x >= 1, x, (x + 1).relu_().square_().mul_(0.25)),
        lambda g, x, y: native.hardtanh(x).add_(1).mul_(0.5).mul_(g),
        lambda x: np.where(x >= 1, x, np.maximum(x + 1, 0) ** 2 / 4),
        lambda g, x, y: g * np.clip((x + 1) / 2, 0, 1),
    ),
    "sparse_sigmoid": Peers(
        lambda x: native.hardtanh(x).add_(1).mul_(0.5),
        lambda g, x, y: aten.hardtanh_backward(g, x, -1, 1).mul_(0.5),
        lambda x: np.clip((x + 1) / 2, 0, 1),
        lambda g, x, y: g * (abs(x) < 1) / 2,
    ),
    "logit": Peers(
        torch.logit,
        lambda g, x, y: aten.logit_backward(g, x),
        logit,
        lambda g, x, y: g / (x * (1 - x)),
    ),
    "log_softplus": Peers(
        lambda x: (inner := native.softplus(x), inner.log()),
        lambda g, x, y: aten.softplus_backward(g / y[0], x, 1, 20),
        lambda x: np.log(np.logaddexp(0, x)),
        lambda g, x, y: g * expit(x) * np.exp(-y),
    ),
    "softplus_inverse": Peers(
        lambda x: x.expm1().log_(),
        lambda g, x, y: (x - y).exp_().mul_(g),
        lambda x: np.log(np.expm1(x)),
        lambda g, x, y: g * np.exp(x - y),
    ),
    "log1mexp": Peers(
        lambda x: x.neg().expm1_().neg_().log_(),
        lambda g, x, y: g / x.expm1(),
        lambda x: np.log(-np.expm1(-x)),
        lambda g, x, y: g / np.expm1(x),
    ),
}
