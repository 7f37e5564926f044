"""The array libraries that a function under test can be written for.

The checker itself works on NumPy's arrays. PyTorch and JAX are imported only when they are chosen.
"""

from importlib import import_module

from numbact.checking.libraries.base import Library

NAMES = {"torch": "PyTorch", "jax": "JAX"}


def library_named(name: object) -> Library:
    if name is None:
        return Library()
    if not isinstance(name, str) or name not in NAMES:
        raise ValueError(f"autograd must be None, 'torch' or 'jax'; got {name!r}")
    library: Library = import_module(f"{__name__}.{name}").LIBRARY()
    return library
