"""The function under test and its backward, behind one interface."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from numbact.autograd.rules import as_array
from numbact.autograd.transforms import vjp
from numbact.autograd.types import Tree
from numbact.checking.built_ins import built_in, compiled_backward
from numbact.checking.precision import DType, rounded
from numbact.core.dtypes import FLOAT32, FLOAT64, FORMATS, Array, format_for, is_float
from numbact.core.operands import real_array

# A user's forward or backward. Its result is checked and converted where it is used.
Function = Callable[..., Tree]
# (grad, *inputs) -> a gradient or None for each input
Pullback = Callable[..., Sequence[ArrayLike | None]]

# The gradient of an array for which the backward has returned nothing, not even None.
LEFT_OUT = np.empty((0,) * 32)

# Inputs are moved by up to this fraction, which fills their low bits and stays in most domains.
_PERTURBATION = 2.0**-9
_MIN_RESPONSE = 2.0**-30  # a result that changes by less is flat there, and shows no precision
_MIN_RESPONDING = 4  # fewer results than this can fit a narrow dtype by chance


@dataclass(frozen=True)
class Subject:
    """A forward and its pullback. Both take only the inputs that are differentiated."""

    forward: Function
    pullback: Pullback
    inputs: list[Array]  # in the dtype under test
    positions: list[int]  # the position of each among all of the user's arguments
    is_taped: bool  # the backward is the tape's
    # The positions of all inputs, differentiated or not, for which the backward gave a gradient.
    given_gradients: set[int] = field(default_factory=set)

    @property
    def dtype(self) -> DType:
        return self.inputs[0].dtype

    def values(self, inputs: Iterable[Array], dtype: DType) -> Array:
        """The forward on copies of `inputs` in `dtype`, as float64."""
        result = self.forward(*(each.astype(dtype) for each in inputs))
        return real_array("the function's result", result).astype(np.float64)

    def gradients(self, arguments: Iterable[Array], dtype: DType) -> list[Array | None]:
        """The backward on copies of (grad, *inputs) in `dtype`, as float64."""
        parts = self.pullback(*(each.astype(dtype) for each in arguments))
        return [None if part is None else np.asarray(part).astype(np.float64) for part in parts]


def subject_of(
    func: Function, inputs: Sequence[Tree], backward: Function | None, dtype: DType | None
) -> Subject:
    positions = [p for p, value in enumerate(inputs) if is_differentiable(value)] or [0]
    given_gradients: set[int] = set()
    if backward is None and (found := built_in(func, inputs)):
        definition, arguments = found
        fixed = {each.name for each in definition.parameters if not each.is_learned}
        positions = [0, *(p for p in positions if p and list(arguments)[p] not in fixed)]
        if positions == [0]:  # the compiled backward itself, not the tape's use of it
            backward = first_only(compiled_backward(func), len(inputs))
    arrays = [real_array(f"inputs[{position}]", inputs[position]) for position in positions]
    if dtype is None:
        leading = next((array for array in arrays if array.ndim), arrays[0])
        dtype = format_for(leading.dtype).dtype

    def all_arguments(variables: Sequence[object]) -> list[object]:
        given = dict(zip(positions, variables, strict=True))
        # A Python float is passed as a float, because the function may not accept an array there.
        return [
            value if position not in given else _restore_scalar(value, given[position], len(inputs))
            for position, value in enumerate(inputs)
        ]

    def forward(*variables: object) -> object:
        result = func(*all_arguments(variables))
        if backward is not None or not isinstance(result, tuple):
            return result
        # Several results on the tape are checked as one vector.
        return np.concatenate([np.ravel(y) for y in result if is_float(as_array(y).dtype)])

    def pullback(grad: object, *variables: object) -> Sequence[ArrayLike | None]:
        if backward is None:
            parts: Sequence[ArrayLike | None] = vjp(forward, *variables)[1](grad)
            return parts
        found = _by_position(backward(grad, *all_arguments(variables)), positions, len(inputs))
        given_gradients.update(position for position, part in found.items() if part is not None)
        # The gradients of trailing numbers may be left out.
        return [found.get(p, LEFT_OUT if np.ndim(inputs[p]) else None) for p in positions]

    rounded_inputs = [array.astype(dtype, copy=False) for array in arrays]
    if backward is not None and _takes_only_numbers(forward, pullback, rounded_inputs):
        pair = _vectorized(forward), _vectorized_pullback(pullback)
    else:
        pair = forward, pullback
    return Subject(*pair, rounded_inputs, positions, backward is None, given_gradients)


def _takes_only_numbers(forward: Function, pullback: Pullback, inputs: list[Array]) -> bool:
    """Whether this is scalar code, with `if` or `math`, which must be probed point by point."""
    if any(each.ndim for each in inputs) or np.ndim(forward(*(each.copy() for each in inputs))):
        return False
    try:
        pairs = [each.repeat(2) for each in inputs]
        forward(*pairs)
        pullback(np.ones_like(pairs[0]), *pairs)
    except Exception:
        return True
    return False


def _vectorized(forward: Function) -> Function:
    def at(*numbers: object) -> object:
        try:
            return forward(*numbers)
        except (ArithmeticError, ValueError):
            return np.nan

    def over(*arrays: Array) -> object:
        if not any(each.ndim for each in arrays):
            return forward(*arrays)
        return np.array([at(*numbers) for numbers in np.broadcast(*arrays)])

    return over


def _vectorized_pullback(pullback: Pullback) -> Pullback:
    def over(*arrays: Array) -> Sequence[ArrayLike | None]:
        if not any(each.ndim for each in arrays):
            return pullback(*arrays)
        parts = zip(*(pullback(*numbers) for numbers in np.broadcast(*arrays)), strict=True)
        return [None if part[0] is None else np.array(part) for part in parts]

    return over


def _restore_scalar(original: object, value: object, count: int) -> object:
    if isinstance(original, float) and count > 1 and isinstance(value, np.ndarray):
        return value if value.ndim else float(value)
    return value


def is_differentiable(value: Tree) -> bool:
    try:
        return is_float(real_array("an input", value).dtype)
    except (TypeError, ValueError):
        if np.iscomplexobj(value):
            raise
        return False


def first_only(backward: Function, count: int) -> Function:
    """Wrap a backward so that it gives the first input's gradient, and None for the others."""

    def padded(*arguments: object) -> tuple[object, ...]:
        result = backward(*arguments)
        return (result[0] if isinstance(result, tuple) else result, *[None] * (count - 1))

    return padded


