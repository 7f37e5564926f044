"""Every operation: its value against NumPy's, and its first two derivatives by gradcheck."""

import ast
import re
from contextlib import suppress
from functools import partial

import mpmath as mp
import numpy as np
import pytest
from scipy import special

import numbact
from devtools.tape_samples import SAMPLES, SHAPES, names
from numbact.autograd.operations import plain_results
from numbact.autograd.operations.derivatives import DERIVATIVES
from numbact.autograd.variable import Variable
from tests.helpers import assert_same_bits

# The first came with NumPy 2.1, and the others with 2.2.
MISSING = {f"np.{name}" for name in ("unstack", "matvec", "vecmat") if not hasattr(np, name)}
ALL = [each for samples in SAMPLES.values() for each in samples if MISSING.isdisjoint(names(each))]
SCOPE = {"np": np, "special": special}


def function_and_arguments(sample, dtype=np.float64):
    used = {node.id for node in ast.walk(ast.parse(sample)) if isinstance(node, ast.Name)}
    letters, rng = [each for each in SHAPES if each in used], np.random.default_rng(1)
    arguments = [
        np.asarray(rng.uniform(0.5, 2, SHAPES[n]) + (np.diag([3, 5, 8]) if n in "ms" else 0), dtype)
        for n in letters
    ]
    function = eval(f"lambda {', '.join(letters)}: {sample}", SCOPE)

    def as_tuple(*arguments):
        return tuple(y) if isinstance(y := function(*arguments), list | tuple) else y

    return as_tuple, arguments


def parts(result):
    return result if isinstance(result, tuple) else (result,)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("sample", ALL)
def test_the_value_is_numpys(sample, dtype):
    f, arguments = function_and_arguments(sample, dtype)
    got, pullback = numbact.vjp(f, *arguments)
    for own, expected in zip(parts(got), parts(f(*arguments)), strict=True):
        assert_same_bits(np.asarray(own), np.asarray(expected))
    for gradient, x in zip(pullback(got), arguments, strict=True):
        assert (gradient.shape, gradient.dtype) == (x.shape, x.dtype)
        assert np.isfinite(gradient).all()


@pytest.mark.slow
@pytest.mark.parametrize("sample", ALL)
def test_two_derivatives(sample):
    f, arguments = function_and_arguments(sample)

    rng, size = np.random.default_rng(2), sum(np.size(y) for y in parts(f(*arguments)))
    directions, weights = [rng.standard_normal(x.shape) for x in arguments], rng.random((size, 2))

    def along(step):
        """A wrong entry shows along a random direction too, which is far quicker to check."""
        moved = (x + step[0] * way for x, way in zip(arguments, directions, strict=True))
        return np.sin(np.concatenate([np.ravel(y) for y in parts(f(*moved))]) / 8) @ weights

    assert numbact.gradcheck(along, (np.array([1e-3]),), order=2)


# Their results are laid out, or alias their operands, in ways that the samples do not show.
LAYOUTS = """a.conj(); np.take(t, 1, 1); a.astype(a.dtype, "F", copy=False); np.array(a, like=a)
    np.array(a, order="F", like=a); np.ascontiguousarray(a, like=a); np.meshgrid(u, w, sparse=True)
    np.full((2, 3), c, order="F", like=a); np.broadcast_arrays(a, b)"""


@pytest.mark.parametrize("order", "CF")
def test_results_have_numpys_layout_and_aliases(order):
    """The layout decides whether a write to `y.ravel()` reaches y."""

    def written(f, *arguments):
        own = [each.copy(order) for each in arguments]
        results = [y for y in parts(f(*own)) if np.ndim(y)]
        for y in results:
            with suppress(ValueError):  # it is read-only
                y.ravel()[-1:] = 9
        return *own, *results

    for sample in ALL + [each.strip() for each in re.split("[;\n]", LAYOUTS)]:
        if sample == "np.broadcast_arrays(a, u)":  # NumPy warns of a write, and the tape refuses
            continue
        f, arguments = function_and_arguments(sample)
        got, _ = numbact.vjp(partial(written, f), *arguments)
        for own, expected in zip(got, written(f, *arguments), strict=True):
            np.testing.assert_array_equal(own, expected, sample)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_empty_operands():
    assert numbact.grad(lambda x: np.hstack([[], x]) @ np.append(x, []))(1.0) == 2
    assert np.isnan(numbact.vjp(lambda x: np.median(x, 1), np.ones((2, 0)))[0]).all()
    matrices = np.ones((2, 0, 0))
    assert numbact.hvp(lambda x: np.linalg.det(x).sum())(matrices, matrices).shape == (2, 0, 0)


def test_every_operation_has_a_sample():
    numbact.grad(special.erf)(1.0)
    sampled = [eval(name, SCOPE) for sample in ALL for name in names(sample)]
    sampled += [*plain_results.FUNCTIONS, np.shape, np.ndim, np.size]
    registered = [each for each in Variable._operations if not isinstance(each, str | type)]
    missing = {each.__name__ for each in registered if each not in sampled}
    assert missing == {"getitem", "outer"}  # test_array_rules has one, and the others are alike


def test_every_real_elementwise_ufunc_is_taken():
    ufuncs = {f for f in vars(np).values() if isinstance(f, np.ufunc) and f.signature is None}
    real = {f for f in ufuncs if any(kinds.startswith("d") for kinds in f.types)}
    assert real - Variable._operations.keys() == set()


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_fuse_takes_every_ufunc_that_the_tape_differentiates(dtype):
    for sample in SAMPLES["Elementwise"]:
        if names(sample) and eval(names(sample)[0], SCOPE) in DERIVATIVES and "[" not in sample:
            f, arguments = function_and_arguments(sample, dtype)
            (got, ours), (y, theirs) = (numbact.vjp(g, *arguments) for g in (numbact.fuse(f), f))
            for a, b in zip((got, *ours(y)), (y, *theirs(y)), strict=True):
                np.testing.assert_allclose(a, b, 30 * np.finfo(dtype).eps, err_msg=sample)


