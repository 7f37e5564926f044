"""Users' own activations."""

import math
import pickle

import numba
import numpy as np
import pytest

import numbact
from numbact.codegen import compiler
from numbact.maths import exp, log1p
from tests.helpers import assert_all, assert_same_bits, each_dtype, normal, run_python


def snake(x, a=1.0):
    return x + math.sin(a * x) ** 2 / a


def snake_slope(t, a=1.0):
    return 1 + math.sin(2 * a * t)


@pytest.fixture(scope="module")
def snakes():
    return numbact.activation(
        snake, snake_slope, second=lambda x, a=1.0: 2 * a * math.cos(2 * a * x)
    )


@pytest.fixture(scope="module")
def ramps():
    return numbact.activation(lambda x: x if x > 1 else 1, lambda x: x > 1, kinks={1: 0})


@each_dtype
def test_every_dtype_layout_and_size(snakes, dtype):
    forward, backward = snakes
    x, a = normal((700, 100), dtype), np.linspace(1, 2, 100, dtype=np.float32)
    wide = x.astype(np.float64)
    tolerance = {8: 1e-14, 4: 1e-5, 2: 1e-2}[x.itemsize]
    for got, expected in [
        (forward(x), wide + np.sin(wide) ** 2),
        (forward(x.T[::2], 2), (wide + np.sin(2 * wide) ** 2 / 2).T[::2]),
        (backward(3, x, a=a), 3 + 3 * np.sin(2 * a * wide)),
    ]:
        assert got.dtype == dtype
        np.testing.assert_allclose(got.astype(np.float64), expected, tolerance, 2 * tolerance)


def test_nan_is_kept_and_any_kind_of_number_may_be_returned(ramps):
    x = np.float32([0, 2, np.nan])
    assert_all(ramps[0](x), [1, 2, np.nan])
    assert_all(ramps[1](5, x, out=x), [0, 5, np.nan])


def test_the_tape_goes_as_far_as_the_definition_does(snakes, ramps):
    first = numbact.grad(snakes[0])
    assert first(0.3, 2.0) == snake_slope(0.3, 2.0)
    assert numbact.grad(first)(0.3) == 2 * math.cos(0.6)
    with pytest.raises(TypeError, match="snake has no third derivative"):
        numbact.grad(numbact.grad(first))(0.3)
    with pytest.raises(TypeError, match=r"has no second derivative: .* second="):
        numbact.grad(numbact.grad(ramps[0]))(2.0)
    softplus, _ = numbact.activation(
        lambda x: log1p(exp(x)),
        lambda x: numbact.sigmoid(x),
        second=lambda x: numbact.sigmoid_backward(1, x),
    )
    third = [numbact.grad(numbact.grad(numbact.grad(f)))(0.3) for f in (softplus, numbact.softplus)]
    assert third[0] == pytest.approx(third[1], 1e-14)


def test_gradcheck(snakes, ramps):
    x = normal(20, np.float64)
    assert numbact.gradcheck(snakes[0], x, order=2)
    assert numbact.gradcheck(ramps[0], x, dtype="bfloat16", strict=True)
    wrong, _ = numbact.activation(lambda x: abs(x), lambda x: 1 if x >= 0 else -1, kinks={0: 0})
    report = numbact.gradcheck(wrong, x, raise_exception=False)
    assert [failure.kind for failure in report.failures] == ["convention"]
    unsaid, _ = numbact.activation(lambda x: abs(x), lambda x: 1 if x >= 0 else -1, kinks=[0])
    assert numbact.gradcheck(unsaid, x)


def test_inside_njit(snakes):
    forward, backward = snakes
    both = numba.njit(lambda x: (forward(x, a=2.0), backward(1, x[0])))
    x = normal(50, np.float32)
    y, dx = both(x)
    assert_same_bits(y, forward(x, 2))
    assert dx == backward(1, x[0])


def test_a_pickle_is_the_same_function_here_and_works_elsewhere(ramps):
    assert pickle.loads(pickle.dumps(ramps)) == ramps
    code = f"""
        import pickle
        first, again = (pickle.loads({pickle.dumps(ramps[1])!r}) for _ in range(2))
        print(first is again, first(3, [0, 2]))
    """
    assert run_python(code) == "True [0. 3.]"


