"""Other kinds of derivative, domains, tolerances and budgets, and what a failure advises."""

import math
import re
from functools import partial

import numpy as np
import pytest
from scipy import optimize, sparse, special

import numbact
from devtools import zoo
from tests.helpers import each_dtype

check = partial(numbact.gradcheck, raise_exception=False)
X = np.array([-1.7, -0.6, 0.4, 1.1, 2.3])


def scaled(function, factor):
    return lambda *inputs: function(*inputs) * factor


def advice(report):
    """The keyword that the first failure suggests."""
    name, value = re.search(
        r"(rtol|domain)=(\S+e-\d+|[(\[].*[)\]])", report.failures[0].suggestion
    ).groups()
    return {name: eval(value)}


def residuals(p):
    return p[0] * np.exp(p[1] * X)


def residuals_jacobian(p):
    return np.stack([np.exp(p[1] * X), p[0] * X * np.exp(p[1] * X)], 1)


@pytest.mark.parametrize(
    ("func", "inputs", "keyword", "derivative"),
    [
        (optimize.rosen, (X,), "gradient", optimize.rosen_der),
        (np.sin, (X,), "gradient", np.cos),
        (math.sin, (0.5,), "gradient", math.cos),
        (
            lambda w, a: (a @ w).sum() ** 2,
            (X, np.eye(5)),
            "gradient",
            lambda w, a: 2 * w.sum() + 0 * w,
        ),
        (lambda b, a: a * b, (X[:2], np.ones((3, 2))), "gradient", lambda b, a: a),
        (residuals, (X[3:],), "jacobian", residuals_jacobian),
        (np.sin, (X,), "jacobian", lambda x: sparse.diags(np.cos(x))),
        (optimize.rosen_der, (X,), "jacobian", optimize.rosen_hess),
    ],
)
def test_a_gradient_or_a_jacobian(func, inputs, keyword, derivative):
    assert numbact.gradcheck(func, inputs, **{keyword: derivative})
    assert check(func, inputs, **{keyword: scaled(derivative, 1.0001)}).status == "fail"


@each_dtype
def test_a_slope_and_a_jacobian_in_each_dtype(dtype):
    for keyword, derivative in ("gradient", np.cos), ("jacobian", lambda x: np.diag(np.cos(x))):
        assert numbact.gradcheck(np.sin, (X,), dtype=dtype, **{keyword: derivative})
        assert check(np.sin, (X,), dtype=dtype, **{keyword: scaled(derivative, 2)}).failures


def test_a_function_that_gives_its_own_gradient():
    assert numbact.gradcheck(lambda x: (x @ x, 2 * x), (X,), gradient=True)
    assert check(lambda x: (x @ x, x), (X,), gradient=True).failures


def test_argnums_and_every_constant_is_named():
    def backward(grad, a, b, power, label):
        return grad * a**power

    inputs = X, X + 3, 2, "x"
    report = numbact.gradcheck(lambda a, b, n, _: a**n * b, inputs, backward=backward, argnums=1)
    assert [each.input for each in report.notes if each.kind == "unchecked"] == [0, 2, 3]
    assert report.checked > 1000  # it is still taken for elementwise


def test_lists_as_scipy_takes_them():
    def f(v, a):
        return (v[0] - a) ** 2 + v[1] ** 4

    assert numbact.gradcheck(f, (X[:2], 2.0), gradient=lambda v, a: [2 * (v[0] - a), 4 * v[1] ** 3])
    assert numbact.gradcheck(
        lambda v, a: a * v, (X[:2], 2.0), jacobian=lambda v, a: [[a, 0], [0, a]]
    )


def test_an_input_that_argnums_names_must_get_a_gradient():
    report = check(lambda a, b: a @ b, (X, X), gradient=lambda a, b: b, argnums=(0, 1))
    assert [(each.kind, each.input) for each in report.failures] == [("shape", 1)]


def logit(p):
    return special.logit(np.clip(p, 1e-12, 1 - 1e-12))


def logit_slope(p):
    return 1 / ((p := np.clip(p, 1e-12, 1 - 1e-12)) * (1 - p))


def test_a_guard_outside_the_domain_and_the_domain_that_is_suggested():
    run = partial(check, logit, (np.array([0.1, 0.4, 0.8]),), gradient=logit_slope)
    assert "fail only at a probe outside your data" in str(run()).splitlines()[0]
    assert advice(run()) == {"domain": (0, 1)}
    assert run(domain=(0, 1)).checked > 500
    assert run(domain=(0, 1))
    assert (run(probes=False).status, run(probes=False).checked) == ("pass", 3)


@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16"])
@pytest.mark.parametrize("reduce", [np.positive, np.sum])
def test_no_call_leaves_the_domain(reduce, dtype):
    seen = []

    def forward(x, w):
        seen.extend([np.min(x), np.max(x), np.min(w) + 1])
        return reduce(x * x * w)

    def backward(grad, x, w):
        forward(x, w)
        return 2 * grad * x * w, grad * x * x

    inputs = np.resize([2, 2.5, 3, 2.25], 700), np.resize([1, 1.5, 2], 700)
    numbact.gradcheck(forward, inputs, backward=backward, dtype=dtype, domain=[(2, 3), (1, 2)])
    assert (min(seen), max(seen), np.isnan(np.array(seen, float)).any()) == (2, 3, False)


def test_a_symmetric_matrix():
    def log_determinant(s):
        return 2 * np.log(np.diag(np.linalg.cholesky(s))).sum()

    run = partial(check, log_determinant, (np.array([[2.0, 0.5], [0.5, 1.0]]),))
    assert advice(run(gradient=np.linalg.inv)) == {"domain": ["symmetric"]}
    assert run(gradient=np.linalg.inv, domain=["symmetric"])
    assert run(gradient=lambda s: np.tril(np.linalg.inv(s)), domain="symmetric").failures
    assert run(domain="symmetric", order=2)


