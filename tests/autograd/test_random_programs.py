"""Seeded random programs, with aliases, views and updates in place, on the tape and off it."""

import random

import numpy as np
import pytest

import numbact

# A statement's {a} and {b} are earlier variables, and {new} is a new one. All are analytic, so
# that a complex step gives the exact gradient.
VIEWS = [
    *("{a}", "{a}.T", "{a}[1:]", "{a}[::-1]", "{a}[..., ::2]", "{a}[0]", "{a}[..., -1]"),
    *("{a}[None]", "{a}[...]", "{a}[()]", "{a}.ravel()", "{a}.reshape(-1)", "{a}.ravel('F')"),
    *("{a}.reshape(3, -1)", "{a}.reshape(-1, 3, order='F')", "{a}.swapaxes(0, -1)"),
    *("{a}.astype({a}.dtype, copy=False)", "np.broadcast_to({a}, (2, *{a}.shape))[1]"),
]
COPIES = [
    *("{a} + {b}", "{a} * {b}", "{a} - 0.5", "+{a}", "np.sin({a})", "{a} @ {b}", "{a}.dot({b})"),
    *("{a}.copy()", "{a}.astype({a}.dtype)", "{a}[[0, 0, -1]]", "{a}[np.array(0)]", "{a}.sum(0)"),
    *("{a}.mean()", "{a}.sum(keepdims=True)", "np.stack([{a}, {b}])", "np.concatenate([{a}])"),
    *("np.where(np.eye(3, dtype=bool), {a}, {b})", "{a} * np.arange(3)"),
]
UPDATES = [
    *("{a} += {b}", "{a} -= np.sin({b})", "{a} *= {b}", "{a} /= 2 + np.cos({b})", "{a} **= 2"),
    *("{a} += 0.25", "{a} *= np.arange(3) / 2", "{a} @= {b}.reshape(3, 3)", "halve({a})"),
]
KINDS = [*([f"{{new}} = {each}" for each in kind] for kind in (VIEWS, COPIES)), UPDATES]
STATEMENTS = 14


def halve(array):
    array /= 2


def variables_after(lines, arguments):
    variables = {f"v{number}": value for number, value in enumerate(arguments)}
    exec("\n".join(lines), {"np": np, "halve": halve}, variables)
    return variables.values()


def run(lines, arguments):
    """A weighted sum of every variable that the program leaves."""
    weights = np.random.default_rng(0).normal
    return sum(np.sum(v * weights(size=np.shape(v))) for v in variables_after(lines, arguments))


def copies(arguments):
    return [each.copy("K") if isinstance(each, np.ndarray) else each for each in arguments]


def random_program(seed, dtypes=(np.float64,) * 3):
    """(statements, arguments). NumPy accepts each statement, and the values stay moderate."""
    choose, uniform = random.Random(seed).choice, np.random.default_rng(seed).uniform
    arguments = [
        uniform(-1, 1, (3, 3)).astype(dtypes[0], choose("CF")),
        uniform(-1, 1, 3).astype(dtypes[1]),
        np.array(uniform(-1, 1), dtypes[2])[choose([..., ()])],
    ]
    lines, names = [], ["v0", "v1", "v2"]
    while len(lines) < STATEMENTS:
        new = f"v{len(names)}"
        line = choose(choose(KINDS)).format(a=choose(names), b=choose(names), new=new)
        try:
            total = run([*lines, line], copies(arguments))
        except (ValueError, IndexError, TypeError, AttributeError):
            continue
        if abs(total) < 100:
            lines.append(line)
            names += [new] if line.startswith(new) else []
    return lines, arguments


def moved(arguments, directions, step):
    """Each argument along its direction, as the same kind of value and with the same layout."""
    results = [each.astype(type(step)) for each in arguments]
    for number, direction in enumerate(directions):
        results[number] += step * direction
    return results


def along(gradients, directions):
    return sum(np.sum(g * direction) for g, direction in zip(gradients, directions, strict=True))


@pytest.mark.parametrize("seed", range(200))
def test_value_and_two_orders_of_gradient_are_numpys(seed):
    lines, arguments = random_program(seed)
    print(*lines, sep="\n")
    directions = [np.random.default_rng(seed).normal(size=each.shape) for each in arguments]
    on_tape = numbact.value_and_grad(lambda *watched: run(lines, watched), range(3))

    def complex_step(point):
        return run(lines, moved(point, directions, 1e-30j)).imag / 1e-30

    def slope(*point):
        return along(on_tape(*point)[1], directions)

    assert on_tape(*arguments)[0] == pytest.approx(run(lines, copies(arguments)), rel=1e-12)
    assert slope(*arguments) == pytest.approx(complex_step(arguments), rel=1e-10)
    ahead, behind = (complex_step(moved(arguments, directions, h)) for h in (1e-6, -1e-6))
    curvature = along(numbact.grad(slope, range(3))(*arguments), directions)
    assert curvature == pytest.approx((ahead - behind) / 2e-6, rel=1e-5, abs=1e-6)


@pytest.mark.parametrize("seed", range(100))
def test_every_variable_has_numpys_dtype_and_value(seed):
    dtypes = random.Random(seed).choices([np.float32, np.float64], k=3)
    lines, arguments = random_program(seed, dtypes)
    print(*lines, sep="\n")
    with numbact.Tape() as tape:
        watched = variables_after(lines, map(tape.watch, arguments))
    for got, expected in zip(watched, variables_after(lines, copies(arguments)), strict=True):
        # A matrix product may add its float32 terms in another order.
        np.testing.assert_allclose(got.value, expected, rtol=1e-4, atol=1e-4, strict=True)
