"""sparsemax, and softmax with a temperature, on both targets."""

import numpy as np
import pytest

import numbact
from devtools import composite_reference as reference
from devtools.calls import call_row
from devtools.composite_errors import assert_accuracy
from devtools.composite_reference import exactly
from devtools.ulps import compute_type, widened
from tests.helpers import assert_all, assert_same_bits, each_dtype, normal

pytestmark = pytest.mark.usefixtures("target")
INF, NAN = np.inf, np.nan


@pytest.mark.slow
@each_dtype
def test_accuracy_of_sparsemax(dtype):
    for shape, scale, offset in [((35, 10), 0.2, 0), ((3, 700), 0.01, 0), ((14, 33), 0.1, 1000)]:
        x = (scale * widened(normal(shape, dtype)) + offset).astype(dtype)
        grad = normal(shape, dtype, 1)
        got = numbact.sparsemax(x), numbact.sparsemax_backward(grad, x)
        assert_accuracy(got, expected := reference.sparsemax(exactly(grad), exactly(x)))
        assert_accuracy([numbact.sparsemax(x.T.copy(), 0).T], expected[:1])


def test_special_rows_of_sparsemax():
    x = np.float32([[3e38, -3e38, 3e38], [-INF, 0, 0], [0, 1, -5], [NAN, 0, 1], [INF, 0, 0]])
    spoiled = [[NAN] * 3] * 2
    assert_all(numbact.sparsemax(x), [[0.5, 0, 0.5], [0, 0.5, 0.5], [0, 1, 0], *spoiled])
    dx = numbact.sparsemax_backward(np.float32([1, 2, 4]), x)
    assert_all(dx, [[-1.5, 0, 1.5], [0, -1, 1], [0, 0, 0], *spoiled])
    assert_all(numbact.sparsemax(np.full(3, -INF, np.float32)), NAN)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, numbact.bfloat16])
def test_an_entry_on_the_threshold_of_sparsemax_gets_0(dtype):
    """In eighths, τ times the size of the support is a whole number."""
    eighths = np.random.default_rng(0).integers(9, size=(150, 7))
    totals = np.sort(eighths)[:, ::-1].cumsum(1)
    margins = (eighths[..., None] * np.arange(1, 8) - (totals[:, None] - 8)).min(-1)
    assert (margins == 0).sum() > 20
    x, grad = (eighths / 8).astype(dtype), normal(eighths.shape, dtype)
    np.testing.assert_array_equal(numbact.sparsemax(x) != 0, margins > 0)
    assert_all(numbact.sparsemax_backward(grad, x)[margins <= 0], 0)


def test_sparsemax_keeps_the_mass_of_a_long_flat_row():
    x = np.float32([0.99, *[0] * 128_000])
    np.testing.assert_allclose(numbact.sparsemax(x).sum(dtype=float), 1, 1e-6)
    np.testing.assert_allclose(numbact.sparsemax_backward(x > 0, x)[0], 1, 1e-4)


def test_entries_left_out_of_sparsemax():
    x, where = np.float32([[0.5, NAN, 0], [1, 2, 3]]), np.array([[1, 0, 1], [0, 0, 0]], bool)
    assert_all(numbact.sparsemax(x, where=where), [[0.75, 0, 0.25], [0, 0, 0]])
    assert_all(numbact.sparsemax_backward(x, x, where=where), [[0.25, 0, -0.25], [0, 0, 0]])


@pytest.mark.slow
@each_dtype
def test_accuracy_with_a_temperature(dtype):
    x, grad = normal((5, 40), dtype), normal((5, 40), dtype, 1)
    temperature = np.array([[0.7], [0.3], [3], [1e30], [1]], compute_type(dtype))
    got = [
        call_row(name, x, own, temperature=temperature)
        for name in ("softmax", "log_softmax")
        for own in (None, grad)
    ]
    assert_accuracy(got, reference.softmax(*map(exactly, (grad, x, temperature))))


def test_a_temperature_at_the_ends_of_its_range():
    x = np.float32([3e38, -3e38, 3e38])
    assert_all(numbact.softmax(x, temperature=1e-44), [0.5, 0, 0.5])
    np.testing.assert_allclose(
        numbact.softmax(x, temperature=3e38), numbact.softmax(x / x[0]), 1e-6
    )
    assert_same_bits(numbact.softmin(x, temperature=2e38), numbact.softmax(-x, temperature=2e38))
    for bad in (0, -1, INF, NAN):
        with pytest.raises(ValueError, match=r"^temperature must be finite and above 0"):
            numbact.log_softmax(x, temperature=bad)
