"""A pytest plugin that runs the most telling CUDA tests first, and records each as it goes."""

import csv
import os
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from numbact.cuda import toolkit

# A test's rank is that of the first entry whose words are all in its id. Tests of what only a real
# device and the real libraries can show come first. Those that launch nothing come last.
FIRST = [
    "test_libraries.py in_and_out",
    "test_libraries.py follows_slow_work",
    "test_libraries.py large_rows",
    "test_interface.py many_threads",
    "test_layouts.py",
    "test_vectors.py",
    "test_rows.py accuracy float32",
    "test_norms.py accuracy float32",
    "test_losses.py accuracy float32",
    "test_kernels.py bits_of_the_cpu float32",
    "test_kernels.py bits_of_the_cpu bfloat16",
    "test_users_code.py",
    "test_libraries.py the_tape",
    "test_interface.py",
    "test_rows.py accuracy",
    "test_kernels.py bits_of_the_cpu",
]
LAST = ["test_kernels.py", "test_runner.py"]

_HAS_FAILED = pytest.StashKey[bool]()


def rank(test: str) -> int:
    def position(entries: list[str]) -> int | None:
        matches = (all(word in test for word in entry.split()) for entry in entries)
        return next((number for number, is_match in enumerate(matches) if is_match), None)

    first = position(FIRST)
    return len(FIRST) + (position(LAST) is not None) if first is None else first


class Recorder:
    """Keeps a table of every test's state on disk, and prints each failure at once."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._rows: dict[str, dict[str, Any]] = {}

    def _save(self) -> None:
        # The table is replaced whole, so that a kill never leaves half of it.
        with (partial := self._path.with_suffix(".partial")).open("w", newline="") as file:
            writer = csv.DictWriter(file, ["test", "outcome", "seconds"], lineterminator="\n")
            writer.writeheader()
            writer.writerows(self._rows.values())
        partial.replace(self._path)

    def pytest_xdist_node_collection_finished(self, ids: list[str]) -> None:
        for test in ids:
            self._rows.setdefault(test, {"test": test, "outcome": "not run", "seconds": 0})
        self._save()

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._rows[nodeid]["outcome"] = "unfinished"
        self._save()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        row = self._rows[report.nodeid]
        row["seconds"] = round(row["seconds"] + report.duration, 2)
        if row["outcome"] != "failed" and (report.when == "call" or not report.passed):
            row["outcome"] = report.outcome
            self._save()
        if not report.passed:
            print(f"\n{report.nodeid} {report.outcome}:\n{report.longreprtext}", flush=True)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._rows[report.nodeid] = {"test": report.nodeid, "outcome": "failed", "seconds": 0}
            print(f"\n{report.nodeid} failed:\n{report.longreprtext}", flush=True)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--record", type=Path, help="the CSV file for each test's outcome")


def pytest_configure(config: pytest.Config) -> None:
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(Recorder(config.getoption("--record")))


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    items.sort(key=lambda item: rank(item.nodeid))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, pytest.TestReport]:
    report = yield
    item.stash[_HAS_FAILED] = item.stash.get(_HAS_FAILED, False) or report.failed
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, Any, Any]:
    """After a bad access, CUDA fails every call of that process. xdist replaces a dead worker."""
    result = yield
    if item.stash[_HAS_FAILED]:
        try:
            toolkit.runtime().synchronize()
        except Exception:
            os._exit(1)
    return result
