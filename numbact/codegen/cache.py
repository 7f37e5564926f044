"""The compile cache: Numba's compiled functions in a `Store`.

This leans on Numba's private API. Whatever fails here means a compilation, never an error.
"""

import hashlib
import pickle
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np

from numbact.codegen.store import Store, default_root
from numbact.core.definition import CUSTOM
from numbact.cpu import host

_CODEGEN_SETTINGS = ("OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "BOUNDSCHECK")
# These packages only call the public functions, so no kernel changes when they do.
_CALLERS = ("autograd", "checking", "cli", "interop")


def _hash_sources() -> str | None:
    package = Path(__file__).parents[1]
    try:
        sources = [
            path.read_bytes()
            for path in sorted(package.rglob("*.py"))
            if path.relative_to(package).parts[0] not in _CALLERS
        ]
    except OSError:
        return None
    return hashlib.sha256(b"\0".join(sources)).hexdigest() if sources else None


# Taken on import: after an upgrade under a running process, the files describe other code.
_SOURCES = _hash_sources()


def _store() -> Store | None:
    # Numba's settings can change while a process runs.
    return _store_for(*(getattr(numba.config, name, None) for name in _CODEGEN_SETTINGS))


@cache
def _store_for(*settings: object) -> Store | None:
    if _SOURCES is None or host.description() is None:
        return None
    try:
        root = default_root()
    except (RuntimeError, ImportError):  # there is no home directory, or no platformdirs
        return None
    versions = (sys.version, numba.__version__, llvmlite.__version__, np.__version__)
    return Store(root, repr((_SOURCES, versions, settings, host.description())))


def writable_folder() -> Path | None:
    """Where this process's kernels go, if they can."""
    store = _store()
    return store.folder if store is not None and store.is_writable() else None


class _Entry:
    """What a Numba dispatcher asks of its cache, for one kernel with one signature."""

    def __init__(self, store: Store, name: str) -> None:
        self._store, self._name = store, name

    def load_overload(self, signature: Any, context: Any) -> Any:
        payload = self._store.read(self._name)
        if payload is None:
            return None
        try:
            from numba.core.compiler import CompileResult
            from numba.core.runtime import rtsys

            # Numba's own cache refreshes the whole context here, which takes 5 times as long.
            rtsys.initialize(context)
            return CompileResult._rebuild(context, *pickle.loads(payload))
        except Exception:
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):
            from numba.core.serialize import dumps

            if not compiled.library.has_dynamic_globals:
                self._store.write(self._name, dumps(compiled._reduce()))


def attach(owner: Any, slot: str, name: str) -> None:
    """Make the Numba object that keeps its cache in the attribute `slot` use ours."""
    if CUSTOM not in name and hasattr(owner, slot) and (store := _store()) is not None:
        setattr(owner, slot, _Entry(store, name))
