"""`numbact gradcheck`."""

import argparse
import inspect
import json
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import asdict, dataclass
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from itertools import product

import numpy as np
from rich.text import Text

from numbact.autograd.types import Tree
from numbact.checking import domains
from numbact.checking.built_ins import built_in, compiled_backward, conventions, first_only
from numbact.checking.calls import reporting_to
from numbact.checking.gradcheck import gradcheck
from numbact.checking.report import FORMAT_VERSION, Report
from numbact.cli import UsageError, arrays, check_flags, outputs, targets
from numbact.cli.display import print_lines, print_table, printable, progress_of_checks
from numbact.cli.errors import USAGE_ERROR, format_error, out_of_memory
from numbact.core.definition import CATALOGUE
from numbact.core.dtypes import Array
from numbact.cuda import toolkit
from numbact.cuda.transfer import run_on_device

_EXIT_STATUS = {"error": USAGE_ERROR, "fail": 1, "inconclusive": 3, "pass": 0}  # worst first
_OUTCOMES = {"pass": "passed", "fail": "failed", "inconclusive": "inconclusive", "error": "raised"}
# The flags that gradcheck takes as they are.
_KEYWORDS = (
    *("autograd", "argnums", "domain", "rtol", "probes", "max_calls"),
    *("kinks", "expect_slope", "order", "strict", "seed"),
)
_DEFAULT_SHAPE, _DEVIATION = (16, 16), 3
_PICTURES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
_COLOURS = {"fail": "bold red", "inconclusive": "yellow", "pass": "green"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    check_flags.add_arguments(parser)
    parser.set_defaults(run=run)


@dataclass
class _Job:
    forward: Callable[..., object]
    inputs: tuple[Tree, ...]
    keywords: dict[str, Tree]  # of gradcheck, but for the dtype


@dataclass
class _Error:
    """A check that ended in an exception, and so has no report."""

    function: str
    dtype: str
    message: str


def _inputs(target: str, arguments: argparse.Namespace, files: Sequence[Array]) -> list[Array]:
    """Those of the files, and drawn ones, in the order of their flags."""
    definition, rng = CATALOGUE.get(target), np.random.default_rng(arguments.seed)
    sources = arguments.input or [_DEFAULT_SHAPE] * (definition.inputs if definition else 1)
    inputs, read = list[Array](), iter(files)
    for source, domain in zip(sources, domains.parsed(arguments.domain, len(sources)), strict=True):
        if isinstance(source, str):
            inputs.append(next(read))
            continue
        x = np.asarray(_DEVIATION * rng.standard_normal(source))
        is_own = definition and domain == domains.Domain() and len(inputs) < definition.inputs
        inputs.append(definition.within_domain(x) if definition and is_own else domain.mapped(x))
    return inputs


def _job(target: str, arguments: argparse.Namespace, files: Sequence[Array]) -> _Job:
    inputs = _inputs(target, arguments, files)
    function, defaults = targets.load(target, inputs[0])
    if defaults:  # a further input takes the place of a parameter's example
        taken = list(inspect.signature(function).parameters)[: len(inputs)]
        defaults = {name: value for name, value in defaults.items() if name not in taken}
    forward = partial(function, **defaults | dict(arguments.param))
    keywords = {name: getattr(arguments, name) for name in _KEYWORDS}
    for name in check_flags.DERIVATIVES:
        if (name, own := getattr(arguments, name)) == ("gradient", "True"):
            keywords[name] = True
        elif own is not None:
            keywords[name] = partial(targets.load(own)[0], **dict(arguments.param))
    job = _Job(forward, tuple(inputs), keywords)
    return job if arguments.device == "cpu" else _on_device(job)


def _on_device(job: _Job) -> _Job:
    forward, inputs, keywords = job.forward, job.inputs, {**job.keywords}
    if keywords["autograd"] == "torch":
        from numbact.checking.libraries.torch import tensor_of

        return _Job(forward, tuple(tensor_of(each, "cuda") for each in inputs), keywords)
    # gradcheck cannot recognise a built-in that is wrapped for the device, so look up its backward
    # and its slopes at kinks here.
    found = built_in(forward, inputs)
    if not keywords.keys() & check_flags.DERIVATIVES:
        if found is None or len(inputs) > found[0].inputs:
            raise UsageError(
                "--device cuda needs --backward, --autograd torch, or a built-in with no parameter "
                "as input"
            )
        backward = compiled_backward(forward)
        keywords["backward"] = first_only(backward, 1) if len(inputs) == 1 else backward
    keywords = {name: run_on_device(v) if callable(v) else v for name, v in keywords.items()}
    keywords["expect_slope"] = (conventions(*found) if found else {}) | keywords["expect_slope"]
    return _Job(run_on_device(forward), inputs, keywords)


def _refuse_device(arguments: argparse.Namespace) -> None:
    if arguments.autograd == "jax":
        raise UsageError("--device cuda is not for --autograd jax, which runs on JAX's own default")
    if arguments.autograd == "torch":
        if not import_module("torch").cuda.is_available():
            raise UsageError("--device cuda needs a GPU, and a build of PyTorch that can use it")
        return
    if arguments.order == 2:
        raise UsageError("--order 2 checks the tape's rules, and needs --device cpu")
    try:
        toolkit.runtime()
    except toolkit.CudaUnavailableError as error:
        raise UsageError(str(error)) from None


def _refuse_conflicts(arguments: argparse.Namespace, names: list[str]) -> None:
    given = [f"--{name}" for name in check_flags.DERIVATIVES if getattr(arguments, name)]
    if given[1:]:
        raise UsageError(f"give one of {' and '.join(given)}")
    if given and len(arguments.targets) != 1:
        raise UsageError(f"{given[0]} needs exactly one target")
    if arguments.autograd and any(name in CATALOGUE for name in names):
        raise UsageError(
            "--autograd needs a target of that library, as module:name or file.py:name"
        )
    if arguments.autograd and find_spec(arguments.autograd) is None:
        raise UsageError(f"--autograd {arguments.autograd} needs that library: install it")
    if arguments.device == "cuda":
        _refuse_device(arguments)
    if arguments.seed < 0:
        raise UsageError(f"--seed must be at least 0; got {arguments.seed}")
    if arguments.plot and len(names) * len(arguments.dtype) != 1:
        raise UsageError("--plot needs exactly one target and one dtype")
    if arguments.plot and find_spec("matplotlib") is None:
        raise UsageError("--plot needs matplotlib: install numbact with its plot extra")
    if arguments.plot and arguments.plot.suffix.lower() not in _PICTURES:
        raise UsageError(f"{arguments.plot}: must end in one of {', '.join(_PICTURES)}")


def _check(name: str, job: _Job, dtype: str) -> Report:
    try:
        keywords = {**job.keywords, "dtype": dtype, "raise_exception": False}
        report = gradcheck(job.forward, job.inputs, **keywords)
    except MemoryError as error:
        shapes = " and ".join(str(each.shape) for each in job.inputs)
        task = f"check {name} on input of shape {shapes}"
        raise out_of_memory(error, task, "give a smaller --input") from None
    report.function = name
    return report


def _check_all(
    jobs: dict[str, _Job], arguments: argparse.Namespace
) -> tuple[list[Report], list[_Error]]:
    reports, errors = [], []
    with progress_of_checks(len(jobs) * len(arguments.dtype)) as (advance, listener):
        for name, dtype in product(jobs, arguments.dtype):
            try:
                with reporting_to(listener):
                    reports.append(_check(name, jobs[name], dtype))
            except (Exception, SystemExit) as error:
                errors.append(_Error(name, dtype, "\n".join(format_error(error))))
            advance()
    return reports, errors


def run(arguments: argparse.Namespace) -> int:
    names = arguments.targets or sorted(CATALOGUE)
    _refuse_conflicts(arguments, names)
    files = [each for each in arguments.input if isinstance(each, str)]
    inputs = arrays.read_all(files, arguments.columns)
    jobs = {name: _job(name, arguments, [each.array for each in inputs]) for name in names}
    outputs.refuse_overwriting(
        {"--json": arguments.json, "--plot": arguments.plot}, [each.file for each in inputs]
    )
    for each in inputs:
        print_lines(each.summary)

    reports, errors = _check_all(jobs, arguments)
    if reports:
        _show(reports, arguments)
    _show_errors(errors, is_only_check=len(reports) + len(errors) == 1)
    statuses = {report.status for report in reports} | {"error" for _ in errors}
    status = next(each for each in _EXIT_STATUS if each in statuses)
    if arguments.json:
        document = {
            "format_version": FORMAT_VERSION,
            "status": status,
            "reports": [report.to_dict() for report in reports],
            "errors": [asdict(error) for error in errors],
        }
        arguments.json.write_text(json.dumps(document, indent=2, allow_nan=False) + "\n")
    if arguments.plot and reports:
        from numbact.cli.plot import draw

        job, report = jobs[names[0]], copy(reports[0])
        report.function = printable(names[0])
        draw(arguments.plot, job.forward, job.inputs, job.keywords, report)
    if reports or errors[1:]:
        print_lines("", _total([each.status for each in reports] + ["error"] * len(errors)))
    return _EXIT_STATUS[status]


def _total(statuses: list[str]) -> str:
    counts = (f"{statuses.count(s)} {word}" for s, word in _OUTCOMES.items() if s in statuses)
    return f"{len(statuses)} check{'s' * (len(statuses) > 1)}: {', '.join(counts)}"


def _show_errors(errors: list[_Error], *, is_only_check: bool) -> None:
    """Print each message once, since a mistake in the arguments is the same in every dtype."""
    for message in dict.fromkeys(error.message for error in errors):
        if not is_only_check:
            checks = [f"{e.function} in {e.dtype}" for e in errors if e.message == message]
            print_lines(f"numbact: no result for {', '.join(checks)}:", stderr=True)
        print_lines(*message.split("\n"), stderr=True)


def _show(reports: list[Report], arguments: argparse.Namespace) -> None:
    rows: list[list[str | Text]] = [
        [
            report.function,
            report.dtype,
            Text(report.status, _COLOURS[report.status]),
            f"{report.checked:,}",
            f"{report.skipped + report.unresolved:,}",
            "" if report.resolution is None else f"{report.resolution:.1e}",
            ", ".join(dict.fromkeys(note.kind for note in report.notes)),
        ]
        for report in reports
    ]
    print_table(("Function", "dtype", "Result", "Checked", "Skipped", "Would see", "Notes"), rows)
    for report in reports:
        # Among all the built-ins, the notes of those that pass would bury the rest.
        notes = report.notes if arguments.targets or not report else []
        lines = [f"  failure: {each}" for each in report.failures]
        lines += [f"  note: {each}" for each in notes]
        if not report:
            lines.append(f"  repeat with: {check_flags.repeating(report, arguments)}")
        if lines:
            print_lines("", f"{report.function} in {report.dtype}: {report._verdict()}", *lines)
