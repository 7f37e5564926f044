"""Fused functions on xarray, pandas, masked and Dask arrays."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import numbact
from tests.helpers import assert_same_bits, normal

X, W = normal((6, 4), np.float32), normal(4, np.float64, 1)


@numbact.fuse
def three(x, w, rate):
    return numbact.gelu(x * w) + rate, 2 * w, x > rate


def test_xarray_broadcasts_by_name_and_label():
    x = xr.DataArray(X, {"t": range(6), "k": [*"abcd"], "year": 2000}, ("t", "k"), "x")
    w = xr.DataArray(np.arange(18.0).reshape(3, 6), {"t": range(6)}, ("member", "t"))
    for got, expected in zip(three(x, w[:, ::-1], 0.5), three.__wrapped__(x, w, 0.5), strict=True):
        assert set(got.dims) == set(expected.dims)
        xr.testing.assert_equal(
            got.transpose(*expected.dims).reset_coords(drop=True), expected.reset_coords(drop=True)
        )
    y, _, mask = three(xr.Dataset({"a": x, "b": x.chunk(t=2)}), x.k.copy(data=W), 0.5)
    assert (mask.b.chunks[0], y.year) == ((2, 2, 2), 2000)
    assert_same_bits(y.b.values, three(X, W, 0.5)[0])
    with pytest.raises(ValueError, match="labels along 't'"):
        three(x, w.assign_coords(t=range(1, 7)), 0.5)


def test_pandas_matches_labels():
    x, w = pd.DataFrame(X, columns=[*"abcd"]), pd.Series(W, [*"abcd"], name="w")
    (y, doubled, mask), expected = three(x, w[::-1], 0.5), three.__wrapped__(x, w, 0.5)
    pd.testing.assert_frame_equal(y, expected[0])
    pd.testing.assert_series_equal(doubled, expected[1])
    pd.testing.assert_frame_equal(mask, expected[2])
    with pytest.raises(ValueError, match="does not fit"):
        three(X, w, 0.5)


def test_a_result_is_masked_where_its_own_operands_are():
    x, w = np.ma.masked_greater(X, 2), np.ma.masked_array(W, [0, 1, 0, 0])
    results, masks = three(x, w, 0.5), (x.mask | w.mask, w.mask, x.mask)
    for got, mask, expected in zip(results, masks, three(X, W, 0.5), strict=True):
        np.testing.assert_array_equal(got.mask, mask)
        assert_same_bits(got.data, expected)


@pytest.mark.parametrize("w", [W, W[:, None, None], np.float64(2)], ids=["row", "outer", "number"])
@pytest.mark.parametrize("is_lazy", [False, True])
def test_dask_stays_lazy_and_its_tasks_pickle(w, is_lazy):
    results = three(da.from_array(X, (4, 3)), da.from_array(w, 1) if is_lazy else w, 0.5)
    assert isinstance(results[0], da.Array)
    for got, expected in zip(results, three(X, w, 0.5), strict=True):
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
        assert_same_bits(np.asarray(pickle.loads(pickle.dumps(got))), expected)


def test_dask_with_unknown_sizes_and_a_weight_along_an_inner_axis():
    x = da.from_array(X, (4, 3))
    assert_same_bits(three(x[x > 0], 2.0, 0.5)[0].compute(), three(X[X > 0], 2.0, 0.5)[0])
    f = numbact.fuse(lambda x, w: numbact.prelu(x, w, axis=0))
    assert_same_bits(f(x, X[:, 0]).compute(), f(X, X[:, 0]))
    with pytest.raises(TypeError, match="that of a Dask block"):
        numbact.fuse(lambda x: x / x.size)(x)


@pytest.mark.parametrize("wrap", [xr.DataArray, pd.DataFrame, np.ma.array, da.from_array])
def test_sums_are_refused(wrap):
    with pytest.raises(TypeError, match="ends in a sum or a mean"):
        numbact.fuse(lambda x: x.mean())(wrap(X))


def test_the_tape_does_not_get_round_the_refusal_of_sums():
    s = pd.Series(W, [*"abcd"])
    with pytest.raises(TypeError, match="ends in a sum or a mean"):
        numbact.grad(numbact.fuse(lambda a, b: (a * b).sum()))(s, s[::-1])


def test_a_plain_array_is_refused_where_its_axis_is_in_doubt():
    f, square = numbact.fuse(lambda t, a, w: t * w + a), np.zeros((4, 4))
    series, frame = pd.Series(W, [*"dcba"]), pd.DataFrame(square, columns=[*"abcd"])
    for t, a in (xr.DataArray(W, dims="t"), xr.DataArray(square, dims=("t", "x"))), (series, frame):
        with pytest.raises(TypeError, match="w needs labels"):
            f(t, a, W)
        np.testing.assert_array_equal(f(a, a + 1, W), square + 1)
