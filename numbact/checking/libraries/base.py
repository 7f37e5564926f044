"""What the checker needs of an array library. This base class is NumPy with numbact's tape."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress

import numpy as np

from numbact.autograd.trace import plain
from numbact.autograd.transforms import vjp
from numbact.autograd.types import Like, Tree
from numbact.checking import trees
from numbact.core.dtypes import Array, DType, is_float
from numbact.core.operands import real_array

Function = Callable[..., Tree]


def holds_floats(value: Tree) -> bool:
    """Whether NumPy takes it for a float or an array of them."""
    try:
        return is_float(real_array("an input", value).dtype)
    except (TypeError, ValueError):
        if not isinstance(value, list | tuple) and np.iscomplexobj(value):
            raise
        return False


class Library:
    is_numpy = True
    flushes_subnormals = False

    def session(self, dtype: DType) -> AbstractContextManager[object]:
        """The settings for a call on arrays of this dtype."""
        return nullcontext()

    def differentiable_gradients(self) -> AbstractContextManager[object]:
        """Within this, the results of `gradients` can be differentiated in turn."""
        return nullcontext()

    def with_state(self, func: Function, inputs: Sequence[Tree]) -> tuple[Function, Tree]:
        """(func with a first argument for the arrays that it holds itself, a dict of those)."""
        return (lambda _, *arguments: func(*arguments)), {}

    def is_array(self, value: Tree) -> bool:
        """Whether it is one of the library's own."""
        return False

    def split(self, node: Tree) -> trees.Branch | None:
        """A list of numbers is an array."""
        return None if _has_only_numbers(node) else trees.split(node)

    def splitter(self, tree: Tree) -> trees.Splitter:
        """For a whole input or result. For NumPy, a list of arrays of one shape is one array."""
        if self.is_numpy and type(tree) in (list, tuple):
            with suppress(TypeError, ValueError):
                real_array("a list", tree)
                return lambda _: None
        return self.split

    def holds_floats(self, value: Tree) -> bool:
        return holds_floats(value)

    def usually_differentiated(self, values: Sequence[Tree]) -> list[bool]:
        """Of the inputs' leaves that hold floats, unless `argnums` says otherwise."""
        return [True] * len(values)

    def batch_size(self, count: int) -> int:
        """To how many elements an array of probes is padded."""
        return count

    def variable(self, array: Array) -> Like:
        return array

    def constant(self, value: Tree, dtype: DType) -> Tree:
        """A leaf that is not differentiated, for a call whose other inputs have this dtype."""
        return value

    def to_numpy(self, value: Like) -> Like:
        return value

    def dtype_of(self, value: Like) -> DType:
        dtype: DType = value.dtype if hasattr(value, "dtype") else np.asarray(value).dtype
        return dtype

    def cast(self, value: Like, dtype: DType) -> Like:
        """The library's array in this dtype. It keeps its derivatives."""
        return (value if hasattr(value, "astype") else np.asarray(value)).astype(dtype)

    def joined(self, arrays: Sequence[Like]) -> Like:
        """All their elements in one vector."""
        return np.concatenate([np.ravel(each) for each in arrays])

    def is_float_result(self, value: Tree) -> bool:
        return self.holds_floats(plain(value))

    def gradients(self, f: Function, variables: Sequence[Like], grad: Like) -> Sequence[Like]:
        parts: Sequence[Like] = vjp(f, *variables)[1](grad)
        return parts


class Framework(Library):
    """A library with arrays of its own. Numbers beside those are constants."""

    is_numpy = False

    def usually_differentiated(self, values: Sequence[Tree]) -> list[bool]:
        are_arrays = [not _has_only_numbers(each) for each in values]
        return are_arrays if any(are_arrays) else [True] * len(values)


def _has_only_numbers(node: Tree) -> bool:
    if type(node) in (list, tuple):
        return all(map(_has_only_numbers, node))
    return isinstance(node, int | float)
