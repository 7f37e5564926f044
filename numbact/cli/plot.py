"""`--plot`: an elementwise function's value, both slopes and their difference."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from numbact.autograd.types import Tree
from numbact.checking import pointwise
from numbact.checking.arguments import Arguments
from numbact.checking.calls import Calls
from numbact.checking.elementwise import is_elementwise
from numbact.checking.first_runs import prepare
from numbact.checking.gradcheck import suppressed_warnings
from numbact.checking.options import checked_options
from numbact.checking.pairs import pair_of
from numbact.checking.points import Points
from numbact.checking.precision import rounded
from numbact.checking.report import Report
from numbact.checking.subject import subject_of
from numbact.cli.display import console
from numbact.core.dtypes import dtype_like

_MIN_RADIUS, _MAX_FAILURE_X = 8.0, 1000.0


def draw(
    path: Path,
    forward: Callable[..., object],
    inputs: tuple[Tree, ...],
    keywords: dict[str, Tree],
    report: Report,
) -> None:
    """`keywords` are those of gradcheck."""
    dtype = dtype_like(report.dtype)
    options = checked_options(len(inputs), **keywords, dtype=dtype)
    failures = [f for f in report.failures if f.x is not None and abs(f.x) <= _MAX_FAILURE_X]
    radius = max([_MIN_RADIUS, *(1.3 * abs(failure.x or 0) for failure in failures)])
    with suppressed_warnings():
        arguments, calls = Arguments(forward, inputs, options), Calls("the plot", None)
        domain = arguments.domains[0].inner()
        low = max(domain.low, min(domain.high, radius) - 2 * radius)
        x = rounded(np.linspace(low, min(domain.high, low + 2 * radius), 1601), dtype)
        x = x[domain.holds(x)]
        everything = np.arange(x.size)
        subject = subject_of(arguments, pair_of(forward, arguments, calls))
        context = prepare(subject, Report("", ""), np.random.default_rng(0), calls)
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
