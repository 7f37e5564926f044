"""What mypy makes of a user's program."""

import re
import subprocess
import sys

import pytest

from tests.helpers import ROOT

pytestmark = pytest.mark.slow

# A line that mypy must reject ends with the code of its error.
PROGRAM = """
from functools import partial
from typing import assert_type

import dask.array as da
import numpy as np
import xarray as xr
from numpy.typing import NDArray

import numbact

single: NDArray[np.float32] = np.ones(4, np.float32)
whole: NDArray[np.int64] = np.arange(4)
named = xr.DataArray(single, dims="time")

s: float = numbact.gelu(1.0)
assert_type(numbact.gelu(np.float32(1)), np.float32)
assert_type(numbact.gelu(single, "tanh", out=single), NDArray[np.float32])
assert_type(numbact.elu(x=single, alpha=[1, 2, 3, 4]), NDArray[np.float32])
assert_type(numbact.gelu(whole), NDArray[np.float64])
assert_type(numbact.gelu([[1, 2.0]]), NDArray[np.float64])
assert_type(numbact.gelu(named).sel(time=0), xr.DataArray)
assert_type(numbact.softmax(xr.Dataset({"a": named}), dim="time"), xr.Dataset)
assert_type(numbact.gelu(da.Array({}, "x", (), float)), da.Array)  # type: ignore[no-untyped-call]
assert_type(numbact.gelu_backward(1.0, named), xr.DataArray)
assert_type(numbact.swiglu_backward(1, named, named), tuple[xr.DataArray, xr.DataArray])
assert_type(numbact.prelu_backward(1, single, 0.25)[0], NDArray[np.float32])
assert_type(numbact.ufuncs.gelu, np.ufunc)
report: numbact.Report = numbact.gradcheck(numbact.gelu, (single,))
partial(numbact.gelu, approximate="tanh")(single)
numbact.grad(numbact.relu)(1.0)
[function.__name__ for function in (numbact.relu, numbact.tanh)]

numbact.gelu(single, approximate="tnah")  # call-overload
numbact.geglu_backward(1, single, single, "tnah")  # call-overload
numbact.elu(single, beta=1)  # call-overload
numbact.relu(None)  # call-overload
numbact.gelu(single).sel(time=0)  # attr-defined
text: str = numbact.gelu(1.0)  # assignment
"""


def test_mypy_accepts_right_calls_and_rejects_wrong_ones(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "mypy.ini").write_text(
        f"[mypy]\nstrict = True\nmypy_path = {ROOT}\nfollow_imports = silent\n"
    )
    command = [sys.executable, "-m", "mypy", "program.py"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    found = re.findall(r"^program.py:(\d+): error: .*\[([\w-]+)\]$", output, re.MULTILINE)
    lines = enumerate(PROGRAM.splitlines(), 1)
    expected = [(str(n), m[1]) for n, line in lines if (m := re.search(r"# ([\w-]+)$", line))]
    assert [*dict.fromkeys(found)] == expected, output
