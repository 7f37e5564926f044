"""Values of options that several commands take."""

import argparse

from numbact.dtypes import FORMATS


def dtype_names(text: str) -> list[str]:
    allowed = [form.name for form in FORMATS.values()]
    names = [name.strip() for name in text.split(",")]
    if not set(names) <= set(allowed):
        raise argparse.ArgumentTypeError(f"must be among {','.join(allowed)}; got {text!r}")
    return names
