"""The two cross-entropies, on both targets."""

import tracemalloc

import numpy as np
import pytest

import numbact
from devtools import composite_reference as reference
from devtools.composite_errors import assert_accuracy, elementwise_bound
from devtools.composite_reference import exactly
from devtools.cuda.machine import TARGETS, leanings
from devtools.ulps import compute_type, widened
from numbact.cuda.transfer import run_on_device
from tests.helpers import assert_all, assert_same_bits, each_dtype, normal

on_each_target = pytest.mark.usefixtures("target")
BINARY = "binary_cross_entropy_with_logits"
INF, NAN = np.inf, np.nan


def both(name, grad, x, target, **options):
    forward, backward = getattr(numbact, name), getattr(numbact, f"{name}_backward")
    return forward(x, target, **options), backward(grad, x, target, **options)


def check(x, target, weight=None, smoothing=0.0, axis=1):
    grad, real = normal(len(x), x.dtype, 1), compute_type(x.dtype)
    shares = np.eye(x.shape[1])[target] if target.ndim == 1 else target
    given = grad[:, None], x, shares, 1 if weight is None else weight, real(smoothing)
    x, target = (each if axis else each.T.copy() for each in (x, target))
    options = {"axis": axis, "weight": weight, "label_smoothing": smoothing, "reduction": "none"}
    y, dx = both("cross_entropy", grad, x, target, **options)
    assert y.dtype == dx.dtype == x.dtype
    assert_accuracy([y, dx if axis else dx.T], reference.cross_entropy(*map(exactly, given)))


@pytest.mark.slow
@on_each_target
@each_dtype
@pytest.mark.parametrize("kind", ["classes", "smoothed", "probabilities"])
def test_accuracy_of_cross_entropy(kind, dtype):
    for rows, length, axis in [(3, 1, 1), (35, 10, 1), (14, 33, 0), (2, 1000, 1)]:
        x, weight = normal((rows, length), dtype), abs(normal(length, dtype, 2))
        target = np.arange(rows) * 7 % length
        if kind == "probabilities":
            target = np.random.default_rng(0).dirichlet(np.ones(length), rows).astype(dtype)
        check(x, target, weight, 0.1 * (kind == "smoothed"), axis)


@on_each_target
@each_dtype
def test_a_confident_prediction_keeps_its_loss_and_gradient(dtype):
    reach = 800 if dtype == np.float64 else 120
    x = np.stack([np.full(60, 0.3), -np.linspace(0, reach, 60), np.full(60, -reach)], 1)
    for classes in (0, 1):
        check(x.astype(dtype), np.full(60, classes))
    check(x.astype(dtype), np.tile([1, 0, 0], (60, 1)).astype(dtype))


@on_each_target
@pytest.mark.parametrize("smoothing", [0, 0.25])
def test_reductions_weights_and_ignored_rows(smoothing):
    x, classes, weight = normal((5, 3), float), np.array([2, -100, 0, 2, 1]), np.array([1, 0, 3.0])
    x[1] = NAN, INF, -INF
    options, used = {"weight": weight, "label_smoothing": smoothing}, classes >= 0
    y, dx = both("cross_entropy", 1, x, classes, reduction="none", **options)
    assert (y[1], *dx[1]) == (0, 0, 0, 0)
    assert_same_bits(
        y[used], numbact.cross_entropy(x[used], classes[used], reduction="none", **options)
    )
    for reduction, divisor in (("sum", 1), ("mean", 3 + 1 + 3 + 0)):
        loss, slope = both("cross_entropy", 2, x, classes, reduction=reduction, **options)
        np.testing.assert_allclose(loss, y.sum() / divisor, 1e-15)
        np.testing.assert_allclose(slope, 2 * dx / divisor, 1e-15)
    for own in (x, x[:0]):
        loss, slope = both("cross_entropy", 1, own, np.ones(len(own), np.uint8), ignore_index=1)
        assert loss == 0
        assert_all(slope, 0)


@on_each_target
@pytest.mark.parametrize("dtype", [np.float16, numbact.bfloat16])
def test_a_reduced_loss_of_16_bits_is_float32(dtype):
    x = np.tile(np.array([0, 1024], dtype), (200, 1))
    losses = (
        numbact.cross_entropy(x, np.zeros(200, int), reduction="sum"),
        getattr(numbact, BINARY)(x[:, 1], np.zeros(200, dtype), reduction="sum"),
    )
    assert [(each.dtype, each) for each in losses] == [(np.float32, 204_800)] * 2


@on_each_target
def test_a_mean_does_not_overflow_before_its_terms():
    x = np.tile([0, 1e308], (8, 1))
    assert numbact.cross_entropy(x, np.zeros(8, int)) == 1e308
    assert getattr(numbact, BINARY)(x[:, 1], 0) == 1e308


@on_each_target
def test_a_term_whose_factor_is_0_is_0():
    x = np.float32([[0, -INF, 0]])
    for target in (np.array([0]), np.float32([[1, 0, 0]])):
        loss, dx = both("cross_entropy", 1, x, target)
        assert (loss, *dx[0]) == (np.log(np.float32(2)), -0.5, 0, 0.5)
    assert numbact.cross_entropy(x, np.array([1])) == INF
    y, dx = both(BINARY, 1, np.float32([INF, -INF, INF]), np.float32([1, 0, 0]), reduction="none")
    assert (*y, *dx) == (0, 0, INF, 0, 0, 1)


