"""Checksummed files in a per-user directory: the disk side of the compile cache.

There is no index and no lock. An entry appears whole, by a rename, under a name that says
everything it was built from, so racing processes can only replace it with its equal.
"""

import hashlib
import os
import re
import time
import uuid
from contextlib import suppress
from pathlib import Path

MAX_IDLE_SECONDS = 30 * 24 * 3600
MAX_GENERATIONS = 16
_ABANDONED_SECONDS = 24 * 3600

_GENERATION = re.compile(r"kernels-[0-9a-f]{24}")
_ENTRY, _PARTIAL = ".kernel", ".partial"
_DIGEST_SIZE = hashlib.sha256().digest_size


def default_root() -> Path:
    """Raises RuntimeError for want of a home directory, and ImportError of platformdirs."""
    if not (chosen := os.environ.get("NUMBACT_CACHE_DIR")):
        import platformdirs  # not needed until the first kernel is

        chosen = platformdirs.user_cache_dir("numbact", appauthor=False)
    return Path(chosen).expanduser().absolute()


class Store:
    """The entries of one generation: one toolchain, with its settings, and one processor."""

    def __init__(self, root: Path, stamp: str) -> None:
        self.root = root
        self.folder = root / f"kernels-{hashlib.sha256(stamp.encode()).hexdigest()[:24]}"
        self._is_pruned = False
        with suppress(OSError):
            os.utime(self.folder)  # in use: keep it from being pruned

    def read(self, name: str) -> bytes | None:
        try:
            content = (self.folder / f"{name}{_ENTRY}").read_bytes()
        except OSError:
            return None
        digest, payload = content[:_DIGEST_SIZE], content[_DIGEST_SIZE:]
        return payload if digest == self._digest(name, payload) else None

    def write(self, name: str, payload: bytes) -> None:
        partial = self.folder / f"{uuid.uuid4().hex}{_PARTIAL}"
        try:
            self._make_folder()
            partial.write_bytes(self._digest(name, payload) + payload)
            partial.replace(self.folder / f"{name}{_ENTRY}")
        except OSError:
            with suppress(OSError):
                partial.unlink()
        if not self._is_pruned:
            self._is_pruned = True
            with suppress(OSError):
                self._prune()

    def is_writable(self) -> bool:
        with suppress(OSError):
            self._make_folder()
        return os.access(self.folder, os.W_OK)

    def _make_folder(self) -> None:
        # Entries are machine code: nobody else may write here.
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder.mkdir(mode=0o755, exist_ok=True)

    def _digest(self, name: str, payload: bytes) -> bytes:
        # The name is covered too, so an intact file in the wrong place is refused.
        return hashlib.sha256(f"{self.folder.name}/{name}".encode() + payload).digest()

    def _prune(self) -> None:
        now = time.time()
        others = [
            (path.stat().st_mtime, path)
            for path in self.root.iterdir()
            if _GENERATION.fullmatch(path.name) and path != self.folder and not path.is_symlink()
        ]
        for rank, (used, folder) in enumerate(sorted(others, reverse=True), start=1):
            if rank >= MAX_GENERATIONS or now - used > MAX_IDLE_SECONDS:
                _remove_generation(folder)
        for partial in self.folder.glob(f"*{_PARTIAL}"):
            if now - partial.stat().st_mtime > _ABANDONED_SECONDS:
                partial.unlink()


def _remove_generation(folder: Path) -> None:
    # The root may be a directory that the user keeps other things in: delete only our own.
    with suppress(OSError):
        for path in folder.iterdir():
            if path.suffix in (_ENTRY, _PARTIAL):
                path.unlink(missing_ok=True)
        folder.rmdir()
