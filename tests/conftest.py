import os
import shutil
import tempfile

import pytest
from hypothesis import settings

import numbact

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """Keep test kernels out of the user's cache. Parallel workers inherit the directory."""
    if "NUMBACT_CACHE_DIR" not in os.environ:
        folder = os.environ["NUMBACT_CACHE_DIR"] = tempfile.mkdtemp(prefix="numbact-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


@pytest.fixture(autouse=True)
def _three_threads():
    """The same split of work on every machine, and an uneven one."""
    numbact.set_num_threads(3)
