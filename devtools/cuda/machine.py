"""What device code runs on: a GPU if there is one, and otherwise the emulator.

Importing this installs the emulator, which must be there before numba-cuda looks for a driver.
"""

import ctypes
import sys
from importlib.util import find_spec
from itertools import product


def _has_gpu():
    try:
        return (
            ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1").cuInit(0) == 0
        )
    except OSError:
        return None


_found = _has_gpu()
HAS_GPU, EMULATOR = bool(_found), None
# A real driver without a device would be found in the emulator's place. numba-cuda has no build for
# some interpreters, such as the free-threaded one.
if _found is None and sys.platform == "linux" and find_spec("numba_cuda"):
    from devtools.cuda.emulator.driver import Driver

    EMULATOR = Driver()
TARGETS = ["cpu", "cuda"] if HAS_GPU or EMULATOR else ["cpu"]


def leanings():
    """For a loop that launches one kernel. Each step puts the emulator's approximate instructions
    at other ends of their errors, until all that the kernel has were tried in every combination.
    """
    yield EMULATOR and EMULATOR.leaning
    if EMULATOR:
        first = EMULATOR.leaning
        ends = [(1, -1) if is_used else (1,) for is_used in EMULATOR.last_kernel.approximates]
        try:
            for EMULATOR.leaning in [each for each in product(*ends) if each != first]:
                yield EMULATOR.leaning
        finally:
            EMULATOR.leaning = first
