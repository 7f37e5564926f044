"""Symbolic values: running Python code on them emits LLVM IR, which is called tracing.

Numba's front end takes far longer to type and lower such code than LLVM takes to compile it. So our
own kernels are traced, and Numba is handed each one whole, as a single intrinsic.
"""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NoReturn, TypeAlias

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from numbact.core.dtypes import DType

Type: TypeAlias = ir.Type

BOOL, I8, I16, I32, I64 = map(ir.IntType, (1, 8, 16, 32, 64))
F32, F64, VOID = ir.FloatType(), ir.DoubleType(), ir.VoidType()
POINTER = I8.as_pointer()
_FLOAT_BITS = {ir.HalfType: 16, ir.FloatType: 32, ir.DoubleType: 64}


@dataclass
class Tracer:
    builder: Any
    context: Any = None  # Numba's target context. A trace that only finds a cache key has none.
    calls_user_code: bool = False
    calls_library: bool = False  # such a loop cannot be vectorised
    rare_cases: list["Value"] | None = None  # see `control.rarely`
    is_low_precision: bool = False  # see `maths/low_precision.py`
    avoids_subnormals: bool = False  # see `cpu/float_mode.py`


_tracer: ContextVar[Tracer] = ContextVar("tracer")
tracer = _tracer.get


@contextmanager
def tracing_with(own: Tracer) -> Iterator[Tracer]:
    token = _tracer.set(own)
    try:
        yield own
    finally:
        _tracer.reset(token)


def tracing(builder: Any, context: Any = None) -> AbstractContextManager[Tracer]:
    return tracing_with(Tracer(builder, context))


def builder() -> Any:
    return tracer().builder


def is_device_code() -> bool:
    return bool(builder().module.triple.startswith("nvptx"))


def type_of(dtype: DType) -> Type:
    """For float32, float64, integers and booleans."""
    if dtype.kind == "f":
        return F32 if dtype.itemsize == 4 else F64
    return ir.IntType(8 * dtype.itemsize)


def vector_of(kind: Type, lanes: int) -> Type:
    return ir.VectorType(kind, lanes) if lanes else kind


def bits_in(kind: Type) -> int:
    return _FLOAT_BITS.get(type(kind)) or int(kind.width)


class Value:
    """A number in the code being traced, or a vector of them.

    A constant that meets one takes its type, and a number that meets a vector fills every lane.

    Integers compare as signed, but `//`, `%` and `>>` are for those that are not negative.
    """

    __slots__ = ("ir",)
    __array_ufunc__ = None  # so that NumPy's scalars leave an operation to this class

    def __init__(self, value: Any) -> None:
        self.ir = value

    @property
    def type(self) -> Type:
        """That of a lane, if it is a vector."""
        return self.ir.type.element if self.lanes else self.ir.type

    @property
    def lanes(self) -> int:
        """0 unless it is a vector."""
        return int(self.ir.type.count) if type(self.ir.type) is ir.VectorType else 0

    @property
    def is_float(self) -> bool:
        return not isinstance(self.type, ir.IntType)

    @property
    def bits(self) -> int:
        return bits_in(self.type)

    def to(self, kind: Type, *, is_signed: bool = False) -> "Value":
        """The nearest number of another type. A float that becomes an integer must be one."""
        if kind == self.type:
            return self
        if self.is_float and isinstance(kind, ir.IntType):
            return Value(builder().fptosi(self.ir, vector_of(I64, self.lanes))).to(kind)
        if self.is_float:
            name = "fpext" if bits_in(kind) > self.bits else "fptrunc"
        elif not isinstance(kind, ir.IntType):
            name = "sitofp" if is_signed else "uitofp"
        else:
            name = "trunc" if kind.width < self.bits else "sext" if is_signed else "zext"
        return Value(getattr(builder(), name)(self.ir, vector_of(kind, self.lanes)))

    def view(self, kind: Type) -> "Value":
        """The same bits as another type."""
        return Value(builder().bitcast(self.ir, vector_of(kind, self.lanes)))

    def splat(self, lanes: int) -> "Value":
        """A number in each of so many lanes."""
        if self.lanes == lanes:
            return self
        vector = vector_of(self.type, lanes)(ir.Undefined)
        first = builder().insert_element(vector, self.ir, I32(0))
        return Value(builder().shuffle_vector(first, vector, vector_of(I32, lanes)(None)))

    def _compare(self, operator: str, other: "Real") -> "Value":
        a, b = unified(self, other)
        if not a.is_float:
            return Value(builder().icmp_signed(operator, a.ir, b.ir))
        compare = builder().fcmp_unordered if operator == "!=" else builder().fcmp_ordered
        return Value(compare(operator, a.ir, b.ir))

    def __add__(self, other: "Real") -> "Value":
        return _arithmetic("add", "fadd", self, other)

    def __sub__(self, other: "Real") -> "Value":
        return _arithmetic("sub", "fsub", self, other)

    def __rsub__(self, other: "Real") -> "Value":
        return _arithmetic("sub", "fsub", other, self)

    def __mul__(self, other: "Integer") -> "Value":
        return _arithmetic("mul", None, self, other)

    def __truediv__(self, other: "Real") -> "Value":
        return _arithmetic(None, "fdiv", self, other)

    def __rtruediv__(self, other: "Real") -> "Value":
        return _arithmetic(None, "fdiv", other, self)

    def __floordiv__(self, other: "Integer") -> "Value":
        return _arithmetic("udiv", None, self, other)

    def __mod__(self, other: "Integer") -> "Value":
        return _arithmetic("urem", None, self, other)

    def __and__(self, other: "Integer") -> "Value":
        return _arithmetic("and_", None, self, other)

    def __or__(self, other: "Integer") -> "Value":
        return _arithmetic("or_", None, self, other)

    def __xor__(self, other: "Integer") -> "Value":
        return _arithmetic("xor", None, self, other)

    def __lshift__(self, other: "Integer") -> "Value":
        return _arithmetic("shl", None, self, other)

    def __rlshift__(self, other: int) -> "Value":
        return _arithmetic("shl", None, other, self)

    def __rshift__(self, other: "Integer") -> "Value":
        return _arithmetic("lshr", None, self, other)

    def __radd__(self, other: float) -> "Value":
        return _arithmetic("add", "fadd", other, self)

    __rmul__, __rand__, __ror__ = __mul__, __and__, __or__

    def __neg__(self) -> "Value":
        # NVIDIA's compiler does not know LLVM's fneg.
        return (-0.0 if self.is_float else 0) - self

    def __invert__(self) -> "Value":
        return Value(builder().not_(self.ir))

    def __abs__(self) -> "Value":
        if not self.is_float:
            return select(self < 0, -self, self)
        if is_device_code():
            return call_symbol(
                f"llvm.nvvm.fabs.{'d' if self.type == F64 else 'f'}", self.type, self
            )
        return llvm_function("fabs", self)

    def __lt__(self, other: "Real") -> "Value":
        return self._compare("<", other)

    def __le__(self, other: "Real") -> "Value":
        return self._compare("<=", other)

    def __gt__(self, other: "Real") -> "Value":
        return self._compare(">", other)

    def __ge__(self, other: "Real") -> "Value":
        return self._compare(">=", other)

    def __eq__(self, other: "Real") -> "Value":  # type: ignore[override]
        return self._compare("==", other)

    def __ne__(self, other: "Real") -> "Value":  # type: ignore[override]
        return self._compare("!=", other)

    def __bool__(self) -> NoReturn:
        raise TypeError("a traced value is not known yet: use select or when, and & and |")


