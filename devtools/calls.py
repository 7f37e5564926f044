"""Calling the public functions by label, forward or backward."""

import numpy as np

import numbact
from devtools.reference import REFERENCES
from numbact.core.definition import REGISTRY
from numbact.core.dtypes import format_for
from numbact.dispatch import run


def call(label, x, grad=None, **arguments):
    """The forward, or with `grad` the backward's dx, at the reference's parameters by default."""
    activation = REGISTRY[label]
    arguments = {**REFERENCES[label].parameters, **activation.options, **arguments}
    if grad is None:
        return getattr(numbact, activation.name)(x, **arguments)
    result = getattr(numbact, f"{activation.name}_backward")(grad, x, **arguments)
    return result[0] if isinstance(result, tuple) else result


def before_rounding(label, dtype, x, grad=None, *, run=run):
    """What a call on data of that dtype computes, given its operands in the compute type."""
    definition = REGISTRY[label]
    operation = definition.forward_map if grad is None else definition.backward_map
    operation = operation.for_format(format_for(dtype)).unsummed
    given = REFERENCES[label].parameters
    numbers = [None if given[p.name] == p.if_none else given[p.name] for p in operation.parameters]
    return run(operation, *[grad] * (grad is not None), x, *numbers, None)


def value_or_slope(label, is_slope, x, **arguments):
    return call(label, x, np.ones_like(x) if is_slope else None, **arguments)


def call_row(name, x, grad=None, **arguments):
    if grad is None:
        return getattr(numbact, name)(x, **arguments)
    return getattr(numbact, f"{name}_backward")(grad, x, **arguments)
