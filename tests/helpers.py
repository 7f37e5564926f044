"""Parametrising tests, making inputs, comparing bits, and running fresh interpreters."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import numbact
from devtools import row_reference
from devtools.ulps import widened
from numbact.core.definition import REGISTRY
from numbact.cuda.transfer import run_on_device
from numbact.dispatch import run

ROOT = Path(__file__).parents[1]
DTYPES = [np.float32, np.float64, numbact.bfloat16, np.float16]
# Below, at and above the vector width and its unrolled multiples.
LENGTHS = [1, 2, 3, 7, 8, 15, 16, 17, 31, 33, 64, 65, 127, 131, 1027]

each_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=lambda dtype: np.dtype(dtype).name)
each_activation = pytest.mark.parametrize("label", REGISTRY)
each_row_function = pytest.mark.parametrize("name", row_reference.NAMES)
each_pass = pytest.mark.parametrize("is_backward", [False, True], ids=["forward", "backward"])


def normal(shape, dtype, seed=0):
    return np.asarray(3 * np.random.default_rng(seed).standard_normal(shape)).astype(dtype)


def random_bits(count, dtype, seed=0):
    return np.frombuffer(np.random.default_rng(seed).bytes(count * np.dtype(dtype).itemsize), dtype)


def assert_same_bits(got, expected):
    """Equal in dtype, shape, value and the sign of zero. All NaNs count as one."""
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    got, expected = widened(got), widened(expected)
    np.testing.assert_array_equal(got, expected)
    np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(expected[got == 0]))


def runner_on(target, function=run):
    return run_on_device(function) if target == "cuda" else function


def assert_all(got, expected):
    np.testing.assert_array_equal(widened(got), expected)


def start_python(code, **environment):
    inherited = {key: value for key, value in os.environ.items() if "NUM_THREADS" not in key}
    source = f"import numpy as np, numbact\n{textwrap.dedent(code)}"
    return subprocess.Popen(
        [sys.executable, "-c", source],
        env={**inherited, **{key: str(value) for key, value in environment.items()}},
        cwd=environment.get("PYTHONPATH", ROOT),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    """What the process printed. It must end well, and without a word on standard error."""
    try:
        output, complaints = process.communicate(timeout=300)
    except subprocess.TimeoutExpired:
        process.kill()
        raise
    assert (process.returncode, complaints) == (0, ""), complaints
    return output.strip()


def run_python(code, **environment):
    return finish(start_python(code, **environment))
