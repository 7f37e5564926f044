"""Fast activation functions, forward and backward, that are right at the edges."""

import typing as _typing

from numbact import maths, ufuncs
from numbact.activations.clamps import (
    clamp,
    clamp_backward,
    hardtanh,
    hardtanh_backward,
    relu6,
    relu6_backward,
)
from numbact.activations.exponential_units import (
    celu,
    celu_backward,
    elu,
    elu_backward,
    selu,
    selu_backward,
)
from numbact.activations.gated import (
    geglu,
    geglu_backward,
    glu,
    glu_backward,
    reglu,
    reglu_backward,
    swiglu,
    swiglu_backward,
)
from numbact.activations.gelu import gelu, gelu_backward
from numbact.activations.hard import (
    hardsigmoid,
    hardsigmoid_backward,
    hardswish,
    hardswish_backward,
)
from numbact.activations.hyperbolic import (
    softcap,
    softcap_backward,
    tanh,
    tanh_backward,
    tanhshrink,
    tanhshrink_backward,
)
from numbact.activations.leaky import leaky_relu, leaky_relu_backward, prelu, prelu_backward
from numbact.activations.links import (
    log1mexp,
    log1mexp_backward,
    log_softplus,
    log_softplus_backward,
    logit,
    logit_backward,
    softplus_inverse,
    softplus_inverse_backward,
)
from numbact.activations.log_probabilities import (
    log_ndtr,
    log_ndtr_backward,
    logaddexp,
    logaddexp_backward,
)
from numbact.activations.losses import (
    binary_cross_entropy_with_logits,
    binary_cross_entropy_with_logits_backward,
    cross_entropy,
    cross_entropy_backward,
)
from numbact.activations.norms import layer_norm, layer_norm_backward, rms_norm, rms_norm_backward
from numbact.activations.quadratics import (
    sparse_plus,
    sparse_plus_backward,
    sparse_sigmoid,
    sparse_sigmoid_backward,
    squared_relu,
    squared_relu_backward,
)
from numbact.activations.rectifiers import relu, relu_backward, threshold, threshold_backward
from numbact.activations.self_gated import mish, mish_backward, silu, silu_backward
from numbact.activations.shrinks import (
    hardshrink,
    hardshrink_backward,
    softshrink,
    softshrink_backward,
)
from numbact.activations.sigmoids import (
    logsigmoid,
    logsigmoid_backward,
    sigmoid,
    sigmoid_backward,
    softsign,
    softsign_backward,
)
from numbact.activations.smooth_rectifiers import (
    softplus,
    softplus_backward,
    squareplus,
    squareplus_backward,
)
from numbact.activations.softmax import (
    log_softmax,
    log_softmax_backward,
    logsumexp,
    logsumexp_backward,
    softmax,
    softmax_backward,
    softmin,
    softmin_backward,
)
from numbact.activations.sparsemax import sparsemax, sparsemax_backward
from numbact.autograd.custom import primitive
from numbact.autograd.jacobians import flatten, hessian, hvp, jacobian, jvp
from numbact.autograd.tape import Tape
from numbact.autograd.transforms import elementwise_grad, grad, value_and_grad, vjp
from numbact.checking.gradcheck import gradcheck
from numbact.checking.report import GradcheckError, Report
from numbact.core.dtypes import BFLOAT16 as _BFLOAT16
from numbact.cpu.thread_count import get_num_threads, set_num_threads
from numbact.custom import activation
from numbact.fusion import fuse
from numbact.jit import register_built_ins as _register_built_ins

__version__ = "0.1.0"

__all__ = [
    "GradcheckError",
    "Report",
    "Tape",
    "activation",
    "bfloat16",
    "binary_cross_entropy_with_logits",
    "binary_cross_entropy_with_logits_backward",
    "celu",
    "celu_backward",
    "clamp",
    "clamp_backward",
    "cross_entropy",
    "cross_entropy_backward",
    "elementwise_grad",
    "elu",
    "elu_backward",
    "flatten",
    "fuse",
    "geglu",
    "geglu_backward",
    "gelu",
    "gelu_backward",
    "get_num_threads",
    "glu",
    "glu_backward",
    "grad",
    "gradcheck",
    "hardshrink",
    "hardshrink_backward",
    "hardsigmoid",
    "hardsigmoid_backward",
    "hardswish",
    "hardswish_backward",
    "hardtanh",
    "hardtanh_backward",
    "hessian",
    "hvp",
    "jacobian",
    "jvp",
    "layer_norm",
    "layer_norm_backward",
    "leaky_relu",
    "leaky_relu_backward",
    "log1mexp",
    "log1mexp_backward",
    "log_ndtr",
    "log_ndtr_backward",
    "log_softmax",
    "log_softmax_backward",
    "log_softplus",
    "log_softplus_backward",
    "logaddexp",
    "logaddexp_backward",
    "logit",
    "logit_backward",
    "logsigmoid",
    "logsigmoid_backward",
    "logsumexp",
    "logsumexp_backward",
    "maths",
    "mish",
    "mish_backward",
    "prelu",
    "prelu_backward",
    "primitive",
    "reglu",
    "reglu_backward",
    "relu",
    "relu6",
    "relu6_backward",
    "relu_backward",
    "rms_norm",
    "rms_norm_backward",
    "selu",
    "selu_backward",
    "set_num_threads",
    "sigmoid",
    "sigmoid_backward",
    "silu",
    "silu_backward",
    "softcap",
    "softcap_backward",
    "softmax",
    "softmax_backward",
    "softmin",
    "softmin_backward",
    "softplus",
    "softplus_backward",
    "softplus_inverse",
    "softplus_inverse_backward",
    "softshrink",
    "softshrink_backward",
    "softsign",
    "softsign_backward",
    "sparse_plus",
    "sparse_plus_backward",
    "sparse_sigmoid",
    "sparse_sigmoid_backward",
    "sparsemax",
    "sparsemax_backward",
    "squared_relu",
    "squared_relu_backward",
    "squareplus",
    "squareplus_backward",
    "swiglu",
    "swiglu_backward",
    "tanh",
    "tanh_backward",
    "tanhshrink",
    "tanhshrink_backward",
    "threshold",
    "threshold_backward",
    "ufuncs",
    "value_and_grad",
    "vjp",
]

_register_built_ins(globals())

if _typing.TYPE_CHECKING:
    from ml_dtypes import bfloat16
else:

    def __getattr__(name: str) -> type:
        if name != "bfloat16":
            raise AttributeError(f"module 'numbact' has no attribute {name!r}")
        globals()[name] = _BFLOAT16.dtype.type
        return _BFLOAT16.dtype.type

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
