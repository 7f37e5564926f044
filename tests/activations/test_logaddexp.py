"""logaddexp, whose inputs broadcast against each other, by every route."""

import numba
import numpy as np
import pytest

import numbact
from devtools import composite_reference as reference
from devtools.composite_errors import assert_accuracy, elementwise_bound
from devtools.composite_reference import exactly
from devtools.cuda.machine import leanings
from devtools.ulps import widened
from numbact import ufuncs
from tests.helpers import assert_all, assert_same_bits, each_dtype, normal

on_each_target = pytest.mark.usefixtures("target")
INF, NAN = np.inf, np.nan
A, B, GRAD = normal((4, 1), np.float32), normal(5, np.float32, 1), normal((4, 5), np.float32, 2)


@each_dtype
def test_accuracy(dtype, target):
    a = widened(normal(900, dtype)) * np.repeat([1, 1e-3, 100], 300)
    b = a - np.resize([0, 1e-4, 0.5, 3, 17, 95, 730], 900) * normal(900, float, 1) / 3
    p = np.linspace(0.001, 0.999, 200)  # these add up to 1, so that the result is near 0
    a, b = np.r_[a, np.log(p)].astype(dtype), np.r_[b, np.log1p(-p)].astype(dtype)
    value, *slopes = reference.logaddexp(exactly(a), exactly(b))
    for function, expected, bound in [
        (lambda: [numbact.logaddexp(a, b)], [value], 4),
        (lambda: numbact.logaddexp_backward(1, a, b), slopes, 6),
    ]:
        for _ in leanings() if target == "cuda" else [None]:
            assert_accuracy(function(), expected, elementwise_bound(dtype, bound))


@on_each_target
def test_special_values():
    a, b = np.float32([[-INF, INF, INF, -INF, NAN, 3e38], [-INF, INF, -INF, 2, INF, -3e38]])
    assert_all(numbact.logaddexp(a, b), np.float32([-INF, INF, INF, 2, NAN, 3e38]))
    slopes = [[0.5, 0.5, 1, 0, NAN, 1], [0.5, 0.5, 0, 1, NAN, 0]]
    assert_all(numbact.logaddexp_backward(1, a, b), slopes)


@on_each_target
def test_gradients_are_summed_to_their_inputs():
    full = [each.copy() for each in np.broadcast_arrays(A, B)]
    assert_same_bits(numbact.logaddexp(A, B), numbact.logaddexp(*full))
    da, db = numbact.logaddexp_backward(GRAD, *full)
    got = numbact.logaddexp_backward(GRAD, A, B)
    for own, expected in zip(got, (da.sum(1, keepdims=True), db.sum(0)), strict=True):
        np.testing.assert_allclose(own, expected, 1e-5, strict=True)
    for size in (3, 1, 50, 2):  # a plan for one size must not serve another
        assert numbact.logaddexp_backward(1, np.zeros(size), 0.0)[1] == size / 2
        assert numbact.logaddexp(np.zeros((1, 1)), np.zeros(size)).shape == (1, size)
    assert_all(numbact.logaddexp_backward(1, A, B[:0])[0], np.zeros((4, 1)))
    with pytest.raises(ValueError, match=r"^a and b must broadcast against each other"):
        numbact.logaddexp(B, B[:2])


def test_the_result_holds_both_dtypes_but_a_number_has_no_say():
    half, brain = B.astype(np.float16), B.astype(numbact.bfloat16)
    pairs = (half, 0.0), (0, brain), (half, brain), (B, np.arange(5)), (1, np.float32(2))
    dtypes = [np.float16, numbact.bfloat16, np.float32, np.float64, np.float64]
    assert [numbact.logaddexp(*each).dtype for each in pairs] == dtypes


@pytest.mark.parametrize("route", [numbact.fuse, numba.njit], ids=["fuse", "njit"])
def test_fused_and_compiled_callers(route):
    forward = route(lambda a, b: numbact.logaddexp(a, b))
    backward = route(lambda grad, a, b: numbact.logaddexp_backward(grad, a, b))
    for a, b in [(A, B), (0.5, GRAD), (GRAD, GRAD[::-1])]:
        assert_same_bits(forward(a, b), numbact.logaddexp(a, b))
        expected = numbact.logaddexp_backward(GRAD, a, b)
        for own, wanted in zip(backward(GRAD, a, b), expected, strict=True):
            np.testing.assert_allclose(own, wanted, 1e-5)
            assert np.shape(own) == wanted.shape
    assert forward(1.0, 2) == numbact.logaddexp(1.0, 2)
    with pytest.raises(ValueError, match="must broadcast against each other"):
        forward(GRAD, GRAD[:2])


def test_the_ufunc_and_the_gradient_of_a_fused_call():
    assert_same_bits(ufuncs.logaddexp(A, B), numbact.logaddexp(A, B))
    expected = numbact.logaddexp_backward(GRAD, A, B)
    for function in (numbact.logaddexp, numbact.fuse(lambda a, b: numbact.logaddexp(a, b))):
        for own, wanted in zip(numbact.vjp(function, A, B)[1](GRAD), expected, strict=True):
            np.testing.assert_allclose(own, wanted, 1e-5, strict=True)


def test_a_nan_on_the_tape_spoils_no_other_sum():
    b = np.float32([NAN, 0])
    db = numbact.grad(lambda b: numbact.logaddexp(np.zeros((4, 2), np.float32), b).sum())(b)
    assert_all(db, [NAN, 2])
