"""NumPy's own loop for a ufunc of one operand, shared among the threads.

A value on the tape must have NumPy's bits, which our kernels give for arithmetic alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Generic, NamedTuple

import numpy as np

from numbact.codegen import internals
from numbact.codegen.memory import Pointer, call_address, on_stack
from numbact.codegen.symbolic import Value
from numbact.core.dtypes import Format
from numbact.core.operation import Operation, Options, X
from numbact.core.target import Target
from numbact.core.views import Input, View
from numbact.cpu.loop import OK, PERMANENT, Loop, Word, compile_loop
from numbact.cpu.target import HostTarget

# The least elements worth a thread of their own.
_GRAIN = 1 << 12


class _Inner(NamedTuple, Generic[Word]):
    """The constants of `_calling_loop`."""

    function: Word
    data: Word
    itemsize: Word


@cache
def _calling_loop() -> int:
    def loop(start: Value, stop: Value, pointers: Pointer, constants: Pointer) -> int:
        inner: _Inner[Value] = constants.read(_Inner)
        arrays, count, steps = on_stack(2), on_stack(1), on_stack(2)
        arrays.write(pointers[n] + start * inner.itemsize for n in (1, 0))  # NumPy's result is last
        count[0] = stop - start
        steps.write([inner.itemsize] * 2)
        call_address(inner.function, arrays, count, steps, inner.data)
        return OK

    return compile_loop("call_numpy", loop)


@cache
def _loop(ufunc: np.ufunc, fmt: Format) -> Loop:
    number = ufunc.types.index(f"{fmt.dtype.char}->{fmt.dtype.char}")
    inner = _Inner(*internals.ufunc_loop(ufunc, number), fmt.dtype.itemsize)
    return Loop(_calling_loop(), PERMANENT.words(inner))


@dataclass(frozen=True, eq=False)
class _NumPyOp(Operation):
    ufunc: np.ufunc

    @property
    def is_elementwise(self) -> bool:
        return True

    def launch(
        self,
        target: Target,
        fmt: Format,
        inputs: Sequence[Input | None],
        results: Sequence[View],
        options: Options,
    ) -> None:
        (x,) = inputs
        assert isinstance(target, HostTarget)
        assert isinstance(x, View)
        target.launch(_loop(self.ufunc, fmt), [*results, x], x.size, _GRAIN)


def operation_of(ufunc: np.ufunc) -> Operation:
    """It takes a float32 or float64 array that is contiguous, aligned and on the host."""
    return _NumPyOp(ufunc.__name__, f"numpy_{ufunc.__name__}", (X,), ufunc)
