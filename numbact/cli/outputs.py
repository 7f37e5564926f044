"""The files that the command may write."""

import inspect
import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from numbact.cli import UsageError


def _identity(path: str | Path) -> object:
    """A key that is equal for all names of one file, including links, even if it does not exist."""
    try:
        status = Path(path).stat()
    except OSError:
        return os.path.normcase(os.path.realpath(path))
    return status.st_dev, status.st_ino


def refuse_overwriting(outputs: Mapping[str, Path | None], inputs: Iterable[str]) -> None:
    """`outputs` maps flags to files. Loaded modules count as inputs, so load the targets first."""
    given = {flag: path for flag, path in outputs.items() if path}
    if not given:
        return
    # Not getattr, which would make a lazy module load.
    modules = [
        inspect.getattr_static(each, "__file__", None) for each in list(sys.modules.values())
    ]
    sources = [*inputs, *(file for file in modules if isinstance(file, str))]
    uses = dict.fromkeys(map(_identity, sources), "an input")
    for flag, path in given.items():
        if not path.parent.is_dir() or path.is_dir():
            raise UsageError(f"{path}: must be a file in a directory that exists")
        if use := uses.get(_identity(path)):
            raise UsageError(f"{path}: is {use}, and would be overwritten by {flag}")
        uses[_identity(path)] = f"also the file of {flag}"
