"""Wide and tiny data take no step that is slow on Intel's processors, as MXCSR's flags show."""

import ctypes
import platform
from functools import partial
from itertools import product

import numpy as np
import pytest

from devtools.reference import REFERENCES, exactly
from numbact import bfloat16
from numbact.codegen.compiler import c_function, vectorized
from numbact.codegen.control import Simd, each
from numbact.codegen.memory import Pointer, call_address
from numbact.codegen.symbolic import I64, tracer, type_of
from numbact.core.definition import REGISTRY
from numbact.core.dtypes import format_for
from numbact.core.maps import Cost
from numbact.cpu import float_mode
from numbact.cpu.float_mode import IEEE_MODE, SUBNORMAL_FLAGS, swap_mode
from numbact.cpu.loop import OK
from numbact.cpu.map_loops import computing_loop
from numbact.maths.subnormals import SCALE, tail_product, tail_quotient, unscale_tail
from tests.helpers import assert_same_bits, each_pass, normal, random_bits, run_python

pytestmark = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="x86 alone")
each_wide_dtype = pytest.mark.parametrize("dtype", [np.float32, np.float64])
OPERAND, UNDERFLOW = 0x02, 0x10  # the two SUBNORMAL_FLAGS
SMOOTH = [label for label, own in REGISTRY.items() if own.cost > Cost.SLIGHT]


def flagged(name, body, *arguments, raised=0):
    """Whether `body` meets a subnormal. It gets the arguments as words.

    The flags in `raised` are up from the start, and do not count.
    """

    def watched(first, second, third, fourth):
        before = swap_mode(IEEE_MODE | raised)
        body(first, second, third, fourth)
        return swap_mode(before).to(I64) & SUBNORMAL_FLAGS & ~raised

    return bool(ctypes.CFUNCTYPE(*[ctypes.c_int64] * 5)(c_function(name, watched))(*arguments))


def loop_of(operation, dtype):
    """The one that a call would run. It is traced anew, as a test may pretend to be on Intel."""
    fmt = format_for(dtype)
    reads = tuple(None if each.parameter else fmt for each in operation.operands)
    return computing_loop.__wrapped__(operation.unsummed.for_format(fmt), reads, fmt)


def loop_is_flagged(loop, arrays, numbers, raised=0):
    """The first array gets the result."""
    pointers = np.array([each.ctypes.data for each in arrays])
    words = loop, len(arrays[0]), pointers.ctypes.data, numbers.ctypes.data
    return flagged(
        "loop", lambda own, stop, *rest: call_address(own, 0, stop, *rest), *words, raised=raised
    )


def usual_parameters(label, dtype):
    numbers = [*map(float, exactly(REFERENCES[label].parameters))]
    return np.array(numbers, format_for(dtype).compute)


def wide_data(label, dtype):
    """Through every tail, far beyond, and so near 0 that squares underflow."""
    reach, info = 130 if dtype == np.float32 else 800, np.finfo(dtype)
    sizes = np.concatenate([np.linspace(0, reach, 50_001), np.geomspace(reach, 1e9, 500)])
    if label != "tanhshrink":  # it vanishes with x³
        sizes = np.append(sizes, np.geomspace(float(info.tiny) * 2**20, 1, 500))
    x = np.concatenate([sizes, -sizes]).astype(dtype)
    low, high = REGISTRY[label].domain
    return x[(low <= x) & (x <= high)]


@pytest.mark.slow
@each_pass
@each_wide_dtype
@pytest.mark.parametrize("label", SMOOTH)
def test_no_step_is_subnormal_but_a_product_with_a_subnormal_slope(label, dtype, is_backward):
    own, x = REGISTRY[label], wide_data(label, dtype)
    operation, y = own.backward_map if is_backward else own.forward_map, np.empty_like(x)
    loop, numbers = loop_of(operation, dtype), usual_parameters(label, dtype)
    grad = [np.ones_like(x)] * is_backward
    is_flagged = loop_is_flagged(loop, [y, *grad, x], numbers)
    if is_backward:
        x = x[(y == 0) | ~(abs(y) < np.finfo(dtype).tiny)]
        is_flagged = loop_is_flagged(loop, [y[: len(x)], *grad, x], numbers)
    assert not is_flagged


