"""`numbact gradcheck`."""

import argparse
import ast
import inspect
import json
from collections.abc import Callable
from copy import copy
from dataclasses import asdict, dataclass
from functools import partial
from importlib.util import find_spec
from itertools import product
from pathlib import Path

import numpy as np
from rich.text import Text

from numbact.checking.built_ins import built_in, compiled_backward, conventions
from numbact.checking.gradcheck import gradcheck
from numbact.checking.report import FORMAT_VERSION, Report
from numbact.checking.subject import first_only
from numbact.cli import UsageError, arrays, outputs, targets
from numbact.cli.display import print_lines, print_table, printable, progress, shell_word
from numbact.cli.errors import USAGE_ERROR, format_error, out_of_memory
from numbact.cli.options import dtype_names
from numbact.core.definition import CATALOGUE
from numbact.core.dtypes import Array
from numbact.cuda import toolkit
from numbact.cuda.transfer import run_on_device

_EXIT_STATUS = {"error": USAGE_ERROR, "fail": 1, "inconclusive": 3, "pass": 0}  # worst first
_PICTURES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
_COLOURS = {"fail": "bold red", "inconclusive": "yellow", "pass": "green"}


def _numbers(text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"must be numbers, as in -3,3; got {text!r}") from None


def _slopes(text: str) -> dict[float, float]:
    try:
        return {float(x): float(slope) for x, slope in (p.split(":") for p in text.split(","))}
    except ValueError:
        raise argparse.ArgumentTypeError(f"must be like -3:0,3:1; got {text!r}") from None


def _parameter(text: str) -> tuple[str, object]:
    name, equals, value = text.partition("=")
    if not equals or not name.isidentifier():
        raise argparse.ArgumentTypeError(f"must be NAME=VALUE; got {text!r}")
    for convert in (ast.literal_eval, float):
        try:
            return name, convert(value)
        except (ValueError, SyntaxError):
            pass
    return name, value


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "targets",
        nargs="*",
        metavar="TARGET",
        help="a built-in, file.py:name or module:name; by default every built-in",
    )
    add("--backward", metavar="TARGET", help="backward(grad, *inputs); by default the tape")
    add(
        "--input",
        action="append",
        default=[],
        metavar="FILE",
        help=".npy, file.npz:key, CSV or TSV; once for each input",
    )
    add(
        "--columns",
        action="append",
        default=[],
        metavar="COLUMN,...",
        help="names, or numbers from 1, as in x,3,5-7; once for all tables, or once for each input",
    )
    add("--param", action="append", default=[], type=_parameter, metavar="NAME=VALUE")
    add(
        "--dtype", type=dtype_names, default=["float64"], help="one or more, as in float32,bfloat16"
    )
    add("--kinks", type=_numbers, default=[], metavar="X,...", help="points to probe")
    add(
        "--expect-slope",
        type=_slopes,
        default={},
        metavar="X:SLOPE,...",
        help="as in --expect-slope=-3:0,3:1",
    )
    add("--device", choices=("cpu", "cuda"), default="cpu", help="where the functions run")
    add("--order", type=int, choices=(1, 2), default=1)
    add("--seed", type=int, default=0)
    add("--strict", action="store_true", help="fail on lost tails, swallowed NaN and NaN at inf")
    add("--json", type=Path, metavar="FILE", help="write the reports")
    add(
        "--plot",
        type=Path,
        metavar="FILE",
        help="draw value, slopes and error; needs the plot extra",
    )
    parser.set_defaults(run=run)


@dataclass
class _Pair:
    forward: Callable[..., object]
    backward: Callable[..., object] | None
    slopes: dict[float, float]
    inputs: tuple[Array, ...]


@dataclass
class _Error:
    """A check that ended in an exception, and so has no report."""

    function: str
    dtype: str
    message: str


def _default_inputs(target: str, seed: int) -> tuple[Array, ...]:
    rng, definition = np.random.default_rng(seed), CATALOGUE.get(target)
    drawn = 3 * rng.standard_normal((definition.inputs if definition else 1, 16, 16))
    return tuple(definition.within_domain(drawn) if definition else drawn)


