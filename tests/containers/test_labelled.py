"""xarray, pandas and masked arrays come back as they went in."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from pandas.testing import assert_frame_equal, assert_series_equal
from xarray.testing import assert_identical

import numbact
from tests.helpers import assert_all, each_dtype, normal, run_python

X = normal((3, 4), np.float32)
SITES, DAYS = ["a", "b", "c"], [10, 20, 30, 40]


def test_no_library_is_imported_unasked():
    code = """
        import sys
        numbact.softmax(numbact.gelu(np.ones(3)[::-1]), where=[True] * 3)
        print([name for name in ("xarray", "pandas", "dask", "cloudpickle") if name in sys.modules])
    """
    assert run_python(code) == "[]"


def named(data=X):
    coords = {"site": SITES, "day": DAYS, "height": ("site", [1, 2, 3]), "run": 7}
    return xr.DataArray(data, coords, ("site", "day"), "rain", {"units": "mm"})


def test_xarray_keeps_its_metadata():
    assert_identical(numbact.gelu(named()), named(numbact.gelu(X)))
    assert_identical(numbact.gelu(named().variable), named(numbact.gelu(X)).variable)
    for got, expected in zip(
        numbact.swiglu_backward(1, named(), named().T),
        numbact.swiglu_backward(1, X, X),
        strict=True,
    ):
        assert_identical(got, named(expected))
    assert_identical(numbact.glu(named()), named()[:, :2].copy(data=numbact.glu(X)))
    assert_identical(
        numbact.glu_backward(named()[:, :2].T, named()), named(numbact.glu_backward(X[:, :2], X))
    )


def test_xarray_operands_are_matched_by_dimension_and_label():
    lambd = xr.DataArray([2, 1, 0.0], {"site": SITES[::-1]})
    expected = numbact.softshrink_backward(X, X, [[0], [1], [2]])
    assert_identical(numbact.softshrink_backward(named().T[::-1], named(), lambd), named(expected))
    dx, dweight = numbact.prelu_backward(1, named(), lambd)
    wanted = numbact.prelu_backward(1, X, [0, 1, 2], 0)
    assert_identical(dx, named(wanted[0]))
    assert_identical(dweight, lambd.copy(data=wanted[1][::-1]))
    for bad, message in [
        (lambd[:2], "each of x's labels"),
        (lambd.rename(site="place"), "no dimensions but"),
    ]:
        with pytest.raises(ValueError, match=f"^lambd must have {message}"):
            numbact.softshrink(named(), bad)


def test_row_functions_take_dim():
    where = xr.DataArray([True, False, True], dims="site")
    expected = numbact.softmax(X, 0, where=where.data[:, None])
    assert_identical(numbact.softmax(named(), dim="site", where=where), named(expected))
    total = numbact.logsumexp(named(), dim="site")
    assert_identical(total, named().sum("site", keep_attrs=True).copy(data=numbact.logsumexp(X, 0)))
    assert_identical(
        numbact.logsumexp_backward(total[::-1], named(), dim="site"),
        named(numbact.logsumexp_backward(total.data, X, 0)),
    )
    assert numbact.logsumexp(named(), dim=["day", "site"]).dims == ()
    assert dict(numbact.logsumexp(named(), dim="day", keepdims=True).sizes) == {"site": 3, "day": 1}
    with pytest.raises(ValueError, match=r"^dim must be among"):
        numbact.softmax(named(), dim="year")
    with pytest.raises(TypeError, match=r"^give dim or axis"):
        numbact.softmax(named(), 0, dim="day")
    with pytest.raises(TypeError, match=r"^dim is for xarray"):
        numbact.softmax(X, dim=0)


def test_a_dataset_and_an_out():
    both = xr.Dataset({"u": named(), "v": named(-X)}, attrs={"title": "wind"})
    expected = xr.Dataset({"u": named(X * (X > 0)), "v": named(-X * (X < 0))}, attrs=both.attrs)
    assert_identical(numbact.relu_backward(both, both), expected)
    out = named().T.copy()
    assert numbact.tanh(named(), out=out) is out
    assert_all(out.data.T, numbact.tanh(X))


def frame(data=X):
    return pd.DataFrame(data, pd.Index(SITES, name="site"), DAYS)


def test_pandas_keeps_its_labels():
    assert_frame_equal(numbact.silu(frame()), frame(numbact.silu(X)))
    assert_series_equal(numbact.silu(frame()[20]), frame(numbact.silu(X))[20])
    assert_frame_equal(numbact.softmax(frame(), 0), frame(numbact.softmax(frame().to_numpy(), 0)))
    total = numbact.logsumexp(frame())
    assert_series_equal(total, pd.Series(numbact.logsumexp(X), frame().index))
    assert_frame_equal(
        numbact.logsumexp_backward(total[::-1], frame()),
        frame(numbact.logsumexp_backward(total.to_numpy(), X)),
    )
    assert list(numbact.glu(frame()).columns) == DAYS[:2]


def test_pandas_operands_are_matched_by_label():
    low = pd.Series([3, 2, 1, 0], DAYS[::-1])
    assert_frame_equal(numbact.clamp(frame(), low), frame(numbact.clamp(X, [0, 1, 2, 3])))
    assert_frame_equal(
        numbact.relu_backward(frame()[::-1], frame()), frame(numbact.relu_backward(X, X))
    )
    with pytest.raises(ValueError, match=r"^min must have each of x's labels"):
        numbact.clamp(frame(), low[:2])


def test_columns_keep_their_own_dtypes_and_missing_values():
    mixed = pd.DataFrame(
        {"a": np.float32([-1, 2]), "b": [-1, 2], "c": pd.array([None, 2], "Float64")}
    )
    expected = mixed.assign(a=np.float32([0, 2]), b=[0.0, 2.0])
    assert_frame_equal(numbact.relu(mixed), expected)
    with pytest.raises(TypeError, match=r"^x must hold"):
        numbact.relu(mixed.assign(d="text"))


def test_a_container_beside_a_plain_or_watched_x_counts_as_its_values():
    low = pd.Series([0.0, 1, 2, 3])
    assert type(numbact.clamp(X, low)) is type(numbact.relu_backward(named(), X)) is np.ndarray
    assert_all(numbact.elementwise_grad(numbact.clamp)(X, low), low.to_numpy() <= X)


MASK = np.array([[0, 1, 0, 0], [1, 1, 1, 1], [0, 0, 0, 0]], bool)


@each_dtype
def test_a_mask_is_kept_and_not_shared(dtype):
    x = np.ma.array(X.astype(dtype), mask=MASK)
    y = numbact.gelu(x)
    assert_all(y.data[~MASK], numbact.gelu(x.data)[~MASK].astype(float))
    assert (y.dtype, y.mask.tolist(), np.shares_memory(y.mask, x.mask)) == (
        dtype,
        MASK.tolist(),
        False,
    )


def test_masks_combine():
    x = np.ma.array(X, mask=MASK, fill_value=-9)
    assert_all(numbact.relu_backward(x[:, ::-1], x).mask, MASK | MASK[:, ::-1])
    assert_all(numbact.swiglu_backward(1, X, x)[1].mask, MASK)
    assert_all(numbact.glu_backward(1, x).mask, np.tile(MASK[:, :2], 2))
    assert numbact.prelu_backward(1, x, 0.5)[1] == pytest.approx(np.minimum(x, 0).sum())
    assert numbact.relu(np.ma.masked) is np.ma.masked
    assert numbact.relu(x).fill_value == -9
    out = np.ma.zeros(X.shape, np.float32)
    assert numbact.relu(x, out=out) is out
    assert_all(out.mask, MASK)


def test_masked_entries_take_no_part_in_a_row():
    x = np.ma.array(np.where(MASK, np.nan, X), mask=MASK)
    y, total = numbact.softmax(x), numbact.logsumexp(x)
    assert_all(y.filled(0), numbact.softmax(X, where=~MASK))
    assert_all(y.mask, MASK)
    assert_all(total.filled(-np.inf), numbact.logsumexp(X, where=~MASK))
    assert total.mask.tolist() == [False, True, False]
    assert_all(
        numbact.logsumexp_backward(total, x).filled(0),
        numbact.logsumexp_backward(total.filled(0), X, where=~MASK),
    )


def test_a_masked_grad_adds_nothing_to_the_weights_gradient():
    grad = np.ma.array([1.0, 1, 1], mask=[True, False, False])
    assert numbact.prelu_backward(grad, np.array([np.nan, -1, -1]), 0.1)[1] == -2


def test_prelu_matches_a_weight_by_label():
    weight = pd.Series([3.0, 2, 1, 0], DAYS[::-1], name="w")
    dx, dweight = numbact.prelu_backward(1, frame(), weight)
    expected = numbact.prelu_backward(1, X, [0, 1, 2, 3])
    assert_frame_equal(dx, frame(expected[0]))
    assert_series_equal(dweight, pd.Series(expected[1][::-1], weight.index, name="w"))
    with pytest.raises(ValueError, match=r"^weight must have x's index"):
        numbact.prelu(frame(), pd.Series(1.0, SITES[::-1]), axis=0)


def test_a_dataset_keeps_spare_coordinates_and_is_never_padded():
    spare = xr.Dataset({"u": named(abs(X))}, {"depth": [5, 6]})
    assert_identical(numbact.relu(spare), spare)
    assert set(numbact.logsumexp(spare, dim="day").coords) == {"site", "height", "run", "depth"}
    with pytest.raises(ValueError, match="must all have the dimension"):
        numbact.glu(xr.Dataset({"u": named()[:2], "v": named()[:2, 0].drop_vars("day")}))


def scaled(x, a=1.0, b=0.0, where=1.0):
    return a * x + b * where


@pytest.fixture(scope="module")
def affine():
    return numbact.activation(scaled, lambda x, a=1.0, b=0.0, where=1.0: a)


def test_a_parameter_is_no_input_or_mask_whatever_it_is_called(affine):
    both = xr.Dataset({"u": named(), "v": named(-X)})
    assert_identical(
        numbact.squareplus_backward(2, both, b=1),
        both.map(partial(numbact.squareplus_backward, 2, b=1), keep_attrs=True),
    )
    assert_identical(affine[1](1, both, a=3.0), xr.full_like(both, 3))
    x = np.ma.array(np.float32([1, 2, 3, 4]), mask=MASK[0])
    assert affine[0](x, 2.0, np.ones(4)).tolist() == [3, None, 7, 9]
    assert numbact.squareplus_backward(1, x, 0).tolist() == [1, None, 1, 1]
    for name in ("a", "b", "where"):
        with pytest.raises(TypeError, match=f"^{name} must be an array without a mask"):
            affine[0](x, **{name: x})
        for labelled in (named(), frame()):
            assert type(affine[0](X, **{name: labelled})) is np.ndarray
    with pytest.raises(ValueError, match=r"^where must be a number other than NaN"):
        affine[0](pd.Series(np.float32([1, 1])), where=pd.Series([True, None], dtype="boolean"))


WEIGHT = np.float32([0.5, 2, 3, 4])


@pytest.mark.parametrize(
    ("weight", "axis", "slopes"),
    [
        (2, 1, 2),
        (np.float32([2]), 1, 2),
        (WEIGHT.tolist(), -1, WEIGHT),
        (WEIGHT, 1, WEIGHT),
        (pd.Series(WEIGHT), 1, WEIGHT),
        (xr.DataArray(WEIGHT, {"day": DAYS})[::-1], 0, WEIGHT),
        (xr.Dataset(dict.fromkeys("uv", ("day", WEIGHT))), 0, WEIGHT),
    ],
)
def test_prelu_takes_any_weight_beside_a_dataset(weight, axis, slopes):
    both = xr.Dataset({"u": named(), "v": named(-X)})
    assert_identical(
        numbact.prelu(both, weight, axis), both.where(both > 0, both * named(0 * X + slopes))
    )
    with pytest.raises(TypeError, match=r"^a Dataset cannot be used"):
        numbact.prelu_backward(1, both, weight, axis)


def test_a_plain_weight_runs_along_each_variables_own_axis():
    uneven = xr.Dataset({"u": ("i", [-1.0, -1]), "v": (("i", "j"), -np.ones((2, 2)))})
    got = numbact.prelu(uneven, [1, 2], 0)
    assert (got.u.values.tolist(), got.v.values.tolist()) == ([-1, -2], [[-1, -1], [-2, -2]])


def test_labels_that_look_like_attributes_do_not_move_a_weight():
    labels = ["dims", "reshape"]
    x, weight = pd.DataFrame(-1.0, labels, labels), pd.Series([1.0, 2], labels)
    assert_all(numbact.prelu(x, weight, 0), [[-1, -1], [-2, -2]])
    assert_all(numbact.prelu(x.to_numpy(), weight, 0), [[-1, -1], [-2, -2]])


@pytest.mark.parametrize("narrow", ["float16", "float32", "Float32"])
def test_a_narrow_column_overflows_and_underflows_without_a_warning(narrow):
    mixed = pd.DataFrame({"narrow": [-6e4], "wide": [-1.0]}).astype({"narrow": narrow})
    with np.errstate(all="raise"):
        assert numbact.leaky_relu(mixed, 1e40).to_numpy().tolist() == [[-np.inf, -1e40]]
        assert numbact.leaky_relu(mixed, 1e-60).to_numpy().tolist() == [[0, -1e-60]]


def test_a_fill_value_beyond_float16_gives_no_warning():
    x = np.ma.array(np.float16([-1, 2]), mask=[False, True])
    assert x.fill_value == 1e20  # reading NumPy's default fixes it on the array
    assert numbact.relu(x).tolist() == [0, None]
