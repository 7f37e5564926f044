"""The public functions inside users' compiled code give the bits that they give outside."""

import re

import numba
import numpy as np
import pytest
from numba.core.errors import TypingError

import numbact
from devtools import ulps
from devtools.reference import REFERENCES, exp, expm1, log, mp
from numbact.core.definition import CATALOGUE, Activation, Gate
from tests.helpers import assert_all, assert_same_bits, normal, run_python

LABELS = [label for label, each in CATALOGUE.items() if isinstance(each, Activation | Gate)]


def compiled(source, **options):
    """(the function compiled, the function as it is)."""
    function = eval(f"lambda {source}", {"nb": numbact, "np": np})
    return numba.njit(**options)(function), function


def assert_same(got, expected):
    if isinstance(expected, tuple):
        for own, wanted in zip(got, expected, strict=True):
            assert_same(own, wanted)
    else:  # Numba hands back any float as Python's
        assert_same_bits(np.asarray(got, None if np.ndim(got) else expected.dtype), expected)


def check(source, *arguments, **options):
    jitted, plain = compiled(source, **options)
    assert_same(jitted(*arguments), plain(*arguments))


@pytest.mark.parametrize("label", [label for label in LABELS if label != "glu"])
def test_every_function_on_numbers(label):
    definition, index = CATALOGUE[label], LABELS.index(label)
    chosen = {**(REFERENCES[label].parameters if label in REFERENCES else {}), **definition.options}
    keywords = "".join(f", {k}={v!r}".replace("=inf", "=np.inf") for k, v in chosen.items())
    operands = ", ".join(["x", "g"][: definition.inputs]) + keywords
    backward = f"nb.{definition.name}_backward(g, {operands})"
    is_pair = definition.inputs == 2 or label == "prelu"
    both, plain = compiled(f"g, x: (nb.{definition.name}({operands}), {backward}{'[0]' * is_pair})")
    dtype = (np.float32, np.float64)[index % 2]
    x = np.append(ulps.sample(dtype, 1, 100)[::3], np.array([np.inf, -np.inf, np.nan], dtype))
    grad = normal(x.size, dtype)
    assert_same(tuple(np.array([*map(both, grad, x)], dtype).T), plain(grad, x))


X, GRAD = normal((2, 6, 34), np.float32)


@pytest.mark.parametrize(
    ("source", "arguments"),
    [
        ("x: nb.gelu(x, approximate='tanh')", [X]),
        ("x: nb.softplus(x, 2)", [X.T]),
        ("x: nb.silu(x)", [np.arange(5)]),
        ("x, low: nb.clamp(x, low, None)", [X[::-1, ::2], np.linspace(-1, 0, 17)]),
        ("g, x: nb.elu_backward(g, x, alpha=0.3)", [GRAD, X]),
        ("g, x: nb.logit_backward(g, x)", [GRAD[:1], X]),
        ("x: nb.relu_backward(0.1, x)", [X.astype(np.float64)]),
        ("g, x: nb.swiglu_backward(g, x, g)", [GRAD, X]),
        ("x: nb.geglu(x[:3], x[3:], 'sigmoid')", [X]),
        ("x: nb.glu(x, 0)", [X]),
        ("g, x: nb.glu_backward(g, x)", [GRAD[:, :17], X]),
        ("g, x, w: nb.prelu_backward(g, x, w, axis=0)", [GRAD, X, np.linspace(0, 1, 6)]),
        ("g, x: nb.prelu_backward(g, x, 0.25)", [GRAD, X]),
    ],
)
def test_arrays(source, arguments):
    check(source, *arguments)


def test_an_option_known_only_at_run_time():
    jitted, plain = compiled("x, option: nb.gelu(x, option)")
    for option in ("none", "tanh", "sigmoid"):
        assert jitted(-3.3, option) == plain(-3.3, option)
    with pytest.raises(ValueError, match="approximate must be one of"):
        jitted(1.0, "erf")


def test_out_may_overlap_and_is_checked():
    into, _ = compiled("x, out: nb.tanh(x, out=out)")
    for shift in (0, 1):
        memory = normal(101, np.float64)
        expected = numbact.tanh(memory[:100])
        into(memory[:100], memory[shift:][:100])
        assert_same_bits(memory[shift:][:100], expected)
    with pytest.raises(ValueError, match="out must have the result's shape"):
        into(memory, memory[1:])


