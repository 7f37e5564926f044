"""`Variable`: the operators, methods and NumPy protocols of a watched value."""

import math
import operator
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import DTypeLike, NDArray

from numbact.autograd.constants import operate
from numbact.autograd.labels import align_weight, unlabelled
from numbact.autograd.operations import creation
from numbact.autograd.operations.special import register_special_functions
from numbact.autograd.trace import Traced, current, plain
from numbact.autograd.types import Like, Order, ShapeLike, Value
from numbact.autograd.updates import set_item, update
from numbact.autograd.views import is_number
from numbact.core.call import Call
from numbact.core.dtypes import Array, Shape

# The rules of the functions that a Variable's operators and methods stand for all give arrays.
_operate: Callable[..., Value] = operate


def _operator(
    ufunc: np.ufunc, spelling: Callable[..., object] | None = None
) -> Callable[..., Value]:
    return lambda *operands: _operate(ufunc, operands, {}, spelling)


def _reflected(
    ufunc: np.ufunc, spelling: Callable[..., object] | None = None
) -> Callable[..., Value]:
    return lambda right, left: _operate(ufunc, (left, right), {}, spelling)


def _comparison(ufunc: np.ufunc) -> Callable[..., NDArray[np.bool]]:
    return lambda *operands: operate(ufunc, operands)


def _in_place(binary: Callable[[Value, object], "Variable"]) -> Callable[..., Value]:
    # Numbers are immutable. NotImplemented makes Python compute `x = x + y` instead.
    return lambda self, other: NotImplemented if is_number(self) else update(self, binary, other)


def _method_caller(name: str) -> Callable[..., object]:
    return lambda value, *arguments, **keywords: getattr(value, name)(*arguments, **keywords)


def _method(function: Like) -> Callable[..., Value]:
    spelling = _method_caller(function.__name__)
    return lambda *arguments, **keywords: _operate(function, arguments, keywords, spelling)


def _reduction(function: Like) -> Callable[..., Value]:
    method = _method(function)

    def reduce(self: "Variable", *arguments: object, **keywords: object) -> Value:
        if not arguments and hasattr(self._labels, "columns"):
            keywords.setdefault("axis", 0)  # a DataFrame's methods reduce each column
        return method(self, *arguments, **keywords)

    return reduce


def _unsupported(name: str) -> str:
    if name.endswith("with out="):
        return (
            f"the tape cannot differentiate {name}, which `plain += watched` calls too: write "
            "y = y + x, or make y with like= a watched value, as in np.zeros(shape, like=x)"
        )
    if name == "copyto":
        return (
            "the tape cannot differentiate copyto, which np.full_like of a plain array calls too: "
            "write a[...] = x, or np.full(shape, x, like=x)"
        )
    return (
        f"the tape cannot differentiate {name}: give it a backward with numbact.primitive, "
        "or use .value to take the array off the tape"
    )


_WHAT_TO_WRITE = """Use .value if that is meant. Otherwise write,
  for np.array([a, b]), np.r_ or np.sum([a, b]): np.stack, np.hstack, or np.array([a, b], like=a)
  for plain[i] = x: a buffer from np.zeros(shape, like=x)
  for scipy.linalg: np.linalg; for scipy.special.logsumexp or softmax: numbact's; for math: NumPy
  for scipy.stats: the density's formula, with the ufuncs of scipy.special
  for sparse @ x: numbact.primitive(lambda x: sparse @ x, lambda grad, x: sparse.T @ grad)
  for a pandas or xarray operand: its .to_numpy()"""


