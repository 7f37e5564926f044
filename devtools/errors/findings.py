"""What a search finds, and a journal of finished searches, so that a run can be resumed."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

_ROOT = Path(__file__).parents[2]
_SOURCES = (
    "numbact/**/*.py",
    "bench/errors/*.py",
    "devtools/errors/*.py",
    "devtools/*reference.py",
    "devtools/ulps.py",
)


class Task(NamedTuple):
    library: str
    label: str
    dtype: str
    is_slope: bool
    part: int = 0


class Finding(NamedTuple):
    error: float  # the largest, in ULP
    x: float  # where it is
    count: int  # of the inputs tried
    beyond: int  # of those whose error is over the bound


def finding(x: np.ndarray, errors: np.ndarray, bound: float) -> Finding:
    worst = errors.argmax()
    beyond = int(np.count_nonzero(errors > bound)) if errors[worst] > bound else 0
    return Finding(float(errors[worst]), float(x[worst]), x.size, beyond)


def joined(findings: Iterable[Finding]) -> Finding:
    findings = list(findings)
    error, x, _, _ = max(findings, key=lambda each: (each.error, -abs(each.x), each.x))
    return Finding(error, x, sum(f.count for f in findings), sum(f.beyond for f in findings))


class Journal:
    """A line of JSON to a task. Lines from other code, and one cut short, are passed over."""

    def __init__(self, path: Path) -> None:
        sources = [each.read_bytes() for glob in _SOURCES for each in sorted(_ROOT.glob(glob))]
        self._path, self._stamp = path, hashlib.sha256(b"\0".join(sources)).hexdigest()[:16]
        self.done: dict[Task, Finding] = {}
        for line in path.read_bytes().splitlines() if path.exists() else ():
            try:
                stamp, task, found = json.loads(line)
                if stamp == self._stamp:
                    self.done[Task(*task)] = Finding(*found)
            except (ValueError, TypeError):
                continue

    def add(self, task: Task, found: Finding) -> None:
        self.done[task] = found
        with self._path.open("a", encoding="utf-8") as file:
            file.write("\n" + json.dumps([self._stamp, task, found]))
