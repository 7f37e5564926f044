"""A sample call of everything that the tape differentiates. The tests and the docs' list use it.

A sample is an expression in these arguments, whose elements are from 0.5 to 2:

    a, b: (2, 3)    t: (2, 3, 4)    u, v: (3,)    w: (5,)    c: a scalar
    m: (3, 3)    s: (2, 3, 3), both well conditioned, and positive definite in either triangle
"""

import re

SHAPES = {"a": (2, 3), "b": (2, 3), "t": (2, 3, 4), "u": (3,), "v": (3,), "w": (5,), "c": ()}
SHAPES |= {"m": (3, 3), "s": (2, 3, 3)}


def _each(template: str, names: str) -> list[str]:
    return [template.format(name) for name in names.split()]


def _lines(text: str) -> list[str]:
    return [each.strip() for line in text.strip().splitlines() for each in line.split(";")]


SAMPLES = {
    "Elementwise": [
        *_each("np.{}(a)", "positive negative absolute fabs conjugate real reciprocal square sqrt"),
        *_each("np.{}(a)", "cbrt exp exp2 expm1 log log2 log10 log1p sin cos sinh cosh tanh sinc"),
        *_each("np.{}(a)", "arctan arcsinh deg2rad rad2deg radians degrees modf frexp"),
        *_each("np.{}(a / 3 - 0.4)", "tan arcsin arccos arctanh sinc"),
        *_each(
            "np.{}(a, u)", "add subtract multiply divide power float_power maximum minimum fmax"
        ),
        *_each("np.{}(a, u)", "fmin hypot arctan2 logaddexp logaddexp2 nextafter"),
        *_each("np.{}(4 * a, -u)", "remainder fmod divmod copysign"),
        *_lines("""
            np.arccosh(1 + a); np.ldexp(a, [1, 2, -3]); np.heaviside([0, 1, -1], a); a % 0.7
            np.where(a > 1, a, u); np.clip(a, 0.8, 1.5); np.clip(u, a, 1.7); a.clip(min=c)
            np.nan_to_num(a * [1, np.nan, np.inf], nan=2, posinf=3); np.full_like(a, c)
            np.polyval(u, a); np.polyval([1, 2, 3], c); np.linspace(c, u, 4, axis=-1)
            np.interp(a, [0.7, 1.1, 1.8], u); np.interp([0.1, 2.2, 9], np.cumsum(u), v, left=c)
            np.interp(4 * a, [0.2, 2.5, 1.1], u, period=3); np.subtract.outer(a, w)
        """),
    ],
    "Shapes and selections": _lines("""
        np.reshape(a, -1, order="F"); np.ravel(a); a.flatten("F"); np.copy(a); a.astype(float)
        np.transpose(t, (1, 2, 0)); np.swapaxes(t, 0, 2); np.moveaxis(t, (0, 1), (-1, 0)); t.mT
        np.matrix_transpose(t); np.squeeze(a[None]); np.expand_dims(a, (0, -1)); np.astype(a, float)
        np.atleast_1d(c); np.atleast_2d(u, a); np.atleast_3d(a); np.broadcast_to(u, (2, 3))
        np.broadcast_arrays(a, u); np.meshgrid(u, w); np.flip(t, (0, 2)); np.fliplr(a); np.flipud(a)
        np.rot90(a); np.roll(a, 2, 1); np.tile(a, (2, 1, 2)); np.repeat(a, [1, 0, 3], axis=1)
        np.resize(a, (4, 2)); np.pad(a, 1); np.pad(a, (2, 1), "reflect"); np.pad(u, 2, "edge")
        np.pad(u, 1, constant_values=(5, 7)); np.pad(u, 1, constant_values=c); np.take(a, [5, 0, 0])
        a.take([[4], [1]], 1, mode="wrap"); np.take_along_axis(a, np.array([[2, 2], [0, 1]]), 1)
        np.compress([True, False, True], a, 1); np.choose([0, 1, 1], [u, v]); np.delete(a, 1, 1)
        np.select([u > 1.5, u > 1], [u, v], c); np.insert(a, 1, u, 0); np.diag(u, 1); np.diag(m)
        (np.fill_diagonal(y := m * 2, c), y)[1]; np.extract([1, 0, 1], u)
        np.diagflat(a); np.diagonal(t, 1, 1, 2); np.tril(s, -1); np.triu(a); np.sort(a, 0)
        np.sort(a, axis=None); np.partition(t, 2); np.lib.stride_tricks.sliding_window_view(w, 2)
    """),
    "Joining and splitting": _lines("""
        np.concatenate([a, b], 1); np.stack([a, b], -1); np.hstack([u, c, [1, 2], w])
        np.vstack((a, u)); np.dstack([a, b]); np.column_stack([u, m, np.ones(3)]); np.append(a, c)
        np.append(a, b, axis=0); np.block([[a, b], [np.ones((3, 3)), m]]); np.split(t, 2, -1)
        np.array_split(w, 3); np.split(w, [1, 1, 4]); np.hsplit(a, [1]); np.vsplit(a, 2)
        np.dsplit(t, 2); np.unstack(a, axis=1)
    """),
    "Reductions": [
        *_each("np.{}(t, (0, 2), keepdims=True)", "sum mean prod max min amax amin ptp median"),
        *_each("np.{}(a)", "prod var std median average cumsum cumprod"),
        *_each("np.{}(a * [1, np.nan, 1], 1)", "nansum nanmean nanprod nanmax nanmin nanmedian"),
        *_each("np.{}(t * [1, np.nan, 1, 1], -1)", "nanvar nanstd nancumsum nancumprod"),
        *_each("np.{}.reduce(a, 1)", "add multiply maximum minimum logaddexp"),
        *_each("np.{}.accumulate(t, 1)", "add multiply maximum minimum logaddexp"),
        *_lines("""
            a.var(1, ddof=1); t.std((0, 1), keepdims=True); t.cumsum(1); t.cumprod(-1); w.prod()
            a.sum(1, where=[True, False, True], initial=2); a.mean(where=[True, False, True])
            a.max(0, where=[True, False, True], initial=1.2); np.quantile(t, [0.1, 0.7], 1)
            np.percentile(w, 30); np.nanquantile(a * [1, np.nan, 1], 0.4); np.nanpercentile(w, 10)
            np.average(a, 1, u, returned=True); np.diff(t, 2); np.diff(a, axis=0, prepend=c)
            np.trace(t, 1, 1, 2); np.trapezoid(a, u); np.trapezoid(a, dx=c, axis=0); np.cov(a)
            np.cov(m, rowvar=False, bias=True); np.cov(u, v, aweights=[1, 2, 3], fweights=[2, 1, 1])
            np.cov(u); np.corrcoef(a, u)
        """),
    ],
    "Products": [
        *_each('np.convolve(u, w[1:], "{}")', "full same valid"),
        *_each('np.correlate(u[1:], w, "{}")', "full same valid"),
        *_lines("""
            np.convolve(w, u[1:], "same"); np.correlate(w, u[1:], "same"); np.matmul(s, m); t.mT @ u
            np.dot(a, t); np.tensordot(t, a, ([1, 0], [1, 0])); np.tensordot(a, t, 2)
            np.outer(a, w)
            np.inner(a, m); np.vdot(a, b); np.vecdot(a, u); np.matvec(s, u); np.vecmat(a, s)
            np.kron(a, u); np.cross(a, u); np.einsum("ij,jk->ik", a, m); np.einsum("...ii", s)
            np.einsum("bij,bj,i", s, a, u); np.einsum("...j,...j->...", s, a[:1])
            np.einsum("ij->j", a)
            np.einsum(m, [0, 0], u, [1], [1, 0]); np.einsum("ij,ij->i", a[:, :1], b, optimize=True)
        """),
    ],
    "`np.linalg`": [
        *_each("np.linalg.{}(s)", "inv det slogdet cholesky eigvalsh svdvals trace diagonal"),
        *_each("np.linalg.norm(s, {}, (2, 1))", "None 1 2 -2 np.inf 'nuc'"),
        *_each("np.linalg.norm(a - 1, {}, 1, keepdims=True)", "None 1 3 -np.inf"),
        *_each("np.linalg.{}(u, v)", "outer cross vecdot matmul"),
        *_lines("""
            np.linalg.norm(t); np.linalg.solve(s, u); np.linalg.solve(m, t)
            np.linalg.vector_norm(t)
            np.linalg.cholesky(m, upper=True); np.linalg.eigvalsh(m, "U"); np.linalg.matrix_norm(t)
            [each**2 for each in np.linalg.eigh(s)]; np.linalg.svd(t, compute_uv=False)
            [each**2 for each in np.linalg.svd(t, full_matrices=False)]
            np.linalg.matrix_power(s, -3)
            np.linalg.det(m * [1, 0, 1]); np.linalg.multi_dot([a, m, u]); np.linalg.tensordot(a, b)
            np.linalg.matrix_transpose(t)
        """),
    ],
    "`scipy.special`": [
        *_each("special.{}(a - 1)", "expit log_expit erf erfc erfcx ndtr log_ndtr log1p expm1"),
        *_each("special.{}(a / 3)", "logit erfinv ndtri gamma gammaln loggamma digamma"),
        *_each("special.{}(a, u)", "beta betaln xlogy xlog1py"),
    ],
    "With `like=`": _lines("""
        np.array([[c, 1], [u[0], 2]], like=u); np.asarray([u, v], like=u); np.full(3, c, like=u)
        np.zeros(3, like=u) + np.ones(3, like=u) * np.arange(3.0, like=u) + u; np.eye(3, like=u) @ u
    """),
}


def names(sample: str) -> list[str]:
    """The function that a sample is for, as it is written there."""
    return re.findall(r"(?:np|special)\.[\w.]+(?=\()", sample)[: 4 if "like=" in sample else 1]
