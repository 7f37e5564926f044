"""Run the forward and the backward on the user's data, and check what those runs alone show."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from numbact.checking.arguments import LEFT_OUT
from numbact.checking.calls import Calls
from numbact.checking.context import Context, signed_grad
from numbact.checking.mistakes import NO_GRAD, WANTS_OUT, takes_no_grad
from numbact.checking.report import Finding, Report
from numbact.checking.subject import Subject, finest_precision
from numbact.core.dtypes import Array
from numbact.core.operands import real_array

_RANDOM = (
    "fix its seed, or put a module in eval mode; if only the order of a sum varies, give an rtol"
)


def prepare(
    subject: Subject, report: Report, rng: np.random.Generator, calls: Calls, prefix: str = ""
) -> Context | None:
    """None if the runs show a failure."""
    options = subject.arguments.options
    (result,), problems = _run_twice(
        "forward", lambda *inputs: [subject.forward(*inputs)], subject.inputs, options.rtol
    )
    y = real_array("the function's result", result)
    grad = signed_grad(y.shape, subject.dtype, rng)
    arguments = [grad.astype(subject.dtype, copy=False), *subject.inputs]
    parts, more = _run_twice("backward", subject.pullback, arguments, options.rtol)
    problems += more + _shape_problems(subject, parts, y)
    keyword, derivative = options.derivative or ("", None)
    if keyword == "backward" and more and takes_no_grad(derivative, subject.arguments.count):
        message = "the backward takes no grad, and writes its result over the input"
        problems = [Finding("mutation", message, suggestion=NO_GRAD)]
    gradients = [
        part if part is None else real_array("a gradient", part).astype(np.float64, copy=False)
        for part in parts
    ]
    precisions = finest_precision(subject, rng)
    context = Context(subject, report, rng, calls, prefix, grad, y, gradients, *precisions)
    for problem in problems:
        context.fail(problem)
    return None if problems else context


def _shape_problems(subject: Subject, parts: Sequence[Array | None], y: Array) -> list[Finding]:
    found, has_none = [], all(each is None for each in parts)
    for place, x, part in zip(
        subject.arguments.differentiated, subject.inputs, parts, strict=False
    ):
        finding = Finding("shape", f"{place} gets no gradient", place.position, path=place.path)
        if has_none:
            found.append(replace(finding, suggestion=WANTS_OUT))
        elif part is not None and part.shape == LEFT_OUT.shape:
            message = f"{finding.message}: return None for a constant, or choose inputs by argnums"
            found.append(replace(finding, message=message))
        elif part is not None and part.shape != x.shape:
            message = f"the gradient of {place} has shape {part.shape}, not {x.shape}"
            cause = "a missing sum over broadcast axes" if part.shape == y.shape else None
            found.append(replace(finding, message=message, cause=cause))
    return found


def _is_same(a: Array | None, b: Array | None, rtol: float = 0.0) -> bool:
    if a is None or b is None or a.shape != b.shape:
        return a is b
    if a.tobytes() == b.tobytes() or not rtol:
        return a.tobytes() == b.tobytes()
    a, b = a.astype(np.float64), b.astype(np.float64)
    return bool(np.allclose(a, b, 0, rtol * abs(a[np.isfinite(a)]).max(initial=0), equal_nan=True))


def _run_twice(
    name: str, function: Callable[..., Sequence[object]], arguments: list[Array], rtol: float
) -> tuple[list[Array | None], list[Finding]]:
    """(the function's results, findings if it changes its arguments or is not repeatable)."""

    def run() -> tuple[list[Array | None], bool]:
        copies = [argument.copy(order="K") for argument in arguments]
        parts = [part if part is None else np.array(part) for part in function(*copies)]
        return parts, all(map(_is_same, copies, arguments))

    (first, _), (second, keeps_arguments), found = run(), run(), []
    if not keeps_arguments:
        message = f"the {name} changes its arguments in place"
        found.append(Finding("mutation", message, suggestion=WANTS_OUT))
    if not all(_is_same(a, b, rtol) for a, b in zip(first, second, strict=True)):
        message = f"the {name} gives different results when repeated"
        found.append(Finding("repeatability", message, suggestion=_RANDOM))
    return first, found
