"""pandas and xarray operands. The tape computes by position, and they by label and without NaN.

A watched value keeps the object that it would be off the tape. Each operation is also left to that
library, and raises if the library's result is another.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from numbact.autograd.trace import Traced, plain, snapshot
from numbact.autograd.types import Tree
from numbact.autograd.views import view_of
from numbact.core.dtypes import Array
from numbact.dispatch.hooks import align_by_position, hook_of

Operation = Callable[..., Tree]


@lru_cache(256)
def is_labelled(kind: type) -> bool:
    return any(each.__module__.partition(".")[0] in ("pandas", "xarray") for each in kind.__mro__)


def labels_of(value: Tree) -> Tree:
    """The pandas or xarray object that has this value's labels, or None."""
    if isinstance(value, Traced):
        return value._labels
    kind: type = type(value)
    return value if is_labelled(kind) else None


def label(value: Traced, model: Tree) -> None:
    """Give a watched value the labels of `model`, which is what it would be off the tape."""
    if (model := labels_of(model)) is None:
        return
    if hasattr(model, "axes") or hasattr(model, "dims"):
        value._labels = model
    elif np.isnan(plain(value)).any():  # an Index or a nullable array, which has no labels to keep
        raise _refusal()


def align_weight(weight: Tree, x: Traced, axis: int) -> Tree:
    """prelu's weight keeps its labels where they, and not `axis`, would say where it belongs."""
    own, hook = labels_of(weight), hook_of(x._labels)
    align = hook and hook.align_weight
    if align and own is not None and align(own, x._labels, axis) is own:
        return weight
    return align_by_position(weight, x, axis)


def mapped(function: Callable[[Tree], Tree], value: Tree) -> Tree:
    if type(value) in (list, tuple):
        return type(value)(mapped(function, each) for each in value)
    return function(value)


def follow(
    on_tape: Operation, off_tape: Operation, operands: Tree, *, is_sum: bool, is_own: bool = False
) -> Tree:
    """`on_tape(*operands)`, with the labels that `off_tape` gives, provided that the two agree.

    What one of numbact's own functions refuses off the tape is refused on it too.
    """
    result = on_tape(*mapped(unlabelled, operands))
    is_pair = isinstance(result, tuple)
    parts = result if is_pair else (result,)
    if not any(isinstance(each, Traced) for each in parts):  # a comparison, say
        return off_tape(*mapped(lambda value: _as_off_tape(value, plain(value)), operands))

    # At the values alone the two could agree by chance, as they do for weights of 0.
    for change in (_scattered,) if is_sum else (_unchanged, _moved):
        with np.errstate(all="ignore"):
            got = on_tape(*_changed(operands, change, lambda _, array: unlabelled(array)))
            try:
                expected = off_tape(*_changed(operands, change, _as_off_tape))
            except ValueError as error:  # how both libraries say that labels do not fit
                raise _refusal() from error
            except Exception:
                if is_own:
                    raise
                return result  # the library lacks this operation, so the tape contradicts nothing
        got, expected = (each if is_pair else (each,) for each in (got, expected))
        # Sums may add their terms in another order.
        if not all(_agree(a, b, 1e-9 * is_sum) for a, b in zip(got, expected, strict=True)):
            raise _refusal()
    own = tuple(map(_with_labels, parts, expected))
    return own if is_pair else own[0]


def _refusal() -> TypeError:
    return TypeError(
        "the tape computes by position, and pandas or xarray would give another result here, as "
        "they do where they align labels or skip a NaN: call .to_numpy() on the labelled operands"
    )


def _changed(operands: Tree, change: Operation, wrap: Operation) -> Tree:
    """The operands with other values for the watched ones, the same in every call."""
    rng = np.random.default_rng(0)

    def changed(value: Tree) -> Tree:
        is_watched = isinstance(value, Traced)
        return wrap(value, change(np.asarray(plain(value)), rng)[()] if is_watched else value)

    return mapped(changed, operands)


def _unchanged(array: Array, _: np.random.Generator) -> Tree:
    return array


def _moved(array: Array, rng: np.random.Generator) -> Tree:
    shares = rng.uniform(0.05, 0.3, array.shape)
    return (array + shares * np.where(array == 0, 1, array)).astype(array.dtype)


def _scattered(array: Array, rng: np.random.Generator) -> Tree:
    """In float64 and of either sign, so that a long sum shows which terms were paired."""
    return np.where(np.isfinite(array), rng.standard_normal(array.shape), array.astype(np.float64))


def _agree(got: Tree, expected: Tree, rtol: float) -> bool:
    got, expected = np.asarray(got, np.float64), np.asarray(expected, np.float64)
    atol = rtol and rtol * np.abs(got).sum(where=np.isfinite(got)) / max(got.size, 1)
    return got.shape == expected.shape and np.allclose(got, expected, rtol, atol, equal_nan=True)


def unlabelled(value: Tree) -> Tree:
    if labels_of(value) is None:
        return value
    if not isinstance(value, Traced):
        return np.asarray(value)
    alias = type(value)(value._inner, value._trace, value._node)
    alias._view = view_of(value)
    return alias


def _as_off_tape(value: Tree, array: Tree) -> Tree:
    if not isinstance(value, Traced) or (model := value._labels) is None:
        return array
    array = np.asarray(array)
    return model.copy(data=array) if hasattr(model, "dims") else type(model)(array, *model.axes)


def _with_labels(result: Tree, model: Tree) -> Tree:
    if isinstance(result, Traced):
        # pandas copies on write, so none of its results is a view.
        result = snapshot(result) if hasattr(model, "axes") else result
        label(result, model)
    return result
