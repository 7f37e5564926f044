"""The rules of `np.linalg`, for one matrix or a stack.

`cholesky` and `eigh` read one triangle of their matrix, so only that has a gradient.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from numbact.autograd.graph import RESULT, Rule
from numbact.autograd.operations.composition import composed
from numbact.autograd.operations.statistics import root
from numbact.autograd.rules import as_array, refuse
from numbact.autograd.trace import apply, implements, plain
from numbact.autograd.types import Gradients, Like, Value
from numbact.autograd.unused import spared
from numbact.core.operands import namespace


def _of_matrix(result: Like, a: Like, gradient: Callable[[Like, Like, Like], Like]) -> Value:
    """Record a result that NumPy has computed. `gradient` takes (g, the result, a)."""
    stack = a.shape[:-2]

    def pullback(g: Like, y: Like, operands: Sequence[Like], _: object) -> Gradients:
        is_used = (g != 0).reshape(*stack, 1, -1 if g.size else 0).any(-1, keepdims=True)
        return [spared(is_used, gradient(g, y, operands[0]))]

    return apply(lambda _: result, Rule(pullback, lambda _: (0, RESULT)), a)


def _eye(a: Like) -> Like:
    return namespace(plain(a)).eye(a.shape[-1], dtype=a.dtype)


def _folded(gradient: Like, is_upper: bool) -> Like:
    """From the gradient of a symmetric matrix, to that of the triangle that stands for it."""
    both = gradient + gradient.mT - gradient * _eye(gradient)
    return np.triu(both) if is_upper else np.tril(both)


@implements(np.linalg.solve)
def solve(a: Like, b: Like) -> Value:
    a, b = as_array(a), as_array(b)
    if b.ndim == 1:
        return solve(a, b[:, None])[..., 0].copy()

    def pullback(g: Like, y: Like, operands: Sequence[Like], positions: Sequence[int]) -> Gradients:
        is_used = (g != 0).any(-2, keepdims=True)
        of_b = spared(is_used, np.linalg.solve(operands[0].mT, g))
        return [
            of_b if n else -(of_b @ np.where(is_used | np.isfinite(y), y, 0).mT) for n in positions
        ]

    return apply(np.linalg.solve, Rule(pullback, lambda n: (0, RESULT) if 0 in n else (0,)), a, b)


@implements(np.linalg.inv)
def inv(a: Like) -> Value:
    return _of_matrix(np.linalg.inv(plain(a)), a, lambda g, y, _: -(y.mT @ g @ y.mT))


def _cofactors(y: Like, a: Like) -> Like:
    """The determinant's gradient. Near a singular matrix, the inverse's derivatives cancel."""
    if not a.size:
        return a
    limit = np.finfo(a.dtype).eps ** -0.25 if a is not plain(a) and a.shape[-1] <= 32 else None
    if (y != 0).all() and (limit is None or not (np.linalg.cond(plain(a), 1) > limit).any()):
        return y[..., None, None] * np.linalg.inv(a).mT
    size = a.shape[-1]
    others = np.array([np.delete(np.arange(size), n) for n in range(size)], int)
    minors = a[..., others[:, None, :, None], others[None, :, None, :]]
    return np.linalg.det(minors) * (1 - 2 * (np.add.outer(range(size), range(size)) % 2))


@implements(np.linalg.det)
def det(a: Like) -> Value:
    value = np.linalg.det(plain(a))
    return _of_matrix(value, a, lambda g, y, a: g[..., None, None] * _cofactors(y, a))


@implements(np.linalg.slogdet)
def slogdet(a: Like) -> Like:
    def gradient(g: Like, y: Like, a: Like) -> Like:
        is_singular = (y == -np.inf)[..., None, None]
        inverse = np.linalg.inv(np.where(is_singular, _eye(a), a))
        return g[..., None, None] * np.where(is_singular, np.nan, inverse.mT)

    result = np.linalg.slogdet(plain(a))
    return result._replace(logabsdet=_of_matrix(result.logabsdet, a, gradient))


@implements(np.linalg.cholesky)
def cholesky(a: Like, *, upper: bool = False) -> Value:
    def gradient(g: Like, y: Like, _: Like) -> Like:
        g, factor = (g.mT, y.mT) if upper else (g, y)
        inner = np.tril(factor.mT @ np.tril(g)) * (1 - _eye(y) / 2)
        return _folded(np.linalg.solve(factor.mT, np.linalg.solve(factor.mT, inner).mT), upper)

    return _of_matrix(np.linalg.cholesky(plain(a), upper=upper), a, gradient)


def _over_gaps(numerators: Like, values: Like, g: Like) -> Like:
    """Each divided by values[j] − values[i], or 0 where i = j. g is the vectors' gradient."""
    gaps, is_used = values[..., None, :] - values[..., :, None], (g != 0).any(-2)
    is_tied = (gaps == 0) & (_eye(gaps) == 0)
    # Tied vectors do no harm if the result depends on others alone.
    matters = is_used | ~is_used.any(-1, keepdims=True)
    if (is_tied & matters[..., None]).any():
        raise np.linalg.LinAlgError(
            "the tape cannot differentiate the vectors of eigh or svd, or their values twice, "
            "where two values are equal: move the matrix a little"
        )
    return np.where(gaps == 0, 0, numerators) / np.where(gaps == 0, 1, gaps)


def _eigenvalues(values: Like, a: Like, triangle: Like, vectors: Like = None) -> Value:
    def gradient(g: Like, y: Like, a: Like) -> Like:
        own = vectors if vectors is not None and a is plain(a) else np.linalg.eigh(a, triangle)[1]
        return _folded((own * g[..., None, :]) @ own.mT, triangle.upper() == "U")

    return _of_matrix(values, a, gradient)


