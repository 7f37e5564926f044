"""A loop in stages gives the bits of one plain loop. Any processor can run both."""

import numpy as np
import pytest

from numbact.codegen.control import Local, Simd, rarely, when
from numbact.codegen.memory import Pointer
from numbact.codegen.symbolic import F32, F64, select, type_of
from numbact.cpu import plans
from numbact.cpu.loop import OK, Loop, compile_loop
from numbact.cpu.map_loops import emit_map
from numbact.cpu.staged_loops import emit_in_stages
from numbact.maths import elementary
from numbact.maths.primitives import fma, mul
from tests.helpers import assert_same_bits, normal

# Around the ends of a vector and of a block.
SIZES = [1, 3, 4, 7, 8, 9, 16, 17, 127, 128, 129, 255, 256, 257, 264, 1000]


def smooth(w, a, b):
    t = elementary.tanh(mul(a, w + 1))
    return [fma(t, b, elementary.exp(-abs(t))), elementary.log1p(abs(b)) - t]


def exchanging(w, a, b):
    """Its results are an input and an invariant, which no stage computes."""
    return [select(smooth(w, a, b)[0] > 1, b, w), a]


def of_two_widths(w, a, b):
    wide = elementary.exp(a.to(F64)) + elementary.tanh(b.to(F32))
    return [elementary.log(wide).to(a.type), w + 2]


def with_a_long_condition(w, a, b):
    is_odd = a > 0
    for step in range(40):
        a = fma(a, b, w) - step
        is_odd ^= a > b
    return [select(is_odd, a, b), select(is_odd, w, b)]


def with_a_rare_case(w, a, b):
    first, second = smooth(w, a, b)
    return rarely(first > 2.5, lambda: [a, b], [first, second])


def with_a_branch(w, a, b):
    first, second = map(Local, smooth(w, a, b))
    with when(a > b):
        first.set(w)
    return [first.get(), second.get()]


def with_many_live_values(w, a, b):
    terms = [elementary.exp(a + n) for n in range(70)]
    return [sum(terms), sum(reversed(terms))]


def compiled(element, dtype, emit):
    """Its arguments are two outs, two inputs and w."""

    def loop(start, stop, pointers, constants):
        arrays = [Pointer(pointers[n], type_of(np.dtype(dtype))) for n in range(5)]
        w = arrays[4][0]
        emit(stop, arrays[:2], arrays[2:4], lambda a, b: element(w, a, b))
        return OK

    function = Loop(compile_loop("test_stages", loop), 0)
    return lambda size, *arrays: plans.run_loop(function, size, *arrays, np.full(2, 0.5, dtype))


def both_loops(element, dtype):
    return (
        compiled(element, dtype, lambda *given, own=own: emit_map(*given, Simd(1), own))
        for own in (False, True)
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "element",
    [smooth, exchanging, of_two_widths, with_a_long_condition, with_a_rare_case, with_a_branch],
)
def test_stages_give_the_bits_of_one_loop_and_write_nothing_past_the_end(element, dtype):
    plain, staged = both_loops(element, dtype)
    for size in SIZES:
        inputs = normal((2, size + 20), dtype, size)
        expected, got = np.full((2, *inputs.shape), 7, dtype)
        plain(size, *expected, *inputs)
        staged(size, *got, *inputs)
        assert_same_bits(got, expected)
        assert (got[:, size:] == 7).all()
        if element is not with_a_rare_case:
            staged(size, *inputs, *inputs)
            assert_same_bits(inputs[:, :size], expected[:, :size])


@pytest.mark.parametrize(
    ("element", "is_divided"),
    [
        *((each, True) for each in (smooth, exchanging, of_two_widths, with_a_long_condition)),
        (with_a_branch, False),
        (with_many_live_values, False),
        (lambda w, a, b: [a + b, w], False),
    ],
)
def test_only_long_straight_code_with_few_live_values_is_divided(element, is_divided):
    outcomes = []
    compiled(element, np.float32, lambda *given: outcomes.append(emit_in_stages(*given)))
    assert {each is not None for each in outcomes} == {is_divided}
