"""Wrong gradients that are easy to excuse, and right ones that are easy to accuse."""

from collections import UserDict
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest

import numbact

pytestmark = pytest.mark.slow

check = partial(numbact.gradcheck, raise_exception=False)
X = np.array([-1.9, -0.7, 0.35, 1.2, 2.4])


def in_float32(function):
    """As a kernel that takes and gives nothing else."""

    def kernel(*arrays):
        result = function(*(np.asarray(each, np.float32) for each in arrays))
        return tuple(map(np.float32, result)) if isinstance(result, tuple) else np.float32(result)

    return kernel


@pytest.mark.parametrize("other", [1e-15, 1e-6, 1e9])
def test_a_flipped_sign_beside_an_entry_of_another_scale(other):
    x = np.array([2, other])
    report = check(lambda x: np.log(x).sum(), (x,), backward=lambda g, x: g / x * [-1, 1])
    assert [each.index for each in report.failures] == [(0,)]


@pytest.mark.parametrize(("share", "status"), [(1, "fail"), (0.5, "pass"), (0, "fail")])
def test_the_shares_of_a_tie_must_add_up(share, status):
    def of_one(g, x):
        wins = x == x.max()
        return g * wins * (share if wins.sum() > 1 else 1)

    def of_two(g, a, b):
        return g * np.where(a == b, share, a > b), g * np.where(a == b, share, b > a)

    assert check(np.max, (np.array([3.0, 1, 3]),), backward=of_one).status == status
    assert check(np.maximum, (X, X.clip(0)), backward=of_two).status == status


@pytest.mark.parametrize("entries", [slice(4, 5), slice(16, None)], ids=["one", "a loop's tail"])
def test_entries_that_are_wrong_by_their_place_in_a_function_of_two_inputs(entries):
    def backward(g, a, b):
        da = g * b
        da[entries] *= a.size != 21
        return da, g * a

    inputs = np.linspace(1, 2, 21), np.linspace(-4, -3, 21)
    assert check(np.multiply, inputs, backward=backward).failures[0].index[0] in range(21)[entries]


def test_a_small_entry_of_a_wrong_formula_in_bfloat16():
    weights = np.array([1.5, -2, 0.05, 1, -1])
    wrong = np.where(abs(weights) < 0.1, 0, weights)
    report = check(
        lambda x: np.sum(weights * x), (X,), backward=lambda g, x: g * wrong, dtype="bfloat16"
    )
    assert [each.index for each in report.failures] == [(2,)]


@pytest.mark.parametrize(("factor", "status"), [(0, "fail"), (1, "pass"), (2, "fail")])
def test_a_sum_and_a_sort_whose_bfloat16_kernel_alone_is_scaled(factor, status):
    def scaled(g, x):
        return g if x.itemsize == 8 else (factor * g).astype(x.dtype)

    def unsorted(g, x):
        return scaled(g, x)[np.argsort(np.argsort(x.astype(float)))]

    x = np.random.default_rng(1).permutation(np.linspace(1, 2, 32))
    for forward, backward in [
        (lambda x: x.astype(float).sum(), lambda g, x: scaled(g, x) * np.ones_like(x)),
        (lambda x: x[np.argsort(x.astype(float))], unsorted),
    ]:
        assert check(forward, (x,), backward=backward, dtype="bfloat16").status == status


@pytest.mark.parametrize("count", [224, 225, 1001])
def test_gelu_passes_strict_on_any_grid(count):
    assert numbact.gradcheck(numbact.gelu, (np.linspace(-1, 1, count),), strict=True)


@pytest.mark.parametrize("power", [1.25, 1.5, 2.5])
def test_a_fractional_power_at_0(power):
    assert numbact.gradcheck(
        lambda x: x**power, (X + 2,), backward=lambda g, x: g * power * x ** (power - 1)
    )


def from_integer(x):
    return x.astype(float) - np.round(x)


def sinc_backward(g, x):
    x = x.astype(float)
    return g * np.where(abs(x) < 1e-4, -(np.pi**2) * x / 3, (np.cos(np.pi * x) - np.sinc(x)) / x)


WEIGHTS = np.float32([0, 1, 1.03, 1.7])
FLOAT32_ONLY = {
    "poles": (
        lambda x: np.log(abs(from_integer(x))) + 3 * x.astype(float),
        lambda g, x: g * (1 / from_integer(x) + 3),
        [[0.35, 0.7, 1.3]],
    ),
    "oscillation": (np.sinc, sinc_backward, [X]),
    "a kink close by": (
        lambda x: np.sort(x) @ WEIGHTS,
        lambda g, x: g * WEIGHTS[np.argsort(np.argsort(x))],
        [[-4.146, -4.8, -4.151, 7.5]],
    ),
    "a gradient of 0": (
        lambda x, shift: x + shift - np.mean(x + shift),
        lambda g, x, shift: (g - g.mean(), np.zeros(1)),
        [X, [0.5]],
    ),
}


