"""Bad input gets an error that names it, and nothing is written."""

import ml_dtypes
import numpy as np
import pytest

import numbact
from devtools.calls import call
from devtools.row_reference import HAS_LONG_DOUBLE
from tests.helpers import each_pass

NAN, INF = np.nan, np.inf
NOT_REAL = [
    np.ones(3, complex),
    1 + 0j,
    *[np.ones(3, np.longdouble)] * HAS_LONG_DOUBLE,
    np.ones(3, object),
    np.array(["1", "2", "3"]),
    "1",
    b"1",
    [1, None, 3],
    {"a": 1},
    np.zeros(3, "datetime64[s]"),
    np.zeros(3, "timedelta64[s]"),
    np.timedelta64(1, "s"),
    np.zeros(3, [("a", "f2")]),
    np.ones(3, ml_dtypes.float8_e4m3fn),
]


def assert_refused(error, message, label, x=(1.0, 2.0, 3.0), grad=None, **arguments):
    out = np.full(3, 7, getattr(x, "dtype", float) if error is ValueError else float)
    with pytest.raises(error, match=message):
        call(label, np.array(x) if isinstance(x, tuple) else x, grad, out=out, **arguments)
    assert out.tolist() == [7, 7, 7]


@pytest.mark.parametrize("bad", NOT_REAL, ids=lambda bad: repr(bad)[-30:])
@pytest.mark.parametrize("name", ["x", "grad", "alpha"])
def test_only_real_numbers(name, bad):
    numbact.elu(np.ones(3), 1)  # an equal, valid parameter has been seen before
    assert_refused(TypeError, f"^{name} must hold float32, .*; got ", "elu", **{name: bad})


def test_none_is_no_number():
    assert_refused(TypeError, "^x must .* got None", "elu", x=None)
    assert_refused(TypeError, "^alpha must .* got None", "elu", alpha=None)
    for backward in (numbact.elu_backward, numbact.prelu_backward):
        with pytest.raises(TypeError, match=r"^grad must .* got None"):
            backward(None, np.ones(3), 1.0)


def test_saved_bfloat16_says_how_to_view_it(tmp_path):
    np.save(tmp_path / "x.npy", np.ones(3, numbact.bfloat16))
    x = np.load(tmp_path / "x.npy")
    assert_refused(TypeError, r"x\.view\(numbact\.bfloat16\)", "relu", x=x)
    assert numbact.relu(x.view(numbact.bfloat16)).tolist() == [1, 1, 1]


def test_ragged_lists_and_endless_integers():
    assert_refused(ValueError, "^x must be a rectangular", "relu", x=[[1], [2, 3]])
    assert_refused(ValueError, "^x must fit in float64", "relu", x=[1, 2, 10**400])
    assert_refused(ValueError, "^alpha must fit in float64", "elu", alpha=10**400)


def test_a_mask_is_not_dropped_silently():
    masked = np.ma.array([1.0, 2, 3], mask=[0, 1, 0])
    assert_refused(TypeError, "^alpha .*masked", "elu", alpha=masked)
    assert_refused(TypeError, "^out must be a masked array", "relu", x=masked)


@each_pass
@pytest.mark.parametrize("as_array", [False, True])
@pytest.mark.parametrize(
    ("label", "name", "values"),
    [
        ("leaky_relu", "negative_slope", [NAN, INF, -INF]),
        ("prelu", "weight", [NAN, INF]),
        ("threshold", "threshold", [NAN]),
        ("threshold", "value", [NAN]),
        ("hardtanh", "min_val", [NAN, 1.5]),
        ("hardtanh", "max_val", [NAN]),
        ("hardshrink", "lambd", [NAN, INF, -1.0]),
        ("softshrink", "lambd", [NAN, INF, -1.0]),
        ("elu", "alpha", [NAN, INF]),
        ("celu", "alpha", [NAN, -INF, 0.0]),
        ("softplus", "beta", [NAN, INF, 0.0]),
        ("softplus", "threshold", [NAN]),
        ("squareplus", "b", [NAN, INF, -1.0]),
    ],
)
def test_parameter_rules(label, name, values, as_array, is_backward):
    x, grad = np.ones(3), np.ones(3) if is_backward else None
    extra = {"axis": 0} if label == "prelu" else {}
    for value in values:
        given = np.array([1, value, 1]) if as_array else value
        message = rf"^{name} must be .*; got .*{value}" + (r".* at index \[1\]" * as_array)
        assert_refused(ValueError, message, label, x, grad, **{name: given}, **extra)


