"""Importing a benchmark gives the peers their best settings for memory, before any has started."""

import ctypes
import os
import platform

# NumPy asks for huge pages by default, and PyTorch only with this.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
if platform.libc_ver()[0] == "glibc":
    # Otherwise glibc may hand each freed result back to the system. 32 MiB is the most it allows.
    ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 32 << 20)
    ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 512 << 20)
