"""The static types of the public functions, whose results take their type from x.

Each decorator here returns its function unchanged.
"""

from collections.abc import Callable, Sequence
from typing import Any, Concatenate, ParamSpec, Protocol, TypeAlias, TypeVar, cast, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

# What a function returns for an x that none of the overloads below knows, such as a GPU's array.
Result: TypeAlias = Any


class _Labelled(Protocol):
    """xarray's and pandas' objects."""

    @property
    def attrs(self) -> object: ...


class _Lazy(Protocol):
    def __dask_graph__(self) -> object: ...


class _OnDevice(Protocol):
    @property
    def __cuda_array_interface__(self) -> object: ...


Operand: TypeAlias = ArrayLike | _Labelled | _OnDevice
Out: TypeAlias = NDArray[Any] | _Labelled | _OnDevice | None
# An x whose type the result has too.
_Kept = TypeVar("_Kept", bound=np.floating | NDArray[np.floating] | _Labelled | _Lazy)
_Converted: TypeAlias = NDArray[np.integer | np.bool_] | Sequence[object]
_Float64s: TypeAlias = NDArray[np.float64]
_Rest = ParamSpec("_Rest")


class Forward(Protocol[_Rest]):
    """f(x, ...)."""

    __name__: str

    @overload
    def __call__(self, x: _Kept, *r: _Rest.args, **k: _Rest.kwargs) -> _Kept: ...
    @overload
    def __call__(self, x: float, *r: _Rest.args, **k: _Rest.kwargs) -> np.float64: ...
    @overload
    def __call__(self, x: _Converted, *r: _Rest.args, **k: _Rest.kwargs) -> _Float64s: ...
    @overload
    def __call__(self, x: Operand, *r: _Rest.args, **k: _Rest.kwargs) -> Result: ...


def forward(function: Callable[Concatenate[Operand, _Rest], Result]) -> Forward[_Rest]:
    return cast("Forward[_Rest]", function)


class Backward(Protocol[_Rest]):
    """f(grad, x, ...)."""

    __name__: str

    @overload
    def __call__(self, grad: Operand, x: _Kept, *r: _Rest.args, **k: _Rest.kwargs) -> _Kept: ...
    @overload
    def __call__(
        self, grad: Operand, x: float, *r: _Rest.args, **k: _Rest.kwargs
    ) -> np.float64: ...
    @overload
    def __call__(
        self, grad: Operand, x: _Converted, *r: _Rest.args, **k: _Rest.kwargs
    ) -> _Float64s: ...
    @overload
    def __call__(self, grad: Operand, x: Operand, *r: _Rest.args, **k: _Rest.kwargs) -> Result: ...


def backward(function: Callable[Concatenate[Operand, Operand, _Rest], Result]) -> Backward[_Rest]:
    return cast("Backward[_Rest]", function)


class WeightBackward(Protocol[_Rest]):
    """f(grad, x, ...), which gives the weight's gradient too."""

    __name__: str

    @overload
    def __call__(
        self, grad: Operand, x: _Kept, *r: _Rest.args, **k: _Rest.kwargs
    ) -> tuple[_Kept, Result]: ...
    @overload
    def __call__(
        self, grad: Operand, x: float, *r: _Rest.args, **k: _Rest.kwargs
    ) -> tuple[np.float64, Result]: ...
    @overload
    def __call__(
        self, grad: Operand, x: _Converted, *r: _Rest.args, **k: _Rest.kwargs
    ) -> tuple[_Float64s, Result]: ...
    @overload
    def __call__(
        self, grad: Operand, x: Operand, *r: _Rest.args, **k: _Rest.kwargs
    ) -> tuple[Result, Result]: ...


def weight_backward(
    function: Callable[Concatenate[Operand, Operand, _Rest], Result],
) -> WeightBackward[_Rest]:
    return cast("WeightBackward[_Rest]", function)


class GateForward(Protocol[_Rest]):
    """f(a, ...)."""

    __name__: str

    @overload
    def __call__(self, a: _Kept, *r: _Rest.args, **k: _Rest.kwargs) -> _Kept: ...
    @overload
    def __call__(self, a: float, *r: _Rest.args, **k: _Rest.kwargs) -> np.float64: ...
    @overload
    def __call__(self, a: _Converted, *r: _Rest.args, **k: _Rest.kwargs) -> _Float64s: ...
    @overload
    def __call__(self, a: Operand, *r: _Rest.args, **k: _Rest.kwargs) -> Result: ...


def gate_forward(function: Callable[Concatenate[Operand, _Rest], Result]) -> GateForward[_Rest]:
    return cast("GateForward[_Rest]", function)


class GateBackward(Protocol[_Rest]):
    """f(grad, a, ...), which gives two gradients."""

    __name__: str

    @overload
    def __call__(
        self, grad: Operand, a: _Kept, *r: _Rest.args, **k: _Rest.kwargs
    ) -> tuple[_Kept, _Kept]: ...
    @overload
    def __call__(
        self, grad: Operand, a: float, *r: _Rest.args, **k: _Rest.kwargs
    ) -> tuple[np.float64, np.float64]: ...
    @overload
    def __call__(
        self, grad: Operand, a: _Converted, *r: _Rest.args, **k: _Rest.kwargs
    ) -> tuple[_Float64s, _Float64s]: ...
    @overload
    def __call__(
        self, grad: Operand, a: Operand, *r: _Rest.args, **k: _Rest.kwargs
    ) -> tuple[Result, Result]: ...


def gate_backward(
    function: Callable[Concatenate[Operand, Operand, _Rest], Result],
) -> GateBackward[_Rest]:
    return cast("GateBackward[_Rest]", function)