SCALE = 2


def test_globals_are_those_of_the_moment_of_definition(monkeypatch):
    scaled, _ = numbact.activation(lambda x: SCALE * x, lambda x: SCALE)
    monkeypatch.setitem(globals(), "SCALE", 3)
    rescaled, _ = numbact.activation(lambda x: SCALE * x, lambda x: SCALE)
    assert (scaled(np.float32(1)), rescaled(np.float32(1))) == (2, 3)


@pytest.mark.slow
def test_an_edited_file_is_never_served_old_code(tmp_path):
    source = "import numbact\nf, df = numbact.activation(lambda x: {} * x, lambda x: 2.0)\n"
    code = f"""
        from numbact.cli.main import main
        import contextlib, io
        with contextlib.redirect_stdout(io.StringIO()):
            status = main(["gradcheck", r"{tmp_path / "own.py"}:f"])
        print(status)
    """
    for factor, status in (("2.0", "0"), ("3.00", "1")):
        (tmp_path / "own.py").write_text(source.format(factor))
        assert run_python(code) == status


def uses_a_set(x):
    y = x + 1
    return y * {y}


def calls_python(x):
    y = x + 1
    return snake(y)


def has_a_typo(x):
    y = x + 1
    return y * ex(y)  # noqa: F821


@pytest.mark.parametrize("function", [uses_a_set, calls_python, has_a_typo])
def test_an_error_points_at_the_users_line(function):
    with pytest.raises(TypeError, match=r"^slope does not compile") as caught:
        numbact.activation(lambda x: x, function)
    lines = str(caught.value).splitlines()
    assert lines[1] == f'  File "{__file__}", line {function.__code__.co_firstlineno + 2}'
    assert (len(lines), lines[2].split()[0]) == (3, "return")


@pytest.mark.parametrize(
    ("value", "slope", "message"),
    [
        (np.sin, snake, "value must be a Python function"),
        (snake, lambda x: x, "slope must take the parameters of value"),
        (lambda x, *, a: x, snake, "value must take x and then named parameters"),
        (lambda x, out=1: x, snake, "value must not call a parameter 'out'"),
        (lambda x, a="b": x, snake, "value's a must default to a number"),
        (lambda x: None, lambda x: x, "value must return a real number"),
    ],
)
def test_bad_definitions(value, slope, message):
    with pytest.raises(TypeError, match=f"^{message}"):
        numbact.activation(value, slope)


def test_bad_calls(snakes):
    with pytest.raises(TypeError, match=r"^snake: .*'b'"):
        snakes[0](1.0, b=2)
    with pytest.raises(ValueError, match=r"^a must be a number other than NaN"):
        snakes[0](1.0, np.nan)


def test_a_definition_of_numbacts_maths_is_vectorised():
    before = set(compiler.KERNELS)
    numbact.activation(lambda x: log1p(exp(x)), lambda x: exp(x))[0](np.ones(9, np.float32))
    (loop,) = [name for name in set(compiler.KERNELS) - before if name.startswith("custom")]
    assert "llvm.fma.v" in compiler.KERNELS[loop].inspect_llvm()


def test_an_exception_gives_nan_and_spoils_nothing_else():
    inner, _ = numbact.activation(lambda x: numbact.softshrink(9.0, x), lambda x: -1)
    assert_all(inner(np.resize([1.0, -1, 2], 300)), np.resize([8, np.nan, 7], 300))


def test_numbacts_functions_serve_as_they_are():
    forward, backward = numbact.activation(numbact.softplus, numbact.sigmoid)
    assert (forward(0.3), backward(1, 0.3)) == (numbact.softplus(0.3), numbact.sigmoid(0.3))
    assert pickle.loads(pickle.dumps(forward)) is forward


def test_an_array_that_it_uses_is_frozen_too():
    table = np.array([2.0])
    scaled, _ = numbact.activation(lambda x: table[0] * x, lambda x: table[0])
    table[0] = 3
    assert scaled(1.0) == 2


def test_a_library_call_that_cannot_be_vectorised_compiles_in_silence():
    code = """
        import math
        f, _ = numbact.activation(lambda x: math.lgamma(x), lambda x: x)
        print(f(np.full(100, 2, np.float32)).max())
    """
    assert run_python(code) == "0.0"
