"""Every elementwise function and its backward as a NumPy ufunc, for float32 and float64.

Each is compiled when it is first looked up. Parameters are operands, and have no defaults.

>>> ufuncs.leaky_relu([-1.0, 2.0], 0.1)
array([-0.1,  2. ])
"""

from contextlib import suppress as _suppress

import numpy as _np

from numbact import activations as _activations  # noqa: F401  (it fills the catalogue)
from numbact.codegen.compilation import compiling as _compiling
from numbact.core.definition import CATALOGUE as _CATALOGUE
from numbact.core.definition import Activation as _Activation
from numbact.core.definition import Binary as _Binary
from numbact.core.definition import Gate as _Gate

_DEFINITIONS = {
    label + suffix: definition
    for label, definition in _CATALOGUE.items()
    if isinstance(definition, _Activation | _Binary | _Gate)
    and not getattr(definition, "is_split", False)
    for suffix in ("", "_backward")
}

__all__ = sorted(_DEFINITIONS)


def __getattr__(name: str) -> _np.ufunc:
    if name not in _DEFINITIONS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from numbact.cpu.ufuncs import ufunc_of

    definition, is_backward = _DEFINITIONS[name], name.endswith("_backward")
    operation = definition.backward_map.unsummed if is_backward else definition.forward_map
    meaning = f"The backward of {definition.formula}" if is_backward else definition.formula
    operands = ", ".join(operand.name for operand in operation.operands)
    with _compiling():  # two threads must get the same object
        if name not in globals():
            globals()[name] = ufunc_of(operation, f"{meaning}. The operands are {operands}.")
            with _suppress(AttributeError):  # before NumPy 2.2, pickle searches the modules instead
                globals()[name].__module__ = __name__
    ufunc: _np.ufunc = globals()[name]
    return ufunc


def __dir__() -> list[str]:
    return __all__
