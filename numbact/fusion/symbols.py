"""`Symbol`: the operators, methods and NumPy protocols of an array while a function is traced."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from numbact.core.call import Call
from numbact.core.dtypes import DType, Format
from numbact.fusion.graph import Axes, Graph, Node, Op
from numbact.fusion.refusals import refusal

Method = Callable[..., "Symbol"]


def _operator(ufunc: np.ufunc, spelling: Callable[..., object]) -> Method:
    return lambda *operands: Symbol._operations[np.ufunc](ufunc, spelling, *operands)


def _binary(ufunc: np.ufunc, spelling: Callable[..., object]) -> tuple[Method, Method, Method]:
    """The operator, and its reflected and augmented forms."""
    plain = _operator(ufunc, spelling)
    return (
        plain,
        lambda b, a: plain(a, b),
        lambda a, b: Symbol._operations["update"](a, plain(a, b)),
    )


def _method(key: object) -> Method:
    return lambda *arguments, **keywords: Symbol._operations[key](*arguments, **keywords)


def _refused(operation: str, *advice: str) -> Callable[..., NoReturn]:
    def refuse(*_: object, **__: object) -> NoReturn:
        raise refusal(operation, *advice)

    return refuse


class Symbol:
    """A node of a graph, as the user's code sees it."""

    # The traced version of each NumPy function. `operations` fills it.
    _operations: ClassVar[dict[object, Method]] = {}
    _align_weight = None
    __pandas_priority__ = 5000

    def __init__(self, graph: Graph, number: int, rank: int) -> None:
        self._graph, self._number, self._rank = graph, number, rank
        self._dropped: Axes = 0  # of the `rank` axes, those that a sum has removed
        self._is_summed = False
        # For one of Python's numbers, which widen no dtype: its type, and an argument's value.
        self._weak: type[float] | None = None
        self._value: float | None = None

    @property
    def _node(self) -> Node:
        return self._graph.nodes[self._number]

    @property
    def _fmt(self) -> Format:
        return self._node.fmt

    @property
    def dtype(self) -> DType:
        return self._fmt.dtype

    @property
    def ndim(self) -> int:
        return self._rank - self._dropped.bit_count()

    @property
    def shape(self) -> tuple["Symbol", ...]:
        return tuple(self._operations[np.size](self, axis) for axis in range(self.ndim))

    size = property(_method(np.size))
    sum, mean, clip, copy = map(_method, (np.sum, np.mean, np.clip, np.copy))

    def astype(self, dtype: DTypeLike, *, copy: bool = True) -> "Symbol":
        return self._operations[np.astype](self, dtype, copy=copy)

    __add__, __radd__, __iadd__ = _binary(np.add, operator.add)
    __sub__, __rsub__, __isub__ = _binary(np.subtract, operator.sub)
    __mul__, __rmul__, __imul__ = _binary(np.multiply, operator.mul)
    __truediv__, __rtruediv__, __itruediv__ = _binary(np.divide, operator.truediv)
    __pow__, __rpow__, __ipow__ = _binary(np.power, operator.pow)
    __mod__, __rmod__, __imod__ = _binary(np.remainder, operator.mod)
    __and__, __rand__, __iand__ = _binary(np.bitwise_and, operator.and_)
    __or__, __ror__, __ior__ = _binary(np.bitwise_or, operator.or_)
    __xor__, __rxor__, __ixor__ = _binary(np.bitwise_xor, operator.xor)
    __neg__, __pos__ = _operator(np.negative, operator.neg), _operator(np.positive, operator.pos)
    __abs__, __invert__ = _operator(np.absolute, abs), _operator(np.invert, np.invert)
    __lt__, __le__ = _operator(np.less, operator.lt), _operator(np.less_equal, operator.le)
    __gt__, __ge__ = _operator(np.greater, operator.gt), _operator(np.greater_equal, operator.ge)
    __eq__ = _operator(np.equal, operator.eq)  # type: ignore[assignment]
    __ne__ = _operator(np.not_equal, operator.ne)  # type: ignore[assignment]
    __hash__ = _refused("a value as the key of a dict", "select with a string")
    __copy__ = _method(np.copy)

    __bool__ = _refused("an `if`, `and`, `or` or `not` on a value", "use np.where, &, | and ~")
    __matmul__ = __rmatmul__ = _refused("a matrix product")
    __getitem__ = __setitem__ = _refused("indexing")
    __iter__ = _refused("iteration over an array", "pass its parts as arguments of their own")
    __len__ = _refused("len()", "use .shape[0], or a mean")
    __floordiv__ = __rfloordiv__ = __divmod__ = _refused("//", "use np.floor of the quotient")
    __lshift__ = __rshift__ = __rlshift__ = __rrshift__ = _refused("<< or >>")
    __float__ = __int__ = __complex__ = __round__ = _refused(
        "float(), int(), round() or a function of `math`", "use NumPy's functions"
    )
    __array__ = _refused("conversion to a NumPy array", "pass every array as an argument")

    def __index__(self) -> int:
        """As an axis or a count of steps, an integer argument selects a version."""
        if not isinstance(self._value, int):
            raise refusal(
                "this value as an axis, a length or a count",
                "that must be a constant, or an argument that is a Python integer",
            )
        self._graph.fixed.add(int(self._node.detail))
        return self._value

    def __repr__(self) -> str:
        kind = "argument" if self._node.op is Op.ARGUMENT else "value"
        return f"<traced {self.dtype} {kind} with {self.ndim} axes>"

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"a traced value has no attribute {name!r}")
        raise refusal(f"ndarray.{name}")

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *operands: object, **keywords: object
    ) -> "Symbol":
        name = ufunc.__name__ + f".{method}" * (method != "__call__")
        if "out" in keywords:
            raise refusal(
                f"{name} with out=", "write y = y + x, and pass every array as an argument"
            )
        if method != "__call__" or keywords:
            raise refusal(name + "".join(f" with {keyword}=" for keyword in keywords))
        return self._operations[np.ufunc](ufunc, ufunc, *operands)

    def __array_function__(
        self,
        function: Callable[..., object],
        types: object,
        arguments: Sequence[object],
        keywords: Mapping[str, object],
    ) -> "Symbol":
        if function not in self._operations:
            raise refusal(f"np.{function.__name__}")
        return self._operations[function](*arguments, **keywords)

    def __numbact__(self, call: Call) -> object:
        return self._operations[Call](call)