@pytest.mark.parametrize("name", FLOAT32_ONLY)
def test_right_code_that_has_only_float32(name):
    forward, backward, inputs = FLOAT32_ONLY[name]
    inputs = tuple(map(np.float32, inputs))
    assert numbact.gradcheck(in_float32(forward), inputs, backward=in_float32(backward))


@dataclass
class Parameters:
    w: np.ndarray

    def __getitem__(self, name):
        return getattr(self, name)


@pytest.mark.parametrize(
    ("kind", "is_claimed", "status"),
    [
        (dict, True, "fail"),
        (Parameters, True, "fail"),
        (UserDict, True, "inconclusive"),
        *((kind, False, "pass") for kind in (dict, Parameters, UserDict)),
    ],
)
def test_floats_in_a_container_are_checked_or_named(kind, is_claimed, status):
    def backward(g, p, data):
        return kind(w=0 * X) if is_claimed else None, g * p["w"] ** 2

    report = check(lambda p, data: np.sum(p["w"] ** 2 * data), (kind(w=X), X), backward=backward)
    notes = [(each.kind, each.input) for each in report.notes]
    assert (report.status, notes) == (status, [("unchecked", 0)] * (status != "fail"))


@pytest.mark.parametrize("function", [numbact.swiglu, numbact.reglu])
def test_zero_times_infinity_is_no_fault_of_a_product(function):
    assert numbact.gradcheck(function, (X, np.arange(5.0)), strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_a_narrow_kernel_that_is_wrong_at_one_value_alone(dtype):
    def backward(g, x):
        return 2 * g * x * ((x != 1) | (x.itemsize == 8))

    x = np.array([3.0, 1, -2])
    report = check(lambda x: np.sum(x.astype(float) ** 2), (x,), backward=backward, dtype=dtype)
    assert [each.index for each in report.failures] == [(1,)]


@pytest.mark.parametrize("small", [0, 1e-3, 1])
def test_a_wrong_tie_beside_a_right_and_larger_one(small):
    def backward(g, x):
        wins = x == x.max(1, keepdims=True)
        return g[:, None] * wins / [[1], [wins[1].sum()]]

    x = np.array([[small, small], [100.0, 100]])
    assert check(lambda x: x.max(1), (x,), backward=backward).failures[0].index == (0, 0)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_a_tie_that_is_counted_twice_in_one_dtype(dtype):
    def backward(g, x):
        wins = x == x.max()
        return g * wins / (wins.sum() if x.itemsize == 8 else 1)

    assert check(np.max, (np.array([1.0, 1, 0]),), backward=backward, dtype=dtype).status == "fail"


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("factor", "status"), [(1, "pass"), (-1, "fail"), (2, "fail")])
def test_a_sort_with_many_equal_entries(factor, status, seed):
    def backward(g, x):
        dx = g[np.argsort(np.argsort(x, kind="stable"))]
        return dx * np.where(abs(x) < 0.5, factor, 1)

    x = np.array([1.0, 0, 0, 0, 2, 0, 0])
    assert check(np.sort, (x,), backward=backward, seed=seed).status == status


def test_an_entry_that_is_wrongly_0_does_not_count_as_checked():
    def backward(g, a, b):
        return g * np.where(a == np.float32(1e-4), 0, a) / np.hypot(a, b), g * b / np.hypot(a, b)

    report = check(np.hypot, (np.float32([1e-4, 1]), np.float32([0.7, 1])), backward=backward)
    assert report.failures or report.unresolved_entries == 1


def test_a_sine_far_out_gets_no_note():
    report = numbact.gradcheck(np.sin, (X,), backward=lambda g, x: g * np.cos(x), dtype="bfloat16")
    assert "precision" not in [note.kind for note in report.notes]


@pytest.mark.parametrize(("factor", "status"), [(1, "pass"), (2, "fail")])
def test_a_median_among_equal_entries(factor, status):
    def backward(g, x):
        return factor * g * (np.arange(7) == np.argsort(x, kind="stable")[3])

    x = np.array([1.0, 0, 0, -1, 0, 0, 0])
    assert check(np.median, (x,), backward=backward).status == status
