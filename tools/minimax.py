"""Weighted minimax polynomials by the Remez exchange, in mpmath so that every machine agrees."""

from collections.abc import Callable
from itertools import groupby

import mpmath as mp

GRID_POINTS = 600
EXCHANGES = 8

RealFunction = Callable[[mp.mpf], mp.mpf]


def fit(
    target: RealFunction, weight: RealFunction, low: mp.mpf, high: mp.mpf, degree: int
) -> tuple[list[mp.mpf], mp.mpf]:
    """Minimise max |weight·(P − target)| on [low, high].

    Returns P's coefficients, constant term first, and that maximum.
    """
    # Chebyshev points leave out the ends and the middle, where targets have removable poles.
    grid = [
        (low + high) / 2 - (high - low) / 2 * mp.cospi(mp.mpf(2 * k + 1) / (2 * GRID_POINTS))
        for k in range(GRID_POINTS)
    ]
    values = [target(x) for x in grid]
    weights = [weight(x) for x in grid]
    count = degree + 2
    # Off centre, because a symmetric start can make the first system singular.
    nodes = [int((k + 0.3) * GRID_POINTS / count) for k in range(count)]
    for _ in range(EXCHANGES):
        system = [
            [grid[node] ** power for power in range(degree + 1)] + [(-1) ** row / weights[node]]
            for row, node in enumerate(nodes)
        ]
        *coefficients, _ = mp.lu_solve(system, [values[node] for node in nodes])
        errors = [
            scale * (_horner(coefficients, x) - value)
            for x, value, scale in zip(grid, values, weights, strict=True)
        ]
        nodes = _alternating_peaks(errors, count)
    return coefficients, max(map(abs, errors))


def _horner(coefficients: list[mp.mpf], x: mp.mpf) -> mp.mpf:
    total = mp.mpf(0)
    for coefficient in reversed(coefficients):
        total = total * x + coefficient
    return total


def _alternating_peaks(errors: list[mp.mpf], count: int) -> list[int]:
    runs = groupby(range(len(errors)), key=lambda index: errors[index] > 0)
    peaks = [max(run, key=lambda index: abs(errors[index])) for _, run in runs]
    while len(peaks) > count:
        peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
    return peaks
