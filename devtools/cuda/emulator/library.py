"""A libcuda.so.1 whose functions are Python's. NVIDIA's own bindings load it as the driver."""

import atexit
import ctypes

from devtools.cuda.emulator.runner import built

# The most that a function takes. All are integers or pointers, so one signature serves.
ARGUMENTS = 11
SOURCE = """
#include <stdint.h>
#include <string.h>

#define WORDS uint64_t a, uint64_t b, uint64_t c, uint64_t d, uint64_t e, uint64_t f, \\
    uint64_t g, uint64_t h, uint64_t i, uint64_t j, uint64_t k
#define DEFINE(name) static int name(WORDS) { \\
    return handler ? handler(#name, (uint64_t[]){a, b, c, d, e, f, g, h, i, j, k}) : 0; }
#define OFFER(name) if (!strcmp(symbol, #name)) *function = name;

int (*handler)(const char *, uint64_t *);
EACH(DEFINE)

static int unsupported(void) { return 801; }

int cuGetProcAddress_v2(char *symbol, void **function, int version, uint64_t flags, int *status) {
    *function = unsupported;
    if (!strcmp(symbol, "cuGetProcAddress")) *function = cuGetProcAddress_v2;
    EACH(OFFER)
    if (status) *status = 0;
    return 0;
}
"""
Handler = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(ctypes.c_uint64))


def install(names, handle):
    """`handle(name, arguments)` gives each call's status."""
    each = " ".join(f"DO({name})" for name in names)
    library = built(f"#define EACH(DO) {each}\n{SOURCE}", "-Wl,-soname,libcuda.so.1")
    callback = Handler(lambda name, words: handle(name.decode(), words[:ARGUMENTS]))
    slot = ctypes.c_void_p.in_dll(library, "handler")
    slot.value = ctypes.cast(callback, ctypes.c_void_p).value
    # Destructors go on calling after Python has gone. This also keeps the callback alive.
    atexit.register(lambda _: setattr(slot, "value", None), callback)
