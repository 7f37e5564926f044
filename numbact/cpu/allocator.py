"""Keep the C library from handing each freed result back to the system."""

import ctypes
from functools import cache

# glibc adapts to blocks of up to 32 MiB.
_LARGEST_ADAPTED_TO = 31 << 20


@cache
def expect_large_results() -> None:
    """Free one large block, untouched, as any program with such an array does sooner or later.

    glibc keeps freed memory up to twice the largest block that it has seen freed. So the two
    results of a forward and a backward are just too much, and each call would fault their pages in
    again, which takes several times as long as filling them. Limits set by the user still hold.
    """
    try:
        library = ctypes.CDLL("libc.so.6")
    except OSError:
        return
    library.malloc.restype = ctypes.c_void_p
    library.free(ctypes.c_void_p(library.malloc(ctypes.c_size_t(_LARGEST_ADAPTED_TO))))
