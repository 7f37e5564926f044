"""Inputs that other libraries have got wrong."""

import json
from functools import partial
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import numbact
from devtools import ulps
from devtools.calls import before_rounding, value_or_slope
from tests.helpers import LENGTHS, assert_all, assert_same_bits, each_dtype, runner_on

pytestmark = pytest.mark.usefixtures("target")

LINES = Path(__file__).with_name("known_faults.jsonl").read_text(encoding="utf-8").splitlines()
CASES = [json.loads(line) for line in LINES]


def filled(value, dtype):
    return [np.full(length, value, dtype) for length in LENGTHS]


def each_case(kind):
    cases = [case for case in CASES if isinstance(case["x"], kind)]
    return pytest.mark.parametrize("case", cases, ids=lambda c: f"{c['function']}: {c['fault']}")


@each_case(list)
def test_row_case(case):
    row, expected = (
        np.tile(np.array(case[key], float), case.get("repeat", 1)) for key in ("x", "expected")
    )
    dtype, name = np.dtype(case["dtype"]), case["function"]
    for rows, axis in [(1, 1), (40, 1), (40, 0)]:
        x = np.moveaxis(np.tile(row, (rows, 1)), 1, axis).astype(dtype, order="C")
        if case["pass"] == "forward":
            got = getattr(numbact, name)(x, axis)
            got = got if got.ndim == 2 else np.expand_dims(got, axis)
        else:
            got = getattr(numbact, f"{name}_backward")(1, x, axis)
        allowed = 2 * float(ml_dtypes.finfo(dtype).eps) * (dtype.itemsize > 2)
        got = ulps.widened(np.moveaxis(got, axis, 1))
        np.testing.assert_allclose(got, np.tile(expected, (rows, 1)), allowed, strict=True)


@each_case(float | str)
def test_case(case):
    label, dtype, is_backward = case["function"], np.dtype(case["dtype"]), case["pass"] != "forward"
    function = getattr(numbact, f"{label}_backward" if is_backward else label)
    parameters = {
        name: value if name == "approximate" else float(value)
        for name, value in case["params"].items()
    }
    for x in filled(float(case["x"]), dtype):
        operands = (np.ones_like(x), x) if is_backward else (x,)
        if case["expected"] == "error":
            with pytest.raises(ValueError, match="must be"):
                function(*operands, **parameters)
            continue
        got, expected = function(*operands, **parameters), float(case["expected"])
        assert got.dtype == dtype
        if dtype.itemsize == 2 or not np.isfinite(expected) or expected in (0, 1, x[0]):
            assert_all(got, expected)
        else:
            unit = 2.0 ** (np.floor(np.log2(abs(expected))) - ml_dtypes.finfo(dtype).nmant)
            allowed = ulps.bound(label, is_backward, dtype) * unit
            assert (np.abs(ulps.widened(got) - expected) <= allowed).all()


@each_dtype
@pytest.mark.parametrize(("point", "slope"), [(-3, 0), (3, 1)])
def test_hardswish_slope_is_0_at_minus_3_and_1_at_3(dtype, point, slope):
    for x in filled(point, dtype):
        assert_all(numbact.hardswish_backward(np.ones_like(x), x), slope)


@each_dtype
def test_softshrink_keeps_nan(dtype):
    for x in filled(np.nan, dtype):
        assert_all(numbact.softshrink(x), np.nan)
        assert_all(numbact.softshrink_backward(np.ones_like(x), x), np.nan)


@each_dtype
@pytest.mark.parametrize(
    ("point", "bounds"), [(np.inf, {"min": 0}), (-np.inf, {"max": 0}), (np.inf, {}), (-np.inf, {})]
)
def test_a_one_sided_clamp_keeps_inf(dtype, point, bounds):
    for x in filled(point, dtype):
        assert_all(numbact.clamp(x, **bounds), point)
        assert_all(numbact.clamp_backward(np.ones_like(x), x, **bounds), 1)


@each_dtype
def test_clamp_with_min_above_max_is_max_everywhere(dtype):
    for length in LENGTHS:
        x = np.resize([-np.inf, -1, 0.5, 0.75, 1, 2, np.inf], length).astype(dtype)
        assert_all(numbact.clamp(x, min=1, max=0.5), 0.5)
        assert_all(numbact.clamp_backward(np.ones_like(x), x, min=1, max=0.5), 0)


def test_bfloat16_hardswish_of_1000_is_1000():
    for x in filled(1000, numbact.bfloat16):
        assert_all(numbact.hardswish(x), 1000)
        assert_all(numbact.hardswish_backward(np.ones_like(x), x), 1)


@pytest.mark.parametrize("dtype", [numbact.bfloat16, np.float16])
@pytest.mark.parametrize("name", ["gelu", "hardswish", "hardsigmoid"])
def test_16_bit_types_compute_in_float32_and_round_once(name, dtype, target):
    x = ulps.every_value(dtype)[:-3]
    grad = np.random.default_rng(0).permutation(x)
    backward = getattr(numbact, f"{name}_backward")
    with np.errstate(all="ignore"):
        wide_x, wide_grad = x.astype(np.float32), grad.astype(np.float32)
        wide = partial(before_rounding, name, dtype, wide_x, run=runner_on(target))
        assert_same_bits(value_or_slope(name, False, x), wide().astype(dtype))
        assert_same_bits(backward(grad, x), wide(wide_grad).astype(dtype))
