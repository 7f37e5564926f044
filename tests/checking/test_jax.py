"""`autograd="jax"`, against the real JAX. It runs in a process of its own, as it must not fork."""

from importlib.util import find_spec

import pytest

from tests.helpers import run_python

pytestmark = pytest.mark.slow

START = """
        import jax, jax.numpy as jnp
        from functools import partial
        check = partial(numbact.gradcheck, autograd="jax", raise_exception=False)
        X = np.linspace(-3, 3, 12).reshape(3, 4)

        def sine(slope):
            f = jax.custom_vjp(lambda x: jnp.sin(x))
            f.defvjp(lambda x: (f(x), x), lambda x, grad: (grad * slope(x),))
            return f
"""


@pytest.fixture
def run():
    if not find_spec("jax"):
        pytest.skip("needs JAX")
    return lambda code: run_python(START + code, JAX_PLATFORMS="cpu")


def test_a_custom_vjp_in_each_dtype_and_the_setting_is_kept(run):
    code = """
        for dtype in ("float64", "float32", "bfloat16", "float16"):
            for f in (sine(jnp.cos), jax.nn.relu, sine(lambda x: 1.25 * jnp.cos(x))):
                print(check(f, (X,), dtype=dtype).status)
        print(check(sine(lambda x: jnp.cos(x) * (1 + 1e-6)), (X,)).status, jnp.ones(1).dtype)
    """
    assert run(code).split() == ["pass", "pass", "fail"] * 4 + ["fail", "float32"]


def test_the_second_order_a_pytree_and_the_hint(run):
    code = """
        frozen = sine(lambda x: jnp.cos(jax.lax.stop_gradient(x)))
        for f, order in (frozen, 1), (frozen, 2), (jnp.sin, 2):
            print(check(f, (X,), order=order).status)

        @jax.tree_util.register_pytree_node_class
        class Layer:
            def __init__(self, w, b): self.w, self.b = w, b
            def tree_flatten(self): return (self.w, self.b), None
            tree_unflatten = classmethod(lambda cls, _, parts: cls(*parts))

        def loss(p, key):
            noise = jax.random.normal(key, (4,), jnp.float32)
            return jnp.tanh(p["a"].w * noise + frozen(jax.lax.stop_gradient(p["a"].b))).sum()

        report = check(loss, ({"a": Layer(jnp.ones(4), jnp.ones(4))}, jax.random.key(0)))
        print(report.dtype, *(each.path[:5] for each in report.failures))
        branching = lambda x: jax.lax.cond(x.sum() < 99, lambda: x * x, lambda: jnp.zeros(x.shape))
        print(check(jax.jit(branching), (jnp.float32(X),)).status)
        try:
            numbact.gradcheck(jax.nn.silu, (X,))
        except TypeError as error:
            print('autograd="jax"' in str(error))
    """
    assert run(code).split() == ["pass", "fail", "pass", "float32", "['a']", "pass", "True"]
