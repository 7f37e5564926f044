"""`--input file.safetensors:key`."""

import json
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

from numbact.cli import UsageError, arrays
from tests.helpers import assert_same_bits, each_dtype, normal, run_python


def with_header(path, header, data=b""):
    text = json.dumps(header).encode()
    with path.open("wb") as stream:
        stream.write(len(text).to_bytes(8, "little") + text)
        stream.truncate(8 + len(text) + data) if isinstance(data, int) else stream.write(data)
    return path


@each_dtype
def test_a_tensor_by_its_key_whatever_the_suffix(tmp_path, dtype):
    x, path = normal((2, 3), dtype), tmp_path / "a:b.bin"
    save_file({"onnx::w": x, "other": np.arange(3)}, path)
    assert_same_bits(arrays.read(f"{path}:onnx::w").array, x)
    with pytest.raises(UsageError, match=r"as file\.safetensors:key: onnx::w, other"):
        arrays.read(str(path))


def test_bfloat16_in_a_fresh_process(tmp_path):
    header = {"w": {"dtype": "BF16", "shape": [1], "data_offsets": [0, 2]}}
    path = with_header(tmp_path / "one", header, b"\xc0\x3f")
    code = f"from numbact.cli import arrays; print(arrays.read({str(path)!r}).array)"
    assert run_python(code) == "[1.5]"


@pytest.mark.parametrize(
    ("dtype", "shape", "size", "present", "message"),
    [
        ("U8", [2**25 + 1], 2**25 + 1, 2**25 + 1, "the limit is 33,554,432 elements"),
        ("F32", [2**40], 2**42, 0, "truncated or damaged"),
        ("F32", [4], 16, 15, "truncated or damaged"),
        ("F8_E4M3", [4], 4, 4, "in F8_E4M3, which cannot be checked"),
        ("F32", [0], 0, 0, "holds no numbers"),
    ],
)
def test_what_is_refused(tmp_path, dtype, shape, size, present, message):
    header = {"w": {"dtype": dtype, "shape": shape, "data_offsets": [0, size]}}
    with pytest.raises(UsageError, match=message):
        arrays.read(str(with_header(tmp_path / "bad", header, present)))


def test_without_the_library(tmp_path, monkeypatch):
    save_file({"w": np.ones(2)}, tmp_path / "w")
    monkeypatch.setitem(sys.modules, "safetensors", None)
    with pytest.raises(UsageError, match="install numbact with its safetensors extra"):
        arrays.read(str(tmp_path / "w"))
