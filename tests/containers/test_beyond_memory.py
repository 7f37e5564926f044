"""Dask arrays and memory maps."""

import tracemalloc

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr

import numbact
from tests.helpers import assert_all, assert_same_bits, each_dtype, normal, run_python, start_python

pytestmark = pytest.mark.slow

X, GRAD = normal((2, 12, 10), np.float32)


def refuse(*_, **__):
    raise AssertionError("computed too early")


def check(function, *arrays):
    with dask.config.set(scheduler=refuse):
        chunks = [(5, 4), (7, 3), (2, 10)]
        lazy = function(
            *(da.from_array(a, c[-a.ndim :]) for a, c in zip(arrays, chunks, strict=False))
        )
    results = lazy, function(*arrays)
    for got, expected in zip(*(r if isinstance(r, tuple) else [r] for r in results), strict=True):
        assert (type(got), got.dtype, got.shape) == (da.Array, expected.dtype, expected.shape)
        computed = got.compute()
        assert computed.dtype == expected.dtype
        np.testing.assert_allclose(computed.astype(float), expected.astype(float), 1e-5, 1e-6)


@each_dtype
def test_it_stays_lazy_with_the_right_dtype(dtype):
    check(numbact.gelu, X.astype(dtype))
    check(numbact.gelu_backward, GRAD, X.astype(dtype))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, g: numbact.relu(x.astype(int)),
        lambda x, g: numbact.softshrink(x, abs(g[0])),
        lambda x, g: numbact.clamp_backward(g[:, :1], x, np.linspace(-1, 0, 10)),
        lambda x, g: numbact.elu(X, abs(g)),
        lambda x, g: numbact.prelu_backward(g, x, np.linspace(0, 1, 12), axis=0),
        lambda x, g: numbact.prelu_backward(2, x, 0.25),
        lambda x, g: numbact.swiglu_backward(g, x, g),
        lambda x, g: numbact.glu(x, 0),
        lambda x, g: numbact.glu_backward(g[:, :5], x),
        lambda x, g: numbact.softmax(x, 0, where=g > -1),
        lambda x, g: numbact.log_softmax_backward(g, x),
        lambda x, g: numbact.logsumexp(x, None),
        lambda x, g: numbact.logsumexp(x, 0, keepdims=True),
        lambda x, g: numbact.logsumexp_backward(g[:, 0], x),
    ],
)
def test_every_kind_of_call(function):
    check(function, X, GRAD)


def test_inside_xarray_and_around_masks():
    x = xr.DataArray(da.from_array(X, 4), dims=("a", "b"))
    x.name = None
    with dask.config.set(scheduler=refuse):
        y = numbact.logsumexp(numbact.silu_backward(x.T, x), dim="a")
    assert (y.name, y.dims, y.dtype, type(y.data)) == (None, ("b",), np.float32, da.Array)
    np.testing.assert_allclose(y, numbact.logsumexp(numbact.silu_backward(X, X), 0), 1e-6)
    assert_all(numbact.softmax(da.ma.masked_less(x.data, 0)).compute().mask, X < 0)


def test_unknown_lengths_and_out():
    x = da.from_array(X.ravel(), 50)
    assert_same_bits(numbact.tanh(x[x > 0]).compute(), numbact.tanh(X[X > 0]))
    assert_same_bits(numbact.tanh(x, out=np.empty(X.size, np.float32)), numbact.tanh(X.ravel()))


def test_a_memory_map_takes_the_other_operands_chunks_and_stays_on_disk(tmp_path):
    mapped = np.memmap(tmp_path / "x", np.float32, "w+", shape=(4000, 1000))
    lazy = da.ones(mapped.shape, np.float32, chunks=(500, 1000))
    tracemalloc.start()
    results = numbact.sigmoid_backward(lazy, mapped), numbact.sigmoid_backward(mapped, lazy)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (peak < mapped.nbytes / 4, results[0].chunks) == (True, lazy.chunks)
    assert_all(results[0].compute(), 0.25)


def test_bad_input_is_refused_before_anything_is_computed():
    x = da.from_array(X, 4)
    for call, message in [
        (lambda: numbact.softshrink(x, -1), "lambd must be"),
        (lambda: numbact.relu_backward(x[:5], x), "grad must broadcast"),
        (lambda: numbact.softmax(x, 2), "axis must be"),
        (lambda: numbact.reglu(x, x[:1]), "b must have a's shape"),
    ]:
        with dask.config.set(scheduler=refuse), pytest.raises(ValueError, match=f"^{message}"):
            call()


def test_tasks_are_named_after_their_function_and_keyed_by_its_parameters():
    x = da.from_array(X, 4)
    first, again, other = (numbact.elu(x, alpha).name for alpha in (1.0, 1.0, 2.0))
    assert (first.startswith("elu-"), first == again, first == other) == (True, True, False)


