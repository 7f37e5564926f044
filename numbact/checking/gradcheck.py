"""The public function, and the checks that every function gets."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

import numpy as np
from numpy.typing import DTypeLike

from numbact.checking import elementwise, general, ties, unchecked
from numbact.checking.built_ins import built_in, conventions
from numbact.checking.context import Context, signed_grad
from numbact.checking.precision import DType
from numbact.checking.report import Finding, GradcheckError, Report
from numbact.checking.subject import (
    LEFT_OUT,
    Subject,
    finest_precision,
    second_order,
    subject_of,
)
from numbact.core.dtypes import FLOAT64, FORMATS, Array, dtype_like, format_for, is_float
from numbact.core.operands import checked_integer, real_array


def gradcheck(
    func: Callable[..., object],
    inputs: object,
    *,
    backward: Callable[..., object] | None = None,
    dtype: DTypeLike | None = None,
    kinks: Iterable[float] = (),
    expect_slope: Mapping[float, float] | None = None,
    order: int = 1,
    strict: bool = False,
    seed: int = 0,
    raise_exception: bool = True,
) -> Report:
    """Compare func's gradient with finite differences. The `Report` is true only on a pass.

    `inputs` is a tuple of func's arguments. Without `backward(grad, *inputs)`, the gradient is the
    tape's. `dtype` is that under test, by default the inputs'. `kinks` lists points to probe, and
    `expect_slope` maps points to the slopes required there. `order=2` also checks the gradient's
    gradient. `strict` makes failures of lost tail precision, a swallowed NaN, and NaN at or near
    infinity.
    Unless `raise_exception` is false, anything but a pass raises `GradcheckError`.

    >>> gradcheck(hardswish, (np.linspace(-4, 4, 9),), dtype="float32").status
    'pass'
    """
    for name, function in (("func", func), ("backward", backward or func)):
        if not callable(function):
            raise TypeError(f"{name} must be a function; got {type(function).__name__}")
    if checked_integer("order", order) not in (1, 2):
        raise ValueError(f"order must be 1 or 2; got {order}")
    inputs = _as_arguments(inputs)
    expected = _numbers_by_point(expect_slope or {})
    points = real_array("kinks", list(kinks)).astype(float).ravel().tolist()
    with suppressed_warnings():
        subject = subject_of(func, inputs, backward, checked_dtype(dtype))
        if found := built_in(func, inputs):
            expected = conventions(*found) | expected
        points += [x for x, slope in expected.items() if np.isnan(slope)]
        expected = {x: slope for x, slope in expected.items() if not np.isnan(slope)}
        report = Report(_name(func), subject.dtype.name)
        rng = np.random.default_rng(checked_integer("seed", seed))
        context = prepare(subject, report, rng, strict)
        if context is not None:
            unchecked.check(context, inputs)
        is_single = _check(context, points, expected)
        if order == 2 and context is not None and report:
            subject = second_order(subject, None if is_single else context.grad)
            del context  # its arrays are as large as the inputs
            _check(
                prepare(subject, report, rng, strict, "second order: "), [*points, *expected], {}
            )
    if raise_exception and not report:
        raise GradcheckError(report)
    return report


@contextmanager
def suppressed_warnings() -> Iterator[None]:
    """Suppress floating-point warnings, because probes overflow and leave domains on purpose."""
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        yield


def checked_dtype(dtype: DTypeLike | None) -> DType | None:
    if dtype is None:
        return None
    with suppress(TypeError):
        if is_float(given := dtype_like(dtype)):
            return format_for(given).dtype
    raise TypeError(f"dtype must be one of {', '.join(FORMATS)}; got {dtype!r}")


def _as_arguments(inputs: object) -> Sequence[object]:
    if isinstance(inputs, list) and any(isinstance(each, np.ndarray) for each in inputs):
        return inputs
    if isinstance(inputs, tuple) and not inputs:
        raise ValueError("inputs must hold func's arguments; got an empty tuple")
    return inputs if isinstance(inputs, tuple) else (inputs,)


def _numbers_by_point(slopes: Mapping[float, float]) -> dict[float, float]:
    try:
        return {float(x): float(slope) for x, slope in slopes.items()}
    except (AttributeError, TypeError, ValueError):
        raise TypeError(f"expect_slope must map numbers to numbers; got {slopes!r}") from None


def _name(func: object) -> str:
    return str(getattr(getattr(func, "func", func), "__name__", type(func).__name__))


def prepare(
    subject: Subject, report: Report, rng: np.random.Generator, strict: bool, prefix: str = ""
) -> Context | None:
    """Run the forward and the backward on the user's data. Returns None if that shows a failure."""
    problems: list[Finding] = []
    (result,) = _run_twice(
        "forward", lambda *inputs: [subject.forward(*inputs)], subject.inputs, problems
    )
    y = real_array("the function's result", result)
    grad = signed_grad(y.shape, subject.dtype, rng)
    parts = _run_twice(
        "backward",
        subject.pullback,
        [grad.astype(subject.dtype, copy=False), *subject.inputs],
        problems,
    )
    for position, x, part in zip(subject.positions, subject.inputs, parts, strict=True):
        if all(each is None for each in parts):
            problems.append(Finding("shape", f"input {position} gets no gradient", position))
        elif part is not None and part.shape == LEFT_OUT.shape:
            message = f"input {position} gets no gradient: return None for it if it is a constant"
            problems.append(Finding("shape", message, position))
        elif part is not None and part.shape != x.shape:
            message = f"the gradient of input {position} has shape {part.shape}, not {x.shape}"
            cause = "a missing sum over broadcast axes" if part.shape == y.shape else None
            problems.append(Finding("shape", message, position, cause=cause))
    gradients = [
        part if part is None else real_array("a gradient", part).astype(np.float64, copy=False)
        for part in parts
    ]
    context = Context(
        subject, report, rng, strict, prefix, grad, y, gradients, *finest_precision(subject, rng)
    )
    for problem in problems:
        context.fail(problem)
    return None if problems else context


