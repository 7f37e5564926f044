"""Compile one kernel for one signature, through the cache."""

from collections.abc import Callable
from typing import Any, cast

import numba

from numbact.codegen import cache
from numbact.codegen.compilation import compiling

Kernel = Callable[..., Any]

# Never emptied: these objects own the machine code.
_kernels: dict[str, Any] = {}


def jitted(name: str, function: Kernel, signature: Any, *, keeps_gil: bool = False) -> Kernel:
    """The entry point returned does not check its arguments' types."""

    def build(is_cached: bool) -> Any:
        dispatcher = numba.njit(nogil=not keeps_gil, error_model="numpy")(function)
        if is_cached:
            cache.attach(dispatcher, "_cache", name)
        return dispatcher, dispatcher.compile(signature)

    return cast(Kernel, _kernel(name, function, build)[1])


def c_function(name: str, function: Kernel, signature: Any) -> int:
    """The address of `function`, compiled to be called as a C function."""

    def build(is_cached: bool) -> Any:
        if not is_cached:
            return numba.cfunc(signature, error_model="numpy")(function)
        # numba.cfunc compiles at once, which leaves no moment to attach a cache.
        from numba.core.ccallback import CFunc

        types = signature.args, signature.return_type
        callback = CFunc(function, types, locals={}, options={"error_model": "numpy"})
        cache.attach(callback, "_cache", name)
        callback.compile()
        return callback

    return int(_kernel(name, function, build).address)


def vectorized(name: str, function: Kernel, signature: Any) -> Kernel:
    """`function` as a ufunc with exactly one loop."""

    def build(is_cached: bool) -> Any:
        ufunc = numba.vectorize()(function)
        if is_cached:
            cache.attach(ufunc._dispatcher, "cache", name)
            # NumPy's loop is built anew around a cached function, and needs the full context.
            ufunc._dispatcher.targetdescr.target_context.refresh()
        ufunc.add(signature)
        ufunc.disable_compile()
        return ufunc

    return cast(Kernel, _kernel(name, function, build))


def _kernel(name: str, function: Kernel, build: Callable[[bool], Any]) -> Any:
    """`name` is the kernel's identity: in this process, on disk and as a symbol."""
    if name not in _kernels:
        with compiling():
            if name not in _kernels:
                function.__name__ = function.__qualname__ = name
                try:
                    _kernels[name] = build(True)
                except Exception:
                    # The cached way needs Numba's private API. A fault of our own will recur.
                    _kernels[name] = build(False)
    return _kernels[name]
