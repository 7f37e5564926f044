"""JAX's arrays, pytrees and `vjp`."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

import jax
import jax.numpy as jnp
import numpy as np

from numbact.autograd.types import Like, Tree
from numbact.checking import trees
from numbact.checking.libraries.base import Framework, Function
from numbact.core.dtypes import Array, DType

_SMALLEST_BATCH, _BATCH_RATIO = 256, 16


class Jax(Framework):
    flushes_subnormals = True

    def session(self, dtype: DType) -> AbstractContextManager[object]:
        """Narrower calls keep the user's setting, on which the dtypes of their constants depend."""
        context: AbstractContextManager[object] = (
            jax.enable_x64(True) if dtype.itemsize == 8 else nullcontext()
        )
        return context

    def is_array(self, value: Tree) -> bool:
        return isinstance(value, jax.Array)

    def split(self, node: Tree) -> trees.Branch | None:
        if type(node) in (list, tuple, dict, type(None)) or self.is_array(node):
            return super().split(node)
        pairs, outline = jax.tree_util.tree_flatten_with_path(node, lambda each: each is not node)
        if jax.tree_util.treedef_is_leaf(outline):
            return None
        return trees.Branch({jax.tree_util.keystr(k): v for k, v in pairs}, outline.unflatten)

    def holds_floats(self, value: Tree) -> bool:
        if self.is_array(value) and not jnp.issubdtype(value.dtype, jnp.complexfloating):
            return bool(jnp.issubdtype(value.dtype, jnp.floating))
        return super().holds_floats(value)

    def batch_size(self, count: int) -> int:
        """JAX compiles each operation anew for each size."""
        size = _SMALLEST_BATCH
        while size < count:
            size *= _BATCH_RATIO
        return size

    def variable(self, array: Array) -> Like:
        return jax.device_put(np.array(array))

    def constant(self, value: Tree, dtype: DType) -> Tree:
        if not isinstance(value, np.ndarray | jax.Array):
            return value
        return self.cast(value, dtype) if self.holds_floats(value) else jnp.asarray(value)

    def to_numpy(self, value: Like) -> Like:
        return np.asarray(value) if self.is_array(value) else value

    def cast(self, value: Like, dtype: DType) -> Like:
        return jnp.asarray(value, dtype)

    def joined(self, arrays: Sequence[Like]) -> Like:
        return jnp.concatenate([jnp.ravel(each) for each in arrays])

    def gradients(self, f: Function, variables: Sequence[Like], grad: Like) -> Sequence[Like]:
        y, pullback = jax.vjp(f, *variables)
        parts: Sequence[Like] = pullback(self.cast(grad, y.dtype))
        return parts


LIBRARY = Jax
