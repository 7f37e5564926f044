"""NumPy's .npy and .npz files. Not `np.load`, which allocates whatever a header declares."""

import io
import math
import textwrap
import zipfile
from typing import IO

import numpy as np
from numpy.lib import format as npy

from numbact.core.dtypes import BFLOAT16, Array, Shape
from numbact.core.operands import real_array

MAX_ELEMENTS = 1 << 25
MAX_HEADER_BYTES = 10_000  # NumPy's own limit, which it applies only after reading the header
ZIP_PREFIXES = (b"PK\x03\x04", b"PK\x05\x06")

_CHUNK_BYTES = 1 << 24
_MAX_LISTED_KEYS = 50
# Other formats that are zip archives, by a member that each has.
_ARCHIVES = {
    "xl/workbook.xml": "an Excel workbook",
    "content.xml": "an OpenDocument file",
    "data.pkl": "a PyTorch file",
}


def may_start(start: bytes) -> bool:
    """Whether these bytes can start a .npy file, even one truncated inside its magic string."""
    return bool(start) and npy.MAGIC_PREFIX.startswith(start[: len(npy.MAGIC_PREFIX)])


def read_npz(stream: IO[bytes], key: str | None) -> tuple[Array, list[str]]:
    if not stream.seekable():
        raise ValueError("is a zip archive, which cannot be read from a pipe")
    try:
        return _read_member(stream, key)
    except (ValueError, TypeError, MemoryError):
        raise
    except Exception as error:  # each method of compression has errors of its own
        raise ValueError(f"truncated or damaged archive ({error})") from None


def _read_member(stream: IO[bytes], key: str | None) -> tuple[Array, list[str]]:
    with zipfile.ZipFile(stream) as archive:
        names = archive.namelist()
        keys = [name.removesuffix(".npy") for name in names if name.endswith(".npy")]
        if not keys:
            known = (kind for end, kind in _ARCHIVES.items() for n in names if n.endswith(end))
            kind = next(known, "a zip archive without arrays")
            raise ValueError(f"is {kind}: save the numbers as .npy or CSV")
        with archive.open(f"{chosen_key(keys, key, 'file.npz')}.npy") as member:
            return read_npy(member)


def chosen_key(keys: list[str], key: str | None, example: str) -> str:
    """A file with a single array needs no key."""
    if not keys:
        raise ValueError("holds no arrays")
    if key not in keys and (key is not None or len(keys) > 1):
        listed = ", ".join(keys[:_MAX_LISTED_KEYS] + ["..."] * (len(keys) > _MAX_LISTED_KEYS))
        raise ValueError(f"name one of its arrays as {example}:key: {listed}")
    return keys[0] if key is None else key


def check_size(shape: Shape) -> None:
    if math.prod(shape) > MAX_ELEMENTS or min(shape, default=0) < 0:
        raise ValueError(f"declares shape {shape}; the limit is {MAX_ELEMENTS:,} elements")


def read_npy(stream: IO[bytes]) -> tuple[Array, list[str]]:
    """The array, and remarks on how it was read."""
    shape, is_fortran, dtype = _header(stream)
    if dtype.hasobject:
        raise ValueError("holds Python objects, and pickles are never loaded")
    if dtype == np.dtype("V2"):
        dtype = BFLOAT16.dtype
    real_array("the array", np.empty(0, dtype))
    if dtype.shape:
        raise ValueError(f"declares the dtype {dtype}, whose elements are arrays themselves")
    check_size(shape)

    content, filled = np.empty(size := math.prod(shape) * dtype.itemsize, np.uint8), 0
    while chunk := stream.read(min(_CHUNK_BYTES, size - filled)):
        content[filled : filled + len(chunk)] = np.frombuffer(chunk, np.uint8)
        filled += len(chunk)
    if filled < size:
        raise ValueError(f"is truncated: shape {shape} needs {size} bytes, and {filled} follow")
    remarks = [dtype.name, *["more follows the array, and is not read"] * len(stream.read(1))]
    return content.view(dtype).reshape(shape, order="F" if is_fortran else "C"), remarks


def _header(stream: IO[bytes]) -> tuple[Shape, bool, np.dtype[np.generic]]:
    try:
        is_first_version = npy.read_magic(stream) == (1, 0)
        field = stream.read(2 if is_first_version else 4)
        if (length := int.from_bytes(field, "little")) > MAX_HEADER_BYTES:
            raise ValueError(f"it declares {length:,} bytes; the limit is {MAX_HEADER_BYTES:,}")
        parse = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        return parse(io.BytesIO(field + stream.read(length)))
    # The header is a Python literal, so parsing can raise almost anything.
    except Exception as error:
        detail = textwrap.shorten(str(error), 200)
        raise ValueError(f"truncated or damaged .npy header ({detail})") from None
