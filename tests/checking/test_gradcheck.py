"""The checker's verdicts on right and wrong pairs, and what its report says."""

import json
import math
from functools import partial

import numba
import numpy as np
import pytest

import numbact
from devtools import zoo
from devtools.reference import REFERENCES
from numbact.core.definition import REGISTRY
from tests.helpers import each_activation, each_dtype

check = partial(numbact.gradcheck, raise_exception=False)
X = zoo.inputs_for([(5, 6)], 0)
each_wide_dtype = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def kinds(findings):
    return {finding.kind for finding in findings}


def reports(pair, dtype):
    forward, backward, shapes = pair
    # In 16 bits an elementwise function is tried on every value, whatever the seed.
    for seed in range(1 if np.dtype(dtype).itemsize == 2 else 5):
        yield check(
            forward, zoo.inputs_for(shapes, seed), backward=backward, dtype=dtype, seed=seed
        )


@pytest.mark.slow
@each_dtype
@pytest.mark.parametrize("name", [*zoo.RIGHT, *zoo.OPERATORS])
def test_right_pairs_pass(name, dtype):
    for report in reports((zoo.RIGHT | zoo.OPERATORS)[name], dtype):
        assert report, str(report)


@pytest.mark.slow
@each_dtype
@pytest.mark.parametrize("name", zoo.WRONG)
def test_wrong_pairs_fail(name, dtype):
    assert {report.status for report in reports(zoo.WRONG[name], dtype)} == {"fail"}


def built_in(label, parameters=None):
    activation = REGISTRY[label]
    arguments = {**(parameters or REFERENCES[label].parameters), **activation.options}
    return partial(getattr(numbact, activation.name), **arguments)


@pytest.mark.slow
@each_dtype
@each_activation
def test_built_ins_pass_strict(label, dtype):
    assert numbact.gradcheck(built_in(label), X, dtype=dtype, strict=True)


@pytest.mark.slow
@each_wide_dtype
@each_activation
def test_built_ins_pass_at_the_second_order_and_with_other_parameters(label, dtype):
    assert numbact.gradcheck(built_in(label), X, dtype=dtype, order=2)
    for parameters in REFERENCES[label].variations[:2]:
        assert numbact.gradcheck(built_in(label, parameters), X, dtype=dtype)


def test_hardswish_on_the_data_that_upset_other_checkers():
    x = (np.random.default_rng(0).standard_normal((4, 16, 16)) - 0.5) * 10
    report = numbact.gradcheck(numbact.hardswish, (x,))
    assert [(note.x, note.got) for note in report.notes if note.kind == "kink"] == [(-3, 0), (3, 1)]


@each_dtype
def test_the_old_hardswish_slopes_fail_once_the_convention_is_declared(dtype):
    forward, old, _ = zoo.RIGHT["hardswish"]
    for report in (
        check(forward, X, backward=old, dtype=dtype, expect_slope={-3: 0, 3: 1}),
        check(numbact.hardswish, X, backward=old, dtype=dtype),
    ):
        found = [(each.x, each.got) for each in report.failures if each.kind == "convention"]
        assert found == [(-3, pytest.approx(-0.5, rel=0.02)), (3, pytest.approx(1.5, rel=0.02))]


def test_kinks_and_jumps_are_found_unaided():
    def forward(x):
        return abs(x - 0.37) + (x > 2.125)

    report = check(forward, X, backward=lambda g, x: g * np.sign(x - 0.37))
    found = [(note.kind, note.x) for note in report.notes if note.kind in ("kink", "jump")]
    assert (report.status, found) == ("pass", [("kink", 0.37), ("jump", 2.125)])


def test_a_declared_kink_is_probed():
    pair = {
        "func": lambda x: abs(x - 1234.5),
        "backward": lambda g, x: g * (x - 1234.5) / abs(x - 1234.5),
    }
    assert check(inputs=X, **pair)
    assert kinds(check(inputs=X, kinks=[1234.5], **pair).failures) == {"nan-slope"}


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "error"), [(np.float32, 5e-4), (np.float64, 1e-5)])
@pytest.mark.parametrize("name", ["tanh", "gelu", "relu", "softmax", "layer"])
def test_a_small_scale_error_fails(name, dtype, error):
    forward, backward, shapes = zoo.RIGHT[name]

    def scaled(*arguments):
        right = backward(*arguments)
        return tuple(
            each * (1 + error) for each in (right if isinstance(right, tuple) else [right])
        )

    inputs = zoo.inputs_for(shapes, 0)
    assert check(forward, inputs, backward=backward, dtype=dtype).resolution < error
    failure = check(forward, inputs, backward=scaled, dtype=dtype).failures[0]
    assert float(failure.cause.removeprefix("a constant factor of ")) == pytest.approx(
        1 + error, abs=error / 9
    )


