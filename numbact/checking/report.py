"""The result of a check: `Report`, its findings, and the error that carries it."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Finding:
    """A failure or a note. Where many points share it, the fields are those of the worst."""

    kind: str
    message: str
    input: int | None = None
    index: tuple[int, ...] | None = None  # None for a probe that gradcheck added
    x: float | None = None
    got: float | None = None
    expected: float | None = None
    count: int = 1
    cause: str | None = None

    def __str__(self) -> str:
        text = self.message
        if self.x is not None:
            place = "a probe" if self.index is None else f"index {list(self.index)}"
            text += f" at x = {self.x!r} (input {self.input}, {place})"
        if self.got is not None:
            text += f": got {self.got:.10g}"
        if self.expected is not None:
            text += f", expected {self.expected:.10g}"
        if self.count > 1:
            text += f"; the worst of {self.count} points"
        return text + (f". Likely cause: {self.cause}" if self.cause else "")


@dataclass
class Report:
    """The result of `gradcheck`. It is true only if `status` is "pass".

    `failures` and `notes` list what was found. `str(report)` describes the result in words, and
    `to_dict()` gives it as data for JSON.

    >>> report = gradcheck(np.sin, (np.ones(3),), backward=lambda grad, x: grad * np.cos(x))
    >>> isinstance(report, Report), report.status, report.failures
    (True, 'pass', [])
    """

    function: str
    dtype: str
    failures: list[Finding] = field(default_factory=list)
    notes: list[Finding] = field(default_factory=list)
    checked: int = 0
    skipped: int = 0  # outside the function's domain
    unresolved: int = 0  # the differences were too rough to judge
    resolution: float | None = None  # a relative error that would have failed at any checked entry
    # Some input had no point that could be judged, which makes a pass inconclusive.
    _is_blind: bool = field(default=False, init=False)
    unresolved_entries: int = 0  # the unresolved points that are the user's own, and not probes

    @property
    def status(self) -> str:
        if self.failures:
            return "fail"
        return "inconclusive" if self._is_blind or not self.checked else "pass"

    def __bool__(self) -> bool:
        return self.status == "pass"

    def __str__(self) -> str:
        lines = [
            f"{self.function} in {self.dtype}: {self.status} ({self.checked} points checked, "
            f"{self.skipped} outside the domain, {self.unresolved} unresolved)"
        ]
        if self.resolution is not None:
            left_out = f"; {self.unresolved_entries} could not be checked so finely"
            lines.append(
                f"  a relative error of {self.resolution:.1e} would have been seen at any checked"
                f" entry of the inputs{left_out if self.unresolved_entries else ''}"
            )
        lines += [f"  failure: {each}" for each in self.failures]
        return "\n".join(lines + [f"  note: {each}" for each in self.notes])

    def to_dict(self) -> dict[str, Any]:  # as from json.load, so that callers can index into it
        """The report as data for strict JSON: NaN and infinities become "nan", "inf" and "-inf"."""
        fields = {key: _strict(v) for key, v in asdict(self).items() if not key.startswith("_")}
        return {"format_version": FORMAT_VERSION, "status": self.status, **fields}


def _strict(value: object) -> object:
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_strict, value))
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


class GradcheckError(AssertionError):
    """A check did not pass. `report` says why.

    >>> try:
    ...     gradcheck(np.sin, (np.ones(3),), backward=lambda grad, x: -grad * np.cos(x))
    ... except GradcheckError as error:
    ...     print(error.report.failures[0].cause)
    the sign is flipped
    """

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report