def _by_position(result: Tree, positions: list[int], count: int) -> dict[int, ArrayLike | None]:
    """Map input positions to gradients. A backward covers all inputs, or those at `positions`."""
    is_several = isinstance(result, tuple) or (isinstance(result, list) and count > 1)
    parts = list(result) if is_several else [result]
    owners = positions if len(parts) == len(positions) else range(count)
    return dict(zip(owners, parts, strict=False))


def second_order(subject: Subject, grad: Array | None) -> Subject:
    """The gradient itself as the function under test. `grad=None` stands for a grad of ones."""

    def forward(*inputs: Array) -> object:
        if grad is None:
            return subject.pullback(np.ones_like(inputs[0]), *inputs)[0]
        parts = subject.pullback(grad.astype(inputs[0].dtype), *inputs)
        return np.concatenate([np.ravel(part) for part in parts if part is not None])

    def pullback(outer: Array, *inputs: Array) -> Sequence[ArrayLike | None]:
        parts: Sequence[ArrayLike | None] = vjp(forward, *inputs)[1](outer)
        return parts

    return Subject(forward, pullback, subject.inputs, subject.positions, True)


def finest_precision(subject: Subject, rng: np.random.Generator) -> tuple[DType, DType]:
    """The dtype to call the forward in for differences, and the one that it then computes in."""
    inputs = subject.inputs
    perturbed = [
        each.astype(np.float64) * (1 + _PERTURBATION * rng.random(each.shape)) for each in inputs
    ]
    for dtype in (FLOAT64.dtype, FLOAT32.dtype):
        try:
            y = subject.values(perturbed, dtype)
        except Exception:
            continue
        moves = np.abs(y - subject.values(inputs, dtype)) > _MIN_RESPONSE * np.abs(y)
        for narrow in (*(f.dtype for f in FORMATS.values() if f.is_16_bit), FLOAT32.dtype):
            if narrow.itemsize >= dtype.itemsize:
                continue
            returned = np.asarray(
                subject.forward(*(each.astype(dtype) for each in perturbed))
            ).dtype
            # A forward that casts its result gives values that fit the narrow dtype. One that casts
            # its inputs ignores their low bits.
            is_same = subject.values((each.astype(narrow) for each in perturbed), dtype) == y
            is_cast = (rounded(y, narrow) == y)[moves].all() or is_same[moves].all()
            if returned == narrow or (moves.sum() >= _MIN_RESPONDING and is_cast):
                return dtype, narrow
        return dtype, dtype
    return subject.dtype, subject.dtype
