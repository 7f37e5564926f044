"""Updates in place of watched values, and arrays that change between their use and the sweep."""

import gc
import weakref

import numpy as np
import pytest

import numbact
from numbact import grad, value_and_grad


def through_a_list(x):
    h = x * 1
    for item in [h]:
        item += x
    return h.sum()


def under_a_view(x):
    h = x * 1
    first = h[:1]
    h += x
    return first.sum()


def of_a_view(x):
    h = x * 1
    last = h[1:]
    last *= x[:1]
    return h.sum()


def of_a_number(x):
    total = start = x[0]
    total += x[1]
    return start * total


def of_the_argument(x):
    x *= x
    return x.sum()


@pytest.mark.parametrize(
    ("function", "value", "gradient"),
    [
        (through_a_list, 16, [2, 2]),
        (under_a_view, 6, [2, 0]),
        (of_a_view, 18, [6, 3]),
        (of_a_number, 24, [11, 3]),
        (of_the_argument, 34, [6, 10]),
    ],
)
def test_an_update_reaches_what_numpys_reaches(function, value, gradient):
    x = np.array([3.0, 5])
    assert function(x.copy()) == value
    np.testing.assert_equal(value_and_grad(function)(x), (value, gradient))
    assert x.tolist() == [3, 5]


def test_an_update_keeps_shape_and_dtype():
    with numbact.Tape() as tape:
        h = tape.watch(np.ones(2, np.float32)) * 1
        h += np.ones(2)
        assert h.dtype == np.float32
        with pytest.raises(ValueError, match="must keep the shape"):
            h += np.ones((2, 2))
        wide = np.broadcast_to(h, (2, 2))
        with pytest.raises(ValueError, match="read-only"):
            wide += 1


def test_an_update_that_the_tape_cannot_carry_over_is_refused():
    data = np.ones(2)

    def with_the_same_array(x, other):
        x += 1
        return (x * np.exp(other)).sum()

    for transform in (grad, numbact.jacobian):
        for argnums in (0, (0, 1)):
            with pytest.raises(TypeError, match="shares memory"):
                transform(with_the_same_array, argnums)(data, data)
    with pytest.raises(TypeError, match="shares memory"):
        numbact.hessian(with_the_same_array)(data, data)
    with pytest.raises(TypeError, match="shares memory"):
        numbact.hvp(with_the_same_array)(data, np.ones(2), data)


def test_a_descent_step_on_the_values_of_a_finished_tape():
    w = np.array([4.0])
    for _ in range(2):
        with numbact.Tape() as tape:
            w = tape.watch(w)
            loss = (w * w).sum()
        w -= tape.gradient(loss, w) / 4
    assert (type(w), w.tolist()) == (np.ndarray, [1])


def test_a_list_index_is_read_when_it_is_used():
    def function(x):
        chosen, total = [], 0
        for position in range(3):
            chosen.append(position)
            total += x[chosen].sum()
        return total

    assert grad(function)(np.ones(4)).tolist() == [3, 2, 1, 0]


@pytest.mark.parametrize(
    "use",
    [
        lambda x, mask: x[mask],
        lambda x, mask: x[..., mask.view(np.uint8)] * [1, 0],
        lambda x, mask: np.where(mask, x, 0),
        lambda x, mask: numbact.logsumexp(x, where=mask),
    ],
)
def test_a_mask_is_read_when_it_is_used(use):
    def function(x, flips):
        y = use(x, mask := np.array([True, False])).sum()
        mask ^= flips
        return y

    flipped, left = (grad(function)(np.ones(2), flips).tolist() for flips in (True, False))
    assert flipped == left
    assert sorted(left) == [0, 1]


@pytest.mark.parametrize("size", [3, 100_000])
@pytest.mark.parametrize(
    "use",
    [
        np.multiply,
        np.matmul,
        np.maximum,
        numbact.swiglu,
        numbact.leaky_relu,
        numbact.primitive(np.multiply, lambda g, a, b: (g * b, g * a)),
    ],
)
def test_a_reused_buffer_is_refused(use, size):
    def function(x):
        buffer = np.ones(size)
        y = use(x, buffer).sum()
        numbact.sigmoid(buffer, out=buffer)
        return y

    with pytest.raises(RuntimeError, match="changed in place"):
        grad(function)(np.full(size, -0.5))