class Variable(Traced):
    """An array that a tape watches. Once the tape is finished it acts as the plain array."""

    __slots__ = ()
    __pandas_priority__ = 5000  # above a DataFrame's, so that `frame * x` is left to x

    @property
    def value(self) -> Array:
        """The plain array. No gradient flows through it."""
        array: Array = plain(self)
        return array

    @property
    def values(self) -> Value:
        """Of what would be a pandas or xarray object. It is still watched."""
        if self._labels is None:
            raise AttributeError("this value has no labels; .value is the plain array")
        array: Value = unlabelled(self)
        return array

    @property
    def to_numpy(self) -> Callable[..., Value]:
        """A property, so that `hasattr` denies it to a value without labels."""
        array = self.values
        return lambda dtype=None, copy=False: array.astype(dtype or array.dtype, copy=copy)

    @property
    def shape(self) -> Shape:
        shape: Shape = self._node.shape
        return shape

    @property
    def dtype(self) -> np.dtype[np.generic]:
        return self._node.fmt.dtype

    @property
    def ndim(self) -> int:
        return len(self._node.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    __add__, __radd__ = _operator(np.add), _reflected(np.add)
    __sub__, __rsub__ = _operator(np.subtract), _reflected(np.subtract)
    __mul__, __rmul__ = _operator(np.multiply), _reflected(np.multiply)
    __truediv__, __rtruediv__ = _operator(np.divide), _reflected(np.divide)
    __rpow__ = _reflected(np.power)
    __matmul__ = _operator(np.matmul, operator.matmul)  # xarray's @ is not its np.matmul
    __rmatmul__ = _reflected(np.matmul, operator.matmul)
    __floordiv__, __rfloordiv__ = _operator(np.floor_divide), _reflected(np.floor_divide)
    __mod__, __rmod__ = _operator(np.remainder), _reflected(np.remainder)
    __divmod__, __rdivmod__ = _operator(np.divmod), _reflected(np.divmod)
    __iadd__, __isub__, __imul__ = map(_in_place, (operator.add, operator.sub, operator.mul))
    __itruediv__, __ipow__ = map(_in_place, (operator.truediv, operator.pow))
    __imatmul__, __imod__ = map(_in_place, (operator.matmul, operator.mod))
    __ifloordiv__ = _in_place(operator.floordiv)
    __neg__, __pos__, __abs__ = map(_operator, (np.negative, np.positive, np.absolute))
    __lt__, __le__ = map(_comparison, (np.less, np.less_equal))
    __gt__, __ge__ = map(_comparison, (np.greater, np.greater_equal))
    # Like an ndarray, it compares by element and so cannot be hashed.
    __eq__, __ne__ = map(_comparison, (np.equal, np.not_equal))  # type: ignore[assignment]
    __hash__ = None  # type: ignore[assignment]

    sum, mean, prod, var, std = map(_reduction, (np.sum, np.mean, np.prod, np.var, np.std))
    max, min, any, all = map(_reduction, (np.max, np.min, np.any, np.all))
    cumsum, cumprod, trace, dot = map(_method, (np.cumsum, np.cumprod, np.trace, np.dot))
    argmax, argmin, argsort, nonzero = map(_method, (np.argmax, np.argmin, np.argsort, np.nonzero))
    ravel, swapaxes, squeeze, repeat = map(_method, (np.ravel, np.swapaxes, np.squeeze, np.repeat))
    take, diagonal, round = map(_method, (np.take, np.diagonal, np.round))
    searchsorted, argpartition = map(_method, (np.searchsorted, np.argpartition))
    T, mT, real = property(np.transpose), property(np.matrix_transpose), property(np.real)
    conj = conjugate = lambda self: self  # unlike the ufunc, NumPy's methods do not copy

    def __pow__(self, exponent: object) -> Value:
        # NumPy's arrays take a square here too.
        is_square = type(exponent) in (int, float) and exponent == 2
        return _operate(np.square, (self,)) if is_square else _operate(np.power, (self, exponent))

    def clip(self, min: object = None, max: object = None, **options: object) -> Value:
        return _operate(np.clip, (self, min, max), options)

    def flatten(self, order: Order = "C") -> Value:
        return self.ravel(order).copy()

    def fill(self, value: object) -> None:
        self[...] = value

    def sort(self, *arguments: object, **options: object) -> None:
        self[...] = _operate(np.sort, (self, *arguments), options)

    def reshape(self, *shape: ShapeLike, order: Order = "C") -> Value:
        return _operate(np.reshape, (self, shape[0] if len(shape) == 1 else shape, order))

    def transpose(self, *axes: ShapeLike | None) -> Value:
        return _operate(np.transpose, (self, axes[0] if len(axes) == 1 else axes or None))

    def astype(
        self, dtype: DTypeLike, order: Order = "K", casting: Like = "unsafe", *, copy: bool = True
    ) -> Value:
        np.empty(0, self.dtype).astype(dtype, casting=casting)  # for NumPy's error
        options = {"copy": copy, "order": order}
        return _operate("astype", (self, dtype), options, lambda x, to, **_: x.astype(to))

    def copy(self, order: Order = "C") -> Value:
        return _operate("astype", (self, self.dtype), {"order": order}, lambda x, _, order: x)

    def __getitem__(self, index: object) -> Value:
        return _operate(operator.getitem, (self, index))

    def __setitem__(self, index: object, value: object) -> None:
        set_item(self, index, value)

    def __len__(self) -> int:
        return self.shape[0] if self.shape else len(self.value)

    def __iter__(self) -> Iterator[Value]:
        return (self[position] for position in range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.value)

    def __repr__(self) -> str:
        return f"watched({self.value!r})"

    def __format__(self, specification: str) -> str:
        return format(self.value, specification)

    def __copy__(self) -> Value:
        return self.copy("K")

    def __deepcopy__(self, memo: object) -> Value:
        return self.copy("K")  # a copy of its graph would receive no gradient

    def _detached(self, conversion: str) -> Array:
        if isinstance(current(self), Traced):
            raise TypeError(f"{conversion} would drop a watched value's gradient. {_WHAT_TO_WRITE}")
        return self.value

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self._detached("conversion to a NumPy array"), dtype, copy=copy)

    def __float__(self) -> float:
        return float(self._detached("float()"))

    def __int__(self) -> int:
        return int(self._detached("int()"))

    def __round__(self, digits: int | None = None) -> float:
        return round(float(self._detached("round()")), digits)

    def __reduce__(self) -> str | tuple[object, ...]:
        return self._detached("pickling").__reduce__()

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *operands: object, **keywords: object
    ) -> object:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        if function not in self._operations and "scipy.special" in sys.modules:
            register_special_functions()
        if function in self._operations and (
            not keywords or method in ("reduce", "accumulate") or ufunc is np.vecdot
        ):
            return _operate(function, operands, keywords)
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        if keywords and ufunc in self._operations:
            name += f" with {', '.join(f'{keyword}=' for keyword in keywords)}"
        return _off_tape(name, getattr(ufunc, method), operands, keywords)

    def __array_function__(
        self,
        function: Callable[..., object],
        types: object,
        arguments: Sequence[object],
        keywords: Mapping[str, object],
    ) -> object:
        if function in self._operations:
            return _operate(function, arguments, keywords)
        if function in creation.FUNCTIONS:
            return creation.created(self, function, arguments, keywords)
        return _off_tape(function.__name__, function, arguments, keywords)

    _align_weight = staticmethod(align_weight)

    def __numbact__(self, call: Call) -> object:
        return self._operations[type(call.operation)](call)


def _array_attribute(name: str) -> property:
    def get(self: Variable) -> object:
        if isinstance(array := current(self), Traced):
            raise AttributeError(_unsupported(f"ndarray.{name}"))
        return getattr(array, name)

    return property(get)


# With a `__getattr__` in their place, Python would take three times as long over each attribute.
for _name in {*dir(np.ndarray)} - {*dir(Variable)}:
    if not _name.startswith("_"):
        setattr(Variable, _name, _array_attribute(_name))


def _off_tape(
    name: str,
    function: Callable[..., object],
    arguments: Sequence[object],
    keywords: Mapping[str, object],
) -> object:
    """Run a function that has no rule. It raises if a live tape watches an argument."""

    def unwrap(value: object) -> object:
        if isinstance(value, list | tuple):
            return (list if isinstance(value, list) else tuple)(map(unwrap, value))
        if isinstance(value := current(value), Traced):
            raise TypeError(_unsupported(name))
        return value

    return function(*map(unwrap, arguments), **{key: unwrap(keywords[key]) for key in keywords})
