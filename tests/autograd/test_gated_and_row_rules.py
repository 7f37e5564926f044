"""Gated and row functions on the tape, against the same functions spelled out in NumPy."""

from functools import partial

import numpy as np
import pytest

import numbact
from devtools.calls import call_row
from devtools.row_reference import assert_row_accuracy
from numbact.core.definition import CATALOGUE, REGISTRY
from tests.helpers import assert_all, assert_same_bits, each_dtype, each_row_function, normal

X = normal((4, 6), np.float64) / 2
MASK = np.array([True, False, True, True, False, True])


def log_total(x, axis=-1):
    return np.log(np.exp(x).sum(axis, keepdims=True))


def binary(x, target, weight, pos_weight):
    terms = pos_weight * target * np.log1p(np.exp(-x)) + (1 - target) * np.log1p(np.exp(x))
    return (weight * terms).mean()


BINARY = numbact.binary_cross_entropy_with_logits
fused_binary = numbact.fuse(lambda x, t, w, p: BINARY(x, t, weight=w, pos_weight=p))
PAIRS = {
    "swiglu": (lambda x: numbact.swiglu(x, x[::-1]), lambda x: numbact.silu(x) * x[::-1]),
    "reglu": (lambda x: numbact.reglu(X, x), lambda x: numbact.relu(X) * x),
    "geglu": (lambda x: numbact.geglu(x, X, "tanh"), lambda x: numbact.gelu(x, "tanh") * X),
    "glu": (partial(numbact.glu, axis=0), lambda x: x[:2] * numbact.sigmoid(x[2:])),
    "softmax": (partial(numbact.softmax, axis=0), lambda x: np.exp(x - log_total(x, 0))),
    "softmin": (partial(numbact.softmin, axis=None), lambda x: np.exp(-x - log_total(-x, None))),
    "log_softmax": (
        lambda x: numbact.log_softmax(x, where=MASK)[:, MASK],
        lambda x: x[:, MASK] - log_total(x[:, MASK]),
    ),
    "logsumexp": (partial(numbact.logsumexp, where=MASK), lambda x: log_total(x[:, MASK])[:, 0]),
    "temperature": (
        lambda x: numbact.softmax(x, temperature=1 + x[:, :1] ** 2),
        lambda x: np.exp((z := x / (1 + x[:, :1] ** 2)) - log_total(z)),
    ),
    "layer_norm": (
        lambda x: numbact.layer_norm(x, x[0], x[1]),
        lambda x: (x - x.mean(1)[:, None]) / np.sqrt(x.var(1)[:, None] + 1e-5) * x[0] + x[1],
    ),
    "rms_norm": (
        lambda x: numbact.rms_norm(X, x[:, 0], axis=0),
        lambda x: X / np.sqrt((X * X).mean(0) + 1e-6) * x[:, :1],
    ),
    "classes": (
        lambda x: numbact.cross_entropy(x, [5, -100, 0, 5], weight=np.arange(1, 7)),
        lambda x: (log_total(x) - x)[[0, 2, 3], [5, 0, 5]] @ np.array([6, 1, 6]) / 13,
    ),
    "probabilities": (
        lambda x: numbact.cross_entropy(x, numbact.softmax(x[::-1]), label_smoothing=0.3),
        lambda x: ((0.7 * numbact.softmax(x[::-1]) + 0.05) * (log_total(x) - x)).sum() / 4,
    ),
    "binary": (
        lambda x: BINARY(x, np.cos(x[0]) ** 2, weight=x[1], pos_weight=x[2]),
        lambda x: binary(x, np.cos(x[0]) ** 2, x[1], x[2]),
    ),
    "fused binary": (
        lambda x: fused_binary(x, np.cos(x[0]) ** 2, x[1], x[2]),
        lambda x: binary(x, np.cos(x[0]) ** 2, x[1], x[2]),
    ),
    "sparsemax": (
        lambda x: numbact.sparsemax(x / 100),
        lambda x: x / 100 - (x.sum(1, keepdims=True) / 100 - 1) / 6,
    ),
    "logaddexp": (
        lambda x: numbact.logaddexp(x[:, :1], x[0]),
        lambda x: np.log(np.exp(x[:, :1]) + np.exp(x[0])),
    ),
    "keepdims": (partial(numbact.logsumexp, axis=0, keepdims=True), partial(log_total, axis=0)),
}


def derivative(f, order):
    if order == 0:
        return f
    return numbact.grad(lambda x: np.sin(derivative(f, order - 1)(x)).sum())


@pytest.mark.parametrize("order", [1, 2, 3])
@pytest.mark.parametrize("name", PAIRS)
def test_any_order(name, order):
    got, expected = (derivative(f, order)(X) for f in PAIRS[name])
    np.testing.assert_allclose(got, expected, 1e-10, 1e-12)