def _run_twice(
    name: str,
    function: Callable[..., Sequence[object]],
    arguments: list[Array],
    found: list[Finding],
) -> list[Array | None]:
    """The function's results. Adds to `found` if it changes its arguments or is not repeatable."""

    def is_same(a: Array | None, b: Array | None) -> bool:
        if a is None or b is None:
            return a is b
        return a.shape == b.shape and a.tobytes() == b.tobytes()

    def run() -> tuple[list[Array | None], bool]:
        copies = [argument.copy(order="K") for argument in arguments]
        parts = [part if part is None else np.array(part) for part in function(*copies)]
        return parts, all(map(is_same, copies, arguments))

    (first, _), (second, keeps_arguments) = run(), run()
    if not keeps_arguments:
        found.append(Finding("mutation", f"the {name} changes its arguments in place"))
    if not all(map(is_same, first, second)):
        found.append(Finding("repeatability", f"the {name} gives different results when repeated"))
    return first


def _check(context: Context | None, kinks: list[float], expected: dict[float, float]) -> bool:
    """Check every input. True if there is just one, and the function is elementwise."""
    if context is None:
        return False
    context.kinks, context.expected = kinks, expected
    if context.precision != FLOAT64.dtype:
        message = f"the forward cannot run in float64: checked at {context.precision} resolution"
        context.note(Finding("resolution", message))
    kinds = []
    for input_index, gradient in enumerate(context.gradients):
        if gradient is not None and gradient.size and context.y.size:
            kinds.append(elementwise.is_elementwise(context, input_index))
            (elementwise if kinds[-1] else general).check(context, input_index)
    if expected and kinds[:1] != [True]:
        context.note(Finding("convention", "the function is not elementwise: no slope is required"))
        context.report._is_blind = True
    is_single = kinds == [True] and len(context.subject.inputs) == 1
    if not is_single and not context.report.failures:
        ties.check(context)
    return is_single
