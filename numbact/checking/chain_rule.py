"""From a gradient or a Jacobian to its product with grad."""

import math
from collections.abc import Callable

import numpy as np

from numbact.autograd.types import Like
from numbact.checking.libraries.base import Library
from numbact.core.dtypes import Shape, format_for
from numbact.core.operands import broadcasts_to


def _in_dtype_of(library: Library, derivative: Like) -> tuple[Like, Callable[[Like], Like]]:
    """(it in its compute type, a function that rounds to its own type).

    A product with grad must be no finer than the derivative, or it would hide how precise that is.
    """
    derivative = derivative.toarray() if hasattr(derivative, "toarray") else derivative
    derivative = np.asarray(derivative) if isinstance(derivative, np.ndarray) else derivative
    fmt = format_for(library.dtype_of(derivative))
    return library.cast(derivative, fmt.compute), lambda value: library.cast(value, fmt.dtype)


def times_gradient(library: Library, grad: Like, slope: Like, shape: Shape) -> Like:
    slope, rounded = _in_dtype_of(library, slope)
    grad, of_y = library.cast(grad, library.dtype_of(slope)), tuple(np.shape(grad))
    if math.prod(of_y) == 1:
        return rounded(grad.reshape(()) * slope)
    if not (broadcasts_to(shape, of_y) and broadcasts_to(tuple(slope.shape), of_y)):
        raise ValueError(
            f"gradient= is for a scalar or an elementwise function; got a result of shape {of_y} "
            f"and a gradient of shape {tuple(slope.shape)}: use jacobian= or backward="
        )
    lengths = (1,) * (len(of_y) - len(shape)) + shape
    summed = tuple(axis for axis, length in enumerate(lengths) if length != of_y[axis])
    return rounded(((grad * slope).sum(summed) if summed else grad * slope).reshape(shape))


def times_jacobian(library: Library, grad: Like, jacobian: Like, shape: Shape) -> Like:
    jacobian, rounded = _in_dtype_of(library, jacobian)
    if (got := tuple(jacobian.shape)) != (wanted := (*np.shape(grad), *shape)):
        raise ValueError(f"jacobian must give y.shape + x.shape, {wanted}; got shape {got}")
    rows = library.cast(grad, library.dtype_of(jacobian)).reshape(-1)
    return rounded((rows @ jacobian.reshape(len(rows), math.prod(shape))).reshape(shape))
