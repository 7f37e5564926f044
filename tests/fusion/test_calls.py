"""What a fused function takes and gives, and what it refuses."""

import math
import pickle
import tracemalloc

import numpy as np
import pytest

import numbact
from devtools.row_reference import wider_than
from numbact import fuse
from numbact.codegen.compiler import KERNELS
from tests.helpers import assert_same_bits, each_dtype, normal, run_python

X = normal((3, 4), np.float32)


@fuse
def scaled(x, scale=2.0, *, mode="plain", shift=None, negate=False):
    y = numbact.gelu(x, "tanh") * scale if mode == "gelu" else x * scale
    return (-y if negate else y) + (0 if shift is None else shift)


def assert_as_unfused(function, *arguments, run=lambda f: f, **keywords):
    got, expected = run(fuse(function))(*arguments, **keywords), function(*arguments, **keywords)
    assert isinstance(got, tuple) == isinstance(expected, tuple)
    for a, b in zip(*((y if isinstance(y, tuple) else (y,)) for y in (got, expected)), strict=True):
        np.testing.assert_array_equal(np.asarray(a), np.asarray(b), strict=True)


def test_arguments_by_position_and_keyword_and_selectors():
    calls = [{}, {"scale": 3}, {"shift": X, "scale": 0.5}, {"negate": True}, {"negate": False}]
    calls += [{"mode": "".join(["ge", "lu"])}, {"mode": "plain"}, {"scale": np.float64(2)}]
    for keywords in calls * 2:
        assert_same_bits(scaled(x=X, **keywords), scaled.__wrapped__(X, **keywords))
    assert_as_unfused(lambda *v, **named: v[0] - v[1] * named["z"], X, 2, z=X[0])
    assert (scaled.__name__, scaled([1, 2]).tolist(), type(scaled(1))) == (
        "scaled", [2, 4], np.float64
    )  # fmt: skip
    with pytest.raises(TypeError, match="scaled: missing a required argument: 'x'"):
        scaled()


def test_other_values_and_sizes_compile_nothing():
    f = fuse(lambda x, w, lambd=0.5: (numbact.softshrink(x * w, lambd) / x.shape[0]).sum(axis=1))
    f(normal((5, 300), np.float32), normal(300, np.float32))
    before = {*KERNELS}
    for rows, columns, lambd in [(7, 200, 0.1), (900, 1000, 2.0), (1, 128, 0.0)]:
        x, w = normal((rows, columns), np.float32), normal(columns, np.float32, 1)
        np.testing.assert_allclose(f(x, w, lambd), f.__wrapped__(x, w, lambd), 1e-4, 1e-3)
    assert [name for name in KERNELS.keys() - before if name.startswith("fused")] == []


def test_one_plan_serves_every_length_and_each_result_keeps_its_shape():
    f = fuse(lambda x, a, b: (numbact.softshrink(x, a) + b, a * b, x))
    for length in (9, 2, 1000, 1, 0):
        x = normal(length, np.float32)
        y, product, copy = f(x, 0.5, np.float32(3))
        assert_same_bits(y, numbact.softshrink(x, 0.5) + 3)
        assert (product, type(product), np.shares_memory(copy, x)) == (1.5, np.float32, False)


def test_an_outside_number_is_fixed_and_an_integer_can_be_an_axis():
    factor = 2
    f = fuse(lambda x, axis: (factor * x).sum(axis) * axis)
    f(X, 1)
    factor = 3
    np.testing.assert_allclose(f(X, 1), 2 * X.sum(1), 1e-6)
    np.testing.assert_allclose(f(X, -2), -6 * X.sum(0), 1e-6)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int32, ">i8", np.uint64])
def test_integers_and_booleans(dtype, target_of):
    n = np.array([0, 1, 200, 7]).astype(dtype)

    def f(n, x, k):
        whole = n * n + k, np.maximum(n, 1 - 2 * (n > 0)), np.clip(n, k, 9), abs(n) & n, ~n, n**2
        return *whole, n * x, n / 3, n == k, n > -1, (n > 1).sum(), n.sum(), n.mean(), np.sign(x)

    assert_as_unfused(f, n, X, 3, run=target_of)


def test_a_python_integer_must_fit():
    f = fuse(lambda n, k: n + k)
    assert f(np.ones(2, np.uint8), 254).tolist() == [255, 255]
    with pytest.raises(ValueError, match="from 0 to 255; got 300"):
        f(np.ones(2, np.uint8), 300)


@pytest.mark.parametrize("dtype", [np.float16, numbact.bfloat16])
def test_astype_rounds_and_a_number_is_compared_as_numpy_does(dtype, target_of):
    x = np.array([0.1, 1 + 2**-11 + 2**-40, 1 + 2**-8, 7e4, -1e-7, np.nan])
    with np.errstate(over="ignore"):
        assert_as_unfused(
            lambda x: (x.astype(dtype).astype(np.float32) + 1, x.astype(dtype) == 0.1),
            x,
            run=target_of,
        )


