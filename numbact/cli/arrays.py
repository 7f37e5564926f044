"""Read the array that `--input` names."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import IO

from numbact.cli import UsageError, npy, safetensors
from numbact.cli.errors import out_of_memory
from numbact.cli.tables import reader
from numbact.core.dtypes import Array

MAX_TEXT_BYTES = 1 << 26

# File formats that users may pass in place of a table, with a pattern for their first bytes.
_OTHER_FORMATS = {
    "a Parquet file": rb"PAR1(?![\s,;|])",
    "an Arrow or Feather file": rb"ARROW1|FEA1",
    "an HDF5 file": rb"\x89HDF",
    "a NetCDF file": rb"CDF[\x01\x02\x05]",
    "a MATLAB file": rb"MATLAB \d",
    "a pickle": rb"\x80[\x02-\x05]",
    "an Excel 97 workbook": rb"\xd0\xcf\x11\xe0",
    "an SQLite database": rb"SQLite format",
    "a compressed file": rb"\x1f\x8b|BZh\d|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf",
    "an image": rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*",
    "a PDF file": rb"%PDF",
    "JSON": rb'\s*(\{\s*"|\[\s*[-\d\[{])',
    "XML or HTML": rb"(?i:\s*<(\?xml|!doctype|html|table))",
}


@dataclass(frozen=True)
class Input:
    file: str
    array: Array
    summary: str  # one line with the shape, and the parts of the file that were skipped
    is_table: bool


def read_all(names: Sequence[str], columns: Sequence[str]) -> list[Input]:
    """`columns` holds nothing, one choice for all tables, or one for each input."""
    is_shared = len(columns) == 1
    if len(columns) not in (0, 1, len(names)):
        raise UsageError("give --columns once, or once for each --input (--columns= takes all)")
    choices = list(columns) * len(names) if is_shared else columns
    inputs = [read(name, choice) for name, choice in zip_longest(names, choices, fillvalue="")]
    if is_shared and columns[0] and not any(each.is_table for each in inputs):
        raise UsageError("--columns needs an --input that is a table in text")
    for each, choice in zip(inputs, () if is_shared else columns, strict=False):
        if choice and not each.is_table:
            raise UsageError(f"{each.file}: is no table in text, so its --columns= must be empty")
    return inputs


def read(name: str, columns: str = "") -> Input:
    """A .npy file, `archive:key`, or a table as text. The content decides, not the suffix."""
    file, key = name, None
    if ":" in name and not Path(name).exists():
        # Both the file's name and the key may have a colon.
        splits = [(name[: m.start()], name[m.end() :]) for m in re.finditer(":", name)][::-1]
        file, key = next((each for each in splits if Path(each[0]).is_file()), splits[0])
    try:
        with Path(file).open("rb") as stream:
            start = stream.peek()  # a pipe cannot be rewound
            is_npz = start.startswith(npy.ZIP_PREFIXES)
            has_tensors = safetensors.may_start(start)
            is_table = not (is_npz or has_tensors or npy.may_start(start))
            if key is not None and not (is_npz or has_tensors):
                raise ValueError(f"is no .npz or safetensors file, so it has no array {key!r}")
            if is_table:
                array, remarks = _read_table(stream, start, columns)
            elif has_tensors:
                array, remarks = safetensors.read(file, key)
            else:
                array, remarks = npy.read_npz(stream, key) if is_npz else npy.read_npy(stream)
        if not array.size:
            raise ValueError("holds no numbers")
    except OSError as error:
        raise UsageError(f"{file}: {error.strerror or error}") from None
    except (ValueError, TypeError) as error:
        raise UsageError(f"{file}: {error}") from None
    except MemoryError as error:
        raise out_of_memory(error, f"read {file}", "save a part of it, as .npy") from None
    return Input(file, array, "; ".join([f"{name}: read shape {array.shape}", *remarks]), is_table)


def _read_table(stream: IO[bytes], start: bytes, columns: str) -> tuple[Array, list[str]]:
    try:
        return reader.read(_text(stream), columns)
    except ValueError:
        # Check signatures only after parsing has failed, because a table's header may start with
        # PAR1.
        for kind, signature in _OTHER_FORMATS.items():
            if re.match(signature, start, re.DOTALL):
                raise ValueError(f"is {kind}: save the numbers as .npy or CSV") from None
        raise


def _text(stream: IO[bytes]) -> str:
    from charset_normalizer import from_bytes  # only tables need it

    # charset-normalizer scores text as natural language, which misjudges tables of numbers and can
    # reject UTF-8. These options turn scoring off, so it returns the first encoding that fits.
    decoded = from_bytes(
        stream.read(MAX_TEXT_BYTES),
        cp_isolation=["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"],
        steps=1,
        chunk_size=1,
        threshold=math.inf,
        preemptive_behaviour=False,
    )
    text = str(decoded.best())
    if "\0" in text:
        raise ValueError("is not .npy, .npz or text (UTF-16 needs a byte-order mark)")
    if stream.read(1):
        raise ValueError(f"is over the limit of {MAX_TEXT_BYTES >> 20} MiB for text: use .npy")
    return text.rstrip("\x1a")  # DOS ended files with it
