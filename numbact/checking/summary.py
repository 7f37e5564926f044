"""Condense the verdicts at many points into a few findings."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from numbact.checking import advice, pointwise
from numbact.checking.calls import BudgetSpent
from numbact.checking.context import Context
from numbact.checking.pointwise import Verdicts
from numbact.checking.report import Finding
from numbact.checking.resolution import relative
from numbact.core.dtypes import Array

_MAX_KINK_NOTES = 8  # more would bury the other notes
# A slope above this, within this |x|, is no tail, so a check that cannot see it is inconclusive.
_PLAIN_SLOPE, _PLAIN_RANGE = 1e-3, 32
_READABLE_MIN, _READABLE_MAX = 1e-6, 1e6  # an x of such a size makes the clearest example
_MIN_KINK = 1e-6  # a smaller change of slope is not worth a note
_KINK_DECIMALS = 5  # kinks that agree to so many decimals are one, seen from neighbouring floats
_SLOPE_DECIMALS = 9  # further decimals of a measured slope are noise, and would hide a 0
# By verdict: whether it always fails, and the finding's kind and message.
_MEANINGS = {
    pointwise.WRONG: (True, "slope", "the slope is wrong"),
    pointwise.NOT_A_NUMBER: (True, "nan-slope", "the slope is NaN where the forward is finite"),
    pointwise.IMPRECISE: (False, "precision", "the slope loses what the forward has lost too"),
    pointwise.OVERFLOWED: (False, "range", "the slope is lost where a square is out of range"),
}


class Summary:
    """Takes verdicts a chunk at a time, and keeps only what the report needs."""

    def __init__(self, context: Context, input_index: int) -> None:
        self.context, self.input_index = context, input_index
        self.counts = np.zeros(pointwise.OUTSIDE + 1, int)  # by verdict
        self._worst: dict[int, tuple[tuple[float, ...], Finding]] = {}  # by verdict, with a rank
        self._wrong: list[Array] = []  # the slopes got and expected
        self._probes: dict[int, list[Array]] = {}  # by verdict
        self._kinks: dict[float, Finding] = {}
        self._detectable: list[Array] = []  # of the user's points that were judged
        self._user_unresolved = 0
        self._has_slope = self._sees_slope = False

    def add(self, found: Verdicts, first: int | None) -> None:
        """Add a chunk. `first` is the flat index of its first point, or None for probes."""
        self.counts += np.bincount(found.verdict, minlength=self.counts.size)
        expected, is_judged = found.slopes.middle, found.verdict < pointwise.UNRESOLVED
        for verdict in _MEANINGS:
            self._add_worst(found, first, verdict)
        self._wrong.append(
            np.array([found.analytic, expected])[:, found.verdict == pointwise.WRONG]
        )
        self._add_kinks(found, first, is_judged)
        size = np.abs(expected)
        is_plain = (np.abs(found.x) < _PLAIN_RANGE) & (size > _PLAIN_SLOPE)
        self._has_slope |= bool((is_judged & is_plain).any())
        self._sees_slope |= bool((is_judged & (found.allowed < size)).any())
        if first is not None:
            has_failed = np.isin(found.verdict, (pointwise.WRONG, pointwise.NOT_A_NUMBER))
            # A slope of 0 has no relative error, and at a kink a range of slopes is right.
            is_zero = (found.analytic == 0) & (found.verdict == pointwise.RIGHT)
            is_exempt = has_failed | is_zero | found.slopes.is_kink
            detectable = np.where(is_exempt, 0, relative(found.undetected, found.analytic))
            self._detectable.append(detectable[is_judged].astype(np.float32))
            self._user_unresolved += int(np.sum(found.verdict == pointwise.UNRESOLVED))

    def _finding(
        self,
        kind: str,
        message: str,
        found: Verdicts,
        point: int,
        first: int | None,
        expected: float | None = None,
    ) -> Finding:
        x, got = float(found.x[point]), float(found.analytic[point])
        entry = None if first is None else first + point
        return self.context.about(self.input_index, kind, message, x, got, expected, entry)

    def _add_worst(self, found: Verdicts, first: int | None, verdict: int) -> None:
        if not (chosen := np.flatnonzero(found.verdict == verdict)).size:
            return
        expected, size = found.slopes.middle[chosen], np.abs(found.x[chosen])
        excess = np.nan_to_num(np.abs(found.analytic[chosen] - expected) / found.allowed[chosen])
        # Prefer the user's points, which they can look up, then the probes that are nearest to
        # those, and then x of a size that is easy to read.
        distance = np.zeros(chosen.size)
        if first is None:
            distance = self.context.distances(self.input_index, found.x[chosen])
            self._probes.setdefault(verdict, []).append(found.x[chosen])
        is_modest = (size == 0) | ((size > _READABLE_MIN) & (size < _READABLE_MAX))
        worst = np.lexsort((-size, excess, is_modest, -distance))[-1]
        rank = (-distance[worst], is_modest[worst], excess[worst], -size[worst])
        if verdict not in self._worst or rank > self._worst[verdict][0]:
            point, wanted = int(chosen[worst]), float(expected[worst])
            finding = self._finding(*_MEANINGS[verdict][1:], found, point, first, wanted)
            self._worst[verdict] = rank, finding

    def _add_kinks(self, found: Verdicts, first: int | None, is_judged: Array) -> None:
        left, right, is_jump = found.slopes.left, found.slopes.right, found.slopes.is_jump
        is_kink = found.slopes.is_kink & (np.abs(left - right) > _MIN_KINK)
        chosen = np.flatnonzero((is_kink | is_jump) & is_judged)
        chosen = chosen[np.unique(found.x[chosen], return_index=True)[1]]
        points = dict(zip(found.x[chosen].tolist(), chosen.tolist(), strict=True))
        # The floats next to a kink look like kinks too. Report the one with the shortest repr.
        shown: dict[float, float] = {}
        for x in sorted([*self._kinks, *points], key=lambda x: (len(repr(x)), abs(x))):
            shown.setdefault(round(x, _KINK_DECIMALS), x)

        def note(point: int) -> Finding:
            if is_jump[point]:
                return self._finding("jump", "a jump", found, point, first)
            slopes = " and ".join(
                f"{round(side[point], _SLOPE_DECIMALS) + 0.0:.6g}" for side in (left, right)
            )
            return self._finding("kink", f"a kink between slopes {slopes}", found, point, first)

        kept = list(shown.values())[:_MAX_KINK_NOTES]
        self._kinks = {x: self._kinks.get(x) or note(points[x]) for x in kept}

    def _explained(self, finding: Finding, verdict: int) -> Finding:
        context, input_index, probes = self.context, self.input_index, None
        if finding.index is None:  # one domain should leave out the failures of both kinds
            kinds = pointwise.WRONG, pointwise.NOT_A_NUMBER
            probes = np.concatenate([x for each in kinds for x in self._probes.get(each, [])])
        with suppress(BudgetSpent):  # the failure stands without its explanation
            if verdict == pointwise.WRONG:
                got, expected = np.concatenate(self._wrong, axis=1)
                finding = replace(finding, cause=context.cause(input_index, got, expected))
                hint = advice.for_wrong_slopes(context, input_index, got, expected, probes)
                return replace(finding, suggestion=hint)
        hint = None if probes is None else advice.for_probes(context, input_index, probes)
        return replace(finding, suggestion=hint)

    def write(self) -> None:
        context, counts = self.context, self.counts.tolist()
        for verdict, (is_failure, _, _) in _MEANINGS.items():
            if verdict in self._worst:
                finding = replace(self._worst[verdict][1], count=counts[verdict])
                if is_failure:
                    context.fail(self._explained(finding, verdict))
                else:
                    context.warn(finding)
        for x in sorted(self._kinks):
            context.note(self._kinks[x])
        detectable = np.concatenate(
            [*self._detectable, np.full(self._user_unresolved, np.inf, "f")]
        )
        probes = sum(counts[: pointwise.UNRESOLVED]) - (detectable.size - self._user_unresolved)
        unresolved_probes = counts[pointwise.UNRESOLVED] - self._user_unresolved
        context.count(detectable, counts[pointwise.OUTSIDE], probes, unresolved_probes)
        # The check is inconclusive if the function has slopes, but doubling them would fail
        # nowhere.
        context.report._is_blind |= self._has_slope and not self._sees_slope
