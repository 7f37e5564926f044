"""Trees as inputs and as results."""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest

import numbact
from tests.helpers import normal

check = partial(numbact.gradcheck, raise_exception=False)
X, W, B = normal((4, 3), float), normal((3, 2), float, 1), normal(2, float, 2)


class Layer(NamedTuple):
    w: np.ndarray
    b: np.ndarray


@dataclass
class Model:
    layers: list
    steps: int = 3


def loss(model, x):
    return np.sin(x @ model.layers[0].w + model.layers[0].b).sum()


@pytest.mark.parametrize("factor", [1, 1.01])
@pytest.mark.parametrize("mirror", [Model, lambda layers: {"layers": layers}])
def test_a_finding_is_named_by_its_path(mirror, factor):
    def gradient(model, x):
        dz = np.cos(x @ model.layers[0].w + model.layers[0].b)
        return mirror([(x.T @ dz, factor * dz.sum(0))])

    report = check(loss, (Model([Layer(W, B)]), X), gradient=gradient)
    assert [(each.input, each.path) for each in report.notes] == [(0, ".steps"), (1, "")]
    assert [(each.input, each.path) for each in report.failures] == [(0, ".layers[0].b")] * (
        factor > 1
    )
    assert ("(input 0.layers[0].b, index [" in str(report)) == (factor > 1)


def test_a_tree_on_the_tape_to_the_second_order():
    report = numbact.gradcheck(loss, (Model([Layer(W, B)]), X), order=2)
    assert report.checked + report.unresolved == 2 * (W.size + B.size + X.size)


def test_a_tuple_is_the_gradient_of_a_tuple():
    def backward(grad, p):
        return grad * np.ones_like(p[0]) * p[1], grad * p[0].sum(0)

    assert numbact.gradcheck(lambda p: (p[0] * p[1]).sum(), ((W, B),), backward=backward)


def test_a_leaf_that_the_backward_forgets_fails():
    def backward(grad, p):
        return {"w": grad * np.ones_like(W)}

    report = check(lambda p: p["w"].sum() + p["b"].sum(), ({"w": W, "b": B},), backward=backward)
    assert [(each.kind, each.path) for each in report.failures] == [("shape", "['b']")]


@pytest.mark.parametrize("sign", [1, -1])
def test_grad_has_the_structure_of_the_result(sign):
    def forward(x):
        return {"y": np.sin(x), "rest": (x.sum(), x.argmax())}

    def backward(grad, x):
        assert grad["rest"][1] is None
        return grad["y"] * np.cos(x) + sign * grad["rest"][0]

    assert bool(check(forward, (X,), backward=backward)) == (sign == 1)
    assert numbact.gradcheck(forward, (X,))


def test_settings_that_the_tape_cannot_follow_stay_constants():
    report = numbact.gradcheck(lambda x, s: x * math.exp(s["beta"]), (X, {"beta": 0.5, "b": B}))
    assert report.notes[0].message == "input 1['beta'] is taken as a constant"


@pytest.mark.parametrize("wrong", [{"K": B}, B])
def test_a_gradient_in_the_wrong_place_fails(wrong):
    report = check(
        lambda x, c: x * c["k"], (B, {"k": B}), backward=lambda g, x, c: (g * c["k"], wrong)
    )
    assert [(each.kind, each.path) for each in report.failures] == [("shape", "['k']")]


def test_a_tree_of_numbers_beside_the_arrays_holds_settings():
    settings = {"power": 2.0}
    settings["all"] = settings
    assert numbact.gradcheck(lambda x, s: x ** s["power"], (X, settings))


def test_a_list_of_arrays_of_one_shape_is_one_array():
    assert numbact.gradcheck(lambda x: x.sum(0), ([B, B + 1],), backward=lambda g, x: g + 0 * x)
