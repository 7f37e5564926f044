"""CuPy and PyTorch. Without a GPU these meet stand-ins."""

import numpy as np
import pytest

import numbact
from devtools.calls import call
from devtools.row_reference import assert_row_accuracy
from numbact.cuda.transfer import to_host
from tests.cuda.foreign import Foreign
from tests.helpers import assert_all, assert_same_bits, each_activation, each_dtype, normal


@each_dtype
def test_cupy_in_and_out(cupy, dtype):
    x, weight = normal((4, 5, 6), dtype), normal(5, dtype)
    with cupy.cuda.Stream(non_blocking=True):
        on_device = cupy.asarray(x).transpose(2, 1, 0)
        results = numbact.prelu_backward(on_device, on_device, cupy.asarray(weight))
        assert [type(each) for each in results] == [cupy.ndarray] * 2
        assert (results[0].strides, results[1].shape) == (on_device.strides, (5,))
        assert_same_bits(results[0].get(), numbact.prelu_backward(x.T, x.T, weight)[0])
        assert numbact.relu(on_device[:0]).shape == (0, 5, 4)


@each_dtype
def test_torch_in_and_out(torch, dtype):
    x, kind = normal((3, 4), dtype), getattr(torch, np.dtype(dtype).name)
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor = torch.tensor(x.astype(float).tolist(), dtype=kind, device="cuda").T
        y = numbact.gelu(tensor)
        assert (type(y), y.dtype, y.stride()) == (torch.Tensor, kind, tensor.stride())
        assert_all(numbact.gelu(x.T), y.tolist())
        weight = torch.tensor([1, 2, 3], dtype=kind, device="cuda")
        assert_all(numbact.prelu(x.T, [1, 2, 3]), numbact.prelu(tensor, weight).tolist())


def test_torchs_autograd_is_not_deceived(torch):
    x, out = (torch.tensor([-1, 2], dtype=torch.float32, device="cuda") for _ in range(2))
    with pytest.raises(TypeError, match=r"^x requires grad.*x\.detach\(\)"):
        numbact.relu(x.requires_grad_())
    version = out._version
    with torch.no_grad():
        assert numbact.relu(x, out=out) is out
    assert (out.tolist(), out._version) == ([0, 2], version + 1)
    with pytest.raises(TypeError, match=r"^x must hold float32"):
        numbact.relu(torch.tensor([1], dtype=torch.complex64, device="cuda"))


@pytest.mark.emulated
def test_each_librarys_current_stream_is_used(cupy, torch, emulator):
    for x in (cupy.asarray([1.0]), torch.tensor([1], dtype=torch.float64, device="cuda")):
        emulator.log.clear()
        numbact.relu(x)
        with cupy.cuda.Stream() as stream:
            numbact.relu(x)
        assert [launch.stream for launch in emulator.log] == [1, stream.ptr]


@pytest.mark.gpu
def test_a_result_follows_slow_work_on_a_cupy_stream_that_is_not_waited_for(cupy):
    source = "long long t = clock64(); while (clock64() - t < 1000000000); y = 2;"
    slow = cupy.ElementwiseKernel("", "float32 y", source)
    x, ones = cupy.zeros(64, np.float32), cupy.ones(64, np.float32)
    numbact.relu_backward(ones, slow(cupy.empty_like(x)))  # compiles both
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        y = numbact.relu_backward(ones, slow(x))
        assert not stream.done
    # Here x is on the default stream, and grad on the busy one.
    crossed = numbact.relu_backward(
        Foreign(x, np.float32, stream=stream.ptr), Foreign(ones, np.float32)
    )
    assert_all(to_host(crossed), 2)
    assert_all(y.get(), 1)


@pytest.mark.gpu
def test_a_result_follows_slow_work_on_a_torch_stream_that_is_not_waited_for(torch):
    x = numbact.relu(torch.zeros(64, device="cuda"))
    x.fill_(0)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        torch.cuda._sleep(1_000_000_000)
        y = numbact.relu(x.fill_(2))
        assert not stream.query()
        assert y.tolist() == [2] * 64


def model(weights, x, labels):
    """Touches every kind of rule."""
    hidden = numbact.prelu(x @ weights["first"].T + 1, weights["slopes"])
    hidden = np.concatenate([numbact.gelu(hidden), numbact.clamp(hidden, max=weights["bound"])], 1)
    hidden = np.where(hidden > 0.5, np.sqrt(abs(hidden) + 1), np.maximum(hidden, -1) ** 2)
    scores = np.stack([np.tanh(hidden[:, ::2]), np.float32(2) ** hidden[:, 1::2]]).mean(0)
    picked = numbact.primitive(np.sin, lambda g, x: g * np.cos(x))(scores[labels, labels])
    return np.log(np.exp(scores).sum(1)).mean() - picked.mean() + np.dot(scores.max(), 0.5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16])
