"""Fused functions and their gradients against the same functions unfused."""

import numpy as np
import pytest

import numbact
from devtools.cuda import machine
from numbact.cuda.transfer import run_on_device
from tests.fusion import expressions
from tests.fusion.expressions import ENDINGS, EXACT, ROUNDED
from tests.helpers import assert_same_bits

WIDE = [[np.float32], [np.float64], [np.float32, np.float64]]


def seeds(quick, slow):
    cases = [pytest.param(n, marks=[pytest.mark.slow] * (n >= quick)) for n in range(quick + slow)]
    return pytest.mark.parametrize("seed", cases)


def assert_close(got, expected, tolerance, source):
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape), source
    got, expected = (np.asarray(each, np.float64) for each in (got, expected))
    scale = 1 + abs(expected).max()
    np.testing.assert_allclose(got, expected, 0, tolerance * scale, err_msg=source)


@seeds(6, 18)
def test_arithmetic_and_activations_give_the_unfused_bits(seed):
    rng = np.random.default_rng(seed)
    f = expressions.function(rng, EXACT)
    fused = numbact.fuse(f)
    for _ in range(3):
        arguments = expressions.arguments(rng, WIDE[seed % 3])
        for got, expected in zip(fused(*arguments), f(*arguments), strict=True):
            # NumPy's maximum of 0.0 and -0.0 depends on the processor.
            assert_same_bits(got + 0, expected + 0)


@seeds(6, 18)
def test_values_and_gradients_are_the_tapes(seed):
    rng = np.random.default_rng(100 + seed)
    f = expressions.function(rng, EXACT + ROUNDED * 2, ["{}", *ENDINGS])
    fused, tolerance = numbact.fuse(f), 1e-12 if seed % 3 == 1 else 1e-4
    for _ in range(2):
        *arrays, mask, rate = expressions.arguments(rng, WIDE[seed % 3])
        (got, ours), (expected, theirs) = (
            numbact.vjp(lambda *v, g=g, rest=(mask, rate): g(*v, *rest), *arrays)
            for g in (fused, f)
        )
        grads = [rng.standard_normal(np.shape(y)).astype(y.dtype) for y in expected]
        for a, b in zip((*got, *ours(grads)), (*expected, *theirs(grads)), strict=True):
            assert_close(a, b, tolerance, f.__doc__)


@seeds(2, 6)
def test_second_derivatives_are_the_tapes(seed):
    rng = np.random.default_rng(200 + seed)
    f = expressions.function(rng, EXACT + ROUNDED * 2, ENDINGS, steps=4)
    *arrays, mask, rate = expressions.arguments(rng, [np.float64])

    def second(g):
        first = numbact.grad(lambda v: sum((y**2).sum() for y in g(*v, mask, rate)))
        return numbact.grad(lambda v: sum(np.sin(1e-3 * each).sum() for each in first(v)))(arrays)

    for got, expected in zip(second(numbact.fuse(f)), second(f), strict=True):
        assert_close(got, expected, 1e-9, f.__doc__)


@seeds(4, 8)
def test_16_bit_steps_stay_in_float32_and_round_once(seed):
    rng, dtype = np.random.default_rng(300 + seed), [numbact.bfloat16, np.float16][seed % 2]
    f = expressions.function(rng, EXACT)
    *arrays, mask, rate = arguments = expressions.arguments(rng, [dtype])
    wide = [each.astype(np.float32) for each in arrays]
    (got, ours), (_, theirs) = (
        numbact.vjp(lambda *v: numbact.fuse(f)(*v, mask, rate), *own) for own in (arrays, wide)
    )
    for y, unfused, exact in zip(got, f(*arguments), f(*wide, mask, rate), strict=True):
        assert_same_bits(y + 0, exact.astype(unfused.dtype) + 0)
    grads = [np.ones_like(y) for y in got]
    for a, b in zip(ours(grads), theirs(grads), strict=True):
        assert_same_bits(a + 0, b.astype(dtype) + 0)


@pytest.mark.skipif("cuda" not in machine.TARGETS, reason="needs a GPU or the emulator")
@seeds(2, 6)
def test_cuda_gives_the_results_of_the_cpu(seed):
    rng = np.random.default_rng(400 + seed)
    f = numbact.fuse(expressions.function(rng, EXACT + ROUNDED, ["{}", *ENDINGS][seed % 2 :]))
    arguments = expressions.arguments(rng, [*WIDE, [numbact.bfloat16]][seed % 4])
    (total, y), (expected_total, expected) = run_on_device(f)(*arguments), f(*arguments)
    assert_same_bits(y, np.asarray(expected))
    assert_close(total, expected_total, [1e-6, 1e-14, 1e-6, 1e-2][seed % 4], f.__doc__)