def tiny_data(dtype):
    """Of both signs: the least subnormals, and every binade up to where squares underflow."""
    if dtype is bfloat16:
        x = np.arange(1, 0x2200, dtype=np.uint16).view(dtype)
    else:
        rng, info = np.random.default_rng(0), np.finfo(dtype)
        low = near_underflow(dtype, 50_000)
        exponents = rng.integers(info.minexp, info.minexp // 2 + 4, 50_000)
        higher = np.ldexp(rng.uniform(1, 2, exponents.size), exponents)
        x = np.concatenate([np.arange(1000) * info.smallest_subnormal, low, higher]).astype(dtype)
    return np.concatenate([x, -x])


# These only compare x and add to it, which raises the flag for an operand but is not slow.
NO_PRODUCT = {
    *product(["relu", "relu6", "hardtanh", "clamp", "threshold"], [False, True]),
    *product(["hardsigmoid", "hardshrink", "softshrink"], [False, True]),
    *product(["leaky_relu", "softsign", "sparse_sigmoid"], [True]),
}


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64, bfloat16])
@pytest.mark.parametrize(
    ("label", "is_backward"),
    [each for each in product(REGISTRY, [False, True]) if each not in NO_PRODUCT],
)
@np.errstate(all="ignore")
def test_near_0_the_second_version_is_exact_and_meets_no_subnormal(
    label, is_backward, dtype, monkeypatch
):
    own, loops = REGISTRY[label], []
    for is_slow in (False, True):
        monkeypatch.setattr(float_mode, "is_slow_over_subnormals", partial(bool, is_slow))
        loops.append(loop_of(own.backward_map if is_backward else own.forward_map, dtype))

    def run(loop, x, numbers, raised):
        y, grad = np.empty_like(x), [normal(x.size, dtype)] * is_backward
        return y, loop_is_flagged(loop, [y, *grad, x], numbers, raised)

    # Either flag starts a second version that the data does not, and then the other one tells.
    x, usual = tiny_data(dtype), usual_parameters(label, dtype)
    inside = x[(x >= own.domain[0]) & (x != 0)]
    assert run(loops[0], inside, usual, 0)[1]
    assert not any(run(loops[1], inside, usual, raised)[1] for raised in (OPERAND, UNDERFLOW))

    ends = np.array([0, -0.0, np.inf, -np.inf, np.nan], dtype)
    x = np.concatenate([x, ends, normal(1000, dtype), random_bits(10_000, dtype)])
    info, sizes = np.finfo(usual.dtype), [0, 0.3, 7, 2.0**-16, 2.0**16, 1e-12, 1e12, np.inf]
    sizes += [info.tiny, info.max]
    choices = [
        [each for each in (*sizes, *np.negative(sizes), first) if parameter.rule.holds(each)]
        for parameter, first in zip(own.parameters, usual, strict=True)
    ]
    for numbers in product(*choices):
        first, second = (run(loop, x, np.array(numbers, usual.dtype), OPERAND) for loop in loops)
        assert_same_bits(second[0], first[0])


def in_version(function, first, second, avoids_subnormals):
    result = np.empty_like(first)

    def body(count, *addresses):
        out, a, b = (Pointer(each, type_of(first.dtype)) for each in addresses)
        tracer().avoids_subnormals = avoids_subnormals
        for i in each(0, count, simd=Simd()):
            out[i] = function(a[i], b[i])
        return OK

    arrays = result, first, second
    return result, flagged("pairs", body, len(first), *(each.ctypes.data for each in arrays))


products, quotients = partial(in_version, tail_product), partial(in_version, tail_quotient)


def near_underflow(dtype, count):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    exponents = rng.integers(info.minexp - info.nmant - 2, info.minexp + 10, count)
    return np.ldexp(rng.uniform(-2, 2, count), exponents).astype(dtype)


