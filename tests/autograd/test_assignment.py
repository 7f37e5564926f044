"""Item assignment, and the cost of loops that read or write a row at a time."""

import tracemalloc

import numpy as np
import pytest

import numbact
from numbact.autograd import accumulation

X = np.random.default_rng(0).uniform(0.5, 2, (4, 3))


def recurrence(x):
    rows = np.zeros((5, 3), like=x)
    rows[0] = 1
    for t in range(4):
        rows[t + 1] = np.sin(rows[t] * x[t])
        rows[t + 1, 1:] += rows[t, :2] ** 2
    return rows


def overwritten_after_use(x):
    y = x * 1
    y[0] = y[1] * y[2]
    square = y[0] * y[0]
    y[0] = 5
    whole = y * y
    y[1:] = y[:-1] * square
    return y + whole


def through_views(x):
    y = np.exp(x)
    y[0, 0] = 2
    row, turned = y[1], y.T
    turned[1:, 1] = x[0, :2]
    row[[0, 2]] *= x[3, 1]
    np.flip(y, 0)[0].fill(x[0, 0])
    y.reshape(-1)[[7, 7, 2]] = x[2]
    y[2].sort()
    return y * row


def masks_and_lists(x):
    y = x.copy()
    y[y > 1.2] = 0
    y[np.diag_indices(3)] = x[3] ** 2
    y[3] = [x[0, 0] * x[1, 1], 2, x[0, 1]]
    y[:, 0] += x[None, :, 2][0]
    y[0] = x[1:2] ** 3
    return y


PROGRAMS = [recurrence, overwritten_after_use, through_views, masks_and_lists]


@pytest.mark.slow
@pytest.mark.parametrize("f", PROGRAMS)
def test_value_and_two_derivatives(f):
    x = X.copy()
    y, pullback = numbact.vjp(f, x)
    np.testing.assert_array_equal(y, f(X))
    np.testing.assert_array_equal(pullback(y)[0], pullback(y)[0])
    np.testing.assert_array_equal((x, y[:4]), (X, f(X)[:4]))
    assert numbact.gradcheck(lambda x: f(x).ravel()[::-1], (X,), order=2)


def test_the_callers_array_is_not_written():
    def f(x):
        x[0] = 0
        x[1] = x[2] ** 2
        return x.sum()

    x = np.array([1.0, 2, 3])
    assert (numbact.grad(f)(x).tolist(), x.tolist()) == ([0, 0, 7], [1, 2, 3])


def test_what_cannot_be_assigned_says_what_to_write():
    def into_plain(x):
        np.zeros((2, 3))[0] = x

    with pytest.raises(TypeError, match=r"np\.zeros\(shape, like=x\)"):
        numbact.vjp(into_plain, X[0])
    with pytest.raises(TypeError, match=r"np\.full\(shape, x, like=x\)"):
        numbact.vjp(lambda x: np.full_like(X, x), 1.0)
    with pytest.raises(ValueError, match="read-only"):
        numbact.vjp(lambda x: np.diagonal(x).fill(0), X)


def read_rows(x):
    return sum((row * row).sum() for row in x)


def read_rows_of_views(x):
    rows = [x[None].reshape(1, 2, 50, -1)[0][1][t] * x.T[:, t] for t in range(50)]
    return sum((row * row).sum() for row in rows)


def write_rows(x):
    rows = np.zeros(x.shape, like=x)
    rows[0] = x[0]
    for t in range(1, len(x)):
        rows[t] = rows[t - 1] / 2
        rows[t] += x[t]
    return rows.sum()


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("f", [read_rows, read_rows_of_views, write_rows])
def test_a_loop_over_rows_makes_few_whole_arrays(f, order, monkeypatch):
    """Each step of the loop has an index, so the peak of memory is read and reset there."""
    x, wholes, real = np.ones((100, 1000)), [], accumulation.Sparse.__new__

    def counting(*arguments):
        now, peak = tracemalloc.get_traced_memory()
        wholes.append(peak - min(now, counting.before) >= x.nbytes)
        counting.before = now
        tracemalloc.reset_peak()
        return real(*arguments)

    gradient = numbact.grad(f if order == 1 else lambda x: (numbact.grad(f)(x) * x).sum())
    expected, counting.before = gradient(x), 0
    monkeypatch.setattr(accumulation.Sparse, "__new__", counting)
    tracemalloc.start()
    got = gradient(x)
    tracemalloc.stop()
    np.testing.assert_array_equal(got, expected)
    assert len(wholes) >= 100
    assert sum(wholes) <= 6


def test_a_few_entries_of_large_views_have_the_gradient_of_the_same_entries():
    x = np.random.default_rng(0).normal(size=(3, 200, 300))
    numbers = np.arange(x.size).reshape(x.shape)

    def chosen(x):
        views = x[1][-2], x.T[::-1][5, [3, 3, 7]], x.reshape(600, -1, order="F")[:, 2], x.ravel()[9]
        return np.concatenate([*views, x[[2, 2]][1][4], x[None, 0].mT[0][7][8]], axis=None)

    counts = np.bincount(chosen(numbers), minlength=x.size).reshape(x.shape)
    np.testing.assert_array_equal(numbact.elementwise_grad(chosen)(x), counts)
    np.testing.assert_allclose(numbact.hvp(lambda x: (chosen(x) ** 2).sum())(x, x), 2 * counts * x)
    with numbact.Tape() as tape:
        plane = (whole := tape.watch(x))[1]
        y = plane[2, 3]
    assert [np.argwhere(g).tolist() for g in tape.gradient(y, [plane, whole])] == [
        [[2, 3]],
        [[1, 2, 3]],
    ]


def test_a_long_column_of_a_view():
    gradient = numbact.grad(lambda x: x.reshape(10_000, 30)[:, :1].sum())(np.zeros(300_000))
    np.testing.assert_array_equal(gradient, np.arange(300_000) % 30 == 0)


@pytest.mark.parametrize(("x", "expected"), [(3.0, (3, 1)), (-3.0, (0, 0))])
def test_a_mask_on_a_view_of_an_array_without_axes(x, expected):
    def f(x):
        y = np.atleast_1d(x)
        y[y < 0] = 0
        return x.sum()

    assert numbact.value_and_grad(f)(np.array(x)) == expected


def test_loops_through_views_take_linear_memory():
    def f(x):
        rows = np.zeros(x.size, like=x).reshape(x.shape)
        for t in range(len(x)):
            rows[t] = x[t:].T[:, 0] + np.flip(x)[t]
        return rows.sum()

    gradient, x = numbact.grad(f), np.ones((200, 1000))
    np.testing.assert_array_equal(gradient(x), 2 * x)
    tracemalloc.start()
    gradient(x)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 30 * x.nbytes


def test_many_small_gradients_add_up_accurately():
    def f(x):
        return sum(x[n % 2] * np.float32(0.1) for n in range(3000))

    assert numbact.grad(f)(np.ones(100, np.float32))[:3].tolist() == [150, 150, 0]
