"""Streams, devices, and what is refused."""

import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import numbact
from devtools.cuda.emulator.driver import Launch
from devtools.cuda.machine import HAS_GPU
from numbact.cli.main import main
from numbact.cuda.transfer import to_device, to_host
from tests.cuda.foreign import Foreign
from tests.helpers import assert_all, run_python

X = np.float32([-1, 0, 2])


def events(emulator):
    return [each.stream if isinstance(each, Launch) else each for each in emulator.log]


@pytest.mark.emulated
def test_work_goes_on_the_producers_stream_and_nothing_waits_or_is_copied(cuda, emulator):
    own, x = cuda.stream(), to_device(np.ones((300, 3), np.int32))
    for given, expected in [(None, 1), (1, 1), (2, 2), (int(own), int(own))]:
        operand, weight = (Foreign(each, np.int32, stream=given) for each in (x, x[0]))
        emulator.log.clear()
        results = numbact.prelu_backward(operand, operand, weight)
        # Memory that is freed in stream order makes the default stream wait, and not this one.
        assert set(events(emulator)) - {("order", expected, 1)} == {expected}
        assert [each.__cuda_array_interface__["stream"] for each in results] == [expected] * 2
    assert numbact.relu(x.bind(own)).stream is own


@pytest.mark.emulated
def test_other_streams_are_ordered_before_and_after(cuda, emulator):
    streams = [cuda.stream() for _ in range(3)]
    x, grad, out = (to_device(X, stream) for stream in streams)
    emulator.log.clear()
    numbact.relu_backward(grad, x, out=out)
    own, *others = map(int, streams)
    assert events(emulator) == [
        *(("order", other, own) for other in others),
        own,
        *(("order", own, other) for other in others),
    ]


@pytest.mark.emulated
def test_the_arrays_device_is_used_and_the_current_one_left_alone(cuda, emulator):
    with cuda.gpus[1]:
        x = to_device(X)
    with cuda.gpus[0]:
        y, other = numbact.relu(x), to_device(X)
        assert emulator.device == 0
    assert emulator.allocations[y.__cuda_array_interface__["data"][0]].device == 1
    with pytest.raises(ValueError, match=r"^grad must be on x's device, 1; got device 0"):
        numbact.relu_backward(other, x)
    assert [launch.device for launch in emulator.launches] == [1]


def test_many_threads_at_once():
    def work(number):
        x = to_device(np.full(50, -1, np.float32))
        return {to_host(numbact.leaky_relu(x, number))[-1] for _ in range(20)}

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(work, range(12))) == [{-number} for number in range(12)]


@pytest.mark.parametrize("name", ["x", "grad", "alpha", "out"])
def test_host_and_device_do_not_mix(name):
    operands = {key: to_device(X) for key in ("x", "grad", "alpha", "out")}
    with pytest.raises(TypeError, match=f"^{name} must be a CUDA array"):
        numbact.elu_backward(**{**operands, name: X.copy()})
    with pytest.raises(TypeError, match="must be a CUDA array"):
        numbact.elu_backward(**{**dict.fromkeys(operands, X.copy()), name: operands[name]})
    assert_all(to_host(operands["out"]), X)


@pytest.mark.parametrize(
    ("name", "change", "error", "message"),
    [
        ("x", {"typestr": "<c8", "shape": (1,)}, TypeError, "must hold float32"),
        ("x", {"typestr": "|V2", "shape": (2,)}, TypeError, r"x\.view\(numbact\.bfloat16\)"),
        ("x", {"mask": X}, TypeError, "without a mask"),
        ("x", {"stream": 0}, TypeError, "malformed"),
        ("x", {"strides": (4, 4)}, TypeError, "malformed"),
        ("x", {"data": None}, TypeError, "malformed"),
        ("x", {"data": (X.ctypes.data, False)}, ValueError, "must lie in CUDA memory"),
        ("grad", {"shape": (2,)}, ValueError, "must broadcast"),
        ("alpha", {"shape": (3, 1)}, ValueError, "must broadcast"),
        ("out", {"shape": (2,)}, ValueError, "the result's shape"),
        ("out", {"typestr": "<f2"}, TypeError, "the result's dtype"),
        ("out", {"strides": (0,)}, ValueError, "a place of its own"),
    ],
)
def test_bad_arrays_are_named_and_nothing_is_written(name, change, error, message):
    operands = {key: to_device(X) for key in ("x", "grad", "alpha", "out")}
    with pytest.raises(error, match=f"^{name} .*{message}"):
        numbact.elu_backward(**{**operands, name: Foreign(operands[name], X.dtype, **change)})
    assert_all(to_host(operands["out"]), X)


