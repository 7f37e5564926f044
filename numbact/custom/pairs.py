"""The forward and backward that `activation` makes, and their way to other processes."""

import inspect
import math
import uuid
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from numbact import dispatch, jit
from numbact.autograd.transforms import elementwise_grad
from numbact.codegen.compilation import compiling
from numbact.core.definition import Activation
from numbact.core.dtypes import Array
from numbact.core.maps import Cost
from numbact.core.parameters import NOT_NAN, Parameter
from numbact.custom.scalars import Scalar, compiled, frozen, parameters_of


@dataclass(frozen=True, eq=False)
class _Source:
    """All that another process needs to make the same functions."""

    token: str
    name: str
    functions: dict[str, FunctionType]  # value, slope and perhaps second
    kinks: dict[float, float]


@dataclass(frozen=True, eq=False, kw_only=True)
class _Custom(Activation):
    source: _Source
    order: int = 0  # how often the user's value has been differentiated

    @property
    def label(self) -> str:
        return f"custom_{self.source.token}_{self.order}"

    def __reduce__(self) -> tuple[object, ...]:
        return getattr, (_made[self.source.token][0], "_definition")


class CustomFunction:
    """One of a pair. It is no plain function, so that unpickling can find the compiled one."""

    def __init__(self, definition: _Custom, signature: inspect.Signature, is_backward: bool):
        self._definition, self._is_backward, self.__signature__ = definition, is_backward, signature
        self.__name__ = self.__qualname__ = definition.name + "_backward" * is_backward
        self.__doc__ = (
            f"{'grad times the slope of' if is_backward else 'Elementwise'} {definition.name}."
        )
        self._operation = definition.backward if is_backward else definition.forward
        self._inputs = 1 + is_backward
        self._defaults = tuple(
            signature.parameters[each.name].default for each in definition.parameters
        )
        self._has_defaults = inspect.Parameter.empty not in self._defaults

    def __call__(self, *arguments: object, out: Array | None = None, **keywords: object) -> Array:
        if len(arguments) == self._inputs and self._has_defaults and not keywords:
            values = self._defaults
        else:
            try:
                bound = self.__signature__.bind(*arguments, **keywords)
            except TypeError as error:
                raise TypeError(f"{self.__name__}: {error}") from None
            bound.apply_defaults()
            arguments, values = bound.args, bound.args[self._inputs :]
        result: Array = dispatch.run(self._operation, *arguments[: self._inputs], *values, out)
        return result

    @property
    def _backward(self) -> "CustomFunction":
        return _made[self._definition.source.token][1]

    def __reduce__(self) -> tuple[object, ...]:
        import cloudpickle

        source = self._definition.source
        if source.token not in _pickles:
            _pickles[source.token] = cloudpickle.dumps(source)
        return _restored, (source.token, _pickles[source.token], self._is_backward)

    def __repr__(self) -> str:
        return f"<activation {self.__name__}{self.__signature__}>"


# Never emptied, as the kernels are not.
_made: dict[str, tuple[CustomFunction, CustomFunction]] = {}
_pickles: dict[str, bytes] = {}


def activation(
    value: Scalar,
    slope: Scalar,
    *,
    second: Scalar | None = None,
    kinks: Iterable[float] | Mapping[float, float] = (),
) -> tuple[Callable[..., Array], Callable[..., Array]]:
    """(f, f_backward), which work as the built-in elementwise functions do.

    `value`, its derivative `slope`, and that one's derivative `second` are functions of one number
    and then of the parameters. `kinks` tells gradcheck where to look, or maps those x to slopes.

    >>> cube, cube_backward = activation(lambda x, a=1.0: a * x**3, lambda x, a=1.0: 3 * a * x**2)
    >>> cube([1.0, 2.0]), cube_backward(1.0, [1.0, 2.0], a=2.0)
    (array([1., 8.]), array([ 6., 24.]))
    """
    given = {"value": value, "slope": slope} | ({} if second is None else {"second": second})
    functions = {role: frozen(role, function) for role, function in given.items()}
    names = [each.name for each in parameters_of("value", functions["value"])]
    for role, function in functions.items():
        if (own := [each.name for each in parameters_of(role, function)]) != names:
            raise TypeError(f"{role} must take the parameters of value, {names}; got {own}")
    try:
        slopes = kinks if isinstance(kinks, Mapping) else dict.fromkeys(kinks, math.nan)
        slopes = {float(x): float(each) for x, each in slopes.items()}
    except (TypeError, ValueError):
        raise TypeError(f"kinks must list numbers, or map them to slopes; got {kinks!r}") from None
    name = functions["value"].__code__.co_name
    name = "activation" if name in ("<lambda>", "value") else name.strip("_").removesuffix("_value")
    return _pair_for(_Source(uuid.uuid4().hex[:16], name, functions, slopes), is_checked=False)


def _restored(token: str, pickled: bytes, is_backward: bool) -> CustomFunction:
    with compiling():  # a worker's threads may unpickle it at once
        if token not in _made:
            import cloudpickle

            _pickles[token] = pickled
            _pair_for(cloudpickle.loads(pickled), is_checked=True)
    return _made[token][is_backward]


def _pair_for(source: _Source, is_checked: bool) -> tuple[CustomFunction, CustomFunction]:
    value, slope, *second = (
        compiled(role, source.token, source.functions[role], is_checked)
        for role in source.functions
    )
    declared = parameters_of("value", source.functions["value"])
    shared: dict[str, Any] = {
        "parameters": tuple(Parameter(each.name, NOT_NAN) for each in declared),
        "cost": Cost.HEAVY,
        "source": source,
    }

    def third_rule(grad: Array, x: Array, *parameters: Array) -> Any:
        try:
            return grad * elementwise_grad(source.functions["second"])(x, *parameters)
        except (TypeError, ValueError, AttributeError) as error:
            raise TypeError(
                f"{source.name} has no third derivative, because the tape cannot follow its "
                f"second on arrays: {error}"
            ) from None

    if second:
        derivative = _Custom(
            source.name, "", slope, second[0], second=third_rule, order=1, **shared
        )

    def second_rule(grad: Array, x: Array, *parameters: Array) -> Array:
        if not second:
            raise TypeError(
                f"{source.name} has no second derivative: give numbact.activation one, as second="
            )
        result: Array = dispatch.run(derivative.backward, grad, x, *parameters, None)
        return result

    definition = _Custom(
        source.name, "", value, slope, second=second_rule, kinks=lambda *_: source.kinks, **shared
    )
    plain = inspect.Parameter.POSITIONAL_OR_KEYWORD
    grad, x = inspect.Parameter("grad", plain), inspect.Parameter("x", plain)
    rest = [x, *declared, inspect.Parameter("out", inspect.Parameter.KEYWORD_ONLY, default=None)]
    forward = CustomFunction(definition, inspect.Signature(rest), False)
    backward = CustomFunction(definition, inspect.Signature([grad, *rest]), True)
    jit.register_overload(forward, [definition], False)
    jit.register_overload(backward, [definition], True)
    _made[source.token] = forward, backward
    return forward, backward
