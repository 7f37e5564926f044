"""Each forward as JAX users would compute it, at the benchmark's parameters."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special

from numbact.core.definition import Definition, Gate

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_platforms", "cpu")

ACTIVATIONS = {
    "relu": jax.nn.relu,
    "relu6": jax.nn.relu6,
    "leaky_relu": jax.nn.leaky_relu,
    "prelu": lambda x, weight: jnp.where(x > 0, x, weight * x),
    "threshold": lambda x: jnp.where(x <= 0.5, -2.0, x),
    "hardtanh": jax.nn.hard_tanh,
    "clamp": lambda x: jnp.clip(x, -0.5, 1.5),
    "hardsigmoid": jax.nn.hard_sigmoid,
    "hardswish": jax.nn.hard_swish,
    "hardshrink": lambda x: jnp.where(abs(x) <= 0.5, 0.0, x),
    "softshrink": lambda x: x - jnp.clip(x, -0.5, 0.5),
    "elu": jax.nn.elu,
    "celu": jax.nn.celu,
    "selu": jax.nn.selu,
    "sigmoid": jax.nn.sigmoid,
    "logsigmoid": jax.nn.log_sigmoid,
    "tanh": jnp.tanh,
    "tanhshrink": lambda x: x - jnp.tanh(x),
    "softcap": lambda x: 50 * jnp.tanh(x / 50),
    # It has no 16-bit version.
    "log_ndtr": lambda x: jax.scipy.special.log_ndtr(
        x.astype(jnp.promote_types(x.dtype, "float32"))
    ).astype(x.dtype),
    "logaddexp": jnp.logaddexp,
    "softsign": jax.nn.soft_sign,
    "softplus": jax.nn.softplus,
    "squareplus": jax.nn.squareplus,
    "gelu": partial(jax.nn.gelu, approximate=False),
    "gelu_tanh": partial(jax.nn.gelu, approximate=True),
    "gelu_sigmoid": lambda x: x * jax.nn.sigmoid(1.702 * x),
    "silu": jax.nn.silu,
    "mish": jax.nn.mish,
    "squared_relu": lambda x: jnp.square(jax.nn.relu(x)),
    "sparse_plus": jax.nn.sparse_plus,
    "sparse_sigmoid": jax.nn.sparse_sigmoid,
    "logit": jax.scipy.special.logit,
    "log_softplus": lambda x: jnp.log(jax.nn.softplus(x)),
    "softplus_inverse": lambda x: jnp.log(jnp.expm1(x)),
    "log1mexp": jax.nn.log1mexp,
}


@cache
def jax_forward(definition: Definition) -> Callable[..., Any]:
    if not isinstance(definition, Gate):
        return ACTIVATIONS[definition.label]
    activation = ACTIVATIONS[definition.activation.label]
    return jax.nn.glu if definition.is_split else lambda a, b: activation(a) * b