def test_a_read_only_array_is_read_and_not_written():
    x = to_device(X)
    frozen = Foreign(x, X.dtype, data=(x.__cuda_array_interface__["data"][0], True))
    assert_all(to_host(numbact.relu(frozen)), [0, 0, 2])
    with pytest.raises(ValueError, match=r"^out must be writable"):
        numbact.relu(x, out=frozen)


def test_parameters_on_the_host_are_checked():
    x = to_device(X)
    for bad in (-1, np.array(-1.0), 1e60):
        with pytest.raises(ValueError, match=r"^lambd must be finite and at least 0"):
            numbact.softshrink(x, bad)
    with pytest.raises(ValueError, match=r"^max_val must be a number other than NaN"):
        numbact.hardtanh(x, x, np.nan)
    assert_all(to_host(numbact.clamp(x, max=to_device(X - 1))), X - 1)


@pytest.mark.parametrize(
    ("name", "parameter", "bad"),
    [
        ("softshrink", "lambd", -1),
        ("leaky_relu", "negative_slope", np.inf),
        ("celu", "alpha", 0),
        ("softplus", "threshold", np.nan),
        ("hardtanh", "min_val", 2),
    ],
)
def test_a_bad_parameter_on_the_device_gives_nan_there_alone(name, parameter, bad):
    x, keyword = to_device(X), {parameter: to_device(np.float32([0.5, 0.5, bad]))}
    forward, backward = getattr(numbact, name), getattr(numbact, f"{name}_backward")
    for result in (forward(x, **keyword), backward(1, x, **keyword)):
        assert np.isnan(to_host(result)).tolist() == [False, False, True]


def test_what_needs_host_arrays_does_not_fetch_them_unasked():
    for function in (
        numbact.elementwise_grad(numbact.relu),
        lambda x: numbact.gradcheck(np.sin, x),
    ):
        with pytest.raises(TypeError, match="must be on the host"):
            function(to_device(X))


@pytest.mark.slow
def test_the_command_checks_the_kernels(capsys, tmp_path):
    command = ["gradcheck", "--device", "cuda"]
    assert (
        main([*command, "hardswish", "prelu", "gelu_tanh", "--dtype=float32,bfloat16", "--strict"])
        == 0
    )
    (ops := tmp_path / "ops.py").write_text(
        "import numbact\ndef backward(grad, x):\n"
        "    assert x.__cuda_array_interface__\n    return numbact.clamp_backward(grad, x, min=0)"
    )
    assert main([*command, "relu", f"--backward={ops}:backward"]) == 1
    assert re.search("breaks the convention(.|\n)*--device=cuda", capsys.readouterr().out)
    assert main([*command, "numpy:sin"]) == main([*command, "relu", "--order=2"]) == 2
    assert main(["info"]) == 0
    assert re.search(r"numba-cuda \S+ on .* \(sm_\d+\)", capsys.readouterr().out)


CALL = """
    from numbact.cli.main import main
    class Array:
        __cuda_array_interface__ = {"shape": (1,), "typestr": "<f4", "data": (16, False)}
    try:
        numbact.relu(Array())
    except RuntimeError as error:
        print(error)
    main(["info"])
"""
NOT_INSTALLED = """
    import importlib.metadata as metadata
    real = metadata.version
    metadata.version = lambda name: real("absent" if name == "numba-cuda" else name)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setup", "environment", "advice"),
    [
        (NOT_INSTALLED, {}, "its cuda13 extra"),
        ("", {"CUDA_VISIBLE_DEVICES": ""} if HAS_GPU else {}, "install NVIDIA's driver"),
        ("", {"NUMBA_ENABLE_CUDASIM": 1}, "unset NUMBA_ENABLE_CUDASIM"),
    ],
    ids=["numba-cuda", "driver", "simulator"],
)
def test_one_line_says_what_is_missing(setup, environment, advice):
    lines = run_python(setup + CALL, **environment).splitlines()
    assert [advice in lines[0], advice in " ".join(lines[1:])] == [True, True]


def test_nothing_of_cuda_is_imported_for_host_arrays():
    code = """
        import sys
        numbact.prelu_backward(1, [[1, 2]], [1, 2])
        print({"numbact.cuda", "numba.cuda", "cupy", "torch"} & set(sys.modules))
    """
    assert run_python(code) == "set()"