def test_second_derivatives_at_special_matrices():
    a = np.arange(1.0, 10).reshape(3, 3) / 10
    hessian = numbact.hessian(np.linalg.det)(a)
    np.testing.assert_allclose(hessian[0, 0, 1:, 1:], [[0.9, -0.8], [-0.6, 0.5]])

    def logarithm(a):
        values, vectors = np.linalg.eigh(a)
        return ((vectors * np.log(values)) @ vectors.T)[0, 1]

    with pytest.raises(np.linalg.LinAlgError, match="two values are equal"):
        numbact.grad(logarithm)(np.eye(2))
    top = numbact.grad(lambda a: np.linalg.eigh(a)[1][0, -1])(np.diag([1.0, 1, 3]))
    assert abs(top).tolist() == [[0, 0, 0], [0, 0, 0], [0.5, 0, 0]]


def test_first_derivatives_at_special_values():
    for order in ("nuc", 2):
        assert not numbact.grad(partial(np.linalg.norm, ord=order))(np.zeros((2, 2))).any()
    corner = numbact.grad(lambda a: np.linalg.svd(a, False)[0][0, 0] ** 2)
    for scale in np.float32([1, 1e20, 1e-21]):
        got = corner(np.float32([[2, 0], [1, 0], [1, 0]]) * scale) * scale
        np.testing.assert_allclose(got, np.outer([2, -2, -2], [1, 0]) / 9, atol=1e-6)
    for factors in np.array([1e200, 1e-200] * 2), np.repeat([0.5, 2, 2, 0.5], 900):
        np.testing.assert_allclose(numbact.grad(np.prod)(factors), 1 / factors)
    of_negative_order = numbact.grad(np.linalg.norm)(np.array([1, 2, 1e4]), -100)
    np.testing.assert_allclose(of_negative_order, [1, 2.0**-101, 0])
    with pytest.warns(RuntimeWarning, match="All-NaN"):
        assert not numbact.grad(np.nanmedian)(np.full(3, np.nan)).any()


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_slopes_whose_usual_formulas_cancel(dtype):
    x, rtol = np.array([0.5, 3, 4.25, 16.5, 1e3, 1e7, 1e15], dtype), 200 * np.finfo(dtype).eps
    with mp.workprec(300):
        points = [*map(mp.mpf, x.tolist())]
        of_erfcx = [float(2 * z * mp.exp(z * z) * mp.erfc(z) - 2 / mp.sqrt(mp.pi)) for z in points]
        of_betaln = [float(mp.digamma(z) - mp.digamma(z + 2.5)) for z in points]
    np.testing.assert_allclose(numbact.elementwise_grad(special.erfcx)(x), of_erfcx, rtol)
    np.testing.assert_allclose(numbact.elementwise_grad(special.betaln)(x, 2.5), of_betaln, rtol)
    np.testing.assert_allclose(numbact.elementwise_grad(special.betaln, 1)(2.5, x), of_betaln, rtol)


def test_filled_arrays_keep_their_gradient_or_raise():
    for f in (
        lambda x: np.array(dtype=float, object=x, like=x),
        lambda x: np.full(2, x[None], like=x),
        lambda x: np.full_like(x, x[None]),
    ):
        assert numbact.elementwise_grad(f)(np.ones(2)).tolist() == [1, 1]
    assert np.isnan(numbact.vjp(lambda x: np.full_like(x, None), np.ones(2))[0]).all()
    for f in (lambda x: np.full_like(x, x, complex), lambda x: np.array(x, complex, like=x)):
        with pytest.raises(TypeError, match="real floats only"):
            numbact.vjp(f, np.ones(2))


def test_results_that_are_views_or_the_argument_itself():
    def f(x):
        a = x * 1
        np.einsum("ii->i", a)[:] *= 3
        turned, same = np.einsum("ij->ji", a), np.diff(a, 0)
        np.array(a, copy=None, ndmin=3, like=x)[0, 0] += 1
        same *= 2
        return a + turned

    x = np.arange(9.0).reshape(3, 3)
    assert_same_bits(numbact.vjp(f, x)[0], f(x))
    np.testing.assert_array_equal(numbact.elementwise_grad(f)(x), 4 + 8 * np.eye(3))


def test_arguments_by_position_dtypes_and_lists_of_watched_values():
    x, half = np.random.default_rng(0).normal(size=(3, 400)), np.float16([100, 200, 300])
    for f, argument in [
        (lambda x: np.partition(x, 200), x),
        (lambda x: np.partition(x, 200), x.astype(np.float16)),
        (lambda x: x.astype(np.float32, casting="same_kind"), x),
        (lambda x: np.prod(x, 0, None, None, True) + np.median(x, 0, None, False, True), x),
        (lambda x: np.concatenate([x[0], [x[1, 0], 1]], dtype=np.float32), x),
        (lambda x: np.convolve(x[0], [x[1, 0], 1], 1), x),
        (lambda x: np.polyval([1, 0, 0], x), half),
        (np.cumprod, half / 200),
    ]:
        assert_same_bits(numbact.vjp(f, argument)[0], f(argument))
    with pytest.raises(TypeError, match=r"cross with these arguments.*axisa"):
        numbact.vjp(lambda x: np.cross(x, x**2, 0), x[:, :3])
