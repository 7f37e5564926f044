"""The keywords of `gradcheck`, once they have been checked."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from numbers import Real

import numpy as np
from numpy.typing import DTypeLike

from numbact.checking import domains
from numbact.checking.domains import Domain
from numbact.checking.libraries import library_named
from numbact.checking.libraries.base import Function, Library
from numbact.checking.precision import DType
from numbact.core.dtypes import FORMATS, dtype_like, format_for, is_float
from numbact.core.operands import checked_integer, real_array


@dataclass(frozen=True)
class Options:
    library: Library
    # The keyword that gave the user's derivative, and that derivative. Otherwise the library's
    # autograd is used.
    derivative: tuple[str, Function | bool] | None
    argnums: list[int] | None
    dtype: DType | None
    domains: list[Domain]  # for each input
    rtol: float
    probes: bool
    max_calls: int | None
    kinks: list[float]
    expect_slope: dict[float, float]
    order: int
    strict: bool
    seed: int


def checked_options(
    count: int,
    *,
    backward: Function | None = None,
    gradient: Function | bool | None = None,
    jacobian: Function | None = None,
    autograd: str | None = None,
    argnums: int | Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    domain: object = None,
    rtol: float = 0.0,
    probes: bool = True,
    max_calls: int | None = None,
    kinks: Iterable[float] = (),
    expect_slope: Mapping[float, float] | None = None,
    order: int = 1,
    strict: bool = False,
    seed: int = 0,
) -> Options:
    """For a function of so many inputs."""
    derivatives = {"backward": backward, "gradient": gradient, "jacobian": jacobian}
    given = [(name, each) for name, each in derivatives.items() if each is not None]
    if given[1:]:
        raise TypeError(f"give one of backward, gradient and jacobian; got {len(given)} of them")
    for name, function in given:
        if not callable(function) and (name, function) != ("gradient", True):
            raise TypeError(f"{name} must be a function; got {type(function).__name__}")
    if checked_integer("order", order) not in (1, 2):
        raise ValueError(f"order must be 1 or 2; got {order}")
    if not isinstance(rtol, Real):
        raise TypeError(f"rtol must be a number; got {rtol!r}")
    if not 0 <= float(rtol) < 1:
        raise ValueError(f"rtol must be at least 0 and below 1; got {rtol}")
    if not isinstance(probes, bool | np.bool_):
        raise TypeError(f"probes must be True or False; got {probes!r}: list points in kinks")
    if max_calls is not None and checked_integer("max_calls", max_calls) < 1:
        raise ValueError(f"max_calls must be at least 1; got {max_calls}")
    return Options(
        library_named(autograd),
        given[0] if given else None,
        None if argnums is None else _positions(argnums, count),
        _dtype(dtype),
        domains.parsed(domain, count),
        float(rtol),
        bool(probes),
        max_calls,
        real_array("kinks", list(kinks)).astype(float).ravel().tolist(),
        _numbers_by_point(expect_slope or {}),
        order,
        strict,
        checked_integer("seed", seed),
    )


def _positions(argnums: int | Sequence[int], count: int) -> list[int]:
    listed = argnums if isinstance(argnums, Sequence) else [argnums]
    numbers = [checked_integer("argnums", each) for each in listed]
    positions = [number % count for number in numbers if -count <= number < count]
    if len(set(positions)) != len(numbers):
        raise ValueError(f"argnums must name distinct ones of the {count} inputs; got {argnums}")
    return positions


def _dtype(dtype: DTypeLike | None) -> DType | None:
    if dtype is None:
        return None
    with suppress(TypeError):
        is_torch = type(dtype).__module__ == "torch"
        if is_float(given := dtype_like(str(dtype).removeprefix("torch.") if is_torch else dtype)):
            return format_for(given).dtype
    raise TypeError(f"dtype must be one of {', '.join(FORMATS)}; got {dtype!r}")


def _numbers_by_point(slopes: Mapping[float, float]) -> dict[float, float]:
    try:
        return {float(x): float(slope) for x, slope in slopes.items()}
    except (AttributeError, TypeError, ValueError):
        raise TypeError(f"expect_slope must map numbers to numbers; got {slopes!r}") from None
