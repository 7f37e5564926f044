import pytest

from devtools.cuda import machine
from numbact.cuda.transfer import run_on_device


@pytest.fixture(
    params=[pytest.param(n, marks=[pytest.mark.slow] * (n == "cuda")) for n in machine.TARGETS]
)
def target_of(request):
    """Wraps a function of NumPy arrays, so that it runs on the CPU, or on copies on a device."""
    return run_on_device if request.param == "cuda" else lambda function: function
