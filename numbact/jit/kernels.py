"""The traced parts of a call inside users' compiled code, which runs on the caller's thread."""

from collections.abc import Sequence

from numbact.codegen.bridge import TracedArray, require
from numbact.codegen.control import Simd, each, when
from numbact.codegen.memory import Pointer
from numbact.codegen.symbolic import F64, Value, as_value, is_device_code, type_of
from numbact.core.broadcasting import BroadcastMap
from numbact.core.dtypes import Format
from numbact.core.maps import Aligned, Halved, Map
from numbact.core.operation import Operation, Role
from numbact.core.parameters import as_constant, requirements
from numbact.cpu.casts import cast
from numbact.cpu.float_mode import blocks, forget_subnormals
from numbact.cpu.map_loops import full_width
from numbact.jit import arrays
from numbact.jit.arrays import are_equal, element, every, indices
from numbact.maths.primitives import compensated, two_sum

Argument = Value | TracedArray


def copy(source: TracedArray, out: TracedArray) -> None:
    for index in indices(out.shape):
        element(out, index)[0] = element(source, index)[0]


def _arrays(arguments: Sequence[Argument]) -> list[TracedArray]:
    return [each for each in arguments if isinstance(each, TracedArray)]


class Kernels:
    """Each public method takes the operands that are not None, then any axis, then any results."""

    def __init__(self, operation: Operation, fmt: Format, positions: Sequence[int]) -> None:
        """`positions` are those of the arguments that are not None."""
        inner = operation.map if isinstance(operation, Aligned | Halved) else operation
        assert isinstance(inner, Map)
        self._operation, self._map, self._fmt, self._positions = operation, inner, fmt, positions
        self._is_given = [n in positions for n in operation.positions(Role.PARAMETER)]

    def _default(self, position: int) -> Value:
        parameter = self._operation.operands[position].parameter
        assert parameter is not None
        return as_value(as_constant(parameter.if_none, self._fmt), type_of(self._fmt.compute))

    def _unpacked(
        self, arguments: Sequence[Argument], *, is_checked: bool = True
    ) -> tuple[list[Argument], list[TracedArray]]:
        """(the Map's inputs, the places for its results)."""
        operation, given = self._operation, dict(zip(self._positions, arguments, strict=False))
        inputs = [
            given[n] if n in given else self._default(n) for n in range(len(operation.operands))
        ]
        results, axis = _arrays(arguments[len(given) :]), given.get(len(inputs))
        x, weight = inputs[operation.lead], inputs[-1]
        if not (isinstance(x, TracedArray) and isinstance(axis, Value)):
            return inputs, results
        length = arrays.length_along(x, axis)
        if isinstance(operation, Halved):
            if not is_checked:
                require(length >= 0, "axis must be an axis of x")
                require(length & 1 == 0, "x must have an even length along axis")
            if results and operation.is_backward:
                results = arrays.second_and_first_half(results[0], axis)
            return [*inputs[:-1], *arrays.second_and_first_half(x, axis)], results
        if isinstance(weight, TracedArray) and len(weight.shape) == 1:
            if not is_checked:
                fits = (weight.shape[0] == 1) | (weight.shape[0] == length)
                require(fits, "weight must have 1 element, or x's length along axis")
            inputs[-1] = arrays.along_axis(weight, len(x.shape), axis)
        return inputs, results

    def _values(self, inputs: Sequence[Argument], index: Sequence[Value]) -> list[Value]:
        return [
            each
            if isinstance(each, Value)
            else cast(element(each, index)[0], each.dtype, self._fmt)
            for each in inputs
        ]

    def _data(self, inputs: Sequence[Argument]) -> list[TracedArray]:
        return _arrays([inputs[n] for n in self._map.positions(Role.DATA)])

    def _shape(self, inputs: Sequence[Argument]) -> Sequence[Value]:
        """That of the Map's results."""
        shapes = [each.shape for each in self._data(inputs)]
        return arrays.joint_shape(shapes) if isinstance(self._map, BroadcastMap) else shapes[0]

    def _require_rules(self, parameters: Sequence[Value]) -> None:
        for is_met, message in requirements(self._map.parameters, parameters, self._is_given):
            require(is_met, message)

    def on_numbers(self, *arguments: Value) -> list[Value]:
        values = self._values(self._unpacked(arguments)[0], [])
        if is_device_code():
            return self._map.apply_or_nan(values, self._is_given)
        self._require_rules(values[len(values) - len(self._is_given) :])
        return self._map.apply(values)

    def check(self, *arguments: Argument) -> Sequence[Value]:
        """Raises unless the operands are right. Gives the shape of the Map's results."""
        inputs, _ = self._unpacked(arguments, is_checked=False)
        data, shape = self._data(inputs), self._shape(inputs)
        if isinstance(self._map, BroadcastMap):
            fits = every(arrays.broadcasts_to(each, shape) for each in data)
            require(fits, "a and b must broadcast against each other")
        else:
            require(every(are_equal(shape, each.shape) for each in data), "b must have a's shape")
        fits = every(arrays.broadcasts_to(each, shape) for each in _arrays(inputs))
        require(fits, "grad and the parameters must broadcast to the result's shape")
        parameters = inputs[len(inputs) - len(self._is_given) :]
        for index in indices(shape if _arrays(parameters) else []):
            self._require_rules(self._values(parameters, index))
        return shape

    def check_outs(self, *arguments: Argument) -> Value:
        """Raises unless the outs are right. Gives whether they must be written by way of a copy."""
        inputs, places = self._unpacked(arguments)
        x = _arrays(arguments[self._operation.lead :])[0]
        shape = x.shape if self._operation.is_backward else self._shape(inputs)
        for out in _arrays(arguments[len(self._positions) :]):
            require(are_equal(out.shape, shape), "out must have the result's shape")
            is_spread = every(
                (n < 2) | (step != 0) for n, step in zip(out.shape, out.strides, strict=True)
            )
            is_empty = arrays.size_of_shape(out.shape) == 0
            require(is_spread | is_empty, "out must have a place of its own for each element")
        return ~every(~arrays.is_disturbed_by(a, out) for a in _arrays(inputs) for out in places)

    def fill(self, *arguments: Argument) -> None:
        """After the outs come each summed result, and float64 zeros of twice its size."""
        inputs, results = self._unpacked(arguments)
        outs, rest = results[: self._map.outs], results[self._map.outs :]
        shape = self._shape(inputs)
        # The sums come first, because a result may overwrite an operand.
        sums = zip(self._map.summed, rest[::2], rest[1::2], strict=True)
        for number, (position, total, scratch) in enumerate(sums, self._map.outs):
            self._sum(number, inputs, inputs[position], shape, total, scratch)
        if not outs:
            return

        every_array, is_flat = [*outs, *_arrays(inputs)], as_value(False)
        if all(len(each.shape) == len(shape) for each in every_array):
            in_c, in_f = (
                every(arrays.is_contiguous(a, order) for a in every_array) for order in (1, -1)
            )
            is_flat = (in_c | in_f) & every(are_equal(each.shape, shape) for each in every_array)
            with when(is_flat):
                self._fill_flat(inputs, outs)
        with when(~is_flat):
            for index in indices(shape):
                values = self._map.apply(self._values(inputs, index))
                for out, value in zip(outs, values, strict=False):
                    element(out, index)[0] = value

    def _fill_flat(self, inputs: Sequence[Argument], outs: Sequence[TracedArray]) -> None:
        def at(array: TracedArray, i: Value) -> Pointer:
            return Pointer(array.address, type_of(array.dtype)) + i

        simd = Simd(full_width(self._fmt.dtype.itemsize), 4)
        has_tails = self._map.has_tails and not is_device_code()
        forget_subnormals(has_tails)
        for start, length in blocks(arrays.size_of_shape(outs[0].shape), has_tails):
            for i in each(start, start + length, simd=simd):
                values = [
                    v if isinstance(v, Value) else cast(at(v, i)[0], v.dtype, self._fmt)
                    for v in inputs
                ]
                for out, value in zip(outs, self._map.apply(values), strict=False):
                    at(out, i)[0] = value

    def _sum(
        self,
        number: int,
        inputs: Sequence[Argument],
        operand: Argument,
        shape: Sequence[Value],
        total: TracedArray,
        scratch: TracedArray,
    ) -> None:
        lengths = operand.shape if isinstance(operand, TracedArray) else []
        # Each element of the operand has a sum and its error, side by side.
        strides = [16 * arrays.size_of_shape(lengths[axis + 1 :]) for axis in range(len(lengths))]
        sums = scratch._replace(shape=lengths, strides=strides)
        for index in indices(shape):
            pair = element(sums, index)
            term = self._map.apply(self._values(inputs, index))[number]
            pair[0], lost = two_sum(pair[0], term.to(F64))
            pair[1] += lost
        pairs, result = Pointer(scratch.address, F64), Pointer(total.address, type_of(total.dtype))
        for place in each(0, arrays.size_of_shape(lengths)):
            result[place] = compensated(pairs[2 * place], pairs[2 * place + 1])
