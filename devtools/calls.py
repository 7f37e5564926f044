"""Calling the public functions by label, forward or backward."""

import numpy as np

import numbact
from devtools.reference import REFERENCES
from numbact.core.definition import REGISTRY


def call(label, x, grad=None, **arguments):
    """The forward, or with `grad` the backward's dx, at the reference's parameters by default."""
    activation = REGISTRY[label]
    arguments = {**REFERENCES[label].parameters, **activation.options, **arguments}
    if grad is None:
        return getattr(numbact, activation.name)(x, **arguments)
    result = getattr(numbact, f"{activation.name}_backward")(grad, x, **arguments)
    return result[0] if isinstance(result, tuple) else result


def value_or_slope(label, is_slope, x, **arguments):
    return call(label, x, np.ones_like(x) if is_slope else None, **arguments)


def call_row(name, x, grad=None, **arguments):
    if grad is None:
        return getattr(numbact, name)(x, **arguments)
    return getattr(numbact, f"{name}_backward")(grad, x, **arguments)
