"""Elementwise ufuncs and `where` on the tape."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial

import numpy as np

from numbact.autograd.graph import Rule
from numbact.autograd.kernels import DENSE, fused, surveyor
from numbact.autograd.operations.derivatives import DERIVATIVES, LINEAR, unchanged, where_gradient
from numbact.autograd.rules import as_operands, each, frozen, linear
from numbact.autograd.summation import broadcast_axes
from numbact.autograd.trace import apply, implements, plain
from numbact.autograd.types import Gradients, Like, Value
from numbact.core.dtypes import Shape
from numbact.cpu.numpy_loops import operation_of
from numbact.dispatch import run

# Their results are correctly rounded, so a kernel gives NumPy's bits.
_EXACT = np.add, np.subtract, np.multiply, np.divide


def _forward_of(ufunc: np.ufunc) -> Callable[..., Like]:
    """On large arrays it uses all cores."""
    if ufunc.nin > 1 and ufunc not in _EXACT:
        return ufunc

    @cache
    def kernel() -> Callable[..., Like]:
        if ufunc in _EXACT:
            return fused(lambda *operands: ufunc(*operands))
        operation = operation_of(ufunc)
        return lambda x: run(operation, x, None)

    def forward(*operands: Like) -> Like:
        # NumPy chooses the layout of other results in ways of its own, which views depend on.
        return (kernel() if surveyor()(*operands) == DENSE else ufunc)(*operands)

    forward.__name__ = ufunc.__name__
    return forward


def _with_kernels(ufunc: np.ufunc) -> Rule:
    """On large arrays the whole of the rule is one kernel."""
    rule = each(*DERIVATIVES[ufunc], is_elementwise=ufunc not in LINEAR)
    if ufunc not in _FUSED_RULES:
        return rule

    @lru_cache(64)
    def kernel(
        positions: Sequence[int], shapes: Sequence[Shape], full: Shape
    ) -> Callable[..., Gradients]:
        return summing_along(positions, tuple(broadcast_axes(full, shape) for shape in shapes))

    @lru_cache(64)
    def summing_along(positions: Sequence[int], axes: Sequence[Shape]) -> Callable[..., Gradients]:
        if DERIVATIVES[ufunc][positions[0]] is unchanged:  # a kernel would copy g
            rest = summing_along(positions[1:], axes[1:]) if positions[1:] else lambda *_: ()
            return lambda g, *values: (g, *rest(g, *values))

        def gradients(g: Like, y: Like, *operands: Like) -> Like:
            parts: Like = rule.pullback(g, y, operands, positions)
            pairs = zip(parts, axes, strict=True)
            return tuple(part.sum(own, keepdims=True) if own else part for part, own in pairs)

        return fused(gradients)

    def for_large(
        g: Value,
        y: Value,
        operands: Sequence[Value],
        positions: Sequence[int],
        shapes: Sequence[Shape],
    ) -> Gradients:
        return kernel(positions, shapes, g.shape)(g, y, *operands)

    return Rule(rule.pullback, rule.reads, for_large)


# Their rules are arithmetic, or functions that vectorise.
_FUSED_RULES = {
    *(np.subtract, np.multiply, np.divide, np.negative, np.sqrt, np.square),
    *(np.absolute, np.maximum, np.minimum),
    *(np.exp, np.expm1, np.log, np.log1p, np.sin, np.cos, np.tanh, np.reciprocal, np.logaddexp),
}


def register_ufunc(ufunc: np.ufunc, rule: Rule) -> None:
    forward = _forward_of(ufunc) if ufunc in DERIVATIVES else ufunc
    implements(ufunc)(lambda *operands: apply(forward, rule, *as_operands(operands)))


for _ufunc in DERIVATIVES:
    register_ufunc(_ufunc, _with_kernels(_ufunc))


@implements(np.modf)
def modf(x: Like) -> tuple[Like, Like]:
    return np.where(np.isinf(x), 0, np.fmod(np.where(np.isinf(x), 0, x), 1))[()], np.trunc(x)


@implements(np.frexp)
def frexp(x: Like) -> tuple[Like, Like]:
    _, exponent = np.frexp(plain(x))
    return np.ldexp(x, -exponent), exponent


implements(np.divmod)(lambda a, b: (np.floor_divide(a, b), np.remainder(a, b)))
implements(np.real)(lambda val: val)


@implements(np.where)
def where(condition: Like, *choices: Like) -> Like:
    mask = frozen(plain(condition))
    if not choices:
        return np.where(mask)
    rule = linear(partial(where_gradient, mask))
    return apply(lambda *arrays: np.where(mask, *arrays), rule, *as_operands(choices))
