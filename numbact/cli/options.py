"""Values of options that several commands take."""

import argparse

from numbact.core.dtypes import FORMATS


def dtype_names(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    if not set(names) <= set(FORMATS):
        raise argparse.ArgumentTypeError(f"must be among {','.join(FORMATS)}; got {text!r}")
    return names