Real: TypeAlias = Value | float
Integer: TypeAlias = Value | int
Condition: TypeAlias = Value | bool


def as_value(number: Real, kind: Type | None = None) -> Value:
    """By default a constant float is a float32, which widens exactly wherever it has to."""
    if isinstance(number, Value):
        return number if kind is None else number.to(kind)
    if kind is None:
        is_bool = isinstance(number, bool | np.bool_)
        kind = BOOL if is_bool else I64 if isinstance(number, int) else F32
    return Value(kind(int(number) if isinstance(kind, ir.IntType) else float(number)))


def unified(*numbers: Real) -> list[Value]:
    """In the widest of the types that are known."""
    known = [each for each in numbers if isinstance(each, Value)] or [as_value(numbers[0])]
    kind = max(known, key=lambda each: (each.is_float, each.bits)).type
    lanes = max(each.lanes for each in known)
    return [as_value(each, kind).splat(lanes) for each in numbers]


def _arithmetic(for_integers: str | None, for_floats: str | None, a: Real, b: Real) -> Value:
    first, second = unified(a, b)
    if not (name := for_floats if first.is_float else for_integers):
        raise TypeError(f"traced code lacks this operator for {first.type}; for a·b, use mul")
    return Value(getattr(builder(), name)(first.ir, second.ir))


def select(condition: Condition, if_true: Real, if_false: Real) -> Value:
    """One of two values, both already computed."""
    condition, (a, b) = as_value(condition), unified(if_true, if_false)
    lanes = a.lanes or condition.lanes
    return Value(builder().select(condition.ir, a.splat(lanes).ir, b.splat(lanes).ir))


def minimum(a: Value, b: Integer) -> Value:
    return select(a < b, a, b)


def maximum(a: Value, b: Integer) -> Value:
    return select(a > b, a, b)


def call_symbol(name: str, result: Type, *arguments: Value) -> Value:
    """Call one of LLVM's intrinsics, or a C function that the process has."""
    kind = ir.FunctionType(result, [each.ir.type for each in arguments])
    function = cgutils.get_or_insert_function(builder().module, kind, name)
    return Value(builder().call(function, [each.ir for each in arguments]))


def ptx(text: str, registers: str, result: Type, *operands: Value) -> Value:
    """One instruction of a GPU, as inline assembly."""
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    arguments = [operand.ir for operand in operands]
    return Value(builder().asm(kind, text, registers, arguments, side_effect=False))


def llvm_function(name: str, *arguments: Real) -> Value:
    """An intrinsic whose arguments and result have one type."""
    values = unified(*arguments)
    return call_symbol(f"llvm.{name}.{mangled(values[0])}", values[0].ir.type, *values)


def mangled(value: Value) -> str:
    """Its type, as the names of LLVM's intrinsics spell it."""
    return f"v{value.lanes}" * bool(value.lanes) + str(value.type.intrinsic_name)


def unpacked(aggregate: Any) -> Sequence[Value]:
    return [Value(each) for each in cgutils.unpack_tuple(builder(), aggregate)]
