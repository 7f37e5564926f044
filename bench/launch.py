"""Python's cost of a call on a device, with a driver and a CuPy that do nothing. Needs no GPU."""

import ctypes
import sys
import timeit
from pathlib import Path
from types import SimpleNamespace

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import numpy as np

import numbact
from devtools.cuda import machine
from devtools.cuda.emulator import cupy
from devtools.markdown import table
from numbact.cuda import driver


def array(values: np.ndarray) -> cupy.ndarray:
    """With plain attributes, which are as quick to read as CuPy's."""
    result = cupy.asarray(values)
    vars(result).update({n: getattr(values, n) for n in ("shape", "strides", "dtype", "size")})
    return result


def main() -> None:
    if machine.EMULATOR is None:
        sys.exit("this needs the emulated driver: on a GPU, run bench/gpu.py")
    sys.modules["cupy"] = cupy
    x, weight = array(np.ones((2, 4), np.float32)), array(np.ones(4, np.float32))
    classes = array(np.arange(2))
    fused = numbact.fuse(lambda x, bias, scale: numbact.gelu(x + bias) * scale)
    calls = {
        "relu": lambda: numbact.relu(x),
        "elu": lambda: numbact.elu(x, 0.5),
        "gelu_backward": lambda: numbact.gelu_backward(x, x),
        "swiglu": lambda: numbact.swiglu(x, x),
        "relu with out": lambda: numbact.relu(x, out=x),
        "a fused function": lambda: fused(x, weight, 0.5),
        "softmax": lambda: numbact.softmax(x),
        "layer_norm": lambda: numbact.layer_norm(x, weight, weight),
        "cross_entropy": lambda: numbact.cross_entropy(x, classes),
        "prelu_backward": lambda: numbact.prelu_backward(x, x, weight),
        "layer_norm_backward": lambda: numbact.layer_norm_backward(x, x, weight, weight),
    }
    for call in calls.values():
        call()
    ctypes.c_void_p.in_dll(ctypes.CDLL("libcuda.so.1"), "handler").value = None
    driver._contexts[0] = 0  # the idle driver names no context
    stream = SimpleNamespace(ptr=0)
    cupy.empty, cupy.cuda.get_current_stream = lambda *_: x, lambda _: stream
    x.transpose = lambda _: x
    lines = [
        [name, f"{min(timeit.repeat(call, number=1000, repeat=15)) * 1000:.0f}"]
        for name, call in calls.items()
    ]
    print(table(["Call", "µs"], lines))


if __name__ == "__main__":
    main()