@pytest.mark.parametrize(
    ("values", "grad", "expected"),
    [
        (np.float16([-6e4, -6e4]), 1, -np.inf),
        ([-1e308, -1e308], 1, -np.inf),
        ([-np.inf, -np.inf], [1, -1], np.nan),
        (np.uint32([0x7F80_0001, 0]).view(np.float32), 1, np.nan),
    ],
)
def test_the_weights_gradient_gives_no_warning(values, grad, expected):
    x = da.from_array(np.asarray(values), 1)
    assert_all(numbact.prelu_backward(grad, x, 0.5)[1].compute(), expected)


def test_a_task_keeps_to_its_own_thread():
    code = """
        import dask.array as da, threading
        numbact.set_num_threads(4)
        numbact.gelu(da.ones(4_000_000, chunks=1_000_000)).sum().compute()
        print([each.name for each in threading.enumerate() if each.name.startswith("numbact")])
    """
    assert run_python(code) == "[]"


def run_cluster(code, **environment):
    """A cluster may log as it starts and stops, so standard error is not held against it."""
    with start_python(code, **environment) as process:
        try:
            output, complaints = process.communicate(timeout=600)
        finally:
            process.kill()
    assert process.returncode == 0, complaints
    return output.strip()


CLUSTER = """
    import logging
    import dask.array as da
    from distributed import Client, LocalCluster

    def compiled():
        from numbact.codegen import compiler
        return [name for name in compiler.KERNELS if name.startswith(("gelu", "custom"))]

    if __name__ == "__main__":
        cube, _ = numbact.activation(lambda x: x**3, lambda x: 3 * x**2)
        options = dict(host="127.0.0.1", dashboard_address=None, silence_logs=logging.CRITICAL)
        cluster = LocalCluster(n_workers=3, threads_per_worker=2, **options)
        with cluster, Client(cluster) as client:
            plain = np.linspace(-2, 2, 600_000).reshape(600, 1000)
            x = da.from_array(plain, (10, 1000))
            for _ in range(2):
                y = numbact.gelu_backward(cube(x), x).compute()
            print((y == numbact.gelu_backward(cube(plain), plain)).all())
            print(sorted({len(each) for each in client.run(compiled).values()} - {0, 1}))
"""


def test_a_cluster_from_a_cold_shared_cache_compiles_once_in_each_worker(tmp_path):
    assert run_cluster(CLUSTER, NUMBACT_CACHE_DIR=tmp_path).split() == ["True", "[2]"]
    assert len(list(tmp_path.glob("*/gelu_backward*"))) == 1


def test_the_streaming_example(tmp_path):
    code = f"""
        from pathlib import Path
        from examples import streaming
        size, error = streaming.main(Path(r"{tmp_path}"))
        print(size > 3 * streaming.WORKER_BYTES, error < 1e-6)
    """
    assert run_cluster(code).endswith("True True")


WEIGHTS = np.linspace(0, 1, 2000)
MAPPED_CALLS = {
    "gelu": lambda x, out: numbact.gelu(x, out=out),
    "array parameter": lambda x, out: numbact.prelu(x, WEIGHTS, out=out),
    "gated": lambda x, out: numbact.swiglu(x, x, out=out),
    "softmax": lambda x, out: numbact.softmax(x, out=out),
    "row backward": lambda x, out: numbact.softmax_backward(x, x, out=out),
    "reduction": lambda x, out: numbact.logsumexp(x),
    "dweight": lambda x, out: numbact.prelu_backward(1.0, x, 0.25, out=out)[1],
    "dweights": lambda x, out: numbact.prelu_backward(x, x, WEIGHTS, out=out)[1],
}


@pytest.mark.parametrize(
    ("dtype", "offset"), [("f4", 0), ("f4", 1), (">f4", 0), ("i2", 0), (">i2", 1), ("?", 0)]
)
@pytest.mark.parametrize("name", MAPPED_CALLS)
def test_memory_maps_need_no_temporary(tmp_path, name, dtype, offset):
    numbact.set_num_threads(1)  # each thread has scratch of its own
    function, shape = MAPPED_CALLS[name], (12_000 if "dweight" in name else 4000, 2000)
    x = np.memmap(tmp_path / "x", dtype, "w+", offset, shape)
    # Whole numbers, so that their sums are exact in any order.
    x[:] = normal(shape[1], np.float32).round()
    x[::7] = 1
    expected = function(np.array(x, np.float32 if "f" in dtype else np.float64), None)
    out = np.memmap(tmp_path / "y", expected.dtype, "w+", offset, shape)
    function(x, out)
    tracemalloc.start()
    got = function(x, out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < out.nbytes / 20
    assert (got is out) == (expected.shape == shape)
    assert (got.dtype, np.array_equal(got, expected)) == (expected.dtype, True)
