"""One tensor of a .safetensors file, which that format's own library reads."""

import re
from pathlib import Path

from numbact.cli.npy import check_size, chosen_key
from numbact.core.dtypes import BFLOAT16, Array
from numbact.core.operands import real_array

# The length of a header that is below 4 GiB, and the start of its JSON.
_START = re.compile(rb".{4}\0{4}\{", re.DOTALL)


def may_start(start: bytes) -> bool:
    return bool(_START.match(start))


def read(file: str, key: str | None) -> tuple[Array, list[str]]:
    """The array, and remarks on how it was read."""
    if not Path(file).is_file():
        raise ValueError("is a safetensors file, which cannot be read from a pipe")
    try:
        from safetensors import SafetensorError, safe_open
    except ImportError:
        raise ValueError(
            "is a safetensors file: install numbact with its safetensors extra"
        ) from None
    BFLOAT16.dtype  # noqa: B018  NumPy knows the name only from here on
    try:
        with safe_open(file, "numpy") as tensors:
            key = chosen_key(list(tensors.keys()), key, "file.safetensors")
            header = tensors.get_slice(key)
            check_size(tuple(header.get_shape()))
            if not re.fullmatch(r"F16|BF16|F32|F64|[IU]\d+|BOOL", header.get_dtype()):
                raise ValueError(f"holds {key!r} in {header.get_dtype()}, which cannot be checked")
            array = real_array("the array", tensors.get_tensor(key))
    except SafetensorError as error:
        raise ValueError(f"truncated or damaged safetensors file ({error})") from None
    return array, [array.dtype.name]
