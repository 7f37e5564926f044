"""The state that the parts of one check share, and how they add to its report."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from numbact.checking import resolution
from numbact.checking.calls import BudgetSpent, Calls
from numbact.checking.mistakes import NO_GRAD
from numbact.checking.options import Options
from numbact.checking.precision import DType, rounded
from numbact.checking.refusals import Refusals
from numbact.checking.report import PLACES, Finding, Report
from numbact.checking.subject import Subject
from numbact.core.dtypes import Array

# The sizes in a grad, or their reciprocals, stay away from 1, where ignoring it would not show.
_GRAD_SIZES = 1.3, 1.9
# Errors within this fraction of a pattern match it, which allows for 16-bit rounding.
_PATTERN_RTOL = 0.05
# Fewer ratios than this can agree by chance, so they are not reported as a constant factor.
_MIN_RATIOS = 3
# Only this fraction of the ratios must agree, because those at kinks and in tails stray.
_MIN_AGREEING = 0.8
# A factor this close to −1 is reported as a flipped sign, since 16-bit slopes are no closer.
_SIGN_FLIP_TOLERANCE = 0.02
_GRAD_IGNORED = "grad is ignored"
_NEAR = 1.0  # a probe is near the user's data within this, or within the data's own range


def random_signs(shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    return np.asarray(2 * rng.integers(2, size=shape, dtype=np.int8) - 1)


def signed_grad(shape: tuple[int, ...], dtype: DType, rng: np.random.Generator) -> Array:
    """A random `grad` that shows up a backward that ignores it, squares it or drops its sign.

    No element is near ±1, and the first is negative.
    """
    grad = np.asarray(rng.uniform(*_GRAD_SIZES, shape))
    np.reciprocal(grad, out=grad, where=random_signs(shape, rng) < 0)
    grad *= random_signs(shape, rng)
    grad.flat[:1] = -np.abs(grad.flat[:1])
    return rounded(grad, dtype)


@dataclass
class Context:
    subject: Subject
    report: Report
    rng: np.random.Generator
    calls: Calls
    prefix: str  # starts every message
    grad: Array
    y: Array  # in the dtype that the forward gave
    gradients: list[Array | None]
    call_dtype: DType  # finite differences call the forward with inputs of this dtype
    precision: DType  # the dtype that the forward then computes in
    kinks: list[float] = field(default_factory=list)
    expected: dict[float, float] = field(default_factory=dict)

    # By input: where the forward raises, in each dtype.
    refusals: dict[tuple[int, DType], Refusals] = field(default_factory=dict)

    @property
    def options(self) -> Options:
        return self.subject.arguments.options

    @property
    def is_users_backward(self) -> bool:
        return (self.options.derivative or [""])[0] == "backward" and not self.prefix

    def extent(self, input_index: int) -> tuple[float, float]:
        """The least and the greatest of the user's finite values."""
        x = self.subject.inputs[input_index]
        x = x[np.isfinite(x)]
        return (float(x.min()), float(x.max())) if x.size else (math.nan, math.nan)

    def distances(self, input_index: int, x: Array) -> Array:
        """For each probe, its position in `PLACES`."""
        low, high = self.extent(input_index)
        beyond = np.maximum(low - x, x - high)
        return np.select([beyond <= 0, beyond <= max(high - low, _NEAR)], [1, 2], 3)

    def about(
        self,
        input_index: int,
        kind: str,
        message: str,
        x: float | None = None,
        got: float | None = None,
        expected: float | None = None,
        entry: int | None = None,
    ) -> Finding:
        """A finding at an entry of the flattened input, at a probe, or for the whole input."""
        own, shape = self.subject.places[input_index], self.subject.inputs[input_index].shape
        index = None if entry is None else tuple(map(int, np.unravel_index(entry, shape)))
        place = None if x is None else "data"
        if x is not None and index is None and not (self.subject.inputs[input_index] == x).any():
            place = PLACES[int(self.distances(input_index, np.array(x)))]
        error = abs(got - expected) / abs(expected) if got is not None and expected else math.nan
        finding = Finding(kind, message, own.position, index, x, got, expected, path=own.path)
        return replace(finding, place=place, relative_error=None if math.isnan(error) else error)

    def fail(self, finding: Finding) -> None:
        if finding.cause == _GRAD_IGNORED and self.is_users_backward:
            finding = replace(finding, suggestion=NO_GRAD)
        self.report.failures.append(replace(finding, message=self.prefix + finding.message))

    def note(self, finding: Finding) -> None:
        self.report.notes.append(replace(finding, message=self.prefix + finding.message))

    def warn(self, finding: Finding) -> None:
        """Add a note, or a failure if the check is strict."""
        (self.fail if self.options.strict else self.note)(finding)

    def finding(
        self,
        input_index: int,
        kind: str,
        message: str,
        entries: Array,
        got: float,
        expected: float | None = None,
    ) -> Finding:
        """A finding at some entries of the flattened input, with the details of the first."""
        x = float(self.subject.inputs[input_index].flat[entries[0]])
        finding = self.about(input_index, kind, message, x, float(got), expected, entries[0])
        return replace(finding, count=entries.size)

    def record(
        self,
        input_index: int,
        is_wrong: bool,
        entries: Array,
        got: Array,
        expected: Array,
        suggestion: str | None = None,
    ) -> None:
        """Report entries of a gradient as wrong, or as merely imprecise."""
        message = "the gradient is wrong"
        finding = self.finding(input_index, "slope", message, entries, got[0], float(expected[0]))
        if is_wrong:
            cause = self.cause(input_index, got, expected)
            self.fail(replace(finding, cause=cause, suggestion=suggestion))
        else:
            message = "the gradient loses what the forward has lost too"
            self.warn(replace(finding, kind="precision", message=message))

    def count(
        self, detectable: Array, skipped: int, probes: int = 0, unresolved_probes: int = 0
    ) -> None:
        """Add one input's counts and resolution to the report.

        `detectable` has a value for each of the user's entries inside the domain: the smallest
        relative error that is sure to fail there. It is 0 where a relative error does not apply,
        and infinity where any error might pass.
        """
        report, is_checked = (
            self.report,
            detectable <= resolution.cutoff(detectable, self.subject.dtype),
        )
        checked = int(np.count_nonzero(is_checked))
        report.checked += checked + probes
        report.skipped += skipped
        report.unresolved += detectable.size - checked + unresolved_probes
        report.unresolved_entries += detectable.size - checked
        report._is_blind |= not checked + probes
        if coarsest := float(detectable.max(where=is_checked, initial=0)):
            report.resolution = max(report.resolution or 0, resolution.rounded_up(coarsest))

    def cause(self, input_index: int, got: Array, expected: Array) -> str | None:
        """The likely cause of one input's wrong gradient, if the errors show a clear pattern."""
        subject, usual = self.subject, self.gradients[input_index]
        assert usual is not None

        def scales(factor: float, by: float) -> bool:
            arguments = [factor * self.grad, *subject.inputs]
            try:
                changed = subject.gradients(arguments, subject.dtype)[input_index]
            except BudgetSpent:  # a failure stands without its cause
                return False
            assert changed is not None
            return bool(
                np.allclose(changed, by * usual, rtol=_PATTERN_RTOL, atol=0, equal_nan=True)
            )

        if np.nan_to_num(usual).any():
            if scales(-2, 1):
                return _GRAD_IGNORED
            if scales(-2, 4):
                return "grad is squared"
            if scales(-2, 2):
                return "the sign of grad is dropped"
        ratios = (got / expected)[expected != 0]
        if not ratios.size or not np.isfinite(ratio := float(np.median(ratios))):
            return None
        if not got.any():
            return "the slope is 0 where the forward still changes"
        if (
            ratios.size < _MIN_RATIOS
            or np.mean(np.abs(ratios - ratio) <= _PATTERN_RTOL * min(abs(ratio - 1), abs(ratio)))
            < _MIN_AGREEING
        ):
            return None
        return (
            "the sign is flipped"
            if abs(ratio + 1) < _SIGN_FLIP_TOLERANCE
            else f"a constant factor of {ratio:.7g}"
        )