@each_dtype
def test_accuracy_of_binary_cross_entropy(dtype, target):
    reach = 760 if dtype == np.float64 else 110
    x = np.r_[widened(normal(150, dtype)), np.linspace(-reach, reach, 150)].astype(dtype)
    share = np.resize([0, 1, 0.3], 300).astype(dtype)
    grad, (weight, pos_weight) = normal(300, dtype, 1), abs(normal((2, 300), dtype, 2))
    # A subnormal exponential is rounded before these multiply it.
    grad, weight, pos_weight = (
        np.where(abs(x) < 80, e, dtype(1)) for e in (grad, weight, pos_weight)
    )
    weights = {"weight": weight, "pos_weight": pos_weight}
    got = both(BINARY, grad, x, share, **weights, reduction="none")
    given = map(exactly, (grad, x, share, weight, pos_weight))
    assert_accuracy(got, expected := reference.binary_cross_entropy(*given))
    for _ in leanings() if target == "cuda" else ():
        y = numbact.binary_cross_entropy_with_logits(x, share, **weights, reduction="none")
        assert_accuracy([y], expected[:1], elementwise_bound(dtype, 8))


@pytest.mark.parametrize("dtype", [np.float32, numbact.bfloat16])
@pytest.mark.parametrize("shape", [(40, 50_257), (4000, 500)])
def test_cross_entropy_makes_no_array_of_the_size_of_the_logits(dtype, shape):
    x, classes = normal(shape, dtype), np.arange(shape[0]) % shape[1]
    _, expected = both("cross_entropy", 1, x, classes)
    numbact.cross_entropy_backward(1, own := x.copy(), classes, out=own)
    tracemalloc.start()
    numbact.cross_entropy(x, classes)
    numbact.cross_entropy_backward(1, x, classes, out=x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 20
    assert_same_bits(x, expected)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (
            {"target": [0, 3]},
            ValueError,
            r"target must hold classes from 0 to 2, .* 3 at index \[1\]",
        ),
        ({"target": [-1, 0]}, ValueError, "target must hold classes from 0 to 2"),
        ({"target": [0, 2**32]}, ValueError, "target must hold classes from 0 to 2"),
        ({"target": [0.0, 1.0]}, TypeError, "target must hold integers"),
        ({"target": [0, 1, 2]}, ValueError, r"target must have shape \(2,\) for classes"),
        ({"axis": 2}, ValueError, "axis must be from -2 to 1"),
        ({"axis": None}, TypeError, "axis must be an integer"),
        ({"weight": [1, 1]}, ValueError, "weight must be a number, or have x's shape along"),
        ({"weight": [1, NAN, 1]}, ValueError, "weight must be finite"),
        ({"label_smoothing": 1.5}, ValueError, "label_smoothing must be from 0 to 1"),
        ({"ignore_index": 1.0}, TypeError, "ignore_index must be an integer"),
        ({"reduction": "avg"}, ValueError, "reduction must be one of 'mean', 'sum', 'none'"),
        ({"grad": [1, 1]}, ValueError, "grad must broadcast to the result's shape"),
    ],
)
def test_bad_input_writes_nothing(arguments, error, message):
    """After a good call, so that a plan for this layout exists."""
    x, good = np.full((2, 3), 7.0), {"grad": 1, "target": [0, 1]}
    numbact.cross_entropy_backward(x=(own := x.copy()), **good, out=own)
    with pytest.raises(error, match=f"^{message}"):
        numbact.cross_entropy_backward(x=x, **good | arguments, out=x)
    assert_all(x, 7)


@pytest.mark.skipif("cuda" not in TARGETS, reason="needs a device")
def test_on_cuda_a_class_out_of_range_gives_nan():
    x, classes = np.zeros((3, 2), np.float32), np.array([2, 1, -1])
    y = run_on_device(numbact.cross_entropy)(x, classes, reduction="none")
    assert_all(np.isnan(y), [1, 0, 1])
    assert np.isnan(run_on_device(numbact.cross_entropy)(x, classes))


def test_a_python_integer_as_the_class():
    for _ in range(2):
        assert numbact.cross_entropy([0.0, -INF], 0) == 0


@pytest.mark.parametrize("wrap", [lambda f: f, numbact.fuse])
def test_the_gradient_of_a_target_and_one_that_would_enlarge_the_logits(wrap):
    loss = wrap(
        lambda x, target: numbact.binary_cross_entropy_with_logits(x, target, reduction="sum")
    )
    x = np.float32([1e-9, -1e-6, 30])
    assert_all(numbact.grad(loss, 1)(x, np.full(3, 0.5, np.float32)), -x)
    assert_all(numbact.grad(loss, 1)(x * np.nan, np.float32([0, 0.5, 1])), np.nan)
    with pytest.raises(ValueError, match=r"^target must broadcast to x's shape \(3, 1\)"):
        loss(x[:, None], x)
