"""The static types of the values that the tape handles."""

from collections.abc import Iterable
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Literal, SupportsIndex, TypeAlias, Union

import numpy as np

from numbact.core.dtypes import Array

if TYPE_CHECKING:
    from numbact.autograd.variable import Variable

# An array, watched or not. NumPy scalars and CuPy arrays have the same interface as an ndarray,
# and are typed as one.
Value: TypeAlias = Union[Array, "Variable"]

# An argument of a recorded operation. Python numbers are not converted, so they widen no dtype.
Operand: TypeAlias = Value | float

# What a pullback returns: a gradient for each watched operand, where None stands for zero.
Gradients: TypeAlias = Iterable[Value | None]

# A NumPy index with one part for each axis that it consumes or adds.
IndexPart: TypeAlias = int | np.integer | slice | EllipsisType | Array | None
Index: TypeAlias = tuple[IndexPart, ...]

# An argument or a result of a NumPy function, in array code that the tape can follow: watched or
# not, an array, a list or a number. NumPy's own annotations accept no watched value.
Like: TypeAlias = Any

ShapeLike: TypeAlias = SupportsIndex | Iterable[SupportsIndex]
Order: TypeAlias = Literal["C", "F", "A", "K"]

# What users pass to the tape and get back from it: an array, a number, or lists, tuples and dicts
# of them at any depth. A result mirrors the structure of an argument, and a watched value must be
# accepted wherever the user's code expects an array. No static type can express either.
Tree: TypeAlias = Any
