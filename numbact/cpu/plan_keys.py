"""The key under which a call's plan is kept, made in compiled code.

A key has all that the checks and the plan depend on: the operation, the options, each array's
dtype, shape and strides, whether an out is writable, how it lies to any array that it may overlap,
and the value of each parameter that has one element. A number counts as an array without axes.

Each argument has a letter: a for an array, p for a parameter, k for an option, and o for an out.
Those of a fused function have f, or v if the key needs a number's value. There Python's numbers
differ from NumPy's, and strings and booleans are known by their addresses.

Where all arrays of an elementwise operation have one shape, and are vectors or contiguous in one
order, the call is flat. Its key leaves out the shape, so that one plan serves every size.
"""

from typing import Generic, NamedTuple

import numpy as np

from numbact.codegen import internals
from numbact.codegen.control import Local, each, when
from numbact.codegen.memory import Pointer, on_stack
from numbact.codegen.symbolic import F64, I8, I32, Integer, Value, maximum, minimum, select
from numbact.cpu.loop import Word
from numbact.cpu.python_api import ArrayObject, api, type_of_object

# float64 holds an integer up to this size exactly.
LARGEST_INTEGER = 1 << 53
NUMBER_TYPES = float, np.float64, np.float32, np.float16
# The words that start an argument's part of a key, where no dtype's code does.
_SINGLETON, _INTEGER, _TUPLE = range(3)


class Known(NamedTuple, Generic[Word]):
    """Addresses of Python's objects. Three words follow for each of NUMBER_TYPES: see below."""

    none: Word
    true: Word
    false: Word
    float_type: Word
    int_type: Word
    str_type: Word
    tuple_type: Word
    array_type: Word


def known_words() -> list[int]:
    words = [*map(id, Known(None, True, False, float, int, str, tuple, np.ndarray))]
    for kind in NUMBER_TYPES:
        words += id(kind), internals.dtype_code(np.dtype(kind)), np.dtype(kind).itemsize
    return words


