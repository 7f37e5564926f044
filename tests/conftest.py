import os
import shutil
import tempfile

import pytest
from hypothesis import settings

import numbact
from devtools.cuda import machine
from numbact.core.definition import CATALOGUE
from numbact.cuda.transfer import run_on_device
from tests.helpers import DTYPES

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A machine that only checks the GPU may lack these.
OPTIONAL = {
    "charset_normalizer",
    "dask",
    "distributed",
    "matplotlib",
    "pandas",
    "polars",
    "sklearn",
    "xarray",
}


class Module(pytest.Module):
    """Skipped if it needs a device or an optional package that is missing."""

    def collect(self):
        if self.path.parent.name == "cuda" and "cuda" not in machine.TARGETS:
            pytest.skip("needs a GPU, or Linux and numba-cuda for the emulator")
        try:
            return super().collect()
        except self.CollectError as error:
            cause = error.__cause__
            if isinstance(cause, ModuleNotFoundError) and cause.name.partition(".")[0] in OPTIONAL:
                pytest.skip(f"needs {cause.name}")
            raise


def pytest_pycollect_makemodule(module_path, parent):
    return Module.from_parent(parent, path=module_path)


def pytest_addoption(parser):
    parser.addoption("--tier", choices=["quick", "slow", "all"], default="quick")
    parser.addoption("--full", action="store_true", help="run sweeps in every dtype")


def pytest_collection_modifyitems(config, items):
    """Compiling is slow, so a sweep tries each function in float32 and in one other dtype.

    One that runs on both targets does so only on the emulator.
    """
    is_full = config.getoption("--full") or machine.HAS_GPU

    def is_left_out(item):
        tier = "slow" if item.get_closest_marker("slow") else "quick"
        if config.getoption("--tier") not in (tier, "all"):
            return True
        if is_full or not item.get_closest_marker("sweep"):
            return False
        given = item.callspec.params
        chosen = 0, 1 + list(CATALOGUE).index(given.get("label") or given["name"]) % 3
        return given.get("target") != "cpu" and DTYPES.index(given["dtype"]) not in chosen

    config.hook.pytest_deselected(items=[item for item in items if is_left_out(item)])
    items[:] = [item for item in items if not is_left_out(item)]


def pytest_configure(config):
    """Keep test kernels out of the user's cache. Parallel workers inherit the directory."""
    if "NUMBACT_CACHE_DIR" not in os.environ:
        folder = os.environ["NUMBACT_CACHE_DIR"] = tempfile.mkdtemp(prefix="numbact-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not machine.HAS_GPU:
        pytest.skip("needs a GPU")
    if item.get_closest_marker("emulated") and machine.EMULATOR is None:
        pytest.skip("needs the emulated driver, which is for Linux without a GPU")


@pytest.fixture(autouse=True)
def _faults_of_the_emulated_device():
    """The driver can only return a status. This shows what was behind it."""
    yield
    if machine.EMULATOR and machine.EMULATOR.errors:
        errors, machine.EMULATOR.errors = machine.EMULATOR.errors, []
        raise errors[0]


@pytest.fixture(params=machine.TARGETS)
def target(request, monkeypatch):
    """Run a test of the public functions on the CPU, and again with its arrays on a device."""
    if request.param == "cuda":
        for name in {each.name + end for each in CATALOGUE.values() for end in ("", "_backward")}:
            monkeypatch.setattr(numbact, name, run_on_device(getattr(numbact, name)))
    return request.param


@pytest.fixture(autouse=True)
def _three_threads():
    """The same split of work on every machine, and an uneven one."""
    numbact.set_num_threads(3)
