"""The tape, the transforms and `primitive`, as a user meets them."""

import copy
import math
import pickle
import weakref
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy
from scipy.optimize import minimize

import numbact
from numbact import Tape, grad, primitive


def test_sources_may_be_unused_repeated_intermediate_or_a_tree():
    with Tape() as tape:
        x, unused = tape.watch([1, 2]), tape.watch({"a": np.ones(3, np.float32)})
        square = x * x
    gradients = tape.gradient(3 * square.sum(), [x, x, square, unused])
    assert [each.tolist() for each in gradients[:3]] == [[6, 12], [6, 12], [3, 3]]
    np.testing.assert_array_equal(gradients[3]["a"], np.zeros(3, np.float32), strict=True)


def test_gradients_are_writable_and_share_no_memory():
    seed, identity = np.ones(3), primitive(lambda a: a * 1, lambda g, a: a)
    with Tape() as tape:
        a, b, c = (tape.watch(np.ones(3)) for _ in range(3))
        y = 2 * (a + b) + identity(c)
    arrays = [*tape.gradient(y, [a, b, c], seed), seed, c.value]
    assert all(array.flags.writeable for array in arrays)
    assert not any(np.shares_memory(p, q) for i, p in enumerate(arrays) for q in arrays[:i])


def test_misuse_is_an_error_that_does_not_spend_the_tape():
    tape = Tape()
    with pytest.raises(RuntimeError, match="entered first"):
        tape.watch(1.0)
    with tape:
        x = tape.watch(np.ones(2))
        with pytest.raises(TypeError, match="must hold float32"):
            tape.watch(1j)
    for error, message, action in [
        (RuntimeError, "inside the tape's with block", lambda: tape.watch(1.0)),
        (RuntimeError, "entered once", tape.__enter__),
        (ValueError, "must be a scalar", lambda: tape.gradient(x, x)),
        (ValueError, "broadcast to y's shape", lambda: tape.gradient(x, x, np.ones(3))),
        (ValueError, "what this tape's watch returned", lambda: tape.gradient(x[0], [x.value])),
    ]:
        with pytest.raises(error, match=message):
            action()
    assert tape.gradient(x, x, 2).tolist() == [2, 2]
    with pytest.raises(RuntimeError, match="works once"):
        tape.gradient(x, x, 2)


def add_into_plain(x):
    plain = np.ones(2)
    plain += x


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (np.asarray, "drop"),
        (lambda x: np.array([x[0], x[1]]), "drop"),
        (lambda x: float(x[0]), "drop"),
        (lambda x: math.exp(x[0]), "drop"),
        (lambda x: numbact.relu([x[0]]), "drop"),
        (pickle.dumps, "drop"),
        (np.unique, "unique"),
        (scipy.special.j0, "j0"),
        (np.subtract.reduce, r"subtract\.reduce"),
        (lambda x: x.tolist(), "tolist"),
        (lambda x: np.pad(x, 1, "mean"), "pad with mode="),
        (lambda x: np.r_[x, 1], r"np\.hstack"),
        (lambda x: scipy.linalg.norm(x), r"np\.linalg"),
        (lambda x: scipy.stats.norm.logpdf(x), "formula"),
        (lambda x: scipy.sparse.eye_array(2) @ x, "primitive"),
        (lambda x: x * 1j, "multiply"),
        (lambda x: x[x], "index"),
        (lambda x: np.exp(x, out=np.ones(2)), "exp with out="),
        (lambda x: numbact.relu(x, out=np.ones(2)), "relu with out="),
        (lambda x: numbact.relu(np.ones(2), out=x), "relu with out="),
        (add_into_plain, "add with out="),
    ],
)
def test_no_gradient_is_dropped_silently(action, message):
    with Tape() as tape, pytest.raises((TypeError, AttributeError), match=message):
        action(tape.watch(np.ones(2)))


def test_values_of_a_finished_tape_are_plain():
    with Tape() as tape:
        x = tape.watch(np.array([2.0, -1]))
        y = copy.deepcopy(x).sum()
    assert tape.gradient(y, x).tolist() == [1, 1]
    assert (float(y), f"{y:.1f}", x.tolist(), np.sort(x).tolist()) == (1, "1.0", [2, -1], [-1, 2])
    assert {type(each) for each in (x + 1, numbact.relu(x), np.asarray(x))} == {np.ndarray}
    assert grad(lambda a: a * y)(5.0) == 1


def test_argument_trees_and_argnums():
    Pair = namedtuple("Pair", "a b")

    def f(scale, tree, *, shift):
        return scale * tree["pair"].a.sum() * tree["list"][0] + shift

    tree = {"pair": Pair(np.ones(2), 1.0), "list": [3]}
    value, (by_tree, by_scale) = numbact.value_and_grad(f, (-1, 0))(2, tree, shift=1)
    assert (value, by_scale, by_tree["list"], by_tree["pair"].b) == (13, 6, [4], 0)
    assert by_tree["pair"].a.tolist() == [6, 6]
    for argnums in (2, (0, -2)):
        with pytest.raises(ValueError, match=r"^argnums"):
            grad(f, argnums)(2, tree, shift=1)
    with pytest.raises(ValueError, match="must return a scalar"):
        grad(np.exp)(np.ones(2))