LAYOUTS = {
    "C": lambda a: a,
    "Fortran": lambda a: a.T,
    "strided": lambda a: a[::-1, ::2],
    "broadcast": lambda a: np.broadcast_to(a[:, None], (len(a), 2, a.shape[1])),
}


def is_noticed(buffer, view, index):
    _, pullback = numbact.vjp(lambda x: x * view, np.ones((), view.dtype))
    pullback(1.0)
    buffer[index] *= -1
    try:
        pullback(1.0)
    except RuntimeError as error:
        return f"shape {view.shape}" in str(error)
    return False


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_a_change_of_any_element_of_a_small_operand_is_noticed(layout, dtype):
    view = layout(buffer := np.ones((3, 5), dtype))
    for row, column in np.ndindex(buffer.shape):
        is_read = np.shares_memory(view, buffer[row, column : column + 1])
        assert is_noticed(buffer, view, (row, column)) == is_read


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_a_change_of_a_row_a_column_or_an_end_of_a_large_operand_is_noticed(layout, dtype):
    view = layout(buffer := np.ones((1001, 9), dtype))
    ends = [(0, -1), (-1, 0)] if view.strides[0] < 0 else [(0, 0), (-1, -1)]
    for index in *ends, np.s_[:, 4], np.s_[500:520]:
        assert is_noticed(buffer, view, index)


def test_the_error_names_the_operand_that_has_changed():
    _, pullback = numbact.vjp(np.multiply, np.ones((2, 3)), b := np.ones(3, np.float32))
    b[0] = 2
    with pytest.raises(RuntimeError, match=r"shape \(3,\) and dtype float32"):
        pullback(1.0)


def test_a_buffer_that_no_rule_reads_may_be_reused():
    def function(x):
        buffer, total = np.empty(2), 0
        for value in (1, 2):
            buffer[:] = value
            total += np.square(x + buffer).sum()
        return total

    assert grad(function)(np.zeros(2)).tolist() == [6, 6]


def test_a_pullback_notices_that_its_argument_has_changed():
    _, pullback = numbact.vjp(np.sin, x := np.zeros(3))
    x[1] = 1
    with pytest.raises(RuntimeError, match="changed in place"):
        pullback(np.ones(3))


def test_a_function_may_change_its_dict_or_list_of_parameters():
    def function(tree):
        tree["w"] *= 2
        tree["layers"].reverse()
        return tree["w"].sum() + 3 * tree["layers"].pop()

    gradient = grad(function)({"w": np.ones(2), "layers": [1.0, 2.0]})
    assert (gradient["w"].tolist(), gradient["layers"]) == ([2, 2], [3, 0])


def test_a_number_from_a_primitive_has_no_aliases():
    square = numbact.primitive(lambda x: x * x, lambda g, x: 2 * g * x)

    def function(x):
        total = first = square(x[0])
        total += x
        return first

    np.testing.assert_equal(value_and_grad(function)(np.array([3.0, 5])), (9, [6, 0]))


def test_a_primitive_keeps_its_lists_and_dicts_as_they_were_and_may_fill_a_buffer():
    def forward(x, places, *, settings, mask):
        return np.sum((settings["scale"] * x * np.greater(x, 0, out=mask))[places])

    def backward(g, x, places, *, settings, mask):
        return g * settings["scale"] * mask * np.bincount(places, minlength=x.size), None

    def function(x):
        places, settings, total = [], {}, 0
        for place in range(3):
            places.append(place)
            settings["scale"] = 10**place
            options = {"settings": settings, "mask": np.zeros(3, bool)}
            total += numbact.primitive(forward, backward)(x, places, **options)
        return total

    assert grad(function)(np.array([1.0, 2, -3])).tolist() == [111, 110, 0]


def test_a_view_whose_base_was_updated_is_no_source():
    with numbact.Tape() as tape:
        x = tape.watch(np.ones(3))
        h = 2 * x
        view = h[:2]
        h += x
        y = view.sum()
    with pytest.raises(ValueError, match="updated in place afterwards"):
        tape.gradient(y, view)
    assert tape.gradient(y, x).tolist() == [3, 3, 0]


def test_a_finished_tape_keeps_no_updated_array():
    with numbact.Tape() as tape:
        w = tape.watch(np.ones(3))
        loss = w.sum()
    old = weakref.ref(w.value)
    w -= tape.gradient(loss, w)
    gc.collect()
    assert old() is None
