from functools import partial

import pytest

from devtools.cuda import machine
from tests.helpers import runner_on


@pytest.fixture(
    params=[pytest.param(n, marks=[pytest.mark.slow] * (n == "cuda")) for n in machine.TARGETS]
)
def target_of(request):
    """Wraps a function of NumPy arrays, so that it runs on the CPU, or on copies on a device."""
    return partial(runner_on, request.param)
