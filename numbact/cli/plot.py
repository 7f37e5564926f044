"""`--plot`: an elementwise function's value, both slopes and their difference."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from numbact.checking import pointwise
from numbact.checking.elementwise import is_elementwise
from numbact.checking.gradcheck import prepare, suppressed_warnings
from numbact.checking.points import Points
from numbact.checking.precision import rounded
from numbact.checking.report import Report
from numbact.checking.subject import subject_of
from numbact.cli.display import console
from numbact.core.dtypes import Array, dtype_like

_MIN_RADIUS, _MAX_FAILURE_X = 8.0, 1000.0


def draw(
    path: Path,
    forward: Callable[..., object],
    backward: Callable[..., object] | None,
    inputs: tuple[Array, ...],
    report: Report,
) -> None:
    dtype = dtype_like(report.dtype)
    failures = [f for f in report.failures if f.x is not None and abs(f.x) <= _MAX_FAILURE_X]
    radius = max([_MIN_RADIUS, *(1.3 * abs(failure.x or 0) for failure in failures)])
    x, everything = rounded(np.linspace(-radius, radius, 1601), dtype), np.arange(1601)
    with suppressed_warnings():
        subject = subject_of(forward, inputs, backward, dtype)
        context = prepare(subject, Report("", ""), np.random.default_rng(0), strict=False)
        if context is None or not is_elementwise(context, 0):
            console(stderr=True).print("numbact: no plot: it needs a working elementwise function")
            return
        points = Points(context, 0, x, np.zeros(x.size, int))
        y = points.values_in(dtype)(everything, x)
        found = points.judge(points.analytic(everything))
        error = found.slopes.distance(found.analytic)

    figure = Figure(figsize=(8, 8), layout="constrained")
    figure.suptitle(f"{report.function} in {report.dtype}: {report.status}", parse_math=False)
    value, slope, miss = figure.subplots(3, sharex=True)
    value.plot(x, y, color="black")
    slope.plot(x, found.slopes.middle, color="silver", linewidth=5, label="finite differences")
    slope.plot(x, found.analytic, color="tab:blue", label="backward")
    miss.plot(x, np.where(error > 0, error, np.nan), ".", markersize=3, label="error")
    miss.plot(x, found.allowed, color="silver", label="allowed")
    wrong = found.verdict == pointwise.WRONG
    if wrong.any():
        miss.plot(x[wrong], error[wrong], ".", color="tab:red", markersize=4, label="failure")
    for number, failure in enumerate(failures):
        for axes in (value, slope, miss):
            axes.axvline(failure.x, color="tab:red", linestyle=":", linewidth=1)
        slope.plot(
            failure.x, failure.got, "x", color="tab:red", label=None if number else "failure"
        )
    value.set(ylabel="value")
    slope.set(ylabel="slope")
    miss.set(xlabel="x", ylabel="error of the slope", yscale="log")
    miss.set_ylim(bottom=max(miss.get_ylim()[0], miss.get_ylim()[1] * 1e-24))
    slope.legend()
    miss.legend()
    figure.savefig(path, dpi=110)