def solve(p):
    old, new = 0 * p, 0.9 * np.tanh(p)
    while np.abs(new - old).max() >= 1e-6:
        old, new = new, 0.9 * np.cos(new) * np.tanh(p)
    return new


def test_a_solver_and_the_rtol_that_is_suggested():
    def gradient(p):
        u = solve(p)
        return 0.9 * np.cos(u) / np.cosh(p) ** 2 / (1 + 0.9 * np.sin(u) * np.tanh(p))

    run = partial(check, lambda p: solve(p).sum(), (X,))
    suggested = advice(run(gradient=gradient))
    assert run(gradient=gradient, **suggested)
    assert run(gradient=scaled(gradient, 1 + 3 * suggested["rtol"]), **suggested).failures


def test_the_first_line_says_where_and_how_large():
    def cut(x):
        return np.where(x < -15, 0, zoo.stable_sigmoid(x))

    far = check(zoo.softplus, (X,), gradient=cut)
    assert "only at a probe far outside your data, with a relative error of 1 (" in str(far)
    assert check(zoo.softplus, (X,), gradient=cut, **advice(far))
    near = check(np.sin, (X,), gradient=scaled(np.cos, 1.25))
    assert str(near).startswith(
        "sin in float64: fail at your data, with a relative error of 0.25 ("
    )
    assert [each.failures[0].place for each in (far, near)] == ["far", "data"]


@pytest.mark.parametrize("limit", [1, 7, 60, 200])
def test_a_budget_of_calls(limit):
    calls = []

    def forward(x):
        calls.append(1)
        return zoo.softmax(x)

    x = np.linspace(-1, 1, 50)
    report = check(forward, (x,), backward=zoo.softmax_backward, max_calls=limit)
    assert (report.status, report.calls, len(calls)) == ("inconclusive", limit, limit)
    assert [each.kind for each in report.notes] == ["budget"]


def test_a_failure_that_is_found_within_the_budget_stands():
    run = partial(check, np.sin, (X,), gradient=np.sin)
    assert run(max_calls=run(probes=False).calls + 5).status == "fail"


@pytest.mark.parametrize("is_bad", [lambda v: v < 0, lambda v: abs(v - 3) > 2.9, lambda v: v == 0])
def test_a_forward_that_raises_outside_its_domain_takes_few_calls(is_bad):
    def forward(x, v):
        if is_bad(v).any():
            raise ValueError
        return x * np.sin(v)

    def backward(grad, x, v):
        return grad * np.sin(v), grad * x * np.cos(v)

    report = numbact.gradcheck(forward, (X, X + 2), backward=backward)
    assert (report.calls < 3000, report.checked > 3000) == (True, True)


def writing(grad, x, out):
    out[...] = grad


@pytest.mark.parametrize(
    ("func", "keywords", "remedy"),
    [
        (special.gammaln, {"backward": special.digamma}, "pass it as gradient="),
        (np.sin, {"backward": lambda x: np.cos(x)}, "pass it as gradient="),
        (np.sin, {"backward": lambda g, x: np.cos(x)}, "pass it as gradient="),
        (np.sin, {"gradient": lambda grad, x: grad}, "pass it as backward="),
        (np.tanh, {"backward": lambda g, y: g * (1 - y * y)}, r"yours\(grad, func\(x\)\)"),
        (zoo.softmax, {"backward": lambda g, y: y * (g - g @ y)}, "wants the output"),
        (np.exp, {"backward": lambda g, x, y: g * y}, r"yours\(grad, x, func\(x\)\)"),
        (np.sin, {"backward": lambda x, g: g * np.cos(x)}, "wants grad last"),
        (np.positive, {"backward": writing}, "passes it as out"),
        (lambda x, out: None, {"gradient": np.cos}, "passes it as out"),
        (residuals, {"gradient": residuals_jacobian}, "use jacobian="),
        (residuals, {"jacobian": lambda p: residuals_jacobian(p).T}, r"y\.shape \+ x\.shape"),
    ],
)
def test_the_usual_mistakes_name_their_remedy(func, keywords, remedy):
    with pytest.raises((TypeError, ValueError, numbact.GradcheckError), match=remedy):
        numbact.gradcheck(func, (X[2:],), **keywords)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"gradient": np.cos, "jacobian": np.cos}, TypeError, "give one of"),
        ({"gradient": 2}, TypeError, "gradient must be a function"),
        ({"autograd": "tf"}, ValueError, "autograd must be"),
        ({"argnums": (0, -1)}, ValueError, "argnums must name distinct"),
        ({"argnums": ()}, TypeError, "argnums must name inputs that hold floats"),
        ({"rtol": math.nan}, ValueError, "rtol must be"),
        ({"probes": [1.0]}, TypeError, "probes must be"),
        ({"max_calls": 0}, ValueError, "max_calls must be"),
        ({"domain": "positive"}, TypeError, "domain must be"),
        ({"domain": [None, None]}, ValueError, "domain must have at most one item"),
        ({"domain": (0, None)}, ValueError, "input 0 must lie in its domain"),
        ({"domain": "symmetric"}, ValueError, "input 0 must be a symmetric matrix"),
        ({"domain": (-2, 3), "expect_slope": {4: 1}}, ValueError, "expect_slope must name points"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=f"^{message}"):
        numbact.gradcheck(np.sin, (X,), **arguments)
