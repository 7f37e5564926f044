"""From the verdicts at many points to a few findings."""

from collections.abc import Callable, Sequence

import numpy as np

from numbact.checking import pointwise
from numbact.checking.context import Context
from numbact.checking.pointwise import Verdicts
from numbact.checking.report import Finding
from numbact.dtypes import Array

_MOST_KINK_NOTES = 8
# By verdict: whether it always fails, and the finding's kind and message.
_MEANINGS = {
    pointwise.WRONG: (True, "slope", "the slope is wrong"),
    pointwise.NOT_A_NUMBER: (True, "nan-slope", "the slope is NaN where the forward is finite"),
    pointwise.IMPRECISE: (False, "precision", "the slope loses what the forward has lost too"),
    pointwise.OVERFLOWED: (False, "range", "the slope is lost where a square is out of range"),
}


class Summary:
    """The findings of all points. The user's come first, in order."""

    def __init__(self, context: Context, number: int, judged: Sequence[Verdicts]) -> None:
        def joined(part: Callable[[Verdicts], Array]) -> Array:
            return np.concatenate([part(each) for each in judged])

        self.context, self.number, self.joined = context, number, joined
        self.x, self.claimed = joined(lambda v: v.x), joined(lambda v: v.claimed)
        self.verdict, self.expected = joined(lambda v: v.verdict), joined(lambda v: v.slopes.middle)
        self.allowed = joined(lambda v: v.allowed)

    def _finding(self, kind: str, message: str, point: int, **more: object) -> Finding:
        y, position = self.context.y, self.context.subject.positions[self.number]
        index = tuple(map(int, np.unravel_index(point, y.shape))) if point < y.size else None
        values = float(self.x[point]), float(self.claimed[point])
        return Finding(kind, message, position, index, *values, **more)  # type: ignore[arg-type]

    def _worst(self, verdict: int, kind: str, message: str) -> Finding | None:
        if not (chosen := np.flatnonzero(self.verdict == verdict)).size:
            return None
        got, expected = self.claimed[chosen], self.expected[chosen]
        excess = np.nan_to_num(np.abs(got - expected) / self.allowed[chosen])
        # The user's own points are the ones that they can look up, and modest ones easier to read.
        size = np.abs(self.x[chosen])
        is_modest = (size == 0) | ((size > 1e-6) & (size < 1e6))
        worst = int(
            chosen[np.lexsort((-size, excess, is_modest, chosen < self.context.y.size))[-1]]
        )
        cause = (
            self.context.cause(self.number, got, expected) if verdict == pointwise.WRONG else None
        )
        details = {"expected": float(self.expected[worst]), "count": chosen.size, "cause": cause}
        return self._finding(kind, message, worst, **details)

    def write(self, outside: int) -> None:
        context, verdict = self.context, self.verdict
        for which, (is_failure, kind, message) in _MEANINGS.items():
            if finding := self._worst(which, kind, message):
                (context.fail if is_failure else context.doubt)(finding)
        self._write_kinks()
        is_judged = verdict < pointwise.UNRESOLVED
        unresolved, skipped = (
            int(np.sum(verdict == v)) for v in (pointwise.UNRESOLVED, pointwise.OUTSIDE)
        )
        visible = (self.allowed / np.abs(self.expected))[is_judged]
        context.count(int(is_judged.sum()), outside + skipped, unresolved, visible[visible < 1])
        # There are slopes, and yet none would have failed at twice its size.
        has_slope = is_judged & (np.abs(self.x) < 32) & (np.abs(self.expected) > 1e-3)
        if has_slope.any() and not (visible < 1).any():
            context.report._is_blind = True

    def _write_kinks(self) -> None:
        left, right = self.joined(lambda v: v.slopes.left), self.joined(lambda v: v.slopes.right)
        is_jump = self.joined(lambda v: v.slopes.is_jump)
        is_kink = self.joined(lambda v: v.slopes.is_kink) & (np.abs(left - right) > 1e-6)
        chosen = np.flatnonzero((is_kink | is_jump) & (self.verdict < pointwise.UNRESOLVED))
        chosen = chosen[np.unique(self.x[chosen], return_index=True)[1]]
        # Floats right beside a kink look like it too. The shortest to write stands for them.
        shown: dict[float, int] = {}
        for point in sorted(chosen.tolist(), key=lambda p: (len(repr(self.x[p])), abs(self.x[p]))):
            shown.setdefault(round(float(self.x[point]), 5), point)
        for _, point in sorted(list(shown.items())[:_MOST_KINK_NOTES]):
            slopes = (f"{round(side[point], 9) + 0.0:.6g}" for side in (left, right))
            kind = "jump" if is_jump[point] else "kink"
            message = (
                "a jump" if is_jump[point] else f"a kink between slopes {' and '.join(slopes)}"
            )
            self.context.note(self._finding(kind, message, point))
