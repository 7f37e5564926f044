"""What the parts of one check share."""

from dataclasses import dataclass, field, replace

import numpy as np

from numbact.checking.precision import DType, rounded
from numbact.checking.report import Finding, Report
from numbact.checking.subject import Subject
from numbact.dtypes import Array


def signed_grad(shape: tuple[int, ...], dtype: DType, rng: np.random.Generator) -> Array:
    """Never near ±1, and negative in its first element, so that no misuse of it goes unseen."""
    grad = np.asarray(rng.uniform(1.3, 1.9, shape) ** rng.choice([-1, 1], shape))
    grad *= rng.choice([-1, 1], shape)
    grad.flat[:1] = -np.abs(grad.flat[:1])
    return rounded(grad, dtype)


@dataclass
class Context:
    subject: Subject
    report: Report
    rng: np.random.Generator
    is_strict: bool
    prefix: str  # of every message
    grad: Array
    y: Array
    gradients: list[Array | None]
    calling: DType  # the forward is differenced on inputs of this dtype
    precision: DType  # and then computes in this one
    kinks: list[float] = field(default_factory=list)
    expected: dict[float, float] = field(default_factory=dict)

    def fail(self, finding: Finding) -> None:
        self.report.failures.append(replace(finding, message=self.prefix + finding.message))

    def note(self, finding: Finding) -> None:
        self.report.notes.append(replace(finding, message=self.prefix + finding.message))

    def doubt(self, finding: Finding) -> None:
        """A note that `strict` makes a failure."""
        (self.fail if self.is_strict else self.note)(finding)

    def count(self, checked: int, skipped: int, unresolved: int, visible: Array) -> None:
        """`visible` holds, for points with a slope, the relative error that would have failed."""
        report = self.report
        report.checked += checked
        report.skipped += skipped
        report.unresolved += unresolved
        report._is_blind |= not checked
        if (visible := visible[np.isfinite(visible)]).size:
            report.resolution = max(report.resolution or 0, float(np.quantile(visible, 0.1)))

    def cause(self, number: int, got: Array, expected: Array) -> str | None:
        """The likely cause of wrong gradients of one input, where it is plain."""
        subject, usual = self.subject, self.gradients[number]
        assert usual is not None

        def scales(factor: float, by: float) -> bool:
            changed = subject.gradients(factor * self.grad, subject.inputs, subject.dtype)[number]
            return bool(np.allclose(changed, by * usual, rtol=0.05, atol=0, equal_nan=True))

        if np.nan_to_num(usual).any():
            if scales(-2, 1):
                return "grad is ignored"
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
            ratios.size < 3
            or np.mean(np.abs(ratios - ratio) <= 0.05 * min(abs(ratio - 1), abs(ratio))) < 0.8
        ):
            return None
        return (
            "the sign is flipped" if abs(ratio + 1) < 0.02 else f"a constant factor of {ratio:.7g}"
        )
