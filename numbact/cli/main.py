"""Arguments, exit status and errors."""

import argparse
import traceback
from collections.abc import Sequence
from pathlib import Path

import numbact
from numbact.cli import UsageError, check, listings, precompile
from numbact.cli.display import console

USAGE_ERROR, INTERRUPTED = 2, 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="numbact", description=numbact.__doc__)
    parser.add_argument("--version", action="version", version=f"numbact {numbact.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    check.add_arguments(
        commands.add_parser(
            "gradcheck",
            help="hold gradients against finite differences",
            epilog="Exit status: 0 pass, 1 fail, 2 usage or load error, 3 inconclusive.",
        )
    )
    precompile.add_arguments(commands.add_parser("compile", help="fill the cache ahead of time"))
    listing = commands.add_parser("list", help="functions, parameters and slopes at kinks")
    listing.set_defaults(run=listings.functions)
    info = commands.add_parser("info", help="versions, CPU features, threads, cache and CUDA")
    info.set_defaults(run=listings.info)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        return int(arguments.run(arguments))
    except KeyboardInterrupt:
        return INTERRUPTED
    except (Exception, SystemExit) as error:
        console(stderr=True).print(_explained(error), soft_wrap=True)
        return USAGE_ERROR


def _explained(error: BaseException) -> str:
    """The error, with the frames of the user's code and none of ours."""
    if isinstance(error, UsageError):
        return f"numbact: {error}"
    package = Path(numbact.__file__).parent
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith("<frozen") and package not in Path(frame.filename).parents
    ]
    heading = ["Traceback (most recent call last):\n"] if frames else ["numbact: "]
    lines = [*heading, *traceback.format_list(frames), *traceback.format_exception_only(error)]
    return "".join(lines).rstrip()