def _pair(target: str, arguments: argparse.Namespace, inputs: tuple[Array, ...]) -> _Pair:
    inputs = inputs or _default_inputs(target, arguments.seed)
    function, defaults = targets.load(target, inputs[0])
    if defaults:  # a further input takes the place of a parameter's example
        taken = list(inspect.signature(function).parameters)[: len(inputs)]
        defaults = {name: value for name, value in defaults.items() if name not in taken}
    forward = partial(function, **defaults | dict(arguments.param))
    backward: Callable[..., object] | None = None
    if arguments.backward is not None:
        backward = partial(targets.load(arguments.backward)[0], **dict(arguments.param))
    if arguments.device == "cpu":
        return _Pair(forward, backward, arguments.expect_slope, inputs)
    # gradcheck cannot recognise a built-in that is wrapped for the device, so look up its backward
    # and its slopes at kinks here.
    found = built_in(forward, inputs)
    if backward is None and (found is None or len(inputs) > found[0].inputs):
        raise UsageError("--device cuda needs --backward, or a built-in with no parameter as input")
    if backward is None:
        backward = compiled_backward(forward)
        backward = first_only(backward, 1) if len(inputs) == 1 else backward
    slopes = (conventions(*found) if found else {}) | arguments.expect_slope
    return _Pair(run_on_device(forward), run_on_device(backward), slopes, inputs)


def _refuse_conflicts(arguments: argparse.Namespace, names: list[str]) -> None:
    if arguments.backward and len(arguments.targets) != 1:
        raise UsageError("--backward needs exactly one target")
    if arguments.device == "cuda":
        if arguments.order == 2:
            raise UsageError("--order 2 checks the tape's rules, and needs --device cpu")
        try:
            toolkit.runtime()
        except toolkit.CudaUnavailableError as error:
            raise UsageError(str(error)) from None
    if arguments.seed < 0:
        raise UsageError(f"--seed must be at least 0; got {arguments.seed}")
    if arguments.plot and len(names) * len(arguments.dtype) != 1:
        raise UsageError("--plot needs exactly one target and one dtype")
    if arguments.plot and find_spec("matplotlib") is None:
        raise UsageError("--plot needs matplotlib: install numbact with its plot extra")
    if arguments.plot and arguments.plot.suffix.lower() not in _PICTURES:
        raise UsageError(f"{arguments.plot}: must end in one of {', '.join(_PICTURES)}")


def _check(name: str, pair: _Pair, dtype: str, arguments: argparse.Namespace) -> Report:
    try:
        report = gradcheck(
            pair.forward,
            pair.inputs,
            backward=pair.backward,
            dtype=dtype,
            kinks=arguments.kinks,
            expect_slope=pair.slopes,
            order=arguments.order,
            strict=arguments.strict,
            seed=arguments.seed,
            raise_exception=False,
        )
    except MemoryError as error:
        shapes = " and ".join(str(each.shape) for each in pair.inputs)
        task = f"check {name} on input of shape {shapes}"
        raise out_of_memory(error, task, "give a smaller --input") from None
    report.function = name
    return report


def _check_all(
    pairs: dict[str, _Pair], arguments: argparse.Namespace
) -> tuple[list[Report], list[_Error]]:
    reports, errors = [], []
    for name, dtype in progress(list(product(pairs, arguments.dtype)), "Checking", transient=True):
        try:
            reports.append(_check(name, pairs[name], dtype, arguments))
        except (Exception, SystemExit) as error:
            errors.append(_Error(name, dtype, "\n".join(format_error(error))))
    return reports, errors


def run(arguments: argparse.Namespace) -> int:
    names = arguments.targets or sorted(CATALOGUE)
    _refuse_conflicts(arguments, names)
    inputs = arrays.read_all(arguments.input, arguments.columns)
    pairs = {name: _pair(name, arguments, tuple(each.array for each in inputs)) for name in names}
    outputs.refuse_overwriting(
        {"--json": arguments.json, "--plot": arguments.plot}, [each.file for each in inputs]
    )
    for each in inputs:
        print_lines(each.summary)

    reports, errors = _check_all(pairs, arguments)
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

        pair, report = pairs[names[0]], copy(reports[0])
        report.function = printable(names[0])
        draw(arguments.plot, pair.forward, pair.backward, pair.inputs, report)
    return _EXIT_STATUS[status]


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
            lines.append(f"  repeat with: {_command(report, arguments)}")
        if lines:
            print_lines("", f"{report.function} in {report.dtype}:", *lines)


def _command(report: Report, arguments: argparse.Namespace) -> str:
    words = ["numbact", "gradcheck", report.function, f"--dtype={report.dtype}"]
    words += [f"--input={name}" for name in arguments.input]
    words += [f"--columns={text}" for text in arguments.columns]
    words += [f"--param={name}={value!r}" for name, value in arguments.param]
    options = {
        "backward": arguments.backward,
        "kinks": ",".join(map(repr, arguments.kinks)),
        "expect-slope": ",".join(f"{x!r}:{s!r}" for x, s in arguments.expect_slope.items()),
        "device": arguments.device == "cuda" and "cuda",
        "order": arguments.order == 2 and 2,
        "seed": arguments.seed,
    }
    words += [f"--{name}={value}" for name, value in options.items() if value]
    return " ".join(map(shell_word, words + ["--strict"] * arguments.strict))