@each_dtype
@each_row_function
def test_the_first_order_of_a_row_function_is_its_backward(name, dtype):
    x = X.astype(dtype)
    y, pullback = numbact.vjp(partial(call_row, name), x)
    grad = normal(y.shape, dtype, 1)
    assert_same_bits(pullback(grad)[0], call_row(name, x, grad))


@each_dtype
@pytest.mark.parametrize("temperature", [1.0, 0.3])
def test_log_softmax_keeps_its_edges_with_the_saved_sums(dtype, temperature):
    rows = [[17, 0, -3], [2, 2, 0], [0, -1e-30, -9], [1, -np.inf, 0], [-np.inf] * 3]
    x = np.array([*rows, [np.inf, 0, 1], [np.nan, 0, 1], [6e4, -6e4, 0]], dtype)
    for grad in ([1, 0, 0], [3, -1, 0.5], [np.inf, 1, 0]):
        function = partial(call_row, "log_softmax", temperature=temperature)
        grad = np.broadcast_to(np.array(grad, dtype), x.shape)
        assert_same_bits(numbact.vjp(function, x)[1](grad)[0], function(x, grad))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, numbact.bfloat16])
@pytest.mark.parametrize(
    ("shape", "axis"), [((35, 1025), 1), ((2, 300_001), 1), ((3, 21, 300), 1), ((300, 1100), 0)]
)
def test_log_softmax_is_accurate_with_the_saved_sums_in_each_layout(dtype, shape, axis):
    x, grad = (4 * normal(shape, np.float32)).astype(dtype), normal(shape, dtype, 1)
    where = normal(shape[-1], np.float32) > -2
    (dx,) = numbact.vjp(partial(numbact.log_softmax, axis=axis, where=where), x)[1](grad)
    assert_row_accuracy("log_softmax", dx, x, grad, axis, where)


@each_dtype
def test_a_gated_backward_has_the_same_bits_on_the_tape(dtype):
    a, b, grad = normal((3, 50), dtype)
    expected = numbact.swiglu_backward(grad, a, b)
    with numbact.Tape() as tape:
        watched = numbact.swiglu_backward(grad, tape.watch(a), b)
    for got in (numbact.vjp(numbact.swiglu, a, b)[1](grad), [each.value for each in watched]):
        for own, wanted in zip(got, expected, strict=True):
            assert_same_bits(own, wanted)


@each_row_function
def test_what_is_left_out_stays_out_of_the_second_order(name):
    x, where = X.copy(), np.array([MASK, MASK, MASK, [False] * 6])
    x[~where] = np.nan

    def loss(x):
        y = call_row(name, x, where=where)
        return (np.where(np.isfinite(y.value), y, 0) ** 2).sum()

    second = derivative(numbact.grad(loss), 1)(x)
    assert np.isfinite(second).all()
    assert_all(second[~where], 0)


@pytest.mark.parametrize(
    "f",
    [
        numbact.layer_norm,
        numbact.sparsemax,
        partial(numbact.cross_entropy, target=[0, 1], reduction="none"),
    ],
)
def test_a_row_that_does_not_reach_the_result_gets_no_gradient(f):
    x = np.array([[np.nan, 1, 2], [1, 1.5, 1.2]])
    first = numbact.grad(lambda x: (f(x)[1] ** 3).sum())
    for gradient in (first(x), derivative(lambda x: first(x)[1], 1)(x)):
        assert_all(gradient[0], 0)
        assert np.isfinite(gradient[1]).all()


def test_a_row_of_minus_infinity_has_no_second_derivative_either():
    x = np.array([[-np.inf, -np.inf], [0, -np.inf]])
    assert_all(derivative(numbact.elementwise_grad(numbact.logsumexp), 1)(x), 0)


@pytest.mark.parametrize(
    "f", [numbact.softmax, numbact.glu, lambda x, out: numbact.reglu(x, x, out=out)]
)
def test_out_is_refused(f):
    with pytest.raises(TypeError, match=r"cannot differentiate .* with out="):
        numbact.vjp(partial(f, out=np.empty_like(X)), X)


@pytest.mark.slow
@each_dtype
@pytest.mark.parametrize("label", [label for label in CATALOGUE if label not in REGISTRY])
def test_gradcheck_passes_to_the_second_order(label, dtype):
    definition = CATALOGUE[label]
    function = partial(getattr(numbact, definition.name), **definition.example_arguments(X))
    inputs = (X, X[::-1] + 1)[: definition.inputs] + (X[0], X[1])[
        : len(getattr(definition, "learned", ()))
    ]
    assert numbact.gradcheck(function, inputs, dtype=dtype, order=2, strict=True)


def test_the_tangent_of_a_sparsemax_that_is_nan():
    assert_all(
        numbact.jvp(numbact.sparsemax, (np.array([np.nan, 0, 1]),), (np.eye(3)[0],))[1], np.nan
    )
