"""The public function, and the checks that every function gets."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Literal

import numpy as np
from numpy.typing import DTypeLike

from numbact.checking import elementwise, general, linearity, ties, unchecked
from numbact.checking.arguments import Arguments, Place, as_arguments
from numbact.checking.built_ins import built_in, conventions
from numbact.checking.calls import BudgetSpent, Calls
from numbact.checking.context import Context
from numbact.checking.first_runs import prepare
from numbact.checking.mistakes import naming_the_library
from numbact.checking.options import checked_options
from numbact.checking.pairs import pair_of
from numbact.checking.report import Finding, GradcheckError, Report
from numbact.checking.subject import second_order, subject_of
from numbact.core.dtypes import FLOAT64

Interval = tuple[float | None, float | None]
Domain = Interval | Literal["symmetric"] | None


def gradcheck(
    func: Callable[..., object],
    inputs: object,
    *,
    backward: Callable[..., object] | None = None,
    gradient: Callable[..., object] | Literal[True] | None = None,
    jacobian: Callable[..., object] | None = None,
    autograd: Literal["torch", "jax"] | None = None,
    argnums: int | Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    domain: Domain | list[Domain] = None,
    rtol: float = 0.0,
    probes: bool = True,
    max_calls: int | None = None,
    kinks: Iterable[float] = (),
    expect_slope: Mapping[float, float] | None = None,
    order: int = 1,
    strict: bool = False,
    seed: int = 0,
    raise_exception: bool = True,
) -> Report:
    """Compare func's gradient with finite differences. The `Report` is true only on a pass.

    `inputs` is a tuple of func's arguments, which may be trees, and `argnums` chooses among them.
    The gradient comes from `backward(grad, *inputs)`, `gradient(*inputs)` or `jacobian(*inputs)`.
    Without one it is that of the tape, or of the library that `autograd` names.

    `dtype` is that under test, by default the inputs'. No probe or step leaves `domain`, and with
    `probes=False` only the given points are judged. `rtol` allows for an approximate func, and
    `max_calls` limits the calls of it. `kinks` lists points to probe, and `expect_slope` maps
    points to the slopes required there. `order=2` also checks the gradient's gradient. `strict`
    makes failures of lost tail precision, a swallowed NaN, and NaN at or near infinity.
    Unless `raise_exception` is false, anything but a pass raises `GradcheckError`.

    >>> gradcheck(hardswish, (np.linspace(-4, 4, 9),), dtype="float32").status
    'pass'
    """
    if not callable(func):
        raise TypeError(f"func must be a function; got {type(func).__name__}")
    inputs = as_arguments(inputs)
    options = checked_options(
        len(inputs),
        backward=backward,
        gradient=gradient,
        jacobian=jacobian,
        autograd=autograd,
        argnums=argnums,
        dtype=dtype,
        domain=domain,
        rtol=rtol,
        probes=probes,
        max_calls=max_calls,
        kinks=kinks,
        expect_slope=expect_slope,
        order=order,
        strict=strict,
        seed=seed,
    )
    with suppressed_warnings():
        with naming_the_library(func, inputs, options.library):
            arguments = Arguments(func, inputs, options)
        report = Report(_name(func), arguments.dtype.name)
        calls = Calls(f"{report.function} in {report.dtype}", max_calls)
        try:
            _check_each_order(func, arguments, report, calls)
        except BudgetSpent:
            message = f"max_calls={max_calls} ran out at {calls.stage}, so the rest is not judged"
            report.notes.append(Finding("budget", message))
            report._is_blind = True
        finally:
            calls.close()
    report.calls = calls.count
    if raise_exception and not report:
        raise GradcheckError(report)
    return report


def _check_each_order(
    func: Callable[..., object], arguments: Arguments, report: Report, calls: Calls
) -> None:
    options, subject = arguments.options, subject_of(arguments, pair_of(func, arguments, calls))
    rng = np.random.default_rng(options.seed)
    report.dtype = subject.dtype.name
    slopes = _required_slopes(func, arguments)
    points = options.kinks + [x for x, slope in slopes.items() if np.isnan(slope)]
    expected = {x: slope for x, slope in slopes.items() if not np.isnan(slope)}
    context = prepare(subject, report, rng, calls)
    if context is not None:
        unchecked.check(context)
    is_single = _check(context, points, expected)
    if options.order == 2 and context is not None and report:
        if not options.library.is_numpy:
            linearity.check(context)
        subject = second_order(subject, None if is_single else context.grad)
        del context  # its arrays are as large as the inputs
        _check(prepare(subject, report, rng, calls, "second order: "), [*points, *expected], {})


def _required_slopes(func: Callable[..., object], arguments: Arguments) -> dict[float, float]:
    """At points of the first differentiated input. NaN requires none."""
    domain, given = arguments.domains[0], arguments.options.expect_slope
    if outside := [x for x in given if not domain.holds(np.array(x))]:
        raise ValueError(f"expect_slope must name points inside the domain; got {outside[0]}")
    found = built_in(func, [arguments.trees[n] for n in range(arguments.count)])
    own = conventions(*found) if found and arguments.varied[0] == Place(0, ()) else {}
    return {x: slope for x, slope in own.items() if domain.holds(np.array(x))} | given


@contextmanager
def suppressed_warnings() -> Iterator[None]:
    """Suppress floating-point warnings, because probes overflow and leave domains on purpose."""
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        yield


def _name(func: object) -> str:
    return str(getattr(getattr(func, "func", func), "__name__", type(func).__name__))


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
            place, count = context.subject.places[input_index], len(context.gradients)
            context.calls.stage = f"{context.prefix}{place} ({input_index + 1} of {count})"
            context.calls.detail = ""
            kinds.append(elementwise.is_elementwise(context, input_index))
            (elementwise if kinds[-1] else general).check(context, input_index)
    if expected and kinds[:1] != [True]:
        context.note(Finding("convention", "the function is not elementwise: no slope is required"))
        context.report._is_blind = True
    is_single = kinds == [True] and len(context.subject.arguments.differentiated) == 1
    if not is_single and not context.report.failures:
        context.calls.stage, context.calls.detail = f"{context.prefix}the ties", ""
        ties.check(context)
    return is_single