@each_wide_dtype
@pytest.mark.parametrize("start", [-15, -60])
def test_a_slope_zeroed_in_the_tail_fails(dtype, start):
    def backward(g, x):
        return g * np.where(x < start, 0, zoo.stable_sigmoid(x))

    (failure,) = check(zoo.softplus, X, backward=backward, dtype=dtype).failures
    assert (failure.x < start, failure.got, failure.index) == (True, 0, None)


@pytest.mark.parametrize(
    ("name", "low", "high"),
    [("naive softplus", -np.inf, -20), ("gelu", -np.inf, -4), ("tanhshrink", -0.01, 0.01)],
)
def test_a_zeroed_slope_fails_though_the_forward_cancels(name, low, high):
    forward, right, _ = zoo.RIGHT[name]
    report = check(
        forward, X, backward=lambda g, x: np.where((low < x) & (x < high), 0, right(g, x))
    )
    assert [(each.kind, low < each.x < high) for each in report.failures] == [("slope", True)]


def cut_softplus_backward(g, x):
    return g * np.where(x < -15, 0, zoo.stable_sigmoid(x))


@pytest.mark.slow
def test_probes_reach_scalar_code_every_row_and_a_backward_that_refuses_some():
    def fussy(g, x):
        if (abs(x) > 1e30).any():
            raise ValueError
        return cut_softplus_backward(g, x)

    def scalar(x):
        return max(x, 0) + math.log1p(math.exp(-abs(x)))

    for report in (
        check(zoo.softplus, X, backward=fussy),
        check(scalar, (0.5,), backward=cut_softplus_backward),
        check(
            lambda x, w: w * zoo.softplus(x),
            (np.ones(4), np.arange(4.0)),
            backward=lambda g, x, w: (w * cut_softplus_backward(g, x), None),
        ),
    ):
        assert [each.x < -15 for each in report.failures] == [True]
    assert check(scalar, (0.5,), backward=lambda g, x: g * zoo.stable_sigmoid(x)).checked > 1000


@pytest.mark.slow
@each_dtype
def test_formulas_that_lose_only_what_their_inputs_or_range_allow_pass(dtype):
    def loss(x, label):
        return np.maximum(x, 0) - x * label + np.log1p(np.exp(-abs(x)))

    inputs = (*X, np.ones_like(X[0]))
    assert numbact.gradcheck(
        loss, inputs, backward=lambda g, x, t: (g * (zoo.sigmoid(x) - t), -g * x), dtype=dtype
    )
    assert numbact.gradcheck(zoo.sigmoid, X, dtype=dtype)


def test_a_kink_is_no_jump():
    assert [(note.kind, note.x) for note in check(numbact.relu, X).notes] == [("kink", 0)]


def test_an_offset_that_hides_every_slope_is_inconclusive():
    report = check(lambda x: 100 + np.tanh(x), X, backward=zoo.tanh_backward, dtype="bfloat16")
    assert report.status == "inconclusive"


@pytest.mark.parametrize("place", [6000, 11000])
def test_one_entry_in_100_000_that_is_off_by_a_hundredth_fails_in_float32(place):
    def backward(g, x):
        dx = zoo.softmax_backward(g, x)
        dx.flat[place] *= 1.01
        return dx

    x = np.random.default_rng(0).standard_normal((100, 1000), np.float32)
    (failure,) = check(zoo.softmax, (x,), backward=backward).failures
    assert failure.index == divmod(place, 1000)


@pytest.mark.slow
@each_wide_dtype
@pytest.mark.parametrize("name", ["tanh", "softmax"])
def test_one_wrong_entry_in_100_000_is_found(name, dtype):
    forward, backward, _ = zoo.RIGHT[name]
    inputs = zoo.inputs_for([(1000, 100)], 0)
    assert check(forward, inputs, backward=backward, dtype=dtype)
    (failure,) = check(forward, inputs, backward=zoo.spoiled(backward), dtype=dtype).failures
    assert failure.index == (333, 33)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("sign flipped", "the sign is flipped"),
        ("grad ignored", "grad is ignored"),
        ("grad squared", "grad is squared"),
        ("grad made absolute", "the sign of grad is dropped"),
        ("broadcast not summed", "a missing sum over broadcast axes"),
        ("missing term", None),
    ],
)
def test_likely_causes(name, cause):
    assert next(reports(zoo.WRONG[name], np.float32)).failures[0].cause == cause


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("tanh", "precision"),
        ("relu", "swallowed-nan"),
        ("silu", "nan-at-infinity"),
        ("gelu by tanh", "range"),
    ],
)
def test_strict_makes_failures_of_notes(name, kind):
    forward, backward, _ = zoo.RIGHT[name]
    run = partial(check, forward, X, backward=backward, dtype="float32")
    assert kind in kinds(run().notes) & kinds(run(strict=True).failures)