@pytest.mark.slow
def test_two_results_may_interleave_but_not_share_a_byte():
    function, plain = compiled("x, da, db: nb.reglu_backward(x, x, x, out=(da, db))")
    rng, memory, refused = np.random.default_rng(0), np.zeros(1024, np.uint8), 0
    x = normal((3, 4), np.float32)
    for _ in range(2000):
        unit = rng.choice([1, 4, 8])
        da, db = (
            np.ndarray(x.shape, x.dtype, memory, 400 + unit * rng.integers(8), unit * steps)
            for steps in rng.choice([-1, 1], (2, 2)) * rng.integers([8, 2], [13, 4], (2, 2))
        )
        memory[:] = 0
        if np.shares_memory(da, db):
            with pytest.raises(ValueError, match="do not overlap"):
                function(x, da, db)
            assert not memory.any()
            refused += 1
        else:
            function(x, da, db)
            assert memory.any()
    assert 100 < refused < 1900
    both = np.zeros((3, 8), np.float32)
    for halves in (np.split(both, 2, 1), (both[:, ::2], both[::-1, 1::2])):
        assert_same(function(x, *halves), plain(x, None, None))
    with pytest.raises(ValueError, match="a place of its own"):
        function(x, both[:, :4], np.lib.stride_tricks.as_strided(both[0, 4:], x.shape, (0, 4)))


def test_a_caller_with_debug_information_hears_no_warning():
    code = """
        import numba, warnings
        warnings.simplefilter("error")
        from tests.jit.test_compiled_callers import rectified
        print(numba.njit(rectified)(-1.0))
    """
    assert run_python(code, NUMBA_DEBUGINFO=1) == "0.0"


def rectified(x):
    return numbact.relu(x)


def test_parameters_are_checked_before_anything_is_written():
    shrink, _ = compiled("x, lambd, out: nb.softshrink(x, lambd, out=out)")
    out = np.zeros(3)
    with pytest.raises(ValueError, match="lambd must be finite and at least 0"):
        shrink(np.full(3, 9.0), np.array([1.0, 1, -1]), out)
    with pytest.raises(ValueError, match="must broadcast"):
        shrink(np.full(3, 9.0), np.ones(2), out)
    assert_all(out, 0)
    with pytest.raises(ValueError, match="min_val must be at most max_val"):
        compiled("x: nb.hardtanh(x, max_val=-2)")[0](1.0)
    with pytest.raises(ValueError, match="beta must be finite and not 0"):
        compiled("x: nb.softplus(x, 1e-60)")[0](np.float32(1))
    with pytest.raises(ValueError, match="eps must be"):
        compiled("x: nb.logit(x, -np.inf)")[0](0.5)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x: nb.relu(x * 1j)", "x must be a number or an array"),
        ("x: nb.reglu(x, np.float32(x))", "b must have a's dtype"),
        ("x: nb.elu(x, np.ones(2))", "alpha must broadcast"),
        ("x: nb.relu(np.ones(2), out=np.ones(2, np.float32))", "out must be a writable array"),
    ],
)
def test_wrong_types_are_named(source, message):
    with pytest.raises(TypingError, match=message):
        compiled(source)[0](1.0)


@pytest.mark.parametrize("fastmath", [False, True])
def test_a_users_loop_is_vectorised_and_keeps_the_bits(fastmath):
    @numba.njit(fastmath=fastmath)
    def fill(x, alpha, y):
        for i in range(x.size):
            y[i] = numbact.elu(numbact.gelu(x[i]), alpha)

    x = ulps.sample(np.float32, 1, 1000)
    fill(x, 0.7, y := np.empty_like(x))
    assert_same_bits(y, numbact.elu(numbact.gelu(x), 0.7))
    assert re.search(r"llvm\.fma\.v\d+f32", fill.inspect_llvm(fill.signatures[0]))


@pytest.mark.slow
def test_prange_and_vectorize():
    code = """
        import numba
        @numba.njit(parallel=True)
        def rows(x):
            y = np.empty_like(x)
            for i in numba.prange(len(x)):
                y[i] = numbact.mish(x[i])
                y[i, 0] = numbact.mish(x[i, 0])
            return y
        slopes = numba.vectorize(["f4(f4)"])(lambda x: numbact.gelu_backward(1, x, "tanh"))
        x = np.linspace(-9, 9, 4000, dtype="f4").reshape(40, 100)
        print((rows(x) == numbact.mish(x)).all(), end=" ")
        print((slopes(x) == numbact.gelu_backward(1, x, "tanh")).all())
    """
    assert run_python(code) == "True True"


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", numbact.maths.__all__)
def test_maths_over_the_whole_range(name, dtype):
    function = getattr(numbact.maths, name)
    each = numba.njit(lambda x: np.array([function(number) for number in x]))
    x, exact = ulps.sample(dtype, 2, 2000), getattr(mp, name)
    x = np.append(x, np.nextafter(-dtype(1), dtype(0)))
    got = each(x)
    assert got.dtype == dtype
    reference = {"exp": exp, "expm1": expm1, "log": log}.get(
        name, lambda t: mp.nan if t < -1 else exact(t)
    )
    assert ulps.errors("relu", False, x, got, ulps.results_of(reference, x)).max() <= 2
    ends = np.array([-np.inf, np.inf, np.nan], dtype)
    assert_same_bits(each(ends), function(ends))
