import importlib
import sys

import pytest

from devtools.cuda.machine import EMULATOR, HAS_GPU
from numbact.cuda import toolkit


@pytest.fixture
def cuda():
    return toolkit.runtime()


@pytest.fixture
def emulator():
    EMULATOR.log.clear()
    return EMULATOR


def _library(name, monkeypatch):
    if HAS_GPU:
        return pytest.importorskip(name)
    monkeypatch.setitem(
        sys.modules, name, importlib.import_module(f"devtools.cuda.emulator.{name}")
    )
    return sys.modules[name]


@pytest.fixture
def cupy(monkeypatch):
    return _library("cupy", monkeypatch)


@pytest.fixture
def torch(monkeypatch):
    return _library("torch", monkeypatch)