@implements(np.linalg.eigvalsh)
def eigvalsh(a: Like, UPLO: Like = "L") -> Value:
    return _eigenvalues(np.linalg.eigvalsh(plain(a), UPLO), a, UPLO)


@implements(np.linalg.eigh)
def eigh(a: Like, UPLO: Like = "L") -> Like:
    def gradient(g: Like, y: Like, a: Like) -> Like:
        inner = _over_gaps(y.mT @ g, np.linalg.eigvalsh(a, UPLO), g)
        return _folded(y @ inner @ y.mT, UPLO.upper() == "U")

    result: Like = np.linalg.eigh(plain(a), UPLO)
    values, vectors = result
    own = _eigenvalues(values, a, UPLO, vectors.copy()), _of_matrix(vectors, a, gradient)
    return result._make(own)


def _singular_values(values: Like, a: Like) -> Value:
    def gradient(g: Like, y: Like, a: Like) -> Like:
        left, _, right = np.linalg.svd(a, full_matrices=False)
        return (left * g[..., None, :]) @ right

    return _of_matrix(values, a, gradient)


def _of_left_vectors(g: Like, left: Like, values: Like, right: Like) -> Like:
    """The gradient of a = left·diag(values)·right, from that of `left`."""
    inner = left.mT @ g
    # Scaled by a constant, so that no square overflows or underflows.
    scale = np.where((largest := plain(values)[..., :1]) > 0, largest, 1)
    turned = _over_gaps(inner - inner.mT, (values / scale) ** 2, g)
    turned = turned * (values / scale / scale)[..., None, :]
    if left.shape[-2] == left.shape[-1]:
        return left @ turned @ right
    divisors = np.where((values == 0) & ~(g != 0).any(-2), 1, values)  # an unused vector gives 0
    return (left @ turned + (g - left @ inner) / divisors[..., None, :]) @ right


@implements(np.linalg.svd)
def svd(
    a: Like, full_matrices: Like = True, compute_uv: Like = True, hermitian: bool = False
) -> Like:
    refuse("svd", hermitian=hermitian or None)
    result: Like = np.linalg.svd(plain(a), full_matrices, compute_uv)
    if not compute_uv:
        return _singular_values(result, a)

    def of_vectors(is_left: bool) -> Callable[[Like, Like, Like], Like]:
        def gradient(g: Like, y: Like, a: Like) -> Like:
            if full_matrices and a.shape[-1] != a.shape[-2]:
                raise TypeError("the tape differentiates svd's vectors with full_matrices=False")
            left, values, right = np.linalg.svd(a, full_matrices)
            if is_left:
                return _of_left_vectors(g, left, values, right)
            return _of_left_vectors(g.mT, right.mT, values, left.mT).mT

        return gradient

    left, right = (_of_matrix(result[n], a, of_vectors(n == 0)) for n in (0, 2))
    return result._make((left, _singular_values(result.S, a), right))


implements(np.linalg.svdvals)(lambda x: svd(x, compute_uv=False))


@composed(np.linalg.matrix_power)
def _matrix_power(a: Like, n: int) -> Like:
    powers = [a if n >= 0 else np.linalg.inv(a)]
    for _ in range(abs(int(n)).bit_length() - 1):
        powers.append(powers[-1] @ powers[-1])
    factors = [power for bit, power in enumerate(powers) if abs(n) >> bit & 1]
    return reduce(np.matmul, factors, np.broadcast_to(_eye(a), a.shape))


def _vector_norm(x: Like, ord: Like, axis: Like) -> Like:
    if ord in (np.inf, -np.inf, 1, 0):
        sizes = abs(x) if ord else np.where(False, x, 0)
        return (
            sizes.max(axis, initial=0)
            if ord == np.inf
            else sizes.min(axis)
            if ord == -np.inf
            else sizes.sum(axis)
        )
    # Scaled by a constant, so that no power overflows or underflows.
    extreme, initial = (np.max, 0) if ord > 0 else (np.min, np.inf)
    scale = extreme(abs(plain(x)), axis, keepdims=True, initial=initial)
    scale = np.where((scale > 0) & np.isfinite(scale), scale, 1)
    x, scale = x / scale, np.squeeze(scale, axis)
    if ord == 2:
        return root(np.square(x).sum(axis)) * scale
    total = (abs(np.where(x == 0, 0, x)) ** ord).sum(axis)
    return np.where(total == 0, 0, total) ** (1 / ord) * scale


@composed(np.linalg.norm)
def _norm(x: Like, ord: Like = None, axis: Like = None, keepdims: bool = False) -> Like:
    axes = tuple(range(x.ndim)) if axis is None else tuple(np.atleast_1d(axis).tolist())
    if ord in (None, "fro", "f") or len(axes) == 1:
        return _vector_norm(x, 2 if ord is None or isinstance(ord, str) else ord, axes)
    x = np.moveaxis(x, axes, (-2, -1))
    x = np.where((x != 0).any((-2, -1), keepdims=True), x, 0)
    if ord == "nuc":
        return np.linalg.svdvals(x).sum(-1)
    sizes = np.linalg.svdvals(x) if abs(ord) == 2 else abs(x).sum(-2 if abs(ord) == 1 else -1)
    return sizes.max(-1) if ord > 0 else sizes.min(-1)


composed(np.linalg.matrix_norm)(lambda x, keepdims=False, ord="fro": _norm(x, ord, (-2, -1)))
composed(np.linalg.vector_norm)(
    lambda x, axis=None, keepdims=False, ord=2: _vector_norm(x, ord, axis)
)
