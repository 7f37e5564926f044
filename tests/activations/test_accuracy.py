"""Values and slopes against mpmath, in ULP."""

import numpy as np
import pytest

import numbact
from devtools import ulps
from devtools.array_reference import FORMULAS, approximate_results
from devtools.calls import call, value_or_slope
from devtools.cuda.machine import TARGETS, leanings
from devtools.reference import REFERENCES, exactly, mp, mpf
from numbact.core.definition import REGISTRY
from tests.helpers import each_activation, each_dtype, each_pass, runner_on

VARIATIONS = [
    pytest.param(label, parameters, id=f"{label}-{parameters}")
    for label, reference in REFERENCES.items()
    for parameters in reference.variations
]


def assert_within_bound(label, is_slope, x, parameters, exact=None):
    """On every target at once, because the exact results are what takes the time."""
    exact = exact or ulps.exact_results(label, is_slope, x, parameters)
    bound = ulps.bound(label, is_slope, x.dtype)
    is_approximate = x.itemsize == 2 and REGISTRY[label].forward_map.allows_low_precision
    for target in TARGETS:
        function = runner_on(target, call)
        for leaning in leanings() if is_approximate and target == "cuda" else [None]:
            got = function(label, x, np.ones_like(x) if is_slope else None, **parameters)
            errors = ulps.errors(label, is_slope, x, got, exact)
            worst = errors.argmax()
            assert errors[worst] <= bound, f"{x[worst]} gave {got[worst]} on {target}, {leaning}"


def test_every_activation_has_a_reference():
    assert set(REFERENCES) == set(REGISTRY)


@pytest.mark.slow
@each_pass
@pytest.mark.parametrize("dtype", [numbact.bfloat16, np.float16])
@each_activation
def test_all_16_bit_inputs(label, dtype, is_backward):
    x = ulps.finite(ulps.every_value(dtype))
    exact = approximate_results(label, is_backward, x) if label in FORMULAS else None
    assert_within_bound(label, is_backward, x, REFERENCES[label].parameters, exact)


@pytest.mark.slow
@each_pass
@pytest.mark.parametrize("label", FORMULAS)
def test_the_float64_reference_is_within_a_thousandth_of_a_float32_ulp(label, is_backward):
    x = ulps.sample(np.float32, 1, dense=500)
    got, exact = (
        np.ldexp(head, exponent)
        for head, _, exponent in (
            approximate_results(label, is_backward, x),
            ulps.exact_results(label, is_backward, x, REFERENCES[label].parameters),
        )
    )
    np.testing.assert_allclose(got, exact, rtol=2.0**-34, atol=2.0**-160)


@pytest.mark.slow
@each_pass
@pytest.mark.parametrize(("dtype", "per_binade"), [(np.float32, 6), (np.float64, 1)])
@each_activation
def test_every_binade_of_the_wide_types(label, dtype, per_binade, is_backward):
    x = ulps.sample(dtype, per_binade, dense=3000)
    assert_within_bound(label, is_backward, x, REFERENCES[label].parameters)


@pytest.mark.slow
@each_pass
@each_dtype
@pytest.mark.parametrize(("label", "parameters"), VARIATIONS)
def test_other_parameters(label, parameters, dtype, is_backward):
    if np.dtype(dtype).itemsize == 2:
        x = ulps.finite(ulps.every_value(dtype)[::61])
    else:
        x = ulps.sample(dtype, 1, dense=300)
        # Where the scaled argument runs through the tail.
        scale = parameters.get("alpha") or 1 / parameters.get("beta", 1)
        with np.errstate(all="ignore"):
            reach = 220 if dtype == np.float32 else 900
            x = ulps.finite(np.append(x, (np.linspace(-reach, reach, 401) * scale).astype(dtype)))
    assert_within_bound(label, is_backward, x, parameters)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_largest_alpha_does_not_overflow_the_slope_of_elu(sign):
    x, alpha = np.array([0, -1e-30, -1], numbact.bfloat16), sign * float(np.finfo(np.float32).max)
    expected = (2.0**-10 * alpha * np.exp(x.astype(float))).astype(x.dtype)
    for target in TARGETS:
        function = runner_on(target, call)
        for _ in leanings() if target == "cuda" else [None]:
            got = function("elu", x, np.full_like(x, 2.0**-10), alpha=alpha)
            assert got.tolist() == expected.tolist()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("label", "name"), [("celu", "alpha"), ("softplus", "beta")])
@each_pass
def test_inexact_scaling_costs_one_rounding_of_the_argument(label, name, dtype, is_backward):
    parameters = {**REFERENCES[label].parameters, name: 0.7}
    x = np.linspace(-60, 60, 601, dtype=dtype)
    got = value_or_slope(label, is_backward, x, **parameters)
    exact = ulps.exact_results(label, is_backward, x, parameters)
    argument = np.abs(x / 0.7 if name == "alpha" else x * 0.7)
    allowed = ulps.bound(label, is_backward, dtype) + argument
    assert (ulps.errors(label, is_backward, x, got, exact) <= allowed).all()


@each_activation
def test_the_reference_slope_is_the_derivative_of_the_reference_value(label):
    reference, step = REFERENCES[label], mpf(2) ** -50
    parameters = exactly(reference.parameters)
    for x in map(mpf, (-7.3, -2.1, -0.8, -0.3, 0.2, 0.7, 1.9, 4.4, 6.6)):
        rise = reference.value(x + step, *parameters) - reference.value(x - step, *parameters)
        slope = reference.slope(x, *parameters)
        if mp.isnan(rise):
            assert mp.isnan(slope)
        else:
            assert abs(rise / (2 * step) - slope) <= mp.ldexp(abs(slope), -80)
        low, high = REGISTRY[label].domain
        assert mp.isnan(rise) == (not low < x < high)


@pytest.mark.parametrize(
    ("x", "got", "error"),
    [
        (1.0, 1.0, 0),
        (1.0, 1 + 3 * 2.0**-23, 3),
        (1.0, 1 - 2.0**-24, 0.5),
        (-1.0, 2.0**-147, 4),
        (2.0**-140, 0.0, 512),
        (float(np.finfo(np.float32).max), np.inf, 1),
        (2 - 2.0**-23, np.inf, 2.0**151),
        (1.0, np.nan, np.inf),
    ],
)
def test_the_measure_itself(x, got, error):
    x, got = np.float32([x]), np.float32([got])
    assert ulps.errors("relu", False, x, got, ulps.exact_results("relu", False, x, {})) == [error]


def test_the_measure_at_poles_and_outside_a_domain():
    x, got = np.float32([-1, -1, 0, 0, 0]), np.float32([np.nan, 0, -np.inf, np.inf, -3e38])
    errors = ulps.errors("log1mexp", False, x, got, ulps.exact_results("log1mexp", False, x, {}))
    assert errors.tolist() == [0, np.inf, 0, np.inf, np.inf]
