"""`numbact.ufuncs` behave as NumPy's own. `cpu/test_routes.py` compares their bits."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest

import numbact
from numbact import ufuncs
from numbact.core.definition import REGISTRY, Gate, of_kind
from tests.helpers import assert_all, assert_same_bits, normal, run_python

GATES = [label for label, gate in of_kind(Gate).items() if not gate.is_split]
each_real = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def test_every_elementwise_function_has_a_pair():
    expected = {
        label + end for label in (*REGISTRY, *GATES, "logaddexp") for end in ("", "_backward")
    }
    assert set(dir(ufuncs)) == set(ufuncs.__all__) == expected
    with pytest.raises(AttributeError, match="no attribute 'softmax'"):
        ufuncs.softmax  # noqa: B018


def test_a_ufunc_is_real_and_is_found_again_by_pickle():
    assert isinstance(ufuncs.elu, np.ufunc)
    assert (ufuncs.elu.__name__, ufuncs.elu.types) == ("elu", ["ff->f", "dd->d"])
    code = f"import pickle; print(pickle.loads({pickle.dumps(ufuncs.elu)!r})(3.0, 1.0))"
    assert run_python(code) == "3.0"


@each_real
@pytest.mark.parametrize("length", [9, 1500])
@pytest.mark.parametrize("step", [2, -1])
def test_contiguous_inputs_with_a_strided_out(length, step, dtype):
    x, memory = normal(length, dtype), np.zeros(4 * length, dtype)
    expected = memory.copy()
    expected[length : 3 * length][::step][:length] = np.maximum(x, 0)
    ufuncs.relu(x, out=memory[length : 3 * length][::step][:length])
    assert_all(memory, expected)


@each_real
def test_broadcasting_where_and_in_place(dtype):
    x, alpha = normal((40, 60), dtype)[::-1, ::2], np.linspace(0, 2, 40, dtype=dtype)[:, None]
    expected = numbact.elu(x, alpha)
    assert_same_bits(ufuncs.elu(x, alpha), expected)
    assert_same_bits(
        ufuncs.elu(x, alpha, out=x.copy(), where=x > -1), np.where(x > -1, expected, x)
    )
    assert_same_bits(ufuncs.elu(x, alpha, out=x), expected)


@each_real
@pytest.mark.parametrize("label", GATES)
def test_gates_even_where_the_results_overwrite_the_inputs(label, dtype):
    gate, (grad, a, b) = of_kind(Gate)[label], normal((3, 1300), dtype)
    forward, backward = (getattr(numbact, gate.name + end) for end in ("", "_backward"))
    assert_same_bits(getattr(ufuncs, label)(a, b), forward(a, b, **gate.options))
    expected = backward(grad, a, b, **gate.options)
    getattr(ufuncs, f"{label}_backward")(grad, a, b, out=(a, b))
    assert_same_bits(np.array([a, b]), np.array(expected))


def test_reduce_and_accumulate_feed_each_result_to_the_next_step():
    x, running = np.full(1200, 0.999), [-1.0]
    x[0] = -1
    for slope in x[1:]:
        running.append(running[-1] * slope)
    assert ufuncs.leaky_relu.accumulate(x).tolist() == running
    assert ufuncs.leaky_relu.reduce(x) == running[-1]
    assert_all(ufuncs.leaky_relu.reduce(np.stack([x, x], 1), axis=0), running[-1])


def test_a_parameter_that_breaks_its_rule_gives_nan():
    assert_all(ufuncs.softshrink(3.0, [1, -1, np.inf]), [2, np.nan, np.nan])
    assert_all(ufuncs.hardtanh_backward(1, 0, [-1, 2], 1), [1, np.nan])
    assert_all(ufuncs.logit(0.0, [-np.inf, 0.5, 0.6]), [-np.inf, 0, np.nan])


def test_no_flag_of_a_branch_not_taken_is_reported():
    with np.errstate(all="raise"):
        assert_all(ufuncs.sigmoid([-1e308, np.inf, np.nan]), [0, 1, np.nan])


def test_polars_keeps_its_nulls_and_takes_expressions():
    series = pl.Series("x", [-1.0, None, 2.0], pl.Float32)
    assert (ufuncs.relu(series).to_list(), ufuncs.relu(series).dtype) == ([0, None, 2], pl.Float32)
    frame = pl.DataFrame({"x": series, "slope": [0.5, 0.5, None]})
    leaky = ufuncs.leaky_relu(pl.col("x"), 0.25)
    assert frame.select(leaky).to_series().to_list() == [-0.25, None, 2]
    both = ufuncs.leaky_relu(pl.col("x"), pl.col("slope"))
    assert frame.select(both).to_series().to_list() == [-0.5, None, None]


def test_pandas_keeps_its_missing_values():
    series = pd.Series([-1.0, None, 2.0], list("abc"), "Float64")
    pd.testing.assert_series_equal(ufuncs.relu(series), series.clip(0))
