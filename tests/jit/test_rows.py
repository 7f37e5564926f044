"""Row functions of one vector inside `@njit`."""

import numba
import numpy as np
import pytest
from numba.core.errors import TypingError

import numbact
from devtools.row_reference import assert_row_accuracy
from tests.helpers import assert_all, each_pass, normal

INF, NAN = np.inf, np.nan


@pytest.mark.slow
@each_pass
@pytest.mark.parametrize(
    ("name", "dtype"),
    [("softmax", np.float32), ("log_softmax", np.float64), ("logsumexp", np.float32)],
)
def test_each_length_and_stride(name, dtype, is_backward):
    own = getattr(numbact, name + "_backward" * is_backward)
    compiled = numba.njit((lambda g, x: own(g, x)) if is_backward else (lambda g, x: own(x)))
    for length in (1, 3, 16, 17, 700, 100_001):
        x = normal(2 * length, dtype)[::2]
        grad = dtype(2) if name == "logsumexp" else x[::-1]
        got = np.asarray(compiled(grad, x), dtype)
        assert_row_accuracy(name, got, x, grad if is_backward else None)


def test_the_forward_algorithm_of_an_hmm():
    def likelihood(transitions, emissions):
        alpha = numbact.log_softmax(emissions[0])
        for row in emissions[1:]:
            alpha = row + np.array([numbact.logsumexp(alpha + each) for each in transitions.T])
        return numbact.logsumexp(alpha)

    given = numbact.log_softmax(normal((3, 3), float)), normal((40, 3), float) - 900
    np.testing.assert_allclose(numba.njit(likelihood)(*given), likelihood(*given), 1e-15)


@pytest.mark.slow
def test_special_rows_and_integers():
    total = numba.njit(lambda x: numbact.logsumexp(x))
    rows = [], [-INF, -INF], [0, INF], [NAN, INF], [0.0, -40]
    assert_all([total(np.array(row)) for row in rows], [-INF, -INF, INF, NAN, np.exp(-40)])
    assert total(np.zeros(2, int)) == np.log(2)


@pytest.mark.slow
def test_options_and_out():
    @numba.njit
    def call(x, where, temperature, axis, out):
        return numbact.softmax(x, axis, where=where, temperature=temperature, out=out)

    memory, where = normal(41, float), np.arange(20) % 3 > 0
    for part in (slice(20), slice(1, 21), slice(21, None), slice(1, None, 2)):
        expected = numbact.softmax(memory[:20], where=where, temperature=0.7)
        call(memory[:20], where, 0.7, -1, memory[part])
        np.testing.assert_allclose(memory[part], expected, 1e-15)
    x, out = memory[:20], np.zeros(20)
    for arguments, message in [
        ((x, where, 0.0, 0, out), "temperature must be finite and above 0"),
        ((x, where, 1.0, 1, out), "axis must be 0 or -1"),
        ((x, where[:5], 1.0, 0, out), "where must have x's shape"),
        ((x, where, 1.0, 0, out[:5]), "out must have x's shape"),
    ]:
        with pytest.raises(ValueError, match=message):
            call(*arguments)
    assert_all(out, 0)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: numbact.softmax(x), "x must be an array with one axis in compiled code"),
        (lambda x: numbact.layer_norm(x[0]), "compiled code cannot call layer_norm"),
        (lambda x: numbact.logsumexp(x[0], keepdims=True), "neither dim nor keepdims"),
    ],
)
def test_what_compiled_code_lacks_is_named(function, message):
    with pytest.raises(TypingError, match=message):
        numba.njit(function)(np.ones((2, 2)))
