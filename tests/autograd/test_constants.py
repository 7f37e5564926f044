"""Constants whose class has arithmetic of its own give the true gradient, or an error."""

from fractions import Fraction
from operator import iadd

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import numbact

X = np.array([[0.9, -1.1, 0.4], [2.1, 0.6, -0.7], [1.3, 0.8, 1.7]])
FULL = np.array([[1.0, -2, 0.5], [3, 4, -1], [0.2, 0.3, 0.75]])
GAPPED = np.where(np.eye(3), np.nan, FULL)


class Doubling(np.ndarray):
    def __array_ufunc__(self, ufunc, method, *operands, **keywords):
        return 2 * getattr(ufunc, method)(*map(np.asarray, operands), **keywords)


class Tagged(np.ndarray):
    unit = "m"


USES = {
    "left": lambda x, c: c * x,
    "right": lambda x, c: (x - c) ** 2,
    "ufunc": lambda x, c: np.multiply(x, c) * x,
    "maximum": lambda x, c: np.maximum(x, c),
    "in place": lambda x, c: iadd(x * 1, c),
    "activation": lambda x, c: numbact.silu(x * c),
    "row": lambda x, c: numbact.logsumexp(x * c),
}
each_use = pytest.mark.parametrize("use", USES.values(), ids=USES)


@each_use
@pytest.mark.parametrize(
    "constant",
    [np.ma.masked_invalid(GAPPED), np.ma.masked, FULL.view(np.matrix), FULL.view(Doubling)],
    ids=["masked array", "masked scalar", "matrix", "subclass"],
)
def test_arithmetic_of_its_own_is_refused(use, constant):
    with pytest.raises(TypeError, match=r"cannot follow the arithmetic|would drop"):
        numbact.grad(lambda x: use(x, constant).sum())(X)


@each_use
@pytest.mark.parametrize("kind", ["subclass", "memmap", "frame"])
def test_a_constant_that_computes_as_an_array_is_taken(use, kind, tmp_path):
    np.save(tmp_path / "c.npy", FULL)
    constant = {
        "subclass": FULL.view(Tagged),
        "memmap": np.load(tmp_path / "c.npy", mmap_mode="r"),
        "frame": pd.DataFrame(FULL),
    }[kind]
    got, expected = (
        numbact.value_and_grad(lambda x, c=c: use(x, c).sum(axis=0).sum())(X)
        for c in (constant, FULL)
    )
    np.testing.assert_equal(got, expected)


SERIES = pd.Series([1.0, 2, 3])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: (x - pd.Series([1, np.nan, 3])).mean(), "skip a NaN"),
        (lambda x: (x * xr.DataArray([1, np.nan, 3])).max(), "skip a NaN"),
        (lambda x: (x[0] * xr.DataArray(np.nan)).sum(), "skip a NaN"),
        (lambda x: (x * SERIES + SERIES[::-1]).sum(), "align labels"),
        (lambda x: (x * xr.DataArray(FULL[0], dims="a")) * xr.DataArray(FULL[0]), "align labels"),
        (lambda x: (x * SERIES[::-1])[0], "index by label"),
        (lambda x: (x * pd.DataFrame(FULL)).sum(), "each column"),
        (lambda x: FULL * x @ pd.array([1.0, None, 2]), "its own way"),
        (lambda x: x[0] * Fraction(1, 3), "real floats only"),
    ],
)
def test_labels_and_missing_values_that_would_matter_are_refused(function, message):
    with pytest.raises(TypeError, match=message):
        numbact.grad(function)(X[0])


def test_an_xarray_on_the_right():
    assert np.array_equal(numbact.grad(lambda x: (x * xr.DataArray(FULL)).sum())(X), FULL)


def test_least_squares_on_a_frame():
    frame = pd.DataFrame(FULL, columns=["a", "b", "y"], index=[7, 3, 5])
    got = numbact.grad(lambda w: ((frame[["a", "b"]].to_numpy() @ w - frame.y) ** 2).sum())(
        X[0, :2]
    )
    np.testing.assert_allclose(got, 2 * FULL[:, :2].T @ (FULL[:, :2] @ X[0, :2] - FULL[:, 2]))


def test_a_masked_array_cannot_be_watched():
    with pytest.raises(TypeError, match="MaskedArray"):
        numbact.grad(np.sum)(np.ma.masked_invalid(GAPPED))