@each_wide_dtype
@np.errstate(all="ignore")
def test_the_second_version_of_a_product_is_exact_and_meets_no_subnormal(dtype):
    tail = near_underflow(dtype, 100_000)
    # Few digits make ties.
    factor = (np.random.default_rng(1).integers(-4000, 4000, tail.size) / 128).astype(dtype)
    (result, is_flagged), (_, is_first_flagged) = (products(factor, tail, n) for n in (True, False))
    assert_same_bits(result, factor * tail)
    assert (is_flagged, is_first_flagged) == (False, True)

    info = np.finfo(dtype)
    ends = np.array([0, info.smallest_subnormal, info.tiny, 1, info.max, np.inf, np.nan], dtype)
    ends = [own.ravel() for own in np.meshgrid(*[np.concatenate([ends, -ends])] * 2)]
    bits = random_bits(2 * tail.size, dtype).reshape(2, -1)
    for a, b in [ends, bits, (bits[0], tail), (tail, bits[1])]:
        assert_same_bits(products(a, b, True)[0], a * b)


@each_wide_dtype
@np.errstate(all="ignore")
def test_the_second_version_of_a_quotient_is_exact_and_meets_no_subnormal(dtype):
    tail, rng = near_underflow(dtype, 200_000), np.random.default_rng(1)
    # Few digits make ties, and many make quotients that a first rounding turns into ties.
    for digits in rng.integers(8, 16, tail.size) / 8, rng.uniform(1, 2, tail.size):
        divisor = np.ldexp(digits, rng.integers(-16, 16, tail.size)).astype(dtype)
        result, is_flagged = quotients(tail, divisor, True)
        assert_same_bits(result, tail / divisor)
        assert (is_flagged, quotients(tail, divisor, False)[1]) == (False, True)

    bits = random_bits(2 * tail.size, dtype).reshape(2, -1)
    ends = np.resize(np.array([0, -0.0, np.inf, -np.inf, np.nan], dtype), tail.size)
    for a, b in [bits, (tail, bits[1]), (bits[0], divisor), (ends, divisor)]:
        assert_same_bits(quotients(a, abs(b), True)[0], a / abs(b))


@each_wide_dtype
@pytest.mark.parametrize("sign", [-1, 0, 1])
@np.errstate(all="ignore")
def test_unscaling_rounds_as_a_product_does(dtype, sign):
    scale, rng = dtype(SCALE[dtype == np.float64]), np.random.default_rng(0)
    scaled = near_underflow(dtype, 100_000) * scale * rng.choice([1, 0.5, 0.7, 1e9], 100_000)
    scaled = (sign * abs(scaled) if sign else scaled).astype(dtype)
    ufunc = vectorized("unscale", lambda x: unscale_tail(x, sign), np.dtype(dtype), 1)
    assert_same_bits(ufunc(scaled), scaled / scale)


@pytest.mark.slow
def test_a_loop_with_a_second_version_gives_the_same_bits():
    code = """
        import hashlib
        import numba
        from numbact.cpu import float_mode
        float_mode.is_slow_over_subnormals = lambda: {}
        rng = np.random.default_rng(0)
        fused = [lambda x: -numbact.tanh(x), lambda x: numbact.gelu(-x), numbact.softplus]
        for dtype, spread in [(np.float32, 50), (np.float64, 400), (numbact.bfloat16, 50)]:
            x, grad = (rng.normal(0, each, (300, 301)).astype(dtype) for each in (spread, 1))
            results = [
                numbact.tanh_backward(grad, x),
                *numbact.swiglu_backward(grad, x, grad),
                numbact.softmax(x, 0),
                numbact.softmax_backward(grad, x),
                numbact.softmax_backward(grad.ravel(), x.ravel()),
                numbact.softmax_backward(grad[:, :40], x[:, :40], temperature=0.7),
                numbact.cross_entropy_backward(0.7, x, np.arange(300)),
                numbact.softmax_backward(grad, x, 0),
                *(numbact.vjp(numbact.fuse(own), x)[1](grad) for own in fused),
            ]
            if dtype is not numbact.bfloat16:
                compiled = numba.njit(lambda grad, x: numbact.tanh_backward(grad, x))
                results += compiled(grad, x), *numbact.ufuncs.swiglu_backward(grad, x, grad)
            for result in map(np.asarray, results):
                tiny = 2.0 ** (-1022 if dtype is np.float64 else -126)
                assert ((result != 0) & (abs(result) < tiny)).any()
                print(hashlib.sha256(result.tobytes()).hexdigest())
    """
    assert run_python(code.format(True)) == run_python(code.format(False))
