"""Which `Store` holds the kernels of this toolchain and processor."""

import sys
from functools import cache
from pathlib import Path

import llvmlite
import numba
import numpy as np

from numbact.codegen import processor
from numbact.codegen.store import Store, default_root

_CODEGEN_SETTINGS = ("OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "BOUNDSCHECK")


def current_store() -> Store | None:
    # Numba's settings can change while a process runs.
    return _store_for(*(getattr(numba.config, name, None) for name in _CODEGEN_SETTINGS))


@cache
def _store_for(*settings: object) -> Store | None:
    if processor.description() is None:
        return None
    try:
        root = default_root()
    except (RuntimeError, ImportError):  # there is no home directory, or no platformdirs
        return None
    versions = (sys.version, numba.__version__, llvmlite.__version__, np.__version__)
    return Store(root, repr((versions, settings, processor.description())))


def writable_folder() -> Path | None:
    """Where this process's kernels go, if they can."""
    store = current_store()
    return store.folder if store is not None and store.is_writable() else None