def test_parameters_are_checked_after_rounding():
    x = np.ones(3, np.float32)
    assert_refused(ValueError, "1e-60, which is 0.0 in float32", "softplus", x, beta=1e-60)
    assert_refused(ValueError, r"1e\+60, which is inf in float32", "elu", x, alpha=1e60)
    assert numbact.hardtanh(x, 1 + 1e-12, 1).tolist() == [1, 1, 1]


def test_a_bad_value_deep_in_a_large_parameter_is_located():
    x, bound = np.ones((300, 400), np.float32), np.ones((400, 300)).T
    bound[250, 7] = -1
    with pytest.raises(ValueError, match=r"^lambd .* got -1.0 at index \[250, 7\]"):
        numbact.softshrink(x, bound)
    with pytest.raises(ValueError, match=r"min_val=0.0 and max_val=-1.0 at index \[250, 7\]"):
        numbact.hardtanh(x, np.zeros(400), bound)


def test_parameters_are_checked_for_empty_input_too():
    with pytest.raises(ValueError, match=r"^lambd"):
        numbact.softshrink(np.empty(0), -1)


@pytest.mark.parametrize("approximate", ["erf", "", True, None, ["tanh"]])
def test_unknown_approximation(approximate):
    message = "^approximate must be one of 'none', 'tanh', 'sigmoid'; got "
    assert_refused(ValueError, message, "gelu", approximate=approximate)


@pytest.mark.parametrize("shape", [(2,), (2, 3), (1, 3), (1, 1), (0,)])
@pytest.mark.parametrize("name", ["grad", "alpha"])
def test_an_operand_may_not_enlarge_the_result(name, shape):
    message = rf"^{name} must broadcast to x's shape \(3,\); got shape"
    assert_refused(ValueError, message, "elu", **{name: np.ones(shape)})


@pytest.mark.parametrize("grad", [None, 1.0])
def test_prelu_weight_and_axis(grad):
    for error, message, arguments in [
        (ValueError, "^axis must be an axis of", {"weight": np.ones(3)}),
        (ValueError, "^axis must be an axis of", {"weight": np.ones(3), "axis": -2}),
        (ValueError, "^weight must have 1 element, or 3", {"weight": np.ones(2), "axis": 0}),
        (ValueError, "^weight must broadcast", {"weight": np.ones((1, 1))}),
        (TypeError, "^axis must be an integer", {"axis": 1.0}),
        (TypeError, "^weight must hold", {"weight": None}),
    ]:
        assert_refused(error, message, "prelu", grad=grad, **arguments)


@each_pass
@pytest.mark.parametrize(
    ("out", "error", "message"),
    [
        ([0.0] * 3, TypeError, "a NumPy array or None; got list"),
        (np.zeros(3, np.float32), TypeError, "dtype, float64; got float32"),
        (np.zeros(3, np.dtype(float).newbyteorder()), TypeError, "dtype, float64"),
        (np.zeros(4), ValueError, r"shape, \(3,\); got \(4,\)"),
        (np.zeros((1, 3)), ValueError, "shape"),
        (np.frombuffer(bytes(24)), ValueError, "writable"),
        (np.ndarray(3, float, np.zeros(1), strides=(0,)), ValueError, "a place of its own"),
    ],
)
def test_bad_out(out, error, message, is_backward):
    with pytest.raises(error, match=f"^out must .*{message}"):
        call("relu", np.ones(3), np.ones(3) if is_backward else None, out=out)
    assert not np.any(out)
