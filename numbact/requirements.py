"""The rules of an activation's parameters, as a check in compiled code."""

from collections.abc import Callable
from functools import cache
from typing import Any

from numbact.core.parameters import Parameter
from numbact.elements import named_scalar
from numbact.maths.primitives import NAN, exact, is_device_code, scalar


@scalar
def _no_rules(values: Any) -> bool:
    return True


@cache
def requirement(
    label: str, parameters: tuple[Parameter, ...], unset: tuple[bool, ...]
) -> Callable[..., bool]:
    """`require(values)`, which raises ValueError. A device cannot, and there it returns False.

    `unset` marks the parameters that may hold what None stands for.
    """
    if not parameters:
        return _no_rules
    earlier, last = requirement(label, parameters[:-1], unset[:-1]), len(parameters) - 1
    parameter = parameters[last]
    exempt = exact(parameter.if_none) if unset[last] and parameter.if_none is not None else NAN
    holds, is_ordered = parameter.rule.holds, parameter.not_below_previous
    broken = f"{parameter.name} must be {parameter.rule.allowed}"
    misordered = f"{parameters[last - 1].name} must be at most {parameter.name}"

    def require(values: Any) -> bool:
        if not earlier(values):
            return False
        is_broken = not (values[last] == exempt or holds(values[last]))
        if not (is_broken or (is_ordered and values[last - 1] > values[last])):
            return True
        if is_device_code():
            return False
        if is_broken:
            raise ValueError(broken)
        raise ValueError(misordered)

    return named_scalar(f"{label}_require_{''.join(str(int(each)) for each in unset)}", require)
