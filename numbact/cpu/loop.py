"""The one signature of all compiled loops, and the memory that their constants are kept in.

A loop is a C function `(start, stop, pointers, constants)`, which does the steps from start to
stop and returns a status. `pointers` has the address of each operand: the results, then the inputs.
"""

import ctypes
from array import array
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

from numbact.codegen.compiler import c_function
from numbact.codegen.memory import Pointer, align_spills
from numbact.codegen.symbolic import Integer, Value
from numbact.core.dtypes import Array

# The statuses of several steps are joined by `|`.
OK, BAD_PARAMETER, NO_MEMORY, RAISED = 0, 1, 2, 4

# A field of a record that Python writes and a loop reads: an int there, and a Value here.
Word = TypeVar("Word")


class Loop(NamedTuple):
    """Two addresses."""

    function: int
    constants: int


def compile_loop(name: str, body: Callable[[Value, Value, Pointer, Pointer], Integer]) -> int:
    def loop(start: Value, stop: Value, pointers: Value, constants: Value) -> Integer:
        align_spills()
        return body(start, stop, Pointer(pointers), Pointer(constants))

    return c_function(name, loop)


class Arena(list[object]):
    """Keeps alive all that a plan points to."""

    def words(self, values: Iterable[int]) -> int:
        """The address of a copy, as int64."""
        self.append(words := array("q", values))
        return words.buffer_info()[0]

    def address_of(self, values: Array) -> int:
        self.append(values)
        return values.ctypes.data


# For what C code points to as long as the process lives. Workers may still be running while the
# interpreter clears its modules, so this has a reference that is never given up.
PERMANENT = Arena()
ctypes.pythonapi.Py_IncRef(ctypes.py_object(PERMANENT))
