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


SERIES = pd.Series([1.0, 10, 100], [*"abc"])
REVERSED, GAPS = SERIES[::-1], pd.Series([1, np.nan, 3])
FRAME = pd.DataFrame(FULL, [*"pqr"], [*"abc"])
GRID = xr.DataArray(FULL, dims=["row", "column"])
arctan = numbact.primitive(np.arctan, lambda g, x: g / (1 + x * x))


@pytest.mark.parametrize("x", [X[0], np.zeros(3)], ids=["any", "zeros"])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x - GAPS).mean(),
        lambda x: (x * xr.DataArray(GAPS)).max(),
        lambda x: (x[0] * xr.DataArray(np.nan)).sum(),
        lambda x: (x * SERIES) * REVERSED,
        lambda x: (x * SERIES).dot(REVERSED),
        lambda x: (x * GRID) @ GRID,
        lambda x: np.maximum((x - x + 1) * SERIES, pd.Series([1.01, 0, 0], [*"cba"])),
        lambda x: (x * REVERSED) * (x + SERIES > 5),
        lambda x: (x * GRID[0]) * GRID[:, 0],
        lambda x: (x * pd.Series([1.0, 2, 3], [2, 1, 0]))[0],
        lambda x: arctan(x * SERIES) * REVERSED,
        lambda x: arctan(x * GAPS).sum(),
        lambda x: numbact.prelu((x - 2) * SERIES, REVERSED, axis=0),
        lambda x: x * pd.array([1.0, None, 2]),
    ],
)
def test_labels_and_missing_values_that_would_matter_are_refused(function, x):
    with pytest.raises(TypeError, match=r"call \.to_numpy"):
        numbact.elementwise_grad(function)(x)


def test_a_long_product_in_another_order_is_refused():
    series = pd.Series(np.linspace(1, 1.1, 1000, dtype=np.float32))
    with pytest.raises(TypeError, match=r"call \.to_numpy"):
        numbact.grad(lambda x: (x * series) @ series[::-1])(np.ones(1000, np.float32))


def test_a_watched_series_keeps_its_labels():
    assert numbact.grad(lambda s: (s * SERIES).sum())(SERIES).tolist() == [1, 10, 100]
    with pytest.raises(TypeError, match=r"call \.to_numpy"):
        numbact.grad(lambda s: (s * REVERSED).sum())(SERIES)


def transposed_before_an_update(x):
    frame = x * FRAME
    transposed = frame.T
    frame += 1
    return transposed.sum().sum() - frame.sum().sum() * x[0]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: ((x * FRAME) ** 2).sum().sum(),
        lambda x: (((x * FRAME).sum(axis=1) - FRAME.a) ** 2).mean(),
        lambda x: ((FULL @ x - SERIES)[1:] * SERIES[1:]).sum(),
        lambda x: (x * SERIES)[SERIES > 2].sum(),
        lambda x: ((x * SERIES) * (x * SERIES > 0)).sum(),
        lambda x: (x * SERIES).dot(SERIES),
        lambda x: numbact.prelu(x * SERIES, SERIES, axis=0).sum(),
        lambda x: (numbact.log_softmax(x * FULL) * FRAME).sum().sum(),
        lambda x: (numbact.logsumexp(x * GRID) * GRID[:, 0]).sum(),
        lambda x: ((x * GRID)[:, 0] * GRID[:, 1]).mean(),
        transposed_before_an_update,
    ],
)
def test_labels_that_agree_give_the_value_off_the_tape_and_its_slope(function):
    value, gradient = numbact.value_and_grad(function)(X[0])
    rises = [function(X[0] + step) - function(X[0] - step) for step in 1e-5 * np.eye(3)]
    assert value == pytest.approx(float(function(X[0])), rel=1e-14)
    np.testing.assert_allclose(gradient, np.array(rises) / 2e-5, rtol=1e-6, atol=1e-7)


def test_a_result_that_is_no_float_is_refused():
    with pytest.raises(TypeError, match="real floats only"):
        numbact.grad(lambda x: x * Fraction(1, 3))(1.0)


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


def test_the_values_of_a_labelled_result_stay_watched():
    def f(x):
        own, other = pd.Series([1.0, 2, 3]) * x, pd.Series([1.0, 10, 100], [2, 1, 0])
        return (own.values * other).sum() + own.to_numpy(float)[0]

    assert numbact.grad(f)(np.ones(3)).tolist() == [2, 20, 300]
    with pytest.raises(AttributeError, match=r"\.value is the plain array"):
        numbact.vjp(lambda x: x.values, X)
