"""Read the array that `--input` names."""

import math
import zipfile
import zlib
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from numbact.cli import UsageError, tables
from numbact.dtypes import BFLOAT16, Array
from numbact.operands import real_array

MAX_ELEMENTS = 1 << 25
MAX_TEXT_BYTES = 1 << 26


def read(name: str) -> Array:
    """A .npy file, `file.npz:key`, or a table as text. The content decides, not the suffix."""
    file, key = name, None
    if ":" in name and not Path(name).exists():
        file, _, key = name.rpartition(":")
    try:
        with Path(file).open("rb") as stream:
            array = _read_stream(stream, key)
        if not array.size:
            raise ValueError("holds no numbers")
        return real_array("the array", array)
    except OSError as error:
        raise UsageError(f"{file}: {error.strerror or error}") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise UsageError(f"{file}: truncated or damaged archive ({error})") from None
    except (ValueError, TypeError) as error:
        raise UsageError(f"{file}: {' '.join(str(error).split())}") from None


def _read_stream(stream: IO[bytes], key: str | None) -> Array:
    start = stream.read(len(npy.MAGIC_PREFIX))
    if start.startswith(b"PK\x03\x04") or start.startswith(b"PK\x05\x06"):
        return _read_npz(stream, key)
    if key is not None:
        raise ValueError(f"is no .npz archive, so it has no array {key!r}")
    if start and npy.MAGIC_PREFIX.startswith(start):
        stream.seek(0)
        return _read_npy(stream)
    content = start + stream.read(MAX_TEXT_BYTES)
    if len(content) > MAX_TEXT_BYTES:
        raise ValueError(f"is over the limit of {MAX_TEXT_BYTES >> 20} MiB for text: use .npy")
    return tables.parse(content)


def _read_npz(stream: IO[bytes], key: str | None) -> Array:
    with zipfile.ZipFile(stream) as archive:
        keys = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
        if not keys:
            raise ValueError("is an archive without arrays; save a spreadsheet as CSV")
        if key not in keys and (key is not None or len(keys) > 1):
            raise ValueError(f"name one of its arrays as file.npz:key: {', '.join(keys)}")
        with archive.open(f"{key or keys[0]}.npy") as member:
            return _read_npy(member)


def _read_npy(stream: IO[bytes]) -> Array:
    """Not `np.load`, which allocates whatever the header declares."""
    try:
        is_first_version = npy.read_magic(stream) == (1, 0)
        header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, is_fortran, dtype = header(stream)
    except Exception as error:  # the header is a Python literal, and fails in as many ways
        raise ValueError(f"truncated or damaged .npy header ({error})") from None
    if dtype.hasobject:
        raise ValueError("holds Python objects, and pickles are never loaded")
    if dtype == np.dtype("V2"):
        dtype = BFLOAT16.dtype
    real_array("the array", np.empty(0, dtype))
    count = math.prod(shape)
    if count > MAX_ELEMENTS or min(shape, default=0) < 0:
        raise ValueError(f"declares shape {shape}; the limit is {MAX_ELEMENTS:,} elements")
    content = stream.read(due := count * dtype.itemsize)
    if len(content) < due:
        raise ValueError(
            f"is truncated: shape {shape} needs {due} bytes, and {len(content)} follow"
        )
    return np.frombuffer(content, dtype).reshape(shape, order="F" if is_fortran else "C")