class Key:
    """Making one emits the code that reads the arguments."""

    def __init__(
        self, words: Pointer, operation: Value, kinds: Pointer, objects: Pointer, count: Value
    ) -> None:
        """`words` has `known_words`, and `kinds` a letter for each of the `objects`."""
        self._known: Known[Value] = words.read(Known)
        self._numbers = words + len(self._known)
        self._kinds, self._objects, self._count = kinds, objects, count
        self.addresses = on_stack(count)  # of each argument's first element
        self._as_floats = on_stack(count, F64)  # for those that are Python's integers
        self.is_valid = Local(True)  # false if an argument has a type that no plan takes
        # For a flat call: the flag of its order, one of its arrays, and its number of elements.
        self.flat_order, self.first_array, self.size = Local(0), Local(0), Local(1)

        self._words, self._length = on_stack(self._survey()), Local(0)
        self._put(operation)
        self._put_overlaps()
        self._put(-1 - self.flat_order.get())
        for position in each(0, count):
            is_option = kinds[position] == ord("k")
            with when(is_option):
                self._put_option(objects[position])
            with when(~is_option):
                self._put_operand(position)

    def as_bytes(self) -> Value:
        """A new reference, or 0."""
        return api("PyBytes_FromStringAndSize", self._words, 8 * self._length.get())

    def _put(self, *words: Integer) -> None:
        (self._words + self._length.get()).write(words)
        self._length.add(len(words))

    def _require(self, condition: Value) -> None:
        self.is_valid.set(self.is_valid.get() & condition)

    def _is_array(self, position: Value) -> Value:
        return type_of_object(self._objects[position]) == self._known.array_type

    def _survey(self) -> Value:
        """Find whether the shapes allow a flat call. Gives the most words that a key needs."""
        order, first, count = self.flat_order, self.first_array, self._count
        both = internals.C_CONTIGUOUS | internals.F_CONTIGUOUS
        order.set(select(self._kinds[count] == ord("E"), both, 0))
        room = Local(2 + count * (5 + 3 * count))
        for position in each(0, count):
            held = self._objects[position]
            with when(type_of_object(held) == self._known.tuple_type):
                room.add(2 * api("PyTuple_Size", held))
            with when(self._is_array(position)):
                array = ArrayObject(held)
                room.add(2 * array.rank)
                with when(array.rank > 0):
                    first.set(select(first.get() == 0, held, first.get()))
                    model = ArrayObject(first.get())
                    flags = select(array.rank == 1, both, array.flags)
                    order.set(select(array.rank == model.rank, order.get() & flags, 0))
                    self.size.set(1)
                    for axis in each(0, minimum(array.rank, model.rank)):
                        order.set(select(array.shape[axis] == model.shape[axis], order.get(), 0))
                        self.size.set(self.size.get() * array.shape[axis])
        # Of two orders, C's has the lower bit.
        order.set(select(self.size.get() > 1, order.get() & -order.get(), 0))
        return room.get()

    def _put_overlaps(self) -> None:
        for position in each(0, self._count):
            with when((self._kinds[position] == ord("o")) & self._is_array(position)):
                out = ArrayObject(self._objects[position])
                start, end = _extent(out)
                for earlier in each(0, position):
                    with when(self._is_array(earlier)):
                        other = ArrayObject(self._objects[earlier])
                        other_start, other_end = _extent(other)
                        with when((start < other_end) & (other_start < end)):
                            self._put(position, earlier, other.data - out.data)
                            # Any other overlap needs a copy, whose size is part of the plan.
                            is_same = (other.data == out.data) & (other.itemsize == out.itemsize)
                            is_same &= (other_start == start) & (other_end == end)
                            self.flat_order.set(select(is_same, self.flat_order.get(), 0))

    def _integer(self, held: Value) -> Value:
        overflow = on_stack(1, I32)
        value = api("PyLong_AsLongLongAndOverflow", held, overflow)
        self._require((overflow[0] == 0) & (value >= -LARGEST_INTEGER) & (value <= LARGEST_INTEGER))
        return value

    def _put_option(self, option: Value) -> None:
        is_tuple, count = type_of_object(option) == self._known.tuple_type, Local(1)
        with when(is_tuple):
            count.set(api("PyTuple_Size", option))
            self._put(_TUPLE, count.get())
        for index in each(0, count.get()):
            item = Local(option)
            with when(is_tuple):
                item.set(api("PyTuple_GetItem", option, index))
            held, known = item.get(), self._known
            is_integer = type_of_object(held) == known.int_type
            with when(is_integer):
                self._put(_INTEGER, self._integer(held))
            with when(~is_integer):
                self._require((held == known.none) | (held == known.true) | (held == known.false))
                self._put(_SINGLETON, held)

    def _put_operand(self, position: Value) -> None:
        held, kind = self._objects[position], self._kinds[position]
        own_type, self.addresses[position] = type_of_object(held), 0
        value_bytes = Local(0)  # of the only element
        with when(self._is_array(position)):
            array = ArrayObject(held)
            self.addresses[position] = array.data
            flags = select(kind == ord("o"), array.flags & internals.WRITABLE, 0)
            self._put(array.dtype_code, array.rank | flags)
            value_bytes.set(array.itemsize)
            for axis in each(0, array.rank):
                length = array.shape[axis]
                value_bytes.set(select(length == 1, value_bytes.get(), 0))
                is_flat = self.flat_order.get() != 0
                with when(~is_flat | (array.rank == 1)):
                    step = select(length == 1, 0, array.strides[axis])
                    self._put(select(is_flat, 0, length), step)
        known, is_free = self._known, (kind == ord("f")) | (kind == ord("v"))
        is_selector = (held == known.true) | (held == known.false)
        is_selector = (held == known.none) | is_free & (is_selector | (own_type == known.str_type))
        with when(is_selector):
            self._put(_SINGLETON, held)
        with when(~self._is_array(position) & ~is_selector):
            with when(is_free & ((own_type == known.float_type) | (own_type == known.int_type))):
                self._put(_SINGLETON, own_type)
            value_bytes.set(self._put_number(position))
        needs_value = (kind == ord("p")) | (kind == ord("v"))
        self._require(~needs_value | (value_bytes.get() <= 8))
        with when(needs_value & (value_bytes.get() > 0) & self.is_valid.get()):
            value, element = Local(0), Pointer(self.addresses[position], I8)
            for byte in each(0, value_bytes.get()):
                value.set(value.get() << 8 | element[byte])
            self._put(value.get())

    def _put_number(self, position: Value) -> Value:
        """Gives its size in bytes."""
        held, size = self._objects[position], Local(0)
        own_type = Local(type_of_object(held))
        self.addresses[position] = (Pointer(held) + internals.SCALAR_VALUE).address
        with when(own_type.get() == self._known.int_type):
            self._as_floats[position] = self._integer(held).to(F64, is_signed=True)
            self.addresses[position] = (self._as_floats + position).address
            own_type.set(self._numbers[0])
        for row in each(0, 3 * len(NUMBER_TYPES), 3):
            with when(own_type.get() == self._numbers[row]):
                self._put(self._numbers[row + 1], 0)
                size.set(self._numbers[row + 2])
        self._require(size.get() > 0)
        return size.get()


def _extent(array: ArrayObject) -> tuple[Value, Value]:
    """The address of its lowest byte, and the one past its highest."""
    start, end = Local(array.data), Local(array.data + array.itemsize)
    for axis in each(0, array.rank):
        span = (array.shape[axis] - 1) * array.strides[axis]
        start.add(minimum(span, 0))
        end.add(maximum(span, 0))
    return start.get(), end.get()
