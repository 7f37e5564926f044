"""The result of a check: `Report`, its findings, and the error that carries it."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any

FORMAT_VERSION = 1

# The nearest to the user's data comes first.
_PLACES = {
    "data": "at your data",
    "between": "only at a probe between your data",
    "near": "only at a probe outside your data",
    "far": "only at a probe far outside your data",
}
PLACES = tuple(_PLACES)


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
    path: str = ""  # from the input to the leaf of a tree, or the name of a module's parameter
    place: str | None = None  # one of _PLACES, where there is an x
    relative_error: float | None = None
    suggestion: str | None = None

    def _where_and_how_large(self) -> str:
        text = f" {_PLACES[self.place]}" if self.place in _PLACES else ""
        if self.relative_error is not None:
            return f"{text}, with a relative error of {self.relative_error:.2g}"
        if self.got is not None and self.expected is not None and not math.isnan(self.got):
            return f"{text}, with an error of {abs(self.got - self.expected):.2g}"
        return text

    def __str__(self) -> str:
        text = self.message
        if self.x is not None:
            name = self.path if self.input is None else f"input {self.input}{self.path}"
            place = "a probe" if self.index is None else f"index {list(self.index)}"
            text += f" at x = {self.x!r} ({name}, {place})"
        if self.got is not None:
            text += f": got {self.got:.10g}"
        if self.expected is not None:
            text += f", expected {self.expected:.10g}"
        if self.count > 1:
            text += f"; the worst of {self.count} points"
        if self.expected is not None and (verdict := self._where_and_how_large()):
            text += f". That is{verdict}"
        text += f". Likely cause: {self.cause}" if self.cause else ""
        return text + (f". Hint: {self.suggestion}" if self.suggestion else "")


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
    calls: int = 0  # of the forward

    @property
    def status(self) -> str:
        if self.failures:
            return "fail"
        return "inconclusive" if self._is_blind or not self.checked else "pass"

    def __bool__(self) -> bool:
        return self.status == "pass"

    def _verdict(self) -> str:
        """The status, and for a failure the one that matters most."""
        if not self.failures:
            return self.status
        first = min(self.failures, key=lambda f: PLACES.index(f.place) if f.place in PLACES else 0)
        return f"fail{first._where_and_how_large()}" if first.place else f"fail: {first.message}"

    def __str__(self) -> str:
        lines = [
            f"{self.function} in {self.dtype}: {self._verdict()} ({self.checked} points checked, "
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
