"""The flags of `numbact gradcheck`, and the command line that repeats one check."""

import argparse
import ast
import math
from pathlib import Path

from numbact.checking.libraries import NAMES
from numbact.checking.report import Report
from numbact.cli.display import shell_word
from numbact.cli.npy import MAX_ELEMENTS
from numbact.cli.options import dtype_names
from numbact.core.dtypes import Shape

DERIVATIVES = "backward", "gradient", "jacobian"


def _integers(text: str) -> tuple[int, ...]:
    try:
        return tuple(int(part) for part in text.split(",") if text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"must be integers, as in 0,2; got {text!r}") from None


def _shape(text: str) -> Shape:
    shape = _integers(text)
    if min(shape, default=1) < 1 or math.prod(shape) > MAX_ELEMENTS:
        raise argparse.ArgumentTypeError(
            f"must be lengths from 1, of at most {MAX_ELEMENTS:,} elements in all; got {text!r}"
        )
    return shape


def _domain(text: str) -> tuple[float, float] | str | None:
    if text.lower() in ("symmetric", "none"):
        return None if text.lower() == "none" else "symmetric"
    ends = (each.strip("() ").lower() for each in text.split(","))
    try:
        low, high = (None if e in ("", "none") else float(e) for e in ends)
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"must be like 0,1 or 0,inf, or symmetric or none; got {text!r}"
        ) from None
    return -math.inf if low is None else low, math.inf if high is None else high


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
    add("--gradient", metavar="TARGET", help="gradient(*inputs), of a scalar or elementwise target")
    add("--jacobian", metavar="TARGET", help="jacobian(*inputs), of shape y.shape + x.shape")
    add("--autograd", choices=NAMES, help="the library whose arrays and autograd the target uses")
    add(
        "--input",
        action="append",
        default=[],
        metavar="FILE",
        help=".npy, file.npz:key, file.safetensors:key, CSV or TSV; once for each input",
    )
    add(
        "--shape",
        action="append",
        dest="input",
        type=_shape,
        metavar="LENGTH,...",
        help="a seeded input of this shape, in place of an --input",
    )
    add("--argnums", type=_integers, metavar="N,...", help="the inputs to differentiate, from 0")
    add(
        "--domain",
        action="append",
        default=[],
        type=_domain,
        metavar="LOW,HIGH",
        help="or symmetric or none; once for each input, as in --domain=0,inf",
    )
    add("--rtol", type=float, default=0.0, help="a relative error to allow, as for a solver")
    add(
        "--probes",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="judge added points too, and not only the input's own",
    )
    add("--max-calls", type=int, metavar="N", help="a budget of calls of the target")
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


def repeating(report: Report, arguments: argparse.Namespace) -> str:
    def listed(values: object) -> str:
        return ",".join(map(repr, values)) if isinstance(values, list | tuple) else str(values)

    words = ["numbact", "gradcheck", report.function, f"--dtype={report.dtype}"]
    words += [
        f"--{'input' if isinstance(e, str) else 'shape'}={listed(e)}" for e in arguments.input
    ]
    words += [f"--columns={text}" for text in arguments.columns]
    words += [f"--param={name}={value!r}" for name, value in arguments.param]
    words += [f"--domain={listed(each)}" for each in arguments.domain]
    plain = *DERIVATIVES, "autograd", "argnums", "rtol", "max_calls", "kinks", "seed"
    options = {name.replace("_", "-"): getattr(arguments, name) for name in plain} | {
        "expect-slope": ",".join(f"{x!r}:{s!r}" for x, s in arguments.expect_slope.items()),
        "device": arguments.device == "cuda" and "cuda",
        "order": arguments.order == 2 and 2,
    }
    words += [f"--{name}={listed(value)}" for name, value in options.items() if value]
    words += ["--strict"] * arguments.strict + ["--no-probes"] * (not arguments.probes)
    return " ".join(map(shell_word, words))