def test_other_functions_inside(target_of):
    cube, cube_backward = numbact.activation(
        lambda x, a=1.0: a * x**3, lambda x, a=1.0: 3 * a * x * x
    )

    def f(x, w, r):
        y = scaled(x, r, mode="gelu")
        alias = y
        y += np.clip(x, -1, r)
        da, db = numbact.reglu_backward(r, x, y)
        return alias, cube(da, 2.0) + cube_backward(db, x), numbact.prelu(x, w, 0), np.ones_like(x)

    assert_as_unfused(f, X, X[:, 0], 0.5, run=target_of)
    assert_as_unfused(
        lambda g, x, w: numbact.prelu_backward(g, x, w, 0), X.round(), X.round(), X[:, 0]
    )
    assert_as_unfused(lambda x: (x,), X)


def test_an_update_in_place_keeps_its_shape():
    @fuse
    def f(x, step):
        y = 2 * x
        y += step
        return y

    assert_same_bits(f(X, X[0]), 2 * X + X[0])
    with pytest.raises(ValueError, match=r"`x \+= y` must broadcast to x's shape"):
        f(X[:1], X)
    with pytest.raises(ValueError, match="must broadcast to x's 1 axes; got 2"):
        f(X[0], X[:1])


def test_a_parameter_may_not_enlarge_x():
    with pytest.raises(ValueError, match=r"^negative_slope must broadcast to x's shape"):
        fuse(lambda x, slope: numbact.leaky_relu(x, slope).mean())(X[:, :1], X[0])


def test_clip_broadcasts_all_its_operands():
    def f(x, low):
        return np.clip(x, low, None) + np.clip(0.0, low, low + 1)

    assert_as_unfused(f, X[:, :1], X[0])
    got, expected = (numbact.elementwise_grad(own, (0, 1))(X[:, :1], X[0]) for own in (fuse(f), f))
    for a, b in zip(got, expected, strict=True):
        assert_same_bits(a, b)


@pytest.mark.parametrize("number", [0.25, 256, np.nan, 0.0])
def test_a_constant_is_true_unless_it_is_0(number):
    assert_as_unfused(
        lambda x: (np.where(number, x, 0), np.logical_and(number, x), np.full_like(x > 0, number)),
        X,
    )


def test_an_inner_fused_function_gives_fresh_arrays():
    twice, scaled = fuse(lambda x: (x, x)), fuse(lambda x, scale: x * scale)

    def f(x, rate):
        first, second = twice(x)
        first += 1
        return first * second, x * scaled(rate, 2.0)

    assert_as_unfused(f, X.astype(np.float32), 0.1)


def test_layout_and_empty_sums():
    assert scaled(np.asfortranarray(X), X[0]).flags.f_contiguous
    total, mean = fuse(lambda x, w: ((x * w).sum(0) + 1, x.mean()))(X[:0], X[0])
    assert (total.tolist(), np.isnan(mean)) == ([1] * 4, True)
    with pytest.raises(
        ValueError, match=r"broadcast against each other; got x \(3, 4\), scale \(3,"
    ):
        scaled(X, X[:, 0])


@each_dtype
@pytest.mark.parametrize("shape", [(300, 1030), (2, 70_000), (40_000, 3), (5, 60, 7, 33)], ids=str)
def test_sums_are_accurate_whatever_the_threads(shape, dtype):
    x = (normal(shape, np.float64) / 64).astype(dtype)
    axes = None, 0, -1, (0, -1)
    f = fuse(lambda x: tuple(x.sum(axis) for axis in axes))
    results, eps = f(x), {2: 2**-7, 4: 2**-23, 8: 2**-52}[x.itemsize]
    for got, axis in zip(results, axes, strict=True):
        exact, size = (each.astype(np.float64).astype(wider_than(dtype)) for each in (x, got))
        assert np.all(
            abs(size - exact.sum(axis)) <= eps * abs(exact).sum(axis) + 1e-7 * (eps > 1e-3)
        )
    numbact.set_num_threads(1)
    for got, expected in zip(f(x), results, strict=True):
        assert_same_bits(got, expected)


def test_parameters_keep_their_rules():
    f = fuse(lambda x, low, high: numbact.hardtanh(x, low, high) + numbact.softshrink(x, high - 1))
    assert np.isfinite(f(X, 0.0, 1.0)).all()
    assert np.isnan(f(X, 0.0, 0.5)).all()
    for low in 2.0, np.array([0, 0, 2, 0]):
        with pytest.raises(ValueError, match="min_val must be at most max_val"):
            f(X, low, 1.0)
    with pytest.raises(ValueError, match="lambd must be finite and at least 0; got -1"):
        fuse(lambda x: numbact.softshrink(x, -1))(X)


