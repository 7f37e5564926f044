"""Who runs a call: an operand's own hook, a device, or the host."""

from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from numbact.cpu.call import HostCall
from numbact.operands import USUAL_TYPES, is_on_device, namespace, real_array


def _has_hook(value: Any) -> bool:
    return type(value) not in USUAL_TYPES and hasattr(type(value), "__numbact__")


def submit(request: Any, *operands: Any) -> Any:
    """Run it, or hand it to the first operand that has a `__numbact__(request)` method."""
    for value in operands:
        if _has_hook(value):
            return value.__numbact__(request)
    return request.run()


def operand(name: str, value: Any) -> Any:
    """`value` as something that has a shape, as NumPy's arrays do, wherever its elements are."""
    if _has_hook(value):
        return value
    if not is_on_device(value):
        return real_array(name, value)
    return cuda("libraries").view_of(name, value) if namespace(value) is np else value


def call_for(*operands: Any) -> Any:
    """A `DeviceCall` if any operand is on a device, and otherwise a `HostCall`."""
    return cuda("call").DeviceCall() if any(map(is_on_device, operands)) else HostCall()


@cache
def cuda(module: str) -> Any:
    return import_module(f"numbact.cuda.{module}")
