"""Operands that lack some of x's axes, sums of results, and reduced losses, in each container."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import numbact
from tests.helpers import assert_all, normal

pytestmark = pytest.mark.slow

BINARY = "binary_cross_entropy_with_logits"
X, GRAD = normal((2, 6, 4), np.float32)
# The name of each says its axes: r for the rows, and c for the columns.
ARRAYS = {
    "rc": X,
    "rc_grad": GRAD,
    "rc_shares": numbact.softmax(GRAD),
    "r_classes": np.array([3, 0, -100, 1, 1, 2]),
    "rc_ones": np.eye(4, dtype=int)[[3, 0, 0, 1, 1, 2]],
    "r_grad": GRAD[:, 0],
    "c_weight": abs(GRAD[0]),
    "c_classes": np.array([5, 0, 0, 2]),
}
CALLS = [
    "layer_norm(rc, c_weight, 0.5)",
    "layer_norm_backward(rc_grad, rc, c_weight, c_weight)",
    "layer_norm_backward(rc_grad, rc, None, 0.5)",
    "rms_norm_backward(rc_grad, rc, r_grad, axis=0)",
    "sparsemax(rc, 0)",
    "softmax_backward(rc_grad, rc, temperature=2)",
    "cross_entropy(rc, r_classes, weight=c_weight, label_smoothing=0.1)",
    "cross_entropy(rc, c_classes, 0, reduction='none')",
    "cross_entropy(rc, rc_ones)",
    "cross_entropy(rc, rc_shares, reduction='sum')",
    "cross_entropy_backward(2.0, rc, r_classes, weight=c_weight)",
    "cross_entropy_backward(r_grad, rc, rc_shares, reduction='none')",
    f"{BINARY}(rc, rc_shares)",
    f"{BINARY}_backward(1, rc, rc_shares)",
    "logaddexp(c_weight, rc)",
    "logaddexp(0.0, rc)",
    "logaddexp_backward(rc_grad, c_weight, rc)",
    "logaddexp_backward(rc_grad, rc, 1.0)",
]


def in_xarray(axes, array):
    """All but x have their labels in reverse."""
    own = xr.DataArray(array, {dim: np.arange(n) for dim, n in zip(axes, array.shape, strict=True)})
    return own if array is X else own[::-1].T


def in_pandas(axes, array):
    own = (pd.Series, pd.DataFrame)[array.ndim - 1](array)
    return own if array is X else own[::-1]


def in_dask(axes, array):
    return da.from_array(array, 3 if array is X else 2)


def values(result):
    if isinstance(result, xr.DataArray):
        return result.sortby([*result.dims]).transpose(..., *sorted(result.dims)[::-1]).values
    return np.asarray(result.sort_index() if hasattr(result, "sort_index") else result)


def evaluated(call, arrays):
    results = eval(call, vars(numbact) | arrays)
    return results if isinstance(results, tuple) else (results,)


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(
    "wrap",
    [in_xarray, in_pandas, in_dask, lambda _, a: a if a.ndim < 2 else np.ma.array(a)],
    ids=["xarray", "pandas", "dask", "masked"],
)
def test_it_gives_what_plain_arrays_do(wrap, call):
    arrays = {name: wrap(name.partition("_")[0], array) for name, array in ARRAYS.items()}
    for got, expected in zip(evaluated(call, arrays), evaluated(call, ARRAYS), strict=True):
        if expected is None:
            assert got is None
            continue
        assert type(got) is type(arrays["rc"]) or expected.ndim < 2
        np.testing.assert_allclose(values(got), expected, 2e-6, 1e-6, strict=True)


def test_dimensions_by_name():
    x, weight = in_xarray("rc", X), in_xarray("r", GRAD[:, 0])
    assert_all(numbact.rms_norm(x, weight, dim="r"), numbact.rms_norm(X, GRAD[:, 0], axis=0))
    with pytest.raises(ValueError, match=r"^weight must have no dimensions but \('c',\)"):
        numbact.rms_norm(x, weight)
    y = numbact.logaddexp(x[:, 0], x[0])
    assert (y.dims, y.shape) == (("r", "c"), X.shape)


@pytest.mark.parametrize(
    "wrap", [lambda x: x, lambda x: da.from_array(x, 3)], ids=["plain", "dask"]
)
def test_masked_entries_take_no_part(wrap):
    def result(each):
        return each.compute() if isinstance(each, da.Array) else each

    is_kept, classes = np.arange(6) != 1, ARRAYS["r_classes"]
    x = np.ma.masked_invalid(np.where(is_kept[:, None], X, np.nan))
    for given in (
        (x, np.where(is_kept, classes, 99)),
        (X, np.ma.array(np.where(is_kept, classes, 99), mask=~is_kept)),
    ):
        x_, target = map(wrap, given)
        loss = result(numbact.cross_entropy(x_, target))
        np.testing.assert_allclose(loss, numbact.cross_entropy(X[is_kept], classes[is_kept]), 1e-6)
        dx = result(numbact.cross_entropy_backward(1, x_, target))
        assert_all(dx.mask, x.mask)
        expected = numbact.cross_entropy_backward(1, X[is_kept], classes[is_kept])
        np.testing.assert_allclose(dx[is_kept], expected, 1e-6)
    loss = result(getattr(numbact, BINARY)(wrap(x), 1.0))
    np.testing.assert_allclose(loss, getattr(numbact, BINARY)(X[is_kept], 1.0), 1e-6)

    weight = GRAD[:, 0]
    dx, dweight, _ = map(result, numbact.layer_norm_backward(GRAD, wrap(x), weight, axis=0))
    expected = numbact.layer_norm_backward(GRAD[is_kept], X[is_kept], weight[is_kept], axis=0)
    np.testing.assert_allclose(dx[is_kept], expected[0], 1e-5, 1e-6)
    np.testing.assert_allclose(dweight, np.insert(expected[1], 1, 0), 1e-5, 1e-6)
    db = result(numbact.logaddexp_backward(GRAD, wrap(x), X[0])[1])
    np.testing.assert_allclose(
        db, numbact.logaddexp_backward(GRAD[is_kept], X[is_kept], X[0])[1], 1e-5
    )
    assert result(numbact.cross_entropy(wrap(np.ma.masked_all((6, 4))), classes)) == 0


def test_a_row_of_logits_that_is_masked_in_part_is_refused():
    with pytest.raises(ValueError, match="masked as a whole or not at all"):
        numbact.cross_entropy(np.ma.masked_less(X, 0), ARRAYS["r_classes"])