def test_the_tape_on_cupy_arrays(cupy, dtype):
    shapes = {"first": (3, 4), "slopes": (3,), "bound": (), "unused": (2,)}
    weights = {name: np.asarray(normal(shape, dtype) / 9) for name, shape in shapes.items()}
    x, labels = normal((5, 4), dtype, 1) / 3, np.array([0, 2, 2, 1])
    expected = numbact.grad(model)(weights, x, labels)
    on_device = {name: cupy.asarray(each) for name, each in weights.items()}
    for name, got in numbact.grad(model)(on_device, cupy.asarray(x), labels).items():
        assert (type(got), got.dtype, got.shape) == (cupy.ndarray, dtype, shapes[name])
        tolerance = 32 * np.finfo(dtype).eps
        np.testing.assert_allclose(got.get(), expected[name], tolerance, tolerance)


@pytest.mark.slow
@each_activation
def test_third_derivatives_on_cupy_arrays(cupy, label):
    def function(x):
        return call(label, x) * x

    third = numbact.elementwise_grad(numbact.elementwise_grad(numbact.elementwise_grad(function)))
    x = normal(9, np.float64)
    np.testing.assert_allclose(third(cupy.asarray(x)).get(), third(x), 1e-10, 1e-14)


def test_a_host_grad_for_a_device_result_is_refused(cupy):
    _, pullback = numbact.vjp(numbact.relu, cupy.asarray([-1.0, 2.0]))
    assert_all(pullback(3)[0].get(), [0, 3])
    with pytest.raises(TypeError, match=r"^grad must be where y is"):
        pullback(np.ones(2))


@pytest.mark.slow
def test_second_derivatives_of_gated_and_row_functions_on_cupy_arrays(cupy):
    def loss(x, where):
        hidden = numbact.glu(numbact.swiglu(x, x * x))
        return numbact.logsumexp(numbact.softmax(hidden, where=where) * hidden, where=where).sum()

    second = numbact.elementwise_grad(numbact.grad(loss))
    x, where = normal((3, 8), np.float64) / 3, np.array([True, True, False, True])
    got = second(cupy.asarray(x), cupy.asarray(where)).get()
    np.testing.assert_allclose(got, second(x, where), 1e-10, 1e-14)


@pytest.mark.slow
@pytest.mark.parametrize(
    "call",
    [
        lambda x, classes: numbact.cross_entropy(x, classes, weight=x[0] ** 2, label_smoothing=0.1),
        lambda x, classes: numbact.cross_entropy(x, numbact.sparsemax(x)),
        lambda x, classes: numbact.binary_cross_entropy_with_logits(x, 0.3),
        lambda x, classes: numbact.rms_norm(numbact.layer_norm(x, x[0], x[1]), x[2]),
        lambda x, classes: numbact.logaddexp(numbact.softcap(x, 2.0), numbact.log_ndtr(x[0])),
    ],
)
def test_second_derivatives_of_losses_and_norms_on_cupy_arrays(cupy, call):
    second = numbact.elementwise_grad(numbact.grad(lambda *given: (call(*given) ** 3).sum()))
    x, classes = normal((3, 8), np.float64) / 3, np.array([7, -100, 0])
    got = second(cupy.asarray(x), cupy.asarray(classes)).get()
    np.testing.assert_allclose(got, second(x, classes), 1e-9, 1e-12)


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "axis"), [((5, 1000), 1), ((2, 70_001), 1), ((50, 40), 0)])
def test_log_softmax_of_a_cupy_array_is_accurate_with_the_saved_sums(cupy, shape, axis):
    x, grad = 4 * normal(shape, np.float32), normal(shape, np.float32, 1)
    _, pullback = numbact.vjp(lambda x: numbact.log_softmax(x, axis), cupy.asarray(x))
    assert_row_accuracy("log_softmax", pullback(cupy.asarray(grad))[0].get(), x, grad, axis)


@pytest.mark.gpu
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("shape", [(100_000, 10), (4096, 4096), (256, 50_257)])
def test_large_rows_agree_with_pytorch(torch, shape, axis):
    x, grad = (torch.randn(shape, dtype=torch.float64, device="cuda") for _ in range(2))
    y = torch.softmax(x, axis)
    torch.testing.assert_close(numbact.softmax(x, axis), y, rtol=1e-13, atol=0)
    dx = y * (grad - (grad * y).sum(axis, keepdim=True))
    torch.testing.assert_close(numbact.softmax_backward(grad, x, axis), dx, rtol=0, atol=1e-13)
