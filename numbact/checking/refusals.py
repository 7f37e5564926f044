"""Evaluate a function on a batch of points, where one point outside its domain makes it raise."""

from collections.abc import Callable

import numpy as np

from numbact.core.dtypes import Array

_MAX_RETRIES = 1500  # bounds the calls that are spent on finding the points where it raises


class Refusals:
    """Learns where a function raises, so that those points are searched for once, not at each step.

    A point is not tried if the nearest known points on both sides of it have raised.
    """

    def __init__(self, accepted: Array) -> None:
        """`accepted` are points at which the function is known to work."""
        self._accepted, self._known, self._retries = accepted, dict[float, bool](), 0

    def map(self, run: Callable[[Array], Array], x: Array, chosen: Array) -> tuple[Array, Array]:
        """(the results, with NaN where it raises or is not `chosen`, where there is a result).

        `run` takes indices into x.
        """
        results, is_done = np.full(x.size, np.nan), np.zeros(x.size, bool)

        def works(indices: Array) -> bool:
            try:
                results[indices], is_done[indices] = run(indices), True
            except Exception:
                return False
            return True

        def works_in_search(indices: Array) -> bool:
            self._retries += 1
            if (has_worked := works(indices)) or indices.size == 1:
                ends = x[indices[[0, -1]]]
                self._known |= dict.fromkeys(ends[~np.isnan(ends)].tolist(), has_worked)
            return has_worked

        indices = self._worth_trying(x, np.flatnonzero(chosen))
        if not indices.size or works(indices):
            return results, is_done
        if not self._known:
            accepted = self._accepted[np.isfinite(self._accepted)]
            self._known = dict.fromkeys(accepted.tolist(), True)
        parts = [indices[np.argsort(x[indices])]]
        while parts and self._retries < _MAX_RETRIES:
            part = self._worth_trying(x, parts.pop())
            if not part.size or works_in_search(part) or part.size == 1:
                continue
            # The ends and the middle, alone, show where a whole half raises.
            middle = part.size // 2
            for position in {0, middle, part.size - 1}:
                if x[part[position]] not in self._known or self._known[x[part[position]]]:
                    works_in_search(part[position, None])
            parts += part[middle + 1 : -1], part[1:middle]
        return results, is_done

    def _worth_trying(self, x: Array, indices: Array) -> Array:
        if all(self._known.values()):
            return indices
        points = np.array(sorted(self._known))
        works = np.array([self._known[each] for each in points.tolist()])
        before = np.searchsorted(points, x[indices], "right") - 1
        after = np.searchsorted(points, x[indices], "left")
        neighbours = (works[each.clip(0, points.size - 1)] for each in (before, after))
        return np.asarray(indices[np.logical_or(*neighbours) | np.isnan(x[indices])])
