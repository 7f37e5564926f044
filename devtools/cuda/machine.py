"""What device code runs on: a GPU if there is one, and otherwise the emulator.

Importing this installs the emulator, which must be there before numba-cuda looks for a driver.
"""

import ctypes
import sys


def _has_gpu():
    try:
        return (
            ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1").cuInit(0) == 0
        )
    except OSError:
        return None


_found = _has_gpu()
HAS_GPU, EMULATOR = bool(_found), None
# A real driver without a device would be found in the emulator's place.
if _found is None and sys.platform == "linux":
    from devtools.cuda.emulator.driver import Driver

    EMULATOR = Driver()
TARGETS = ["cpu", "cuda"] if HAS_GPU or EMULATOR else ["cpu"]