def test_changed_inputs_and_unrepeatable_results_fail_and_the_users_array_is_safe():
    x, rng = np.ones(3), np.random.default_rng(0)
    for forward, backward, kind in [
        (lambda x: np.negative(x, out=x), lambda g, x: -g, "mutation"),
        (np.negative, lambda g, x: np.negative(g, out=g), "mutation"),
        (np.negative, lambda g, x: -g * (1 + 1e-15 * rng.random(x.shape)), "repeatability"),
        (np.negative, lambda g, x: None, "shape"),
    ]:
        assert kinds(check(forward, (x,), backward=backward).failures) == {kind}
    assert x.tolist() == [1, 1, 1]


def test_points_outside_the_domain_are_skipped_even_where_the_function_raises():
    for log in (np.log, np.vectorize(math.log)):
        report = numbact.gradcheck(log, (np.array([0.5, 2]),), backward=lambda g, x: g / x)
        assert report.skipped > 1000 < report.checked


@pytest.mark.parametrize(
    "forward",
    [
        lambda x: np.sin(x.astype(np.float32)),
        lambda x: np.sin(x).astype(np.float32).astype(np.float64),
        numba.vectorize(["float32(float32)"])(lambda x: math.sin(x)),
    ],
)
def test_a_float32_forward_is_checked_at_its_own_resolution(forward):
    report = numbact.gradcheck(forward, X, backward=lambda g, x: g * np.cos(x), dtype="float32")
    assert "resolution" in kinds(report.notes)
    assert check(forward, X, backward=lambda g, x: 1.02 * g * np.cos(x), dtype="float32").failures


def test_what_cannot_be_resolved_is_inconclusive():
    def rough(x):
        return np.asarray(x).view(np.uint64) * np.uint64(0x9E3779B97F4A7C15) % np.uint64(1009) / 7

    for forward, inputs in [(lambda x: x * np.nan, X), (np.sin, (np.empty(0),)), (rough, X)]:
        with pytest.raises(numbact.GradcheckError) as caught:
            numbact.gradcheck(forward, inputs, backward=lambda g, x: g)
        assert caught.value.report.status == "inconclusive"


@pytest.mark.slow
@each_dtype
def test_functions_on_the_tape_with_several_inputs_and_constants(dtype):
    def loss(x, weights, labels):
        return numbact.gelu(x @ weights)[np.arange(5), labels].mean()

    inputs = (*zoo.inputs_for([(5, 6), (6, 3)], 0), np.array([0, 1, 2, 1, 0]))
    assert numbact.gradcheck(loss, inputs, dtype=dtype, order=2)
    assert numbact.gradcheck(numbact.prelu, (*X, np.linspace(-1, 1, 6)), dtype=dtype)
    assert numbact.gradcheck(numbact.elu, (*X, 2.0), dtype=dtype)
    assert numbact.gradcheck(numbact.gelu, (*X, "tanh"), dtype=dtype)


def test_a_wrong_second_order_alone_fails():
    cosine = numbact.primitive(np.cos, lambda g, x: g * np.sin(x))
    sine = numbact.primitive(np.sin, lambda g, x: g * cosine(x))
    assert check(sine, X)
    assert str(check(sine, X, order=2).failures[0]).startswith("second order: the slope is wrong")


def test_the_report_is_seeded_strict_json():
    forward, backward, _ = zoo.WRONG["NaN at a kink"]
    first, second = (check(forward, X, backward=backward, seed=3).to_dict() for _ in range(2))
    assert json.loads(json.dumps(first, allow_nan=False)) == second
    assert (first["format_version"], first["status"]) == (1, "fail")
    assert [(each["x"], each["got"]) for each in first["failures"]] == [(0, "nan")]
    assert issubclass(numbact.GradcheckError, AssertionError)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"func": 1}, TypeError, "^func"),
        ({"backward": 1}, TypeError, "^backward"),
        ({"order": 3}, ValueError, "^order"),
        ({"dtype": "int32"}, TypeError, "^dtype"),
        ({"expect_slope": [1]}, TypeError, "^expect_slope"),
        ({"kinks": ["a"]}, TypeError, "^kinks"),
        ({"inputs": ()}, ValueError, "^inputs"),
        ({"inputs": (np.ones(2, complex),)}, TypeError, "must hold float32"),
        ({"func": np.i0}, TypeError, "cannot differentiate i0"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        numbact.gradcheck(**{"func": np.sin, "inputs": X, **arguments})