def test_scipy_minimises_with_value_and_grad():
    def rosenbrock(x):
        return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    found = minimize(numbact.value_and_grad(rosenbrock), np.zeros(5), jac=True, tol=1e-10)
    np.testing.assert_allclose(found.x, 1, rtol=1e-7)


def test_a_pullback_can_be_called_again_and_differentiated():
    y, pullback = numbact.vjp(lambda a, b: np.exp(a * b), np.zeros(2), 3.0)
    y[:] = 7
    for seed in (1, 2):
        da, db = pullback(np.full(2, seed))
        assert (da.tolist(), db) == ([3 * seed] * 2, 0)
    assert grad(lambda seed: pullback(seed)[0].sum())(1.0) == 6


def test_nested_calls_do_not_confuse_their_variables():
    assert grad(lambda x: x * grad(lambda y: x + y)(1.0))(1.0) == 1
    assert grad(lambda x: x * grad(lambda y: x * y)(x))(3.0) == 6
    assert grad(lambda x: grad(lambda y: x)(x))(3.0) == 0
    assert grad(lambda x: numbact.value_and_grad(lambda y: x * y)(x)[0])(3.0) == 6


def test_nested_tapes():
    with Tape() as outer:
        x = outer.watch(2.0)
        with Tape() as inner:
            same = inner.watch(x)
            y = same**3
            with pytest.raises(ValueError, match="entered after"):
                outer.watch(same)
            with pytest.raises(ValueError, match="still open"):
                outer.gradient(y, x)
        slope = inner.gradient(y, same)
    assert outer.gradient(slope + y, x) == 12 + 12


@pytest.mark.slow
def test_a_long_chain_needs_no_recursion():
    def chain(x):
        for _ in range(100_000):
            x = x + 1
        return x

    assert numbact.value_and_grad(chain)(0.0) == (100_000, 1)
    assert numbact.vjp(chain, 0.0)[0] == 100_000  # and neither does dropping it


def test_intermediates_are_freed_during_the_sweep():
    references, alive = [], []

    def look(g, x):
        alive.extend(reference() is not None for reference in references)
        return g

    with Tape() as tape:
        x = tape.watch(np.zeros(3))
        y = primitive(np.copy, look)(x)
        for _ in range(5):
            y = np.sin(y)
            references.append(weakref.ref(y.value))
        y = y.sum()
    tape.gradient(y, x)
    assert alive == [False] * 5


def test_tapes_survive_exceptions():
    leaked = []

    def fail(x):
        leaked.append(x)
        raise KeyError

    with Tape() as tape:
        x = tape.watch(3.0)
        with pytest.raises(KeyError):
            grad(fail)(x)
        y = leaked[0] * x
    assert tape.gradient(y, x) == 6


def test_threads_have_their_own_tapes():
    def work(x):
        return {grad(grad(lambda a: a * a * a))(x) for _ in range(300)}

    with ThreadPoolExecutor(4) as executor:
        assert list(executor.map(work, range(8))) == [{6 * x} for x in range(8)]


def test_a_primitive_with_several_inputs_keywords_and_higher_orders():
    scaled = primitive(
        lambda a, b, *, power: a**power * b,
        lambda g, a, b, *, power: (g * power * a ** (power - 1) * b, g * a**power),
    )
    da, db = numbact.elementwise_grad(scaled, (0, 1))(np.array([1.0, 2]), 5.0, power=3)
    assert (da.tolist(), db, scaled(2, 1, power=3)) == ([15, 60], 9, 8)
    assert grad(grad(scaled))(2.0, 1.0, power=3) == 12


@pytest.mark.parametrize(
    ("backward", "error", "message"),
    [
        (lambda g, a, b: g, ValueError, "a tuple of 2"),
        (lambda g, a, b: None, ValueError, "a tuple of 2"),
        (lambda g, a, b: (g[:1], None), ValueError, r"shape, \(2,\); got \(1,\)"),
        (lambda g, a, b: ("text", None), TypeError, "backward of add must hold"),
    ],
)
def test_a_faulty_backward_is_named(backward, error, message):
    with pytest.raises(error, match=message):
        numbact.elementwise_grad(primitive(np.add, backward))(np.ones(2), 1.0)


def test_an_overflowed_exponential_that_nothing_depends_on_is_no_nan():
    with np.errstate(over="ignore"):
        assert numbact.grad(lambda x: 1 / (1 + np.exp(-x)))(-800.0) == 0
        assert numbact.grad(lambda x: np.where(x > 0, x, np.expm1(x)))(800.0) == 1


def test_softsigns_higher_derivatives_at_0():
    second = numbact.grad(numbact.grad(numbact.softsign))
    assert (second(0.0), numbact.grad(second)(0.0)) == (0, 6)


def test_a_watched_value_keeps_numpys_ways():
    with numbact.Tape() as tape:
        x = tape.watch(np.full(3, 1.25, np.float16))
        y = x @ np.ones(3, bool)
        assert (y.dtype, np.zeros_like(a=x).tolist()) == (np.float16, [0, 0, 0])
        with pytest.raises(TypeError, match="would drop"):
            round(y)
    tape.gradient(y, x)
    assert (int(y), round(y, 1)) == (3, 3.8)
