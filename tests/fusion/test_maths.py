"""NumPy's functions in a fused kernel, against mpmath over their whole range."""

import itertools

import mpmath as mp
import numpy as np
import pytest

import numbact
from tests.helpers import assert_same_bits, random_bits, run_python

each_wide = pytest.mark.parametrize("dtype", [np.float32, np.float64])
NAMES = ["exp", "expm1", "log", "log1p", "sqrt", "tanh", "sin", "cos"]
SPECIAL = [0.0, -0.0, 1, -1, 0.5, -0.5, 2, -2, 3, -3, 1e30, -1e30, np.inf, -np.inf, np.nan]


def worst_error(got, exact):
    """In ULP. A result may overflow only if the exact one rounds to infinity."""
    info, worst = np.finfo(got.dtype), 0
    for value, right in zip(got.tolist(), exact, strict=True):
        if abs(right) > float(info.max):
            assert value == mp.sign(right) * np.inf or abs(value) == info.max
            continue
        exponent = max(mp.frexp(right)[1] - 1, info.minexp) if right else info.minexp
        error = abs(value - right) / mp.ldexp(1, exponent - info.nmant)
        worst = max(worst, error) if error == error else np.inf
    return float(worst)


def points(dtype, count=1500):
    rng, bits = np.random.default_rng(0), random_bits(count, dtype)
    edge = np.log(np.finfo(dtype).max)
    usual = [rng.uniform(-size, size, count) for size in (1.2, 10, 1.2 * edge)]
    # The floats next to multiples of π/2 are the hardest for sin and cos.
    multiples = np.rint(2 ** rng.uniform(0, 40, count)) * (np.pi / 2)
    hardest = [6381956970095103 * 2.0**797] if dtype == np.float64 else [16367173 * 2.0**72]
    cancelling = [0.3546111611355931, *rng.uniform(0.346, 0.38, count // 3)]  # for expm1
    parts = [bits[np.isfinite(bits)], *usual, multiples, hardest, cancelling]
    return np.concatenate([np.asarray(each, dtype) for each in parts])


@each_wide
@pytest.mark.parametrize("name", NAMES)
def test_within_2_ulp(name, dtype, target_of):
    x = points(dtype)
    x = abs(x) if name in ("log", "sqrt") else x[x > -1] if name == "log1p" else x
    x = x[abs(x) < 1e6] if name.startswith("exp") else x
    got = target_of(numbact.fuse(lambda x: getattr(np, name)(x)))(x)
    with mp.workprec(120):
        assert worst_error(got, map(getattr(mp, name), x.tolist())) <= 2


@each_wide
@pytest.mark.parametrize("name", [*NAMES, "power", "remainder", "ceil", "trunc"])
def test_special_values_are_numpys(name, dtype):
    ufunc = getattr(np, name)
    operands = np.array([*itertools.product(SPECIAL, repeat=ufunc.nin)], dtype).T
    with np.errstate(all="ignore"):
        got, expected = numbact.fuse(lambda *own: ufunc(*own))(*operands), ufunc(*operands)
    np.testing.assert_allclose(got, expected, 4 * np.finfo(dtype).eps)
    np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(expected[got == 0]))


@each_wide
def test_a_huge_argument_of_sin_changes_no_other_result(dtype):
    f, x = numbact.fuse(lambda x: np.sin(x) * np.cos(x)), np.linspace(-50, 50, 999, dtype=dtype)
    assert_same_bits(f(np.append(x, dtype(1e30)))[:-1], f(x))


@each_wide
def test_powers_within_2_ulp(dtype, target_of):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    bits = abs(random_bits(2000, dtype))
    near = 1 + rng.choice([-1, 1], 2000) * 2 ** rng.uniform(-20, -1, 2000)
    x = np.concatenate([bits[np.isfinite(bits)], near, rng.uniform(0.5, 2, 4000)], dtype=dtype)
    # Results all over the range, where the logarithm's error is magnified most.
    logs = rng.uniform(np.log(info.smallest_subnormal) - 3, np.log(info.max) + 3, x.size)
    y = (logs / np.log(x.astype(np.float64))).astype(dtype)
    got = target_of(numbact.fuse(lambda x, y: x**y))(x, y)
    with mp.workprec(120):
        assert worst_error(got, map(mp.power, x.tolist(), y.tolist())) <= 2


@each_wide
def test_whole_powers(dtype):
    exponents, x = [-16, -7, -3, -2, -1, 0, 1, 2, 3, 4, 5, 11, 16], points(dtype, 300)
    f = numbact.fuse(lambda x: tuple(x**n for n in exponents))
    for n, got, special in zip(exponents, f(x), f(np.array(SPECIAL, dtype)), strict=True):
        with mp.workprec(120), np.errstate(all="ignore"):
            assert worst_error(got, (mp.mpf(each) ** n for each in x.tolist())) <= 2, n
            np.testing.assert_allclose(special, np.array(SPECIAL, dtype) ** n, 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(("is_slow", "counts"), [(False, "1 1 1"), (True, "2 2 2")])
def test_loops_are_vectorised_and_share_their_exponentials(tmp_path, is_slow, counts):
    """Where subnormals are slow, these loops have two versions, with one exponential each."""
    code = f"""
        import re
        from numbact.codegen.compiler import KERNELS
        from numbact.cpu import float_mode, map_loops

        float_mode.is_slow_over_subnormals = lambda: {is_slow}
        map_loops.has_four_wide_units = lambda: False  # its second loop has a scalar tail too

        def code_of(call):
            before = set(KERNELS)
            call()
            (name,) = (n for n in KERNELS.keys() - before if re.match("fused|swiglu|.*glu", n))
            text = KERNELS[name].inspect_llvm()
            assert not re.search(r"call .*@(llvm\\.)?(exp|log|sin|cos|pow|tanh)", text), name
            return text

        for x in np.ones(4, np.float32), np.ones(4):
            for name in {NAMES}:
                text = code_of(lambda: numbact.fuse(lambda x: getattr(np, name)(x))(x))
                assert re.search(r"llvm\\.(fma|sqrt)\\.v\\d", text), name
            assert "llvm.fma.v" in code_of(lambda: numbact.fuse(lambda x, y: x**y)(x, x))

        # Each exponential builds one power of two, by a shift. The scalar tail has one of each.
        shifts = lambda call: len(re.findall(r"shl i64 \\S+, 52", code_of(call)))
        _, pullback = numbact.vjp(numbact.fuse(lambda x, w: w * numbact.sigmoid(x)), x, x)
        gates = numbact.swiglu_backward, numbact.geglu_backward
        print(shifts(lambda: pullback(x)), *(shifts(lambda: gate(x, x, x)) for gate in gates))
    """
    assert run_python(code, NUMBACT_CACHE_DIR=tmp_path) == counts