REFUSED = {
    "a matrix product": lambda x: x @ x,
    "indexing": lambda x: x[0],
    "an `if`": lambda x: x if x > 0 else -x,
    "divide of a sum": lambda x: x / x.sum(),
    "log of a sum": lambda x: np.log(x.sum()),
    "add of a sum": lambda x: x.sum() + x.mean(),
    "the reciprocal of a sum": lambda x: 1 / x.sum(),
    "an array from outside its arguments: pass it": lambda x: X * x,
    "softmax": lambda x: numbact.softmax(x),
    "glu": lambda x: numbact.glu(x),
    "relu with out=": lambda x: numbact.relu(x, out=x),
    "np.cumsum": lambda x: np.cumsum(x),
    "ndarray.T": lambda x: x.T,
    "ndarray.max": lambda x: x.max(),
    "signbit": lambda x: np.signbit(x),
    "astype from float32 to int64": lambda x: x.astype(int),
    "float()": lambda x: math.exp(x),
    "an update in place of an argument": lambda x: x.__iadd__(1),
    "a complex": lambda x: x * 1j,
}


@pytest.mark.parametrize("operation", REFUSED)
def test_a_refusal_names_the_operation_and_the_line(operation):
    function = REFUSED[operation]
    with pytest.raises(TypeError) as caught:
        fuse(function)(X)
    assert f"fuse cannot take {operation}" in str(caught.value)
    assert f'test_calls.py", line {function.__code__.co_firstlineno}' in str(caught.value)


def test_limits_and_bad_results():
    def long(x):
        for _ in range(10**9):
            x = x + 1

    before, leaked = len(KERNELS), []
    with pytest.raises(TypeError, match="more than 2,000 operations"):
        fuse(long)(X)
    with pytest.raises(TypeError, match="at most 48 arguments and results"):
        fuse(lambda *v: sum(v))(*[X] * 48)
    with pytest.raises(TypeError, match="must return an array or a plain tuple"):
        fuse(leaked.append)(X)
    with pytest.raises(TypeError, match="a traced value of another call"):
        fuse(lambda x: x + leaked[0])(X)
    assert len(KERNELS) == before


def test_a_call_allocates_only_its_results():
    x, w = normal((500, 2000), np.float32), normal(2000, np.float64)
    f = fuse(lambda x, w: (numbact.gelu(x * w) + np.exp(x), (x * w).sum()))
    f(x[::-1], w)
    tracemalloc.start()
    y, _ = f(x[::-1], w)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert y.nbytes <= peak < y.nbytes + 10_000


def test_pickles():
    assert pickle.loads(pickle.dumps(scaled)) is scaled
    offset = 3
    sent = pickle.dumps(fuse(lambda x: scaled(x) + offset))
    assert pickle.loads(sent) is pickle.loads(sent)
    assert pickle.loads(sent)(1.0) == 5


@pytest.mark.slow
def test_a_second_process_compiles_nothing_and_an_edit_is_seen(tmp_path):
    code = """
        f = numbact.fuse(lambda x: (numbact.relu(x) * {}).sum())
        print(*numbact.value_and_grad(f)(np.ones(2)))
    """

    def run(factor):
        printed = run_python(code.format(factor), NUMBACT_CACHE_DIR=tmp_path)
        return printed, {each: each.stat().st_mtime_ns for each in tmp_path.rglob("fused*")}

    printed, files = run(2)
    assert (printed, len(files)) == ("4.0 [2. 2.]", 1)
    assert run(2) == (printed, files)
    assert run(3)[0] == "6.0 [3. 3.]"


def test_large_integers_are_exact_or_refused():
    times = np.array([2**53, 2**53 + 1, 2**63 - 1])
    assert_as_unfused(lambda t, n: (t == n, t - n, t > 2**53, t < 2**64, t > 0.5), times, 2**53)
    assert_as_unfused(lambda t, start: t - start, times, np.int64(2**53 + 1))
    with pytest.raises(ValueError, match=r"pass np\.int64 or float"):
        fuse(lambda t, start: t - start)(times, 2**53 + 1)
    with pytest.raises(TypeError, match="uint64 with signed"):
        fuse(lambda a, b: a == b)(times, times.astype(np.uint64))


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="NumPy refuses it")
def test_an_integer_bound_out_of_range_is_ignored():
    assert_as_unfused(lambda n: np.clip(n, -1, 256), np.arange(4, dtype=np.uint8))


def test_a_function_without_a_signature():
    class Opaque:
        @property
        def __signature__(self):
            raise ValueError("no signature found")

        def __call__(self, x, scale):
            return x * scale

    assert fuse(Opaque())(np.array([1.0, 2.0]), scale=3.0).tolist() == [3, 6]


def test_comparisons_of_numbers_give_pythons_booleans():
    assert_as_unfused(lambda x, a: (x * ((a > 0) + (a > 1)), x * (1 - (a > 0) * a)), X, 2.0)
    assert_as_unfused(lambda x, a: np.where((a > 0) & (a < 1), x, -x), X, 2.0)


@pytest.mark.parametrize("other", [np.exp, np.dtype("f4"), np.str_("a"), X.view(np.matrix)])
def test_other_arguments_are_refused(other):
    with pytest.raises(TypeError, match="scale must be an array, a number, a plain string"):
        scaled(X, other)
